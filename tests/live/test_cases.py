"""The programs in tests/cases: failures reported against real projects, and correct look-alikes."""

import json
import os
import shutil
import subprocess

import pytest

from harness import FLAGS, TESTS, passes_through, replay

# Recent gperftools aborts with an illegal instruction.
STATUS = {"ok": [0], "abort": [134, 132], "segv": [139]}
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(TESTS.glob("cases/*/case.json"))}


def matches(finding, key, wanted):
    if key.endswith("stack"):
        return passes_through(finding[key], *wanted)
    if key == "blocked":
        return all(any(passes_through(thread["stack"], *names) for thread in finding[key]) for names in wanted)
    return finding.get(key) == wanted


def without_count(findings):
    return [{key: value for key, value in finding.items() if key != "count"} for finding in findings]


def build_case(name, directory):
    shutil.copytree(TESTS / "cases" / name, directory, dirs_exist_ok=True)
    for command in CASES[name].get("build", []):
        subprocess.run(command, shell=True, cwd=directory, check=True, env={**os.environ, "CC": f"gcc {FLAGS}", "CXX": f"g++ {FLAGS}"})


@pytest.mark.parametrize("name,how", [(name, how) for name, case in CASES.items() for how in case["start"]])
def test_case_live_and_replayed(lab, name, how):
    build_case(name, lab.directory)
    check_case(lab, name, how)


def check_case(lab, name, how):
    case = {**CASES[name], **CASES[name].get(f"on_{how}", {})}
    recording = lab.directory / "trace.hw"
    options = ["--record", recording, *case.get("options", [])]
    if case["native"] == "hang":
        report = lab.trace_hang(how, case["run"], case["expect"][-1]["kind"], options, case.get("env"))
    else:
        report = lab.trace(how, case["run"], options, case.get("env"))
        assert report.status in STATUS[case["native"]]
        assert report.summary["events"] >= case.get("min_events", 1)

    for expected in case["expect"]:
        assert any(all(matches(finding, *item) for item in expected.items()) for finding in report.findings), report.text
    assert set(report.kinds) <= {expected.get("kind") for expected in case["expect"]} | set(case.get("allow", []))
    assert report.summary["lost"] == 0

    for path in lab.directory.iterdir():
        if os.access(path, os.X_OK):
            path.unlink()
    replayed = replay(recording)
    assert without_count(replayed.findings) == without_count(report.findings)
    assert replayed.summary == report.summary
