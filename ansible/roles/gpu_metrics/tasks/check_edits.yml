---
# A failure of a task that runs once stops every host.
- name: Check the whole cluster # noqa: run-once[task]
  run_once: true
  check_mode: false
  block:
    - name: Stop at an edit that needs a person
      ansible.builtin.fail:
        msg: >-
          Slurm's files were not edited, because the role cannot make this edit. Make it yourself,
          and run the role again. {{ by_hand | map(attribute='shown') | join(' ') }}
      vars:
        by_hand: "{{ __gpu_metrics_pending | selectattr('kind', 'eq', 'by_hand') | list }}"
      when: by_hand | length > 0

    - name: Ask Slurm for its settings, partitions and nodes
      ansible.builtin.command: scontrol --all --oneliner show {{ item }}
      loop: [config, partitions, nodes]
      register: __gpu_metrics_slurm
      changed_when: false

    # A partition also names the cloud nodes that `show nodes` hides while they are powered down.
    - name: Expand Slurm's host lists
      ansible.builtin.command:
        argv: [scontrol, show, hostnames, "{{ item }}"]
      loop:
        - "{{ __gpu_metrics_slurm.results[1].stdout | regex_findall(' Nodes=([^( ]+)') | unique | join(',') }}"
        - "{{ gpu_metrics_nodes_with_hooks }}"
      when: item | length > 0
      register: __gpu_metrics_expanded
      changed_when: false

    - name: Stop unless every node has the hooks
      ansible.builtin.fail:
        msg: >-
          Slurm's files were not edited, because Slurm drains a node that lacks the hooks. This run
          did not set up: {{ missing | join(', ') }}. Run the role on all the controllers and compute
          nodes at once. Name any node that gets the hooks in another way in
          gpu_metrics_nodes_with_hooks.
      vars:
        slurm_nodes: >-
          {{ __gpu_metrics_slurm.results[2].stdout | regex_findall('(?m)^NodeName=([^ ]+)')
             + __gpu_metrics_expanded.results[0].stdout_lines | default([]) }}
        ready_nodes: >-
          {{ __gpu_metrics_ready | selectattr('is_compute_node') | map(attribute='node_names') | flatten }}
        missing_hosts: >-
          {{ (gpu_metrics_controllers + gpu_metrics_compute_nodes)
             | difference(__gpu_metrics_ready | map(attribute='name') | list) }}
        missing: >-
          {{ slurm_nodes | difference(ready_nodes) | union(missing_hosts)
             | difference(__gpu_metrics_expanded.results[1].stdout_lines | default([])) | sort }}
      when:
        - __gpu_metrics_pending | gpu_metrics_need_every_node(__gpu_metrics_slurm.results[0].stdout)
        - missing | length > 0
