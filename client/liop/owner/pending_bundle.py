"""The checks and the writing that a seal and a fold share."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from liop import extras
from liop.disk import kinds
from liop.disk.files import PathLike
from liop.disk.outputs import check, replacing
from liop.owner import kept_bundles
from liop.owner.bundle_files import bundle_header
from liop.owner.bundling import as_sealed, seal_bundle
from liop.owner.draft_terms import (
    charging_warning,
    refuse_new_draft,
    require_room_for_drafts,
    uncharged,
)
from liop.owner.folders import read_folders
from liop.owner.lapsing_options import Fallbacks, fallbacks, refuse_lapses, selects_in
from liop.owner.ledger_memory import LedgerMemory
from liop.owner.notes import Notes, decode_notes, encode_notes, together
from liop.owner.publishing import kms_wrapper, read_outputs
from liop.owner.reading import SourceOptions
from liop.owner.readmitting import without_revoked
from liop.owner.sharding.room import for_one_shard
from liop_protocol import codec, limits
from liop_protocol.errors import InputError
from liop_protocol.stored.manifest import Manifest, dataset_id
from liop_protocol.stored.policy import ANYONE, Draft, Policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

if TYPE_CHECKING:
    from liop.owner.folding.carrying import Contents
    from liop.owner.folding.on_disk import StoredBundle
    from liop.owner.sharding.cutting import Shards


@dataclass(frozen=True)
class Sealed:
    manifest: Manifest
    rows: int
    size_bytes: int
    # What the owner should know about the data and the policy.
    warnings: list[str]


class PendingBundle(contextlib.ExitStack[None]):
    """A bundle to be. Whatever can be checked before the rows are read is checked then."""

    def __init__(
        self,
        policy: Policy,
        owner: SecretKey,
        output: Path,
        version: int | None,
        aws_outputs: PathLike | None,
        kms_key: str | None,
        simulated: bool,
    ) -> None:
        super().__init__()
        self._memory = LedgerMemory(owner, simulated=simulated)
        check((output, kinds.BUNDLE))
        self.withdrawn = self._memory.seals(policy.dataset.name).withdrawn
        self._forgets_withdrawn = False
        self._shards: Shards | None = None
        self._fallbacks: Fallbacks | None = None
        self.previous = _manifest_in(output)
        served = self._memory.recall(policy.dataset.name)
        self._policy, self._warnings = without_revoked(policy, served.revoked_at if served else {})
        self._owner, self._output = owner, output
        self._wanted_version, self._version = version, _next_version(self.previous, version)
        self._aws = read_outputs(aws_outputs) if aws_outputs else None
        if kms_key and not self._aws:
            raise InputError(
                "KMS needs the DynamoDB ledger, so give --aws too: the operator could restart the "
                "enclave on an old SQLite file, and every budget would refill"
            )
        self._kms = kms_wrapper(kms_key or self._aws.kms_key_arn) if self._aws else None

    def require_own(self) -> None:
        """Refuse to replace what may be the only copy of another dataset's fed rows."""
        own = dataset_id(self._owner.public_bytes, self._policy.dataset.name)
        if not self.previous or self.previous.dataset_id == own:
            return
        from liop.owner.folding import carrying, on_disk

        stored = on_disk.StoredBundle(self._output, self._owner)
        memory = LedgerMemory(self._owner, simulated=False)
        if carrying.may_hold_fed_rows(stored) or memory.was_fed(self.previous, stored.signed.hash):
            raise InputError(
                f"{self._output} has another name or key, and may hold rows that were fed. To keep "
                "them, name another file. To lose them, pass --drop-fed-rows"
            )

    def require_known_draft(self) -> None:
        refuse_new_draft(self._policy, self._memory, self.previous)

    def require_room_for_drafts(self) -> None:
        require_room_for_drafts(self._policy, self._memory)

    def read_with(self, options: SourceOptions | None, *, forgets: bool) -> None:
        self._fallbacks = fallbacks(self._policy, options)
        if not forgets:
            last = self._memory.seals(self._policy.dataset.name).fallbacks
            refuse_lapses(last or self._selects_of_previous(), self._policy, options)

    def _selects_of_previous(self) -> Fallbacks:
        """For a bundle that an earlier release sealed, or another machine."""
        if not self.previous or self.previous.dataset.name != self._policy.dataset.name:
            return {}
        from liop.owner.folding import carrying, on_disk

        seen = carrying.glance(on_disk.StoredBundle(self._output, self._owner))
        notes = decode_notes(seen.secrets.notes) if seen else None
        return selects_in(notes.sources) if notes else {}

    def was_fed(self) -> bool:
        """Whether a parent on this machine has a folder for the bundle that is there."""
        if not self.previous:
            return False
        name = bundle_header(self._output).manifest.hash.hex()
        return kept_bundles.places(self._output, name)[0].parent.is_dir()

    def may_be_fed(self) -> bool:
        """Until the unlock. With KMS, `publish` leaves a bundle in place if it was."""
        if not self.previous or self.previous.kms_key_commitment:
            return False
        memory = LedgerMemory(self._owner, simulated=False)
        return memory.recall(self.previous.dataset.name) is not None

    def come_after(self, served: Manifest) -> None:
        self._version = max(self._version, _next_version(served, self._wanted_version))

    def cut_into(self, count: int) -> "Shards | None":
        """Where the rows are to go, if there are several shards."""
        self._as_sealed = for_one_shard(self._policy, count)
        if count > 1:
            extras.require("owner", "duckdb")
            from liop.owner.sharding.cutting import Shards

            self._shards = self.enter_context(Shards(self._policy, count, self._output.parent))
        return self._shards

    def add_folders(self, unreadable: list[object]) -> None:
        self._folders, notes = read_folders(self._policy, unreadable)
        self._warnings += [*notes, *_policy_warnings(self._policy)]
        self._hashes = {name: hashlib.sha256(one).digest() for name, one in self._folders.items()}

    def require_sources_outside(self, contents: "Contents") -> None:
        from liop.owner.folding.outside_folders import require_outside_folders

        require_outside_folders(contents.notes, self._policy)

    def forget_withdrawn(self) -> None:
        self.withdrawn, self._forgets_withdrawn = b"", True

    def require_nobody_back(self, contents: "Contents") -> None:
        from liop.owner.folding.withdrawing import require_absent, require_recognisable

        if not self._forgets_withdrawn:
            self.withdrawn = together(self.withdrawn, contents.notes.withdrawn)
        cut = self._shards
        shards = map(cut.tables, range(cut.count)) if cut else [contents.tables]
        require_absent(self.withdrawn, shards, self._policy)
        require_recognisable(self.withdrawn, self._policy)

    def _earlier_drafts(self) -> list[Draft]:
        return uncharged(self._policy, self._memory.sealed_drafts(self._policy.dataset))

    def _all_warnings(self, contents: "Contents") -> list[str]:
        from liop.owner.cubes import cut_warnings

        return [*contents.warnings, *self._warnings, *cut_warnings(contents.tables, self._policy)]

    def unchanged(self, fresh: "Contents") -> Sealed | None:
        """The bundle that is there, if the same files and policy went into it."""
        from liop.owner.folding import carrying, lookups, on_disk

        stored = on_disk.StoredBundle(self._output, self._owner)
        if self._aws or self._wanted_version or not (seen := carrying.glance(stored)):
            return None
        notes, size = decode_notes(seen.secrets.notes), self._output.stat().st_size
        if (
            notes is None
            or seen.secrets.dynamodb
            or any(draft not in seen.secrets.drafts for draft in self._earlier_drafts())
            or (self._forgets_withdrawn and notes.withdrawn)
            or self._memory.predates_withdrawal(self._policy.dataset.name, notes)
            or len(stored.manifest.shards) != (self._shards.count if self._shards else 0)
            or seen.secrets.policy != codec.encode(as_sealed(self._as_sealed))
            or notes.folder_hashes != self._hashes
            or codec.encode(notes.sources) != codec.encode(fresh.notes.sources)
            or any(lookups.changed_lookup(notes, fresh.notes, name) for name in notes.sources)
            or any(stored.fed_further(*entry) for entry in notes.folded.items())
            or not self._has_same_rows(stored, notes, fresh.notes)
        ):
            return None
        rows = self._shards.rows if self._shards else sum(one.rows for one in seen.tables.values())
        version = stored.manifest.dataset_version
        self._memory.note_seal(self._policy.dataset.name, version, self._fallbacks)
        return Sealed(stored.manifest, rows, size, self._all_warnings(fresh))

    def _has_same_rows(self, stored: "StoredBundle", old: Notes, new: Notes) -> bool:
        """Without shards, a seal that carries the fed rows judges any other files."""
        if old.origins == new.origins or not self._shards:
            return old.origins == new.origins
        from liop.owner.sharding.comparing import stand_for

        return stand_for(stored, old, self._shards, new, self._policy)

    def write(
        self,
        contents: "Contents",
        progress: Callable[[int, int], None] | None,
        *,
        drop_fed_rows: bool,
        keep: bool,
    ) -> Sealed:
        self.require_nobody_back(contents)
        earlier = self._earlier_drafts()
        notes = replace(contents.notes, folder_hashes=self._hashes, withdrawn=self.withdrawn)
        bundle = seal_bundle(
            self._shards.public if self._shards else contents.tables,
            self._as_sealed,
            self._owner,
            self._version,
            kms=self._kms,
            dynamodb=self._aws.ledger if self._aws else None,
            folders=self._folders,
            folded=None if drop_fed_rows else contents.notes.folded,
            notes=encode_notes(notes, self._as_sealed.columns),
            shards=self._shards,
            drafts=earlier,
        )
        if self._policy.draft:  # first, since the file shows its dictionary once it exists
            self._memory.note_sealed(self._policy.dataset, self._policy.draft, self._version)
        with replacing(self._output, kinds.BUNDLE) as file:
            for piece in bundle.pieces:
                file.write(piece)
                if progress:
                    progress(file.tell(), bundle.size_bytes)
            self._memory.note_seal(
                self._policy.dataset.name,
                self._version,
                self._fallbacks,
                self.withdrawn,
                forgets_withdrawn=self._forgets_withdrawn,
            )
            if self.previous and keep:
                kept_bundles.keep(self._output, bundle_header(self._output).manifest.hash.hex())
        warnings, previous = self._all_warnings(contents), self.previous
        manifest = bundle.header.manifest.open()
        warnings += [charging_warning(earlier)] if earlier else []
        if previous and (previous.dataset_id, previous.ledger) != (
            manifest.dataset_id,
            manifest.ledger,
        ):
            warnings.append(
                "the bundle that this replaces had another name, key or kind of ledger, "
                "so every budget starts again, epsilon included"
            )
        if previous and len(previous.shards) != len(manifest.shards):
            warnings.append(
                f"the bundle that this replaces had {len(previous.shards) or 'no'} shards, and the "
                "nodes that served it cannot serve this one as they are; see --shards"
            )
        rows = self._shards.rows if self._shards else sum(t.rows for t in contents.tables.values())
        return Sealed(manifest, rows, bundle.size_bytes, warnings)


def _manifest_in(output: Path) -> Manifest | None:
    if output.exists() and output.stat().st_size:
        return bundle_header(output).manifest.open()
    return None


def _next_version(previous: Manifest | None, wanted: int | None) -> int:
    lowest = previous.dataset_version + 1 if previous else 1
    if wanted is None:
        return max(lowest, time.time_ns() // 1_000_000)
    if not lowest <= wanted <= limits.MAX_EXACT_INTEGER:
        raise InputError(f"the version must be between {lowest} and 2^53")
    return wanted


def _policy_warnings(policy: Policy) -> Iterator[str]:
    for name, tool in policy.tools.items():
        if not tool.allow:
            yield f"the tool {name} admits nobody yet; see `liop grant`"
        if ANYONE in tool.allow:
            yield f"the tool {name} admits anyone who can reach the node, the operator included"
        if tool.unsafe_any_logic:
            yield f"the tool {name} has unsafe_any_logic: its analysts can export whole columns"
        elif tool.mode == "screened" and not (tool.logic or tool.approved_logic):
            yield f"the tool {name} runs no logic on real rows yet; see `liop approve`"
        if tool.legacy_clients:
            yield (
                f"the tool {name} has legacy_clients: they check no attestation, "
                "and the operator can read their results"
            )
    if policy.has_mode("private") and policy.has_mode("screened"):
        yield "a screened tool can reveal what the private tools protect"
