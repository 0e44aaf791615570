"""A sharded node on this machine: a scheduler, and an enclave and a parent for each shard."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liop.owner.bundle_files import bundle_header
from liop_parent.cluster import key, require_dask
from liop_protocol.errors import InputError
from liop_simulator.node import POLL_SECONDS, START_SECONDS, SimulatedNode
from liop_simulator.process import Child

_MOST_ENCLAVES = 64


@dataclass
class Peer:
    """Holds a shard, besides the enclave and the parent that the profiles name."""

    shard: int
    name: str
    socket: Path
    enclave: Child | None = None
    parent: Child | None = None
    address: str = ""


class SimulatedCluster(SimulatedNode):
    """Takes SimulatedNode's arguments. Each of `shards` is held by `replicas` enclaves."""

    def __init__(
        self, *arguments: Any, shards: int, replicas: int = 1, wait_seconds: float = 20, **rest: Any
    ) -> None:
        super().__init__(*arguments, **rest)
        if not (shards >= 2 and replicas >= 1 and shards * replicas <= _MOST_ENCLAVES):
            raise InputError(
                f"a simulated cluster has 2 or more shards, and at most {_MOST_ENCLAVES} enclaves"
            )
        if self._eif:
            raise InputError("--qemu boots one enclave, so it cannot go with --shards")
        require_dask()
        self.shards, self._replicas, self._wait_seconds = shards, replicas, wait_seconds
        self.cluster_key = self.state / "cluster.pem"
        self.scheduler: Child | None = None
        self.scheduler_ports = {"port": 0}
        self.peers: list[Peer] = []

    def unlock(self) -> None:
        """Returns once every shard can be asked."""
        super().unlock()
        for peer in self.peers:
            self._unlock_at(peer.address)
        version = bundle_header(self.bundle).manifest.open().dataset_version
        deadline = time.monotonic() + START_SECONDS
        for parent in filter(None, (self.parent, *(peer.parent for peer in self.peers))):
            while _offered_version(parent) != version:
                self._check_alive(deadline)
                time.sleep(POLL_SECONDS)

    def recover(self) -> list[str]:
        restarted = []
        if self.scheduler and not self.scheduler.running:
            self._start_scheduler()
            restarted.append("scheduler")
        for peer in self.peers:
            if not all(child and child.running for child in (peer.enclave, peer.parent)):
                self._start_peer(peer)
                self._await_peer(peer)
                restarted.append(f"node of shard {peer.shard}")
        own = super().recover()
        if restarted and not own:
            self.unlock()
        return restarted + own

    def stop(self) -> None:
        self.note_spending()
        children = [child for peer in self.peers for child in (peer.parent, peer.enclave) if child]
        for child in children:
            child.process.terminate()
        for child in children:
            child.stop()
        super().stop()
        if self.scheduler:
            self.scheduler.stop()

    def _children(self) -> list[tuple[str, Child | None]]:
        named = [*super()._children(), ("scheduler", self.scheduler)]
        for peer in self.peers:
            named += [
                (f"enclave of {peer.name}", peer.enclave),
                (f"parent of {peer.name}", peer.parent),
            ]
        return named

    def _start_parent(self) -> None:
        is_first = self.scheduler is None
        if is_first:
            key.create_if_missing(self.cluster_key)
            self._start_scheduler()
            scheduler = f"127.0.0.1:{self.scheduler_ports['port']}"
            own = {"shard": 0, "scheduler": scheduler, "cluster_key": str(self.cluster_key)}
            self._parent_settings |= own
            for number in range(1, self.shards * self._replicas):
                name = f"shard-{number % self.shards}-{number // self.shards}"
                self.peers.append(
                    Peer(number % self.shards, name, self.enclave_socket.with_name(name))
                )
                self._start_peer(self.peers[-1])
        super()._start_parent()
        for peer in self.peers if is_first else ():
            self._await_peer(peer)

    def _start_scheduler(self) -> None:
        if self.scheduler:
            self.scheduler.stop()
        settings = {
            "listen": f"127.0.0.1:{self.scheduler_ports['port']}",
            "dashboard": "127.0.0.1:0",
            "cluster_key": str(self.cluster_key),
            "wait_seconds": self._wait_seconds,
        }
        log = self.state / "scheduler.log"
        self.scheduler = Child("liop_simulator.scheduler", json.dumps(settings), log=log)
        self.scheduler_ports = self._ports_of(self.scheduler, check_others=False)

    def _start_peer(self, peer: Peer) -> None:
        for child in filter(None, (peer.parent, peer.enclave)):
            child.stop()
        own = {"listen": "127.0.0.1:0", "shard": peer.shard, "http_listen": None}
        peer.enclave = self._new_enclave(peer.socket, f"{peer.name}-enclave.log")
        peer.parent = self._new_parent(peer.socket, f"{peer.name}-parent.log", own)

    def _await_peer(self, peer: Peer) -> None:
        if peer.parent:
            peer.address = f"127.0.0.1:{self._ports_of(peer.parent, check_others=False)['port']}"


def _offered_version(parent: Child) -> int | None:
    for line in reversed(parent.output().split("\n")[:-1]):
        if '"message": "joined the scheduler"' in line:
            return int(json.loads(line)["dataset_version"])
        if '"message": "left the scheduler"' in line:
            break
    return None
