"""Each kind of heap finding with each allocator, and what the findings say."""

import shutil
import subprocess

import pytest

from conftest import ALLOCATORS, STANDARD
from harness import PYTHON, compile_program, functions, passes_through
from test_cases import build_case

CXX_LINKS = {"glibc": "", "glibc-static": "-static", "tcmalloc": "-ltcmalloc_minimal", "jemalloc": "-ljemalloc", "mimalloc": "-lmimalloc"}
each_allocator = pytest.mark.parametrize("allocator", ALLOCATORS)
each_way = pytest.mark.parametrize("how", ["run", "attach"])


def trace_each(lab, program, scenarios):
    """One session, with a process for each scenario. Returns the one finding of each process, in their order."""
    report = lab.trace("run", ["sh", "-c", f"for scenario in {' '.join(scenarios)}; do {program} $scenario </dev/null; done"])
    assert len(report.findings) == len({finding["pid"] for finding in report.findings}) == len(scenarios), report.text
    return report.findings


@each_way
@each_allocator
def test_double_free(lab, heap_bugs, allocator, how):
    report = lab.trace(how, [heap_bugs(allocator), "twice"])
    finding = report.only("double-free")
    assert (finding["size"], finding["allocator"]) == (200, allocator.removesuffix("-static"))
    assert passes_through(finding["stack"], "drop", "twice", "main")
    assert passes_through(finding["free_stack"], "first_drop", "twice", "main")
    assert passes_through(finding["alloc_stack"], "make", "twice", "main")
    assert ["layout is not known" in spot for spot in report.summary["blind_spots"]] == ([True] if allocator == "tbb" else [])


@each_allocator
def test_realloc_of_a_freed_block(lab, heap_bugs, allocator):
    assert "reallocates" in lab.trace("run", [heap_bugs(allocator), "resize_freed"]).only("double-free")["message"]


@each_allocator
def test_invalid_free(lab, heap_bugs, allocator):
    regions = {"interior": "interior", "global": "static", "local": "stack", "mapped": "mapped"}
    for region, finding in zip(regions.values(), trace_each(lab, heap_bugs(allocator), regions)):
        assert (finding["kind"], finding["region"]) == ("invalid-free", region)
        assert finding.get("symbol") == ("settings" if region == "static" else None)


@pytest.mark.parametrize("scenario,region", [("deep_interior", "interior"), ("global", "static"), ("local", "stack"),
                                             ("local_in_thread", "stack")])
def test_invalid_free_needs_no_history(lab, heap_bugs, scenario, region):
    assert lab.trace("attach", [heap_bugs(), scenario]).only("invalid-free")["region"] == region


# BPF cannot look up an address while another tracer has the process's map locked to set a probe.
@pytest.mark.alone
@pytest.mark.parametrize("allocator,how", [("glibc", "attach"), ("musl", "run"), ("jemalloc-static", "run")])
def test_a_free_of_an_unmapped_address(lab, heap_bugs, allocator, how):
    assert lab.trace(how, [heap_bugs(allocator), "unmapped"]).only("invalid-free")["region"] == "unmapped"


@each_way
@pytest.mark.parametrize("allocator", ["tcmalloc", "mimalloc", "tbb"])
def test_allocator_mismatch(lab, heap_bugs, allocator, how):
    finding = lab.trace(how, [heap_bugs(allocator), "from_libc"]).only("allocator-mismatch")
    assert (finding["allocator"], finding["freed_by"]) == ("glibc", allocator)


def test_prefixed_jemalloc(lab):
    exported = subprocess.check_output(["gcc", "-print-file-name=libjemalloc_pic.a"], text=True).strip()
    renames = [f"--redefine-sym={name}=own_{name}" for name in
               "malloc calloc realloc free memalign aligned_alloc posix_memalign valloc mallocx dallocx".split()]
    subprocess.run(["objcopy", *renames, exported, lab.directory / "prefixed.a"], check=True)
    program = compile_program(lab.directory / "target", "heap_bugs.c",
                              f"-DALLOCATE=own_malloc -DRESIZE=own_realloc -DRELEASE=own_free {lab.directory}/prefixed.a -lm")
    assert lab.trace("run", [program, "from_libc"]).only("allocator-mismatch")["freed_by"] == "jemalloc"


API_MISMATCHES = {
    "array_with_free": "free on a 40-byte block from new[]",
    "malloc_with_delete": "delete on a 40-byte block from malloc",
    "array_with_delete": "delete on a 40-byte block from new[]",
    "new_with_array_delete": "delete[] on a 1-byte block from new",
    "wrong_size": "16-byte block as if it had 8 bytes",
    "wrong_alignment": "aligned to 256 bytes as if it were aligned to 128",
    "wrong_alignment_sized": "aligned to 256 bytes as if it were aligned to 128",
}


@pytest.mark.parametrize("allocator", CXX_LINKS)
def test_api_mismatch(lab, build, allocator):
    findings = trace_each(lab, build("api_bugs.cc", CXX_LINKS[allocator]), API_MISMATCHES)
    for words, finding in zip(API_MISMATCHES.values(), findings):
        assert (finding["kind"], finding["severity"]) == ("api-mismatch", "warning") and words in finding["message"]


@pytest.mark.parametrize("allocator", CXX_LINKS)
def test_every_form_correctly_paired(lab, build, allocator):
    program = build("api_bugs.cc", CXX_LINKS[allocator])
    report = lab.trace("run", [program, "correct"], ["--leaks"])
    assert (report.status, report.kinds) == (0, [])
    assert lab.trace("run", [program, "twice"]).only("double-free")["size"] == 8


@pytest.mark.parametrize("allocator,scenario,size", [
    ("glibc", "overflow", 40), ("glibc-static", "overflow", 40), ("glibc", "overflow_own", 41), ("glibc", "overflow_top", 60008),
    ("musl", "overflow_own", 41), ("musl-static", "overflow_own", 41)])
def test_corruption_names_the_block_that_overflowed(lab, heap_bugs, allocator, scenario, size):
    finding = lab.trace("run", [heap_bugs(allocator), scenario]).only("heap-corruption")
    assert finding["size"] == size and passes_through(finding["alloc_stack"], "make", scenario)
    assert finding["damaged_bytes"].startswith(("4141", "ffff"))


@each_way
@pytest.mark.parametrize("allocator", ["glibc", "glibc-static"])
def test_a_write_after_free_that_kills_a_later_malloc(lab, heap_bugs, allocator, how):
    finding = lab.trace(how, [heap_bugs(allocator), "write_after_free"]).only("use-after-free")
    assert passes_through(finding["stack"], "malloc", "make", "write_after_free") and finding["size"] == 2000
    assert passes_through(finding["free_stack"], "first_drop")


def test_both_lives_of_a_reused_address(lab, heap_bugs):
    finding = lab.trace("run", [heap_bugs(), "two_lives"]).only("double-free")
    assert passes_through(finding["earlier_alloc_stack"], "make_earlier")
    assert passes_through(finding["earlier_free_stack"], "drop_earlier")


def test_a_child_inherits_the_ledger(lab, heap_bugs):
    assert passes_through(lab.trace("run", [heap_bugs(), "twice_across_fork"]).only("double-free")["free_stack"], "first_drop")


def test_mismatch_names_the_library_that_brought_the_allocator(lab):
    build_case("heap-late-tcmalloc", lab.directory)
    finding = lab.trace("run", [PYTHON, "train.py"]).only("allocator-mismatch")
    assert finding["library"].endswith("/libengine.so") and passes_through(finding["load_stack"], "dlopen")
    assert "LD_PRELOAD=" in finding["hint"]


def test_static_free_names_both_copies_of_libstdcxx(lab):
    build_case("heap-two-static-libstdcxx", lab.directory)
    finding = lab.trace("run", [PYTHON, "train.py"]).only("invalid-free")
    assert "_S_empty_rep_storage" in finding["symbol"]
    assert "libcore.so and libbinding.so each carry their own libstdc++" in finding["message"]


@pytest.mark.parametrize("allocator", ["glibc", "musl"])
def test_stack_through_a_signal_frame(lab, heap_bugs, allocator):
    finding = lab.trace("run", [heap_bugs(allocator), "in_signal_handler"]).only("double-free")
    assert passes_through(finding["alloc_stack"], "on_signal", "interrupted", "main")


@pytest.mark.parametrize("options,depth", [([], 64), (["--depth", "256"], 256), (["--depth", "5"], 5)])
def test_depth(lab, heap_bugs, options, depth):
    stack = lab.trace("run", [heap_bugs(), "deep"], options).only("double-free")["alloc_stack"]
    assert len([frame for frame in stack if not frame.get("inlined")]) == depth


def test_stack_through_a_large_frame(lab, heap_bugs):
    assert passes_through(lab.trace("run", [heap_bugs(), "large_frame"]).only("double-free")["alloc_stack"], "large_frame", "main")


def test_inlined_frames_have_lines(lab, heap_bugs):
    stack = lab.trace("run", [heap_bugs(), "inlined"]).only("double-free")["free_stack"]
    inner, outer = stack[functions(stack).index("inlined_drop"):][:2]
    assert inner["inlined"] and outer["function"] == "inlined"
    assert "RELEASE(block)" in open(inner["file"]).readlines()[inner["line"] - 1]
    assert "inlined_drop(block)" in open(outer["file"]).readlines()[outer["line"] - 1]


def test_stripped_program_without_build_id(lab):
    program = compile_program(lab.directory / "bare", "heap_bugs.c", f"{STANDARD} -s -Wl,--build-id=none")
    first = lab.trace("run", [program, "twice"]).only("double-free")
    own = [frame["function"] for frame in first["stack"] if frame["module"] == str(program)]
    assert own and all(name.startswith("bare+0x") for name in own)
    elsewhere = shutil.copy(program, lab.directory / "renamed")
    assert lab.trace("run", [elsewhere, "twice"]).only("double-free")["fingerprint"] == first["fingerprint"]
    assert lab.trace("run", [elsewhere, "inlined"]).only("double-free")["fingerprint"] != first["fingerprint"]


def test_separate_debug_file(lab):
    compile_program(lab.directory / "target", "heap_bugs.c", STANDARD)
    subprocess.run("objcopy --only-keep-debug target target.dbg && objcopy -S --add-gnu-debuglink=target.dbg target",
                   shell=True, check=True, cwd=lab.directory)
    assert passes_through(lab.trace("run", ["./target", "twice"]).only("double-free")["stack"], "drop", "twice")


def test_symbols_of_a_deleted_program(lab, heap_bugs):
    program = shutil.copy(heap_bugs(), lab.directory / "target")
    target = lab.start_ready(program, "twice")
    program.unlink()
    tracer = lab.start_tool("attach", target.pid)
    target.send_line()
    assert tracer.wait() == 1
    assert passes_through(tracer.report().only("double-free")["stack"], "drop", "twice")


def test_leaks_largest_first(lab, heap_bugs):
    report = lab.trace("run", [heap_bugs(), "leaks"], ["--leaks"])
    assert [(leak["kind"], leak["size"], leak["blocks"]) for leak in report.findings] == [("leak", 3000, 3), ("leak", 10, 1)]
    assert report.findings[0]["reachable"] is False
    assert lab.trace("run", [heap_bugs(), "leaks"]).kinds == []
