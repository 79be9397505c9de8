---
# `install slurm` would make a store of its own on a host that has lost the mount.
- name: Check that this host sees the store
  when:
    - not __gpu_metrics_is_store_host
    - gpu_metrics_mounts_store | bool
    - __gpu_metrics_store != __gpu_metrics_default_store
    - not (ansible_check_mode and hostvars[gpu_metrics_store_host].__gpu_metrics_host.is_store_new | default(false))
  block:
    - name: Look for the file that marks the store
      ansible.builtin.stat:
        path: "{{ __gpu_metrics_store }}/.gpu-metrics-store"
        get_checksum: false
      register: __gpu_metrics_marker

    - name: Stop without the store
      ansible.builtin.fail:
        msg: >-
          This host does not see the store {{ __gpu_metrics_store }}, which the role creates from
          {{ gpu_metrics_store_host }}. Run the role there too, and mount the store on both hosts.
          For a host that has no need of the store, set gpu_metrics_mounts_store to false.
      when: not __gpu_metrics_marker.stat.exists

- name: Make the folder for the settings
  ansible.builtin.file:
    path: "{{ __gpu_metrics_folder }}"
    state: directory
    owner: root
    mode: "0755"

- name: Write the settings
  ansible.builtin.template:
    src: settings.yaml.j2
    dest: "{{ __gpu_metrics_folder }}/{{ item.name }}"
    owner: root
    mode: "0644"
    backup: true
  loop: "{{ __gpu_metrics_files }}"
  loop_control:
    label: "{{ item.name }}"

- name: Write the hooks, the plugin and the timers
  ansible.builtin.command:
    argv: "{{ [__gpu_metrics_command, 'install', item] + (['--dry-run'] if ansible_check_mode else []) }}"
  loop: "{{ ['slurm', 'policy'] if __gpu_metrics_runs_policy else ['slurm'] }}"
  register: __gpu_metrics_installed
  check_mode: false
  changed_when: __gpu_metrics_installed.stdout is search('(?m)^(wrote|created|would write|would create) ')

- name: Note that this host has the hooks
  ansible.builtin.set_fact:
    __gpu_metrics_host:
      name: "{{ inventory_hostname }}"
      node_names: >-
        {{ [gpu_metrics_node_name] if gpu_metrics_node_name else [inventory_hostname, ansible_facts.hostname] }}
      is_compute_node: "{{ __gpu_metrics_is_compute_node }}"
      mounts_store: "{{ gpu_metrics_mounts_store | bool }}"
      is_store_new: "{{ printed is search('(?m)^(created|would create) the store ') }}"
      warnings: "{{ printed | gpu_metrics_warnings }}"
      edits: "{{ printed | gpu_metrics_edits(__gpu_metrics_is_compute_node, owns_conf) }}"
  vars:
    printed: "{{ __gpu_metrics_installed.results[0].stdout }}"
    owns_conf: "{{ __gpu_metrics_is_controller or gpu_metrics_edit_slurm_conf_on == 'every_host' }}"

- name: Show the warnings of `install slurm`
  ansible.builtin.debug:
    msg: "{{ __gpu_metrics_host.warnings }}"
  when: __gpu_metrics_host.warnings | length > 0
