"""Device memory with the real frameworks: PyTorch's CUDA build over stand_in.py, TensorFlow's BFC allocator on the CPU,
and NVIDIA's own driver without a device."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import harness
import stand_in
from harness import ROOT, TOOL, passes_through

sys.path.insert(0, str(ROOT / "tests/gpu"))
import check  # noqa: E402

HERE = Path(__file__).resolve().parent
CUDA_TORCH, TENSORFLOW = (ROOT / f"build/deps/{name}/bin/python" for name in ("torch-cuda", "tensorflow"))
MIB = 1 << 20
harness.PATIENCE = 600


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    return stand_in.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def runner(preload, tmp_path):
    def make(*variables, options=("--light",)):
        return lambda job: check.Run(TOOL, ["env", f"LD_PRELOAD={preload}", *variables, CUDA_TORCH], tmp_path, job, options)
    return make


@pytest.mark.parametrize("name", check.CHECKS)
def test_each_check_for_a_gpu_host(runner, name):
    check.CHECKS[name](runner())


def test_totals_in_a_full_trace(runner):
    check.check_totals(runner(options=()))


def test_expandable_segments_are_not_counted_twice(runner):
    run = check.check_totals(runner("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"))
    assert run.of_type("device")[0]["outside"] == 0


def test_the_asynchronous_back_end_shows_what_it_took_from_the_driver(runner):
    run = runner("PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync")("totals")
    device, = run.of_type("device")
    assert device["driver_only"] and check.mark_of(device["lines"][0]["stack"]) == "kept"


def test_pytorch_reads_the_snapshot(runner, tmp_path):
    snapshot = tmp_path / "snapshot.pickle"
    run = check.check_growth(runner())
    snapshot.write_bytes(run.export("pytorch"))

    def read(action, *options):
        return subprocess.check_output([CUDA_TORCH, "-m", "torch.cuda._memory_viz", action, snapshot, *options], text=True)

    allocated = run.only("device-out-of-memory")["allocated"]
    assert f"total_allocated: {allocated / MIB:.1f}MiB" in read("stats")
    assert "raise OutOfMemoryError" in read("trace")
    read("trace_plot", "-o", tmp_path / "plot.html")


def test_tensorflows_pool_on_the_cpu(lab):
    report = lab.trace("run", [TENSORFLOW, HERE / "fill_tensorflow.py"], ["--light"],
                       {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_CPU_BFC_MEM_LIMIT_IN_MB": "256", "TF_ENABLE_ONEDNN_OPTS": "0"})
    finding = report.only("device-out-of-memory")
    assert (finding["severity"], finding["cause"], finding["allocator"]) == ("error", "growth", "tensorflow"), report.text
    assert passes_through(finding["alloc_stack"], "validate") and passes_through(finding["stack"], "train_step")
    own_figures = json.loads(report.stdout.splitlines()[-1])
    # The refused operation has its small arguments in the pool too.
    assert 0 <= finding["allocated"] - own_figures["current"] <= 1024 and finding["reserved"] <= 256 * MIB


def test_nvidias_driver_takes_the_probes(lab):
    """Without a device every call fails, which shows that the probes do no harm and that a failure is not taken for memory."""
    job = [harness.PYTHON, HERE / "call_driver.py", stand_in.REAL_DRIVER]
    untraced = subprocess.run(job, input="\n\n", capture_output=True, text=True).stdout
    target, tracer = lab.begin("attach", job, ["--light"])
    target.await_text(target.out, "done")
    target.send_line()
    assert (target.wait(), tracer.wait()) == (0, 0)
    report = tracer.whole_report()
    statuses, probed = map(json.loads, target.out.read_text().splitlines()[1:3])
    assert statuses == json.loads(untraced.splitlines()[1]) and all(statuses.values())
    assert probed == list(statuses)
    assert not report.findings and not report.of_type("device") and not any("libcuda" in spot for spot in report.summary["blind_spots"])
