/* Counts the perf events that are open on a tracefs event.
 *
 * Removing an event that is in use crashes many kernels, and nothing but the kernel's own count says
 * whether it is. See src/probe/removal.h. */
#pragma once

#include "state.bpf.h"

#define WATCHED_EVENTS 256

/* The address of each event's struct trace_event_call, by its id. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, WATCHED_EVENTS);
    __type(key, __u32);
    __type(value, __u64);
} watched_events SEC(".maps");

/* The arguments are an enum hw_event_request, the event's id, and for HW_EVENT_WATCH a descriptor of the
 * caller's that has it open. Returns one more than the perf events on it, or 0 if that is not known. */
SEC("raw_tp")
int count_event_users(const __u64 *arguments)
{
    int id = arguments[1];
    if (arguments[0] == HW_EVENT_FORGET) {
        bpf_map_delete_elem(&watched_events, &id);
        return 0;
    }
    if (arguments[0] == HW_EVENT_WATCH) {
        struct file *file = file_of(current_task(), arguments[2]);
        struct perf_event *event = BPF_CORE_READ(file, private_data);
        __u64 address = (__u64)BPF_CORE_READ(event, tp_event);
        bpf_map_update_elem(&watched_events, &id, &address, BPF_ANY);
    }
    struct trace_event_call *const *watched = bpf_map_lookup_elem(&watched_events, &id);
    struct trace_event_call *call = watched ? *watched : NULL;
    /* The event may have been freed since, and something else be at its address. */
    if (!call || BPF_CORE_READ(call, event.type) != id)
        return 0;
    return BPF_CORE_READ(call, perf_refcount) + 1;
}
