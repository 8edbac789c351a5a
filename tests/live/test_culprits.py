"""Real bugs beside an innocent block, which must not get the blame."""

import shutil
from pathlib import Path

import pytest

from harness import PYTHON, passes_through, shared_program
from test_cases import build_case


def blames_guilty(finding):
    return any(passes_through(finding["alloc_stack"], name) for name in ("make_guilty", "make_guilty_word"))


@pytest.mark.parametrize("which,fill", [(4, "ones"), (5, "ramp"), (6, "zeros"), (7, "ones"), (8, "ramp"), (9, "zeros")])
def test_overflow_over_the_gaps_of_aligned_blocks(lab, which, fill):
    finding = lab.trace("run", [shared_program("neighbours.c"), "aligned", str(which), fill]).only("heap-corruption")
    assert blames_guilty(finding) and "past the end of a 4000-byte block" in finding["message"]


def test_overflow_through_a_live_block_into_a_freed_one(lab):
    finding = lab.trace("run", [shared_program("neighbours.c"), "through"]).only("heap-corruption")
    assert blames_guilty(finding) and finding["size"] == 200


BUILD_ID = b"one-for-each-run"


def verdicts_on_passing_overflows(lab, program, runs):
    """By a run's arguments: whether its finding accuses the guilty block, an innocent one, or none. One session has all
    the runs, each with a build id of its own so that no finding counts as a repeat."""
    for number in range(len(runs)):
        copy = Path(shutil.copy(program, lab.directory / str(number)))
        copy.write_bytes(copy.read_bytes().replace(BUILD_ID, b"%16d" % number))
    script = "; ".join(f"{lab.directory}/{number} {run}" for number, run in enumerate(runs))
    verdicts = {}
    for finding in lab.trace("run", ["sh", "-c", script]).findings:
        run = runs[int(finding["process"])]
        assert finding["kind"] == "heap-corruption" and run not in verdicts
        if finding["alloc_stack"]:
            verdicts[run] = "guilty" if blames_guilty(finding) else "innocent"
        else:
            assert passes_through(finding["other_alloc_stack"], "make_guilty") and "several blocks" in finding["message"]
            verdicts[run] = "none"
    return verdicts


@pytest.mark.parametrize("library,whole_class", [("c", None), ("musl", None), ("tcmalloc_minimal", 208), ("jemalloc", 224), ("mimalloc", 224)])
def test_an_overflow_is_followed_back_through_live_blocks(lab, build, library, whole_class):
    is_musl = library == "musl"
    flags = f"-Wl,--build-id=0x{BUILD_ID.hex()}"
    program = build("passing_overflow.c", flags, "musl-gcc") if is_musl else build("passing_overflow.c", f"{flags} -Wl,--no-as-needed -l{library}")
    sizes = "180 188" if is_musl else "200 200"
    expected = {f"{sizes} text free": "guilty", f"{sizes} count reuse": "guilty"}
    if whole_class:
        # With neither a header nor spare bytes behind it, nothing proves that the write has left the guilty block.
        expected |= {f"{whole_class} 200 byte free": "none", f"{whole_class} {whole_class} text reuse": "none"}
    assert verdicts_on_passing_overflows(lab, program, list(expected)) == expected


@pytest.mark.parametrize("offset", [0, 24, 8000])
def test_write_to_an_unmapped_block_behind_a_live_one(lab, offset):
    finding = lab.trace("run", [shared_program("neighbours.c"), "stale", str(offset)]).only("use-after-free")
    assert blames_guilty(finding) and finding["offset"] == offset


def test_write_to_a_freed_block_of_what_its_neighbour_holds(lab):
    assert blames_guilty(lab.trace("run", [shared_program("neighbours.c"), "twin"]).only("use-after-free"))


def test_overflow_that_faults_where_a_freed_block_began(lab):
    assert blames_guilty(lab.trace("run", [shared_program("neighbours.c"), "strided"]).only("heap-corruption"))


def test_a_fault_before_several_small_blocks_goes_by_the_instructions_pointer(lab):
    program = shared_program("first_in_mapping.c", "-ljemalloc")
    assert blames_guilty(lab.trace("run", [program]).only("heap-corruption"))
    assert not lab.trace("run", [program, "computed"]).only("heap-corruption")["alloc_stack"]


def test_underflows_name_their_own_block(lab, build):
    script = f"{build('neighbours.c', '', 'musl-gcc')} under; {shared_program('neighbours.c')} before"
    findings = lab.trace("run", ["sh", "-c", script]).findings
    assert [finding["kind"] for finding in findings] == ["heap-corruption"] * 2 and all(map(blames_guilty, findings))
    assert "wrote before the start" in findings[0]["message"] and "writes before the start" in findings[1]["message"]


def verdicts_on_bad_links(lab, library, scenarios, env=None):
    """By scenario: the kind of its finding, and whether that names the guilty block. One session runs them all."""
    program = shared_program("bad_links.c", f"-pthread -Wl,--no-as-needed -l{library}")
    commands = [f"{shutil.copy(program, lab.directory / str(number))} {scenario}" for number, scenario in enumerate(scenarios)]
    findings = lab.trace("run", ["sh", "-c", "; ".join(commands)], env=env).findings
    return {scenarios[int(finding["process"])]: (finding["kind"], bool(finding.get("alloc_stack")) and blames_guilty(finding))
            for finding in findings}


STALE, OVERFLOW, UNDECIDED = ("use-after-free", True), ("heap-corruption", True), ("allocator-abort", False)


@pytest.mark.parametrize("library,expected", [
    ("mimalloc", {"taken_by_calloc": STALE, "inherited": STALE, "into_new_memory": OVERFLOW}),
    # If the write comes late and calloc wipes it, nothing tells that from a write to the bystander.
    ("tcmalloc_minimal", {"inherited": STALE, "late_and_taken_by_calloc": STALE, "late_and_inherited": UNDECIDED,
                          "overflow_erased": OVERFLOW, "pair_of_numbers": STALE, "into_shared_list": OVERFLOW,
                          "cleared_link": STALE, "cleared_link_late": UNDECIDED, "after_calloc": STALE,
                          "stale_word": STALE, "stale_word_in_ended_thread": STALE}),
    ("c", {"beside_busy_block": STALE})])
def test_a_bad_link_is_traced_to_the_block_that_had_it_first(lab, library, expected):
    assert verdicts_on_bad_links(lab, library, list(expected)) == expected


def test_no_block_of_one_word_is_accused_of_what_its_neighbours_could_have_done(lab):
    command = [shared_program("bad_links.c", "-pthread -Wl,--no-as-needed -ltcmalloc_minimal"), "through_words"]
    finding = lab.trace("run", command).only("heap-corruption")
    assert not finding["alloc_stack"] and finding["other_alloc_stack"] and "too small to tell" in finding["message"]
    assert passes_through(lab.trace("run", command, finding["rerun"]).findings[0]["stack"], "store", "through_words")


def test_glibc_names_no_block_that_may_have_inherited_its_link(lab):
    verdicts = verdicts_on_bad_links(lab, "c", ["inherited_in_fast_bin"], env={"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"})
    assert verdicts == {"inherited_in_fast_bin": UNDECIDED}


@pytest.mark.parametrize("scenario", ["zeros_before", "possible_size_before"])
def test_underflow_over_the_spare_bytes_of_the_block_below(lab, scenario):
    finding = lab.trace("run", [shared_program("neighbours.c"), scenario]).only("heap-corruption")
    assert blames_guilty(finding) and "before the start" in finding["message"]


def test_no_object_is_named_if_the_interpreter_freed_them_all(lab):
    build_case("uaf-borrowed-reference-dropped", lab.directory)
    script = lab.directory / "report.py"
    # The extension takes one of two references, and the interpreter then drops the other.
    script.write_text(script.read_text().replace("        format_rows()\n", "        fields.clear()\n        format_rows()\n"))
    finding = lab.trace("run", [PYTHON, script], env={"PYTHONMALLOC": "malloc"}).only("use-after-free")
    assert "Py_DECREF" in finding["hint"]
    assert not finding.get("alloc_stack") or passes_through(finding["alloc_stack"], "make_layout")
