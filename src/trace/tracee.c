#include "trace/tracee.h"

void tracee_inherit(struct tracee *child, struct tracee *parent, uint32_t epoch)
{
    memcpy(child->name, parent->name, sizeof(child->name));
    child->python_for_bpf = parent->python_for_bpf;
    child->program_inode = parent->program_inode;
    child->examined.image.is_listed = parent->examined.image.is_listed;
    child->examined.image.version = parent->examined.image.version;
    vec_append(&child->examined.image.parts, &parent->examined.image.parts);
    vec_append(&child->examined.image.unloaded, &parent->examined.image.unloaded);
    child->examined.python = parent->examined.python;
    child->examined.signal_return = parent->examined.signal_return;
    /* The child's heap holds whatever the allocator had written into the parent's freed blocks. */
    child->examined.aligned_after = parent->examined.aligned_after;
    child->examined.first_small_call_after = parent->examined.first_small_call_after;
    stack_cache_inherit(&child->stacks, &parent->stacks, epoch);
    child->heap = parent->heap;
    child->hang.has_had_snapshot = true;
}

void tracee_drop_crash_copy(struct tracee *tracee)
{
    if (tracee->crash_copy)
        memory_copy_free(&tracee->crash_copy->memory);
    free(tracee->crash_copy);
    tracee->crash_copy = NULL;
}

void tracee_forget_program(struct tracee *tracee)
{
    tracee_drop_crash_copy(tracee);
    leak_scan_free(&tracee->leaks.exact);
    leak_scan_free(&tracee->leaks.careful);
    tracee->leaks = (struct exit_scans){0};
    page_owners_free(tracee->memory.pages);
    tracee->memory = (struct memory_watch){0};
    examined_process_clear(&tracee->examined);
    stack_cache_free(&tracee->stacks);
    sent_areas_free(&tracee->sent_areas);
    watchpoints_remove_all(&tracee->watchpoints);
    if (tracee->at_exit)
        vec_free(&tracee->at_exit->events);
    free(tracee->at_exit);
    vec_free(&tracee->hang.at_own_fork);
    map_free_with_values(&tracee->hang.watched);
    string_vec_free(&tracee->sighted.labels);
    free(tracee->sighted.surroundings);
    map_free(&tracee->grown.pages.stack_at);
    *tracee = (struct tracee){.pid = tracee->pid,
                              .is_traced = tracee->is_traced,
                              .lost = tracee->lost,
                              .breakpoints.is_withdrawn = tracee->breakpoints.is_withdrawn,
                              .breakpoints.may_have_read_one = tracee->breakpoints.may_have_read_one,
                              .breakpoints.checked_program = tracee->breakpoints.checked_program,
                              .examined = tracee->examined};
}

void tracee_free(struct tracee *tracee)
{
    tracee_forget_program(tracee);
    free(tracee);
}
