---
- name: Learn the host's name and package manager
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", platform, pkg_mgr]
  when: ansible_facts.hostname is undefined or ansible_facts.pkg_mgr is undefined

- name: Install the extra packages
  ansible.builtin.package:
    name: "{{ gpu_metrics_extra_packages }}"
  when: gpu_metrics_extra_packages | length > 0

- name: Install the package from the site's repository
  ansible.builtin.package:
    name: "{{ gpu_metrics_package }}"
  when: not gpu_metrics_package_file

- name: Install the package from a file
  when: gpu_metrics_package_file | length > 0
  block:
    - name: Copy the file to the host
      ansible.builtin.copy:
        src: "{{ gpu_metrics_package_file }}"
        dest: "{{ __gpu_metrics_package_copy | dirname }}/"
        owner: root
        mode: "0644"
        directory_mode: "0755"
      diff: false
      register: __gpu_metrics_copied

    - name: Install the deb
      ansible.builtin.apt:
        deb: "{{ __gpu_metrics_package_copy }}"
        allow_downgrade: true
      when:
        - ansible_facts.pkg_mgr == 'apt'
        - not (ansible_check_mode and __gpu_metrics_copied is changed)

    - name: Install the RPM
      ansible.builtin.dnf:
        name: "{{ __gpu_metrics_package_copy }}"
        allow_downgrade: true
        disable_gpg_check: "{{ gpu_metrics_allow_unsigned_rpm }}"
      when:
        - ansible_facts.pkg_mgr != 'apt'
        - not (ansible_check_mode and __gpu_metrics_copied is changed)

- name: Look for the command
  ansible.builtin.stat:
    path: "{{ __gpu_metrics_command }}"
    follow: true
    get_checksum: false
  register: __gpu_metrics_program
  failed_when: not (__gpu_metrics_program.stat.exists or ansible_check_mode)
