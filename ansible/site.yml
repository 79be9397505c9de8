---
# ansible-playbook -i inventory site.yml
- name: Measure the GPUs of Slurm's jobs
  hosts: slurm_controllers:slurm_nodes:slurm_login
  become: true
  gather_facts: false
  roles:
    - gpu_metrics
