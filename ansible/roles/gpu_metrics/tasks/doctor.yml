---
- name: Choose the host for doctor # noqa: run-once[task]
  ansible.builtin.set_fact:
    __gpu_metrics_doctor_host: >-
      {{ ([gpu_metrics_doctor_host] + with_store | selectattr('is_compute_node') | map(attribute='name') | list
          + with_store | map(attribute='name') | list) | select('in', ansible_play_hosts) | first | default('') }}
  vars:
    with_store: "{{ __gpu_metrics_ready | selectattr('mounts_store') | list }}"
  run_once: true

- name: Run doctor
  when:
    - inventory_hostname == __gpu_metrics_doctor_host
    - gpu_metrics_doctor | bool
    - not ansible_check_mode
    - gpu_metrics_edit_slurm | bool or __gpu_metrics_pending | length == 0
  block:
    - name: Run `gpu-metrics doctor --job`
      ansible.builtin.command:
        argv: "{{ [__gpu_metrics_command, 'doctor', 'slurm'] + (job_options if measures else []) }}"
      vars:
        # With measuring turned off, the job could only fail.
        measures: "{{ __gpu_metrics_config.mode | default('') | lower != 'off' }}"
        job_options:
          - --job
          - --wait={{ gpu_metrics_doctor_wait }}
          - --sbatch={{ gpu_metrics_doctor_sbatch }}
      register: __gpu_metrics_doctor
      changed_when: false
      failed_when: false

    - name: Show what doctor found
      ansible.builtin.debug:
        msg: "{{ __gpu_metrics_doctor.stdout_lines + __gpu_metrics_doctor.stderr_lines }}"
      failed_when: __gpu_metrics_doctor.rc != 0
