/* What can be learnt of a call from its return address: what it calls, and the unwind rule of the frame that
 * makes it. That can be asked for one call, or for all the calls in an area of CALL_AREA_SIZE bytes
 * of code. */
#pragma once

#include "binary/unwind_rule.h"

#define CALL_AREA_SIZE 8192UL

/* Zeroed if the call goes to no function of the standard heap API. */
struct call_target {
    struct api_use use;
    bool is_own_free; /* it calls this file's free directly, through neither the PLT nor the GOT */
};

struct call_site {
    uint64_t return_address;
    uint64_t rule_end; /* the last return address that the rule holds for */
    struct unwind_rule rule;
    struct call_target target;
};

typedef VEC(struct call_site) call_sites;

struct call_target binary_call_target(struct binary *binary, uint64_t return_address);
/* All that looks like a call in the area from `start` on, and has an UNWIND_FRAME rule in the tables, in the
 * order of the addresses. The bytes are matched and not decoded, so some entries are no calls. The caller
 * frees the vector. */
call_sites binary_call_sites(struct binary *binary, uint64_t start);
