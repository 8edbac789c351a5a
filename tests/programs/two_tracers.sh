#!/busybox sh
# shellcheck shell=dash
# For a qemu guest only, where every process is ours. Lists the probe definitions after each visit of a second tracer.
mount -t tracefs none /sys/kernel/tracing
mkdir listings

helpers() {
    grep -ls '(heapwarden-tidy) [^Z]' /proc/[0-9]*/stat | cut -d/ -f3
}

# $2 is how many cleanup helpers are to stay.
visit() {
    "$HEAPWARDEN" run -- /usr/bin/true
    while [ "$(helpers | wc -l)" != "$2" ]; do sleep 0.2; done
    cat /sys/kernel/tracing/uprobe_events >"listings/$1"
}

/usr/bin/sleep 1000 &
sleep 1
"$HEAPWARDEN" attach $! 2>log &
tracer=$!
until grep -qs tracing log; do
    kill -0 $tracer || exit
    sleep 0.2
done
cat /sys/kernel/tracing/uprobe_events >listings/alone
# New groups are left alone anyway.
sleep 11
visit beside-another 1
kill -9 "$(helpers)"
visit without-its-helper 0
kill -9 $tracer
wait $tracer
visit after-its-death 0
