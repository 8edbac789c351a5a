"""The memory of devices, over stand-ins for CUDA and PyTorch. tests/ml has the same with the real frameworks."""

import json
import os
import pickle
import shutil
import signal
import subprocess

import pytest

from harness import PYTHON, ROOT, TESTS, TOOL, breakpoints_in, passes_through, replay, tool
from test_cases import build_case
from test_recordings import ask_perfetto

MIB = 1 << 20
JOB = [PYTHON, TESTS / "programs/device_user.py"]


@pytest.fixture
def stand_ins(lab, build):
    build_case("device-out-of-memory", lab.directory)
    for source, name in ("device_driver.c", "libcuda.so.1"), ("device_runtime.c", "libcudart.so.12"):
        shutil.copy(build(source, f"-shared -fPIC -Wl,-soname,{name}"), lab.directory / name)


def by_function(lines):
    """In MiB. Of the functions that only wrap a call, the caller stands in."""
    def name(line):
        functions = [frame["function"] for frame in line["stack"] if frame.get("language") == "python" and frame["function"] != "allocate"]
        return "before" if line.get("before_tracing") else functions[0]

    return {name(line): line["bytes"] // MIB for line in lines}


def devices_in(report):
    return {record["device"]: record for record in report.of_type("device")}


def check_pool(device, first_line):
    assert [device[key] // MIB for key in ("allocated", "reserved", "peak", "outside")] == [600, 1024, 900, 8]
    assert by_function(device["lines"]) == {first_line: 500, "keep_tensor": 100}
    assert by_function(device["peak_lines"]) == {first_line: 500, "spike": 300, "keep_tensor": 100}
    assert by_function(device["outside_lines"]) == {"workspace": 8}


def export(lab, name):
    return subprocess.check_output([TOOL, "export", "--format", name, "-o", "-", lab.directory / "trace.hw"])


def check_exports(lab):
    counters = [(event["name"], event["args"]["bytes"] // MIB) for event in json.loads(export(lab, "chrome"))["traceEvents"] if event["ph"] == "C"]
    assert {("cuda:0 allocated", 900), ("cuda:0 reserved", 1024), ("cuda:1 outside the framework", 52)} <= set(counters)

    (lab.directory / "profile").write_bytes(export(lab, "pprof"))
    tags = subprocess.check_output([ROOT / "build/deps/pprof", "-tags", "-sample_index=device_inuse_space", lab.directory / "profile"], text=True)
    assert "608" in tags and "cuda:0" in tags

    snapshot = pickle.loads(export(lab, "pytorch"))
    assert [(entry["action"], entry["size"] // MIB, entry["frames"][0]["name"]) for entry in snapshot["device_traces"][0]][1:] == [
        ("alloc", 100, "keep_tensor"), ("alloc", 300, "spike"), ("free_requested", 300, "spike"), ("free_completed", 300, "spike")]
    assert sum(segment["allocated_size"] for segment in snapshot["segments"]) == 600 * MIB


def test_devices_are_told_apart_in_a_full_trace_and_in_its_exports(lab, stand_ins):
    recording = lab.directory / "trace.hw"
    report = lab.trace("run", JOB, ["--record", recording, "--leaks"], last_line=True)
    devices = devices_in(report)
    check_pool(devices["cuda:0"], "<module>")
    assert devices["cuda:1"]["driver_only"] and devices["cuda:1"]["allocated"] == 52 * MIB
    assert "That is all that is known" in report.text
    # The end of one context has left the blocks of the others in the ledger.
    leaked = {finding["size"] for finding in report.findings if "cudaMalloc" in json.dumps(finding["stack"])}
    assert {8 * MIB, 20 * MIB} <= leaked and not any(finding["size"] == 64 * MIB for finding in report.findings)
    assert replay(recording).of_type("device") == report.of_type("device")
    check_exports(lab)
    assert "Device cuda:0" in tool("report", recording).stdout
    highest, at_peak = ask_perfetto(
        recording, "select json_array(max(value)) from counter join counter_track on track_id = counter_track.id where name = 'cuda:0 allocated'",
        "select json_array(sum(size)) from heap_profile_allocation where heap_name = 'cuda:0'")
    assert highest == at_peak == [900 * MIB]


@pytest.mark.parametrize("command, options", [("attach", ["--light", "--top", "0.1"]), ("memory", ["--duration", "100"])])
def test_what_came_before_the_tracing_is_one_entry(lab, stand_ins, command, options):
    target, tracer = lab.begin(command, JOB, options)
    target.await_text(target.out, "done")
    if "--top" in options:
        tracer.await_text(tracer.out, "600.0 MiB allocated, peak 900.0 MiB")
    assert tracer.interrupt() == 0
    report = tracer.whole_report()
    check_pool(devices_in(report)["cuda:0"], "before")
    assert by_function(record for record in report.of_type("growth") if record.get("device") == "cuda:0") == {"keep_tensor": 100, "workspace": 8}


def test_no_probes_holds_for_a_process_with_a_device_too(lab, stand_ins):
    target, tracer = lab.begin("memory", JOB, ["--duration", "100", "--no-probes"])
    target.await_text(target.out, "done")
    assert breakpoints_in(target.pid) == 0
    assert tracer.interrupt() == 0 and not tracer.whole_report().of_type("device")


REFUSED_AGAIN_AND_AGAIN = """
import ctypes
pool = ctypes.CDLL("./libc10_cuda.so")
def train_step():
    pool.take(ctypes.c_size_t(600 << 20))
while True:
    train_step()
    sum(range(100000))
"""


def test_the_agent_reports_a_refusal_that_falls_into_a_window(lab, watch):
    build_case("device-out-of-memory", lab.directory)
    agent = watch("--budget", "5%")
    agent.launch(PYTHON, "-c", REFUSED_AGAIN_AND_AGAIN)
    finding = agent.await_finding("device-out-of-memory")
    assert (finding["severity"], finding["size"], finding["allocated"]) == ("warning", 600 * MIB, 600 * MIB)
    assert finding["cause"] == "unknown" and passes_through(finding["stack"], "ffi_call")


LOADS_BETWEEN_TENSORS = """
import ctypes
pool = ctypes.CDLL("./libc10_cuda.so")
def weights():
    pool.take(ctypes.c_size_t(600 << 20))
def batch():
    pool.take(ctypes.c_size_t(10 << 20))
print("ready", flush=True)
for step in weights, lambda: ctypes.CDLL("libzstd.so.1"), batch:
    input()
    step()
    print(step.__name__, flush=True)
"""


@pytest.mark.disruptive
def test_a_missed_pause_costs_a_device_none_of_its_lines(lab):
    build_case("device-out-of-memory", lab.directory)
    target, tracer = lab.begin("attach", [PYTHON, "-c", LOADS_BETWEEN_TENSORS], ["--light"])
    target.await_text(target.out, "weights")
    os.kill(tracer.pid, signal.SIGSTOP)
    target.send_line()
    target.await_text(target.out, "lambda")
    os.kill(tracer.pid, signal.SIGCONT)
    target.send_line()
    assert (target.wait(), tracer.wait()) == (0, 0)
    report = tracer.whole_report()
    assert any("did not answer in time" in spot for spot in report.summary["blind_spots"])
    assert by_function(devices_in(report)["cuda:0"]["lines"]) == {"weights": 600, "batch": 10}
