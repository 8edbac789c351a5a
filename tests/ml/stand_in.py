"""Builds stand-ins for CUDA's runtime and driver, on which the CUDA build of PyTorch runs without a GPU.

Usage: stand_in.py DIRECTORY. It prints the value for LD_PRELOAD.
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REAL_RUNTIME = ROOT / "build/deps/torch-cuda/lib/libcudart.so.12"
REAL_DRIVER = ROOT / "build/deps/cuda-driver/cuda-compat/libcuda.so.1"


def functions_in(library):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return {line.split()[2].split("@")[0] for line in listing.splitlines() if line.split()[1] == "T"}


def build_like(real, source, directory, flags):
    """Each function of the real library that the source lacks does nothing, and succeeds."""
    library, stubs = directory / real.name, directory / "stubs.c"
    command = ["gcc", "-O2", "-g", "-w", "-shared", "-fPIC", "-fno-ipa-icf", f"-Wl,-soname,{real.name}", "-o", library,
               ROOT / "tests/programs" / source]
    subprocess.run([*command, *flags], check=True)
    missing = functions_in(real) - functions_in(library) - {"_init", "_fini"}
    stubs.write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in sorted(missing)))
    subprocess.run([*command, stubs, *flags], check=True)
    return library


def build(directory):
    driver = build_like(REAL_DRIVER, "device_driver.c", directory, [])
    runtime = build_like(REAL_RUNTIME, "device_runtime.c", directory, ["-Wl,--default-symver", driver])
    return f"{driver}:{runtime}"


if __name__ == "__main__":
    print(build(Path(sys.argv[1]).resolve()))
