"""The cases and some real programs on other distributions' libc, each in its own root file system."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from allocator_options import LIBRARIES, OPTIONS, OWN_INTERFACES, chance_for
from conftest import STANDARD, names
from harness import FLAGS, PYTHON, ROOT, TESTS, Lab, from_conda, passes_through, wait_until
from sharing import built_once
from test_cases import BRIEF_GROWTH, CASES, STATUS, check_case

# `make test-hosts` names them. "native" is this machine.
HOSTS = os.environ.get("HOSTS", "native").split()
IS_SLICE = "HOSTS_SLICE" in os.environ
SLICE = ["clean-first-calls", "clean-libc-internal", "clean-static-glibc", "hang-two-mutexes", "heap-deepbind-jemalloc", "heap-double-free-at-exit",
         "uaf-gauge-set-after-remove"]
ONLY_FOR_GLIBC = {"clean-dlopen-cycles": "mallopt", "heap-deepbind-jemalloc": "RTLD_DEEPBIND"}
PROGRAMS = {
    "python3": "python3 -c 'import json, threading; t = threading.Thread(target=lambda: json.dumps([str(n) * 300 for n in range(9000)])); t.start(); t.join()'",
    "git": "rm -rf copy && git init -q copy && cp *.c copy && cd copy && git add . && git write-tree && git gc -q",
    "compiler": "g++ -O1 -std=gnu++17 -w -c api_bugs.cc -o out.o && cksum out.o",
    "sqlite3": "sqlite3 :memory: 'create table t as with recursive c(x) as (select 1 union all select x+1 from c limit 20000)"
               " select x, hex(x*x) h from c; create index i on t(h); select count(*), max(h) from t'",
}
each_allocator = pytest.mark.parametrize("allocator", LIBRARIES)
each_way = pytest.mark.parametrize("how", ["run", "attach"])


class Host(Lab):
    def __init__(self, name):
        self.name, self.root = name, Path("/") if name in ("native", "musl") else ROOT / "build/deps/hosts" / name
        super().__init__(Path(tempfile.mkdtemp(dir=self.root / "tmp")))
        if self.root != Path("/"):
            self.enter = ["unshare", "--mount-proc", f"--root={self.root}", f"--wd=/{self.directory.relative_to(self.root)}",
                          "/usr/bin/env", "LC_ALL=C", "PATH=/usr/bin:/bin"]
        flags = f"{FLAGS} -Wl,--no-as-needed,-ldl,--as-needed"
        self.compilers = {"CC": f"musl-gcc {flags}", "CXX": "false"} if name == "musl" else {"CC": f"gcc {flags}", "CXX": f"g++ -std=gnu++17 {flags}"}

    def shell(self, command):
        return subprocess.run([*self.enter, "sh", "-c", command], cwd=self.directory, input="\n", capture_output=True, text=True,
                              env={**os.environ, **self.compilers})

    def build(self, source, flags=""):
        def compile_here(shared):
            result = self.shell(f"{'$CXX' if source.endswith('.cc') else '$CC'} {source} -o target {flags}")
            assert result.returncode == 0, result.stderr
            shutil.move(self.directory / "target", shared)

        shutil.copytree(TESTS / "programs", self.directory, dirs_exist_ok=True)
        shutil.copy(built_once(("host", self.name, source, flags), compile_here) / "target", self.directory)
        return "./target"

    def library(self, allocator):
        """The path, inside the root, of the allocator's library."""
        found = [path for directory in ("usr/lib", "usr/lib/x86_64-linux-gnu") for path in (self.root / directory).glob(LIBRARIES[allocator])]
        if not found or self.name == "musl":
            pytest.skip(f"{self.name} has no {allocator}")
        return Path("/") / found[0].relative_to(self.root)

    def preload(self, allocator):
        return {"LD_PRELOAD": self.library(allocator)} if LIBRARIES[allocator] else {}

    def replaces_malloc(self, allocator):
        """conda-forge's mimalloc does not."""
        return allocator != "mimalloc" or not self.name[0].isdigit()

    def lacks_aligned_alloc(self, allocator):
        """One of conda-forge's builds of jemalloc leaves it to glibc, which is a true mismatch."""
        return allocator == "jemalloc" and b" T aligned_alloc" not in subprocess.check_output(
            ["nm", "-D", self.root / self.library(allocator).relative_to("/")])

    def skip_if_it_lacks_tools(self, command):
        """For a case's build command. Any other reason for which that fails is a failure of the test."""
        if self.name == "musl" and re.search(r"\$CXX|-fopenmp|-ltbb|python3-config", command):
            pytest.skip("there is no C++, OpenMP, TBB or Python for musl")
        if self.name[0].isdigit() and re.search("musl-gcc|-ltbb", command):
            pytest.skip("the roots from conda-forge have neither musl nor TBB")
        for allocator in ("tcmalloc", "jemalloc", "mimalloc"):
            if allocator in command:
                self.library(allocator)

    def needs_glibc(self):
        if self.name == "musl":
            pytest.skip("there is only a C compiler for musl")


@pytest.fixture(params=HOSTS)
def host(request):
    if request.param[0].isdigit():
        from_conda(f"hosts/{request.param}")
    host = Host(request.param)
    yield host
    host.close()
    shutil.rmtree(host.directory)


def ends_as_stated(host, case):
    target = host.start(*host.enter, "env", *(f"{name}={value}" for name, value in case.get("env", {}).items()), *case["run"])
    target.send_line()
    try:
        target.popen.wait(1.5 if case["native"] == "hang" else 30)
    except subprocess.TimeoutExpired:
        target.kill()
        return case["native"] == "hang"
    return target.wait() in STATUS.get(case["native"], [])


def chosen_cases():
    return [(host, name) for host in HOSTS for name in (SLICE if IS_SLICE else CASES) if host != "native" and name not in BRIEF_GROWTH]


def build_on(host, name):
    if name in ONLY_FOR_GLIBC and host.name == "musl":
        pytest.skip(f"musl has no {ONLY_FOR_GLIBC[name]}")
    if host.name == "musl" and CASES[name]["run"][0] == PYTHON and CASES[name].get("build"):
        pytest.skip("glibc's Python cannot load a library that is built for musl")
    for command in CASES[name].get("build", []):
        host.skip_if_it_lacks_tools(command)
        result = host.shell(command)
        assert result.returncode == 0, result.stderr


def check_crash_that_ends_otherwise(host, name, how):
    """Another libc may let the program survive its bug, or kill it in another way."""
    case = CASES[name]
    report = host.trace(how, case["run"], case.get("options", []), case.get("env"))
    assert report.summary["events"] > 0
    if name == "heap-deepbind-jemalloc":
        # An older glibc passes the call on to jemalloc through its hooks, so there is no bug.
        assert (report.status, report.kinds) == (0, [])
    elif report.status == 0 and not report.kinds:
        pytest.skip(f"the bug does not show on {host.name}")
    else:
        assert report.kinds and set(report.kinds) <= {"invalid-free", *(finding["kind"] for finding in case["expect"])}, report.text


@pytest.mark.parametrize("host,name", chosen_cases() or [("musl", "clean-thread-handoff")], indirect=["host"])
def test_case(host, name):
    case = CASES[name]
    for how in case["start"]:
        shutil.copytree(TESTS / "cases" / name, host.directory, dirs_exist_ok=True)
        build_on(host, name)
        if how != case["start"][0] or ends_as_stated(host, case):
            check_case(host, name, how)
        elif case["native"] in ("abort", "segv"):
            check_crash_that_ends_otherwise(host, name, how)
            return
        else:
            pytest.skip(f"untraced, it ends otherwise on {host.name}")


@each_way
@each_allocator
def test_double_free(host, allocator, how):
    flags = STANDARD if host.replaces_malloc(allocator) else f"{names('mi_malloc', 'mi_realloc', 'mi_free')} {host.library(allocator)}"
    report = host.trace(how, [host.build("heap_bugs.c", flags), "twice"], env=host.preload(allocator))
    finding = report.only("double-free")
    assert (finding["size"], finding["allocator"]) == (200, "musl" if host.name == "musl" else allocator)
    assert passes_through(finding["free_stack"], "first_drop", "twice", "main") and report.summary["blind_spots"] == []


@each_allocator
def test_correct_uses(host, allocator):
    program, env = host.build("host_quirks.c"), host.preload(allocator)
    report = host.trace("run", [program, "newer_functions"], ["--leaks"], env)
    assert [finding["message"] for finding in report.findings if passes_through(finding["stack"], "newer_functions")] == []
    assert (report.status, report.summary["errors"]) == (0, 0)
    assert [spot for spot in report.summary["blind_spots"] if allocator == "glibc" or "counts as reachable" not in spot] == []
    host.needs_glibc()
    report = host.trace("run", [host.build("api_bugs.cc"), "correct"], env=env)
    lacks_aligned_alloc = host.lacks_aligned_alloc(allocator)
    assert (report.kinds == [] and report.summary["events"] > 100) or (lacks_aligned_alloc and report.kinds == ["allocator-mismatch"])


@pytest.mark.parametrize("scenario", ["own_hook", "second_libc"])
@each_way
def test_glibcs_side_doors(host, scenario, how):
    report = host.trace(how, [host.build("host_quirks.c"), scenario])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 0


@each_way
def test_what_resized_blocks_leave_in_freed_ones_is_no_damage(host, how):
    report = host.trace(how, [host.build("resizing.c"), "1", "300"])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 1000000


@pytest.mark.skipif(IS_SLICE or HOSTS == ["native"], reason="test_midway.py has this for this machine")
@each_allocator
def test_random_programs_with_each_allocators_own_functions(host, allocator):
    host.preload(allocator)
    if not host.replaces_malloc(allocator):
        pytest.skip("the program frees with either name")
    flags, _ = OWN_INTERFACES[allocator]
    program, options = host.build("resizing.c", flags), OPTIONS[allocator](chance_for(1, host.name))
    for threads in ([], ["together"]):
        report = host.trace("run", [program, "1", "60", *threads], env=options)
        assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 50000, options


@pytest.mark.parametrize("scenario", ["merged_where_a_large_block_was", "cut_by_an_aligned_block", "cut_by_a_realloc",
                                      "taken_for_the_first_cache", "taken_for_a_threads_cache"])
def test_what_glibc_leaves_in_a_freed_block_is_no_damage(host, scenario):
    report = host.trace("run", [host.build("leftovers.c"), scenario])
    assert (report.status, report.kinds) == (0, [])


def test_one_stale_word_does_not_make_plain_links_look_bad(host):
    report = host.trace("run", [host.build("host_quirks.c"), "word_like_a_link"])
    assert (report.status, report.kinds) == (0, [])


@pytest.mark.parametrize("allocator", ["tcmalloc", "jemalloc", "mimalloc"])
def test_every_export_is_known(host, allocator):
    library = host.root / host.library(allocator).relative_to("/")
    assert subprocess.check_output([ROOT / "build/unknown-exports", library], text=True) == f"{allocator}\n"


@pytest.mark.parametrize("name,allocator", [(name, allocator) for name in PROGRAMS for allocator in LIBRARIES
                                            if not IS_SLICE and HOSTS != ["native"] or name == "python3"])
def test_real_program(host, name, allocator):
    host.needs_glibc()
    shutil.copytree(TESTS / "programs", host.directory, dirs_exist_ok=True)
    env = host.preload(allocator)
    command = "".join(f"export {variable}={value}; " for variable, value in env.items()) + f"echo ready; read line; {PROGRAMS[name]}"
    untraced = host.shell(command)
    for how in ("run", "attach"):
        report = host.trace(how, ["sh", "-c", command])
        assert (report.status, report.stdout) == (untraced.returncode, untraced.stdout) and report.status == 0
        assert {finding["kind"] for finding in report.findings if finding["severity"] == "error"} <= (
            {"allocator-mismatch"} if host.lacks_aligned_alloc(allocator) else set()), report.text
        assert report.summary["lost"] == 0
        assert allocator in report.summary["allocators"] or not host.replaces_malloc(allocator)
        assert not re.search("cannot follow|no allocator", report.text)


def test_redis(host):
    """With the allocator that it was built with, since it calls that one's own functions."""
    host.needs_glibc()
    tracer = host.start_tool("run", "--", *host.enter, "redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", "")
    wait_until(lambda: (host.directory / "redis.sock").exists() or tracer.has_ended(), "redis")
    load = "redis-benchmark -s redis.sock -q -n 4000 -r 2000 -t set,lpush,lpop,hset"
    assert host.shell(" && ".join([load, *(f"redis-cli -s redis.sock {command}" for command in ("bgsave", "flushall", "shutdown"))])).returncode == 0
    assert (tracer.wait(), tracer.report().summary["errors"]) == (0, 0), tracer.err.read_text()
    assert tracer.report().summary["events"] > 10000


@pytest.mark.parametrize("settings", [{"MALLOC_PERTURB_": "165"}, {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=1000"},
                                      {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=100"}], ids=["fill", "counts", "both"])
def test_caches_of_new_threads_are_no_stray_writes(host, settings):
    report = host.trace("run", [host.build("thread_caches.c")], env={"MALLOC_ARENA_MAX": "1", **settings})
    assert (report.status, report.kinds) == (0, [])


def test_its_jemalloc_is_vouched_for(host):
    host.library("jemalloc")
    assert host.trace("run", [host.build("jemalloc_controls.c", "-ljemalloc"), "write"]).kinds == ["use-after-free"]
