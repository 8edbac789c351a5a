"""Real, correct programs get no error under any allocator, with a seeded choice of its options. `make test-real` runs these."""

import os
import re
from pathlib import Path

import pytest

from allocator_options import LIBRARIES, OPTIONS, OWN_INTERFACES, jemalloc_conf, mimalloc_options, preload
from harness import ROOT, TESTS, shared_program
from real_programs import PROGRAMS, assert_clean, trace_program

WORKLOADS = Path(__file__).resolve().parent / "workloads"
DEPS = ROOT / "build/deps"
KERNEL = tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])
DUKTAPE = Path("/usr/share/duktape")

# A command, and the $SIZE at which it makes a few million events.
ANY_ALLOCATOR = {
    "git": (PROGRAMS["git"], 25),
    "sqlite3": (PROGRAMS["sqlite3"], 60),
    "postgres": (f"PATH={DEPS}/postgres/bin:$PATH {WORKLOADS}/postgres.sh", 30),
    "node": (f"node {WORKLOADS}/service.js", 20),
    "java": (f"java {WORKLOADS}/Service.java", 50),
    "compilers": (f"for round in $(seq $SIZE); do for compiler in g++ clang++; do $compiler -O$((round % 3)) -std=gnu++17 -w -c"
                  f" {TESTS}/programs/hangs.cc -o out.o; cksum out.o; done; done", 3),
    "torch": (f"{DEPS}/torch/bin/python {WORKLOADS}/training.py", 10),
}
DUCKDB = (f'{DEPS}/dataframes/bin/duckdb -bail -csv -cmd "set variable size = $SIZE" <{WORKLOADS}/analytics.sql', 10)
MAKERS_DUCKDB = (f"NODE_PATH={DEPS}/duckdb/node_modules node {WORKLOADS}/analytics.js", 3)
PANDAS = (f"{DEPS}/dataframes/bin/python {WORKLOADS}/dataframes.py", 10)
REDIS = (f"{WORKLOADS}/redis.sh", 18)
MONGODB = (f"PATH={DEPS}/mongodb/bin:$PATH python {WORKLOADS}/documents.py", 40)
JAVASCRIPT_SIZE = 38
RANDOM_PROGRAMS = 200

each_allocator = pytest.mark.parametrize("allocator", LIBRARIES)


@pytest.fixture
def check(lab, chance, scaled, request):
    """Traces a program, which must have used these allocators, and counts its events."""
    def check(program, env, allocators):
        command, size = program
        report = trace_program(lab, chance.choice(["run", "attach"]), command, env, scaled(size))
        assert set(allocators) <= set(report.summary["allocators"]), report.text
        print(f"{report.summary['events']:,} events", report.kinds)
        request.node.user_properties.append(("events", report.summary["events"]))
        return report
    return check


def under(allocator, chance):
    return {**preload(allocator), **OPTIONS[allocator](chance)}


@each_allocator
@pytest.mark.parametrize("name", ANY_ALLOCATOR)
def test_program(check, chance, name, allocator):
    check(ANY_ALLOCATOR[name], under(allocator, chance), [allocator])


@each_allocator
def test_duckdb(check, chance, allocator):
    """conda-forge's build exports a whole jemalloc, but gets its memory from malloc."""
    check(DUCKDB, under(allocator, chance), [allocator])


def test_duckdb_with_its_own_jemalloc(check, chance):
    """In its makers' build, the linker has inlined the fast paths of malloc and free into DuckDB."""
    report = check(MAKERS_DUCKDB, {**under("glibc", chance), "DUCKDB_JE_MALLOC_CONF": jemalloc_conf(chance)}, ["glibc"])
    assert "libduckdb.so has its own jemalloc, which is inlined" in report.text


@each_allocator
def test_pandas_with_pyarrow(check, chance, allocator):
    """Arrow has a jemalloc and a mimalloc of its own, and the program uses both."""
    env = {**mimalloc_options(chance), **under(allocator, chance), "JE_ARROW_MALLOC_CONF": jemalloc_conf(chance)}
    check(PANDAS, env, [allocator, "jemalloc", "mimalloc"])


@pytest.mark.parametrize("draw", range(3))
def test_redis(check, chance, draw):
    """It calls jemalloc's own functions, so it cannot have another allocator."""
    check(REDIS, OPTIONS["jemalloc"](chance), ["jemalloc"])


@pytest.mark.parametrize("caches", ["per_thread", "per_cpu"])
def test_mongodb(check, chance, caches):
    """Google's TCMalloc is linked in. It has caches for each processor only if glibc leaves restartable sequences to it."""
    if caches == "per_cpu" and KERNEL >= (6, 19):
        pytest.skip("MongoDB refuses to start with those caches on Linux 6.19 and later")
    env = {"GLIBC_TUNABLES": f"glibc.pthread.rseq={int(caches == 'per_thread')}", "RELEASE_RATE": chance.choice([0, 1 << 20, 1 << 30])}
    check(MONGODB, env, ["google-tcmalloc"])


@pytest.mark.parametrize("linking", ["dynamic", "static"])
def test_duktape_under_musl(check, linking):
    """Debian has no programs for musl, but it has the source of this JavaScript engine."""
    flags = f"-O1 -I{DUKTAPE} {DUKTAPE}/duktape.c -lm" + (" -static" if linking == "static" else "")
    engine = shared_program(WORKLOADS / "javascript.c", flags, "musl-gcc")
    check((f"{engine} $SIZE", JAVASCRIPT_SIZE), {}, ["musl"])


@pytest.mark.parametrize("threads", ["apart", "together"])
@pytest.mark.parametrize("allocator", OWN_INTERFACES)
def test_random_programs(lab, chance, scaled, allocator, threads):
    """These use the allocator's own functions too. Their events do not count towards the total."""
    first_seed, env = chance.randrange(1 << 30), OPTIONS[allocator](chance)
    argv = [shared_program("resizing.c", *OWN_INTERFACES[allocator]), first_seed, first_seed + scaled(RANDOM_PROGRAMS)]
    print(*argv, env)
    report = lab.trace("run", argv + (["together"] if threads == "together" else []), env=env)
    assert (report.status, report.kinds) == (0, []), report.text
    assert_clean(report)
