#include "examine/holders/holder_progress.h"

#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"

#define QUIET_TIME SECOND
#define UPDATE_INTERVAL (100 * MILLISECOND)
#define LEAST_PART_SHARE 20 /* one part in so many of the resident size */

static void note_parts(uint32_t pid, const event_vec *figures)
{
    static const char *const phrases[MEMORY_PARTS] = {
        [PART_HEAP_IN_USE] = "heap in use",
        [PART_HEAP_FREE] = "free heap",
        [PART_PYTHON] = "Python's small objects",
        [PART_STACKS] = "stacks",
        [PART_FILES] = "files",
        [PART_SHARED] = "shared memory",
        [PART_OTHER] = "other mappings",
    };
    uint64_t resident = figures_bytes(figures, FIGURE_PART);
    char *text = must_format("process %u has %s resident", pid, text_bytes(resident).text);
    const char *separator = ": ";
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        uint64_t bytes = figures_part(figures, part);
        if (!bytes || bytes < resident / LEAST_PART_SHARE)
            continue;
        text_append(&text, "%s%s of %s", separator, text_bytes(bytes).text, phrases[part]);
        separator = ", ";
    }
    log_note("%s; now finding what holds that, which --quick leaves out", text);
    free(text);
}

static void show(void *context, double done)
{
    static const char full_bar[] = "##############################";
    struct holder_progress *progress = context;
    uint64_t now = clock_now();
    if (now < progress->next_update)
        return;
    progress->next_update = now + UPDATE_INTERVAL;
    if (progress->figures)
        note_parts(progress->pid, progress->figures);
    progress->figures = NULL;
    int width = (int)strlen(full_bar);
    if (progress_is_visible())
        progress_show("holders of %u [%-*.*s] %.0f%%", progress->pid, width, (int)(done * width), full_bar,
                      100 * done);
}

struct progress_listener holder_progress_listener(struct holder_progress *progress)
{
    progress->next_update = clock_now() + QUIET_TIME;
    return (struct progress_listener){show, progress};
}
