# What gpu-metrics does about jobs whose GPUs stand idle. docs/administrators/policy.md explains each step.
# It lies beside config.yaml, and is read afresh by each pass. Without it there is no policy.
# Each duration needs its unit: 90s, 30m, 2h or 1d. A key that is commented out shows its default.
schema: 1

# Until this is true, a pass only logs what it would do.
enforce: false

# A job is warned once all its GPUs have been idle this long without a break. none: never.
warn_after: 1h

# It is cancelled after this long. Its owner always gets the whole time between the two.
# none, or no such key: only warn.
cancel_after: 2h

# Idle time in the first part of a job does not count.
start_grace: 30m

# A signal before the cancel, such as USR1 or TERM, and the time that the job then has to save
# its state. A program that does not catch the signal may end at once.
# signal: none
# signal_wait: 5m

# The same two thresholds for jobs that seem hung. Sound jobs can seem so too: read
# "Hung jobs" in docs/administrators/policy.md first.
# hung_warn_after: none
# hung_cancel_after: none

# One warning, and never a cancel, for a job that works but leaves a GPU idle this long.
# unused_gpus_warn_after: none

# The most jobs that one pass may signal or cancel.
# max_cancels: 10

# How long an owner may put the policy off with `gpu-metrics keep`, in all, for one run.
# max_keep: 1d

# How long the log of an ended job is kept.
# log_retention: 365d

# Jobs that the policy leaves alone.
exempt:
  users: []
  accounts: []
  qos: []
  reservations: []
  partitions: []

# Any key from warn_after to unused_gpus_warn_after can differ for interactive jobs and by
# partition. For example:
#
# interactive:
#   cancel_after: 4h
# partitions:
#   debug:
#     warn_after: 15m
#     cancel_after: 30m
#     interactive: {cancel_after: 1h}
