---
- name: Run scontrol reconfigure # noqa: run-once[task]
  listen: Reconfigure Slurm
  ansible.builtin.command: scontrol reconfigure
  environment: "{{ __gpu_metrics_environment }}"
  run_once: true
  changed_when: true

# Slurm has no command that says when they have.
- name: Give the nodes time to read Slurm's files # noqa: run-once[task]
  listen: Reconfigure Slurm
  ansible.builtin.wait_for:
    timeout: "{{ gpu_metrics_reconfigure_wait_s }}"
  run_once: true
