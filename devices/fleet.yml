# Install a bundle on every board of an inventory, run one benchmark on each, and collect the records.
#
#   ansible-playbook -i inventory.ini devices/fleet.yml -e bundle=tx2-bundle -e pool=pool.csv
#
# The tasks call `edge-teach deploy` on the control machine, as Ansible's own modules need a newer Python
# than JetPack 4 has. Paths start from the folder that ansible-playbook is run in. docs/fleet.md has the rest.
- name: Benchmark a fleet
  hosts: "{{ boards | default('all') }}"
  gather_facts: false
  vars:
    here: "{{ lookup('ansible.builtin.env', 'PWD') }}"
    folder: "{{ [here, records | default('records') | expanduser] | path_join }}"
    # Read here, as inside a delegated task the ansible_ variables are the control machine's.
    own: "{{ hostvars[inventory_hostname] }}"
    ssh_args: >-
      {{ own.ansible_ssh_common_args | default('') }} {{ own.ansible_ssh_extra_args | default('') }}
      {% if own.ansible_port is defined %} -p {{ own.ansible_port | string | quote }} {% endif %}
      {% if own.ansible_user is defined %} -l {{ own.ansible_user | quote }} {% endif %}
      {% if own.ansible_ssh_private_key_file is defined %} -i {{ own.ansible_ssh_private_key_file | quote }} {% endif %}
      -o BatchMode=yes
    deploy: >-
      {{ [edge_teach | default('edge-teach'), 'deploy', own.ansible_host | default(inventory_hostname),
          '--ssh-args', ssh_args] + deploy_options | default([]) }}
  tasks:
    - name: Check that a pool is named
      ansible.builtin.assert:
        that: pool is defined
        fail_msg: "Name the pool to benchmark: -e pool=FILE"
        quiet: true

    - name: Install the bundle
      delegate_to: localhost
      ansible.builtin.command:
        argv: "{{ deploy + ['--json'] + (['--bundle', bundle | expanduser] if bundle is defined else []) }}"
        chdir: "{{ here }}"
        expand_argument_vars: false
      register: installed
      changed_when: installed.rc == 0 and (installed.stdout | from_json).sent_files != 0

    - name: Run the benchmark
      delegate_to: localhost
      ansible.builtin.command:
        argv: "{{ deploy + ['--', 'bench', pool | expanduser, '--json'] + bench_options | default([]) }}"
        chdir: "{{ here }}"
        expand_argument_vars: false
      register: benchmark

    - name: Make the folder of records
      delegate_to: localhost
      ansible.builtin.file:
        path: "{{ folder }}"
        state: directory

    - name: Keep the record
      delegate_to: localhost
      ansible.builtin.copy:
        content: "{{ benchmark.stdout }}\n"
        dest: "{{ folder }}/{{ inventory_hostname }}.json"
        backup: true
