"""The allocators that Arrow has built in."""

import re

import pytest

from harness import Report, from_conda, tool

MIB = 1 << 20


def survey_of(lab, statements, pool="mimalloc"):
    script = f"print('ready', flush=True); input()\nimport ctypes, pyarrow\n{statements}\nprint('done', flush=True); input()"
    target = lab.start_ready(from_conda("arrow") / "bin/python", "-c", script, env={"ARROW_DEFAULT_MEMORY_POOL": pool})
    target.send_line()
    target.await_text(target.out, "done")
    memory, = Report(tool("memory", "--json", "-", target.pid).stdout).of_type("memory")
    return memory, target.out.read_text()


def test_an_import_alone_gives_no_heap_but_glibcs(lab):
    memory, _ = survey_of(lab, "")
    assert [heap["name"] for heap in memory["allocators"]] == ["glibc"] and "other_heaps" not in memory


@pytest.mark.parametrize("pool", ["mimalloc", "jemalloc"])
def test_the_pool_in_use_has_its_own_name_and_size(lab, pool):
    memory, output = survey_of(lab, "kept = [pyarrow.allocate_buffer(4096) for _ in range(16000)]\n"
                                    "print('allocated', pyarrow.total_allocated_bytes())", pool)
    heap, = (heap for heap in memory["allocators"] if heap["name"] != "glibc")
    assert heap["name"] == pool and "libarrow" in heap["file"]
    assert heap["in_use"] == pytest.approx(int(re.search(r"allocated (\d+)", output)[1]), rel=0.02)


def test_a_pool_that_has_been_emptied_is_free(lab):
    memory, _ = survey_of(lab, "data = pyarrow.allocate_buffer(100 << 20); ctypes.memset(data.address, 1, data.size); del data")
    assert memory["cause"] == "fragmentation" and memory["parts"]["heap_free"] > 100 * MIB and "release_unused" in memory["hint"]
