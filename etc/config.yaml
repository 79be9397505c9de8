# gpu-metrics. Read afresh for each job. A key that is left out has the default shown here.
schema: 1

# opt-out: measure every GPU job unless it says --gpu-metrics=off
# always:  measure every GPU job
# opt-in:  measure only jobs with --gpu-metrics
# off:     measure nothing
mode: opt-out

# The partitions whose jobs are measured: all, or a list such as [gpu, gpu-long].
partitions: all

# flag:   report files only for jobs with --gpu-metrics
# always: also for jobs without it
report: flag

# Where summaries are kept. Every GPU node and login node should mount it at this path.
store: /var/lib/gpu-metrics/store

# Who writes the store. Name a service account where the file system squashes root.
store_user: root

# Who may read every job, besides root: none, everyone, or a group.
readers: none

# The node's own checkpoints and queue. Keep it on a local file system.
state_dir: /var/lib/gpu-metrics/state

# How often the sampler wakes, from 1s to 10s. Memory and temperature are read at each wake;
# utilization and energy are as exact at any interval.
interval: 5s

# How long a job's first node waits for the other nodes before it reports without them.
merge_wait: 60s

# The field of the job's record that gets the gm1: token: AdminComment, SystemComment or none.
record_field: AdminComment

# gm1:      the record is our own short token
# jobstats: it is a JS1: record with our figures inside, for tools such as reportseff
# record_format: gm1

# Shorter jobs get figures but no advice.
advice_after: 5m

# This site's own advice rules and report templates, if it has any.
# A relative path starts from this file's folder.
advice_rules: advice.yaml
templates: templates

# folder: the report files of an array's tasks go in one folder, gpu-metrics-ARRAY
# beside: they go in the working folder itself
array_reports: folder

# Reports show CO2 and cost only where these are set. The energy is that of the GPUs alone.
co2_g_per_kwh: none
price_per_kwh: none
price_per_gpu_hour: none
currency: none

# A program to run with each finished summary on its standard input: as store_user, with no shell.
# For example: [/etc/gpu-metrics/mail-report, --domain, example.org, --server, mail.example.org]
on_summary: none

# `gpu-metrics sweep` removes runs from the store that ended longer ago than this, such as 365d.
# retention: none

# `gpu-metrics sweep` packs runs that ended longer ago than this, such as 30d, into a few files.
# Releases from before this key cannot read packs.
# pack_after: none

# How long Slurm's mail at a GPU job's end waits for the job's summary, up to 45s.
# It applies once `gpu-metrics install slurm --mail` has been run.
# mail_wait: 30s

# The policy's warnings and the digest go through this host's sendmail, unless smtp_server is set.
# Their sender and where replies go, such as GPU help <help@example.org>.
# mail_from: none
# mail_reply_to: none

# A user's address is USER@mail_domain, unless the file of mail_addresses has a line
# `USER: ADDRESS` or `USER: none`. A warning goes to the job's --mail-user if its domain is allowed.
# mail_domain: none
# mail_addresses: none
# mail_job_domains: any

# Who gets the digest's ranking of all users. If it is left out, sendmail gives that to root.
# mail_admins: [hpc-admins@example.org]

# auto, a program's absolute path, or none.
# sendmail: auto

# HOST or HOST:PORT. With smtp_tls: auto, port 465 starts with TLS and any other must offer STARTTLS.
# smtp_server: none
# smtp_tls: auto
# smtp_ca_file: none

# Everybody can read this file, so the password has one of its own, with mode 600 or 640.
# smtp_login: none
# smtp_password_file: none
