---
# Leave this out to install the package from the site's own repository.
gpu_metrics_package_file: "{{ playbook_dir }}/../dist/gpu-metrics_0.4.0-1_amd64.deb"

# What builds the plugin behind the --gpu-metrics flag. On RHEL they are gcc and slurm-devel.
gpu_metrics_extra_packages: [gcc, libslurm-dev]

gpu_metrics_config:
  store: /shared/gpu-metrics
  partitions: [gpu]
