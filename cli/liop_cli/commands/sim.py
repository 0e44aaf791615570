"""liop sim, liop demo"""

import signal
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from liop_cli.arguments.node import add_accept_ledger_argument
from liop_cli.arguments.source import add_drop_argument, add_source_arguments, source_options
from liop_cli.commands import Commands
from liop_cli.commands.seal import add_shards_argument
from liop_cli.printing import warn

_SUPERVISE_SECONDS = 0.25


def register(commands: Commands) -> None:
    demo = commands.add_parser("demo", help="watch the whole story on generated data")
    _add_qemu_arguments(demo)
    demo.set_defaults(handler=_demo)

    sim = commands.add_parser(
        "sim",
        help="seal a table and serve it from a simulated node",
        description="When the node is ready, DIR/owner.toml and then DIR/profile.toml appear.",
    )
    add_source_arguments(sim)
    sim.add_argument("--policy", metavar="FILE", type=Path, required=True)
    sim.add_argument(
        "--listen", metavar="HOST:PORT", default="127.0.0.1:50051", help="default: %(default)s"
    )
    sim.add_argument(
        "--state", metavar="DIR", type=Path, required=True, help="keys, bundle, ledger and logs"
    )
    add_shards_argument(sim)
    sim.add_argument(
        "--replicas", metavar="N", type=int, default=1, help="enclaves for each shard (default: 1)"
    )
    _add_qemu_arguments(sim)
    add_accept_ledger_argument(sim)
    add_drop_argument(sim)
    sim.set_defaults(handler=_sim)


def _add_qemu_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--qemu", metavar="EIF", type=Path, help="boot this image as the enclave")
    parser.add_argument("--kvm", action="store_true", help="with --qemu: do not emulate the CPU")


def _demo(arguments: Namespace) -> None:
    from liop_cli.demo import tell_the_story

    tell_the_story(arguments.qemu, kvm=arguments.kvm)


def _sim(arguments: Namespace) -> None:
    from liop_simulator.cluster import SimulatedCluster
    from liop_simulator.node import SimulatedNode

    start: Callable[..., SimulatedNode] = SimulatedNode
    if (arguments.shards, arguments.replicas) != (1, 1):
        start = partial(SimulatedCluster, shards=arguments.shards, replicas=arguments.replicas)

    def stop(*_: object) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)  # a second signal must not cut the clean-up short
        raise SystemExit(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    with start(
        arguments.data,
        arguments.policy,
        arguments.state,
        listen=arguments.listen,
        options=source_options(arguments),
        eif=arguments.qemu,
        kvm=arguments.kvm,
        unsafe_accept_ledger=arguments.unsafe_accept_ledger,
        drop_fed_rows=arguments.drop_fed_rows,
        drop_fed_values=arguments.drop_fed_values,
        unsafe_forget_options=arguments.unsafe_forget_options,
    ) as node:
        for warning in node.sealed.warnings:
            warn(warning)
        if isinstance(node, SimulatedCluster):
            print(f"Dask shows progress on http://127.0.0.1:{node.scheduler_ports['http_port']}")
        print(f"simulated node ready on {node.address}; its profile is {node.profile}", flush=True)
        while True:
            time.sleep(_SUPERVISE_SECONDS)
            for name in node.recover():
                warn(f"the {name} had stopped, and runs again")
            node.note_spending()
