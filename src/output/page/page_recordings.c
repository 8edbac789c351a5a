#include "output/page/page_recordings.h"

#include <sys/wait.h>

#include "base/text.h"
#include "output/page/page_rows.h"

static void add_ending(json_object *object, const struct recording_usage *recording, struct ending ending)
{
    char *text;
    if (!ending.has_exited)
        text = must_copy("was still running at the end");
    else if (WIFSIGNALED(ending.status))
        text = must_format("was killed by %s", text_signal(WTERMSIG(ending.status)).text);
    else if (recording->has_exit_codes)
        text = must_format("exited with status %d", WEXITSTATUS(ending.status));
    else
        text = must_copy("ended");
    json_add_text(object, "ending", text);
    free(text);
}

static void add_slice(json_object *slices, const struct usage_slice *slice, const struct map *row_of_stack)
{
    json_object *object = json_append_object(slices);
    json_add_number(object, "index", slice->index);
    json_add_number(object, "peak", slice->peak);
    json_add_seconds(object, "time", slice->peak_time);
    /* In this copy, `stack` is the index of a row. */
    usage_change_vec changes = {0};
    vec_append(&changes, &slice->changes);
    vec_each(change, &changes) {
        assert(map_get(row_of_stack, change->stack + 1ULL));
        change->stack = (uint32_t)map_get(row_of_stack, change->stack + 1ULL) - 1;
    }
    usage_changes_merge(&changes);
    json_object *numbers = json_add_array(object, "changes");
    vec_each(change, &changes) {
        page_append_number(numbers, change->stack);
        for (size_t i = 0; i < USAGE_AMOUNTS; i++)
            page_append_number(numbers, change->amounts[i]);
    }
    vec_free(&changes);
}

static void fill_track(json_object *object, const struct usage_track *track, const struct map *row_of_stack)
{
    json_add_number(object, "first_step", track->first_step);
    json_object *live = json_add_array(object, "live"), *resident = json_add_array(object, "resident");
    for (size_t i = track->first_step; i <= track->last_step; i++) {
        page_append_number(live, track->highest_live[i]);
        page_append_number(resident, track->highest_resident[i]);
    }
    json_object *slices = json_add_array(object, "slices");
    vec_each(slice, &track->slices)
        add_slice(slices, slice, row_of_stack);
}

static void add_processes(json_object *object, const struct catalog *catalog,
                          const struct recording_usage *recording, const struct map *row_of_stack)
{
    json_add_number(object, "process_count", recording->process_count);
    json_object *processes = json_add_array(object, "processes");
    vec_each(entry, &recording->processes) {
        const struct process_usage *process = *entry;
        json_object *record = json_append_object(processes);
        json_add_number(record, "pid", process->pid);
        json_add_text(record, "name", catalog_text(catalog, process->name));
        json_add_text(record, "rank", catalog_text(catalog, process->rank));
        add_ending(record, recording, process->ending);
        if (recording->process_count > 1)
            fill_track(json_add_object(record, "track"), process->track, row_of_stack);
    }
}

void page_add_recordings(json_object *data, struct page_stacks *stacks, const struct usage_history *history)
{
    const struct catalog *catalog = stacks->catalog;
    struct map row_of_stack = page_add_rows(data, stacks, history);
    json_add_number(data, "steps_in_a_slice", STEPS_PER_SLICE);
    json_object *recordings = json_add_array(data, "recordings");
    vec_each(recording, &history->recordings) {
        json_object *object = json_append_object(recordings);
        json_add_text(object, "command", catalog_text(catalog, recording->command));
        json_add_text(object, "host", catalog_text(catalog, recording->host));
        json_add_number(object, "pid", recording->pid);
        add_ending(object, recording, recording->ending);
        json_add_seconds(object, "started_at", recording->started_at);
        json_add_seconds(object, "start", recording->start);
        json_add_seconds(object, "duration", recording->duration);
        json_add_flag(object, "is_of_growth", recording->is_of_growth);
        json_add_seconds(object, "step", recording->total->step);
        fill_track(json_add_object(object, "total"), recording->total, &row_of_stack);
        add_processes(object, catalog, recording, &row_of_stack);
    }
    map_free(&row_of_stack);
}
