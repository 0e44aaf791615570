"""What Prometheus reads."""

import functools
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from liop_protocol.link.parent_calls import OWN_RULES, Health

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


class Metrics:
    def __init__(self) -> None:
        self.registry = ours = CollectorRegistry()
        self._calls = Counter("liop_calls", "gRPC calls", ["method", "status"], registry=ours)
        self._seconds = Histogram(
            "liop_call_seconds", "How long calls took", ["method"], buckets=_BUCKETS, registry=ours
        )
        self._up = Gauge("liop_enclave_up", "Whether the enclave answers", registry=ours)
        self._state = Gauge("liop_node_state", "What /health says", ["state"], registry=ours)
        self._version = Gauge("liop_dataset_version", "The version in service", registry=None)
        self._shows_version = False
        self.refusals = Counter(
            "liop_node_refusals", "Refusals of the node's own making", ["rule"], registry=ours
        )
        # Looking a series up takes longer than counting in it.
        self._calls_of = functools.cache(self._calls.labels)
        self._seconds_of = functools.cache(self._seconds.labels)
        for rule in OWN_RULES:
            self.refusals.labels(rule)  # from zero, or a rate would miss the first

    def observe(self, method: str, status: str, seconds: float) -> None:
        self._calls_of(method, status).inc()
        self._seconds_of(method).observe(seconds)

    def show(self, state: str, states: Iterable[str], health: Health | None) -> None:
        for each in states:
            self._state.labels(each).set(each == state)
        self._up.set(health is not None)
        version = health.dataset_version if health else None
        self._version.set(version or 0)
        if self._shows_version != (version is not None):  # a locked node has no such series
            self._shows_version = not self._shows_version
            change = self.registry.register if self._shows_version else self.registry.unregister
            change(self._version)
