"""The parent's own limits. A name ends in its unit, or in the thing that it counts."""

from liop_protocol.limits import KIB, MIB

# Ledger
LEDGER_PAGE_BYTES = 1 * MIB
AUDIT_GAP_SECONDS = 0.05  # the least time between two batches for the audit log

# Health and metrics
HEALTH_POLL_SECONDS = 1.0
SELF_CHECK_SECONDS = 30.0  # while nothing is in doubt
REPEAT_ALARM_SECONDS = 60.0
DEAD_AFTER_SECONDS = 600.0  # of silence; time for an enclave to be started again several times
MAX_HTTP_HEAD_BYTES = 8 * KIB
HTTP_HEAD_SECONDS = 5.0

# Relay and AWS
RELAY_CONNECT_SECONDS = 5.0
RELAY_IDLE_SECONDS = 90.0  # when the parent drops one that the enclave forgot

# Live data
MAX_BATCH_PAGE_BATCHES = 512
MAX_PARALLEL_BATCH_READS = 64
MAX_STORED_BATCH_BYTES = 3 * MIB + 64 * KIB  # a checkpoint is a little larger than a batch
