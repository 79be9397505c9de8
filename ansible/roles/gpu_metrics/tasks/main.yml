---
- name: Check the inventory
  ansible.builtin.assert:
    that:
      - gpu_metrics_controllers | length > 0
      - gpu_metrics_compute_nodes | length > 0
      - gpu_metrics_store_host in hostvars
    fail_msg: >-
      The inventory needs hosts in the groups slurm_controllers and slurm_nodes, or in
      gpu_metrics_controllers and gpu_metrics_compute_nodes, and must have gpu_metrics_store_host.
    quiet: true

- name: Install the package
  ansible.builtin.import_tasks: package.yml

- name: Say what check mode cannot show
  ansible.builtin.debug:
    msg: The package is not installed here yet, so check mode cannot show the later steps.
  when: not __gpu_metrics_program.stat.exists

- name: Set gpu-metrics up
  when: __gpu_metrics_program.stat.exists
  environment: "{{ __gpu_metrics_environment }}"
  block:
    - name: Check the settings
      ansible.builtin.import_tasks: check_settings.yml

    - name: Set up the host that creates the store
      ansible.builtin.include_tasks: host.yml
      when: __gpu_metrics_is_store_host

    - name: Set up the other hosts
      ansible.builtin.include_tasks: host.yml
      when: not __gpu_metrics_is_store_host

    - name: Start the timers
      ansible.builtin.import_tasks: timers.yml

# Each step here concerns the whole cluster, so none may depend on what the first host has.
- name: Have Slurm run the hooks
  environment: "{{ __gpu_metrics_environment }}"
  block:
    - name: Edit Slurm's files
      ansible.builtin.import_tasks: slurm.yml

    - name: Prove the set-up with a job
      ansible.builtin.import_tasks: doctor.yml
