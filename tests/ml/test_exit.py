"""A death while Python shuts down has its cause and the user's line in the first three lines of the report."""

from pathlib import Path

from test_deaths import TORCH, first_lines, line_with

PROGRAM = Path(__file__).with_name("exit_beside_torch.py")


def test_a_daemon_thread_in_pytorch(lab):
    # Whether the thread is inside PyTorch at that moment is a race, which it nearly always loses.
    report = lab.trace("run", [TORCH, PROGRAM], ["--light", "--repeat", "10"])
    assert "daemon threads" in report.only("abort")["hint"]
    assert "ERROR: abort: while Python shuts down, keep_warm" in first_lines(report)
    assert f"at exit_beside_torch.py:{line_with(PROGRAM, 'multiplies')} in keep_warm" in first_lines(report)
