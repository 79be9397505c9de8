---
- name: Make each edit that `install slurm` printed for this host
  vars:
    edits: "{{ __gpu_metrics_host.edits | default([]) }}"
  block:
    # No backup, which a glob of Prolog scripts would run too.
    - name: Call the hooks from the site's own scripts
      ansible.builtin.lineinfile:
        path: "{{ item.file }}"
        line: "{{ item.line }}"
        insertafter: ^#!
        firstmatch: true
      loop: "{{ edits | selectattr('kind', 'eq', 'call') | list }}"
      loop_control:
        label: "{{ item.file }}: {{ item.line }}"

    - name: Link the hooks into the site's folders of scripts
      ansible.builtin.file:
        src: "{{ item.hook }}"
        path: "{{ item.file }}"
        state: link
        follow: false
        # Check mode has not written the hook.
        force: "{{ ansible_check_mode }}"
      loop: "{{ edits | selectattr('kind', 'eq', 'link') | list }}"
      loop_control:
        label: "{{ item.file }}"
      # Hosts that share the folder race to make the link.
      retries: 1
      delay: 1

    - name: Add lines to slurm.conf
      ansible.builtin.lineinfile:
        path: "{{ item.file }}"
        line: "{{ item.line }}"
        insertbefore: "{{ first_epilog if item.kind == 'first_epilog' else omit }}"
        firstmatch: true
        backup: true
      vars:
        first_epilog: (?i)^[^#]*\bEpilog\s*=
      loop: "{{ edits | selectattr('kind', 'in', ['setting', 'first_epilog']) | list }}"
      loop_control:
        label: "{{ item.file }}: {{ item.line }}"
      notify: Reconfigure Slurm

    - name: Add Alloc to the site's PrologFlags
      ansible.builtin.replace:
        path: "{{ item.file }}"
        regexp: (?i)^([^#\n]*\bPrologFlags\s*=\s*"?(?![\w,]*\bAlloc\b)[\w,]+)
        replace: \1,Alloc
        backup: true
      loop: "{{ edits | selectattr('kind', 'eq', 'flags') | list }}"
      loop_control:
        label: "{{ item.file }}: {{ item.line }}"
      notify: Reconfigure Slurm

    # A mode would also change that of the site's own file, so only a new file gets one.
    - name: Create plugstack.conf if there is none
      ansible.builtin.copy:
        dest: "{{ item.file }}"
        content: ""
        force: false
        mode: "0644"
      loop: "{{ edits | selectattr('kind', 'eq', 'plugstack') | list }}"
      loop_control:
        label: "{{ item.file }}"
      register: __gpu_metrics_plugstack

    - name: Include the plugin in plugstack.conf
      ansible.builtin.lineinfile:
        path: "{{ item.file }}"
        line: "{{ item.line }}"
      loop: "{{ edits | selectattr('kind', 'eq', 'plugstack') | list }}"
      loop_control:
        label: "{{ item.file }}: {{ item.line }}"
      when: not (ansible_check_mode and __gpu_metrics_plugstack is changed)
      notify: Reconfigure Slurm
