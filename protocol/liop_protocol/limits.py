"""Limits of the enclave and the formats. A name ends in its unit, or in what it counts."""

KIB = 1024
MIB = 1024 * KIB

# Requests and answers
MAX_WASM_BYTES = 2 * MIB
MAX_SCRIPT_BYTES = 64 * KIB
MAX_OUTPUT_BYTES = 64 * KIB
MAX_CBOR_DEPTH_LEVELS = 48
MAX_REQUEST_CBOR_ITEMS = 4096
MAX_TOKEN_BYTES = 8 * KIB
MAX_MESSAGE_BYTES = 4 * MIB
MIN_EPSILON = 1e-6
MAX_EPSILON = 1e9

# The link between parent and enclave
MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 64 * KIB
MAX_LINK_CALLS = 2048
MAX_LINK_BACKLOG_BYTES = 64 * MIB
MAX_LINKS = 8
# From Linux 6.17 on, vsock scatters a write of about 32 KiB or more, and Nitro may garble it.
MAX_LINK_WRITE_BYTES = 28 * KIB
LAST_WORDS_SECONDS = 15.0  # how long an enclave that cannot go on stays to say why
FRAME_STALL_SECONDS = 30.0
PARENT_CALL_SECONDS = 30.0

# Sessions
NONCE_BYTES = 32
MAX_HANDSHAKES = 4096
HANDSHAKE_SECONDS = 30.0
MAX_SESSIONS = 4096
SESSION_SECONDS = 900.0
REPLAY_WINDOW_REQUESTS = 4096

# What owners and analysts store
MAX_MANIFEST_BYTES = 1 * MIB
MAX_TABLES = 32
MAX_COLUMNS = 512  # of all tables together
MAX_SPELLING_BYTES = 128
MAX_CATEGORIES = 10_000
MAX_TOOLS = 64
MAX_WATCH_SECONDS = 30 * 86_400
MAX_ROWS = 100_000_000  # of one table in one enclave
MAX_SHARDED_ROWS = 30_000_000_000  # of all tables; counts of people must fit 64 bits
MAX_EXACT_INTEGER = 2**53
MAX_BUNDLE_HEADER_BYTES = 2 * MIB
BUNDLE_CHUNK_BYTES = 1 * MIB

# Ledger
MAX_LEDGER_BATCH_RECORDS = 24
MAX_LEDGER_RECORD_BYTES = 128 * KIB
MAX_IMPORT_COUNTS = 50  # per request, so that they fit one record
MAX_LEDGER_CONFLICTS = 50  # per write, when nodes race for the next position
CHECKPOINT_EVERY_RECORDS = 256
CHECKPOINT_PER_RECORD_BYTES = 100  # a larger checkpoint comes less often
MAX_CHECKPOINT_BYTES = 3_900_000  # one DynamoDB transaction, and one frame
MAX_SHOWN_HEADS = 16

# Workers
MAX_WORKER_BUFFERS = 1024
MAX_WORKER_REPLY_BYTES = 16 * MIB
WORKER_START_SECONDS = 120.0  # software emulation is some twenty times slower than hardware

# Private tools
MAX_SQL_BYTES = 16 * KIB
MAX_PLAN_BYTES = 3 * MIB  # most of it is for what a query takes from public tables
MAX_PLAN_STEPS = 32_768
MAX_PLAN_VARIABLES = 4096
MAX_PLAN_INPUTS = 12
MAX_PLAN_COLUMNS = 96
MAX_PLAN_SUMS = 64
MAX_PLAN_LISTS = 512
MAX_PLAN_LIST_BYTES = 64 * MIB
MAX_BINS = 100
MAX_RELEASED_NUMBERS = 16_384
PLAN_COMPILE_SECONDS = 60.0
MAX_SCAN_SECONDS = 600.0
PRIVATE_OVERRUN_SECONDS = 120.0  # with 64 times the deadline: when a scan counts as hung

# Capabilities
MAX_CAPABILITIES = 16
MAX_FOLDER_ENTRIES = 10_000  # files and subfolders
MAX_FOLDER_PATH_BYTES = 1024

# Live data
MAX_BATCH_BYTES = 3 * MIB  # as stored; with its envelope it fits one message
MAX_BATCHES = 4_000_000  # for one bundle; the enclave keeps 32 bytes of each
MAX_BOOKMARKS = 64
MAX_UNFINISHED_DELIVERIES = 16
# These two are part of the format: every node must cut a chain into the same runs.
BOOKMARKS_BYTES = 32 * KIB  # more than all take; padding to it hides them
CHECKPOINT_EVERY_BATCHES = 200
CHECKPOINT_RUN_BYTES = 3 * MIB
MAX_HEARTBEAT_BYTES = 1 * KIB
