/* The *scene* of a death: what is kept of a dying process, to find the clues that event.h lists.
 *
 * It is read while the memory is still there, and without any symbol, since the thread may be waiting. The
 * clues are chosen afterwards. */
#pragma once

#include "examine/deaths/thread_sightings.h"
#include "examine/heap/pointer_trail.h"

/* What BPF has sent of a process that could not be paused. Zeroed, it is empty. */
struct copied_surroundings {
    copied_thread_vec threads;
    struct area_list distant_areas; /* see wrapped_index.h */
};

void copied_surroundings_free(struct copied_surroundings *copies);

/* Zeroed, it is empty. It owns its sightings. */
struct death_scene {
    struct sighting dying; /* it has no frames unless the scene has been read */
    sighting_vec others;
    struct pointer_trail trail; /* of a fault */
    bool has_bad_data;          /* it is a bad access, or a death inside an allocator */
    bool has_clue;
    struct event clue; /* an EVENT_WRAPPED_INDEX or an EVENT_BAD_INSTRUCTION */
};

void death_scene_free(struct death_scene *scene);
