#include "fleet/workloads.h"

#include "arch/processor.h"
#include "base/clock.h"
#include "base/text.h"
#include "target/labels.h"

/* Each is four time series on every host. */
#define MAX_SHOWN 20
#define QUARTERS 4
#define LEAST_GROWTH (1 << 20)

struct workload {
    char *labels; /* as a metric has them, from its largest process */
    uint64_t labels_hash;
    uint64_t bytes, limit;
    double growth; /* in bytes a second */
    /* The least that it had in each quarter of the window: memory that comes and goes leaves these level. */
    uint64_t floors[QUARTERS], floor_so_far;
    uint64_t ends[QUARTERS], quarter_began;
    size_t quarters;
    struct {
        uint64_t anonymous, shared, largest, usage;
        bool has_process;
    } round;
};

static void workload_free(struct workload *workload)
{
    free(workload->labels);
    free(workload);
}

void workloads_free(struct workloads *workloads)
{
    map_each(entry, &workloads->by_key)
        workload_free(entry->pointer);
    map_free(&workloads->by_key);
}

static void append_label(char **text, const char *name, const char *value)
{
    char *printable = text_printable(value);
    if (*value) {
        text_append(text, "%s%s=\"", *text ? "," : "", name);
        for (const char *at = printable; *at; at++)
            text_append(text, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
        text_append(text, "\"");
    }
    free(printable);
}

static void set_labels(struct workload *workload, const char *name, const string_vec *labels)
{
    static const char *const names[] = {"unit", "container", "container_name",
                                        "pod",  "pod_name",  "namespace"};
    uint64_t hash = hash_string(name);
    vec_each(label, labels)
        hash = hash_combine(hash, hash_string(*label));
    if (hash == workload->labels_hash)
        return;
    free(workload->labels);
    workload->labels = NULL;
    workload->labels_hash = hash;
    append_label(&workload->labels, "process", *name ? name : "?");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        append_label(&workload->labels, names[i], labels_find(labels, names[i]));
}

void workloads_count(struct workloads *workloads, const struct hw_process_figures *process,
                     const string_vec *labels)
{
    char name[sizeof(process->name) + 1] = "";
    memcpy(name, process->name, sizeof(process->name));
    uint64_t place =
        hash_combine(hash_string(labels_find(labels, "unit")), hash_string(labels_find(labels, "container")));
    struct map_entry *entry =
        map_put(&workloads->by_key,
                (process->limit ? process->limit_holder : hash_combine(place, hash_string(name))) | 1);
    struct workload *workload = entry->pointer =
        entry->pointer ? entry->pointer : must_alloc(sizeof(*workload));
    if (!workload->round.has_process || process->anonymous > workload->round.largest) {
        workload->round.largest = process->anonymous;
        set_labels(workload, name, labels);
    }
    workload->round.has_process = true;
    workload->round.anonymous += process->anonymous;
    workload->round.shared = MAX(workload->round.shared, process->shared);
    workload->round.usage = process->limit ? process->limit_usage : UINT64_MAX;
    workload->limit = process->limit * page_size();
}

/* Steady means that each step is at least a quarter of the mean. */
static double steady_growth(const struct workload *workload)
{
    const uint64_t *floors = workload->floors;
    if (workload->quarters < QUARTERS || floors[QUARTERS - 1] < floors[0] + LEAST_GROWTH)
        return 0;
    uint64_t total = floors[QUARTERS - 1] - floors[0];
    for (size_t i = 1; i < QUARTERS; i++)
        if (floors[i] < floors[i - 1] + total / (QUARTERS - 1) / 4)
            return 0;
    return (double)total * SECOND / (double)(workload->ends[QUARTERS - 1] - workload->ends[0]);
}

static void end_round(struct workload *workload, uint64_t now, uint64_t window)
{
    /* Pages that a fork has shared are in the sum more than once. */
    workload->bytes =
        MIN(workload->round.anonymous + workload->round.shared, workload->round.usage) * page_size();
    memset(&workload->round, 0, sizeof(workload->round));
    if (workload->quarter_began && now - workload->quarter_began < window / QUARTERS) {
        workload->floor_so_far = MIN(workload->floor_so_far, workload->bytes);
        return;
    }
    if (workload->quarter_began) {
        memmove(workload->floors, workload->floors + 1, sizeof(workload->floors) - sizeof(*workload->floors));
        memmove(workload->ends, workload->ends + 1, sizeof(workload->ends) - sizeof(*workload->ends));
        workload->floors[QUARTERS - 1] = workload->floor_so_far;
        workload->ends[QUARTERS - 1] = now;
        workload->quarters++;
        workload->growth = steady_growth(workload);
    }
    workload->quarter_began = now;
    workload->floor_so_far = workload->bytes;
}

void workloads_end_round(struct workloads *workloads, uint64_t now, uint64_t window)
{
    struct map present = {0};
    map_each(entry, &workloads->by_key) {
        struct workload *workload = entry->pointer;
        if (workload->round.has_process) {
            end_round(workload, now, window);
            map_put(&present, entry->key)->pointer = workload;
        } else {
            workload_free(workload);
        }
    }
    map_free(&workloads->by_key);
    workloads->by_key = present;
}

enum gauge {
    GAUGE_BYTES,
    GAUGE_GROWTH,
    GAUGE_LIMIT,
    GAUGE_TIME_LEFT,
    GAUGES,
};

/* Negative if it has none. */
static double read_gauge(const struct workload *workload, enum gauge gauge)
{
    if (gauge <= GAUGE_GROWTH)
        return gauge == GAUGE_BYTES ? (double)workload->bytes : workload->growth;
    if (!workload->limit || (gauge == GAUGE_TIME_LEFT && workload->growth <= 0))
        return -1;
    return gauge == GAUGE_LIMIT
               ? (double)workload->limit
               : (double)(workload->limit - MIN(workload->limit, workload->bytes)) / workload->growth;
}

static int most_urgent_first(const void *a, const void *b)
{
    const struct workload *first = *(struct workload *const *)a, *second = *(struct workload *const *)b;
    double first_left = read_gauge(first, GAUGE_TIME_LEFT), second_left = read_gauge(second, GAUGE_TIME_LEFT);
    if (first_left >= 0 || second_left >= 0)
        return first_left < 0 || second_left < 0 ? COMPARE(second_left, first_left)
                                                 : COMPARE(first_left, second_left);
    return first->growth > 0 || second->growth > 0 ? COMPARE(second->growth, first->growth)
                                                   : COMPARE(second->bytes, first->bytes);
}

void workloads_put(const struct workloads *workloads, FILE *out)
{
    static const char *const gauges[GAUGES][2] = {
        {"memory_bytes", "Anonymous and shared memory of the workloads that grow most, or are largest."},
        {"growth_bytes_per_second", "How fast that has grown, if it has done so all through the window."},
        {"limit_bytes", "The memory limit of its cgroup."},
        {"time_to_limit_seconds", "When it will reach that limit, if it goes on so."}};
    VEC(const struct workload *) all = {0}, shown = {0};
    struct map series = {0};
    map_each(entry, &workloads->by_key)
        vec_push(&all, entry->pointer);
    vec_sort(&all, most_urgent_first);
    vec_each(workload, &all)
        if (shown.count < MAX_SHOWN && !map_put(&series, hash_string((*workload)->labels) | 1)->value++)
            vec_push(&shown, *workload);
    for (enum gauge gauge = 0; gauge < GAUGES; gauge++) {
        const char *name = gauges[gauge][0];
        fprintf(out, "# HELP heapwarden_workload_%s %s\n# TYPE heapwarden_workload_%s gauge\n", name,
                gauges[gauge][1], name);
        vec_each(workload, &shown)
            if (read_gauge(*workload, gauge) >= 0)
                fprintf(out, "heapwarden_workload_%s{%s} %.0f\n", name, (*workload)->labels,
                        read_gauge(*workload, gauge));
    }
    map_free(&series);
    vec_free(&shown);
    vec_free(&all);
}
