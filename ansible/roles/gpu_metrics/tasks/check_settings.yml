---
# Not the template module's `validate`, which check mode skips. And so that a fault in one file
# keeps all of them from being replaced.
- name: Check each settings file
  ansible.builtin.command:
    argv:
      - sh
      - -c
      - "{{ lookup('ansible.builtin.file', 'check-settings.sh') }}"
      - check-settings.sh
      - "{{ __gpu_metrics_command }}"
      - "{{ item.name }}"
    stdin: "{{ lookup('ansible.builtin.template', 'settings.yaml.j2') }}"
    expand_argument_vars: false
  loop: "{{ __gpu_metrics_files }}"
  loop_control:
    label: "{{ item.name }}"
  register: __gpu_metrics_checked
  check_mode: false
  changed_when: false
  failed_when: false

- name: Stop at a fault in the settings
  ansible.builtin.fail:
    msg: "No settings file was replaced. {{ faulty | map(attribute='stderr') | map('trim') | join(' ') }}"
  vars:
    faulty: "{{ __gpu_metrics_checked.results | selectattr('rc') | list }}"
  when: faulty | length > 0

- name: Check that this host knows the store's owner
  ansible.builtin.getent:
    database: passwd
    key: "{{ gpu_metrics_config.store_user }}"
  when: gpu_metrics_config.store_user | default('root', true) != 'root'

- name: Check that this host knows the group of readers
  ansible.builtin.getent:
    database: group
    key: "{{ gpu_metrics_config.readers }}"
  when: gpu_metrics_config.readers | default('none', true) | lower not in ['none', 'everyone']
