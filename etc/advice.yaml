# The advice that gpu-metrics gives. docs/advice.md describes the format and the figures.
# To change it, put only what differs in /etc/gpu-metrics/advice.yaml.
schema: 1

# A GPU is judged only if it was measured for this much of the job.
min_coverage_pct: 80

# A page for every piece of advice that has no link of its own.
link:

# salloc and srun --pty are interactive. So are jobs with these names, or in these partitions.
interactive:
  names: [interactive, "jupyter*", "spawner-*", "sys/dashboard/*", "ondemand/*", "code-server*"]
  partitions: []

# What counts towards stalled_s. The power is a share of what the GPU drew while it last worked.
stall:
  util_pct: at least 95
  mem_activity_pct: at most 1
  power_pct: at most 75
  lasts_s: at least 5m

# The Xid codes that count in serious_errors. Others, such as 13 and 31, mostly follow a bug in
# the program.
serious_xids: [46, 48, 62, 64, 74, 79, 94, 95, 110, 119, 120, 136, 140, 143, 149, 155, 156, 158]

# Those that count in link_errors. Some do no harm, and some show on a failed GPU's healthy peers.
link_xids: [144, 145, 146, 147, 148, 150]

rules:
  hardware-errors:
    severity: critical
    gpus:
      serious_errors: at least 1
    headline: A GPU had hardware errors
    evidence: "The driver reported errors on {gpu_names}; the worst had {gpu.errors}."
    remedy: >-
      Check this job's results, and tell the cluster's administrators. Keep away from the node
      until they have looked at it.
    change:
      slurm: "--exclude={node_names}"
      flux: "--requires=-host:{node_names}"
    cases:
      failed:
        gpus: {fault_count: at least 1}
        headline: A GPU failed
        evidence: "The driver said of {gpu_names}: {gpu.errors}."
      otherwise:
        gpus: {serious_errors: at least 1}

  link-errors:
    severity: warning
    unless: [hardware-errors]
    gpus:
      link_errors: at least 1
    headline: A GPU had errors on its NVLinks
    evidence: "The driver reported errors on {gpu_names}; the worst had {gpu.errors}."
    remedy: >-
      Some of these do no harm, and the cause may be a GPU at the link's other end. If the job
      failed or slowed down, tell the cluster's administrators.

  stalled:
    severity: critical
    gpus:
      stalled_s: above 0
    headline: The job looked busy but stood still for {gpu.stalled_s}
    evidence: >-
      Utilization stayed full on {gpu_names}, while power fell and memory traffic stopped. That
      is how a hung collective operation looks.
    remedy: >-
      Look in the log for a rank that died or fell out of step. Give the collectives a timeout,
      so that a hang ends the job.

  unused-gpus:
    severity: warning
    gpus:
      idle_pct: at least 99.9
      util_mean_pct: below 1
      busy_pct: below 1
    headline: "{matched_count} of {gpu_count} GPUs did no work"
    evidence: "Nothing ran on {gpu_names} in {held_s}."
    remedy: Ask only for the GPUs that the program uses, or start a process for each.
    cases:
      cpus-did-the-work:
        job: {used_count: is 0, cpu_util_pct: at least 50, interactive: is no}
        headline: The job ran on its CPUs alone
        evidence: >-
          Nothing ran on {gpu_names} in {held_s}, while the CPUs were {cpu_util_pct} busy.
        remedy: Check that the program was built for GPUs and finds them, or ask for none.
      none-used:
        job: {used_count: is 0, interactive: is no}
        headline: No GPU did any work
        remedy: Check that the program was built for GPUs and finds them, or ask for none.
      whole-nodes-unused:
        job: {unused_node_count: at least 1, used_per_node: at least 1}
        remedy: Ask for fewer nodes, or start the program on all of them.
        change:
          slurm: "--nodes={used_node_count} --gres=gpu:{used_per_node}"
          flux: "--nodes={used_node_count}"
      same-on-each-node:
        job: {used_per_node: at least 1}
        change:
          slurm: "--gres=gpu:{used_per_node}"
          # Without -n, Flux gives a job every GPU of its nodes, whatever -g says.
          flux: "-n{slots} -g{used_per_slot}"
          standalone: "CUDA_VISIBLE_DEVICES={used_uuids}"
      uneven:
        job: {used_count: at least 1}
        change:
          slurm: "--gpus={used_count}"
          flux: "-n{slots} -g{used_per_slot}"
      others-unseen:
        job: {all_judged: is no}
        remedy: Check that the program uses every GPU that the job asks for.

  interactive-idle:
    severity: warning
    job:
      interactive: is yes
      idle_s: at least 5m
      idle_pct: at least 25
    headline: The session left its GPUs idle for {idle_s} of {held_s}
    evidence: >-
      Pauses are part of interactive work, but nobody else can use a GPU while a session holds it.
    remedy: >-
      End the session when you step away, or give it a shorter limit. Editing and plotting need
      no GPU.
    change:
      slurm: "--time={enough_minutes}"
      flux: "--time-limit={enough_minutes}m"

  cpu-starved:
    severity: warning
    job:
      interactive: is no
      active_util_pct: below 60
      cpu_util_pct: at least 85
    headline: The GPUs waited for the CPUs
    evidence: >-
      The GPUs in use were busy {active_util_pct} of the time, while the job's CPUs ({cpus}) were
      {cpu_util_pct} busy.
    remedy: Ask for more CPUs for each GPU, and use them, as with more data loading workers.
    change:
      slurm: "--cpus-per-gpu={twice_cpus_per_gpu}"
      flux: "-c{twice_cpus_per_slot}"

  low-utilization:
    severity: warning
    unless: [cpu-starved]
    job:
      interactive: is no
      active_util_pct: below 25
    headline: The GPUs in use were busy only {active_util_pct} of the time
    cases:
      cpus-quiet-too:
        job: {cpu_util_pct: below 20}
        evidence: >-
          The CPUs were only {cpu_util_pct} busy too, so the job was mostly waiting, or running
          in one thread.
        remedy: Look for slow storage or network, too few data loading workers, or too small a batch.
      otherwise:
        evidence: That leaves out any idle start and end. Over all {held_s} it was {util_mean_pct}.
        remedy: Look for slow data loading, work on the CPU, or too small a batch.

  few-sms-busy:
    severity: warning
    unless: [stalled]
    gpus:
      sm_active_pct: below 20
      util_mean_pct: at least 70
    job:
      interactive: is no
    headline: The GPUs looked busy, but few of their SMs worked
    evidence: >-
      A kernel was running on {gpu_names} most of the time, yet as few as {gpu.sm_active_pct} of
      the SMs were busy, at {gpu.util_mean_pct} utilization.
    remedy: >-
      The kernels are too small for this GPU, or are waiting for other ranks. Use a larger batch,
      run several tasks on one GPU, or ask for a smaller model or a MIG slice.

  idle-tail:
    severity: warning
    job:
      interactive: is no
      idle_tail_s: at least 5m
      idle_tail_pct: at least 10
    headline: The GPUs sat idle for the last {idle_tail_s}
    evidence: That is {idle_tail_pct} of the job, after its last GPU work.
    cases:
      still-running:
        job: {running: is yes}
        headline: The GPUs have been idle for {idle_tail_s}
        evidence: That is {idle_tail_pct} of the job so far.
        remedy: If the job has hung or is done with its GPUs, end it.
      ran-into-its-limit:
        job: {state: is TIMEOUT}
        evidence: That is {idle_tail_pct} of the job, which then ran into its time limit.
        remedy: It may have hung or crashed without exiting. Make the script end when the program does.
      otherwise:
        remedy: Move the last part to a job without GPUs that starts after this one.
        change:
          slurm: "--dependency=afterok:GPU_JOB_ID"
          flux: "--dependency=afterok:GPU_JOB_ID"

  idle-start:
    severity: warning
    job:
      interactive: is no
      idle_start_s: at least 5m
      idle_start_pct: at least 10
    headline: The GPUs waited {idle_start_s} for their first work
    evidence: That is {idle_start_pct} of the job.
    remedy: Download, unpack, compile and prepare data in a job without GPUs, and start after it.
    change:
      slurm: "--dependency=afterok:PREPARING_JOB_ID"
      flux: "--dependency=afterok:PREPARING_JOB_ID"

  idle-spells:
    severity: warning
    unless: [low-utilization, cpu-starved]
    job:
      interactive: is no
      idle_between_s: at least 10m
      idle_between_pct: at least 25
    headline: The GPUs sat idle for {idle_between_s} between spells of work
    evidence: That is {idle_between_pct} of the job, in pauses of a minute or more.
    remedy: Save checkpoints in the background, and move long CPU phases to jobs of their own.

  # Where accounting does not say whether the job was a session. Each case is true either way.
  little-used:
    severity: info
    unless: [low-utilization, idle-start, idle-tail, idle-spells]
    job:
      interactive: unknown
    evidence: Accounting did not say whether this was an interactive session.
    cases:
      none-used:
        job: {used_count: is 0}
        headline: No GPU did any work in {held_s}
        remedy: If the work needs no GPU, ask for none. If it does, check that the program finds them.
      idle:
        job: {idle_s: at least 5m, idle_pct: at least 25}
        headline: The GPUs sat idle for {idle_s} of {held_s}
        remedy: >-
          End a session when you step away. In a batch job, move long CPU phases to jobs without
          GPUs.
      low:
        job: {active_util_pct: below 25}
        headline: The GPUs in use were busy only {active_util_pct} of the time
        remedy: >-
          That is usual in a session. In a batch job, look for slow data loading, work on the CPU,
          or too small a batch.

  straggler:
    severity: warning
    job:
      interactive: is no
    headline: The work is spread unevenly over the GPUs
    cases:
      behind:
        gpus: {lead_points: at most -25}
        evidence: >-
          Utilization was low on {gpu_names}: down to {gpu.busy_pct}, against
          {gpu.others_util_pct} on the others.
        remedy: >-
          Check how the data is split, and whether that rank has as many CPUs and as fast a path
          to its data as the rest.
      ahead:
        gpus: {lead_points: at least 25}
        evidence: >-
          Utilization was high on {gpu_names}: up to {gpu.busy_pct}, against
          {gpu.others_util_pct} on the others, which may have been waiting.
        remedy: Check whether that rank gets more of the data or the model, or does extra work.

  throttled:
    cases:
      heat:
        severity: warning
        gpus: {throttled_thermal_pct: at least 10}
        headline: Heat slowed the job
        evidence: >-
          The driver slowed {gpu_names}, for up to {gpu.throttled_thermal_s}
          ({gpu.throttled_thermal_pct} of the time).
        remedy: This is no fault of the job's. Tell the cluster's administrators.
        change:
          slurm: "--exclude={node_names}"
          flux: "--requires=-host:{node_names}"
      power:
        severity: info
        gpus: {throttled_power_pct: at least 50}
        headline: The power limit set the job's pace
        evidence: >-
          The driver slowed {gpu_names}, for up to {gpu.throttled_power_s}
          ({gpu.throttled_power_pct} of the time).
        remedy: That is usual under heavy load. A larger batch will not help; lower precision may.

  fits-smaller-gpu:
    severity: info
    unless: [cpu-starved]
    gpus:
      mem_total_mib: at least 20000
      sharing: is none
    job:
      interactive: is no
      active_util_pct: below 30
      mem_peak_pct: below 20
    headline: The job would fit a smaller GPU
    evidence: >-
      It held at most {mem_peak_mib} of {gpu.mem_total_mib}, and was busy {active_util_pct} of
      the time.
    remedy: Ask for a smaller model or a MIG slice, which may also start sooner.

  memory-nearly-full:
    severity: info
    gpus:
      mem_peak_pct: at least 95
    headline: GPU memory was nearly full
    evidence: >-
      The peak on {gpu_names} was up to {gpu.mem_peak_mib} of {gpu.mem_total_mib}
      ({gpu.mem_peak_pct}).
    remedy: >-
      A slightly larger input may fail: lower the batch size, or ask for a GPU with more memory.
      If your framework takes all memory at its start, there is nothing to do.
