---
galaxy_info:
  role_name: gpu_metrics
  namespace: gpu_metrics
  author: The gpu-metrics project
  description: Installs gpu-metrics on a Slurm cluster, and proves it with a job.
  license: Apache-2.0
  min_ansible_version: "2.16"
dependencies: []
