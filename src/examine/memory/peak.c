#include "examine/memory/peak.h"

#include "target/processes.h"

void peak_add_figure(event_vec *figures, uint32_t pid)
{
    struct memory_counters counters;
    if (figures->count && process_read_memory_counters(pid, &counters))
        vec_push(figures,
                 (struct event){.type = EVENT_FIGURE, .figure = {counters.peak, .kind = FIGURE_PEAK}});
}
