"""Lost Python objects, and what an interpreter leaves that is no leak."""

import pytest

from harness import PYTHON, TESTS, from_conda, functions, replay

GATE = ["--leaks=unreachable"]
LOSING = TESTS / "programs/losing_objects.py"
LOST = 1500


def counts_by_type(report):
    counts = {}
    for finding in report.findings:
        counts[finding["object_type"]] = counts.get(finding["object_type"], 0) + finding["blocks"]
    return counts


def assert_finds_each_type(report):
    """A stale pointer may hide a few, and the first take the memory of earlier objects."""
    counts = counts_by_type(report)
    assert set(counts) == {"dict", "Row", "bytes"} and all(LOST * 0.7 <= count <= LOST + 20 for count in counts.values()), counts
    assert all(finding["severity"] == "error" and "Py_DECREF" in finding["hint"] for finding in report.findings)


def test_objects_in_pools_are_known_by_their_type(lab):
    recording, baseline = lab.directory / "trace.hw", lab.directory / "known.txt"
    report = lab.trace("run", [from_conda("python3.14") / "bin/python", "-S", LOSING, LOST], [*GATE, "--record", recording], last_line=True)
    assert_finds_each_type(report)
    assert replay("--write-suppressions", baseline, recording).findings == report.findings
    assert "leak:=dict objects\n" in baseline.read_text()


def test_with_malloc_they_have_their_lines_and_garbage_is_no_leak(lab):
    target, tracer = lab.begin("attach", [PYTHON, "-S", LOSING, LOST], GATE, {"PYTHONMALLOC": "malloc"})
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 1
    assert_finds_each_type(tracer.report())
    makers = {"dict": "lose_dicts", "Row": "lose_rows", "bytes": "lose_bytes"}
    assert all(makers[finding["object_type"]] in functions(finding["stack"]) for finding in tracer.report().findings)


@pytest.mark.parametrize("version", ["3.12"])
def test_a_few_are_no_error_and_get_no_all_clear(lab, version):
    report = lab.trace("run", [from_conda(f"python{version}") / "bin/python", "-S", LOSING, 20], GATE, {"PYTHONMALLOC": "malloc"}, last_line=True)
    assert not report.findings and any("too few of one sort" in spot for spot in report.summary["blind_spots"])
