"""What the descriptors in src/allocators know, and the lint that keeps that knowledge there."""

import subprocess

import pytest

from harness import ROOT, passes_through


@pytest.mark.parametrize("size,page", [(24, 0), (24, 5), (1024, 0), (1032, 9)])
def test_a_pointer_over_the_link_is_found_in_every_size_that_the_tcache_takes(lab, build, size, page):
    finding = lab.trace("run", [build("tcache_link.c"), str(size), str(page)]).only("use-after-free")
    assert finding["size"] == size
    assert passes_through(finding["alloc_stack"], "make_node")


def lint(directory, name, text):
    """Checks a tree with three allocators and one more file."""
    files = {f"src/allocators/{allocator}/{allocator}.c": f'const char *name = "{allocator}";' for allocator in ("glibc", "jemalloc", "cuda")}
    for path, contents in {**files, name: text}.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(contents)
    return subprocess.run([ROOT / "scripts/check-layers", directory / "src"], capture_output=True, text=True)


@pytest.mark.parametrize("name, text, complaint", [
    ("src/detect/a.c", 'if (!strcmp(name, "glibc"))', '"glibc" names an allocator'),
    ("src/trace/a.c", 'const char *names[] = {"jemalloc"};', '"jemalloc" names an allocator'),
    ("src/output/a.c", 'if (!strcmp(name, "glibc"))', '"glibc" names an allocator'),
    ("src/examine/a.c", 'if (!strcmp(name, "cuda"))', '"cuda" names an allocator'),
    ("src/examine/a.c", "if (kind == &glibc_allocator)", "glibc_allocator names an allocator"),
    ("src/examine/a.c", "bool is_jemalloc;", "is_jemalloc names an allocator"),
    ("bpf/a.bpf.h", "if (flags & HW_SITE_GLIBC_CHUNKS)", "HW_SITE_GLIBC_CHUNKS names an allocator"),
    ("src/trace/a.c", '#include "allocators/glibc.h"', "allocators/glibc.h names an allocator"),
    ("src/cli/a.c", '#include "allocators/glibc/arenas.h"', "cli may not include allocators/glibc/arenas.h"),
])
def test_lint_refuses_a_choice_by_an_allocators_name(tmp_path, name, text, complaint):
    result = lint(tmp_path, name, text)
    assert result.returncode == 1
    assert complaint in result.stderr


@pytest.mark.parametrize("name, text", [
    ("src/cli/a.c", '/* "glibc" and jemalloc */ puts("jemalloc trusts this size");'),
    ("src/output/a.c", 'json_add_object(record, "glibc");'),
    ("src/target/a.c", "bool is_glibc_thread;"),
    ("bpf/allocators/glibc.bpf.h", "bool glibc_chunk;"),
])
def test_lint_allows_other_mentions_of_those_names(tmp_path, name, text):
    result = lint(tmp_path, name, text)
    assert (result.returncode, result.stderr) == (0, "")
