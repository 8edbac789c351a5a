"""run --repeat: running a command until it has an error, and then with what that error needs next."""

import os
import re
import signal

import pytest

from harness import passes_through, replay
from test_cases import CASES, build_case

# It says how it was started, and from the second time on it runs the program that follows.
FAILS_FROM_THE_SECOND_RUN = """
read -r line
echo "$line $(nice) $(ulimit -n) $(grep -E 'SigBlk|SigIgn' /proc/self/status | xargs)" >>runs
[ "$(wc -l <runs)" -lt 2 ] || exec "$@"
"""


def announced_runs(tracer):
    return re.findall(r"^heapwarden: (run \d+ of .*)", tracer.err.read_text(), re.MULTILINE)


def test_from_a_rare_crash_to_the_line_that_wrote(lab):
    build_case("heap-off-by-one-terminator", lab.directory)
    (lab.directory / "job.sh").write_text(FAILS_FROM_THE_SECOND_RUN)
    (lab.directory / "input").write_text("first\nsecond\n")
    tracer = lab.start_tool("run", "--light", "--repeat", "9", "--record", "trace.hw", "--",
                            "sh", "job.sh", *CASES["heap-off-by-one-terminator"]["run"],
                            prefix=["sh", "-c", 'ulimit -S -n 500; exec nice -n 1 "$@" <input', "sh"])
    assert tracer.wait() == 134
    runs = announced_runs(tracer)
    assert len(runs) == 4 and "with full tracing" in runs[2] and "with --guard" in runs[3]
    report = tracer.whole_report()
    assert len(report.of_type("summary")) == 1 and passes_through(report.findings[0]["write_stack"], "bookmark_path")
    assert replay(lab.directory / "trace.hw").findings == report.findings and not list(lab.directory.glob("trace.hw.*"))

    starts = (lab.directory / "runs").read_text().splitlines()
    assert starts == 4 * starts[:1] and starts[0].startswith(f"first {os.nice(0) + 1} 500 ")


def test_ctrl_c_ends_the_runs_of_a_command_that_handles_it(lab):
    tracer = lab.start_tool("run", "--light", "--repeat", "9", "--", "sh", "-c", "trap 'exit 0' INT; echo ready; read -r line")
    tracer.await_text(tracer.out, "ready")
    os.killpg(tracer.pid, signal.SIGINT)
    tracer.wait()
    assert announced_runs(tracer) == ["run 1 of 9"] and "standard input is a pipe" in tracer.err.read_text()
    assert tracer.whole_report().findings == []


@pytest.mark.skipif("ALL_CASES" not in os.environ, reason="`make test-modes` runs these")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if name.startswith(("heap-", "uaf-")) and "run" in case["start"]])
def test_three_runs_name_the_writer(lab, name):
    build_case(name, lab.directory)
    case = {**CASES[name], **CASES[name].get("on_run", {})}
    settings = [f"{key}={value}" for key, value in case.get("env", {}).items()]
    (lab.directory / "input").write_text("\n")
    tracer = lab.start_tool("run", "--repeat", "3", *case.get("options", []), "--", "env", *settings, *case["run"],
                            prefix=["sh", "-c", 'exec "$@" <input', "sh"])
    tracer.wait()
    finding = next(finding for finding in tracer.whole_report().findings if finding["severity"] == "error")
    assert "rerun" not in finding
    assert len(announced_runs(tracer)) == 1 or finding["write_stack"]
