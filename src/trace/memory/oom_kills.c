#include "trace/memory/oom_kills.h"

#include <sys/sysinfo.h>

#include "examine/memory/memory_survey.h"

static struct event part_event(uint32_t part, uint64_t pages)
{
    return (struct event){.type = EVENT_FIGURE,
                          .figure = {pages * page_size(), .index = part, .kind = FIGURE_PART}};
}

static uint64_t host_memory(void)
{
    struct sysinfo host = {0};
    sysinfo(&host);
    return (uint64_t)host.totalram * host.mem_unit;
}

static struct event limit_event(const struct hw_kill *kill)
{
    bool is_cgroups_limit = kill->limit != 0;
    uint64_t bytes = is_cgroups_limit ? kill->limit * page_size() : host_memory();
    return (struct event){.type = EVENT_FIGURE, .figure = {bytes, is_cgroups_limit, .kind = FIGURE_LIMIT}};
}

/* The process is gone, so the kernel's own counts take the place of a survey. */
void oom_kills_report(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                      size_t size)
{
    (void)size;
    const struct hw_kill *kill = record_kill(record);
    event_vec figures = {0};
    vec_push(&figures, part_event(PART_FILES, kill->files));
    vec_push(&figures, part_event(PART_SHARED, kill->shared));
    vec_push(&figures, part_event(PART_OTHER, kill->anonymous));
    vec_push(&figures, (struct event){.type = EVENT_FIGURE,
                                      .figure = {kill->swapped * page_size(), .kind = FIGURE_SWAP}});
    vec_push(&figures, limit_event(kill));
    memory_survey_emit(&tracer->emitter, tracee->pid, &figures, (struct event){.type = EVENT_OUT_OF_MEMORY});
}

static const struct activity oom_kills_activity = {
    .id = ACTIVITY_OOM_KILLS,
    .on_record = {[HW_OUT_OF_MEMORY] = oom_kills_report},
};

void oom_kills_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &oom_kills_activity);
}
