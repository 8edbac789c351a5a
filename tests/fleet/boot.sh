#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the guest: it mounts the disk, copies the tests' files there, and hands over to systemd.
/bin/busybox --install -s /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod "$module"; done
until [ -b /dev/vda ]; do sleep 1; done
mount -t ext4 /dev/vda /disk
cp -a /files/. /disk/
exec switch_root /disk /lib/systemd/systemd
