#!/bin/bash
# Process 1 of the throw-away cluster: seals its namespaces and starts the shared services.
# Usage: boot.sh SCRATCH IMAGE, where image.py has filled IMAGE, and SCRATCH/slurm is /etc/slurm.
set -eu
scratch=$1 image=$2
[ $$ = 1 ] || { echo "boot.sh must be process 1 of new namespaces" >&2; exit 1; }
umask 022

mount -t tmpfs -o mode=755 none "$scratch/layers"
cp -a "$image"/{setup,opt/gpu-metrics,mysql} "$scratch/layers"
cp -a "$scratch/slurm" "$scratch/layers/setup"
cd "$scratch/layers"
for top in etc usr var; do
    mkdir "$top" "$top.work"
    mount -t overlay -o "lowerdir=/$top,upperdir=$PWD/$top,workdir=$PWD/$top.work" none "/$top"
done
for top in home opt run srv root tmp; do
    mount -t tmpfs -o mode=755 none "/$top"
done
chmod 1777 /tmp
mv setup mysql /srv
mv gpu-metrics /opt
cd /

mount -t tmpfs -o mode=755 none /dev
for device in "null 1 3" "zero 1 5" "full 1 7" "random 1 8" "urandom 1 9" "tty 5 0" "fuse 10 229"; do
    read -r name major minor <<<"$device"
    mknod -m 666 "/dev/$name" c "$major" "$minor"
done
# Major 195 reaches a real driver if the host has one, but nothing here opens these files.
for minor in {0..5} {10..109}; do
    mknod -m 666 "/dev/nvidia$minor" c 195 "$minor"
done
mkdir /dev/nvidia-caps /dev/dri
mknod -m 666 /dev/nvidiactl c 195 255
for card in {0..15}; do
    mknod -m 666 "/dev/dri/card$card" c 226 "$card"
    mknod -m 666 "/dev/dri/renderD$((128 + card))" c 226 $((128 + card))
done
for minor in 147 148 165 166; do
    mknod -m 444 "/dev/nvidia-caps/nvidia-cap$minor" c 508 "$minor"
done
mkdir -m 1777 /dev/shm /dev/pts
mount -t devpts -o newinstance,ptmxmode=666 none /dev/pts
ln -s pts/ptmx /dev/ptmx
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

hostname login
printf '127.0.0.1 localhost login cpu node1 node2 node3 amd wide1 wide2 dyn\n' >/etc/hosts
ip link set lo up
# getaddrinfo resolves nothing while loopback is the only interface.
ip link add dummy type bridge
ip address add 192.0.2.1/32 dev dummy
ip link set dummy up

for user in alice bob carol gpustore; do
    useradd --create-home --user-group "$user"
done
groupadd helpdesk
usermod --append --groups helpdesk carol

rm -rf /etc/slurm /etc/gpu-metrics /usr/local/lib/gpu-metrics /var/lib/gpu-metrics
cp -r /srv/setup/slurm /etc/slurm
chmod 600 /etc/slurm/slurmdbd.conf
install /srv/setup/{gpu-*,until-told} /usr/local/bin/
ln -sf /opt/gpu-metrics/bin/gpu-metrics /usr/local/bin/
install /srv/setup/libnvidia-ml.so.1 /usr/local/lib/
echo /usr/local/lib >/etc/ld.so.conf.d/000-standin.conf
ldconfig
mkdir -p /srv/log /srv/gpus /srv/munge /srv/slurmctld /run/munge /run/mysqld

# The stand-in for a syslog daemon: one line a message.
python3 -uc '
import os, socket
log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
log.bind("/dev/log")
os.chmod("/dev/log", 0o666)
while True:
    print(log.recv(65536).decode(errors="backslashreplace").rstrip("\0"))
' >/srv/log/syslog &

head -c 1024 /dev/urandom >/srv/munge/key
chmod 600 /srv/munge/key
munged --force --key-file /srv/munge/key --log-file /srv/log/munged \
    --pid-file /srv/munge/pid --seed-file /srv/munge/seed

database=(--no-defaults --user=root --datadir=/srv/mysql --innodb-log-file-size=8M)
mariadbd "${database[@]}" --skip-grant-tables --bind-address=127.0.0.1 >>/srv/log/mariadb 2>&1 &
until mariadb --no-defaults -e 'create database slurm_acct_db' 2>/dev/null; do sleep 0.1; done

touch /srv/booted
# Reap orphans until the tests close the pipe; the kernel then ends every process in here.
read -r _
