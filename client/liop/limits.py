"""The client's own limits. A name ends in its unit, or in the thing that it counts."""

from liop_protocol.limits import KIB, MIB

# What owners and analysts store
MAX_SOURCE_LINE_BYTES = 2 * MIB  # one line of an owner's delimited file
MAX_RECEIPT_FILE_BYTES = 8 * MIB
MAX_PROOF_FILE_BYTES = 48 * MIB  # most of it is for the commitments of a large cube
MAX_PROOF_FILE_VALUES = 1_000_000  # each takes far more memory than text
MAX_LEDGER_MEMORY_BYTES = 8 * MIB
MAX_WITHDRAWN_PEOPLE = 100_000  # each takes 11 bytes of that
MAX_IDS_BYTES = 16 * MIB
MAX_LISTED_IMAGES = 32
MAX_IMAGE_LIST_DAYS = 366

# Private tools
MAX_SQL_COMPILE_STEPS = 1_500_000  # about two seconds
FEW_QUESTIONS = 5  # with no more left than this, each answer warns

# Relay and AWS
MAX_AWS_OUTPUTS_BYTES = 64 * KIB
AWS_CONFLICT_SECONDS = 120.0  # how long a write that meets other writers is tried again

# OAuth
TOKEN_RENEWAL_SECONDS = 30.0  # before expiry
OAUTH_REQUEST_SECONDS = 10.0

# Capabilities
MAX_FOLDER_BYTES = 1024 * MIB
MAX_FOLDER_DEPTH_LEVELS = 16

# Live data
BATCH_PLAINTEXT_BYTES = 2 * MIB  # where a feed cuts a delivery into batches
LEAST_BATCH_PLAINTEXT_BYTES = 8 * KIB  # how small they get while other feeds keep coming first
UNFINISHED_ROW_SECONDS = 5.0  # after which a feed says what it is waiting for
MAX_FOLDED_BUNDLES = 64  # how many of its predecessors a bundle names
MAX_HEARTBEAT_SECONDS = 3600.0
MAX_FEED_PAUSE_SECONDS = 86_400.0
FEED_CHUNK_BYTES = 8 * MIB  # of lines that are read from a pipe or a growing file at one time
FEED_HELD_BYTES = 256 * MIB  # of such lines, in one scheduled delivery
