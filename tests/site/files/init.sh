#!/bin/sh
# The guest's first process: lays out a site, with the tests' own disk at /opt, and becomes systemd.
set -eu
export PATH=/usr/sbin:/usr/bin
cd /opt/setup
echo node1 >/etc/hostname
echo '127.0.0.1 localhost node1' >/etc/hosts
for minor in 0 1 2 3; do
    mknod -m 666 "/dev/nvidia$minor" c 195 "$minor"
done
install gpu-* /usr/local/bin/
install libnvidia-ml.so.1 "/usr/lib/$(uname -m)-linux-gnu/"
ln -s /opt/gpu-metrics/bin/gpu-metrics /usr/local/bin/
echo 'L /run/nvml-standin - - - - /opt/setup/gpus' >/etc/tmpfiles.d/standin.conf
for user in alice bob gpustore; do
    useradd --create-home --user-group "$user"
done
groupadd project

cp ./*.conf /etc/slurm/
head -c 1024 /dev/urandom >/etc/slurm/slurm.key
chown slurm /etc/slurm/slurmdbd.conf /etc/slurm/slurm.key
chmod 600 /etc/slurm/slurmdbd.conf /etc/slurm/slurm.key
install -d -o slurm /var/spool/slurmctld
printf '[mysqld]\nskip-grant-tables\n' >/etc/mysql/conf.d/site.cnf
# The tests start these, in their order.
rm -f /etc/systemd/system/*.wants/slurm*.service /etc/systemd/system/timers.target.wants/*
cp agent.service /etc/systemd/system/
ln -s ../agent.service /etc/systemd/system/multi-user.target.wants/
mkdir -p /export
echo '/export 127.0.0.1(rw,root_squash,no_subtree_check,fsid=1)' >/etc/exports
cd /
exec /usr/lib/systemd/systemd
