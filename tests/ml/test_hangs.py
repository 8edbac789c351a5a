"""PyTorch jobs that hang, and one that only idles."""

import time
from pathlib import Path

from harness import ROOT, Report, tool

TORCH = ROOT / "build/deps/torch/bin/python"
PROGRAM = Path(__file__).with_name("hang_torch.py")
SCREEN_LINES = 24


def line_with(comment):
    return next(number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith(f"# {comment}"))


def own_line(stack):
    return next(frame["line"] for frame in stack if frame.get("file") == str(PROGRAM))


def inspect(lab, name, *options):
    target = lab.start_ready(TORCH, PROGRAM, name)
    time.sleep(2)
    return tool("inspect", "--hang-timeout", "1s", *options, target.pid).stdout


def assert_holder_is_named(finding):
    assert own_line(finding["blocked"][0]["stack"]) == line_with("waits in the worker")
    assert own_line(finding["owner_stack"]) == line_with("holds at the fork")
    assert "refresh_cache" in finding["message"]


def test_a_lock_held_at_the_fork_seen_late(lab):
    assert_holder_is_named(Report(inspect(lab, "lock_at_fork", "--json", "-")).only("fork-deadlock"))


def test_a_lock_held_at_the_fork_and_released_since(lab):
    report = lab.trace_hang("run", [TORCH, PROGRAM, "lock_at_fork"], "fork-deadlock", ["--hang-timeout", "4s"], {"REFRESH_SECONDS": "3"})
    assert_holder_is_named(report.only("fork-deadlock"))


def test_both_ranks_are_on_the_first_screen(lab):
    screen = "\n".join(inspect(lab, "skipped_collective").splitlines()[:SCREEN_LINES])
    assert all(f"hang_torch.py:{line_with(comment)}" in screen for comment in ("reduces alone", "has skipped it"))


def test_persistent_workers_are_no_hang(lab):
    target = lab.start_ready(TORCH, PROGRAM, "persistent_workers")
    tracer = lab.start_tool("attach", "--hang-timeout", "1s", "--duration", "4s", target.pid)
    assert (tracer.wait(), tracer.report().kinds) == (0, [])
    assert Report(tool("inspect", "--hang-timeout", "1s", "--json", "-", target.pid).stdout).kinds == []
