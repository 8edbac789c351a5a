"""Shared memory files, descriptors and threads that pile up."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, TESTS, Report, functions, passes_through, replay, tool

MIB = 1 << 20


@pytest.fixture
def in_memory():
    directory = Path(tempfile.mkdtemp(prefix="heapwarden-test-", dir="/dev/shm"))
    (directory / "old").write_bytes(bytes(8 * MIB))
    yield directory
    shutil.rmtree(directory)


def watch(lab, argv, *options):
    target, tracer = lab.begin("memory", argv, ["--duration", "100", "--no-probes", *options])
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 0
    return target, tracer.report()


def memory_of(report, target):
    return next(record for record in report.of_type("memory") if record["pid"] == target.pid)


def total(groups, function, field="count"):
    return sum(group[field] for group in groups if function in functions(group.get("stack", [])))


def test_each_pile_has_the_line_that_made_it(lab, in_memory):
    recording = lab.directory / "trace.hw"
    target, report = watch(lab, [PYTHON, TESTS / "programs/piling.py", in_memory], "--record", recording)
    memory = memory_of(report, target)
    files, descriptors, threads = memory["shared_files"], memory["descriptors"], memory["threads"]
    sizes = {"keep_memfd": 20 * MIB, "leave_file": 10 * MIB, "receive_and_map": 5 * MIB, "send_all": 2 * MIB, "innocent": 0}
    assert {function: total(files, function, "bytes") for function in sizes} == sizes
    # The file that was there before has not grown, and neither has the buffer that was replaced.
    assert memory["cause"] == "shared" and sum(group["grown"] for group in files) == pytest.approx(37 * MIB, abs=100)
    names = {(group["kind"], group["name"]) for group in files}
    assert {("nameless", "/memfd:batch-*"), ("left", f"{in_memory}/below/left-*"), ("named", f"{in_memory}/old")} <= names
    assert passes_through(max(report.of_type("growth"), key=lambda record: record["bytes"])["stack"], "keep_memfd")

    counts = {"keep_memfd": 20, "keep_file": 20, "keep_pipe": 40, "innocent": 0}
    assert {function: total(descriptors["groups"], function) for function in counts} == counts
    assert (descriptors["count"], descriptors["grown"]) == (len(os.listdir(f"/proc/{target.pid}/fd")), 101)
    assert (threads["count"], threads["grown"], total(threads["groups"], "keep_thread")) == (21, 20, 20)

    assert memory_of(replay(recording), target) == memory
    text = tool("report", recording).stdout
    # The list of mappings is a holder, but of little.
    assert "files in shared memory" in text.splitlines()[0]
    assert all(words in text for words in ("closed, but not removed", "40 pipe ends", "20 live threads"))


def test_threads_that_nobody_joins_have_the_line_that_started_them(lab, build):
    target, report = watch(lab, [build("unjoined.c")])
    group, = [group for group in memory_of(report, target)["threads"]["groups"] if group["kind"] == "unjoined"]
    assert group["count"] == 30 and group["bytes"] >= 30 * MIB and passes_through(group["stack"], "start_and_forget", "main")


def test_one_look_needs_no_root_and_counts_a_file_once_in_a_family(lab):
    code = "import os; os.write(os.memfd_create('cache'), bytes(40 << 20)); os.fork() and print('ready', flush=True); input()"
    target = lab.start_ready(*AS_NOBODY, PYTHON, "-c", code)
    copy = shutil.copy(tool("--version").args[0], lab.directory)
    result = lab.start(*AS_NOBODY, copy, "memory", "--quick", "--json", "-", target.pid)
    assert result.wait() == 0
    parent, child = Report(result.out.read_text()).of_type("memory")
    assert parent["cause"] == "shared" and not child["shared_files"]
    assert parent["shared_files"] == [{"kind": "nameless", "name": "/memfd:cache", "count": 1, "bytes": 40 * MIB, "resident": 0}]
