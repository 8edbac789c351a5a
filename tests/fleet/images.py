"""The container images that the guests run."""

import functools
import shutil
import subprocess
import tarfile
from pathlib import Path

from guest import copy_with_libraries
from harness import ROOT, compile_program

HEAP_BUGS = "-DALLOCATE=malloc -DRESIZE=realloc -DRELEASE=free"


def build_image(directory):
    """From this tree, on a base that comes from the same mirror as this machine's packages."""
    buildah = ["buildah", "--root", directory / "storage", "--runroot", directory / "state", "--storage-driver", "vfs"]
    base = subprocess.check_output([*buildah, "from", "scratch"], text=True).strip()
    subprocess.run([*buildah, "add", "--quiet", base, ROOT / "build/deps/guests/base", "/"], check=True)
    subprocess.run([*buildah, "commit", "--quiet", "--rm", base, "base"], check=True)
    mounts = [f"--volume={path}:{path}:ro" for path in ("/etc/apt/apt.conf.d", "/usr/local/share/ca-certificates")]
    subprocess.run([*buildah, "build", "--isolation=chroot", "--network=host", *mounts, "--build-arg", "BASE=localhost/base", "-f", "deploy/Containerfile",
                    "-t", "heapwarden:local", "."], cwd=ROOT, check=True)
    subprocess.run([*buildah, "push", "--quiet", "heapwarden:local", f"docker-archive:{directory}/image.tar:localhost/heapwarden:local"], check=True)
    shutil.rmtree(directory / "storage")


@functools.cache
def agents_image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    build_image(directory)
    return directory / "image.tar"


def make_jobs(directory):
    """Returns programs that fail, and then a root file system that has them in /work."""
    programs = [compile_program(directory / "heap_bugs", "heap_bugs.c", HEAP_BUGS), compile_program(directory / "growing", "growing.c"),
                compile_program(directory / "two_mutexes", "two_mutexes.c")]
    for program in [*programs, Path("/bin/busybox")]:
        copy_with_libraries(program, directory / "jobs", f"work/{program.name}")
    with tarfile.open(directory / "jobs.tar", "w") as archive:
        archive.add(directory / "jobs", ".")
    return [*programs, directory / "jobs.tar"]
