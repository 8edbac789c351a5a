#!/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# The first process of a qemu guest: see tests/live/machines.py.
. /settings
/busybox mkdir -p /tools /proc /sys /dev /etc /tmp /usr
/busybox --install -s /tools
export PATH=/tools LANG=C.UTF-8 HOME=/tmp HEAPWARDEN=/heapwarden
mount -t proc none /proc
mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup
mount -t devtmpfs none /dev
mkdir /dev/shm
mount -t tmpfs none /dev/shm
mount -t tmpfs none /tmp
ifconfig lo up
echo core >/proc/sys/kernel/core_pattern
echo 0 >/proc/sys/kernel/core_uses_pid
for module in /modules/*; do insmod "$module"; done

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,cache=$3" "$1" "$2"
}
share usr /usr loose
share repository "$repository" loose
share deps "$deps" loose
share work "$work" mmap
for name in bin sbin lib lib64; do ln -s "usr/$name" "/$name"; done
echo root:x:0:0::/tmp:/bin/sh >/etc/passwd

cd "$work" && PATH=/usr/bin:/tools /busybox sh -c "$script"
sync
poweroff -f
