"""A whole node on this machine: an enclave, a parent, and an owner who seals and unlocks."""

import contextlib
import fcntl
import functools
import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

import liop
from liop.disk import kinds, outputs
from liop.disk.files import PathLike
from liop.owner.bundle_files import bundle_header
from liop.owner.draft_terms import require_terms_kept
from liop.owner.ledger_memory import LedgerMemory, RewoundLedgerError
from liop.owner.pending_bundle import Sealed
from liop.owner.tables import TablesData
from liop_protocol.errors import InputError, LiopError
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.address import split_address
from liop_protocol.unmeasured.feed_folder import FOLDER_SUFFIX
from liop_simulator import qemu
from liop_simulator.authority import Authority
from liop_simulator.drafts import require_room_for_drafts
from liop_simulator.nsm import SIMULATED_PCR0
from liop_simulator.process import Child

START_SECONDS = 120
POLL_SECONDS = 0.02
_LOOK_SECONDS = 5


class SimulatedNode:
    """Everything lives in `state`, so the same folder resumes the same keys, budgets and rows."""

    shards = 1

    def __init__(
        self,
        data: TablesData,
        policy: Policy | PathLike,
        state: PathLike,
        *,
        listen: str = "127.0.0.1:0",
        options: liop.SourceOptions | None = None,
        eif: Path | None = None,
        kvm: bool = False,
        unsafe_accept_ledger: bool = False,
        drop_fed_rows: bool = False,
        drop_fed_values: bool = False,
        unsafe_forget_options: bool = False,
        parent_settings: Mapping[str, Any] | None = None,
        enclave_environment: Mapping[str, str] | None = None,
    ) -> None:
        split_address(listen)
        self.state = Path(state).absolute()
        self.bundle = self.state / "bundle.liop"
        self.ledger = self.state / "ledger.db"
        self.owner_profile = self.state / "owner.toml"
        self.profile = self.state / "profile.toml"
        self.address = listen
        self.policy = policy if isinstance(policy, Policy) else liop.load_policy(policy)
        self._data, self._options = data, options
        self._eif, self._kvm = eif, kvm
        self._drop_fed_rows, self._drop_fed_values = drop_fed_rows, drop_fed_values
        self._unsafe_accept_ledger = unsafe_accept_ledger
        self._unsafe_forget_options = unsafe_forget_options
        self._audit_log = self.state / "audit.jsonl"
        # The owner once it has unlocked, and how long the audit log was when it last looked.
        self._looking_owner: liop.Owner | None = None
        self._noted_bytes = 0
        self._parent_settings = dict(parent_settings or {})
        self._enclave_environment = enclave_environment
        self._stack = contextlib.ExitStack()
        self._guest: qemu.Guest | None = None
        self.enclave: Child | None = None
        self.parent: Child | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def seal(
        self,
        data: TablesData,
        policy: Policy,
        *,
        drop_fed_rows: bool = False,
        drop_fed_values: bool = False,
        keep_if_unchanged: bool = False,
    ) -> Sealed:
        """Write a new version, with the throwaway analyst added to every tool unless revoked."""
        require_terms_kept(policy)  # which says more, if it applies
        require_room_for_drafts(policy, self.owner_key, self.ledger)
        known = LedgerMemory(self.owner_key, simulated=True).recall(policy.dataset.name)
        added = {self.analyst_key.public} - set(known.revoked if known else ())
        tools = {
            name: msgspec.structs.replace(tool, allow=(*tool.allow, *added.difference(tool.allow)))
            for name, tool in policy.tools.items()
        }
        seal = functools.partial(
            liop.seal,
            data,
            key=self.owner_key,
            output=self.bundle,
            options=self._options,
            drop_fed_rows=drop_fed_rows,
            drop_fed_values=drop_fed_values,
            keep_if_unchanged=keep_if_unchanged,
            shards=self.shards,
            unsafe_forget_options=self._unsafe_forget_options,
            simulated=True,
        )
        try:
            return seal(msgspec.structs.replace(policy, tools=tools))
        except InputError:
            if not (keep_if_unchanged and self.shards > 1 and self.bundle.exists()):
                raise
            # Fed shards cannot be sealed again, and a fold has sealed the policy as it is written.
            return seal(policy)

    def unlock(self) -> None:
        self._unlock_at(self.address)
        if self._looking_owner:
            self._looking_owner.close()
        self._looking_owner = liop.Owner(self._profile("owner.key"), timeout=_LOOK_SECONDS)

    def _unlock_at(self, address: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        with liop.Owner(self._profile("owner.key").replace(address=address)) as owner:
            while True:
                try:
                    owner.unlock(
                        self.bundle,
                        unsafe_allow_simulated=True,
                        unsafe_accept_ledger=self._unsafe_accept_ledger,
                        unsafe_serve_older=True,  # it holds the data and policy that were given
                    )
                    break
                except RewoundLedgerError as error:
                    raise RewoundLedgerError(f"{self.ledger}: {error}") from None
                except liop.UnavailableError:
                    self._check_alive(deadline)
                    time.sleep(POLL_SECONDS)
        self._unsafe_accept_ledger = False  # it covers one ledger, and not the next accident

    def note_spending(self) -> None:
        """Have the owner look at the ledger if it has grown, so that no older copy can pass."""
        with contextlib.suppress(LiopError, FileNotFoundError):  # the next call tries again
            size = self._audit_log.stat().st_size
            if self._looking_owner and size != self._noted_bytes:
                self._looking_owner.check_ledger()
                self._noted_bytes = size

    def recover(self) -> list[str]:
        """Start again whatever has died, as a service manager would. Returns what that was."""
        if self._guest:
            self._guest.check()
        restarted = []
        if self.enclave and not self.enclave.running:
            self._start_enclave()
            restarted.append("enclave")
        if self.parent and not self.parent.running:
            self._start_parent()
            restarted.append("parent")
        if restarted:
            self.unlock()
        return restarted

    def stop(self) -> None:
        if self._looking_owner:
            self.note_spending()
            self._looking_owner.close()
            self._looking_owner = None
        for child in (self.parent, self.enclave):
            if child:
                child.stop()
        self._stack.close()

    def _start(self) -> None:
        self._claim_state()
        self.owner_key, self.analyst_key = self._key("owner.key"), self._key("analyst.key")
        memory = LedgerMemory(self.owner_key, simulated=True)
        if not self._unsafe_accept_ledger:
            memory.check_name(self.policy.dataset)  # before the bundle is replaced
        self.authority = Authority.open(self.state / "root")
        # A Unix socket's path is limited to about 100 bytes, so it cannot live in `state`.
        sockets = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="liop-")))
        self.enclave_socket, self._pcr0 = sockets / "enclave", SIMULATED_PCR0
        if not self._eif:
            self._start_enclave()
        # Answers that were paid for stay free only on the same bundle.
        self.sealed = self.seal(
            self._data,
            self.policy,
            drop_fed_rows=self._drop_fed_rows,
            drop_fed_values=self._drop_fed_values,
            keep_if_unchanged=not self._grants_again(memory),
        )
        if self._eif:
            self._guest = self._stack.enter_context(
                qemu.boot(self._eif, self.state / "qemu", self.authority, kvm=self._kvm)
            )
            self.enclave_socket, self._pcr0 = self._guest.socket_path, self._guest.pcrs[0]
        self._start_parent()
        self.unlock()
        self._require_batches()
        self._profile("owner.key").save(self.owner_profile)
        self._profile("analyst.key").save(self.profile)

    def _require_batches(self) -> None:
        """A node that lacks a batch is unlocked all the same, and then refuses every query."""
        try:
            liop.Feed(self._profile("owner.key")).close()  # it asks where the batches end
        except liop.RefusedError as error:
            raise InputError(
                f"the node is not ready: {error}. Put the batches back in "
                f"{self.bundle}{FOLDER_SUFFIX}; or, to lose all fed rows, pass --drop-fed-rows"
            ) from None

    def _grants_again(self, memory: LedgerMemory) -> bool:
        """Revoking and granting leave the policy as it was, and only a new version admits again."""
        if not (self.bundle.exists() and self.bundle.stat().st_size):
            return False
        revoked = memory.revoked_from(bundle_header(self.bundle).manifest.open())
        return any(revoked.intersection(tool.allow) for tool in self.policy.tools.values())

    def _claim_state(self) -> None:
        if self.state.is_file():
            raise InputError(f"{self.state} is a file, and the state needs a folder")
        outputs.check(
            (self.bundle, kinds.BUNDLE),
            (self.profile, kinds.PROFILE),
            (self.owner_profile, kinds.PROFILE),
        )
        for path in (self.profile, self.owner_profile):
            is_there = path.exists() and path.stat().st_size
            if is_there and not liop.Profile.load(path).simulated_root_sha256:
                raise InputError(f"{path} is for a real node, so give the state another folder")
        is_ours = any((self.state / name).exists() for name in ("lock", "root"))
        if not is_ours and (self.bundle.exists() or (self.state / "owner.key.ledgers").exists()):
            raise InputError(
                f"{self.state} has a real node's files, so give the state another folder"
            )
        self.state.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = self._stack.enter_context((self.state / "lock").open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another simulation is running in {self.state}") from None
        # Their appearing is the sign that the node is ready.
        self.profile.unlink(missing_ok=True)
        self.owner_profile.unlink(missing_ok=True)

    def _key(self, name: str) -> liop.SecretKey:
        path = self.state / name
        return liop.load_key(path) if path.exists() else liop.create_key(path)

    def _profile(self, key_name: str) -> liop.Profile:
        return liop.Profile(
            address=self.address,
            dataset=self.policy.dataset.name,
            owner_key=self.owner_key.public,
            images=({"pcr0": self._pcr0.hex()},),
            min_dataset_version=self.sealed.manifest.dataset_version,
            simulated_root_sha256=self.authority.root_sha256.hex(),
            key_file=str(self.state / key_name),
        )

    def _start_enclave(self) -> None:
        if self.enclave:
            self.enclave.stop()
        self.enclave = self._new_enclave(self.enclave_socket, "enclave.log")

    def _new_enclave(self, socket: Path, log: str) -> Child:
        arguments = (str(socket), str(self.state / "root"), self._pcr0.hex())
        return Child(
            "liop_simulator.enclave",
            *arguments,
            log=self.state / log,
            environment=self._enclave_environment,
        )

    def _start_parent(self) -> None:
        if self.parent:
            self.parent.stop()
        self.parent = self._new_parent(self.enclave_socket, "parent.log", {})
        self.ports = self._ports_of(self.parent)
        self.address = f"{split_address(self.address)[0]}:{self.ports['port']}"

    def _new_parent(self, socket: Path, log: str, own: Mapping[str, Any]) -> Child:
        settings = {
            "listen": self.address,
            "enclave": f"unix://{socket}",
            "bundle": str(self.bundle),
            "ledger": str(self.ledger),
            "audit_log": str(self._audit_log),
            "calls_per_second": 100_000,  # every caller has the one loopback address
            "grace_seconds": 3,
        } | self._parent_settings
        return Child("liop_simulator.parent", json.dumps({**settings, **own}), log=self.state / log)

    def _ports_of(self, child: Child, *, check_others: bool = True) -> dict[str, Any]:
        deadline = time.monotonic() + START_SECONDS
        while not (listening := _find_line(child.output(), '"message": "listening"')):
            self._check_alive(deadline, None if check_others else child)
            time.sleep(POLL_SECONDS)
        return dict(json.loads(listening))

    def _children(self) -> list[tuple[str, Child | None]]:
        return [("enclave", self.enclave), ("parent", self.parent)]

    def _check_alive(self, deadline: float, only: Child | None = None) -> None:
        if self._guest:
            self._guest.check()
        for name, child in self._children():
            if child and only in (None, child) and not child.running:
                raise LiopError(f"the {name} stopped: {child.output()[-2000:].strip()}")
        if time.monotonic() > deadline:
            raise LiopError(f"the node is not ready after {START_SECONDS} s; see {self.state}")


def _find_line(text: str, mark: str) -> str | None:
    whole_lines = text.split("\n")[:-1]
    return next((line for line in whole_lines if mark in line), None)
