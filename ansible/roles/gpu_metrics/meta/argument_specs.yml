---
argument_specs:
  main:
    short_description: Install gpu-metrics on a Slurm cluster, and prove it with a job
    description: Apply it to the controllers, the compute nodes and the login nodes in one play.
    options:
      gpu_metrics_config:
        description: The keys of config.yaml. A key that is left out has its default.
        type: dict
        required: true
      gpu_metrics_advice:
        description: The content of advice.yaml. If it is empty, the role leaves that file alone.
        type: dict
        default: {}
      gpu_metrics_policy:
        description: The content of policy.yaml. If it is empty, the role leaves that file alone.
        type: dict
        default: {}
      gpu_metrics_controllers:
        description: The hosts that run slurmctld. By default, the group slurm_controllers.
        type: list
        elements: str
      gpu_metrics_compute_nodes:
        description: The hosts that run slurmd, with or without GPUs. By default, the group slurm_nodes.
        type: list
        elements: str
      gpu_metrics_node_name:
        description: This host's NodeName, if that is neither its inventory name nor its host name.
        type: str
        default: ""
      gpu_metrics_nodes_with_hooks:
        description: >-
          A Slurm host list of the nodes that get the hooks in another way, as from an image.
          The role does not wait for them.
        type: str
        default: ""
      gpu_metrics_package:
        description: The package's name in the site's repository, with a version if you want one.
        type: str
        default: gpu-metrics
      gpu_metrics_package_file:
        description: A deb or an RPM on the control host, to install in place of that package.
        type: str
        default: ""
      gpu_metrics_allow_unsigned_rpm:
        description: Whether dnf may install that file without checking its signature.
        type: bool
        default: false
      gpu_metrics_extra_packages:
        description: More packages to install, such as the compiler and Slurm's headers.
        type: list
        elements: str
        default: []
      gpu_metrics_store_host:
        description: The host that creates the store and runs the policy. By default, the first controller.
        type: str
      gpu_metrics_mounts_store:
        description: Whether this host must see the store.
        type: bool
        default: true
      gpu_metrics_slurm_prefix:
        description: Slurm's prefix, if scontrol is not on root's PATH.
        type: str
        default: ""
      gpu_metrics_slurm_conf:
        description: The path of slurm.conf, if it is in no usual place.
        type: str
        default: ""
      gpu_metrics_edit_slurm:
        description: Whether to make the edits that Slurm needs. If not, the role prints them.
        type: bool
        default: true
      gpu_metrics_edit_slurm_conf_on:
        description: The hosts on which slurm.conf and plugstack.conf are edited.
        type: str
        choices: [every_host, controllers]
        default: every_host
      gpu_metrics_reconfigure_wait_s:
        description: The seconds that the nodes get to read Slurm's files again.
        type: int
        default: 10
      gpu_metrics_doctor:
        description: Whether to end with `gpu-metrics doctor --job`.
        type: bool
        default: true
      gpu_metrics_doctor_host:
        description: Where to run it. By default, the run's first compute node that mounts the store.
        type: str
        default: ""
      gpu_metrics_doctor_sbatch:
        description: More sbatch options for its job.
        type: str
        default: ""
      gpu_metrics_doctor_wait:
        description: How long its job may be queued.
        type: str
        default: 5m
