"""Growth and leaks in real PyTorch, NumPy and Arrow."""

import re
import subprocess

import pytest

from cgroups import limited_cgroup
from harness import ROOT, TESTS, breakpoints_in, from_conda, installed_library, replay, tool, wait_until

SCRIPT = TESTS / "ml/grow_torch.py"
FIRST_SCREEN = 24


def guilty_line(how):
    return next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if line.endswith(f"the cause of {how}"))


@pytest.mark.parametrize("how,words", [("losses", "`__main__.kept`"), ("workers", "copied by writing"), ("fragments", "freed heap")])
def test_the_first_screen_names_the_line(lab, how, words):
    target, tracer = lab.begin("memory", [from_conda("torch") / "bin/python", SCRIPT, how], ["--duration", "10m"])
    target.await_text(target.out, "done")
    tracer.interrupt()
    screen = tracer.out.read_text().splitlines()[:FIRST_SCREEN]
    assert words in "".join(screen[:2]) and any(f"grow_torch.py:{guilty_line(how)} " in line for line in screen)


def test_kept_validation_losses_are_not_put_down_to_the_training_step(lab):
    target, tracer = lab.begin("memory", [from_conda("torch") / "bin/python", TESTS / "ml/grow_validation.py"], ["--duration", "30"])
    wait_until(lambda: breakpoints_in(target.pid) > 0, "allocations to be traced")
    assert tracer.wait() == 0
    assert tracer.report().of_type("growth")[0]["origin"]["function"] == "validate" and "no leak" not in tracer.out.read_text()


@pytest.fixture
def cgroup_of_300_mib(lab):
    yield from limited_cgroup(lab, 300 << 20)


@pytest.mark.parametrize("attempt", range(20))
def test_a_merge_that_is_killed_for_its_spike_is_named(lab, cgroup_of_300_mib, attempt):
    argv = [*cgroup_of_300_mib[1], from_conda("pandas") / "bin/python", TESTS / "ml/grow_pandas.py"]
    report = lab.trace("memory", argv, ["--duration", "10m"])
    finding = report.only("out-of-memory")
    assert finding["origin"]["calls"] == "DataFrame.merge" and finding["growth"][0]["bytes"] > 150 << 20, report.text
    assert finding["parts"]["other"] - finding["unsurveyed"] < 30 << 20


def test_the_buffers_that_openblas_reserves_do_not_head_a_profile(lab):
    recording = lab.directory / "trace.hw"
    code = "import numpy\ndef fill(): return numpy.ones((2000, 2000))\ntable = fill(); table[:300, :300] @ table[:300, :300]"
    lab.trace("run", [from_conda("openblas") / "bin/python", "-c", code], ["--record", recording])
    assert replay(recording).of_type("profile")[0]["top"]["peak_space"][0]["origin"]["function"] == "fill"


def test_top_and_the_profile_open_with_the_line(lab):
    recording = lab.directory / "trace.hw"
    options = ["--top", "1", "--record", recording, "--allocator", ROOT / "deploy/allocators/pytorch.txt"]
    target, tracer = lab.begin("attach", [from_conda("torch") / "bin/python", SCRIPT, "losses"], options)
    target.await_text(target.out, "done")
    tracer.await_text(tracer.out, "Growing:")
    tracer.interrupt()
    place = f"grow_torch.py:{guilty_line('losses')} "
    assert place in tracer.out.read_text().split("Growing:\n")[1].splitlines()[0]
    assert place in "".join(tool("report", recording).stdout.splitlines()[:3])
    assert replay(recording).of_type("profile")[0]["pools"]["inuse_space"] > 150 << 20


def test_arrows_pool_has_the_peak_that_arrow_counts(lab):
    recording = lab.directory / "trace.hw"
    code = "import pyarrow as pa, pyarrow.compute as pc; pc.multiply(pa.array(range(10**6)), 2); print(pa.default_memory_pool().max_memory())"
    report = lab.trace("run", [from_conda("arrow") / "bin/python", "-c", code], ["--record", recording, "--allocator", ROOT / "deploy/allocators/arrow.txt"])
    assert not report.findings and replay(recording).of_type("profile")[0]["pools"]["peak_space"] == int(report.stdout)


def lost_by_valgrind(argv):
    text = subprocess.run(["valgrind", "--leak-check=full", "--undef-value-errors=no", "--num-callers=4", *argv], capture_output=True, text=True).stderr
    return [record for record in re.split(r"==\d+== \n", text) if "definitely lost in loss record" in record]


def lost_by_leak_sanitizer(argv):
    settings = [f"LD_PRELOAD={installed_library('liblsan.so')}", "LSAN_OPTIONS=fast_unwind_on_malloc=0:malloc_context_size=4"]
    return subprocess.run(["env", *settings, *argv], capture_output=True, text=True).stderr.split("\n\n")


@pytest.mark.parametrize("code", ["import numpy; numpy.linalg.inv(numpy.eye(300))", "import torch; torch.ones(9, requires_grad=True).sum().backward()"])
def test_each_lost_block_is_one_that_valgrind_or_leak_sanitizer_reports_too(lab, code):
    argv = [from_conda("torch") / "bin/python", "-c", code]
    report = lab.trace("run", argv, ["--leaks=unreachable"])
    assert not any("lost blocks" in spot for spot in report.summary["blind_spots"])
    if not report.findings:
        return
    # Valgrind emulates the processor, so it misses what LLVM's OpenMP loses while it reads the real one's topology.
    by_valgrind, by_sanitizer = lost_by_valgrind(argv), lost_by_leak_sanitizer(argv)
    for finding in report.findings:
        # LeakSanitizer does not look into pymalloc's arenas and reports far too much, so its size must agree too.
        records = by_valgrind + [record for record in by_sanitizer if f"Direct leak of {finding['size']} byte(s)" in record]
        caller = next(frame for frame in finding["stack"] if not re.search(r"/lib(c|stdc\+\+)\.so", frame.get("module", "")))
        assert any(caller["function"].split("(")[0] in record or caller["module"] in record for record in records), finding["message"]


def test_top_and_the_profile_open_with_the_line_that_keeps_losses(lab):
    recording, wanted = lab.directory / "trace.hw", f"grow_torch.py:{guilty_line('losses')} "
    target, tracer = lab.begin("attach", [from_conda("torch") / "bin/python", SCRIPT, "losses"], ["--top", "200ms", "--record", recording])
    target.await_text(target.out, "done")
    tracer.interrupt()
    assert any(wanted in block.splitlines()[1] for block in tracer.out.read_text().split("Growing:")[-3:])
    assert wanted in tool("report", recording).stdout.splitlines()[2]
