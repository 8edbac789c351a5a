"""A change in a freed block is accused only on proof: vouching, the replica, and heaps that are released whole."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import compile_program, passes_through

each_spelling = pytest.mark.parametrize("spelling", [[], ["by_numbers"]], ids=["by_name", "by_numbers"])


def spots(report):
    return " ".join(report.summary["blind_spots"])


@pytest.fixture
def controls(build):
    return build("jemalloc_controls.c", "-ljemalloc")


@pytest.mark.parametrize("flags", ["-ljemalloc", "-no-pie -l:libjemalloc_pic.a -lm"])
def test_jemalloc_vouches_for_its_default_settings(lab, build, flags):
    report = lab.trace("run", [build("jemalloc_controls.c", flags), "write"])
    assert passes_through(report.only("use-after-free")["alloc_stack"], "make_record")
    assert "jemalloc" not in spots(report)


def test_the_settings_are_known_before_a_process_can_die(lab, controls):
    assert lab.trace("run", [controls, "write_and_die"]).kinds == ["use-after-free"]


@pytest.mark.parametrize("setting, words", [("prof:true", "its profiler is on"), ("stats_interval:1000000000", "its statistics")])
def test_a_change_under_other_settings_is_a_blind_spot(lab, controls, setting, words):
    report = lab.trace("run", [controls, "write"], env={"MALLOC_CONF": setting})
    assert report.kinds == [] and words in spots(report)


def library_path(name):
    return Path(subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip())


def test_a_change_under_an_unknown_build_is_a_blind_spot(lab, build):
    """Real libraries, into which the texts of other builds are patched. They need build IDs of their own."""
    def patched(library, old, new):
        contents = library.read_bytes()
        assert len(old) == len(new) and old in contents
        note = re.search(rb"\x03\0\0\0GNU\0(.{8})", contents, re.DOTALL)
        copy = lab.directory / library.name
        copy.write_bytes((contents.replace(note[1], b"patched!") if note else contents).replace(old, new))
        copy.chmod(0o755)
        return copy

    program, musl_program = build("bad_links.c"), build("bad_links.c", "", "musl-gcc")
    libc = library_path("libc.so.6")
    banner = re.search(rb"release version 2\.\d\d", libc.read_bytes())[0]
    mimalloc = patched(library_path("libmimalloc.so.2"), b"corrupted thread-free list", b"corrupted free list entry ")
    musl = patched(next(Path("/lib").glob("ld-musl-*.so.1")), b"reallocarray", b"reallocarrax")
    commands = {
        "newer than version": f"LD_PRELOAD={patched(libc, banner, b'release version 2.99')} {program}",
        "secure or debug build": f"LD_PRELOAD={mimalloc} {program}",
        "old malloc": f"{musl} {musl_program}",
    }
    report = lab.trace("run", ["sh", "-ec", "; ".join(f"{command} behind_link" for command in commands.values())])
    assert report.kinds == [] and [words for words in commands if words not in spots(report)] == []


def test_such_a_change_counts_once_the_program_crashes_through_it(lab, controls):
    report = lab.trace("run", [controls, "write_and_crash"], env={"MALLOC_CONF": "prof:true"})
    finding = report.only("use-after-free")
    assert passes_through(finding["stack"], "follow_field") and passes_through(finding["free_stack"], "write_after_free")


@each_spelling
@pytest.mark.parametrize("use, words", [("reset", "not reported as leaks"), ("destroy", "not reported as leaks"), ("batch", "cannot follow")])
def test_controls_that_free_or_allocate_are_blind_spots(lab, controls, use, words, spelling):
    report = lab.trace("run", [controls, use, *spelling], ["--leaks"])
    assert report.status == 0 and report.kinds == [] and words in spots(report)


def test_a_purge_frees_nothing(lab, controls):
    report = lab.trace("run", [controls, "purge"])
    assert report.status == 0 and "mallctl" not in spots(report)


@pytest.mark.parametrize("behaviour, words", [
    ("loop", "too long"), ("wait", "took too long"), ("crash", "crashed"), ("garbage", "broke off the call"),
    ("wrong_size", "does not answer"), ("wild_pointer", "does not answer"), ("imitation", "does not answer"),
])
def test_hostile_code_in_the_replica_only_causes_a_blind_spot(lab, build, behaviour, words):
    report = lab.trace("run", [build("hostile_allocator.c"), behaviour, "unused"])
    assert report.status == 0 and report.kinds == [] and words in spots(report)


@pytest.mark.parametrize("behaviour", ["honest", "system_calls", "huge_mapping"])
def test_code_in_the_replica_gets_nothing_from_the_kernel(lab, build, open_directory, behaviour):
    """The allocator answers, and so is accused, only if all that it has tried has failed."""
    open_directory.chmod(0o777)
    report = lab.trace("run", [build("hostile_allocator.c"), behaviour, open_directory / "escaped"])
    assert report.kinds == ["use-after-free"] and report.status == 0
    assert not (open_directory / "escaped").exists()


def reuser_of(lab, flags, prefix=""):
    library = compile_program(lab.directory / "liblookalike.so", "lookalike_allocator.c", f"-shared -fPIC -fno-builtin {flags}")
    return compile_program(lab.directory / "reuser", "reuser.c", f"-fno-builtin -DALLOCATE={prefix}malloc -DRELEASE={prefix}free {library}")


def test_googles_tcmalloc_is_followed_but_its_freed_blocks_are_not_judged(lab):
    program = reuser_of(lab, "-DGOOGLE")
    report = lab.trace("run", [program])
    assert report.kinds == [] and "has google-tcmalloc, whose layout is not known" in spots(report)
    assert "google-tcmalloc" in report.summary["allocators"] and "jemalloc" not in report.summary["allocators"]
    assert lab.trace("run", [program, "twice"]).kinds == ["double-free"]


def test_an_allocator_that_imitates_jemalloc_is_not_vouched_for(lab):
    report = lab.trace("run", [reuser_of(lab, "")])
    assert report.kinds == [] and "no function that tells its settings" in spots(report)


def test_a_jemalloc_that_exports_its_internals_is_still_checked(lab):
    report = lab.trace("run", [reuser_of(lab, "-DEXPORTS_ALL", "db_je_"), "twice"])
    assert report.kinds == ["double-free"] and "cannot follow" not in spots(report)
