---
- name: Gather the edits that the hosts need # noqa: run-once[task]
  ansible.builtin.set_fact:
    __gpu_metrics_pending: "{{ __gpu_metrics_ready | gpu_metrics_edits_with_hosts }}"
  run_once: true

- name: Show the edits that Slurm needs # noqa: run-once[task]
  ansible.builtin.debug:
    msg: "{{ ([] if gpu_metrics_edit_slurm | bool else [preface]) + __gpu_metrics_pending | map(attribute='shown') | list }}"
  vars:
    preface: >-
      No job is measured yet. Once the role has succeeded on EVERY compute node, make these edits,
      run `scontrol reconfigure`, and run the role again.
  run_once: true
  when: __gpu_metrics_pending | length > 0

- name: Make the edits
  when:
    - gpu_metrics_edit_slurm | bool
    - __gpu_metrics_pending | length > 0
  block:
    - name: Make sure that the edits are safe
      ansible.builtin.include_tasks: check_edits.yml

    # Where the hosts share Slurm's files, the others then find nothing left to write.
    - name: Edit the controllers' files
      ansible.builtin.include_tasks: edit.yml
      when: __gpu_metrics_is_controller

    - name: Edit the other hosts' files
      ansible.builtin.include_tasks: edit.yml
      when: not __gpu_metrics_is_controller

- name: Reconfigure Slurm now, if its files have changed
  ansible.builtin.meta: flush_handlers
