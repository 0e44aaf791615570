"""How long a node takes to start after many batches: python -m benchmarks.fed_starts

One node has its rows in the bundle. The other got each of them in a batch of its own, and has a
long ledger too. Each read of a batch or a checkpoint takes 20 ms.
"""

import argparse
import os
import struct
import tempfile
import time
from pathlib import Path

import liop
from benchmarks.starts import TAIL, compare, extend_ledger
from liop.owner.bundle_files import bundle_header
from liop_protocol import codec
from liop_protocol.stored.batch import Batch, Mark, Rows, feed_key
from liop_protocol.unmeasured.feed_folder import FOLDER_SUFFIX, batch_name
from liop_protocol.unmeasured.trusted.sealing import data_key, seal_batch
from liop_simulator import node as simulation
from liop_simulator.process import Child
from tests.support.aws import POLICY, ask, parse_policy


def with_distant_batches(module, *arguments, **options):
    is_parent = module == "liop_simulator.parent"
    return Child("benchmarks.distant_parent" if is_parent else module, *arguments, **options)


def store_batches(node, count):
    """Authentic ones, far faster than a feed would send them."""
    signed, folder = bundle_header(node.bundle).manifest, Path(f"{node.bundle}{FOLDER_SUFFIX}")
    key, head = feed_key(data_key(node.owner_key, signed)), Mark(0, signed.hash)
    (folder / signed.hash.hex()).mkdir(parents=True)
    for number in range(1, count + 1):
        rows = Rows(count=1, values={"age": struct.pack("<d", number % 100)})
        batch = seal_batch(rows, node.owner_key, key, signed.hash, head)
        (folder / batch_name(signed.hash, number)).write_bytes(batch)
        head = Mark(number, codec.decode(batch, Batch, "the batch").hash)


class Restarted:
    """Sealing is not part of a start, so the node is stopped and recovers."""

    def __init__(self, node):
        self.node = node

    def stop(self):
        self.node.parent.stop()
        self.node.enclave.stop()

    def start(self):
        began = time.perf_counter()
        self.node.recover()
        with liop.Client(self.node.profile) as client:
            answer = ask(client)
        seconds = time.perf_counter() - began
        self.batch = answer.claims.batch
        self.stop()
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    # The default is the worst case: one more batch would have brought the next checkpoint.
    parser.add_argument("--batches", type=int, default=100_000)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    simulation.Child = with_distant_batches
    policy = parse_policy(POLICY.format(allow=[], budget=1000))
    rows = [{"age": number % 100} for number in range(arguments.batches + 1)]
    with (
        tempfile.TemporaryDirectory() as folder,
        simulation.SimulatedNode(rows, policy, Path(folder, "fresh")) as sealed,
        simulation.SimulatedNode(rows[:1], policy, Path(folder, "old")) as fed,
    ):
        fresh, old = Restarted(sealed), Restarted(fed)
        fresh.stop()
        old.stop()
        store_batches(fed, arguments.batches)
        history = (fed.ledger, fed.owner_key, fed.sealed.manifest.dataset_id)
        extend_ledger(*history, arguments.entries)
        print(f"with no checkpoint yet: {old.start():.2f} s, once", flush=True)
        extend_ledger(*history, TAIL - 1 - arguments.rounds)  # each start adds a charge
        compare(f"{arguments.batches:,} batches", fresh, old, arguments.rounds)
        assert old.batch.number == arguments.batches


if __name__ == "__main__":
    main()
