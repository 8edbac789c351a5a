#include "trace/memory/resident.h"

#include <sys/sysinfo.h>

#include "arch/processor.h"
#include "target/processes.h"

#define SAMPLE_INTERVAL (50 * MILLISECOND)
#define TIME_FOR_EACH_PROCESS MILLISECOND
#define LEAST_GAP (16 << 20)
/* Traced threads may be waiting for us meanwhile. */
#define SURVEY_LIMIT SECOND
#define REST_AFTER_SURVEY 20

void resident_survey(struct tracer *tracer, struct tracee *tracee, struct survey_options options,
                     uint16_t flags)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    tracee_find_python(tracer, tracee);
    event_vec figures =
        live_target_open(&memory) ? memory_survey(&tracee->examined, &memory, &options) : (event_vec){0};
    live_target_close(&memory);
    memory_survey_emit(&tracer->emitter, tracee->pid, &figures,
                       (struct event){.type = EVENT_SURVEY, .flags = flags});
}

/* A survey is due when what no block accounts for has grown by a quarter. */
static void sample(struct tracer *tracer, struct tracee *tracee, bool is_last)
{
    const struct space *space = tracer_heap(tracer, tracee->pid).space;
    struct resident_size size;
    if (!space || !tracee->is_traced || tracee->is_launcher || tracee->is_ending || tracee->shares_memory ||
        !process_read_resident(tracee->pid, &size))
        return;
    if (size.all != tracee->memory.resident)
        emit(&tracer->emitter, (struct event){.type = EVENT_RESIDENT,
                                              .pid = tracee->pid,
                                              .tid = tracee->pid,
                                              .figure.bytes = tracee->memory.resident = size.all});
    uint64_t gap = size.anonymous - MIN(size.anonymous, space->heap.live_bytes), start = clock_now();
    /* For a moment it also has the blocks whose events are still in the ring. */
    uint64_t earlier = is_last || !tracer->probes ? gap : tracee->memory.gap;
    tracee->memory.gap = gap;
    gap = MIN(gap, earlier);
    if ((gap < LEAST_GAP && tracer->probes) ||
        gap < tracee->memory.surveyed_gap + tracee->memory.surveyed_gap / 4 ||
        (start < tracer->next_survey && !is_last))
        return;
    tracee->memory.surveyed_gap = gap;
    resident_survey(tracer, tracee,
                    (struct survey_options){tracer->probes ? &space->heap.ledger : NULL,
                                            .deadline = start + SURVEY_LIMIT, .is_brief = true},
                    0);
    tracer->next_survey = clock_now() + REST_AFTER_SURVEY * (clock_now() - start);
}

void resident_sample_all(struct tracer *tracer)
{
    if (tracer->emitter.time < tracer->next_sample)
        return;
    map_each(entry, &tracer->tracees)
        sample(tracer, entry->pointer, false);
    tracer->next_sample =
        tracer->emitter.time + MAX(SAMPLE_INTERVAL, tracer->tracees.count * TIME_FOR_EACH_PROCESS);
}

void resident_note_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    if (kernel_is_paused(tracer->kernel, record))
        sample(tracer, tracee, true);
}

void resident_finish(struct tracer *tracer)
{
    map_each(entry, &tracer->tracees)
        sample(tracer, entry->pointer, true);
}

void resident_report_kill(struct tracer *tracer, const struct hw_record *record)
{
    const struct hw_kill *kill = record_kill(record);
    struct sysinfo host = {0};
    sysinfo(&host);
    const struct event figures[] = {
        {.figure = {kill->files * page_size(), .index = PART_FILES, .kind = FIGURE_PART}},
        {.figure = {kill->shared * page_size(), .index = PART_SHARED, .kind = FIGURE_PART}},
        {.figure = {kill->anonymous * page_size(), .index = PART_OTHER, .kind = FIGURE_PART}},
        {.figure = {kill->swapped * page_size(), .kind = FIGURE_SWAP}},
        {.figure = {kill->limit ? kill->limit * page_size() : host.totalram * host.mem_unit, kill->limit != 0,
                    .kind = FIGURE_LIMIT}},
    };
    event_vec events = {0};
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        vec_push(&events, figures[i]);
        events.items[i].type = EVENT_FIGURE;
    }
    memory_survey_emit(&tracer->emitter, record->pid, &events, (struct event){.type = EVENT_OUT_OF_MEMORY});
}
