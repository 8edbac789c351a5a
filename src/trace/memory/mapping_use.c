#include "trace/memory/mapping_use.h"

#include "target/processes.h"

#define PAGES_PER_READ 4096

static uint64_t count_used_bytes(struct target *memory, uint64_t start, uint64_t end)
{
    uint64_t used = 0;
    for (uint64_t at = start; at < end; at += PAGES_PER_READ * (uint64_t)HW_PAGE) {
        uint8_t states[PAGES_PER_READ];
        size_t count = MIN((end - at) / HW_PAGE, PAGES_PER_READ);
        target_page_states(memory, at, count, states);
        for (size_t i = 0; i < count; i++)
            if (states[i] & (PAGE_RESIDENT | PAGE_SWAPPED))
                used += HW_PAGE;
    }
    return used;
}

/* The kernel merges adjoining mappings into one area. Only then are page tables read. */
static uint64_t used_bytes_in(struct target *memory, const struct area_list *list, uint64_t start,
                              uint64_t end)
{
    uint64_t used = 0;
    for (size_t i = vec_count_up_to(&list->areas, end, start); i < list->areas.count; i++) {
        const struct memory_area *area = &list->areas.items[i];
        if (area->start >= end)
            break;
        uint64_t in_area = area->resident + area->swapped;
        bool is_wholly_inside = area->start >= start && area->end <= end;
        if (area->is_hugetlb || (in_area && !is_wholly_inside))
            used += count_used_bytes(memory, MAX(area->start, start), MIN(area->end, end));
        else
            used += in_area;
    }
    return used;
}

static struct event use_event(const struct own_mapping *mapping, uint64_t used)
{
    return (struct event){.type = EVENT_MAPPING_USE, .map = {mapping->start, used}};
}

static bool needs_measuring(const struct own_mappings *mappings, bool only_if_any_is_new)
{
    vec_each(mapping, &mappings->sorted)
        if (mapping->is_measured && !(only_if_any_is_new && mapping->has_measurement))
            return true;
    return false;
}

/* One that has just been unmapped, whose record is still in the ring, is left as it is. */
static event_vec find_changes(const struct own_mappings *mappings, struct target *memory)
{
    event_vec changes = {0};
    struct area_list list = target_measure_areas(memory);
    vec_each(mapping, &mappings->sorted) {
        if (!mapping->is_measured || !area_list_find(&list, mapping->start) ||
            !area_list_find(&list, mapping->end - 1))
            continue;
        uint64_t used = used_bytes_in(memory, &list, mapping->start, mapping->end);
        if (used != mapping->bytes || !mapping->has_measurement)
            vec_push(&changes, use_event(mapping, used));
    }
    area_list_free(&list);
    return changes;
}

void mapping_use_measure(struct tracer *tracer, struct tracee *tracee, bool only_if_any_is_new)
{
    const struct space *space = tracee_space(tracer, tracee);
    if (!space || !needs_measuring(&space->own_mappings, only_if_any_is_new))
        return;
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory)) {
        event_vec changes = find_changes(&space->own_mappings, &memory);
        if (target_has_memory(&memory))
            vec_each(event, &changes)
                tracee_emit(tracer, tracee, *event);
        vec_free(&changes);
    }
    live_target_close(&memory);
}

/* The pages have gone, but the process's peak shows how many there can have been at most. */
void mapping_use_before_unmap(struct tracer *tracer, const struct tracee *tracee, uint64_t start,
                              uint64_t size)
{
    const struct space *space = tracee_space(tracer, tracee);
    const struct own_mapping *mapping = own_mappings_find(&space->own_mappings, start, size);
    assert(mapping);
    struct memory_counters counters;
    if (!mapping->is_measured || mapping->has_measurement ||
        !process_read_memory_counters(tracee->pid, &counters))
        return;
    uint64_t whole = mapping->end - mapping->start;
    uint64_t lost = size ? MIN(size, whole) : whole;
    uint64_t used = MIN(lost, excess_over(counters.peak, counters.resident));
    tracee_emit(tracer, tracee, use_event(mapping, used));
}
