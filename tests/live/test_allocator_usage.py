"""What `memory` says of each allocator's heap, and what a look costs the target."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from conftest import ALLOCATORS
from harness import AS_NOBODY, TOOL, Report, from_conda, installed_library, replay, tool, wait_until
from test_memory import MIB, grown, kernel_figure, survey

TCMALLOC = "libtcmalloc_minimal.so.4"


def preloading(library):
    return {"LD_PRELOAD": str(installed_library(library))} if library else None


def stated_in_use(target):
    return int(re.search(r"in use (\d+)", target.out.read_text())[1])


def heap_named(memory, name):
    heap, = (heap for heap in memory["allocators"] if heap["name"] == name)
    return heap


def size_and_page_tables(pid):
    return kernel_figure(pid), re.search(r"VmPTE:.*", Path(f"/proc/{pid}/status").read_text())[0]


def stop(target):
    """Threads may still be on their way to sleep, and touch new pages."""
    os.kill(target.pid, signal.SIGSTOP)
    wait_until(lambda: all(") T " in path.read_text() for path in Path(f"/proc/{target.pid}/task").glob("*/stat")), "the stop")


@pytest.mark.parametrize("name,library,remedy", [
    ("glibc", None, "malloc_trim"), ("musl", None, "musl"), ("jemalloc", "libjemalloc.so.2", "background_thread:true"),
    ("tcmalloc", TCMALLOC, "TCMALLOC_RELEASE_RATE"), ("mimalloc", "libmimalloc.so", "mi_collect")])
def test_bytes_in_use_are_the_allocators_own_and_the_target_is_unchanged(lab, build, name, library, remedy):
    target = grown(lab, build("allocator_usage.c", "", ALLOCATORS[name][0]), env=preloading(library))
    stop(target)
    before = size_and_page_tables(target.pid)
    memory, = survey(target.pid)
    assert size_and_page_tables(target.pid) == before and before[0] == memory["rss"] == sum(memory["parts"].values())
    heap = heap_named(memory, name)
    assert heap["in_use"] == pytest.approx(stated_in_use(target), rel=0.02)
    assert heap["kept"] > 4 * MIB and heap["kept"] == pytest.approx(memory["parts"]["heap_free"], abs=MIB)
    assert remedy in heap["hint"]


@pytest.mark.parametrize("name,library,size", [("jemalloc", "libjemalloc.so.2", 65536), ("tcmalloc", TCMALLOC, 4096)])
def test_a_heap_that_spans_two_leaves_of_the_page_map_is_read_whole(lab, build, name, library, size):
    target = grown(lab, build("heap_across_boundary.c"), str(size), env=preloading(library))
    memory, = survey(target.pid)
    assert heap_named(memory, name)["in_use"] == pytest.approx(stated_in_use(target), rel=0.02)


# Only tcmalloc's own code, in a replica, can tell the blocks in its caches from those in use.

def test_an_allocator_is_asked_in_a_core(lab, build):
    target = grown(lab, build("allocator_usage.c"), env=preloading(TCMALLOC))
    subprocess.run(["gcore", "-o", lab.directory / "core", str(target.pid)], check=True, capture_output=True)
    memory, = survey("--core", lab.directory / f"core.{target.pid}")
    assert heap_named(memory, "tcmalloc")["in_use"] == stated_in_use(target)


def test_an_allocator_is_asked_without_root(lab, build, open_directory):
    copy, program = (shutil.copy(path, open_directory) for path in (TOOL, build("allocator_usage.c")))
    target = grown(lab, *AS_NOBODY, program, env=preloading(TCMALLOC))
    result = subprocess.run([*AS_NOBODY, copy, "memory", "--json", "-", str(target.pid)], capture_output=True, text=True, check=True)
    memory, = Report(result.stdout).of_type("memory")
    assert heap_named(memory, "tcmalloc")["in_use"] == stated_in_use(target)


def test_a_replay_has_the_same_allocators(lab, build):
    target = grown(lab, build("allocator_usage.c"), env=preloading("libjemalloc.so.2"))
    memory, = survey("--record", lab.directory / "memory.hw", target.pid)
    assert replay(lab.directory / "memory.hw").of_type("memory")[0]["allocators"] == memory["allocators"]
    assert "freed heap that jemalloc keeps" in tool("memory", target.pid).stdout


def test_free_threaded_pythons_objects_are_in_its_mimalloc(lab):
    script = "print('ready', flush=True); input(); kept = [bytes(991) for _ in range(32768)]; print('done', flush=True); input()"
    target = grown(lab, from_conda("python3.14t") / "bin/python", "-c", script)
    before = size_and_page_tables(target.pid)
    memory, = survey(target.pid)
    assert 32 * MIB < heap_named(memory, "mimalloc")["in_use"] < 48 * MIB and memory["parts"]["other"] < 4 * MIB
    assert size_and_page_tables(target.pid) == before


def test_a_sanitizers_terabytes_are_not_searched(lab, build):
    target = grown(lab, build("growing.c", "-fsanitize=address"), "fill_mapping")
    memory, = survey(target.pid)
    assert memory["parts"]["other"] > 64 * MIB and memory["rss"] == sum(memory["parts"].values())


def test_pages_of_hugetlbfs_are_counted(lab, build):
    """A pool of huge pages is a setting of the whole host. So the tool is shown the smaps that the target would have with one."""
    target = grown(lab, build("growing.c"), "fill_mapping")
    areas = re.split(r"(?m)^(?=[0-9a-f]+-)", Path(f"/proc/{target.pid}/smaps").read_text())
    index, = (i for i, area in enumerate(areas) if re.search(r"(?m)^Rss: +6\d{4} kB", area))
    size = re.search(r"Rss: +(\d+)", areas[index])[1]
    huge = re.sub(r"(?m)^(Rss|Pss|Anonymous|Private_Dirty): +\d+", r"\1: 0", areas[index])
    huge = re.sub(r"Private_Hugetlb: +0", f"Private_Hugetlb: {size}", huge).replace("VmFlags:", "VmFlags: ht")
    areas[index] = re.sub(r"00:00 0 *\n", "00:0f 77 /anon_hugepage (deleted)\n", huge, count=1)
    (lab.directory / "smaps").write_text("".join(areas))
    script = 'mount --bind "$1" "/proc/$2/smaps" && exec "$3" memory --json - "$2"'
    command = ["unshare", "-m", "sh", "-c", script, "sh", lab.directory / "smaps", str(target.pid), TOOL]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    memory, = Report(result.stdout).of_type("memory")
    assert memory["parts"]["other"] >= 64 * MIB and memory["private"] >= 64 * MIB and memory["pss"] >= 64 * MIB


def test_a_search_for_leaks_finds_a_pointer_in_a_vast_mapping(lab, build):
    report = lab.trace("run", [build("vast_mapping.c")], ["--leaks=unreachable"])
    assert report.only("leak")["size"] == 222
