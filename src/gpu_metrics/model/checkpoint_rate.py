"""How often a running job's figures reach the store."""

# With the longest interval on top, the copy is still under a minute old.
PERIOD_S = 45.0
# Wider jobs publish less often, so that one job's load on the store has a limit.
NODES_AT_FULL_RATE = 256


def period_s(node_count: int) -> float:
    return PERIOD_S * max(1, node_count / NODES_AT_FULL_RATE)
