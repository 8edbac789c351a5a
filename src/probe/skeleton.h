/* The skeleton is the header that bpftool generates, with a handle on each BPF program and map. The one for
 * the full build serves for the old kernels' build too. Include it through this file. */
#pragma once

#include <bpf/libbpf.h>

#include "maps.h"

#ifdef __clang_analyzer__
/* The analyzer cannot see that libbpf frees this. */
#define bpf_object__destroy_skeleton(skeleton)                                                               \
    ((skeleton) ? free((skeleton)->maps), free((skeleton)->progs), free(skeleton) : (void)0)
#endif
#include "tracer.skel.h"
