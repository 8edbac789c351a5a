"""What holds a process's memory."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, TESTS, TOOL, Report, from_conda, replay, tool, wait_until

MB = 1000 * 1000
PLANTER = TESTS / "programs/planted_holder.py"
KINDS = ["global", "attribute", "slot", "class", "item", "closure", "default", "cache", "traceback", "generator", "frame",
         "thread_local", "views", "garbage", "native_code"]
VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15", "3.13t", "3.14t"]
# With HOLDER_SEEDS=N each kind is planted N times on each version. Without it, each kind is planted on one version.
SEEDS = int(os.environ.get("HOLDER_SEEDS", 0))


def holders(*arguments, **options):
    result = tool("memory", "--json", "-", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return Report(result.stdout).of_type("holder")


def start_python(lab, code):
    return lab.start_ready(PYTHON, "-c", f"{code}\nprint('ready', flush=True)\ninput()")


def miss_of_planted(lab, version, kind, seed):
    """Returns what is wrong with the first holder, or None."""
    python = from_conda(f"python{version}") / "bin/python3"
    target = lab.start_ready(python, PLANTER, kind, seed)
    report = Report(tool("memory", "--json", "-", target.pid).stdout)
    first = report.of_type("holder")[0]
    assert not report.summary["blind_spots"]
    path = target.out.read_text().splitlines()[0]
    if version.endswith("t"):
        target.kill()
        target = lab.start_ready(python, "-X", "tracemalloc", PLANTER, kind, seed)
    target.send_line()
    target.await_text(target.out, "released")
    released = int(target.out.read_text().split()[-2])
    if first["path"] == path and first["bytes"] == pytest.approx(released, rel=0.1):
        return None
    return f"{kind} {seed}: {path} released {released}, but {first['path']} came first with {first['bytes']}"


@pytest.mark.parametrize("version", VERSIONS)
def test_a_planted_holder_comes_first_with_what_it_releases(lab, version):
    kinds = KINDS if SEEDS else KINDS[VERSIONS.index(version)::len(VERSIONS)]
    results = [miss_of_planted(lab, version, kind, seed) for kind in kinds for seed in range(SEEDS or 1)]
    misses = [miss for miss in results if miss]
    print(f"{version}: {len(results) - len(misses)} of {len(results)}", *misses, sep="\n")
    assert len(misses) <= len(results) * 0.05


def check_native_holders(found):
    expected = [("shop::orders", 24), ("slots", 20), (r"a variable in serve\(\) of thread \d+", 16),
                ("heap blocks to which no pointer was found", 12), (r"a thread-local variable of thread \d+", 8)]
    assert len(found) == len(expected), found
    for holder, (path, size) in zip(found, expected):
        assert re.fullmatch(path, holder["path"]) and holder["bytes"] == pytest.approx(size * MB, rel=0.05), found


def test_native_holders_are_the_same_live_without_root_and_in_a_core(lab, build, open_directory):
    program, own_tool = shutil.copy(build("native_holders.cc"), open_directory), shutil.copy(TOOL, open_directory)
    target = lab.start_ready(*AS_NOBODY, program)
    check_native_holders(holders(target.pid))
    result = subprocess.run([*AS_NOBODY, own_tool, "memory", "--json", "-", str(target.pid)], capture_output=True, text=True, check=True)
    check_native_holders(Report(result.stdout).of_type("holder"))
    subprocess.run(["gcore", "-o", lab.directory / "core", str(target.pid)], capture_output=True, check=True)
    check_native_holders(holders("--core", lab.directory / f"core.{target.pid}"))


def test_the_text_opens_with_the_holder_live_replayed_and_in_a_core(lab):
    target = start_python(lab, "class Trainer: pass\ntrainer = Trainer()\ntrainer.history = [b'x' * size for size in [100_000] * 200]")
    sentence = "`__main__.trainer.history`, a list of 200 bytes objects, keeps 19"
    recording = lab.directory / "trace.hw"
    assert tool("memory", "--record", recording, target.pid).stdout.startswith(sentence)
    assert tool("report", recording).stdout.startswith(sentence)
    assert replay(recording).of_type("holder") == holders(target.pid)
    assert not holders("--quick", target.pid)
    subprocess.run(["gcore", "-o", lab.directory / "core", str(target.pid)], capture_output=True, check=True)
    blind_spot, first_line, *_ = tool("memory", "--core", lab.directory / f"core.{target.pid}").stdout.splitlines()
    assert "a core does not say what was resident" in blind_spot and first_line.startswith(sentence)


def test_what_two_lists_keep_is_reported_once_and_as_shared(lab):
    target = start_python(lab, "by_age = [b'x' * size for size in [100_000] * 100]\nby_name = by_age[::-1]")
    first, = (holder for holder in holders(target.pid) if holder["bytes"] > 2 * MB)
    assert {first["path"], first["shared_with"]} == {"__main__.by_age", "__main__.by_name"}
    assert first["shared"] == pytest.approx(10 * MB, rel=0.05)


def test_a_linked_list_is_named_by_its_head(lab):
    target = start_python(lab, "class Link: pass\nhead = None\nfor _ in range(20_000):\n"
                               "    link = Link(); link.next, link.data = head, bytearray(500); head = link\ndel link")
    assert holders(target.pid)[0]["path"] == "__main__.head"


def test_no_extension_is_blamed_for_what_the_interpreter_keeps(lab):
    target = start_python(lab, "import atexit\nfor _ in range(100): atexit.register((bytearray(b'x') * 100_000).clear)")
    first = holders(target.pid)[0]
    assert first["holder_type"] == "interpreter" and "atexit.register()" in first["hint"], first
    assert first["bytes"] == pytest.approx(10 * MB, rel=0.1)


def test_holders_that_grew_come_before_larger_ones(lab):
    code = ("model = [b'm' * size for size in [MB] * 30]\nbatch, log = b'b' * (9 * MB), [b'l' * size for size in [MB] * 2]\n"
            "print('ready', flush=True)\ninput()\nbatch, log = b'c' * len(batch), log + [b'l' * size for size in [MB] * 5]\n"
            "print('done', flush=True)\ninput()")
    target, tracer = lab.begin("memory", [PYTHON, "-c", f"MB = {MB}\n{code}"], ["--duration", "100", "--no-probes"])
    target.await_text(target.out, "done")
    assert tracer.interrupt() == 0
    holder, = tracer.report().of_type("holder")
    assert holder["path"] == "__main__.log" and [holder["grown"], holder["bytes"]] == pytest.approx([5 * MB, 7 * MB], rel=0.02)


def test_past_the_limit_it_says_what_it_left_out(lab):
    target = start_python(lab, "rows = [str(number) for number in range(300_000)]\nlarge = b'x' * len(rows) * 100")
    result = tool("memory", "--json", "-", target.pid, env={**os.environ, "HEAPWARDEN_MAX_OBJECTS": "100000"})
    report = Report(result.stdout)
    spot, = (text for text in report.summary["blind_spots"] if "more than 100000 objects" in text)
    assert 200_000 < int(re.search(r"leave out up to (\d+)", spot)[1]) < 300_000
    assert {holder["kind"] for holder in report.of_type("holder")} <= {"python", "native"}


def pages_of(pid):
    """Its page tables, and the resident and private bytes of each area."""
    status = re.findall(r"^VmPTE:.*", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return status, re.findall(r"^(?:Rss|Private_Dirty|Anonymous):.*", Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE)


def test_the_target_gets_no_page_and_a_child_no_copy(lab):
    code = """
import mmap, os, signal
untouched = [bytes(50_000_000), mmap.mmap(-1, 50_000_000), mmap.mmap(-1, 50_000_000, mmap.MAP_PRIVATE)]
rows = [{"id": str(number)} for number in range(50_000)]
if not os.fork():
    print("child", os.getpid(), flush=True)
    signal.pause()
"""
    target = start_python(lab, code)
    target.await_text(target.out, "child")
    pids = [target.pid, int(re.search(r"child (\d+)", target.out.read_text())[1])]
    wait_until(lambda: all("sleeping" in Path(f"/proc/{pid}/status").read_text() for pid in pids), "both to wait")
    before = [pages_of(pid) for pid in pids]
    assert all(holders(pid)[0]["path"] == "__main__.rows" for pid in pids)
    assert [pages_of(pid) for pid in pids] == before
