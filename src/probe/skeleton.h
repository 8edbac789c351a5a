/* bpftool's handles on the BPF programs and maps. They serve for both builds. */
#pragma once

#include <bpf/libbpf.h>

#include "maps.h"

#ifdef __clang_analyzer__
/* It cannot see that libbpf frees this. */
#define bpf_object__destroy_skeleton(skeleton)                                                               \
    ((skeleton) ? free((skeleton)->maps), free((skeleton)->progs), free(skeleton) : (void)0)
#endif
#include "tracer.skel.h"
