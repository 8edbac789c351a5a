#!/busybox sh
# shellcheck shell=dash
# For a qemu guest only, since it traces the whole system. Each step adds its JSON to `reports`, after a line with its name.
exec 3>reports
cp -r programs /tmp/programs
cp "$HEAPWARDEN" /tmp/programs
cd /tmp/programs || exit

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
    await "$word" report.jsonl
    kill $tracer
    wait $tracer
    # Its children too. This is a guest, and all of it ours.
    killall -9 hangs
    report "$name"
}

# Attaches to another user's process, with only these capabilities.
with_only() {
    mkfifo go
    /usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups ./glibc twice <go >out &
    target=$!
    exec 4>go
    await ready out
    /usr/bin/setpriv --bounding-set="-all$2" ./heapwarden attach --json report.jsonl $target 2>log &
    await tracing log
    echo >&4
    wait $!
    rm go out log
    report "$1"
}

follow_growth() {
    mkfifo go
    ./growing keep_blocks <go >out &
    target=$!
    exec 4>go
    await ready out
    ./heapwarden memory --json report.jsonl --duration 600 $target 2>log &
    await tracing log
    echo >&4
    await "done" out
    kill $!
    wait $!
    kill $target
    rm go out log
    report growth
}

follow_growth
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/small
echo 32M >/sys/fs/cgroup/small/memory.max
# The guest's own env and sh are a static busybox, and what that starts lacks probes at first.
run out-of-memory -- /usr/bin/dash -c 'echo 0 >/sys/fs/cgroup/small/cgroup.procs && exec ./growing allocate_for_ever'
run double-free -- /usr/bin/env ./tcmalloc twice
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
run seccomp -- /usr/bin/dash -c './busy under_seccomp && ./glibc twice'
beside attach-all fork-deadlock 'attach --all' ./hangs child_mutex
beside watch allocator-abort 'watch --escalations 0' ./glibc twice

# Before Linux 5.11 BPF counts against it, and raising it takes another capability.
# shellcheck disable=SC3045
ulimit -l unlimited
with_only any-host ,+sys_admin,+sys_ptrace,+dac_read_search
mount -t tracefs none /sys/kernel/tracing
echo 2 >/proc/sys/kernel/perf_event_paranoid
with_only prepared-host ,+bpf,+perfmon,+checkpoint_restore,+sys_ptrace,+dac_read_search

./hangs lock_order </dev/null &
sleep 3
./heapwarden inspect --json report.jsonl --hang-timeout 1 $!
report deadlock
