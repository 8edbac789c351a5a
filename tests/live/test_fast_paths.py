"""Probes on an allocator's fast path see just what probes on its entry and return do."""

import json

import pytest

from harness import passes_through, tool

WITH_FAST_PATH = {"glibc": "", "glibc-static": "-static", "jemalloc": "-ljemalloc", "mimalloc": "-lmimalloc"}


@pytest.fixture(autouse=True)
def even_where_traps_are_dear(monkeypatch):
    monkeypatch.setenv("HEAPWARDEN_WITH", "cheap traps")


def own_calls(lab, program, scenario):
    """Each allocation and free below the scenario: what it was, its size and its callers."""
    recording = lab.directory / "trace.hw"
    report = lab.trace("run", [program, scenario], ["--record", recording])
    assert (report.status, report.kinds, report.summary["blind_spots"]) == (0, [], [])
    records = [json.loads(line) for line in tool("export", "--format", "jsonl", "-o", "-", recording).stdout.splitlines()]
    stacks = {record["id"]: record["frames"] for record in records if record["type"] == "stack"}
    return [(record["type"], record.get("size"), [frame["offset"] for frame in stacks[record["stack"]] if not frame.get("inlined")][1:])
            for record in records if record["type"] in ("alloc", "free") and passes_through(stacks[record["stack"]], "down_every_path")]


@pytest.mark.parametrize("scenario", ["every_path", "every_path_in_a_thread"])
@pytest.mark.parametrize("allocator", WITH_FAST_PATH)
def test_same_events_either_way(lab, build, monkeypatch, allocator, scenario):
    program = build("busy.cc", WITH_FAST_PATH[allocator] + " -fno-omit-frame-pointer")
    fast = own_calls(lab, program, scenario)
    monkeypatch.setenv("HEAPWARDEN_WITHOUT", "cheap traps")
    assert len(fast) > 5000 and fast == own_calls(lab, program, scenario)


def test_a_call_that_was_taken_for_fatal_returns(lab, build):
    program = build("odd_allocator.c")
    assert lab.trace("run", [program, "even_sizes"]).summary["lost"] == 0
    report = lab.trace("run", [program, "odd_sizes"])
    assert (report.status, report.kinds, report.summary["lost"]) == (0, [], 5)
