"""The manual's recipe for Slurm, with Debian's daemons in namespaces of their own."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import PYTHON, ROOT, TESTS, TOOL, let_run, tool, wait_until

DEPS = ROOT / "build/deps"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
PluginDir={plugins}
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName=node1 NodeAddr=127.0.0.1 CPUs=3
PartitionName=all Nodes=node1 Default=YES
"""
# The daemons get no view of the machine's cgroups. glibc resolves no address without an interface beside loopback.
BECOME_NODE = """hostname node1 && ip link set lo up && ip address add 192.0.2.1 dev lo &&
mount --bind hosts /etc/hosts && mount -t tmpfs none /sys/fs/cgroup && mount --bind usr /usr/sbin && echo ready && exec sleep 1000"""
JOB = """
import os, time
from torch.distributed import distributed_c10d as dist
def load_batch():
    time.sleep(1000)
print("ready", flush=True)
if os.environ["SLURM_PROCID"] == "1":
    load_batch()
dist.all_reduce()
"""


def test_the_recipe_gathers_one_verdict(lab):
    directory = lab.directory
    plugins, = DEPS.glob("slurm-plugins/usr/lib/*/slurm-wlm")
    (directory / "slurm.conf").write_text(CONFIGURATION.format(plugins=plugins, directory=directory))
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (directory / "hosts").write_text("127.0.0.1 localhost node1\n")
    (directory / "train.py").write_text(JOB)
    # slurmd starts slurmstepd by its absolute path.
    (directory / "usr").mkdir()
    shutil.copy(DEPS / "slurmd/usr/sbin/slurmstepd-wlm", directory / "usr/slurmstepd")
    (directory / "usr/heapwarden").symlink_to(TOOL)
    (directory / "usr/sudo").write_text('#!/bin/sh\nexec "$@"\n')
    (directory / "usr/sudo").chmod(0o755)
    node = lab.start_ready("unshare", "--net", "--uts", "--mount", "sh", "-c", BECOME_NODE)
    on_node = ["nsenter", "--net", "--uts", "--mount", f"--wd={directory}", "--target", str(node.pid), "env",
               f"SLURM_CONF={directory}/slurm.conf", f"LD_LIBRARY_PATH={plugins}", f"PATH={DEPS}/slurm-client/usr/bin:/usr/sbin:/usr/bin",
               f"PYTHONPATH={TESTS}/programs/job/site-packages"]
    daemons = [lab.start(*on_node, DEPS / name / f"usr/sbin/{name}-wlm", "-D") for name in ("slurmctld", "slurmd")]
    wait_until(lambda: "idle" in subprocess.run([*on_node, "sinfo"], capture_output=True, text=True).stdout or
               any(daemon.has_ended() for daemon in daemons), "the node")
    job = lab.start(*on_node, "srun", "--ntasks", 3, PYTHON, "train.py")
    try:
        wait_until(lambda: job.out.read_text().count("ready") == 3 or job.has_ended(), "the tasks")
        assert not job.has_ended(), "".join(process.err.read_text() for process in [job, *daemons])
        let_run(job.pid, 1)
        recipe, = re.findall(r"^srun .*--record -.*", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)
        subprocess.run([*on_node, "sh", "-c", recipe.replace("JOBID", "1").replace("NODES", "1")], check=True)
    finally:
        subprocess.run([*on_node, "scancel", "--signal=KILL", "1"])
        job.wait()
    text = tool("report", *Path(directory).glob("*.hw")).stdout
    assert re.search(r"possible-hang: rank 1, on \S+, is in load_batch at train.py:5; the other 2 wait in all_reduce", text), text
