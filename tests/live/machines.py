"""Emulated machines with Debian's kernels. Each sees a /usr and this repository, read-only, and one directory to work in.

machines.py NAME SCRIPT [QEMU_OPTION...] runs a shell script in one, in the current directory.
"""

import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT, TESTS, TOOL

DEPS = ROOT / "build/deps"
ARM64_ROOT = DEPS / "guests/arm64"
KERNEL_ROOTS = {"5.10": DEPS / "guests/5.10", "stock": DEPS / "linux-stock", "6.12": DEPS / "linux-6.12",
                "newest": DEPS / "guests/newest", "arm64": ARM64_ROOT}
# The first has pointer authentication and BTI.
QEMU = {"arm64": "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off".split(), "x86-64": "qemu-system-x86_64 -cpu qemu64".split()}


class Machine:
    """`name` is one of KERNEL_ROOTS, and may be followed by a colon and a preemption mode."""

    def __init__(self, name, directory):
        self.kernel, _, self.preemption = name.partition(":")
        self.directory = directory
        self.is_arm64 = self.kernel == "arm64"
        self.root = ARM64_ROOT if self.is_arm64 else Path("/")
        self.tool = ROOT / "build/arm64/heapwarden" if self.is_arm64 else Path(TOOL)
        self.can_pause = self.kernel != "5.10"
        self.build_path = f"{ARM64_ROOT}/cross:{os.environ['PATH']}" if self.is_arm64 else os.environ["PATH"]

    def make_initramfs(self, script):
        root, kernel = self.directory / "initramfs", KERNEL_ROOTS[self.kernel]
        shutil.rmtree(root, ignore_errors=True)
        (root / "modules").mkdir(parents=True)
        shutil.copy(self.root / "bin/busybox", root)
        shutil.copy(self.tool, root / "heapwarden")
        shutil.copy(TESTS / "programs/guest_init.sh", root / "init")
        (root / "settings").write_text(f"repository={ROOT} deps={DEPS.resolve()} work={self.directory} script={shlex.quote(script)}\n")
        modules, = {path.resolve() for path in (*kernel.glob("lib/modules/*/kernel"), *kernel.glob("usr/lib/modules/*/kernel"))}
        base, version = modules.parents[3], modules.parent.name
        if not (modules.parent / "modules.dep").exists():
            subprocess.run(["depmod", "-b", base, version], check=True)
        needed = subprocess.check_output(["modprobe", "-d", base, "-S", version, "--show-depends", "-a", "virtio_pci", "9pnet_virtio", "9p"], text=True)
        for number, module in enumerate(map(Path, dict.fromkeys(re.findall(r"insmod (\S+)", needed)))):
            (root / f"modules/{number:02}.ko").write_bytes(lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes())
        subprocess.run("find . | cpio -o -H newc --quiet >../initramfs.cpio", shell=True, check=True, cwd=root)
        return self.directory / "initramfs.cpio"

    def run(self, script, timeout, qemu_options=()):
        """Boots, runs the shell script in the directory, and returns all that the console has shown."""
        kernel = KERNEL_ROOTS[self.kernel]
        image, = [*kernel.glob("boot/vmlinuz-*")] or kernel.glob("usr/lib/modules/*/vmlinuz")
        shares = {"usr": f"{self.root / 'usr'},readonly=on", "repository": f"{ROOT},readonly=on", "deps": f"{DEPS.resolve()},readonly=on",
                  "work": self.directory}
        options = f"console={'ttyAMA0' if self.is_arm64 else 'ttyS0'} quiet panic=-1 mitigations=off preempt={self.preemption or 'none'}"
        # With a thread for each CPU, qemu can miss the kernel patching its own code.
        subprocess.run([*QEMU["arm64" if self.is_arm64 else "x86-64"], "-accel", "tcg,thread=single", "-smp", "2", "-m", "2048", "-nodefaults",
                        "-display", "none", "-no-reboot", "-kernel", image, "-append", options, "-serial", f"file:{self.directory}/console",
                        "-initrd", self.make_initramfs(script), *qemu_options,
                        *(word for tag, path in shares.items()
                          for word in ("-virtfs", f"local,mount_tag={tag},security_model=none,multidevs=remap,path={path}"))],
                       check=True, timeout=timeout)
        return (self.directory / "console").read_text(errors="replace")


if __name__ == "__main__":
    print(Machine(sys.argv[1], Path.cwd()).run(sys.argv[2], None, sys.argv[3:]))
