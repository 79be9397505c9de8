# The advice that gpu-metrics gives.
# docs/administrators/advice-rules.md describes the format, and docs/reference/advice.md the figures.
# To change it, put only what differs in /etc/gpu-metrics/advice.yaml.
schema: 1

# A GPU is judged only if it was measured for this much of the job.
min_coverage_pct: 80

# A job is good if it used this much of its GPU time, and no rule warns of anything.
good_used_pct: 70

# A page for every piece of advice that has no link of its own.
link:

# salloc and srun --pty are interactive. So are jobs with these names, or in these partitions.
interactive:
  names: [interactive, "jupyter*", "spawner-*", "sys/dashboard/*", "ondemand/*", "code-server*"]
  partitions: []

# What counts towards stalled_s. The power must be low in one of two ways: as a share of what the
# GPU drew while it worked, or as a share of its limit.
stall:
  util_pct: at least 95
  mem_activity_pct: at most 1
  power_pct: at most 75
  power_limit_pct: at most 40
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
    concerns: gpu.measured_s
    headline: A GPU had errors on its NVLinks, which join it to other GPUs
    evidence: "The driver reported errors on {gpu_names}; the worst had {gpu.errors}."
    remedy: >-
      Some of these do no harm, and the cause may be a GPU at the link's other end. If the job
      failed or slowed down, tell the cluster's administrators.

  gpu-memory-full:
    severity: critical
    gpus:
      mem_last_pct: at least 90
    job:
      failed: is yes
      state: is FAILED
    headline: GPU memory was full just before the end
    evidence: >-
      In its last minute of work the job held up to {gpu.mem_last_mib} of {gpu.mem_total_mib} on
      {gpu_names}.
    remedy: >-
      If the log says that it ran out of memory, lower the batch size, or ask for a GPU with more.
      If your framework takes all memory at its start, the cause may lie elsewhere.

  host-memory-full:
    severity: critical
    headline: Host memory ran out
    remedy: >-
      Ask for more RAM, or keep less in it, as with fewer data loading workers or a smaller
      cache.
    change:
      slurm: "--mem={more_mem_mib}M"
    cases:
      killed:
        job: {oom_kills: at least 1}
        headline: The system killed a process for lack of host memory
        evidence: "Processes that were killed: {oom_kills}. Host memory is the node's RAM."
      near-the-limit:
        job: {failed: is yes, state: "is FAILED, OUT_OF_MEMORY", node_mem_last_pct: at least 90}
        headline: Host memory was full just before the end
        evidence: >-
          The job held {node_mem_last_mib} of its {node_mem_limit_mib} of RAM on {fullest_node}.
      the-scheduler-says-so:
        job: {failed: is yes, state: is OUT_OF_MEMORY}
        headline: The job needs more host memory than it asked for

  host-memory-growing:
    unless: [host-memory-full]
    job:
      node_mem_growth_pct: at least 20
    headline: Host memory grew steadily towards its limit
    evidence: >-
      On {fullest_node} the job's use of RAM rose by {node_mem_growth_mib} after its start-up, to
      {node_mem_last_mib} of {node_mem_limit_mib}.
    remedy: >-
      A longer run would be killed. Look for a list or cache that only grows, or for tensors that
      are kept from each step.
    cases:
      near:
        job: {node_mem_last_pct: at least 70}
      still-far:
        severity: info
        job: {node_mem_last_pct: below 70}

  stalled:
    severity: critical
    gpus:
      stalled_s: above 0
    concerns: gpu.stalled_s
    headline: The job looked busy but stood still for {gpu.stalled_s}
    evidence: >-
      Utilization stayed full on {gpu_names}, with low power and no memory traffic. That is how it
      looks when processes hang in an exchange of data, such as an all-reduce.
    remedy: >-
      Look in the log for a process that died or fell out of step. Give such exchanges a timeout,
      so that a hang ends the job.
    cases:
      now:
        job: {stalled_now: is yes}
        headline: The job looks busy but has stood still for {stall_s}
        evidence: >-
          Since {stall_start}, utilization has been full on {gpu_names}, with low power and no
          memory traffic. That is how it looks when processes hang in an exchange of data, such as
          an all-reduce.
        remedy: If its log has stopped too, end the job. Then give such exchanges a timeout.
      from-the-start:
        job: {stall_count: is 1, stall_after_s: below 2m, used_pct: below 10}
        headline: The job looked busy but stood still from its start, for {gpu.stalled_s}
        remedy: >-
          Check that every process starts and can reach the others, as with NCCL_DEBUG=INFO. If the
          log shows progress after all, the job gives this GPU far too little work at a time.
      otherwise:
        gpus: {stalled_s: above 0}

  spinning:
    severity: warning
    unless: [stalled]
    gpus:
      spinning_pct: at least 30
      spinning_s: at least 5m
    concerns: gpu.spinning_s
    headline: The GPUs looked busy, but often only waited
    evidence: >-
      For up to {gpu.spinning_pct} of the time, utilization was full on {gpu_names}, with low power
      and no memory traffic. That is how it looks when one process waits for another.
    remedy: >-
      Look for work that one process does alone, such as saving or evaluating, and do it less often
      or in the background.

  unused-gpus:
    severity: warning
    gpus:
      idle_pct: at least 99.9
      util_mean_pct: below 1
      busy_pct: below 1
    concerns: gpu.unused_s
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
    concerns: idle_gpu_hours
    headline: The interactive session left its GPUs idle for {idle_s} of {held_s}
    evidence: >-
      Pauses are part of interactive work, but nobody else can use a GPU while a session holds it.
    remedy: >-
      End the session when you step away, or give it a shorter limit. Editing and plotting need
      no GPU.
    change:
      slurm: "--time={enough_minutes}"
      flux: "--time-limit={enough_minutes}m"

  few-workers:
    severity: warning
    unless: [interactive-idle]
    job:
      active_util_pct: below 70
      unused_cpu_pct: at least 10
    concerns: unused_cpu_hours
    headline: The GPUs waited for a few busy threads, while other cores were free
    evidence: >-
      That was {unused_cpu_pct} of their time. On {waiting_node} the job's {node_cpus} CPUs were
      only {node_cpu_pct} busy.
    remedy: >-
      Use more workers to load and prepare the data, as with num_workers in PyTorch. More cores
      alone will not help.
    cases:
      loader:
        job: {cpu_wait: is workers}
        evidence: >-
          That was {unused_cpu_pct} of their time. On {waiting_node} the thread {thread_name} was
          {thread_cpu_pct} busy, and the job's {node_cpus} CPUs only {node_cpu_pct} busy.
      main-thread:
        job: {cpu_wait: is main_thread}
        headline: The GPUs waited for the thread that drives them, while other cores were free
        remedy: >-
          If that thread loads the data, give that to more workers, as with num_workers in
          PyTorch. If not, give the GPU more at a time, as with a larger batch. More cores alone
          will not help.
      short-lived:
        job: {cpu_wait: is workers}

  cpu-pinned:
    severity: warning
    unless: [interactive-idle]
    job:
      active_util_pct: below 70
      unused_cpu_pct: at least 10
      cpu_wait: is pinned
    concerns: unused_cpu_hours
    headline: The GPUs waited for threads that were confined to too few cores
    evidence: >-
      That was {unused_cpu_pct} of their time. On {waiting_node} the thread {thread_name} and
      others took turns on {thread_cores} of the job's {node_cpus} CPUs.
    remedy: >-
      Let them use all the job's cores. Look at the options of srun, mpirun or flux run that bind
      processes to cores, and at taskset, OMP_PROC_BIND and KMP_AFFINITY.
    change:
      slurm: "srun --cpu-bind=none"
      flux: "-o cpu-affinity=on"

  cpu-starved:
    severity: warning
    unless: [interactive-idle]
    job:
      interactive: is no
      active_util_pct: below 70
      cpu_util_pct: at least 85
    headline: The GPUs waited for the CPUs
    evidence: >-
      The GPUs in use were busy {active_util_pct} of the time, while the job's CPUs, {cpus} in
      all, were {cpu_util_pct} busy.
    remedy: Ask for more CPUs for each GPU, and use them, as with more data loading workers.
    change:
      slurm: "--cpus-per-gpu={twice_cpus_per_gpu}"
      flux: "-c{twice_cpus_per_slot}"
    cases:
      all-cores-busy:
        job: {cpu_wait: is all_cores, unused_cpu_pct: at least 10, interactive: any, cpu_util_pct: any}
        concerns: unused_cpu_hours
        evidence: >-
          For {unused_cpu_pct} of their time they stood still while all the job's CPUs were busy,
          as on {waiting_node}, where its CPUs numbered {node_cpus}.
      by-accounting:
        job: {host_seen: is no, active_util_pct: below 60}
        concerns: active_unused_hours

  slow-io:
    severity: warning
    unless: [interactive-idle]
    job:
      active_util_pct: below 70
      unused_io_pct: at least 10
    concerns: unused_io_hours
    cases:
      writing:
        job: {io_wait: is writing}
        headline: The GPUs waited while the job wrote data
        evidence: That was {unused_io_pct} of their time. The job wrote {write_mib}.
        remedy: >-
          Save checkpoints less often, or in the background, or to the node's own disk first.
      reading:
        job: {io_wait: is reading}
        headline: The GPUs waited while the job read data
        evidence: That was {unused_io_pct} of their time. The job read {read_mib}.
        remedy: >-
          Copy the data to the node's own disk first, pack small files into large ones, or read
          ahead in more workers.

  low-utilization:
    severity: warning
    unless: [cpu-starved]
    job:
      interactive: is no
      active_util_pct: below 25
      main_wait: is unexplained
      mostly_in_phases: is no
    concerns: active_unused_hours
    headline: The GPUs in use were busy only {active_util_pct} of the time
    cases:
      host-ruled-out:
        job: {host_seen: is yes}
        evidence: >-
          In that time no thread of the job was kept busy or waited for storage, it read and wrote
          little, and no other GPU held it up. Its CPUs were {cpu_util_pct} busy in all.
        remedy: >-
          That leaves the network, a server, a lock or a sleep. To see where it waits, run
          py-spy dump on its process a few times, or profile a minute of it.
      cpus-quiet-too:
        job: {cpu_util_pct: below 20}
        evidence: >-
          The CPUs were only {cpu_util_pct} busy too, so the job was mostly waiting, or running
          in one thread.
        remedy: Look for slow storage or network, too few data loading workers, or too small a batch.
      otherwise:
        evidence: That leaves out any idle start and end. Over the whole {held_s} it was {util_mean_pct}.
        remedy: Look for slow data loading, work on the CPU, or too small a batch.

  unexplained:
    severity: warning
    unless: [low-utilization, cpu-starved, interactive-idle, idle-spells, little-used]
    job:
      active_util_pct: below 70
      unused_unexplained_pct: at least 20
    concerns: unused_unexplained_hours
    headline: The GPUs had no work for {unused_unexplained_pct} of their time, for no cause that was found
    cases:
      host-ruled-out:
        job: {host_seen: is yes}
        evidence: >-
          In that time no thread of the job was kept busy or waited for storage, it read and wrote
          little, and no other GPU held it up. Its CPUs were {cpu_util_pct} busy in all.
        remedy: >-
          That leaves the network, a server, a lock or a sleep. To see where it waits, run
          py-spy dump on its process a few times, or profile a minute of it.
      otherwise:
        evidence: >-
          It was not at the job's start or end. The job's CPUs and I/O were not seen well enough
          to rule them out.
        remedy: >-
          Look for slow data loading, work on the CPU, or too small a batch. To see where it
          waits, profile a minute of it.

  slowed:
    headline: The job slowed down after {slowed_after_s}
    concerns: slowed_hours
    evidence: Utilization fell from {util_before_pct} to {util_after_pct}, and stayed there.
    remedy: >-
      See what the log says from that time. Unless a new phase began, look for data that no longer
      fits a cache, a busy file system, or a slow node.
    cases:
      much:
        job: {util_after_pct: below 60, slowed_pct: at least 10, interactive: is no}
      a-little:
        severity: info
        job: {util_after_pct: above 0, interactive: is no}
      power:
        severity: info
        job: {power_after_w: above 0, interactive: is no}
        headline: The job may have slowed down after {slowed_after_s}
        evidence: >-
          A GPU's mean power fell from {power_before_w} to {power_after_w}, and stayed there.

  low-clock:
    severity: warning
    concerns: gpu.measured_s
    headline: A GPU ran at a low clock speed
    remedy: >-
      Unless the job set the clock itself, this is no fault of its own. Tell the cluster's
      administrators.
    change:
      slurm: "--exclude={node_names}"
      flux: "--requires=-host:{node_names}"
    cases:
      below-the-others:
        gpus: {clock_to_others_pct: below 75}
        evidence: >-
          While at work, the clock speed of {gpu_names} was down to {gpu.sm_clock_busy_mhz}, against
          {gpu.others_clock_mhz} on the job's other GPUs of that model.
      below-its-top:
        gpus: {clock_pct: below 60}
        evidence: >-
          While at work, the clock speed of {gpu_names} was down to {gpu.sm_clock_busy_mhz} of
          {gpu.sm_clock_max_mhz}. Neither heat nor its power draw accounts for that.

  few-sms-busy:
    severity: warning
    unless: [stalled, spinning]
    gpus:
      sm_active_pct: below 20
      util_mean_pct: at least 70
    job:
      interactive: is no
    concerns: gpu.measured_s
    headline: The GPUs looked busy, but few of their compute units worked
    evidence: >-
      Something was running on {gpu_names} most of the time, yet as few as {gpu.sm_active_pct} of
      the SMs were busy, at {gpu.util_mean_pct} utilization. SMs are the compute units that share
      a GPU's work.
    remedy: >-
      The GPU gets too little work at a time, or is waiting for other processes. Use a larger
      batch, run several tasks on one GPU, or ask for a smaller GPU or a part of one (a MIG slice).

  idle-tail:
    severity: warning
    job:
      interactive: is no
      idle_tail_s: at least 5m
      idle_tail_pct: at least 10
    concerns: unused_tail_hours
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
    concerns: unused_start_hours
    headline: The GPUs waited {idle_start_s} for their first work
    evidence: That is {idle_start_pct} of the job.
    remedy: Download, unpack, compile and prepare data in a job without GPUs, and start after it.
    change:
      slurm: "--dependency=afterok:PREPARING_JOB_ID"
      flux: "--dependency=afterok:PREPARING_JOB_ID"

  idle-spells:
    severity: warning
    unless: [low-utilization, few-workers, cpu-pinned, cpu-starved, slow-io]
    job:
      interactive: is no
      idle_between_s: at least 10m
      idle_between_pct: at least 25
      mostly_in_phases: is no
    concerns: idle_between_hours
    headline: The GPUs sat idle for {idle_between_s} between stretches of work
    evidence: That is {idle_between_pct} of the job, in pauses of a minute or more.
    remedy: Save checkpoints in the background, and move long work on the CPU to jobs of its own.

  # Idle time in a phase that the program named, where nothing else shows what it waited for.
  idle-phase:
    severity: warning
    job:
      unused_phase_pct: at least 10
    concerns: unused_phase_hours
    headline: 'The GPUs sat idle in the phase "{idle_phase}"'
    evidence: >-
      They were idle for {unused_phase_pct} of their time in phases that the program named, and
      longest in this one.
    remedy: >-
      If that phase needs no GPU, move it to a job without GPUs, or let it run in the background
      while the GPUs go on. Otherwise make it shorter, or enter it less often.
    cases:
      little-used:
        job: {well_used: is no}
      long-pauses:
        job:
          interactive: is no
          idle_between_s: at least 10m
          idle_between_pct: at least 25
          mostly_in_phases: is yes

  # Where accounting does not say whether the job was a session. Each case is true either way.
  little-used:
    severity: info
    unless: [low-utilization, idle-start, idle-tail, idle-spells, idle-phase]
    job:
      interactive: unknown
    concerns: unused_gpu_hours
    evidence: The scheduler did not say whether this was an interactive session.
    cases:
      none-used:
        job: {used_count: is 0}
        headline: No GPU did any work in {held_s}
        remedy: If the work needs no GPU, ask for none. If it does, check that the program finds them.
      idle:
        job: {idle_s: at least 5m, idle_pct: at least 25}
        headline: The GPUs sat idle for {idle_s} of {held_s}
        remedy: >-
          End a session when you step away. In a batch job, move long work on the CPU to jobs
          without GPUs.
      low:
        job: {active_util_pct: below 25, main_wait: is unexplained}
        headline: The GPUs in use were busy only {active_util_pct} of the time
        remedy: >-
          That is usual in an interactive session. In a batch job, look for slow data loading, work
          on the CPU, or too small a batch.

  straggler:
    severity: warning
    job:
      interactive: is no
    concerns: unused_slower_gpu_hours
    headline: The work is spread unevenly over the GPUs
    cases:
      behind:
        gpus: {lead_points: at most -25}
        concerns: gpu.unused_s
        evidence: >-
          Utilization was low on {gpu_names}: down to {gpu.busy_pct}, against
          {gpu.others_util_pct} on the others.
        remedy: >-
          Check how the data is split, and whether that GPU's process has as many CPUs and as
          fast a path to its data as the rest.
      ahead:
        gpus: {lead_points: at least 25}
        evidence: >-
          Utilization was high on {gpu_names}: up to {gpu.busy_pct}, against
          {gpu.others_util_pct} on the others, which may have been waiting.
        remedy: Check whether that GPU gets more of the data or the model, or does extra work.
      in-turns:
        job: {unused_slower_gpu_pct: at least 15, active_util_pct: below 70}
        headline: The GPUs waited for each other
        evidence: >-
          For {unused_slower_gpu_pct} of their time, some stood still while another worked.
        remedy: >-
          Give each GPU batches of a like size, and split the model and the data evenly.

  throttled:
    cases:
      heat:
        severity: warning
        gpus: {throttled_thermal_pct: at least 10}
        concerns: gpu.throttled_thermal_s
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
        concerns: gpu.throttled_power_s
        headline: The power limit set the job's pace
        evidence: >-
          The driver slowed {gpu_names}, for up to {gpu.throttled_power_s}
          ({gpu.throttled_power_pct} of the time).
        remedy: That is usual under heavy load. A larger batch will not help; lower precision may.

  fits-smaller-gpu:
    severity: info
    unless: [few-workers, cpu-pinned, cpu-starved, slow-io]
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
    remedy: Ask for a smaller GPU or a part of one (a MIG slice), which may also start sooner.

  memory-nearly-full:
    severity: info
    unless: [gpu-memory-full]
    gpus:
      mem_peak_pct: at least 95
    concerns: gpu.measured_s
    headline: GPU memory was nearly full
    evidence: >-
      The peak on {gpu_names} was up to {gpu.mem_peak_mib} of {gpu.mem_total_mib}
      ({gpu.mem_peak_pct}).
    remedy: >-
      A slightly larger input may fail: lower the batch size, or ask for a GPU with more memory.
      If your framework takes all memory at its start, there is nothing to do.

  # So that a poor job is never left without a word.
  unused-time:
    severity: warning
    unless: [any-warning, little-used]
    job:
      well_used: is no
    concerns: unused_gpu_hours
    headline: Only {used_pct} of the GPU time was used
    evidence: No one cause took enough of the rest to have advice of its own.
    remedy: >-
      Begin with the largest cause of unused time in this report. To see where the program waits,
      profile a minute of it.
