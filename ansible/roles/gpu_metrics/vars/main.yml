---
__gpu_metrics_command: /usr/bin/gpu-metrics
__gpu_metrics_folder: /etc/gpu-metrics
__gpu_metrics_package_copy: /var/cache/gpu-metrics/{{ gpu_metrics_package_file | basename }}

# Variables and not options, because doctor and scontrol must find the same Slurm.
__gpu_metrics_environment: >-
  {{ dict([['PATH', __gpu_metrics_path], ['SLURM_CONF', gpu_metrics_slurm_conf]] | selectattr(1)) }}
__gpu_metrics_path: >-
  {{ gpu_metrics_slurm_prefix and gpu_metrics_slurm_prefix ~ '/bin:/usr/sbin:/usr/bin:/sbin:/bin' }}

# Ansible reads an unquoted `mode: off` as false.
__gpu_metrics_config: >-
  {{ gpu_metrics_config | combine({'mode': 'off'} if gpu_metrics_config.mode | default('') is false else {}) }}
__gpu_metrics_files: >-
  {{ [{'name': 'config.yaml', 'content': __gpu_metrics_config}]
     + [{'name': 'advice.yaml', 'content': gpu_metrics_advice},
        {'name': 'policy.yaml', 'content': gpu_metrics_policy}] | selectattr('content') | list }}

__gpu_metrics_default_store: /var/lib/gpu-metrics/store
__gpu_metrics_store: "{{ gpu_metrics_config.store | default(__gpu_metrics_default_store, true) }}"

__gpu_metrics_is_controller: "{{ inventory_hostname in gpu_metrics_controllers }}"
__gpu_metrics_is_compute_node: "{{ inventory_hostname in gpu_metrics_compute_nodes }}"
__gpu_metrics_is_store_host: "{{ inventory_hostname == gpu_metrics_store_host }}"
__gpu_metrics_runs_policy: "{{ __gpu_metrics_is_store_host and gpu_metrics_policy | length > 0 }}"

# A host that has failed before its hooks, is unreachable or is outside --limit is not in this list.
__gpu_metrics_ready: >-
  {{ ansible_play_hosts_all | map('extract', hostvars)
     | selectattr('__gpu_metrics_host', 'defined') | map(attribute='__gpu_metrics_host') | list }}
