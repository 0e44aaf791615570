"""Adds up the totals of all shards, and draws the noise once. docs/shards.md explains."""
