"""What the enclave answers on the link: it opens each request, and signs and seals each reply."""

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar, cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import DecodeError, Message

from liop_enclave.dataset.loading import Loader
from liop_enclave.dataset.served import ServedDataset
from liop_enclave.ledger.chain import Ledger
from liop_enclave.nitro.clock import AttestedClock
from liop_enclave.nitro.nsm import Nsm
from liop_enclave.requests import answering, charging, owner
from liop_enclave.requests.self_check import SelfCheck
from liop_enclave.session.identity import identify
from liop_enclave.session.sessions import Session, Sessions, no_session
from liop_enclave.workers import WorkerFailure
from liop_protocol import codec
from liop_protocol.errors import LiopError, RefusedError, Rule, VerificationError
from liop_protocol.link.frames import Call, Fault, FaultError, Handler, Method
from liop_protocol.liop_pb2 import (
    IntentRequest,
    IntentResponse,
    KeyShare,
    LogicRequest,
    LogicResponse,
    SessionOpened,
)
from liop_protocol.session.channel import Credential
from liop_protocol.session.messages import (
    Answer,
    AskRemaining,
    Check,
    FeedRequest,
    Query,
    ReadArray,
    Refusal,
    Reply,
    Request,
    Unlock,
    Watch,
)
from liop_protocol.stored import receipt
from liop_protocol.stored.manifest import SignedManifest

if TYPE_CHECKING:  # each is loaded only when it is needed
    from liop_enclave.requests.plain_v1 import LegacySessions
    from liop_enclave.requests.watchdogs import Watchdogs
    from liop_enclave.session.tokens import Tokens

log = logging.getLogger(__name__)

Wire = TypeVar("Wire", bound=Message)


class Node:
    def __init__(self, nsm: Nsm, parent: Call) -> None:
        self._clock = AttestedClock(nsm)
        self._receipt_key = Ed25519PrivateKey.generate()
        self._sessions = Sessions(self._clock, self._receipt_key.public_key().public_bytes_raw())
        self._self_check = SelfCheck()
        self._legacy: LegacySessions | None = None
        self.loader = Loader(parent, self._clock)
        self._tokens: Tokens | None = None
        self._watchdogs: Watchdogs | None = None
        self.handlers: dict[Method, Handler] = {
            Method.NEGOTIATE: _on_wire(IntentRequest, self._negotiate),
            Method.OPEN_SESSION: _on_wire(KeyShare, self._open_session),
            Method.EXECUTE: _on_wire(LogicRequest, self._execute),
            Method.HEALTH: self._health,
            Method.LOAD: self._load,
            Method.NEXT_PART: self._next_part,
            Method.LOOK_FOR_BATCHES: functools.partial(self._chore, lambda one: one.feed.look()),
            Method.SELF_CHECK: functools.partial(self._chore, self._self_check.run),
            Method.RUN_TICKET: self._run_ticket,
        }

    def forget_expired(self) -> None:
        self._sessions.forget_expired()
        if self._legacy:
            self._legacy.offers.forget_expired()
        if self._watchdogs:
            self._watchdogs.forget_unread()

    async def _health(self, _: bytes) -> bytes:
        return codec.encode(self._self_check.health(self.loader.dataset))

    async def _load(self, _: bytes) -> bytes:
        await self.loader.load_with_kms()
        return await self._health(b"")

    async def _chore(self, work: Callable[[ServedDataset], Awaitable[None]], _: bytes) -> bytes:
        """What the parent asks of an unlocked node from time to time."""
        try:
            if dataset := self.loader.dataset:
                await work(dataset)
        except RefusedError as error:
            raise FaultError(Fault.FAILED, str(error)) from None
        return b""

    async def _run_ticket(self, body: bytes) -> bytes:
        if not ((dataset := self.loader.dataset) and dataset.shard):
            raise FaultError(Fault.BAD_REQUEST, "this enclave holds no shard")
        with dataset.in_use():
            return await dataset.shard.run_ticket(body)

    async def _next_part(self, handle: bytes) -> bytes:
        if not self._watchdogs:
            raise no_session()
        sealed, more = await self._watchdogs.next_part(handle)
        response = LogicResponse(sealed_reply=sealed, continuation=handle if more else b"")
        return response.SerializeToString()

    async def _negotiate(self, intent: IntentRequest) -> IntentResponse:
        dataset = self.loader.dataset
        if intent.nonce:
            return self._sessions.offer(intent.nonce, _manifest(dataset))
        tool = dataset.policy.tools.get(intent.capability_hash) if dataset else None
        if not (tool and tool.legacy_clients):
            return IntentResponse(error_message="no tool of that name serves unattested clients")
        from liop_enclave.requests.plain_v1 import LegacySessions

        self._legacy = self._legacy or LegacySessions(self._self_check.count)
        return self._legacy.offer(intent.capability_hash)

    async def _open_session(self, share: KeyShare) -> SessionOpened:
        dataset = self.loader.dataset
        session = self._sessions.exchange(share, _manifest(dataset))
        plaintext = session.channel.credential.open(share.sealed_credential)

        async def admit() -> None:
            credential = codec.decode_request(plaintext, Credential, "the credential")
            policy = dataset.policy if dataset else None
            if policy and policy.issuers and not self._tokens:
                from liop_enclave.session.tokens import Tokens

                self._tokens = Tokens(self.loader.relay, self._clock.now_ms)
            identity = await identify(credential, session.channel.transcript, self._tokens, policy)
            self._sessions.admit(session, identity)

        return SessionOpened(sealed_reply=session.channel.welcome.seal(await self._reply(admit())))

    async def _execute(self, request: LogicRequest) -> LogicResponse:
        dataset = self.loader.dataset
        if not request.sealed_request:
            if not (self._legacy and dataset):
                raise no_session()
            return await self._legacy.execute(request, dataset)
        session = self._sessions.find(request.session_token, _manifest(dataset))
        sequence = request.sequence
        if session.identity.has_expired(self._clock.now_ms()):
            raise no_session()
        plaintext = session.channel.request.open(request.sealed_request, sequence)
        # A replay gets no sealed reply: that would use this sequence number's nonce twice.
        session.window.admit(sequence)
        reply = await self._reply(self._serve(dataset, session, sequence, plaintext))
        response = LogicResponse(sealed_reply=session.channel.reply.seal(reply, sequence))
        if self._watchdogs:
            response.continuation = self._watchdogs.continuation(_handle(session, sequence))
        return response

    async def _serve(
        self, dataset: ServedDataset | None, session: Session, sequence: int, plaintext: bytes
    ) -> object:
        request = codec.decode_request(plaintext, cast(type[Request], Request), "the request")
        if isinstance(request, Unlock):
            await self.loader.unlock(session.identity, request)
            return None
        if dataset is None:
            raise RefusedError(Rule.LOCKED, "the node is locked; its owner must run `liop unlock`")
        if isinstance(request, Query):
            released = await answering.answer(dataset, session.identity, session.token, request)
            return self._sign_answer(dataset, session, sequence, request, released)
        if isinstance(request, Watch):
            return await self._watch(dataset, session, sequence, request)
        if isinstance(request, FeedRequest):
            return await owner.feed(dataset, session.identity, request)
        if isinstance(request, Check):
            await self._self_check.run(dataset, thorough=True)
            return None
        if isinstance(request, ReadArray):
            from liop_enclave.requests import arrays  # for public tables, proofs and the owner

            return await arrays.read(dataset, session.identity, request)
        if isinstance(request, AskRemaining):
            return await charging.remaining(dataset, session.identity, session.token)
        sign_head = functools.partial(self._sign_head, dataset, session)
        return await owner.serve(dataset, session.identity, request, sign_head)

    async def _watch(
        self, dataset: ServedDataset, session: Session, sequence: int, request: Watch
    ) -> object:
        from liop_enclave.requests.watchdogs import Watchdogs

        async def seal(update: Awaitable[object], part: int) -> bytes:
            return session.channel.reply.seal(await self._reply(update), sequence, part)

        sign = functools.partial(self._sign_answer, dataset, session, sequence, request.query)
        handle = _handle(session, sequence)
        self._watchdogs = self._watchdogs or Watchdogs(self._clock.now_ms)
        return await self._watchdogs.register(
            handle, dataset, session.identity, session.token, request, sign, seal
        )

    async def _reply(self, work: Awaitable[object]) -> bytes:
        """Whatever happens, a reply to be sealed: the parent learns no more from a refusal."""
        try:
            return codec.encode(Reply(body=codec.encode(await work)))
        except RefusedError as error:
            refusal = Refusal(error.rule, error.message)
        except WorkerFailure:
            refusal = Refusal(Rule.INTERNAL, "a worker failed while it handled this request")
        except LiopError as error:
            refusal = Refusal(Rule.BAD_REQUEST, str(error))
        except Exception as error:
            log.error("a request failed with %s", type(error).__name__)  # its text may quote a row
            refusal = Refusal(Rule.INTERNAL, "the enclave failed to handle this request")
        self._self_check.count(refusal.rule)
        return codec.encode(Reply(refusal=refusal))

    def _sign_answer(
        self,
        dataset: ServedDataset,
        session: Session,
        sequence: int,
        query: Query,
        released: answering.Released,
        event: int | None = None,
    ) -> Answer:
        claims = receipt.Claims(
            format=1,
            statement_hash=session.statement_hash,
            sequence=sequence,
            manifest_hash=dataset.manifest_hash,
            dataset_id=dataset.manifest.dataset_id,
            dataset_version=dataset.manifest.dataset_version,
            policy_commitment=dataset.manifest.policy_commitment,
            tool=query.tool,
            agent=released.agent,
            image_id=receipt.image_id(dataset.policy.tools[query.tool], query.logic),
            inputs_hash=receipt.text_hash(query.inputs),
            output_hash=receipt.text_hash(released.output),
            mock=query.mock,
            privacy=released.privacy,
            ledger=released.mark,
            time_ms=released.mark.time_ms,
            batch=released.batch,
            event=event,
            shards=() if query.mock else dataset.manifest.shards,
        )
        return Answer(
            released.output,
            receipt.hmac_receipt(
                session.channel.hmac_key, claims.image_id, released.output, claims.time_ms
            ),
            receipt.sign(self._receipt_key, claims),
        )

    def _sign_head(self, dataset: ServedDataset, session: Session, ledger: Ledger) -> bytes:
        head = receipt.Head(
            format=1,
            statement_hash=session.statement_hash,
            dataset_id=dataset.manifest.dataset_id,
            chain=ledger.chain,
            length=ledger.books.length,
            hash=ledger.books.head,
        )
        return receipt.sign(self._receipt_key, head)


def _manifest(dataset: ServedDataset | None) -> SignedManifest | None:
    return dataset.signed_manifest if dataset else None


def _handle(session: Session, sequence: int) -> bytes:
    """Names a stream to the parent, which knows both already."""
    return f"{session.token} {sequence}".encode()


def _on_wire(shape: type[Wire], handle: Callable[[Wire], Awaitable[Message]]) -> Handler:
    async def handler(body: bytes) -> bytes:
        try:
            return (await handle(shape.FromString(body))).SerializeToString()
        except DecodeError:
            raise FaultError(Fault.BAD_REQUEST, "the message is not valid protobuf") from None
        except VerificationError as error:
            raise FaultError(Fault.BAD_REQUEST, str(error)) from None

    return handler
