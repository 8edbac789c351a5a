"""What the descriptors in src/allocators know, and the lint that keeps that knowledge there."""

import pytest

from harness import passes_through


@pytest.mark.parametrize("size", [24, 1024, 1032])
def test_a_pointer_over_the_link_is_found_in_every_size_that_the_tcache_takes(lab, build, size):
    finding = lab.trace("run", [build("tcache_link.c"), str(size)]).only("use-after-free")
    assert finding["size"] == size
    assert passes_through(finding["alloc_stack"], "make_node")
