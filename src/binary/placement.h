/* The ways to place sites, among which sites.c chooses by a function's role. See sites.h for the terms.
 *
 * Each appends to binary->sites. `code` is the whole function in the order of its addresses, or is empty if
 * the function could not be decoded. */
#pragma once

#include "binary/wanted_probe.h"

#define MAX_SITES_PER_FILE 2048
/* A site's frame is at most so large. */
#define MAX_SITE_FRAME_SIZE 4096

struct placement {
    struct binary *binary;
    /* The function is an allocator's or a declared pool's, and so needs every one of its sites. */
    bool needs_all_sites;
    enum site_obstacle obstacle; /* the first that rules out the function's group */
};

/* placement.c */

bool binary_has_site(const struct binary *binary, uint64_t address);
/* Whether the unwind tables, if there are any for the address, give the frame this size too. It guards
 * against a mistake of the decoder. */
bool unwind_tables_agree(struct binary *binary, uint64_t address, uint32_t frame_size);
/* Call this for each site that is wanted and cannot be had. */
void note_obstacle(struct placement *placement, enum site_obstacle obstacle);
/* The only way to add a site. It does nothing if the address has one already, and notes the obstacle if it
 * may not have one. */
void place_site(struct placement *placement, uint64_t address, struct hw_site site,
                const struct allocator_kind *allocator);

/* place_entry.c */

/* One site that every call passes once, and at which the arguments can be read. With an empty `code` it is
 * the function's first instruction. */
void place_at_entry(struct placement *placement, const struct wanted_probe *probe,
                    const instruction_vec *code, uint16_t flags);

/* place_exits.c */

/* Sites on each way by which the function returns, also from the functions of this file that it jumps to.
 * With `has_own_exits` only those other functions are left to do. */
void place_at_exits(struct placement *placement, const struct wanted_probe *probe, enum hw_role role,
                    bool has_own_exits);

/* place_jumps.c */

/* Sites on the jumps by which an allocator's own code goes on into its free. */
void place_on_handovers(struct placement *placement, const struct wanted_probe *probe);
/* Sites on the tail calls that may go to another file. Such a call returns where no exit is probed. */
void place_on_jumps_out_of_file(struct placement *placement, const struct wanted_probe *probe);

/* place_once.c */

/* Sites before and behind the call by which pthread_once or std::call_once runs the routine. It also marks
 * the function's code, for stacks. */
void place_around_once_routine(struct placement *placement, const struct wanted_probe *probe,
                               const instruction_vec *code);

/* place_loader.c */

/* Sites where the dynamic loader has finished adding or removing libraries. `probe` is _dl_debug_state. */
void place_in_loader(struct placement *placement, const struct wanted_probe *probe);
