#include "trace/tracee.h"

void tracee_inherit(struct tracee *child, struct tracee *parent, uint32_t epoch)
{
    memcpy(child->name, parent->name, sizeof(child->name));
    child->python_for_bpf = parent->python_for_bpf;
    child->program_inode = parent->program_inode;
    child->examined.image.is_listed = parent->examined.image.is_listed;
    vec_append(&child->examined.image.parts, &parent->examined.image.parts);
    vec_append(&child->examined.image.unloaded, &parent->examined.image.unloaded);
    child->examined.python.setting = parent->examined.python.setting;
    stack_cache_inherit(&child->stacks, &parent->stacks, epoch);
    child->heap = parent->heap;
    child->hang.has_had_snapshot = true;
}

void tracee_forget_program(struct tracee *tracee)
{
    examined_process_clear(&tracee->examined);
    stack_cache_free(&tracee->stacks);
    watchpoints_remove_all(&tracee->watchpoints);
    vec_free(&tracee->at_exit);
    vec_free(&tracee->hang.at_own_fork);
    map_free_with_values(&tracee->hang.watched);
    string_vec_free(&tracee->sighted.labels);
    *tracee = (struct tracee){.pid = tracee->pid,
                              .is_traced = tracee->is_traced,
                              .lost = tracee->lost,
                              .examined = tracee->examined};
}

void tracee_free(struct tracee *tracee)
{
    tracee_forget_program(tracee);
    free(tracee);
}
