"""The process that reads binaries for the tracer."""

import os
import signal
import subprocess
from pathlib import Path

from harness import ROOT, passes_through, wait_until


def helpers_of(tracer):
    children = Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().split()
    return [int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "heapwarden-read\n"]


def test_it_has_no_privileges(lab, heap_bugs):
    tracer = lab.start_tool("attach", lab.start_ready(heap_bugs(), "twice").pid)
    (helper,) = helpers_of(tracer)
    status = dict(line.split(":\t") for line in Path(f"/proc/{helper}/status").read_text().splitlines())
    assert set(status["Uid"].split() + status["Gid"].split()) == {"65534"}
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")


def test_tracing_goes_on_when_it_is_killed(lab, heap_bugs):
    target = lab.start_ready(heap_bugs(), "twice")
    tracer = lab.start_tool("attach", target.pid)
    (helper,) = helpers_of(tracer)
    os.kill(helper, signal.SIGKILL)
    wait_until(lambda: "zombie" in Path(f"/proc/{helper}/status").read_text(), "the helper to die")
    target.send_line()
    assert tracer.wait() == 1
    assert passes_through(tracer.report().only("double-free")["alloc_stack"], "make", "twice", "main")


def test_a_file_that_takes_too_long_becomes_a_blind_spot(lab, heap_bugs):
    """Thousands of functions that need probes overlap in one long run of instructions."""
    names = [f"cudaMalloc{number}" for number in range(4000)]
    source = "".join(f".globl {name}\n.type {name},@function\n.size {name},60001\n{name}: nop\n" for name in names)
    slow = lab.directory / "libslow.so"
    subprocess.run(["gcc", "-shared", "-x", "assembler", "-", "-Wl,-z,noexecstack", "-o", slow], check=True, text=True,
                   input=source + ".fill 60000,1,0x90\nret\n")
    report = lab.trace("attach", [heap_bugs(), "twice"], env={"LD_PRELOAD": slow})
    assert f"{slow} is not probed: reading it took too long" in report.summary["blind_spots"]
    assert report.kinds == ["double-free"]


def test_lint_refuses_a_wrong_include_a_circle_and_a_register(tmp_path):
    files = {"model/a.h": '#include "trace/b.h"', "trace/b.h": '#include "trace/c.h"\nHW_RAX', "trace/c.c": '#include "trace/b.h"'}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    result = subprocess.run([ROOT / "scripts/check-layers", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1
    assert all(text in result.stderr for text in ("model may not include trace/b.h", "HW_RAX belongs in arch", "circle"))


def test_lint_refuses_a_system_call_in_the_model_and_wording_in_a_detector(tmp_path):
    files = {"model/a.c": '#include <unistd.h>\n#include "base/files.h"\nclock_now();',
             "detect/b.c": '#include "base/map.h"\n/* See frame_name(). */\nstack_culprit(catalog, stack);'}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    result = subprocess.run([ROOT / "scripts/check-layers", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 4
    assert all(text in result.stderr for text in ("unistd.h", "base/files.h", "clock_now", "stack_culprit belongs in output"))
