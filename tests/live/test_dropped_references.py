"""An extension drops a reference too often, and later objects get the address."""

import shutil
import subprocess

import pytest

from harness import PYTHON, TESTS, from_conda, passes_through, shared_program

VERSIONS = ["3.9", "3.11", "3.12", "3.13", "3.15"]
DROPS = {"item": "make_guilty", "value": "make_guilty", "attribute": "make_guilty", "stolen": "drop_stolen"}


def command_for(lab, version):
    python = PYTHON if version == "system" else from_conda(f"python{version}") / "bin/python"
    headers = subprocess.check_output([python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"], text=True).strip()
    shutil.copy(shared_program("dropping_references.c", f"-shared -fPIC -I{headers}"), lab.directory / "dropping.so")
    return [python, "-S", shutil.copy(TESTS / "programs/dropping_references.py", lab.directory)]


def trace(lab, version, mistake, how="run"):
    return lab.trace(how, [*command_for(lab, version), mistake], env={"PYTHONMALLOC": "malloc"})


def check_drop(report, mistake):
    finding = report.only("use-after-free")
    assert passes_through(finding["alloc_stack"], DROPS[mistake], mistake), report.text
    assert passes_through(finding["free_stack"], f"drop_{mistake}", mistake)
    assert f"after drop_{mistake} freed it" in finding["message"] and "Py_DECREF" in finding["hint"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_dropped_object_is_named_on_each_version(lab, version):
    """Where an instance has its attributes differs most between versions."""
    check_drop(trace(lab, version, "attribute"), "attribute")


@pytest.mark.parametrize("mistake,how", [("item", "run"), ("value", "attach"), ("stolen", "run")])
def test_the_dropped_object_is_named(lab, mistake, how):
    check_drop(trace(lab, "system", mistake, how), mistake)


@pytest.mark.parametrize("mistake", ["borrowed", "borrowed_after_a_correct_free", "borrowed_before_correct_frees"])
def test_no_block_is_named_without_a_drop(lab, mistake):
    finding = trace(lab, "system", mistake).only("use-after-free")
    assert not finding.get("alloc_stack") and not finding.get("free_stack") and "Py_DECREF" in finding["hint"]


def test_a_drop_without_a_holder_is_only_a_lead(lab):
    finding = trace(lab, "system", "released").only("use-after-free")
    assert not finding.get("alloc_stack") and passes_through(finding["other_alloc_stack"], "make_guilty_box")


@pytest.mark.parametrize("mistake", ["unrelated", "none"])
def test_another_crash_stays_a_crash(lab, mistake):
    assert trace(lab, "system", mistake).kinds == ["crash"]
