"""Real programs are not accused, lose no events, and give the same output as untraced."""

import subprocess

import pytest

from harness import PYTHON, ROOT, wait_until

PROGRAMS = {
    "numpy": f"{PYTHON} -c 'import numpy; print(numpy.linalg.det(numpy.eye(200) @ numpy.eye(200)))'",
    "sqlite3": "sqlite3 :memory: 'create table t as with recursive c(x) as (select 1 union all select x+1 from c limit 30000)"
               " select x, hex(x*x) h from c; create index i on t(h); select count(*), max(h) from t'",
    "git": f"rm -rf copy && git init -q copy && cp -r {ROOT}/src copy && cd copy && git add . && git write-tree && git gc -q",
    "make": f"make -sB -j2 VPATH={ROOT}/src/base CFLAGS='-O1 -D_GNU_SOURCE -I{ROOT}/src' text.o log.o files.o memory.o && cksum *.o",
    "java": "echo 'class A { public static void main(String[] a) { int n = 0; for (int i = 0; i < 300000; i++) try { n += (i % 999 == 0 ? null : a).length; }"
            " catch (NullPointerException e) { n++; } System.out.println(n); } }' >A.java && java -Xshare:auto A.java",
    "node": "node -e 'let n = 0; for (let i = 0; i < 20000; i++) n += Buffer.alloc(i).length + JSON.stringify({i}).length; console.log(n)'",
}


def assert_clean(report):
    assert report.summary["errors"] == report.summary["lost"] == 0, report.text
    assert report.summary["events"] > 1000


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_from_its_start(lab, name, how):
    argv = ["sh", "-c", f"echo ready; read line; {PROGRAMS[name]}"]
    untraced = subprocess.run(argv, cwd=lab.directory, input="\n", capture_output=True, text=True, check=True)
    report = lab.trace(how, argv)
    assert (report.status, report.stdout) == (0, untraced.stdout)
    assert_clean(report)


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
