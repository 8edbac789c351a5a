"""No probe lies in a restartable sequence. The program checks that the code of its sequences is unchanged."""

import shutil
import struct
import subprocess

import pytest

pytestmark = pytest.mark.strict

LINKS = {
    "pie": "",
    "fixed": "-no-pie",
    "static": "-static",
    "packed-relocations": "-Wl,-z,pack-relative-relocs",
    "own-signature": "-DOWN_SIGNATURE",
}


def rseq_spots(report):
    return [spot for spot in report.summary["blind_spots"] if "restartable sequence" in spot]


@pytest.mark.parametrize("link", LINKS)
def test_an_allocator_is_followed_from_outside_its_sequences(lab, build, link):
    report = lab.trace("run", [build("rseq_allocator.c", LINKS[link]), "double_free"])
    assert report.status == 0 and report.only("double-free")["size"] == 24 and not rseq_spots(report)


def test_descriptors_are_found_without_the_name_of_their_section(lab, build):
    program = lab.directory / "renamed"
    shutil.copy(build("rseq_allocator.c"), program)
    program.write_bytes(program.read_bytes().replace(b"__rseq_cs\0", b"unrelated\0"))
    report = lab.trace("run", [program, "double_free"])
    assert report.status == 0 and report.only("double-free")["size"] == 24


def test_descriptors_whose_pointers_are_only_in_relocations(lab, build):
    """lld leaves zeros where GNU ld also writes the addresses."""
    original, section, program = build("rseq_allocator.c"), lab.directory / "section", lab.directory / "zeroed"
    subprocess.run(["objcopy", "-O", "binary", "--only-section=__rseq_cs", original, section], check=True)
    descriptors = section.read_bytes()
    zeroed = b"".join(struct.pack("4Q", 0, 0, size, 0) for _, _, size, _ in struct.iter_unpack("4Q", descriptors))
    shutil.copy(original, program)
    assert program.read_bytes().count(descriptors) == 1
    program.write_bytes(program.read_bytes().replace(descriptors, zeroed))
    report = lab.trace("run", [program, "double_free"])
    assert report.status == 0 and report.only("double-free")["size"] == 24


def test_a_free_that_restarts_is_one_free(lab, build):
    report = lab.trace("run", [build("rseq_allocator.c"), "restarted_free"])
    assert (report.status, report.kinds) == (0, []) and "tbb" in report.summary["allocators"]


def test_an_allocator_with_no_room_for_a_probe_is_not_followed(lab, build):
    report = lab.trace("run", [build("rseq_allocator.c", "-DNO_ROOM"), "double_free"], ["--leaks"])
    assert (report.status, report.kinds) == (0, []) and "tbb" not in report.summary["allocators"]
    assert [spot.split()[0] for spot in rseq_spots(report)] == ["tbb"]
