"""Nothing reads as an all-clear unless it is one."""

import contextlib
import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON, TOOL, Report, breakpoints_in, replay, tool, wait_until
from test_recordings import SAMPLE, record

pytestmark = pytest.mark.strict

LOAD_MANY = """
import _ctypes, ctypes, os, shutil, sys
print("ready", flush=True)
input()
for number in range(int(sys.argv[2])):
    library = ctypes.CDLL(shutil.copy(sys.argv[1], f"./copy{number}.so"))
    if sys.argv[3] == "close":
        library.make()
        _ctypes.dlclose(library._handle)
        if number % 2:
            os.unlink(library._name)
print("loaded", flush=True)
input()
"""


def with_descriptors(limit):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))}


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL], ids=lambda number: number.name)
def test_a_killed_process_is_named(lab, how, number):
    report = lab.trace(how, ["sh", "-c", f"echo ready; read line; echo $$; kill -{int(number)} $$"])
    assert report.summary["killed"] == [{"pid": int(report.stdout.split()[1]), "signal": number, "process": "sh"}]
    assert f"was killed by {number.name}" in report.text and "no findings" not in report.text and "nothing wrong" not in report.text


@pytest.mark.parametrize("limit", [20, 40, 64, 72, 96])
def test_few_descriptors_lose_no_bug_in_silence(heap_bugs, limit):
    result = tool("run", "--", "sh", "-c", f"{PYTHON} -c 'import numpy'; {heap_bugs('jemalloc')} twice", **with_descriptors(limit))
    assert "double-free" in result.stderr or "ulimit -n" in result.stderr
    assert not any(words in result.stderr for words in ("no findings", "stripped", "seccomp"))


def test_running_out_of_descriptors_is_a_blind_spot(lab, build):
    result = tool("run", "--json=-", "--", PYTHON, "-c", LOAD_MANY, build("python_native.c", "-shared -fPIC"), 150, "keep",
                  cwd=lab.directory, input="\n\n", **with_descriptors(100))
    report = Report(result.stdout.replace("ready\nloaded\n", ""))
    assert (result.returncode, report.kinds) == (0, []) and any("ulimit -n" in spot for spot in report.summary["blind_spots"])


def test_closed_libraries_give_their_descriptors_back(lab, build):
    argv = [PYTHON, "-c", LOAD_MANY, build("python_native.c", "-shared -fPIC"), 300, "close"]
    target, tracer = lab.begin("attach", argv, ["--record", "trace.hw", "--leaks"])
    target.await_text(target.out, "loaded")
    # The session itself has about 80, and keeps up to 64 idle files. The 300 libraries would come on top of those 80.
    wait_until(lambda: len(os.listdir(f"/proc/{tracer.pid}/fd")) < 170, "the descriptors to go")
    target.send_line()
    assert (target.wait(), tracer.wait()) == (0, 0)
    for report in (tracer.report(), replay(lab.directory / "trace.hw")):
        assert {frame["function"] for leak in report.findings for frame in leak["stack"] if "/copy" in frame.get("module", "")} == {"make"}


def has_bpf_programs(pid):
    with contextlib.suppress(FileNotFoundError):
        return any(os.readlink(path) == "anon_inode:bpf-prog" for path in Path(f"/proc/{pid}/fd").iterdir())


STAGES_OF_AN_ATTACH = {
    "started": lambda target, tracer: True,
    "loaded": lambda target, tracer: has_bpf_programs(tracer.pid),
    "probed": lambda target, tracer: breakpoints_in(target.pid),
    "tracing": lambda target, tracer: "tracing" in tracer.err.read_text(),
}


@pytest.mark.parametrize("stage", STAGES_OF_AN_ATTACH)
def test_a_target_that_dies_during_the_attach(lab, stage):
    """Until the tracer has said that it is tracing, it may say that the process is gone. From then on it must say how it died."""
    target = lab.start_ready("sh", "-c", "echo ready; read line; kill -ABRT $$")
    tracer = lab.start(TOOL, "attach", "--no-children", target.pid)
    wait_until(lambda: STAGES_OF_AN_ATTACH[stage](target, tracer) or tracer.has_ended(), stage)
    assert not tracer.has_ended(), tracer.err.read_text()
    target.send_line()
    if tracer.wait() == 2 and stage != "tracing":
        assert re.search(rf"cannot attach to {target.pid}: .*(no such process|has ended)", tracer.err.read_text())
    else:
        assert "killed by SIGABRT" in tracer.out.read_text()


def test_joined_recordings_are_all_read(lab, heap_bugs):
    first, second = (record(lab, heap_bugs(), scenario) for scenario in ("twice", "global"))
    (lab.directory / "both.hw").write_bytes(first.read_bytes() + second.read_bytes())
    assert replay(lab.directory / "both.hw").kinds == ["double-free", "invalid-free"]
    (lab.directory / "both.hw").write_bytes(first.read_bytes() + b"something else" * 4)
    assert tool("report", lab.directory / "both.hw").returncode == 2


@pytest.mark.parametrize("length", [24, 40, 100])
def test_a_recording_cut_before_its_first_chunk(lab, length):
    (lab.directory / "cut.hw").write_bytes(SAMPLE.read_bytes()[:length])
    result = tool("report", lab.directory / "cut.hw")
    assert result.returncode == 2 and "before its first event" in result.stderr and "no hang" not in result.stdout


def test_a_report_that_cannot_be_written(lab):
    with open("/dev/full", "w") as full:
        result = subprocess.run([TOOL, "report", record(lab, "true")], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and "cannot write" in result.stderr


def test_closed_standard_streams(lab):
    subprocess.run(["sh", "-c", f"{TOOL} report --json out.jsonl {SAMPLE} <&- >&- 2>&-"], cwd=lab.directory)
    assert Report((lab.directory / "out.jsonl").read_text()).findings
    result = subprocess.run(["sh", "-c", f"{TOOL} run -- sh -c 'ls /proc/$$/fd' <&- 2>&-"], capture_output=True, text=True)
    assert result.stdout == "1\n"


def test_an_unused_suppression_is_mentioned(lab, heap_bugs):
    (lab.directory / "known").write_text("double-free:first_drop\n*:drop\nleak:libnothing\n")
    report = lab.trace("run", [heap_bugs(), "twice"], ["--suppressions", "known"])
    assert report.summary["unused_suppressions"] == ["leak:libnothing"] and "`leak:libnothing` matched nothing" in report.text


@pytest.mark.parametrize("options,kinds", [([], ["double-free"]), (["--no-children"], [])])
def test_children_from_before_the_attach(lab, heap_bugs, options, kinds):
    report = lab.trace("attach", ["sh", "-c", f"sh -c '{heap_bugs()} twice; true'; true"], options)
    assert report.kinds == kinds and bool(options) == any("children" in spot for spot in report.summary["blind_spots"])


def test_a_static_program_in_another_root(lab, heap_bugs):
    for directory in ("root/work", "root/proc"):
        (lab.directory / directory).mkdir(parents=True)
    shutil.copy(heap_bugs("glibc-static"), lab.directory / "root/work/target")
    report = lab.trace("run", ["unshare", "--mount-proc", f"--root={lab.directory}/root", "--wd=/work", "./target", "twice"])
    assert report.only("double-free")["size"] == 200 and report.summary["blind_spots"] == []


def test_output_files_go_to_the_user_who_called_sudo(open_directory, busy):
    (open_directory / "old.jsonl").touch()
    (open_directory / "old.jsonl").chmod(0o666)
    sudo = {"cwd": open_directory, "env": {**os.environ, "SUDO_UID": "65534", "SUDO_GID": "65533"}}
    tool("run", "--record", "trace.hw", "--record-limit", "1M", "--json", "old.jsonl", "--", busy, "eight_threads", **sudo)
    tool("report", "--html", "page.html", "--json", "new.jsonl", "trace.hw", **sudo)
    owners = {path.name: (path.stat().st_uid, path.stat().st_gid) for path in open_directory.iterdir()}
    assert owners == {"old.jsonl": (0, 0), **dict.fromkeys(["trace.hw", "page.html", "new.jsonl"], (65534, 65533))}
