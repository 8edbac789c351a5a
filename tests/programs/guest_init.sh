#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a qemu guest. Each step writes its JSON to the second serial port, after a line with its name.
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
stty -F /dev/ttyS1 raw
exec 3>/dev/ttyS1
cd /work || exit

report() {
    echo "step $1" >&3
    cat report.jsonl >&3
    rm -f report.jsonl
}

await() {
    for _ in $(seq 600); do grep -qs "$1" "$2" && return; sleep 0.1; done
}

run() {
    name=$1
    shift
    ./heapwarden run --json report.jsonl "$@" </dev/null
    report "$name"
}

# The tracer stays until `word` shows in its findings.
beside() {
    name=$1 word=$2 command=$3
    shift 3
    rm -f log
    # shellcheck disable=SC2086
    ./heapwarden $command --json report.jsonl --hang-timeout 1 2>log &
    tracer=$!
    await tracing log
    "$@" </dev/null &
    target=$!
    await "$word" report.jsonl
    kill $tracer
    wait $tracer
    kill -9 $target
    report "$name"
}

# Attaches to another user's process, with only these capabilities.
with_only() {
    mkfifo go
    ./setpriv --reuid=65534 --regid=65534 --clear-groups ./glibc twice <go >out &
    target=$!
    exec 4>go
    await ready out
    ./setpriv --bounding-set="-all$2" ./heapwarden attach --json report.jsonl $target 2>log &
    await tracing log
    echo >&4
    wait $!
    rm go out log
    report "$1"
}

run double-free -- env ./tcmalloc twice
run invalid-free -- ./glibc unmapped
run allocator-mismatch -- ./tcmalloc from_libc
run heap-corruption -- ./glibc overflow
run use-after-free -- ./glibc write_after_free
run crash -- ./crashes null_read
run after-a-fault -- ./crashes into_live_neighbour
run api-mismatch -- ./api_bugs wrong_size
run leak --leaks -- ./glibc leaks
run fork-in-init -- ./hangs fork_in_constructor
run fork-crash -- ./hangs child_crash
run cuda-after-fork -- ./cuda_user set_device_first
run threads -- ./busy forks_among_threads
run seccomp -- sh -c './busy under_seccomp && ./glibc twice'
beside attach-all fork-deadlock 'attach --all' ./hangs child_mutex
beside watch allocator-abort 'watch --escalations 0' ./glibc twice

with_only any-host ,+sys_admin,+sys_ptrace,+dac_read_search
mount -t tracefs none /sys/kernel/tracing
echo 2 >/proc/sys/kernel/perf_event_paranoid
with_only prepared-host ,+bpf,+perfmon,+checkpoint_restore,+sys_ptrace,+dac_read_search

./hangs lock_order </dev/null &
sleep 3
./heapwarden inspect --json report.jsonl --hang-timeout 1 $!
report deadlock
exec 3>&-
sleep 1
poweroff -f
