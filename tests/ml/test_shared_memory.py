"""Shared memory that a real DataLoader's batches fill."""

import pytest

from harness import TESTS, from_conda

SCRIPT = TESTS / "ml/keep_batches.py"
FIRST_SCREEN = 24


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_kept_batches_are_shared_memory_from_the_loop(lab, strategy):
    target, tracer = lab.begin("memory", [from_conda("torch") / "bin/python", SCRIPT, strategy], ["--duration", "10m"])
    target.await_text(target.out, "done")
    tracer.interrupt()
    target.send_line()
    target.wait()
    memory = next(record for record in tracer.report().of_type("memory") if record["pid"] == target.pid)
    assert memory["cause"] == "shared" and sum(group["grown"] for group in memory["shared_files"]) == pytest.approx(100 << 20, rel=0.02)
    line = next(number for number, text in enumerate(SCRIPT.read_text().splitlines(), 1) if text.endswith("the cause"))
    assert any(f"keep_batches.py:{line} " in text for text in tracer.out.read_text().splitlines()[:FIRST_SCREEN])
