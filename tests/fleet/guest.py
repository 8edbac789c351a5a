"""An emulated Debian machine with systemd and podman, and no network but at most one port of the host's loopback."""

import base64
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

from harness import ROOT

HERE = Path(__file__).parent
KERNEL = ROOT / "build/deps/linux-stock"
PATIENCE = 600
# Where the guest finds that port.
HOST_ADDRESS = "10.0.2.100"
UNIT = "[Service]\nExecStart=/work/commands.sh\n"


def copy_with_libraries(program, root, name):
    libraries = re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", program], text=True, capture_output=True).stdout)
    for source, path in [(program, name), *zip(libraries, libraries)]:
        (root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path.lstrip("/"))


def make_initramfs(directory, files):
    root = directory / "initramfs"
    for name in ("bin", "dev", "disk", "modules", "files/work", "files/etc/systemd/system/multi-user.target.wants"):
        (root / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    shutil.copy(HERE / "boot.sh", root / "init")
    for file in [HERE / "commands.sh", "/bin/busybox", *files]:
        shutil.copy(file, root / "files/work")
    (root / "files/etc/hostname").write_text("node-7\n")
    (root / "files/etc/systemd/system/commands.service").write_text(UNIT)
    (root / "files/etc/systemd/system/multi-user.target.wants/commands.service").symlink_to("../commands.service")
    version, = (path.name for path in KERNEL.glob("lib/modules/*"))
    subprocess.run(["depmod", "-b", KERNEL, version], check=True)
    needed = subprocess.check_output(["modprobe", "-d", KERNEL, "-S", version, "--show-depends", "-a", "virtio_pci", "virtio_blk", "crc32c_generic",
                                      "ext4", "overlay", "unix_diag", "tcp_diag", "virtio_net", "veth"], text=True)
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
        shutil.copy(module, root / f"modules/{number:02}-{Path(module).name}")
    subprocess.run("find . | cpio -o -H newc --quiet >../initramfs.cpio", shell=True, check=True, cwd=root)
    return directory / "initramfs.cpio"


class Guest:
    def __init__(self, directory, files, host_port=None):
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", ROOT / "build/deps/guests/fleet", directory / "disk", "3G"], check=True)
        kernel, = KERNEL.glob("boot/vmlinuz-*")
        self.console = directory / "console"
        ours, theirs = socket.socketpair()
        network = []
        if host_port:
            forward = f"tcp:{HOST_ADDRESS}:{host_port}-cmd:/bin/busybox nc 127.0.0.1 {host_port}"
            network = ["-netdev", f"user,id=net,restrict=on,guestfwd={forward}", "-device", "virtio-net-pci,netdev=net,romfile="]
        # With a thread for each CPU, qemu can miss the kernel patching its own code.
        self.qemu = subprocess.Popen(
            ["qemu-system-x86_64", "-accel", "tcg,thread=single", "-cpu", "qemu64", "-smp", "2", "-m", "2048", "-nodefaults", "-display", "none",
             "-no-reboot", "-kernel", kernel, "-initrd", make_initramfs(directory, files),
             "-append", "console=ttyS0 quiet panic=-1 mitigations=off net.ifnames=0",
             "-drive", f"file={directory}/disk,format=raw,if=virtio,cache=unsafe", "-serial", f"file:{self.console}",
             "-chardev", f"socket,id=commands,fd={theirs.fileno()}", "-serial", "chardev:commands", *network], pass_fds=[theirs.fileno()])
        theirs.close()
        ours.settimeout(PATIENCE)
        self.line = ours.makefile("rwb")
        assert self.line.readline(), self.console.read_text()

    def attempt(self, command):
        self.line.write(base64.b64encode(command.encode()) + b"\n")
        self.line.flush()
        status, output = self.line.readline().split(b" ")
        return int(status), base64.b64decode(output).decode(errors="replace")

    def run(self, command):
        status, output = self.attempt(command)
        assert status == 0, f"{command}: {output}"
        return output

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE / 2
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out waiting for {what}\n" + self.run("journalctl -n 60 -o cat")
            time.sleep(2)
        return result

    def close(self):
        self.qemu.kill()
        self.qemu.wait()
