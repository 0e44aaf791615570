"""What the owner last saw of each ledger, so that an empty or older one cannot pass for it.

The memory belongs to the key, and not to a working folder, a profile or a bundle, which all come
and go. One copy lies beside the key's file and travels with it. The other is in the user's state
folder, and outlasts a key that was copied alone, or a folder that was restored from a backup.
"""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from liop import limits
from liop.disk import kinds, outputs
from liop.disk.files import read_bytes
from liop.disk.key_file import StoredKey
from liop.disk.locking import locked
from liop.disk.state import state_folder
from liop.owner.account_keys import FLAG, AccountKeys, refuse_renaming
from liop.owner.notes import Notes, together
from liop.owner.reading.options import plain_name
from liop.owner.readmitting import EVERY_TOOL
from liop_protocol.codec import Record
from liop_protocol.errors import InputError, VerificationError
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.ledger import SeenHead
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import Draft, Policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

_KIND = kinds.json_object("a memory of ledgers", "liop_ledgers")
_MOST_SENT_FILES, _MOST_WITHDRAWN_KEYS = 256, 100_000
_UNIT = re.compile(r"(?<=.)[(\[].*")  # as in "Age (years)"


class RewoundLedgerError(VerificationError):
    """The ledger is not the one that the owner last saw, so budgets would refill."""


class Remembered(Record, frozen=True, kw_only=True):
    """One dataset that has been in service."""

    columns: tuple[str, ...] = ()
    # The names under which screened tools count queries, each with its bare column's.
    fields: dict[str, str] = {}
    screened_tools: tuple[str, ...] = ()
    heads: dict[str, SeenHead] = {}  # by the chain's name
    published: bool = False
    revoked: dict[str, int] = {}  # each agent, and the last version that is closed to it
    # The last bundles that this key has fed, by their manifests' hashes in hex.
    fed: tuple[str, ...] = ()
    # These are from format 3 on.
    account_keys: AccountKeys | None = None
    sent_files: tuple[str, ...] = ()  # see feeding/sent_files.py
    drafts: tuple[str, ...] = ()  # the ids of those that were in service, from format 4 on
    revoked_at: dict[str, dict[str, int]] = {}  # from format 6 on; see readmitting.py
    last_served: tuple[int, int] = (0, 0)  # from format 7 on: when, and which version


class Seals(Record, frozen=True):
    """What was sealed of one dataset, in service or not."""

    highest_version: int = 0
    # Of the last seal that read the owner's files; see lapsing_options.py.
    fallbacks: dict[str, dict[str, str]] | None = None
    withdrawn: bytes = b""  # the pseudonyms of those whom a fold took out
    withdrawn_keys: bytes = b""  # from format 5 on; see folding/withdrawn_keys.py


class SealedDraft(Record, frozen=True):
    draft: Draft
    dataset_version: int  # of the first bundle that had it
    columns: tuple[str, ...] = ()


class _File(Record, frozen=True):
    liop_ledgers: Literal[1, 2, 3, 4, 5, 6, 7]
    # All are by the owner's public key, then by the dataset's name.
    owners: dict[str, dict[str, Remembered]]
    # Until that version, or a later one, is seen in service. Format 1 has none.
    drafts: dict[str, dict[str, tuple[SealedDraft, ...]]] = {}
    seals: dict[str, dict[str, Seals]] = {}  # from format 3 on


class LedgerMemory:
    def __init__(self, key: SecretKey, *, simulated: bool) -> None:
        self._owner = key.public
        self._paths: list[Path] = []
        if isinstance(key, StoredKey):
            real = Path(os.path.realpath(key.path))
            if real.is_file():  # not a pipe
                self._paths.append(real.with_name(real.name + ".ledgers"))
        in_state = state_folder() / "ledgers" / f"{key.public_bytes.hex()}.json"
        self._every_path = [*self._paths, in_state]
        # A simulation's throwaway key leaves nothing outside its own folder.
        if not (simulated and self._paths and _is_writable(self._paths[0])):
            self._paths = self._every_path

    def recall(self, name: str) -> Remembered | None:
        return self._datasets().get(name)

    def served_as(self, dataset: Dataset) -> dict[str, Remembered]:
        """Itself if it has been in service, or else all that it may be under another name.

        Another export of the same people can have other headings, ids and codes.
        """
        known = self._datasets()
        return {dataset.name: known[dataset.name]} if dataset.name in known else known

    def check(self, manifest: Manifest) -> None:
        """Refuse a bundle that would start a served table's budgets again, whatever the node."""
        self.check_name(manifest.dataset)
        known = self.recall(name := manifest.dataset.name)
        if known is None:
            return
        if known.published and manifest.ledger != "dynamodb":
            raise rewound(f"{name} has its ledger in DynamoDB, and this bundle does not use it")
        tools = dict.fromkeys(_screened_tools(manifest), "")
        refuse_renaming("tool", name, dict.fromkeys(known.screened_tools, ""), tools)
        refuse_renaming("field", name, known.fields, _fields(manifest))

    def check_policy(self, manifest: Manifest, policy: Policy) -> None:
        """The same, for what only the sealed policy shows."""
        known = self.recall(manifest.dataset.name)
        if known and known.account_keys:
            known.account_keys.require_kept(policy, manifest.dataset_version, known.revoked)

    def check_not_older(self, manifest: Manifest) -> None:
        _, last = (self.recall(manifest.dataset.name) or Remembered()).last_served
        if manifest.dataset_version < last:
            raise InputError(
                f"this bundle has version {manifest.dataset_version}, and {last} has been served. "
                "It would bring back whatever rows, columns or access that one took away. Give "
                "the later bundle, or pass --unsafe-serve-older"
            )

    def note_served(self, manifest: Manifest, policy: Policy) -> None:
        known = self.recall(name := manifest.dataset.name) or Remembered()
        keys = (known.account_keys or AccountKeys()).after(policy)
        last = max(time.time_ns(), known.last_served[0] + 1), manifest.dataset_version
        seen = msgspec.structs.replace(_names(manifest), account_keys=keys, last_served=last)
        for path in self._writable():
            self._update(path, name, lambda old: _merged(old, seen))

    def check_name(self, dataset: Dataset) -> None:
        others = [name for name in self.served_as(dataset) if name != dataset.name]
        if others:
            raise InputError(
                f"this key has served {', '.join(others)}, and {dataset.name} is new to it. Each "
                "name has a ledger of its own, so every budget would start again. For the same "
                f'people, set name = "{others[0]}" under [dataset] in the policy. For other '
                f"people, use another key (with `liop sim`, another --state), or pass {FLAG}"
            )

    def check_writable(self) -> None:
        outputs.check(*((path, _KIND) for path in self._writable()))

    def remember(
        self,
        manifest: Manifest,
        heads: Mapping[str, SeenHead],
        *,
        published: bool = False,
        afresh: bool = False,
    ) -> None:
        """The caller has checked that these heads continue the known ones, unless `afresh`."""
        name = manifest.dataset.name
        seen = msgspec.structs.replace(_names(manifest), heads=dict(heads), published=published)

        def change(old: Remembered | None) -> Remembered:
            if old and afresh:  # no reason to forget that rows were fed, or who was revoked
                old = msgspec.structs.replace(old, heads={}, published=False)
            return _merged(old, seen)

        for path in self._writable():
            self._update(path, name, change)
        # A node has loaded it, and so has charged the drafts that a private tool's bundle carries.
        if not published and manifest.has_mode("private"):
            self.forget_drafts(manifest.dataset, through=manifest.dataset_version)

    def seals(self, name: str) -> Seals:
        copies = (_read(path).seals.get(self._owner, {}).get(name) for path in self._every_path)
        return max(filter(None, copies), key=lambda one: one.highest_version, default=Seals())

    def predates_withdrawal(self, name: str, notes: Notes | None) -> bool:
        """Whether the bundle with these notes may have somebody whom a fold has taken out since."""
        own = together(notes.withdrawn if notes else b"")
        return together(own, self.seals(name).withdrawn) != own

    def check_withdrawals(self, name: str, notes: Notes | None) -> None:
        if self.predates_withdrawal(name, notes):
            raise InputError(
                "this bundle was sealed before `liop fold --without` took people out, and would "
                "serve them again. Give the bundle that the fold wrote, or a later one. If a "
                "locked node must serve this one so that you can fold again, pass "
                "--unsafe-serve-withdrawn to `liop unlock`"
            )

    def note_seal(
        self,
        name: str,
        version: int,
        fallbacks: dict[str, dict[str, str]] | None,
        withdrawn: bytes = b"",
        *,
        forgets_withdrawn: bool = False,
    ) -> None:
        known = self.seals(name)

        def change(file: _File) -> None:
            own = file.seals.setdefault(self._owner, {})
            highest = max(version, known.highest_version, own.get(name, known).highest_version)
            # A fold may have ended since the caller looked.
            earlier = b"" if forgets_withdrawn else known.withdrawn + own.get(name, known).withdrawn
            keys = b"" if forgets_withdrawn else own.get(name, known).withdrawn_keys
            people = together(earlier, withdrawn)
            own[name] = Seals(highest, fallbacks or known.fallbacks, people, keys)

        for path in self._writable():
            _edit(path, change)

    def withdrawn_keys(self, name: str) -> bytes:
        copies = (_read(path).seals.get(self._owner, {}).get(name) for path in self._every_path)
        return b"".join(one.withdrawn_keys for one in copies if one)

    def note_withdrawn_keys(self, name: str, keys: bytes) -> None:
        def change(file: _File) -> None:
            own = file.seals.setdefault(self._owner, {})
            whole = (old := own.get(name, Seals())).withdrawn_keys + keys
            each = dict.fromkeys(whole[start : start + 8] for start in range(0, len(whole), 8))
            newest = b"".join(each)[-8 * _MOST_WITHDRAWN_KEYS :]
            own[name] = msgspec.structs.replace(old, withdrawn_keys=newest)

        for path in self._writable() if keys else ():
            _edit(path, change)

    def sealed_drafts(self, dataset: Dataset) -> list[Draft]:
        """Also those of a dataset that looks the same, as one does after its file was renamed."""
        found = {
            one.draft.id: one.draft
            for path in self._every_path
            for name, own in _read(path).drafts.get(self._owner, {}).items()
            for one in own
            if name == dataset.name or _looks_like(dataset, one.columns)
        }
        return list(found.values())

    def note_sealed(self, dataset: Dataset, draft: Draft, version: int) -> None:
        def change(file: _File) -> None:
            own = file.drafts.setdefault(self._owner, {})
            if all(one.draft.id != draft.id for one in own.get(dataset.name, ())):
                sealed = SealedDraft(draft, version, _columns(dataset))
                own[dataset.name] = (*own.get(dataset.name, ()), sealed)

        for path in self._writable():
            _edit(path, change)

    def forget_drafts(self, dataset: Dataset, through: float = math.inf) -> None:
        ids = {draft.id for draft in self.sealed_drafts(dataset)}

        def change(file: _File) -> None:
            for name, own in file.drafts.pop(self._owner, {}).items():
                kept = [n for n in own if n.draft.id not in ids or n.dataset_version > through]
                if kept:
                    file.drafts.setdefault(self._owner, {})[name] = tuple(kept)

        for path in self._every_path if ids else ():
            if _read(path).drafts and _is_writable(path):
                _edit(path, change)

    def note_revoked(
        self, manifest: Manifest, agent: str, tools: Sequence[str], through_version: int
    ) -> None:
        times = dict.fromkeys(tools or [EVERY_TOOL], time.time_ns())
        self._add(manifest, revoked={agent: through_version}, revoked_at={agent: times})

    def revoked_from(self, manifest: Manifest) -> set[str]:
        known = self.recall(manifest.dataset.name) or Remembered()
        return {agent for agent, last in known.revoked.items() if last >= manifest.dataset_version}

    def note_fed(self, manifest: Manifest, manifest_hash: bytes) -> None:
        self._add(manifest, fed=(manifest_hash.hex(),))

    def was_fed(self, manifest: Manifest, manifest_hash: bytes) -> bool:
        known = self.recall(manifest.dataset.name)
        return known is not None and manifest_hash.hex() in known.fed

    def note_sent(self, manifest: Manifest, stamp: str) -> None:
        self._add(manifest, sent_files=(stamp,))

    def was_sent(self, manifest: Manifest, stamp: str) -> bool:
        return stamp in (self.recall(manifest.dataset.name) or Remembered()).sent_files

    def _add(self, manifest: Manifest, **entries: object) -> None:
        def change(old: Remembered | None) -> Remembered:
            old = old or _names(manifest)
            return _merged(old, msgspec.structs.replace(old, **entries))

        for path in self._writable():
            self._update(path, manifest.dataset.name, change)

    def _datasets(self) -> dict[str, Remembered]:
        known: dict[str, Remembered] = {}
        for path in self._paths:
            for name, dataset in _read(path).owners.get(self._owner, {}).items():
                known[name] = _merged(known.get(name), dataset)
        return known

    def _writable(self) -> list[Path]:
        """A key on a read-only mount, or a user with no home, makes do with the other copy."""
        return [path for path in self._paths if _is_writable(path)] or self._paths[:1]

    def _update(
        self, path: Path, name: str, change: Callable[[Remembered | None], Remembered]
    ) -> None:
        def edit(file: _File) -> None:
            datasets = file.owners.setdefault(self._owner, {})
            datasets[name] = change(datasets.get(name))

        _edit(path, edit)


def _edit(path: Path, change: Callable[[_File], None]) -> None:
    if not path.exists():
        with contextlib.suppress(InputError):  # another command was first, or `locked` explains
            outputs.create(path, _encoded(_File(1, {})), if_taken="", secret=True)
    with locked(path):
        file = _read(path)
        before = _encoded(file)
        change(file)
        if (after := _encoded(file)) != before:
            if len(after) > (most := limits.MAX_LEDGER_MEMORY_BYTES):  # nothing could read it
                raise InputError(
                    f"{path} would pass the limit of {most} bytes, and was not changed; "
                    "remove from it the datasets that are no longer served"
                )
            outputs.write(path, _KIND, after)


def rewound(finding: str) -> RewoundLedgerError:
    return RewoundLedgerError(
        f"{finding}, so spent budgets would refill, and whatever was fed or revoked since would be "
        f"undone. Put the right ledger back; or, to go on with this one, pass {FLAG} to "
        "`liop unlock`, `sim`, `publish` or `audit`"
    )


def _names(manifest: Manifest) -> Remembered:
    return Remembered(
        columns=_columns(manifest.dataset),
        fields=_fields(manifest),
        screened_tools=_screened_tools(manifest),
        drafts=(manifest.draft.id,) if manifest.draft else (),
    )


def _screened_tools(manifest: Manifest) -> tuple[str, ...]:
    return tuple(name for name, tool in manifest.tools.items() if tool.mode == "screened")


def _columns(dataset: Dataset) -> tuple[str, ...]:
    """Without their tables' names, which come from the files' names too."""
    tables = dataset.private_tables.values()
    return tuple(dict.fromkeys(name.casefold() for table in tables for name in table.columns))


def _looks_like(dataset: Dataset, columns: tuple[str, ...]) -> bool:
    own, other = (
        {plain_name(_UNIT.sub("", name)) for name in one} for one in (_columns(dataset), columns)
    )
    return 2 * len(own & other) > min(len(own), len(other))


def _fields(manifest: Manifest) -> dict[str, str]:
    if not _screened_tools(manifest):
        return {}
    folders = {field: field for tool in manifest.tools.values() for field in tool.capability_fields}
    return folders | {
        manifest.dataset.field(table, name): name.casefold()
        for table, spec in manifest.dataset.private_tables.items()
        for name in spec.columns
    }


def _merged(old: Remembered | None, new: Remembered) -> Remembered:
    """Commands finish in any order, so the longer head of a chain is the later one."""
    if old is None:
        return new
    by_length = sorted([*old.heads.items(), *new.heads.items()], key=lambda item: item[1].length)
    published = old.published or new.published
    revoked = dict(sorted([*old.revoked.items(), *new.revoked.items()]))
    revoked_at = {
        agent: dict(
            sorted(item for one in (old, new) for item in one.revoked_at.get(agent, {}).items())
        )
        for agent in old.revoked_at | new.revoked_at
    }
    fed = tuple(dict.fromkeys((*old.fed, *new.fed)))[-limits.MAX_FOLDED_BUNDLES :]
    return msgspec.structs.replace(
        new,
        heads=dict(by_length),
        published=published,
        revoked=revoked,
        revoked_at=revoked_at,
        fed=fed,
        drafts=tuple(dict.fromkeys((*old.drafts, *new.drafts))),
        sent_files=tuple(dict.fromkeys((*old.sent_files, *new.sent_files)))[-_MOST_SENT_FILES:],
        fields=new.fields or old.fields,  # their counts outlast a time with no screened tool
        account_keys=new.account_keys or old.account_keys,
        last_served=max(old.last_served, new.last_served),
    )


def _is_writable(path: Path) -> bool:
    folder = next(folder for folder in path.parents if os.path.exists(folder))  # noqa: PTH110
    return folder.is_dir() and os.access(folder, os.W_OK)


def _read(path: Path) -> _File:
    if not os.path.exists(path):  # noqa: PTH110  (a folder that is closed to us is no error)
        return _File(1, {})
    try:
        data = read_bytes(path, limits.MAX_LEDGER_MEMORY_BYTES)
        return msgspec.json.decode(data, type=_File)
    except msgspec.DecodeError:
        raise InputError(
            f"{path} should say what this key last saw of its ledgers, and is damaged or from a "
            "later release. Restore it, or remove it to take the ledgers as they now are"
        ) from None


def _encoded(file: _File) -> bytes:
    datasets = [one for own in file.owners.values() for one in own.values()]
    needs = {
        2: file.drafts,
        3: file.seals or any(one.account_keys or one.sent_files for one in datasets),
        4: any(one.drafts for one in datasets),
        5: any(one.withdrawn_keys for own in file.seals.values() for one in own.values()),
        6: any(one.revoked_at for one in datasets),
        7: any(any(one.last_served) for one in datasets),
    }
    version = max((number for number, is_needed in needs.items() if is_needed), default=1)
    oldest = msgspec.structs.replace(file, liop_ledgers=version)
    return msgspec.json.format(msgspec.json.encode(oldest)) + b"\n"
