"""Without persistence mode a driver can take half a minute to start, and stops with its last user.

So a process that has paid for such a start keeps the driver running for its later work.
"""

SLOW_S = 1.0
TIMEOUT_S = 60.0

# The vendors whose drivers this process is keeping. An exec would let them stop.
kept: set[str] = set()
