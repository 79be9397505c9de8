---
- name: See whether systemd runs here
  ansible.builtin.stat:
    path: /run/systemd/system
  register: __gpu_metrics_systemd

- name: Run the timers
  vars:
    sweeps: "{{ __gpu_metrics_is_compute_node or __gpu_metrics_is_store_host }}"
    duties: "{{ (['sweep'] if sweeps else []) + (['policy'] if __gpu_metrics_runs_policy else []) }}"
  block:
    - name: Enable and start each timer
      ansible.builtin.systemd_service:
        name: gpu-metrics-{{ item }}.timer
        enabled: true
        state: started
        daemon_reload: "{{ __gpu_metrics_installed is changed }}"
      loop: "{{ duties }}"
      when:
        - __gpu_metrics_systemd.stat.exists
        # Check mode has not written the units.
        - not (ansible_check_mode and __gpu_metrics_installed is changed)

    - name: Say what to run without systemd
      ansible.builtin.debug:
        msg: >-
          This host has no systemd. Every few minutes, have cron run as root:
          {{ duties | map('extract', commands) | join(', and ') }}
      vars:
        commands: {sweep: gpu-metrics sweep, policy: gpu-metrics policy run}
      when: not __gpu_metrics_systemd.stat.exists and duties | length > 0
