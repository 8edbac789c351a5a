"""Real programs are not accused, lose no events, and give the same output as untraced."""

import pytest

from allocator_options import OPTIONS, chance_for, preload
from harness import PYTHON, wait_until
from real_programs import PROGRAMS, assert_clean, trace_program

pytestmark = pytest.mark.strict

# A slice of `make test-real`. Each program also runs under glibc as it comes.
OTHER_ALLOCATORS = {"numpy": "mimalloc", "sqlite3": "glibc", "git": "jemalloc", "make": "tcmalloc", "java": "jemalloc", "node": "mimalloc"}
SEED = 1


@pytest.mark.parametrize("name", PROGRAMS)
def test_attached_at_its_start(lab, name):
    trace_program(lab, "attach", PROGRAMS[name], {})


@pytest.mark.parametrize("name,allocator", OTHER_ALLOCATORS.items())
def test_under_an_allocator_with_options(lab, name, allocator):
    report = trace_program(lab, "run", PROGRAMS[name], {**preload(allocator), **OPTIONS[allocator](chance_for(SEED, name))})
    assert allocator in report.summary["allocators"]


@pytest.mark.parametrize("argv,output", [
    ([PYTHON, "-c", "import numpy; a = [numpy.ones(n) for n in range(3000)]; print('ready', flush=True); input();"
                    "a = [x * 2 for x in a]; print(int(sum(x.sum() for x in a)))"], "8997000"),
    (["node", "-e", "let a = Array.from({length: 3000}, (_, i) => Buffer.alloc(i + 100)); console.log('ready');"
                    "process.stdin.once('data', () => { a = a.map(b => Buffer.alloc(b.length)); console.log(a.length); process.exit(); })"], "3000"),
], ids=["numpy", "node"])
def test_attached_late(lab, argv, output):
    report = lab.trace("attach", argv)
    assert (report.status, report.stdout.split()[-1]) == (0, output)
    assert_clean(report)


@pytest.mark.parametrize("how", ["run", "attach"])
def test_redis_under_load(lab, how):
    socket = lab.directory / "redis.sock"
    argv = ["redis-server", "--port", "0", "--unixsocket", socket.name, "--save", ""]
    server = tracer = lab.start_tool("run", "--", *argv) if how == "run" else lab.start(*argv)
    wait_until(socket.exists, "redis")
    load = lab.start("redis-benchmark", "-s", socket.name, "-q", "-n", "30000", "-r", "5000", "-t", "set,lpush,lpop,hset")
    if how == "attach":
        tracer = lab.start_tool("attach", server.pid)
    assert load.wait() == 0
    for command in ("bgsave", "flushall", "shutdown"):
        assert lab.start("redis-cli", "-s", socket.name, command).wait() == 0
    assert (server.wait(), tracer.wait()) == (0, 0)
    report = tracer.report()
    report.text = tracer.err.read_text()
    assert_clean(report)
    assert "jemalloc" in report.summary["allocators"]
