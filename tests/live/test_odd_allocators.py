"""Allocators that a table of names does not describe."""

import subprocess
from pathlib import Path

import pytest

from harness import compile_program, passes_through


def spots(report):
    return " ".join(report.summary["blind_spots"])


def test_blocks_that_an_allocator_makes_by_inlined_code(lab, build):
    report = lab.trace("run", [build("own_allocator.c"), "own_blocks"], ["--leaks"])
    assert report.kinds == [] and "mimalloc" in report.summary["allocators"]
    assert all("counts as reachable" in spot for spot in report.summary["blind_spots"])


def test_an_unknown_export_is_a_blind_spot(lab, build):
    report = lab.trace("run", [build("own_allocator.c"), "unknown_exports"], ["--leaks"])
    assert report.kinds == [] and "calls mi_malloc_of_the_future" in spots(report)


def test_an_allocator_in_static_data_after_an_attach(lab, build):
    report = lab.trace("attach", [build("own_allocator.c"), "early_block"])
    assert report.kinds == [] and "static data" in spots(report)


@pytest.mark.parametrize("flags,words", [("-DINLINED", "inlined into its callers"), ("-DMESSAGE -s", "stripped")])
def test_an_allocator_that_cannot_be_probed_is_a_blind_spot(lab, build, flags, words):
    report = lab.trace("run", [build("own_allocator.c", flags), "inlined"])
    assert report.kinds == [] and f"has its own mimalloc, which is {words}" in spots(report)


def test_a_prefixed_allocator_that_is_inlined_into_its_library(lab):
    """As in DuckDB. The inlined code reaches the slow path through the PLT."""
    library = compile_program(lab.directory / "libdb.so", "inlined_jemalloc.c", "-shared -fPIC")
    report = lab.trace("run", [compile_program(lab.directory / "user", "reuser.c", f"-DALLOCATE=db_allocate -DRELEASE=db_je_free {library}")])
    assert report.kinds == [] and "libdb.so has its own jemalloc, which is inlined into its callers" in spots(report)


def test_scudo_gets_a_blind_spot_however_it_is_linked(lab, build):
    """It stands for every allocator that has no module."""
    runtimes = Path("/usr/lib/llvm-19/lib/clang/19/lib/linux")
    shared, archive = (runtimes / f"libclang_rt.scudo_standalone-x86_64.{suffix}" for suffix in ("so", "a"))
    # Scudo refuses an aligned_alloc whose size is no multiple of its alignment.
    flags = "-Daligned_alloc=memalign"
    linked = f"{flags} -Wl,--whole-archive {archive} -Wl,--no-whole-archive -lstdc++"
    compile_program(lab.directory / "linked", "resizing.c", linked)
    compile_program(lab.directory / "static", "resizing.c", f"{linked} -static")
    subprocess.run(["objcopy", "--redefine-sym=malloc=own_malloc", "--redefine-sym=free=own_free", "-L", "calloc", "-L", "realloc",
                    archive, lab.directory / "renamed.a"], check=True)
    compile_program(lab.directory / "renamed", "reuser.c", f"-DALLOCATE=own_malloc -DRELEASE=own_free {lab.directory}/renamed.a -lstdc++")

    programs = [f"LD_PRELOAD={shared} {build('resizing.c', flags)}", "./linked", "./static"]
    report = lab.trace("run", ["sh", "-ec", "; ".join([*(f"{program} 1 5 together </dev/null" for program in programs), "./renamed"])])
    assert (report.status, report.kinds) == (0, []) and report.summary["events"] > 0
    unknown = [Path(spot.split()[0]).name for spot in report.summary["blind_spots"] if "not one of the known allocators" in spot]
    assert unknown == [shared.name, "linked", "static", "renamed"] and "stripped" not in spots(report)


@pytest.fixture
def without_return_probes(monkeypatch):
    """Every function that allocates then needs probes on its exits too."""
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", "return probes under seccomp")


@pytest.mark.parametrize("flags,reason", [
    ("-DWRONG_TABLES_AT_ENTRY", "its unwind tables do not match its code"),
    ("-DWRONG_TABLES_AT_EXIT", "its unwind tables do not match its code"),
    ("-DTOO_MANY_EXITS", "the file would need too many probes"),
])
def test_an_allocator_that_would_lack_one_probe_is_not_followed(lab, build, without_return_probes, flags, reason):
    report = lab.trace("run", [build("unprobeable_allocator.c", flags)])
    assert (report.status, report.kinds) == (0, []) and "tbb" not in report.summary["allocators"]
    assert [spot.split()[0] for spot in report.summary["blind_spots"] if reason in spot] == ["tbb"]


def test_another_function_that_lacks_a_probe_is_a_blind_spot_too(lab, build):
    report = lab.trace("run", [build("unprobeable_guard.c")])
    assert (report.status, report.kinds) == (0, []) and "may go unseen" in spots(report)


def test_the_same_allocator_with_all_its_probes_is_followed(lab, build, without_return_probes):
    report = lab.trace("run", [build("unprobeable_allocator.c")])
    assert (report.status, report.kinds) == (0, []) and "tbb" in report.summary["allocators"]
    assert "is not followed" not in spots(report)


def test_rust_with_only_the_functions_that_it_uses(lab):
    compile_program(lab.directory / "own.o", "own_allocator.c", "-c -fPIC -ffunction-sections -Dmain=unused_main")
    subprocess.run(["ar", "rc", "libown.a", "own.o"], cwd=lab.directory, check=True)
    (lab.directory / "main.rs").write_text("""
extern "C" { fn mi_malloc(size: usize) -> *mut u8; fn mi_free(block: *mut u8); }
#[inline(never)] fn release(block: *mut u8) { unsafe { mi_free(block) } }
fn main() { unsafe { mi_malloc(8); let block = mi_malloc(8); release(block); release(block) } }
""")
    subprocess.run(["/usr/bin/rustc", "-g", "main.rs", "-L.", "-lstatic=own"], cwd=lab.directory, check=True)
    assert "mi_heap_new" not in subprocess.check_output(["nm", lab.directory / "main"], text=True)
    assert passes_through(lab.trace("run", ["./main"]).only("double-free")["stack"], "mi_free", "release")


def test_a_second_free_from_the_same_place_is_still_seen(lab, build):
    assert lab.trace("run", [build("own_allocator.c"), "twice"]).only("double-free")["size"] == 8
