"""The same binary on Debian's kernels, in qemu. Only there may it run on the whole system."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT, TESTS, TOOL, Report, passes_through

KINDS = ["double-free", "invalid-free", "allocator-mismatch", "heap-corruption", "use-after-free", "crash", "api-mismatch", "leak",
         "fork-in-init", "fork-crash", "cuda-after-fork", "deadlock"]
STAND_INS = TESTS / "cases/clean-cuda-version-before-fork"
CUDA_STAND_IN = f"{STAND_INS}/runtime.c {STAND_INS}/driver.c -DcudaGetDevice=cudaGetDeviceCount"
EXPECTED = {**{kind: {kind} for kind in KINDS}, "after-a-fault": {"heap-corruption"}, "threads": set(),
            "seccomp": {"double-free"}, "attach-all": {"fork-deadlock"},
            "watch": {"allocator-abort"}, "any-host": {"double-free"}, "prepared-host": {"double-free"}}


@pytest.fixture(scope="module")
def initramfs(tmp_path_factory, build, heap_bugs, hangs, busy):
    root = tmp_path_factory.mktemp("guest") / "root"

    def add(source, path):
        (root / str(path).lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / str(path).lstrip("/"))

    programs = {"heapwarden": TOOL, "glibc": heap_bugs(), "tcmalloc": heap_bugs("tcmalloc"), "api_bugs": build("api_bugs.cc"), "hangs": hangs,
                "crashes": build("crashes.c"), "busy": busy, "setpriv": shutil.which("setpriv"), "cuda_user": build("cuda_user.c", CUDA_STAND_IN)}
    for name, program in programs.items():
        add(program, f"work/{name}")
        for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True)):
            add(library, library)
    add(hangs.parent / "libplugin.so", hangs.parent / "libplugin.so")
    add("/bin/busybox", "bin/busybox")
    add(TESTS / "programs/guest_init.sh", "init")
    for directory in ("proc", "sys", "dev"):
        (root / directory).mkdir()
    subprocess.run("find . | cpio -o -H newc --quiet >../initramfs", shell=True, check=True, cwd=root)
    return root.parent / "initramfs"


@pytest.mark.parametrize("kernel", os.environ.get("KERNELS", "stock:full").split())
def test_every_kind(tmp_path, initramfs, kernel):
    version, preemption = kernel.split(":")
    image, = ROOT.glob(f"build/deps/linux-{version}/boot/vmlinuz-*")
    # With a thread for each CPU, qemu can miss the kernel patching its own code.
    subprocess.run(["qemu-system-x86_64", "-accel", "tcg,thread=single", "-cpu", "qemu64", "-smp", "2", "-m", "1536",
                    "-nodefaults", "-display", "none", "-no-reboot",
                    "-kernel", image, "-initrd", initramfs, "-append", f"console=ttyS0 quiet panic=-1 preempt={preemption} mitigations=off",
                    "-serial", f"file:{tmp_path}/console", "-serial", f"file:{tmp_path}/reports"], check=True, timeout=1200)
    console = (tmp_path / "console").read_text(errors="replace")
    parts = re.split(r"^step (\S+)\n", (tmp_path / "reports").read_text(), flags=re.MULTILINE)
    reports = dict(zip(parts[1::2], map(Report, parts[2::2])))
    assert {name: set(report.kinds) for name, report in reports.items()} == EXPECTED, console[-3000:]
    assert passes_through(reports["double-free"].findings[0]["alloc_stack"], "make", "twice", "main")
    assert reports["any-host"].summary["blind_spots"] == reports["prepared-host"].summary["blind_spots"] == []
    assert reports["threads"].summary["events"] > 1000 and "BUG" not in console
