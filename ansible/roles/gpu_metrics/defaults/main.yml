---
# meta/argument_specs.yml explains each variable. gpu_metrics_config has no default.

gpu_metrics_controllers: "{{ groups['slurm_controllers'] | default([]) }}"
gpu_metrics_compute_nodes: "{{ groups['slurm_nodes'] | default([]) }}"
gpu_metrics_node_name: ""
gpu_metrics_nodes_with_hooks: ""

gpu_metrics_package: gpu-metrics
gpu_metrics_package_file: ""
gpu_metrics_allow_unsigned_rpm: false
gpu_metrics_extra_packages: []

gpu_metrics_advice: {}
gpu_metrics_policy: {}

gpu_metrics_store_host: "{{ gpu_metrics_controllers | first | default('') }}"
gpu_metrics_mounts_store: true

gpu_metrics_slurm_prefix: ""
gpu_metrics_slurm_conf: ""
gpu_metrics_edit_slurm: true
gpu_metrics_edit_slurm_conf_on: every_host
gpu_metrics_reconfigure_wait_s: 10

gpu_metrics_doctor: true
gpu_metrics_doctor_host: ""
gpu_metrics_doctor_sbatch: ""
gpu_metrics_doctor_wait: 5m
