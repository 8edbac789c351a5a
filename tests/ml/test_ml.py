"""PyTorch and TensorFlow from conda-forge. `make test-ml` runs these."""

import collections
import gzip
import re
import subprocess
from pathlib import Path

import pytest

import harness
from harness import ROOT, TOOL, passes_through

HERE = Path(__file__).resolve().parent
TORCH, TENSORFLOW, OPENBLAS = (ROOT / f"build/deps/{name}/bin/python" for name in ("torch", "tensorflow", "openblas"))
SAMPLE, MAPPING, LOCATION, STRING = 2, 3, 4, 6
harness.PATIENCE = 600


def lines_in(stack, name="script.py"):
    return [frame["line"] for frame in stack if frame.get("file", "").endswith(name)]


def script(lab, text, python=TORCH):
    (lab.directory / "script.py").write_text(text)
    return [python, "script.py"]


def varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7f) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def fields(message):
    at = 0
    while at < len(message):
        tag, at = varint(message, at)
        value, at = varint(message, at)
        if tag & 7 == 2:
            value, at = message[at:at + value], at + value
        yield tag >> 3, value


def numbers(packed):
    at = 0
    while at < len(packed):
        value, at = varint(packed, at)
        yield value


def share_of_whole_stacks(recording):
    """Of the allocations, those whose stack reaches a thread's start in libc or the loader, or the depth limit.

    Read from the pprof export, which is the most compact. It leaves out up to three frames of malloc and new.
    """
    profile = collections.defaultdict(list)
    for field, value in fields(gzip.decompress(subprocess.run([TOOL, "export", "--format", "pprof", "-o", "-", recording], capture_output=True).stdout)):
        profile[field].append(dict(fields(value)) if field in (SAMPLE, MAPPING, LOCATION) else value)
    starters = {mapping[1] for mapping in profile[MAPPING] if re.search(rb"/(libc\.so|ld-linux)", profile[STRING][mapping[5]])}
    module_of = {location[1]: location.get(2) for location in profile[LOCATION]}
    whole = total = 0
    for sample in profile[SAMPLE]:
        native, count = [module_of[location] for location in numbers(sample[1]) if module_of[location]], next(numbers(sample[2]))
        whole += count if len(native) >= 61 or starters.intersection(native[-2:]) else 0
        total += count
    print(f"{whole} of {total} stacks are whole")
    return whole / total


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("argv", [[TORCH, HERE / "train_torch.py"], [TENSORFLOW, HERE / "train_tensorflow.py"]], ids=["torch", "tensorflow"])
def test_training(lab, argv, how):
    untraced = subprocess.run(argv, input="\n", capture_output=True, text=True, check=True).stdout
    report = lab.trace(how, argv, ["--record", "trace.hw"])
    assert (report.status, report.stdout) == (0, untraced)
    assert report.summary["errors"] == report.summary["lost"] == 0, report.text
    assert share_of_whole_stacks(lab.directory / "trace.hw") >= 0.99


def test_tcmalloc_before_torch(lab):
    library = TORCH.parent.parent / "lib/libtcmalloc.so.4"
    finding = lab.trace("run", script(lab, f"import ctypes\nctypes.CDLL('{library}')\nimport torch\n")).findings[0]
    assert finding["kind"] == "allocator-mismatch" and lines_in(finding["load_stack"]) == [2]
    assert any(frame.get("language") == "python" for frame in finding["stack"])


def test_matmul_in_a_forked_pool(lab):
    argv = script(lab, """import multiprocessing, numpy
def multiply(_):
    return (numpy.ones((600, 600)) @ numpy.ones((600, 600))).sum()
multiply(0)
multiprocessing.get_context("fork").Pool(1).map(multiply, [0])
""", OPENBLAS)
    finding = next(finding for finding in lab.trace_hang("run", argv, "fork-crash").findings if finding["kind"] == "fork-crash")
    assert "omp" in finding["library"] and lines_in(finding["stack"])[0] == 3 and lines_in(finding["fork_stack"]) == [5]


def test_loader_worker_that_waits_for_gnu_openmp(lab):
    argv = script(lab, """import torch
def multiply(_):
    torch.set_num_threads(2)
    return (torch.ones(900, 900) @ torch.ones(900, 900) * 2).sum()
multiply(0)
list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=multiply))
""")
    report = lab.trace_hang("run", argv, "fork-deadlock", ["--hang-timeout", "2"], {"LD_PRELOAD": "/usr/lib/x86_64-linux-gnu/libgomp.so.1"})
    finding = next(finding for finding in report.findings if finding["kind"] == "fork-deadlock")
    assert lines_in(finding["blocked"][0]["stack"])[0] == 4 and lines_in(finding["stack"]) == [6]


def test_planted_double_free(lab):
    finding = lab.trace("attach", script(lab, """import ctypes, torch
print("ready", flush=True); input()
weights = torch.ones(1000)
ctypes.CDLL(None).free(ctypes.c_void_p(weights.data_ptr()))
del weights
""")).findings[0]
    assert finding["kind"] == "double-free" and passes_through(finding["alloc_stack"], "c10::alloc_cpu")
    assert [lines_in(finding[key]) for key in ("alloc_stack", "free_stack", "stack")] == [[3], [4], [5]]
