"""What travels inside a session: each request, and the body of its reply."""

from typing import Annotated

from msgspec import Meta

from liop_protocol import limits
from liop_protocol.codec import Bytes32, Bytes64, Count, Record
from liop_protocol.errors import Rule
from liop_protocol.stored.batch import Bookmark, Mark
from liop_protocol.stored.ledger import Adjustment, SeenHead
from liop_protocol.stored.policy import Epsilon

Text = Annotated[str, Meta(max_length=512)]


class Refusal(Record, frozen=True):
    rule: Rule
    message: str


class Reply(Record, frozen=True):
    body: bytes = b""
    refusal: Refusal | None = None


class Query(Record, frozen=True, kw_only=True, tag="query"):
    tool: Text
    logic: bytes
    inputs: str = "{}"  # a JSON object, as text, so that both sides hash the same bytes
    columns: Annotated[tuple[Text, ...], Meta(max_length=limits.MAX_COLUMNS)] | None = None
    epsilon: Epsilon | None = None
    mock: bool = False
    proved: bool = False  # `logic` is a question to a cube
    capabilities: Annotated[tuple[Text, ...], Meta(max_length=limits.MAX_CAPABILITIES)] = ()


class Watch(Record, frozen=True, tag="watch"):
    """Answered with a stream; see watch.py."""

    query: Query
    seconds: Annotated[float, Meta(gt=0)] | None = None


class Answer(Record, frozen=True):
    output: str
    hmac_receipt: bytes
    signed_receipt: bytes


class AskRemaining(Record, frozen=True, tag="remaining"):
    pass


class Remaining(Record, frozen=True, kw_only=True):
    """What the caller may still spend on one tool."""

    tool: str
    agent: str
    queries: dict[str, int] | None = None
    # The most that one more query may have, and how many there may be at the default epsilon.
    epsilon: float | None = None
    questions: int | None = None
    wakes: int | None = None


class Check(Record, frozen=True, tag="check"):
    """Has the node try its ledgers, its batches and a worker. Anybody may ask, and it is free."""


class Unlock(Record, frozen=True, tag="unlock"):
    manifest_hash: Bytes32
    data_key: Bytes32
    seen: dict[Text, SeenHead] = {}  # by chain: nothing is served unless each still has its head
    drops_fed_rows: bool = False  # serve it although it lacks rows that another bundle was fed


class AskSpending(Record, frozen=True, tag="spending"):
    pass


class TopUp(Record, frozen=True, tag="top_up"):
    grant: bytes
    signature: Bytes64


class ImportSpending(Record, frozen=True, tag="import"):
    counts: Annotated[tuple[Adjustment, ...], Meta(max_length=limits.MAX_IMPORT_COUNTS)]


class AskHeads(Record, frozen=True, tag="heads"):
    """Answered with a signed head for each of the dataset's ledgers."""

    seen: dict[Text, SeenHead] = {}


class Revoke(Record, frozen=True, tag="revoke"):
    """No tool means all. Answered with the tools that admitted the agent."""

    agent: Text
    tool: Text | None
    through_version: Count
    signature: Bytes64


class ReadLedger(Record, frozen=True, tag="read_ledger"):
    chain: Text
    start: Count


class AskFeed(Record, frozen=True, tag="feed"):
    pass


class AppendBatch(Record, frozen=True, tag="batch"):
    batch: bytes


class SendHeartbeat(Record, frozen=True, tag="heartbeat"):
    heartbeat: bytes


class FeedPosition(Record, frozen=True, kw_only=True):
    """The answer to each of those three."""

    head: Mark
    rows: Count
    time_ms: Count
    bookmarks: tuple[Bookmark, ...] = ()
    # The batch was not taken, because another one has its number.
    place_was_taken: bool = False
    notes: bytes = b""  # the bundle's, in answer to AskFeed
    padding: bytes = b""  # so that its size shows neither `rows` nor `bookmarks`


class ReadArray(Record, frozen=True, kw_only=True, tag="array"):
    table: Text
    name: Text
    strings: bool = False
    start: Count = 0
    batch: Mark | None = None  # the version wanted, if the node still holds it
    shard: Count = 0


FeedRequest = AskFeed | AppendBatch | SendHeartbeat
OwnerRequest = AskSpending | TopUp | ImportSpending | Revoke | AskHeads | ReadLedger
Request = Query | ReadArray | Watch | AskRemaining | Check | Unlock | OwnerRequest | FeedRequest
