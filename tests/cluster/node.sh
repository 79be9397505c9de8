#!/bin/bash
# One compute node, in mount, host-name and cgroup namespaces of its own. Only /srv and /home are
# shared for writing: each node has its own /run, spool and state.
# Usage: node.sh NAME [CGROUP_FOLDER...]
set -eu
name=$1
if [ -z "${IN_CGROUPS-}" ]; then
    for folder in "${@:2}"; do
        mkdir -p "$folder/$name"
        echo $$ >"$folder/$name/cgroup.procs"
    done
    IN_CGROUPS=yes exec unshare --cgroup "$0" "$@"
fi
if [ $# -gt 1 ]; then
    umount --recursive --lazy /sys/fs/cgroup
    mount -t tmpfs -o mode=755 none /sys/fs/cgroup
    for controller in devices freezer; do
        mkdir "/sys/fs/cgroup/$controller"
        mount -t cgroup -o "$controller" none "/sys/fs/cgroup/$controller"
    done
    touch "/srv/gpus/$name/constrained"
fi

hostname "$name"
mkdir -p /var/lib/gpu-metrics /var/spool/slurmd
for folder in /run /var/lib/gpu-metrics /var/spool/slurmd /proc/driver; do
    mount -t tmpfs -o mode=755 none "$folder"
done
mkdir /run/munge
# Its own, because one munged refuses a credential that another node has shown it.
munged --force --key-file /srv/munge/key --log-file /run/munge/log --pid-file /run/munge/pid \
    --seed-file /run/munge/seed
ln -s "/srv/gpus/$name" /run/nvml-standin
if [ -d "/srv/gpus/$name/procfs" ]; then
    cp -r "/srv/gpus/$name/procfs" /proc/driver/nvidia
fi
mkdir /proc/driver/nvidia-caps
printf 'gpu1/%s\n' 'gi1/access 147' 'gi1/ci0/access 148' 'gi3/access 165' 'gi3/ci0/access 166' \
    >/proc/driver/nvidia-caps/mig-minors
touch "/srv/gpus/$name/up"
exec sleep infinity
