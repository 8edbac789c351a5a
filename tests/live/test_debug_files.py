"""A program names its debug files, and must not get root's rights that way."""

import os
import re
import subprocess

import pytest

from conftest import STANDARD
from harness import AS_NOBODY, compile_program

NOBODY = 65534


def has_lines(lab, program):
    os.chown(program, NOBODY, NOBODY)
    frame = lab.trace("attach", [*AS_NOBODY, program, "twice"]).only("double-free")["stack"][1]
    assert frame["function"] == "drop"
    return "file" in frame


@pytest.mark.parametrize("mode", [0o644, 0o600], ids=["public", "root-only"])
def test_a_debug_link_has_the_rights_of_the_programs_owner(lab, open_directory, mode):
    program = compile_program(open_directory / "target", "heap_bugs.c", STANDARD)
    subprocess.run("objcopy --only-keep-debug target target.dbg && objcopy -g --add-gnu-debuglink=target.dbg target",
                   shell=True, check=True, cwd=open_directory)
    (open_directory / "target.dbg").chmod(mode)
    assert has_lines(lab, program) == (mode == 0o644)


@pytest.mark.parametrize("flaw", ["none", "root-only", "elsewhere", "another build"])
def test_the_shared_debug_file(lab, open_directory, flaw):
    """DWARF that names a shared file is used only if that file was opened."""
    program = compile_program(open_directory / "target", "heap_bugs.c", STANDARD)
    shared = (lab.directory if flaw == "elsewhere" else open_directory) / "shared.debug"
    compile_program(shared, "plugin.c", "-shared -fPIC").chmod(0o600 if flaw == "root-only" else 0o644)
    notes = subprocess.check_output(["readelf", "-n", program if flaw == "another build" else shared], text=True)
    (lab.directory / "link").write_bytes(bytes(shared) + b"\0" + bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1]))
    subprocess.run(["objcopy", "--add-section", f".gnu_debugaltlink={lab.directory}/link", program], check=True)
    assert has_lines(lab, program) == (flaw == "none")
