"""Seals the owner's tables and policy into a bundle."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from liop import extras
from liop.connection.loop import wait
from liop.connection.profile import Profile, as_profile
from liop.connection.sessions import DEFAULT_TIMEOUT_SECONDS, Connection, Session
from liop.disk.files import PathLike
from liop.disk.key_file import as_key
from liop.owner.draft_terms import require_terms_kept
from liop.owner.ledger_lookout import Lookout
from liop.owner.ledger_memory import LedgerMemory
from liop.owner.notes import Notes
from liop.owner.pending_bundle import PendingBundle, Sealed
from liop.owner.policy_file import load_policy
from liop.owner.reading import SourceOptions
from liop.owner.shared_filters import require_filters_shared
from liop.owner.tables import TablesData, pseudonym_key, read_tables, require_people_apart
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

if TYPE_CHECKING:
    from liop.owner.folding.carrying import Contents
    from liop.owner.sharding.cutting import Shards


def seal(
    data: TablesData,
    policy: Policy | PathLike,
    key: SecretKey | PathLike,
    output: PathLike,
    *,
    options: SourceOptions | None = None,
    version: int | None = None,
    aws_outputs: PathLike | None = None,
    kms_key: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    drop_fed_rows: bool = False,
    drop_fed_values: bool = False,
    keep_if_unchanged: bool = False,
    shards: int = 1,
    unsafe_forget_drafts: bool = False,
    unsafe_forget_options: bool = False,
    unsafe_forget_withdrawn: bool = False,
    unsafe_new_draft: bool = False,
    simulated: bool = False,
) -> Sealed:
    """Seal files, rows or a data frame. On any error `output` stays as it was.

    The version defaults to the time in milliseconds. `progress` gets bytes written and in all.
    `aws_outputs` is the Terraform owner module's `sealing` output, which names a DynamoDB ledger
    and a KMS key; `kms_key` is the ARN of another key to use with that ledger.

    Rows that were fed to the bundle in `output` go into the new one. If they cannot, it takes
    `drop_fed_rows`, and if the policy stores less of them, `drop_fed_values`.
    With `keep_if_unchanged`, a bundle of the same data and policy stays.
    With several `shards`, each is for an enclave of its own, and one is in memory at a time.

    Earlier drafts that were sealed and never unlocked are charged with this bundle. If none of
    their bundles left your hands, `unsafe_forget_drafts` spares that. For a `simulated` node they
    are remembered only beside the key, and the simulator sees whether they fit. Otherwise a new
    draft for a dataset that has been in service takes `unsafe_new_draft`, since it may overdraw
    the budget.

    Leaving out the `select` or any of the `options` that the dataset's last seal had takes
    `unsafe_forget_options`. Sealing people whom `fold` took out takes `unsafe_forget_withdrawn`.
    """
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    require_terms_kept(policy)
    require_filters_shared(policy)
    owner = as_key(key)
    pending = PendingBundle(policy, owner, Path(output), version, aws_outputs, kms_key, simulated)
    if not drop_fed_rows:
        pending.require_own()
    if not (unsafe_new_draft or simulated):
        pending.require_known_draft()
    if not (unsafe_forget_drafts or simulated):
        pending.require_room_for_drafts()
    if unsafe_forget_withdrawn:
        pending.forget_withdrawn()
    pending.read_with(options, forgets=unsafe_forget_options)
    pending.add_folders([key, aws_outputs, output])
    with pending:
        contents = _read(data, policy, owner, options, pending.cut_into(shards))
        pending.require_sources_outside(contents)
        require_people_apart(policy, policy.tables, options)
        if pending.previous and not drop_fed_rows:
            if keep_if_unchanged and (kept := pending.unchanged(contents)):
                return kept
            try:
                contents = _with_fed_rows(
                    contents, Path(output), data, policy, owner, drops_values=drop_fed_values
                )
            except InputError:
                pending.require_nobody_back(contents)  # which says more, if it applies
                raise
        elif pending.previous:
            from liop.owner.folding import carrying, on_disk

            stored = on_disk.StoredBundle(Path(output), owner)
            contents = carrying.carry_bookmarks(stored, contents, policy)
        keep = pending.was_fed() or (not drop_fed_rows and pending.may_be_fed())
        if unsafe_forget_drafts:
            LedgerMemory(owner, simulated=simulated).forget_drafts(policy.dataset)
        return pending.write(contents, progress, drop_fed_rows=drop_fed_rows, keep=keep)


def _read(
    data: TablesData,
    policy: Policy,
    owner: SecretKey,
    options: SourceOptions | None,
    shards: "Shards | None",
) -> "Contents":
    extras.require("owner", "duckdb")
    from liop.owner.folding import carrying, lookups, rows  # NumPy is slow to import
    from liop.owner.listed_twice import recurring_note, with_recurring_ids

    # First, so that a file which changes meanwhile counts as changed at the next seal.
    others = lookups.lookups_of(data, policy, options)
    if shards:
        extras.require("shards", "pyarrow")
        from liop.owner.sharding.reading import read_into

        cut = read_into(shards, data, policy, owner, options)
        return carrying.Contents({}, replace(cut.notes, lookups=others), cut.warnings)
    read = read_tables(data, policy, owner, options)
    recurring = with_recurring_ids(read.tables, policy)
    origins = {name: rows.fingerprint(table, policy, name) for name, table in read.tables.items()}
    counts = carrying.counted(read.tables)
    notes = Notes(
        sources=read.sources,
        origins=origins,
        origin_rows=counts,
        lookups=others,
        recurring_ids=recurring,
    )
    return carrying.Contents(read.tables, notes, [*read.warnings, *map(recurring_note, recurring)])


def _with_fed_rows(
    fresh: "Contents",
    output: Path,
    data: TablesData,
    policy: Policy,
    owner: SecretKey,
    *,
    drops_values: bool,
) -> "Contents":
    from liop.owner.folding import carrying, on_disk

    stored = on_disk.StoredBundle(output, owner)
    memory = LedgerMemory(owner, simulated=False)
    if not stored.was_fed and memory.was_fed(stored.manifest, stored.signed.hash):
        raise InputError(
            f"rows were fed to {output}, and its batches are not on this machine. To keep "
            "them, make the bundle with `liop fold`. To lose them, pass --drop-fed-rows"
        )
    return carrying.carry(
        stored,
        fresh,
        policy,
        lambda old: read_tables(data, old, owner).tables,
        drops_values=drops_values,
    )


def fold(
    profile: Profile | PathLike,
    policy: Policy | PathLike,
    output: PathLike,
    *,
    key: SecretKey | PathLike | None = None,
    version: int | None = None,
    aws_outputs: PathLike | None = None,
    kms_key: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    shards: int | None = None,
    drop_fed_rows: bool = False,
    drop_fed_values: bool = False,
    without: PathLike | None = None,
    unsafe_ignore_changed_files: bool = False,
    unsafe_forget_withdrawn: bool = False,
    unsafe_new_draft: bool = False,
) -> Sealed:
    """Seal the rows that a node serves, fed ones included. The other arguments are `seal`'s.

    By default the bundle has as many shards as the one in service. The bundle in `output` is
    kept beside it. `drop_fed_rows` only allows that to be one of another owner or dataset.
    If the file that a table was sealed from now has other rows than those in service, it takes
    `unsafe_ignore_changed_files`. The people whose ids the file `without` lists, one on each line,
    leave every table.
    """
    extras.require("owner", "duckdb")
    from liop.owner.folding.from_node import Folding, served_contents, served_into
    from liop.owner.folding.withdrawing import Withdrawal

    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    profile = as_profile(profile)
    connection = Connection(profile, as_key(key) if key else None, DEFAULT_TIMEOUT_SECONDS)
    owner = connection.require_owner("folding")
    require_terms_kept(policy)
    if policy.dataset.name != profile.dataset:
        raise InputError(
            f"the policy is for {policy.dataset.name}, and the node for {profile.dataset}"
        )
    simulated = profile.simulated_root_sha256 is not None
    pending = PendingBundle(policy, owner, Path(output), version, aws_outputs, kms_key, simulated)
    if not drop_fed_rows:
        pending.require_own()
    if not unsafe_new_draft:
        pending.require_known_draft()
    pending.require_room_for_drafts()
    pending.add_folders([key or profile.key_file, aws_outputs, output, without])
    if unsafe_forget_withdrawn:
        pending.forget_withdrawn()
    hiding = pseudonym_key(owner, policy.dataset.name)
    withdrawal = None if without is None else Withdrawal(without, policy, hiding, pending.withdrawn)
    memory = LedgerMemory(owner, simulated=simulated)
    folding = Folding(policy, owner, drop_fed_values, unsafe_ignore_changed_files, withdrawal)

    async def fetch(session: Session) -> "Contents":
        if session.manifest.ledger == "dynamodb" and not aws_outputs:
            raise InputError("the node's bundle was sealed with --aws, so give that here too")
        await Lookout(profile, memory).look(session)
        pending.come_after(session.manifest)
        if cut := pending.cut_into(
            len(session.manifest.data_commitments) if shards is None else shards
        ):
            return await served_into(cut, session, folding)
        return await served_contents(session, folding)

    with pending:
        try:
            contents = wait(connection.in_session(fetch))
        finally:
            connection.close()
        if withdrawal:
            pending.withdrawn, notes = withdrawal.finish()
            contents.warnings.extend(notes)
        pending.require_sources_outside(contents)
        sealed = pending.write(contents, progress, drop_fed_rows=False, keep=True)
    if withdrawal:
        memory.note_withdrawn_keys(policy.dataset.name, withdrawal.keys)
    return sealed
