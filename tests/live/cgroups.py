"""Cgroups with a limit on memory."""

import re
import tempfile
from pathlib import Path

from harness import wait_until


def limited_cgroup(lab, limit):
    """The body of a fixture. The cgroup lies below our own where that may have one."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    legacy = [mount[1] for mount in mounts if mount[2] == "cgroup" and "memory" in mount[3].split(",")]
    parent = legacy[0] + re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())[1] if legacy else next(m[1] for m in mounts if m[2] == "cgroup2")
    path = Path(tempfile.mkdtemp(prefix="heapwarden-test-", dir=parent))
    (path / ("memory.limit_in_bytes" if legacy else "memory.max")).write_text(str(limit))
    for swap in {path / "memory.swappiness", path / "memory.swap.max"} & set(path.iterdir()):
        swap.write_text("0")
    yield path, ["sh", "-c", f'echo $$ >{path}/cgroup.procs && exec "$@"', "sh"], bool(legacy)
    lab.close()
    wait_until(lambda: not (path / "cgroup.procs").read_text(), "the cgroup to empty")
    path.rmdir()
