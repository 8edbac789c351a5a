"""What a release promises apart from its packages: one version, a workflow and SARIF that GitHub takes, and the way to root."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from harness import AS_NOBODY, PATIENCE, PYTHON, ROOT, TOOL, from_conda, tool

VERSION = (ROOT / "VERSION").read_text().strip()


def test_the_version_stands_in_one_file():
    assert tool("--version").stdout == f"heapwarden {VERSION}\n"
    places = ["Makefile", "README.md", "pyproject.toml", "setup.py", ".github", "deploy", "docs", "python", "scripts", "src"]
    assert subprocess.run(["grep", "-rIlwF", VERSION, *places], cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout == ""


def test_the_workflows_pass_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    assert "run: scripts/test\n" in "".join(workflow.read_text() for workflow in workflows)
    subprocess.run([from_conda("actionlint") / "bin/actionlint", *workflows], check=True)


def test_a_result_without_a_stack_has_a_physical_location(lab):
    """Small Python objects have no line, and a leak has no process."""
    script = "import ctypes\nfor _ in range(5000): ctypes.pythonapi.Py_IncRef(ctypes.py_object(set()))"
    report = lab.trace("run", [PYTHON, "-c", script], ["--leaks=unreachable", "--sarif", "out.sarif"])
    assert [] in [finding["stack"] for finding in report.findings]
    log = (lab.directory / "out.sarif").read_text()
    subprocess.run([ROOT / "build/deps/read-sarif"], input=log, text=True, check=True)
    files = [result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for result in json.loads(log)["runs"][0]["results"]]
    assert len(files) == len(report.findings) and f"file://{PYTHON}" in files


@pytest.fixture
def as_nobody(open_directory):
    """Runs a heapwarden that only PATH leads to, beside a `python` that is a link, as in a virtual environment."""
    directory = open_directory / "my env"
    directory.mkdir(0o755)
    shutil.copy(TOOL, directory / "heapwarden")
    (directory / "python").symlink_to(PYTHON)

    def run(*arguments):
        return subprocess.run([*AS_NOBODY, "heapwarden", *arguments], env={"PATH": f"{directory}:/usr/bin:/bin"}, cwd="/",
                              capture_output=True, text=True, timeout=PATIENCE)

    run.directory = directory
    return run


def suggested(result):
    return shlex.split(result.stderr.splitlines()[-1].removeprefix("heapwarden: to run it as root: "))


def test_run_without_root_prints_the_command(as_nobody):
    arguments = ["-c", "print('$HOME; python')", "python", ""]
    result = as_nobody("run", "--own", "python", "python", *arguments)
    assert result.returncode == 125 and result.stdout == ""
    assert suggested(result) == ["sudo", f"{as_nobody.directory}/heapwarden", "run", "--own", "python", f"{as_nobody.directory}/python", *arguments]


@pytest.mark.parametrize("command", ["attach", "inspect", "memory", "memory --duration 1"])
def test_anothers_process_without_root_prints_the_command(lab, as_nobody, command):
    arguments = [*command.split(), str(lab.start("sleep", "600").pid)]
    result = as_nobody(*arguments)
    assert result.returncode == 2 and suggested(result) == ["sudo", f"{as_nobody.directory}/heapwarden", *arguments]


def test_the_agent_without_root_prints_the_command(as_nobody, new_cgroup):
    cgroup = new_cgroup()[0]
    os.chmod(cgroup, 0o755)
    assert suggested(as_nobody("watch", "--cgroup", cgroup))[:3] == ["sudo", f"{as_nobody.directory}/heapwarden", "watch"]


@pytest.mark.parametrize("command", ["inspect 4194305", "memory 4194305", "report missing.hw", "run missing", "run --nonsense"])
def test_sudo_is_not_suggested_where_it_would_not_help(as_nobody, command):
    result = as_nobody(*command.split())
    assert result.returncode != 0 and "sudo" not in result.stderr
