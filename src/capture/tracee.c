#include "capture/tracee.h"

#include <stdio.h>
#include <string.h>

#include "capture/guard.h"
#include "capture/interpreter.h"
#include "capture/labels.h"
#include "capture/processes.h"
#include "capture/watcher.h"

struct tracee *tracee_find(const struct capture *capture, uint32_t pid)
{
    return map_get_pointer(&capture->tracees, pid);
}

struct tracee *tracee_add(struct capture *capture, uint32_t pid, bool is_traced)
{
    struct tracee *tracee = tracee_find(capture, pid);
    if (tracee)
        tracee_remove(capture, tracee);
    tracee = map_put(&capture->tracees, pid)->pointer = must_alloc(sizeof(*tracee));
    *tracee = (struct tracee){.pid = pid, .is_traced = is_traced, .started = capture->time};
    capture->traced_count += is_traced;
    return tracee;
}

void tracee_introduce(struct capture *capture, struct tracee *tracee)
{
    struct process_status status = {0};
    process_read_status(tracee->pid, &status);
    snprintf(tracee->name, sizeof(tracee->name), "%s", status.name);
    tracee->is_forked = status.is_forked;
    capture_emit(capture, (struct event){.type = EVENT_PROCESS,
                                         .pid = tracee->pid,
                                         .tid = tracee->pid,
                                         .other = status.parent,
                                         .text = catalog_add_text(capture->catalog, tracee->name)});
    string_vec labels = labels_read(tracee->pid);
    tracee_emit_labels(capture, tracee, &labels);
    string_vec_free(&labels);
}

void tracee_meet(struct capture *capture, struct tracee *tracee, uint32_t tid)
{
    tracee_introduce(capture, tracee);
    tracee_sync(capture, tracee, tid, 0);
    if (tracee->is_forked)
        watcher_look_at_parent(capture, tracee);
}

void tracee_emit_labels(struct capture *capture, const struct tracee *tracee, const string_vec *labels)
{
    vec_each(label, labels)
        capture_emit(capture, (struct event){.type = EVENT_LABEL,
                                             .pid = tracee->pid,
                                             .tid = tracee->pid,
                                             .text = catalog_add_text(capture->catalog, *label)});
}

static void release_layout(struct layout *layout)
{
    if (layout && !--layout->references) {
        map_free(&layout->stacks);
        vec_free(&layout->unfinished);
        map_free_with_values(&layout->python_code);
        map_free(&layout->python_frames);
        free(layout);
    }
}

/* Other threads' records may still carry a layout that has just been replaced. */
struct layout *tracee_layout(struct tracee *tracee, uint32_t id)
{
    for (size_t i = 0; i < LAYOUTS_KEPT && tracee->layouts[i]; i++)
        if (tracee->layouts[i]->id == id)
            return tracee->layouts[i];
    release_layout(tracee->layouts[LAYOUTS_KEPT - 1]);
    for (size_t i = LAYOUTS_KEPT - 1; i; i--)
        tracee->layouts[i] = tracee->layouts[i - 1];
    tracee->layouts[0] = must_alloc(sizeof(struct layout));
    *tracee->layouts[0] = (struct layout){.id = id, .references = 1};
    return tracee->layouts[0];
}

void tracee_inherit(struct tracee *child, struct tracee *parent, uint32_t layout)
{
    memcpy(child->name, parent->name, sizeof(child->name));
    child->is_synced = parent->is_synced;
    child->python = parent->python;
    child->python_for_bpf = parent->python_for_bpf;
    child->program_inode = parent->program_inode;
    child->has_shown_chunk_layout = parent->has_shown_chunk_layout;
    child->has_unknown_hooks = parent->has_unknown_hooks;
    child->hooked_allocator = parent->hooked_allocator;
    vec_append(&child->loaded, &parent->loaded);
    child->layouts[0] = tracee_layout(parent, layout);
    child->layouts[0]->references++;
    child->was_looked_at = true;
}

static bool sees_an_allocator(const struct capture *capture, const struct tracee *tracee)
{
    vec_each(loaded, &tracee->loaded)
        if (loaded->file->allocator && loaded->file->is_probed)
            return true;
    /* A static program that never allocates never trips a probe. */
    vec_each(file, &capture->modules.all)
        if (!tracee->is_synced && (*file)->status.st_ino == tracee->program_inode && (*file)->binary &&
            ((*file)->allocator || (*file)->binary->file->interpreter))
            return true;
    return false;
}

void tracee_check_coverage(struct capture *capture, const struct tracee *tracee)
{
    if (tracee->is_traced && !tracee->is_launcher && !descriptor_shortages() &&
        !sees_an_allocator(capture, tracee))
        capture_blind_spot(capture,
                           "no allocator was probed in %s; if it is static and stripped, trace a copy that "
                           "keeps its symbols",
                           tracee->name);
}

void tracee_drop_image(struct tracee *tracee)
{
    for (size_t i = 0; i < LAYOUTS_KEPT; i++)
        release_layout(tracee->layouts[i]);
    interpreter_forget_calls(tracee);
    guard_disarm_all(tracee);
    string_vec_free(&tracee->labels);
    vec_free(&tracee->loaded);
    vec_free(&tracee->at_own_fork);
    vec_free(&tracee->absent);
    map_free_with_values(&tracee->watched);
    *tracee = (struct tracee){.pid = tracee->pid, .is_traced = tracee->is_traced, .lost = tracee->lost};
}

void tracee_free(struct tracee *tracee)
{
    tracee_drop_image(tracee);
    free(tracee);
}

void tracee_remove(struct capture *capture, struct tracee *tracee)
{
    if (capture->probes)
        probes_unpin(capture->probes, tracee->pid);
    map_remove(&capture->tracees, tracee->pid);
    capture->traced_count -= tracee->is_traced;
    capture->latest = NULL;
    tracee_free(tracee);
}
