"""Where memory is, what makes it grow, and kills for the lack of it."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from conftest import ALLOCATORS
from harness import AS_NOBODY, PYTHON, ROOT, TOOL, Report, breakpoints_in, from_conda, installed_library, passes_through, replay, tool

MIB = 1 << 20


@pytest.fixture(scope="session")
def growing(build):
    return build("growing.c")


def grown(lab, *argv, env=None):
    target = lab.start_ready(*argv, env=env)
    target.send_line()
    target.await_text(target.out, "done")
    return target


def survey(*arguments):
    result = tool("memory", "--json", "-", *arguments)
    assert result.returncode == 0, result.stderr
    return Report(result.stdout).of_type("memory")


def kernel_figure(pid, name="Rss"):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1]) * 1024


def follow(lab, argv, *options):
    target = lab.start_ready(*argv)
    tracer = lab.start_tool("memory", "--duration", "100", "--no-probes", *options, target.pid)
    target.send_line()
    target.await_text(target.out, "done")
    assert breakpoints_in(target.pid) == 0
    assert tracer.interrupt() == 0
    return tracer.report()


def largest_growth(report):
    return max(report.of_type("growth"), key=lambda record: record["bytes"])


@pytest.mark.parametrize("flags", ["", "-static"])
def test_the_parts_agree_with_the_kernel_and_with_mallinfo(lab, build, flags):
    target = grown(lab, build("growing.c", flags), "use_arena")
    before = kernel_figure(target.pid)
    memory, = survey(target.pid)
    assert kernel_figure(target.pid) == before == memory["rss"] == sum(memory["parts"].values())
    in_use, free, mapped = map(int, re.search(r"mallinfo (.*)", target.out.read_text())[1].split())
    glibc = memory["glibc"]
    assert len(glibc["arenas"]) > 8
    assert [glibc["in_use"], glibc["free"], glibc["mapped"]] == pytest.approx([in_use, free, mapped], rel=0.002)
    assert memory["parts"]["other"] < MIB

    os.write(target.popen.stdin.fileno(), b"t")
    target.await_text(target.out, "trimmed")
    assert before - kernel_figure(target.pid) == pytest.approx(glibc["trimmable"], rel=0.03)


def test_arenas_are_found_where_huge_pages_change_their_alignment(lab, growing):
    target = grown(lab, growing, "use_arena", env={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=2"})
    memory, = survey(target.pid)
    in_use = int(re.search(r"mallinfo (\d+)", target.out.read_text())[1])
    assert memory["glibc"]["in_use"] == pytest.approx(in_use, rel=0.02)


@pytest.mark.parametrize("how,part,cause,size", [("keep_blocks", "heap_in_use", "heap", 62), ("use_stack", "stacks", "stacks", 48),
                                                 ("fill_mapping", "other", "mappings", 64), ("fill_shared_memory", "shared", "mappings", 64)])
def test_each_kind_of_memory_is_told_apart(lab, growing, how, part, cause, size):
    memory, = survey(grown(lab, growing, "read_zeros", how).pid)
    assert memory["parts"][part] == pytest.approx(size * MIB, rel=0.03) and memory["cause"] == cause


@pytest.mark.parametrize("name,library", [("tcmalloc", "libtcmalloc_minimal.so.4"), ("jemalloc", "libjemalloc.so.2"), ("mimalloc", "libmimalloc.so")])
def test_other_allocators_get_their_total(lab, growing, name, library):
    memory, = survey(grown(lab, growing, "keep_blocks", "fill_mapping", env={"LD_PRELOAD": str(installed_library(library))}).pid)
    heap, = memory["other_heaps"]
    assert heap["name"] == name and 62 * MIB < heap["bytes"] < 80 * MIB and memory["parts"]["other"] >= 64 * MIB


def test_musl_gets_its_total(lab, build):
    memory, = survey(grown(lab, build("growing.c", "", ALLOCATORS["musl"][0]), "keep_blocks").pid)
    assert memory["cause"] == "heap" and memory["other_heaps"][0]["name"] == "musl"


KEEPS_OBJECTS = """
class Sample:
    def __init__(self, number): self.weight = number + 0.5
def collect(): return [Sample(number) for number in range(400000)]
print('ready', flush=True); input(); kept = collect(); print('done', flush=True); input()
"""


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.12", "3.13", "3.14", "3.15"])
def test_python_objects_are_counted_by_type(lab, version):
    memory, = survey(grown(lab, from_conda(f"python{version}") / "bin/python", "-c", KEEPS_OBJECTS).pid)
    counts = {entry["name"]: entry["count"] for entry in memory["python_objects"]}
    assert memory["cause"] == "python" and counts["Sample"] == 400000 and counts["float"] == pytest.approx(400000, rel=0.01)


def test_a_look_copies_no_shared_page_and_sees_those_that_were_copied(lab):
    target = lab.start_ready(PYTHON, ROOT / "tests/cases/grow-copy-on-write/main.py")
    parent, child = sorted(survey(target.pid), key=lambda record: record["pid"])
    assert kernel_figure(child["pid"], "Private_Dirty") < 2 * MIB
    assert parent["pss"] + child["pss"] == pytest.approx(parent["rss"], rel=0.1)
    target.send_line()
    target.await_text(target.out, "done")
    assert "copied by writing" in tool("memory", target.pid).stdout.splitlines()[0]


def test_a_users_own_process_needs_no_root(lab, open_directory):
    copy = shutil.copy(TOOL, open_directory)
    target = grown(lab, *AS_NOBODY, PYTHON, "-c", KEEPS_OBJECTS)
    own, foreign = (subprocess.run([*AS_NOBODY, copy, "memory", str(pid)], capture_output=True, text=True) for pid in (target.pid, os.getpid()))
    assert own.stdout.startswith("`__main__.") and "is small Python objects" in own.stdout
    assert foreign.returncode == 2 and "run as root" in foreign.stderr


def test_a_core_gives_the_same_heap(lab, growing):
    target = grown(lab, growing, "keep_blocks")
    subprocess.run(["gcore", "-o", lab.directory / "core", str(target.pid)], check=True, capture_output=True)
    (live,), (dumped,) = survey(target.pid), survey("--core", lab.directory / f"core.{target.pid}")
    assert dumped["cause"] == "heap" and dumped["glibc"]["in_use"] == live["glibc"]["in_use"]
    assert dumped["parts"]["heap_in_use"] == pytest.approx(live["parts"]["heap_in_use"], rel=0.01)


@pytest.mark.parametrize("how,size", [("keep_blocks", 62), ("fill_mapping", 64), ("populate_mapping", 64), ("fill_huge_pages", 64), ("read_into_buffer", 64),
                                      ("fill_shared_memory", 64), ("move_and_extend", 64), ("use_stack", 48), ("write_in_child", 64),
                                      ("populate_slowly", 1024)])
def test_growth_goes_to_the_stack_whose_pages_stay(lab, growing, how, size):
    report = follow(lab, [growing, "touch_briefly", "read_zeros", how])
    growth = largest_growth(report)
    assert passes_through(growth["stack"], how) and growth["bytes"] == pytest.approx(size * MIB, rel=0.05)
    assert sum(record["bytes"] for record in report.of_type("growth")) < (size + 4) * MIB
    assert growth["copied"] == pytest.approx(64 * MIB * (how == "write_in_child"), rel=0.01)


def test_growth_in_a_python_that_starts_later_is_recorded_and_exported(lab):
    script, recording = lab.directory / "job.py", lab.directory / "growth.hw"
    script.write_text(KEEPS_OBJECTS.replace("print('ready', flush=True); input();", "import time; time.sleep(0.5);"))
    report = follow(lab, ["sh", "-c", f"echo ready; read line; {PYTHON} {script}; true"], "--record", recording)
    growth = largest_growth(report)
    assert growth["origin"]["file"] == str(script) and passes_through(growth["stack"], "collect")
    assert {record["pid"]: record["cause"] for record in report.of_type("memory")}[growth["pid"]] == "python"
    replayed = replay(recording)
    assert replayed.of_type("growth") == report.of_type("growth") and replayed.of_type("memory") == report.of_type("memory")

    folded = tool("export", "--format", "folded", "-o", "-", recording).stdout.splitlines()
    assert sum(int(line.split()[-1]) for line in folded) == pytest.approx(sum(record["bytes"] for record in report.of_type("growth")), rel=0.01)
    tool("export", "--format", "pprof", "-o", lab.directory / "growth.pb.gz", recording)
    assert "collect" in subprocess.check_output([ROOT / "build/deps/pprof", "-top", "-cum", lab.directory / "growth.pb.gz"], text=True)
    assert "collect" in tool("report", "--html", "-", recording).stdout


def test_growth_refreshes_on_a_terminal(lab, growing):
    target = lab.start_ready(growing, "allocate_for_ever")
    target.send_line()
    screen = subprocess.check_output(["script", "-qec", f"{TOOL} memory --no-probes --duration 2.5 {target.pid}", "/dev/null"], text=True,
                                     env={**os.environ, "TERM": "xterm"}, stdin=subprocess.DEVNULL)
    assert [page.count("allocate_for_ever") for page in screen.split("\033[H\033[J")[1:]] == [1, 1, 1]


def test_the_profile_names_the_blocks_that_pin_free_memory(lab, build):
    recording = lab.directory / "trace.hw"
    target, tracer = lab.begin("attach", [build("../cases/grow-freed-but-pinned/refresh.c")], ["--record", recording, "--top", "100ms"])
    tracer.await_text(tracer.out, "held in place")
    target.send_line()
    tracer.wait()
    for text in (tracer.out.read_text(), tool("report", recording).stdout):
        assert re.search(r"held in place by \d+ blocks from refresh.c:\d+ in keep_summary", text)
    assert replay(recording).of_type("profile")[0]["peak_resident"] > 90 * MIB
    assert '"name":"resident"' in tool("export", "--format", "chrome", "-o", "-", recording).stdout


def test_top_puts_steady_growth_before_one_large_block(lab, growing):
    target, tracer = lab.begin("attach", [growing, "allocate_steadily"], ["--top", "200ms"])
    target.await_text(target.out, "done")
    tracer.interrupt()
    pages = [page for page in tracer.out.read_text().split("\n[") if "allocate_once" in page]
    assert "resident" in pages[0] and all(page.index("allocate_steadily") < page.index("allocate_once") for page in pages[:3])


def test_a_programs_own_mappings_are_in_the_profile(lab, growing):
    recording = lab.directory / "trace.hw"
    target, tracer = lab.begin("run", [growing, "map_and_unmap_half", "use_stack"], ["--record", recording, "--leaks"])
    target.send_line()
    tracer.wait()
    profile, = replay(recording).of_type("profile")
    most = profile["top"]["inuse_space"][0]
    assert most["value"] == 16 * MIB and passes_through(most["stack"], "mremap", "map_and_unmap_half")
    assert profile["inuse_space"] < 17 * MIB and profile["peak_space"] >= 16 * MIB and not tracer.report().findings


@pytest.mark.parametrize("how", ["run", "attach", "memory"])
def test_a_kill_for_memory_has_its_limit_its_parts_and_what_grew(lab, growing, small_cgroup, how):
    recording = lab.directory / "trace.hw"
    report = lab.trace(how, [*small_cgroup[1], growing, "allocate_for_ever"], ["--record", recording, *["--duration", "100"] * (how == "memory")])
    finding = report.only("out-of-memory")
    assert report.status == 137 and finding["limit"] == 128 * MIB and finding["limited_by"] == "cgroup"
    assert sum(finding["parts"].values()) == finding["rss"] == pytest.approx(128 * MIB, rel=0.1)
    assert finding["origin"]["function"] == "allocate_for_ever" and finding["growth"][0]["bytes"] > 100 * MIB
    assert replay(recording).findings == report.findings


@pytest.mark.disruptive
def test_a_stopped_tracer_does_not_keep_a_killed_processs_memory(lab, growing):
    target = lab.start_ready(growing, "fill_mapping")
    tracer = lab.start_tool("attach", target.pid)
    target.send_line()
    target.await_text(target.out, "done")
    memory = os.open(f"/proc/{target.pid}/mem", os.O_RDONLY)
    start = int(Path(f"/proc/{target.pid}/maps").read_text().split("-")[0], 16)
    tracer.popen.send_signal(signal.SIGSTOP)
    target.kill()
    looks = 0
    while os.pread(memory, 1, start):
        looks += 1
        time.sleep(0.01)
    os.close(memory)
    tracer.popen.send_signal(signal.SIGCONT)
    assert looks < 100 and tracer.wait() == 0 and not tracer.report().findings
