"""A bundle, and the batches that a parent on this machine has stored beside it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from liop.disk.files import read_bytes_up_to
from liop.owner.folding.rows import Rows, joined
from liop.owner.kept_bundles import places
from liop_protocol import limits
from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.stored import batch
from liop_protocol.stored.bundle import OpenBundle, open_bundle, read_header
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table
from liop_protocol.unmeasured.feed_folder import FOLDER_SUFFIX, batch_name
from liop_protocol.unmeasured.shard_file import open_shard
from liop_protocol.unmeasured.trusted.sealing import data_key
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

T = TypeVar("T")


class StoredBundle:
    def __init__(self, path: Path, owner: SecretKey, output: Path | None = None) -> None:
        """`output` is where it lay, if it has been replaced."""
        self.path, self._output = path, output or path
        self.folder = Path(f"{self._output}{FOLDER_SUFFIX}")
        self._owner = owner
        with path.open("rb") as file:
            self.signed = read_header(file).manifest
        self.manifest = self.signed.open()

    @property
    def was_fed(self) -> bool:
        return any((self.folder / self.signed.hash.hex()).glob("*.batch"))

    def fed_further(self, manifest_hash: str, number: int) -> "StoredBundle | None":
        """That earlier bundle, if it was kept and has a batch after that one."""
        kept = next(filter(Path.exists, places(self._output, manifest_hash)), None)
        following = self.folder / batch_name(bytes.fromhex(manifest_hash), number + 1)
        if kept and following.exists():
            return StoredBundle(kept, self._owner, self._output)
        return None

    def open(self, store: Callable[[Iterable[bytes]], T], shard: int = 0) -> OpenBundle[T]:
        with self.path.open("rb") as file:
            stream, key = open_shard(file, shard), data_key(self._owner, self.signed)
            return open_bundle(stream, read_header(stream), key, store)

    def replay(
        self, bundle: OpenBundle[memoryview]
    ) -> tuple[dict[str, Rows], batch.Deliveries, int]:
        """The tables that its batches change, as they leave them; and how many batches that was."""
        policy, tables = bundle.policy, {}
        parts, replaced, deliveries, count = self.fed_parts(policy)
        for name, own in parts.items():
            whole = own if name in replaced else [bundle.tables[name], *own]
            tables[name] = joined(whole, policy, name, -(policy.tables[name].window_rows or 0))
        return tables, deliveries, count

    def fed_parts(
        self, policy: Policy
    ) -> tuple[dict[str, list[Rows]], set[str], batch.Deliveries, int]:
        """Each table's fed rows that still count, and the tables whose sealed rows do not."""
        deliveries, replaced, count = batch.Deliveries(), set(), 0
        parts: dict[str, list[Rows]] = {}
        for rows in self._batches():
            count, fresh = count + 1, set()
            for part in deliveries.take(rows):
                name = part.table or next(iter(policy.tables))
                if rows.replaces and name not in fresh:
                    parts[name] = []
                    replaced.add(name)
                fresh.add(name)
                parts.setdefault(name, []).append(_as_table(part))
        return parts, replaced, deliveries, count

    def _batches(self) -> Iterator[batch.Rows]:
        own = previous = self.signed.hash
        key = batch.feed_key(data_key(self._owner, self.signed))
        stored = len(list((self.folder / own.hex()).glob("*.batch")))
        for number in range(1, stored + 1):
            path = self.folder / batch_name(own, number)
            try:
                data = read_bytes_up_to(path, limits.MAX_BATCH_BYTES)
                header, one = batch.verify_batch(data, self._owner.public_bytes, own)
                if (header.number, header.previous) != (number, previous):
                    raise VerificationError("it does not follow the batch before it")
                yield batch.decrypt_rows(header, one, key)
            except (FormatError, VerificationError) as error:
                raise InputError(f"{path}: {error}") from None
            previous = one.hash


def _as_table(rows: batch.Rows) -> Rows:
    values = {name: memoryview(cells) for name, cells in rows.values.items()}
    strings = {name: memoryview(msgspec.json.encode(one)) for name, one in rows.strings.items()}
    return Table(rows.count, rows.count, values, strings)
