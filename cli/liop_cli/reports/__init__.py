"""What `liop verify` prints: the verdict, and what was checked."""
