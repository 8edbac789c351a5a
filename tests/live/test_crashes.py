"""Faults, uses after free and damaged free lists: live, replayed and from core files."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, ROOT, TESTS, TOOL, Report, functions, passes_through, replay, tool, wait_until

LINKS = {"glibc": "", "tcmalloc": "-ltcmalloc_minimal", "jemalloc": "-ljemalloc", "mimalloc": "-lmimalloc"}
FAULTS = [("null_read", "null", "peek reads through a null pointer, at offset 48"), ("null_call", "null", "null_call calls a null pointer"),
          ("wild_write", "unmapped", "poke writes to 0x12345678000"), ("not_an_address", "unmapped", "peek reads 0x4141414141414141"),
          ("read_only", "mapped", "poke writes to"), ("divide", "mapped", "divides by zero"),
          ("recursion", "stack-overflow", "recurse recurses"), ("huge_frame", "stack-overflow", "overflows the stack"),
          ("short_file", "mapped", "a mapping of table.bin, beyond the end")]
WAYS = ["raise", "kill", "abort", "return"]
LISTS = {"cache": dict(SIZE=100, OFFSET=0), "fast": dict(SIZE=100, OFFSET=0, FULL=1), "unsorted": dict(SIZE=2000, OFFSET=8),
         "small": dict(SIZE=300, OFFSET=8, FULL=1, SORT=1), "large": dict(SIZE=2000, OFFSET=0, SORT=1)}


@pytest.fixture
def crashes(build):
    return lambda allocator="glibc": build("crashes.c", f"-Wl,--no-as-needed {LINKS[allocator]}")


def dump_core(lab, argv, env=None):
    """gdb's, since the kernel's may go anywhere."""
    subprocess.run(["gdb", "-nx", "-batch", "-readnever", *(["-ex", "handle SIGSEGV nostop pass"] if (env or {}).get("WAY") else []),
                    "-ex", "run", "-ex", "gcore core", "--args", *argv],
                   cwd=lab.directory, capture_output=True, stdin=subprocess.DEVNULL,
                   env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}})
    return lab.directory / "core"


def inspect_core(core, *options):
    result = tool("inspect", "--json", "-", "--core", core, *options)
    report = Report(result.stdout)
    report.status, report.text = result.returncode, result.stderr
    return report


@pytest.mark.parametrize("scenario,region,words", FAULTS)
def test_plain_fault_live_replayed_and_from_a_core(lab, crashes, scenario, region, words):
    live = lab.trace("run", [crashes(), scenario], ["--record", "trace.hw"])
    for report in (live, replay(lab.directory / "trace.hw"), inspect_core(dump_core(lab, [crashes(), scenario]))):
        finding = report.only("crash")
        assert finding["region"] == region and words in finding["message"]
        assert passes_through(finding["stack"], "recurse" if scenario == "recursion" else scenario)


def test_a_short_file_is_named_while_another_thread_has_the_memory_map_locked(lab, build):
    finding = lab.trace("run", [build("locked_map.c"), "short_file"]).only("crash")
    assert "a mapping of table.bin, beyond the end" in finding["message"]


@pytest.mark.parametrize("scenario,symbol", [("unloaded_code", "gone_function"), ("unloaded_data", "gone_variable")])
def test_an_unloaded_library(lab, crashes, scenario, symbol):
    subprocess.run("gcc -g -shared -fPIC -x c - -o libgone.so".split(), cwd=lab.directory, check=True, text=True,
                   input="long gone_variable = 1; int gone_function(void) { return 1; }")
    live = lab.trace("attach", [crashes(), scenario], ["--record", "trace.hw"])
    for report in (live, replay(lab.directory / "trace.hw")):
        finding = report.only("crash")
        assert (finding["region"], finding["symbol"]) == ("unloaded", symbol)
        assert passes_through(finding["unload_stack"], "dlclose", "unload", scenario) and passes_through(finding["stack"], scenario, "main")


@pytest.mark.parametrize("way", [*WAYS, "exit"])
def test_a_fault_that_a_handler_passes_on(lab, crashes, way):
    finding = lab.trace("run", [crashes(), "handled"], env={"WAY": way}).only("crash")
    assert (finding["region"], finding["signal"], functions(finding["stack"])[0]) == ("null", signal.SIGSEGV, "peek")
    assert passes_through(finding["stack"], "handled", "main")


def test_the_same_in_a_core(lab, crashes):
    finding = inspect_core(dump_core(lab, [crashes(), "handled"], {"WAY": "abort"})).only("crash")
    assert (finding["region"], functions(finding["stack"])[0]) == ("null", "peek")


def test_a_survived_fault_is_no_finding_and_an_abort_shows_its_stack(lab, crashes):
    assert lab.trace("run", [crashes(), "handled"], env={"WAY": "survive"}).kinds == []
    report = lab.trace("run", [crashes(), "survives_then_aborts"], env={"WAY": "survive"})
    assert report.summary["killed"][0]["signal"] == signal.SIGABRT
    assert passes_through(report.only("abort")["stack"], "survives_then_aborts")


def test_a_fault_in_a_child(lab, crashes):
    assert passes_through(lab.trace("run", [crashes(), "in_child"]).only("crash")["stack"], "peek", "in_child")


@pytest.mark.parametrize("options", [[], ["-X", "faulthandler"]])
def test_python_lines_in_a_fault(lab, options):
    argv = [PYTHON, *options, "-c", "import ctypes\ndef load(): ctypes.string_at(8)\nload()"]
    for report in (lab.trace("run", argv), inspect_core(dump_core(lab, argv))):
        finding = report.only("crash")
        assert passes_through(finding["stack"], "string_at", "load", "<module>") and "PYTHONMALLOC" not in finding["hint"]


@pytest.mark.parametrize("allocator,scenario,offset", [
    ("glibc", "through_freed", 8), ("glibc", "unmapped_block", 8000), ("glibc", "silent_until_exit", 32),
    *((allocator, "silent_until_reuse", 32) for allocator in LINKS), ("jemalloc", "silent_until_exit", 32)])
def test_use_after_free(lab, crashes, allocator, scenario, offset):
    live = lab.trace("run", [crashes(allocator), scenario], ["--record", "trace.hw"])
    for report in (live, replay(lab.directory / "trace.hw")):
        finding = report.only("use-after-free")
        assert finding["offset"] == offset and finding["evidence"]
        assert "make" in functions(finding["alloc_stack"]) and passes_through(finding["free_stack"], "drop", scenario)


@pytest.mark.parametrize("scenario", ["spoil_link", "spoil_link_in_thread"])
@pytest.mark.parametrize("kind", LISTS)
def test_each_of_glibcs_free_lists(lab, crashes, kind, scenario):
    finding = lab.trace("run", [crashes(), scenario], env=LISTS[kind]).only("use-after-free")
    assert "make" in functions(finding["alloc_stack"]) and finding["offset"] == LISTS[kind]["OFFSET"]


@pytest.mark.parametrize("allocator", ["tcmalloc", "mimalloc"])
def test_the_links_of_other_allocators(lab, crashes, allocator):
    finding = lab.trace("run", [crashes(allocator), "spoil_link"], env=LISTS["cache"]).only("use-after-free")
    assert "make" in functions(finding["alloc_stack"])


@pytest.mark.parametrize("allocator,scenario,words", [
    ("glibc", "skip_header", "past the end"), ("glibc", "before_start", "before the start"),
    *((allocator, "into_live_neighbour", "past the end") for allocator in LINKS)])
def test_corruption(lab, crashes, allocator, scenario, words):
    report = lab.trace("run", [crashes(allocator), scenario])
    finding = report.only("heap-corruption")
    assert words in finding["message"] and "make" in functions(finding["alloc_stack"])
    assert scenario != "into_live_neighbour" or "spilled" in report.text.split("The damaged bytes")[1].splitlines()[0]
    assert scenario != "skip_header" or "make_bystander" in functions(finding["other_alloc_stack"])


@pytest.mark.parametrize("scenario,env,writer", [
    ("one_of_many", {}, "spill"), ("before_start", {}, "poke"), ("silent_until_reuse", {}, "poke"), ("skip_header", {}, "poke"),
    ("spoil_link", LISTS["large"], "poke")])
def test_the_printed_rerun_names_the_writer(lab, crashes, scenario, env, writer):
    (first,) = lab.trace("run", [crashes(), scenario], env=env).findings
    assert all(option in first["hint"] for option in first["rerun"])
    second = lab.trace("run", [crashes(), scenario], first["rerun"], env=env).only(first["kind"])
    assert functions(second["write_stack"])[0] == writer


@pytest.mark.parametrize("scenario,kinds", [("read_freed", ["use-after-free"]), ("read_past_end", ["heap-corruption"]),
                                            ("before_start", ["heap-corruption"]), ("reads_as_libc_does", [])])
def test_a_bare_pattern_sees_reads_and_both_sides(lab, crashes, scenario, kinds):
    report = lab.trace("run", [crashes(), scenario], ["--guard", "^make$"])
    assert report.kinds == kinds and all(functions(finding["stack"])[0] in ("peek", "poke") for finding in report.findings)


def test_an_overflow_that_reaches_the_next_guarded_block_is_one_finding(lab, build):
    finding = lab.trace("run", [build(ROOT / "examples/bugs.cc", "-O0"), "overflow"], ["--guard", "copy_too_much"]).only("heap-corruption")
    assert finding["offset"] == finding["size"] == 24


def test_a_pattern_takes_a_line_and_says_if_it_matches_nothing(lab, crashes):
    lines = (TESTS / "programs/crashes.c").read_text().splitlines()
    line = 1 + lines.index("    peek((long *)make(32) + 4);")
    assert lab.trace("run", [crashes(), "read_past_end"], ["--guard", f"crashes.c:{line}"]).kinds == ["heap-corruption"]
    assert "matched no allocation" in lab.trace("run", [crashes(), "read_past_end"], ["--guard", f"crashes.c:{line // 10}"]).text


NUMPY = """\
import ctypes, sys, numpy
native = ctypes.CDLL(sys.argv[1])
count = int(sys.argv[3])
def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)
def lend():
    array = numpy.ones(count)
    native.keep(pointer(array))
def stale():
    lend()
    native.fill_kept(count)
def overrun():
    arrays = [numpy.ones(count) for _ in range(20)]
    native.fill(pointer(arrays[7]), count + 4)
globals()[sys.argv[2]]()
rest = [numpy.ones(count) for _ in range(3)]
"""


@pytest.mark.parametrize("bug,count,kind,line", [("stale", 5000, "use-after-free", 7), ("stale", 5000000, "use-after-free", 7),
                                                 ("overrun", 5000, "heap-corruption", 13)])
def test_numpy(lab, build, bug, count, kind, line):
    (lab.directory / "job.py").write_text(NUMPY)
    argv = [PYTHON, "job.py", build("array_user.c", "-shared -fPIC"), bug, count]
    first = lab.trace("run", argv).only(kind)
    assert first["size"] == 8 * count and (bug == "stale" or first["offset"] >= first["size"])
    assert next(frame["line"] for frame in first["alloc_stack"] if frame.get("file", "").endswith("job.py")) == line
    writer = lab.trace("run", argv, first["rerun"]).only(kind)["write_stack"][0]
    assert "the stray write" in Path(writer["file"]).read_text().splitlines()[writer["line"] - 1]


@pytest.mark.parametrize("value,name", [("bytes(range(40))", "bytes"), ("tuple(range(90))", "tuple"), ("set(range(30))", "set")])
def test_one_decref_too_many(lab, value, name):
    script = f"import ctypes\n" \
             f"release = ctypes.pythonapi.Py_DecRef\nkept = [{value}]\n" \
             "release(ctypes.c_void_p(id(kept[0])))\nprint(repr(kept))"
    finding = lab.trace("run", [PYTHON, "-c", script], env={"PYTHONMALLOC": "malloc"}).only("use-after-free")
    assert finding["object_type"] == name and "Py_DECREF" in finding["hint"]


def test_a_core_shows_damage_without_history(lab, crashes):
    assert inspect_core(dump_core(lab, [crashes(), "one_of_many"])).only("heap-corruption")["damaged_bytes"]
    assert "leads to no free block" in inspect_core(dump_core(lab, [crashes(), "spoil_link"], LISTS["large"])).only("use-after-free")["evidence"]


def test_the_kernels_core_compressed_and_without_root(lab, crashes):
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        core = dump_core(lab, [crashes(), "null_read"])
    else:
        subprocess.run(["sh", "-c", f"ulimit -c unlimited; {crashes()} null_read </dev/null"], cwd=lab.directory)
        (core,) = lab.directory.glob("core*")
    subprocess.run(["zstd", "-q", core, "-o", lab.directory / "packed.zst"], check=True)
    root = lab.directory / "root"
    (root / crashes().parent.relative_to("/")).mkdir(parents=True)
    for name in ("usr/lib/x86_64-linux-gnu/libc.so.6", crashes().relative_to("/")):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"/{name}", root / name)
    shutil.copy(TOOL, lab.directory / "heapwarden")
    subprocess.run(["chmod", "-R", "a+rX", lab.directory], check=True)
    result = subprocess.run([*AS_NOBODY, "./heapwarden", "inspect", "--core", "packed.zst", "--sysroot", "root", "--json", "-"],
                            cwd=lab.directory, capture_output=True, text=True)
    assert result.returncode == 1 and passes_through(Report(result.stdout).only("crash")["stack"], "peek", "null_read", "main")


def test_a_core_with_other_files(lab, crashes, heap_bugs):
    program = shutil.copy(crashes(), lab.directory / "program")
    (lab.directory / "debug").mkdir()
    subprocess.run("objcopy --only-keep-debug program debug/program.debug && strip program", shell=True, check=True, cwd=lab.directory)
    core = dump_core(lab, [program, "null_read"])
    assert "peek" not in inspect_core(core).text
    assert functions(inspect_core(core, "--debug-dir", lab.directory / "debug").only("crash")["stack"])[0] == "peek"
    shutil.copy(heap_bugs(), program)
    assert "is another build" in inspect_core(core).text


def test_cut_and_foreign_cores(lab, crashes):
    whole = dump_core(lab, [crashes(), "null_read"]).read_bytes()
    for content, words in [(whole[:len(whole) // 2], "ends before"), (b"text", "no ELF file"), (crashes().read_bytes(), "not a core"),
                           (whole[:18] + b"\xf3" + whole[19:], "neither an x86-64 nor an arm64")]:
        (lab.directory / "odd").write_bytes(content)
        result = tool("inspect", "--core", lab.directory / "odd")
        assert result.returncode == 2 and words in result.stderr


@pytest.mark.disruptive
def test_a_dead_processs_files_are_let_go_while_the_tracer_is_stopped(lab, crashes):
    program = shutil.copy(crashes(), lab.directory / "program")
    target = lab.start_ready(program, "null_read")
    tracer = lab.start_tool("attach", target.pid)
    tracer.popen.send_signal(signal.SIGSTOP)
    target.send_line()
    assert target.wait() == 128 + signal.SIGSEGV
    wait_until(lambda: subprocess.run(["cp", crashes(), program], capture_output=True).returncode == 0, "the program's file to be free")


def test_a_programs_file_is_free_as_soon_as_it_has_ended(lab):
    report = lab.trace("run", ["sh", "-ec", "for i in $(seq 100); do cp /bin/sleep copy; ./copy 0; done"])
    assert report.status == 0, report.text


def test_planted_bugs():
    """A slice of `make test-planted`. The bounds are those of its table, less what a sample of 100 can differ by."""
    table = subprocess.check_output([ROOT / "scripts/planted/score", TOOL, "glibc", "tcmalloc", "musl", "--count", "100"], text=True)
    rows = {cells[0]: cells for cells in ([cell.strip(" %") for cell in line.split("|")[1:]] for line in table.splitlines()[2:])}
    for allocator, least_right, most_wrong in [("glibc", 90, 2), ("tcmalloc", 83, 5), ("musl", 86, 5)]:
        _, programs, right, _, _, wrong, findings_in_twins, *_ = rows[allocator]
        assert (programs, findings_in_twins) == ("100", "0"), table
        assert float(right) >= least_right and float(wrong) <= most_wrong, table


@pytest.mark.parametrize("flags,env", [("", {"MALLOC_PERTURB_": 165}), ("", {"MALLOC_ARENA_MAX": 1, "MALLOC_TRIM_THRESHOLD_": 0}),
                                       ("", {"EVERY_CALL": 1}), ("-ljemalloc", {"MALLOC_CONF": "junk:true"})])
def test_an_allocator_that_fills_splits_or_returns_memory_is_not_accused(lab, build, flags, env):
    program = build(ROOT / "scripts/planted/program.c", flags)
    report = lab.trace("run", ["sh", "-ec", f"for seed in $(seq 200); do {program} $seed overflow 0; done"], env=env)
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 100000
