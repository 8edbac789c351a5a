"""Overflows that have not crashed, and stale strings under --guard."""

import re

import pytest

from harness import functions, passes_through, replay

LIBRARIES = {"glibc": ("gcc", ""), "musl": ("musl-gcc", ""), "tcmalloc": ("gcc", "-Wl,--no-as-needed -ltcmalloc_minimal"),
             "jemalloc": ("gcc", "-Wl,--no-as-needed -ljemalloc"), "mimalloc": ("gcc", "-Wl,--no-as-needed -lmimalloc")}
CORRECT = ["asks_for_usable_size", "stays_inside", "forks"]
SIZES = {"freed": 35, "whole_words": 4112, "left_live": 51, "resized": 67, "then_crashes": 83, "then_frees_twice": 99,
         "looks_up_other_name": 115}
CTYPES_SIZE_CLASS = """
import ctypes
c = ctypes.CDLL(None)
c.malloc.restype = ctypes.c_void_p
block = ctypes.c_void_p(c.malloc(35))
ctypes.memset(block, 107, c.nallocx(35, 0))
c.free(block)
"""


def spare_bytes(build, allocator):
    compiler, libraries = LIBRARIES[allocator]
    return build("spare_bytes.c", libraries, compiler)


def overflows_of(report):
    """By the scenario that has allocated the block."""
    findings = [finding for finding in report.findings if finding["kind"] == "heap-corruption"]
    return {next(name for name in functions(finding["alloc_stack"]) if name in [*SIZES, *CORRECT, "into_header"]): finding for finding in findings}


def test_spare_bytes_under_each_allocator(lab, build):
    programs = [spare_bytes(build, allocator) for allocator in LIBRARIES]
    script = "; ".join(" ".join(map(str, [program, *CORRECT, *SIZES])) for program in programs)
    report = lab.trace("run", ["sh", "-c", script], ["--record", lab.directory / "trace.hw"])
    found = [(finding["size"], finding["offset"]) for finding in report.findings if finding["kind"] == "heap-corruption"]
    assert found == [(size, size + 1) for size in SIZES.values()] * len(LIBRARIES)
    assert set(overflows_of(report)) == set(SIZES)
    # Such an overflow has harmed nothing, and must not hide a later bug.
    assert report.kinds.count("crash") == report.kinds.count("double-free") == len(LIBRARIES)
    assert replay(lab.directory / "trace.hw").findings == report.findings


def test_a_damaged_header_is_found_at_the_exit(lab, build):
    finding = lab.trace("run", [spare_bytes(build, "glibc"), "into_header"]).only("heap-corruption")
    assert passes_through(finding["alloc_stack"], "into_header") and passes_through(finding["stack"], "exit")


@pytest.mark.parametrize("other_thread,is_proof", [("ended", True), ("asleep", True), ("running", False), ("in_handler", False)])
def test_a_damaged_header_counts_at_the_exit_only_while_other_threads_are_idle(lab, build, other_thread, is_proof):
    report = lab.trace("run", [build("exit_among_threads.c"), other_thread])
    assert ("another thread may have been changing it" in report.text) != is_proof
    assert report.kinds == ["heap-corruption"] * is_proof
    assert all(passes_through(finding["alloc_stack"], "into_header") for finding in report.findings)


def test_a_program_that_can_know_size_classes_is_not_accused(lab, build):
    names = {"tcmalloc": "tc_nallocx", "jemalloc": "nallocx", "mimalloc": "mi_good_size"}
    commands = [f"SIZE_CLASS={name} {spare_bytes(build, allocator)} knows_size_class" for allocator, name in names.items()]
    commands.append(f"LD_PRELOAD=libjemalloc.so.2 /usr/bin/python3 -c '{CTYPES_SIZE_CLASS}'")
    report = lab.trace("run", ["sh", "-c", "; ".join(commands)])
    assert report.kinds == [] and all(f"can ask {allocator} for its size classes" in report.text for allocator in names)
    assert re.search(r"python\S* can ask jemalloc", report.text)


def test_the_probe_on_usable_sizes_goes_out_only_while_a_program_asks_often(lab, build):
    programs = [spare_bytes(build, allocator) for allocator in LIBRARIES]
    script = "; ".join(f"{program} asks_about_every_block; {program} asks_beside_another; {program} asks_for_usable_size freed"
                       for program in programs)
    (lab.directory / "script").write_text(script)
    report = lab.trace("run", [programs[0], "runs_script"], ["--record", lab.directory / "trace.hw"])
    # The first scenario says so in a parent and in its child.
    assert report.stdout.split() == ["unprobed"] * 3 * len(LIBRARIES)
    assert report.kinds == ["heap-corruption"] * len(LIBRARIES) and set(overflows_of(report)) == {"freed"}
    asked = re.findall(r"has asked (\S+) for usable sizes", report.text)
    assert all(any(name in library for library in asked) for name in ("libc.so.6", "tcmalloc", "jemalloc", "mimalloc"))
    assert "without probes" not in report.text
    replayed = replay(lab.directory / "trace.hw")
    assert replayed.findings == report.findings and replayed.summary["blind_spots"] == report.summary["blind_spots"]


def test_a_program_that_asks_often_still_has_its_headers_checked(lab, build):
    finding = lab.trace("run", [spare_bytes(build, "glibc"), "asks_then_hits_header"]).only("heap-corruption")
    assert passes_through(finding["alloc_stack"], "into_header")


def test_a_program_that_asks_seldom_keeps_the_full_check(lab, build):
    report = lab.trace("run", [spare_bytes(build, "glibc"), "asks_seldom"])
    assert report.only("heap-corruption")["size"] == 131 and "for usable sizes" not in report.text


def test_an_allocator_that_is_linked_in_gets_no_accusation(lab, build):
    """Its size classes are known to the program without any import or probe."""
    archives = {"tc_nallocx": "-l:libtcmalloc_minimal.a -lstdc++", "nallocx": "-l:libjemalloc_pic.a"}
    commands = [f"SIZE_CLASS={name} {build('spare_bytes.c', f'-rdynamic -u {name} {archive} -lm')} {' '.join(CORRECT)} knows_size_class"
                for name, archive in archives.items()]
    assert lab.trace("run", ["sh", "-c", "; ".join(commands)]).kinds == []


def test_guard_tells_a_stale_string_from_a_read_beside_one(lab, build):
    program = build("stale_strings.c")
    report = lab.trace("run", ["sh", "-c", f"{program} 96; {program}"], ["--guard", "^guarded_"])
    readers = [next(name for name in functions(finding["stack"]) if name.startswith(("guarded_", "read_"))) for finding in report.findings]
    assert readers == [f"guarded_{name}" for name in ("strlen", "strcmp", "strcpy", "memcpy", "printf")]
    assert set(report.kinds) == {"use-after-free"} and all("reads" in finding["message"] for finding in report.findings)
