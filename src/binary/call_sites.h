/* What is known of a call from its return address, for one call or for all in an area of code. */
#pragma once

#include "binary/unwind_rule.h"

#define CALL_AREA_SIZE 8192UL

struct call_target {
    struct api_use use;
    bool is_own_free; /* this file's, called through neither the PLT nor the GOT */
};

struct call_site {
    uint64_t return_address;
    uint64_t rule_end; /* the last return address that the rule holds for */
    struct unwind_rule rule;
    struct call_target target;
};

typedef VEC(struct call_site) call_sites;

struct call_target binary_call_target(struct binary *binary, uint64_t return_address);
/* In order: all that looks like a call, ends in the area from `start` on, and has an ordinary rule in the
 * tables. */
call_sites binary_call_sites(struct binary *binary, uint64_t start);
