"""For processes that may load a wide job, or a year of jobs."""

import gc


def collect_seldom() -> None:
    """Records hold no cycles, and searching millions of them takes ever longer as they grow."""
    gc.set_threshold(200_000)
