"""The programs in tests/cases: failures reported against real projects, and correct look-alikes."""

import json
import os
import shutil
import subprocess

import pytest

from harness import FLAGS, TESTS, Report, passes_through, replay, tool
from sharing import built_once

# Recent gperftools aborts with an illegal instruction.
STATUS = {"ok": [0], "abort": [134, 132], "segv": [139]}
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(TESTS.glob("cases/*/case.json"))}
# What a kernel that cannot pause a thread must say in place of the findings.
EXCUSES = {("grow-extension-leaks-argument", "run"): "lost blocks", ("grow-extension-leaks-argument", "attach"): "lost blocks",
           ("grow-threads-never-joined", "run"): "lost blocks", ("grow-threads-never-joined", "attach"): "lost blocks",
           ("grow-extension-keeps-reference", "run"): "lost blocks", ("device-out-of-memory", "run"): "a moment after it was loaded",
           ("uaf-write-unnoticed", "attach"): "--guard", ("uaf-ctypes-callback-collected", "run"): "no Python lines",
           ("uaf-borrowed-reference-dropped", "run"): "cannot pause", ("uaf-borrowed-reference-dropped", "attach"): "cannot pause"}
# These are over before a tracer that has to wait for a processor has set its probes or learnt their stacks.
BRIEF_GROWTH = {"grow-temporary-touches-first", "grow-cgo-string-not-freed"}


def matches(finding, key, wanted):
    if key.endswith("stack"):
        return passes_through(finding.get(key, []), *wanted)
    if key in ("blocked", "related"):
        return all(any(passes_through(thread["stack"], *names) for thread in finding.get(key, [])) for names in wanted)
    if key == "says":
        sentences = [finding.get(field, "") for field in ("message", "evidence", "hint")] + finding.get("chain", [])
        return all(words in " ".join(sentences) for words in wanted)
    return finding.get(key) == wanted


def without_count(findings):
    return [{key: value for key, value in finding.items() if key != "count"} for finding in findings]


def compile_case(name, directory):
    shutil.copytree(TESTS / "cases" / name, directory, dirs_exist_ok=True)
    for command in CASES[name].get("build", []):
        subprocess.run(command, shell=True, cwd=directory, check=True, env={**os.environ, "CC": f"gcc {FLAGS}", "CXX": f"g++ {FLAGS}"})


def build_case(name, directory):
    """Gives the directory its own copy of the case's sources and programs."""
    if "BUILT_CASES" in os.environ:
        # An emulated machine would take too long to compile.
        built = f"{os.environ['BUILT_CASES']}/{name}"
    else:
        # PATH chooses between the native compiler and the one for arm64.
        built = built_once(("case", name, os.environ["PATH"]), lambda shared: compile_case(name, shared))
    shutil.copytree(built, directory, dirs_exist_ok=True)


@pytest.mark.parametrize("name,how", [pytest.param(name, how, marks=[pytest.mark.alone] * (name in BRIEF_GROWTH))
                                      for name, case in CASES.items() for how in case["start"]])
def test_case_live_and_replayed(lab, name, how):
    build_case(name, lab.directory)
    check_case(lab, name, how)


def check_holder(report, wanted):
    holder = report.of_type("holder")[0]
    assert all(name in holder["path"] for name in wanted["path"]), holder
    assert holder["bytes"] == pytest.approx(wanted.get("bytes", holder["bytes"]), rel=0.1)


def check_snapshot(lab, case, options):
    """`memory` comes only after the program has grown."""
    settings = [f"{name}={value}" for name, value in case.get("env", {}).items()]
    target = lab.start_ready(*lab.enter, "env", *settings, *case["run"])
    target.send_line()
    target.await_text(target.out, "done")
    report = Report(tool("memory", "--json", "-", *options, target.pid).stdout)
    memory, = report.of_type("memory")
    assert memory["cause"] == case["memory"].get("cause", memory["cause"])
    return report


def check_growth(lab, case, options):
    target, tracer = lab.begin("memory", case["run"], [*options, "--duration", "100"], case.get("env"))
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 0
    report, wanted = tracer.report(), case["memory"]
    growth = max(report.of_type("growth"), key=lambda record: record["bytes"])
    memory, = (record for record in report.of_type("memory") if record["pid"] == growth["pid"])
    assert passes_through(growth["stack"], *wanted["growth"]) and memory["cause"] == wanted["cause"]
    assert all(memory["parts"][part] >= size for part, size in wanted.get("at_least", {}).items())
    return report


def check_case(lab, name, how, more_options=()):
    case = {**CASES[name], **CASES[name].get(f"on_{how}", {})}
    recording = lab.directory / "trace.hw"
    options = ["--record", recording, *case.get("options", []), *more_options]
    if how == "memory":
        report = check_growth(lab, case, options)
    elif how == "snapshot":
        report = check_snapshot(lab, case, options)
    elif case["native"] == "hang":
        report = lab.trace_hang(how, case["run"], case["expect"][-1]["kind"], options, case.get("env"))
    else:
        report = lab.trace(how, case["run"], options, case.get("env"), last_line="memory" in case["start"])
        assert report.status in STATUS[case["native"]] + STATUS.get(case.get("sometimes"), [])
        has_gap = all(any(words in text for text in report.summary["blind_spots"]) for words in ("cannot pause", "without probes"))
        least_events = 0 if "--light" in options else case.get("min_events", 1)
        assert report.summary["events"] >= (min(1, least_events) if has_gap else least_events)

    if how in ("memory", "snapshot") and "holder" in case["memory"]:
        check_holder(report, case["memory"]["holder"])
    excuse = EXCUSES.get((name, how))
    is_excused = excuse and any(excuse in text and "this kernel" in text for text in report.summary["blind_spots"])
    for expected in case["expect"]:
        assert is_excused or any(all(matches(finding, *item) for item in expected.items()) for finding in report.findings), report.text
    for unwanted in case.get("forbid", []):
        assert not any(all(matches(finding, *item) for item in unwanted.items()) for finding in report.findings)
    assert set(report.kinds) <= {expected.get("kind") for expected in case["expect"]} | set(case.get("allow", []))
    assert report.summary["lost"] == 0

    for path in lab.directory.iterdir():
        if path.is_file() and os.access(path, os.X_OK):
            path.unlink()
    replayed = replay(recording)
    assert without_count(replayed.findings) == without_count(report.findings)
    assert replayed.summary == report.summary
    if how in ("memory", "snapshot"):
        for record_type in ("holder", "memory", "growth"):
            assert replayed.of_type(record_type) == report.of_type(record_type)
