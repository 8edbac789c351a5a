"""Checks device memory and the fork findings against real PyTorch. It builds nothing, and needs only Python.

Usage, as root on a host whose GPU is otherwise idle: check.py HEAPWARDEN PYTHON [CHECK...]
HEAPWARDEN is best the static program, and PYTHON is one that has PyTorch for CUDA.
"""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

JOBS = Path(__file__).resolve().with_name("jobs.py")


class Run:
    """One job of jobs.py under `heapwarden run`. `launcher` is the command that starts its Python."""

    def __init__(self, tool, launcher, directory, job, options=("--light",)):
        self.tool, self.recording = tool, directory / f"{job}.hw"
        report = directory / f"{job}.jsonl"
        result = subprocess.run([tool, "run", *options, "--json", report, "--record", self.recording, "--", *launcher, JOBS, job],
                                capture_output=True, text=True, stdin=subprocess.DEVNULL)
        print(result.stderr, file=sys.stderr)
        self.stdout = result.stdout
        self.records = [json.loads(line) for line in report.read_text().splitlines()]
        assert self.records[-1]["lost"] == 0

    def of_type(self, name):
        return [record for record in self.records if record["type"] == name]

    def only(self, kind):
        assert [finding["kind"] for finding in self.of_type("finding")] == [kind]
        return self.of_type("finding")[0]

    def export(self, name):
        result = subprocess.run([self.tool, "export", "--format", name, "-o", "-", self.recording], stdout=subprocess.PIPE)
        assert result.returncode == min(self.records[-1]["errors"], 1)
        return result.stdout


def mark_of(stack):
    """The mark on the innermost line of jobs.py in a stack, or else that line's function."""
    frame = next(frame for frame in stack if frame.get("file") == str(JOBS))
    code, _, mark = JOBS.read_text().splitlines()[frame["line"] - 1].partition("  # ")
    return mark or frame["function"]


def occur_in_order(wanted, points):
    remaining = iter(points)
    changes = [value for index, value in enumerate(wanted) if not index or value != wanted[index - 1]]
    return all(value in remaining for value in changes)


def check_totals(run_job):
    run = run_job("totals")
    allocated, reserved, peak = zip(*map(json.loads, run.stdout.splitlines()))
    counters = [event for event in json.loads(run.export("chrome"))["traceEvents"] if event["ph"] == "C"]
    for name, wanted in ("cuda:0 allocated", allocated), ("cuda:0 reserved", reserved):
        points = [event["args"]["bytes"] for event in counters if event["name"] == name]
        assert occur_in_order(wanted, points), (name, wanted, points)
    device, = run.of_type("device")
    assert (device["device"], device["allocated"], device["reserved"], device["peak"]) == ("cuda:0", allocated[-1], reserved[-1], peak[-1])
    assert sum(record["bytes"] for record in run.of_type("growth") if "device" in record and "outside" not in record) == allocated[-1]
    assert mark_of(device["lines"][0]["stack"]) == "kept"
    # That line lies 27 frames away from its tensor, as it would above a language model that is installed.
    assert "deep" in [mark_of(line["stack"]) for line in device["lines"]]
    assert not run.of_type("finding")
    return run


def refusal_in(run, cause, severity="error"):
    finding = run.only("device-out-of-memory")
    assert (finding["device"], finding["cause"], finding["severity"]) == ("cuda:0", cause, severity), finding["message"]
    assert sum(line["bytes"] for line in finding["lines"]) <= finding["allocated"]
    return finding


def check_growth(run_job):
    run = run_job("growth")
    finding = refusal_in(run, "growth")
    assert mark_of(finding["alloc_stack"]) == "weights"
    assert [mark_of(line["stack"]) for line in finding["lines"] if line["grown"]] == ["leak"]
    assert "history" in finding["holder"]
    return run


def check_large_step(run_job):
    for job in "large_first_step", "large_later_step":
        finding = refusal_in(run_job(job), "large-step")
        assert mark_of(finding["stack"]) == mark_of(finding["alloc_stack"]) == "layer"


def check_fragmentation(run_job):
    finding = refusal_in(run_job("fragmentation"), "fragmentation")
    assert (mark_of(finding["stack"]), mark_of(finding["alloc_stack"])) == ("whole", "pieces")


def check_caught_refusals(run_job):
    run = run_job("batch_size_search")
    refusal_in(run, "large-step", "warning")
    assert [entry["count"] for entry in run.records[-1]["counts"]] == [3]


def check_cuda_after_fork(run_job):
    assert mark_of(run_job("cuda_after_fork").only("cuda-after-fork")["fork_stack"]) == "fork"


def check_fork_without_cuda(run_job):
    run = run_job("fork_without_cuda")
    assert run.stdout == "28\n" and run.records[-1]["errors"] == 0


CHECKS = {name.replace("check_", ""): function for name, function in globals().items() if name.startswith("check_")}


def find_problem(tool, python, names):
    if not os.access(tool, os.X_OK):
        return f"{tool} is no program; run `make static` on any machine, and copy the result here"
    if set(names) - set(CHECKS):
        return f"the checks are {', '.join(CHECKS)}"
    if subprocess.run([python, "-c", "import torch; assert torch.cuda.is_available()"], capture_output=True).returncode:
        return f"{python} has no PyTorch, or that finds no GPU; name another with GPU_PYTHON="
    return None


def main(tool, python, *names):
    problem = find_problem(tool, python, names)
    if problem:
        sys.exit(f"check.py: {problem}")
    # Otherwise heapwarden would write as the user who called sudo, and that user cannot enter the directory.
    os.environ.pop("SUDO_UID", None)
    failures = 0
    with tempfile.TemporaryDirectory() as directory:
        for name in names or CHECKS:
            try:
                CHECKS[name](lambda job: Run(os.path.abspath(tool), [python], Path(directory), job))
                print(f"passed: {name}", flush=True)
            except Exception:
                traceback.print_exc()
                print(f"FAILED: {name}", flush=True)
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) >= 3 else __doc__)
