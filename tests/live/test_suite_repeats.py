"""Which failures repeats.py lets pass."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON
from repeats import MOST_RARE_FAILURES

HEADER = """
import itertools, json, pytest
from harness import Report
counter = itertools.count()
def is_first(): return next(counter) == 0
def growth(function): Report(json.dumps({"type": "growth", "bytes": 1 << 30, "origin": {"function": function}}) + "\\n")
def report(*functions):
    findings = [{"type": "finding", "kind": "double-free", "severity": "error", "origin": {"function": name}} for name in functions]
    return Report("".join(json.dumps(record) + "\\n" for record in [*findings, {"type": "summary"}]))
"""
FAILS_ONCE = "def test_it(): report('guilty'); assert not is_first(), 'the words of the failure'"
STANDING = {
    "strict": "@pytest.mark.strict\n" + FAILS_ONCE,
    "frequent": "def test_it(): assert next(counter) == 1",
    "skipped later": "def test_it(): assert not is_first(); pytest.skip()",
    "false error": "def test_it(): assert not (report('innocent') if is_first() else report()).kinds",
    "missed error": "def test_it(): assert (report() if is_first() else report('guilty')).kinds",
    "wrong function": "def test_it(): first = is_first(); report('innocent' if first else 'guilty'); assert not first",
    "wrong growth": "def test_it(): first = is_first(); growth('innocent' if first else 'guilty'); assert not first",
    "crash": "def test_it(lab): assert lab.start('sh', '-c', 'kill -SEGV $$' if is_first() else 'true').wait() == 0",
    "too many": f"@pytest.mark.parametrize('n', range({MOST_RARE_FAILURES + 1}))\ndef test_it(n, seen=set()): assert n in seen or seen.add(n)",
}


def run_suite(directory, source, confirm="1", *options):
    (directory / "test_it.py").write_text(HEADER + source)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), "CONFIRM_FAILURES": confirm, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run([PYTHON, "-B", "-m", "pytest", "-p", "conftest", f"--basetemp={directory}/tmp", *options], cwd=directory,
                          env=environment, capture_output=True, text=True)


def test_a_rare_failure_is_printed_and_passes_only_on_request(tmp_path):
    result = run_suite(tmp_path, FAILS_ONCE, "1", "-p", "xdist.plugin", "-n", "1")
    assert result.returncode == 0 and "the words of the failure" in result.stdout and "failed once, then passed" in result.stdout
    assert run_suite(tmp_path, FAILS_ONCE, "").returncode == 1


@pytest.mark.parametrize("name", STANDING)
def test_other_failures_stand(tmp_path, name):
    result = run_suite(tmp_path, STANDING[name])
    expected = "rare failures, where" if name == "too many" else "1 failed"
    assert result.returncode == 1 and expected in result.stdout and "NameError" not in result.stdout
