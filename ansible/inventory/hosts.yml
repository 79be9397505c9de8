---
slurm_controllers:
  hosts:
    ctl.example.org:
slurm_login:
  hosts:
    login[1:2].example.org:
# Every host that runs slurmd, with or without GPUs.
slurm_nodes:
  hosts:
    gpu[01:08].example.org:
    cpu[01:16].example.org:
