/* What a core file says of its process as a whole, and of how that ended. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct core_facts {
    uint32_t pid, parent;
    char name[16];
    uint32_t signal;        /* that the first thread died of, or 0 */
    int code;               /* the signal's si_code, which is above 0 if the kernel raised it */
    uint64_t fault_address; /* 0 if the signal has none */
    bool is_forked;         /* the process had not called exec since its fork */
    bool is_cut;            /* the file ends before some of the memory that it should have */
};
