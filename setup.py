"""Builds the wheel: the pytest plugin, and the program of `make static` as the script `heapwarden`."""

import os
import platform
import shutil
import subprocess
import sys

from setuptools import Command, setup  # type: ignore[import]

# `make wheel` sets these two for the program that it has built, which may be for another processor.
PROGRAM = os.environ.get("HEAPWARDEN_WHEEL_PROGRAM")
MACHINE = os.environ.get("HEAPWARDEN_WHEEL_MACHINE", platform.machine())


def make_program() -> str:
    if sys.platform != "linux" or MACHINE not in ("x86_64", "aarch64"):
        raise SystemExit(f"heapwarden needs Linux on x86-64 or arm64, and this is {sys.platform} on {MACHINE}")
    if subprocess.run(f"make -s -j{os.cpu_count()} BUILD=build static", shell=True).returncode != 0:
        packages = subprocess.check_output(["scripts/setup", "list"], text=True).strip()
        raise SystemExit(f"heapwarden could not be built. On Debian or Ubuntu, this installs what it needs:\n\n"
                         f"    sudo apt-get install {packages}\n")
    return "build/heapwarden-static"


class BuildProgram(Command):  # type: ignore[misc]
    """It stands in for build_scripts, which takes every script for text."""

    def initialize_options(self) -> None:
        self.build_dir = ""

    def finalize_options(self) -> None:
        self.build_dir = self.get_finalized_command("build").build_scripts

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        os.makedirs(self.build_dir, exist_ok=True)
        shutil.copy(PROGRAM or make_program(), os.path.join(self.build_dir, "heapwarden"))


setup(scripts=["heapwarden"], cmdclass={"build_scripts": BuildProgram},
      # The program needs no library at all, so the oldest tag that arm64 has will do.
      options={"build": {"build_base": "build/python"}, "bdist_wheel": {"plat_name": f"manylinux2014_{MACHINE}"}})
