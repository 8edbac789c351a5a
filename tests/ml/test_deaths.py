"""A process that has imported PyTorch dies. The first three lines of the report have the cause and the user's line."""

import subprocess
from pathlib import Path

import pytest

from harness import ROOT, compile_program

ENVIRONMENT = ROOT / "build/deps/torch"
TORCH = ENVIRONMENT / "bin/python"
PROGRAM = Path(__file__).with_name("die_in_torch.py")
EXTENSION = Path(__file__).with_name("dying_extension.cc")


def line_with(path, comment):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1) if line.endswith(f" {comment}"))


def own_lines(stack):
    return [frame["line"] for frame in stack if frame.get("file") == str(PROGRAM)]


def first_lines(report):
    return "\n".join(report.text[report.text.index("heapwarden: ERROR"):].splitlines()[:3])


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extension")
    includes = subprocess.check_output([TORCH, "-m", "pybind11", "--includes"], text=True).split()
    subprocess.run(["g++", "-O1", "-g", "-shared", "-fPIC", *includes, "-I/usr/include/eigen3", EXTENSION,
                    "-o", directory / "dying_extension.so"], check=True)
    return {"PYTHONPATH": directory}


def test_an_exception_escapes_from_an_extensions_thread(lab, extension):
    report = lab.trace("run", [TORCH, PROGRAM, "thread"], ["--light"], extension)
    assert report.only("abort")["exception_type"] == "pybind11::error_already_set"
    assert "KeyError" in first_lines(report) and "shard-3" in first_lines(report)
    assert f"at dying_extension.cc:{line_with(EXTENSION, 'calls back')} in prefetch" in first_lines(report)


def test_an_assertion_of_eigens(lab, extension):
    report = lab.trace("run", [TORCH, PROGRAM, "assertion"], ["--light"], extension)
    assert own_lines(report.only("abort")["stack"])[0] == line_with(PROGRAM, "projects")
    assert "invalid matrix product" in first_lines(report)
    assert f"at dying_extension.cc:{line_with(EXTENSION, 'multiplies')} in project" in first_lines(report)


def test_a_second_openmp_beside_pytorchs(lab):
    compile_program(lab.directory / "libsecond.so", "openmp_user.c", "-shared -fPIC -fopenmp -DNAME=second", "clang")
    report = lab.trace("run", [TORCH, PROGRAM, "openmp"], ["--light"])
    finding = report.only("abort")
    assert "second OpenMP runtime, libomp.so.5 (needed by libsecond.so), beside libomp.so" in first_lines(report)
    assert "at openmp_user.c:" in first_lines(report)
    assert own_lines(finding["load_stack"])[0] == line_with(PROGRAM, "starts the second")
    assert own_lines(finding["other_load_stack"]) == [line_with(PROGRAM, "imports torch")]


def test_a_fault_beside_a_large_heap_has_its_own_lines(lab):
    finding = lab.trace("run", [TORCH, PROGRAM, "fault"], ["--light"]).only("crash")
    assert own_lines(finding["stack"]) == [line_with(PROGRAM, "faults"), line_with(PROGRAM, "chooses")]
