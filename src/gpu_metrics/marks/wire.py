"""The lines that a program writes in its sampler's pipe.

A user's copy of this package may be older or newer than the site's, so a kind of line never
changes. Tabs part the fields: FORMAT, the sender, its monotonic time in seconds, the kind, and then

    in    NAME...       all the phases that the sender is now in, the outermost first
    add   NAME AMOUNT   progress
    skip  NAME COUNT    so many turns of a phase came too fast to be sent
    mark  [NAME]        the script's phase, which outlasts its sender

A sender is a number. While its process lives, it holds a lock on the pipe's byte of that number.
"""

FORMAT = b"gm1"
IN, ADD, SKIP, MARK = b"in", b"add", b"skip", b"mark"

# A list of pipes, as in PATH: a job may run inside another.
PIPES_VARIABLE = "GPU_METRICS_MARKS"
# Slurm's Prolog cannot set a variable, so there the pipe is named after the job.
SLURM_FOLDER = "/run/gpu-metrics-marks"

MAX_NAME_BYTES = 64
MAX_PHASES = 64
MAX_COUNTERS = 16
MAX_DEPTH = 8
MAX_AMOUNT = 1e24
MAX_SENDER = 1 << 48
# For each name in each process. A GPU is sampled about 5 times a second, so more is no use.
LINES_PER_S = 10
LINES_AT_ONCE = 200


def name_field(name: object) -> bytes:
    whole = " ".join(str(name).split()).encode(errors="replace")
    # A character that the cut has split is dropped.
    return whole[:MAX_NAME_BYTES].decode(errors="ignore").encode()


def line(sender: int, time_s: float, *fields: bytes) -> bytes:
    """It is far shorter than PIPE_BUF, so lines from many processes never mix."""
    return b"%s\t%d\t%.6f\t%s\n" % (FORMAT, sender, time_s, b"\t".join(fields))
