"""Lost blocks, baselines, and declared pools."""

import os
import re
import subprocess

import pytest

from harness import PYTHON, installed_library, passes_through, replay, tool

STRUCTURES = 60
GATE = ["--leaks=unreachable"]
POOL = """pool frames own_pool
alloc pool_take _ size
alloc pool_take_into _ result count size  # through a pointer
alloc pool_take_large _ size
free pool_give _ pointer
reset pool_clear
"""


@pytest.fixture(scope="session")
def lost_blocks(build):
    return build("lost_blocks.c")


def lost_by_valgrind(argv):
    # Valgrind's heap is at small addresses by default, where it takes stray numbers for pointers in a third of the runs.
    command = ["valgrind", "--aspace-minaddr=0x200000000", *map(str, argv)]
    text = subprocess.run(command, input="\n", capture_output=True, text=True).stderr.replace(",", "")
    rows = [re.search(rf"{kind} lost: (\d+) bytes in (\d+) blocks", text).groups() for kind in ("definitely", "indirectly")]
    return [int(rows[0][0]) + int(rows[1][0]), int(rows[0][1]) + int(rows[1][1])]


def lost_by_us(report):
    def total(*keys):
        return sum(finding.get(key, 0) for finding in report.findings for key in keys)
    return [total("size", "indirect_size"), total("blocks", "indirect_blocks")]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LEAK_SEEDS", 12))))
def test_lost_blocks_equal_valgrinds(lab, lost_blocks, seed):
    report = lab.trace("attach" if seed % 3 else "run", [lost_blocks, seed], GATE)
    assert lost_by_us(report) == lost_by_valgrind([lost_blocks, seed])
    # A list that is a cycle has a root for each of its two lines.
    assert sum(finding["blocks"] for finding in report.findings) <= 2 * STRUCTURES
    assert all(finding["severity"] == "error" and finding["reachable"] is False for finding in report.findings)


@pytest.mark.parametrize("library", ["libtcmalloc_minimal.so.4", "libjemalloc.so.2", "libmimalloc.so"])
def test_other_allocators_lose_no_more_and_say_that_they_may_hide_some(lab, lost_blocks, library):
    report = lab.trace("run", [lost_blocks, 1], GATE, {"LD_PRELOAD": installed_library(library)})
    assert 0 < lost_by_us(report)[0] <= lost_by_valgrind([lost_blocks, 1])[0]
    assert any("counts as reachable" in spot for spot in report.summary["blind_spots"])


@pytest.mark.parametrize("library", [None, "libjemalloc.so.2"] + ["libtcmalloc_minimal.so.4", "libmimalloc.so"] * bool(os.environ.get("LEAK_SEEDS")))
def test_a_lost_cycle_has_each_of_its_lines(lab, build, library):
    report = lab.trace("run", [build("lost_cycle.c")], GATE, library and {"LD_PRELOAD": installed_library(library)})
    makers = [next(frame["function"] for frame in finding["stack"] if frame["function"].startswith("new_")) for finding in report.findings]
    assert sorted(makers) == ["new_callback", "new_session", "new_timer"]


@pytest.mark.parametrize("how", ["idle", "shuffle"])
def test_a_running_process_loses_only_what_it_has_lost(lab, lost_blocks, how):
    target, tracer = lab.begin("attach", [lost_blocks, 1, how], GATE)
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 1
    finding = tracer.report().only("leak")
    assert finding["size"] == 1234 and passes_through(finding["alloc_stack"], "lose_one")
    target.send_line()
    assert target.wait() == 0


@pytest.mark.parametrize("code", ["pass", "import json, threading; threading.Thread(target=json.dumps, args=[1]).start()"])
def test_python_loses_nothing(lab, code):
    report = lab.trace("run", [PYTHON, "-c", code], GATE)
    assert report.status == 0 and report.summary["events"] > 1000
    assert not report.findings and not any("lost blocks" in spot for spot in report.summary["blind_spots"])


def test_lost_blocks_come_before_larger_reachable_ones(lab, lost_blocks):
    findings = lab.trace("run", [lost_blocks, 2], ["--leaks"]).findings
    marks = [finding["reachable"] for finding in findings]
    assert marks == sorted(marks) and set(marks) == {False, True} and {finding["severity"] for finding in findings} == {"warning"}


def test_what_was_not_searched_gets_no_all_clear(lab, lost_blocks):
    recording = lab.directory / "trace.hw"
    lab.trace("run", [lost_blocks, 2], ["--record", recording])
    leaks = replay("--leaks", recording).findings
    assert leaks and all("reachable" not in finding for finding in leaks)
    for report in (replay(*GATE, recording), lab.trace("run", ["sh", "-c", "kill -9 $$"], GATE)):
        assert not report.findings and "not searched for lost blocks" in report.summary["blind_spots"][-1]


def test_a_baseline_accepts_todays_findings_after_a_rebuild_and_no_others(lab, build, lost_blocks):
    baseline = lab.directory / "accepted.txt"
    assert lab.trace("run", [lost_blocks, 2], [*GATE, "--write-suppressions", baseline]).findings
    rebuilt = build("lost_blocks.c", "-fstack-protector-all")
    first = baseline.read_text()
    report = lab.trace("run", [rebuilt, 2], [*GATE, "--suppressions", baseline, "--write-suppressions", baseline, "--error-exitcode", "3"])
    assert report.status == 0 and not report.findings and baseline.read_text() == first
    target, tracer = lab.begin("attach", [rebuilt, 2, "idle"], [*GATE, "--suppressions", baseline])
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 1


def trace_pool(lab, build, how, declarations=POOL, options=()):
    (lab.directory / "pool.txt").write_bytes(declarations.encode())
    return lab.trace("run", [build("own_pool.c"), how], ["--allocator", lab.directory / "pool.txt", *options])


@pytest.mark.parametrize("declarations", [POOL, "\ufeff" + POOL.replace("alloc ", " ALLOC\t").replace("\n", " \r\n\r\n")])
def test_a_pool_has_its_own_profile_above_mallocs(lab, build, declarations):
    recording = lab.directory / "trace.hw"
    report = trace_pool(lab, build, "correct", declarations, ["--record", recording])
    assert not report.findings and not report.summary["blind_spots"] and "frames" in report.summary["allocators"]
    profile, = replay(recording).of_type("profile")
    assert profile["alloc_space"] == 1 << 20
    assert [profile["pools"][key] for key in ("alloc_objects", "peak_space", "inuse_space")] == [402, 20000, 230]
    assert profile["pools"]["top"]["peak_space"][0]["origin"]["function"] == "make_frame"


@pytest.mark.parametrize("how,kind", [("twice", "double-free"), ("inside", "invalid-free")])
def test_a_pool_has_its_own_findings(lab, build, how, kind):
    recording = lab.directory / "trace.hw"
    report = trace_pool(lab, build, how, options=["--record", recording])
    finding = report.only(kind)
    assert finding["allocator"] == "frames" and finding["size"] == 200 and passes_through(finding["alloc_stack"], "make_frame")
    assert replay(recording).findings == report.findings


def test_what_cannot_be_followed_in_a_pool_is_a_blind_spot(lab, build):
    report = trace_pool(lab, build, "large", POOL + "free pool_giv _ pointer\n")
    assert not report.findings
    assert [re.search(r"pool_take_large ends in a jump|pool.txt:7: pool_giv was not", spot) is not None
            for spot in report.summary["blind_spots"]] == [True, True]


@pytest.mark.parametrize("text,message", [
    ("alloc take size", ":1: this function belongs to no pool"), ("pool a\n", ":1: expected `pool NAME MODULE`"),
    ("pool a b\n\nmalloc take size", ":3: `malloc` is no kind of line"), ("pool a b\nalloc take", ":2: `alloc` needs to know which argument is the size"),
    ("pool a b\nfree give ptr", ":2: `ptr` is no kind of argument"), ("pool a b\nalloc a::take(int) size", ":2: expected a symbol as `nm` prints it"),
    ("pool a b\nalloc take _ _ _ _ _ _ size", ":2: only the first 6"), ("pool a b\nfree give result", ":2: `free` takes no result"),
    ("# nothing\n", "declares no function")])
def test_a_mistake_in_a_declaration_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "pool.txt").write_text(text)
    result = tool("run", "--allocator", tmp_path / "pool.txt", "--", "touch", tmp_path / "ran")
    assert result.returncode == 125 and message in result.stderr and not (tmp_path / "ran").exists()
