"""The gate for leaks on every Python: a correct suite passes, and a missing Py_DECREF does not."""

import shutil

import pytest

from harness import TESTS, from_conda

GATE = ["--leaks=unreachable", "--error-exitcode", "1"]
LOST = 1500

pytestmark = [pytest.mark.parametrize("minor", range(9, 16)), pytest.mark.parametrize("allocator", ["pymalloc", "malloc"])]


def test_a_correct_suite_has_no_error(lab, minor, allocator):
    shutil.copy(TESTS / "programs/correct_suite.py", lab.directory / "test_correct.py")
    argv = [from_conda(f"suite3.{minor}") / "bin/python", "-m", "pytest", "-q", "test_correct.py"]
    assert lab.start(*argv).wait() == 0  # compiling the modules under the probes would take long
    report = lab.trace("run", argv, GATE, {"PYTHONMALLOC": allocator})
    assert (report.status, report.findings) == (0, [])
    assert not any("not searched" in spot for spot in report.summary["blind_spots"])


def test_lost_objects_are_errors(lab, minor, allocator):
    argv = [from_conda(f"suite3.{minor}") / "bin/python", "-S", TESTS / "programs/losing_objects.py", LOST]
    report = lab.trace("run", argv, GATE, {"PYTHONMALLOC": allocator}, last_line=True)
    assert report.status == 1 and {finding["object_type"] for finding in report.findings} == {"dict", "Row", "bytes"}
