#include "fleet/workloads.h"

#include <assert.h>

#include "arch/processor.h"
#include "base/clock.h"
#include "base/text.h"
#include "target/labels.h"

/* Each workload that is shown is four time series on every host. */
#define MAX_SHOWN 20
#define QUARTERS 4
/* Smaller changes are normal variation, and are not reported as growth. */
#define LEAST_GROWTH (1 << 20)
/* Growth is steady if no step from one floor to the next is less than the mean step divided by this. */
#define LEAST_STEP_DIVISOR 4

struct quarter {
    uint64_t floor;
    uint64_t ended_at;
};

/* What the processes of one round add up to, in pages. */
struct round_sums {
    bool has_process;
    uint64_t anonymous;
    uint64_t largest_anonymous; /* of one process */
    uint64_t shared;            /* the most of any one process, since they map much the same */
    uint64_t cgroup_usage;      /* UINT64_MAX without a limit */
};

struct workload {
    char *labels; /* as a metric has them; they are those of its largest process */
    uint64_t labels_hash;
    uint64_t bytes;
    uint64_t limit; /* 0 for none */
    double growth;  /* in bytes a second; 0 unless it is steady */

    struct quarter quarters[QUARTERS]; /* the latest that have ended, oldest first */
    size_t quarters_ended;
    uint64_t quarter_began_at; /* of the present one; 0 before the first round has ended */
    uint64_t floor_so_far;
    struct round_sums round;
};

typedef VEC(const struct workload *) workload_vec;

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

/* Appends name="value" to a list with commas, unless the value is empty. */
static void append_label(char **list, const char *name, const char *value)
{
    if (!*value)
        return;
    char *printable = text_printable(value);
    text_append(list, "%s%s=\"", *list ? "," : "", name);
    for (const char *at = printable; *at; at++) {
        bool needs_escape = *at == '"' || *at == '\\';
        text_append(list, "%s%c", needs_escape ? "\\" : "", *at);
    }
    text_append(list, "\"");
    free(printable);
}

static void set_labels(struct workload *workload, const char *process_name, const string_vec *labels)
{
    static const char *const names[] = {"unit", "container", "container_name",
                                        "pod",  "pod_name",  "namespace"};
    /* They seldom change, and this is called in every round. */
    uint64_t hash = hash_string(process_name);
    vec_each(label, labels)
        hash = hash_combine(hash, hash_string(*label));
    if (hash == workload->labels_hash)
        return;
    free(workload->labels);
    workload->labels = NULL;
    workload->labels_hash = hash;
    append_label(&workload->labels, "process", *process_name ? process_name : "?");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        append_label(&workload->labels, names[i], labels_find(labels, names[i]));
}

/* Never 0, which a map cannot have as a key. */
static uint64_t key_of(const struct hw_process_figures *process, const char *name, const string_vec *labels)
{
    if (process->limit)
        return process->limit_holder | 1;
    uint64_t unit = hash_string(labels_find(labels, "unit"));
    uint64_t container = hash_string(labels_find(labels, "container"));
    return hash_combine(hash_combine(unit, container), hash_string(name)) | 1;
}

void workloads_count(struct workloads *workloads, const struct hw_process_figures *process,
                     const string_vec *labels)
{
    char name[sizeof(process->name) + 1] = "";
    memcpy(name, process->name, sizeof(process->name));
    struct map_entry *entry = map_put(&workloads->by_key, key_of(process, name, labels));
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct workload));
    struct workload *workload = entry->pointer;

    struct round_sums *round = &workload->round;
    if (!round->has_process || process->anonymous > round->largest_anonymous) {
        round->largest_anonymous = process->anonymous;
        set_labels(workload, name, labels);
    }
    round->has_process = true;
    round->anonymous += process->anonymous;
    round->shared = MAX(round->shared, process->shared);
    round->cgroup_usage = process->limit ? process->limit_usage : UINT64_MAX;
    workload->limit = process->limit * page_size();
}

/* In bytes a second, or 0 if the floors do not rise steadily. */
static double steady_growth(const struct workload *workload)
{
    const struct quarter *first = &workload->quarters[0], *last = &workload->quarters[QUARTERS - 1];
    if (workload->quarters_ended < QUARTERS || last->floor < first->floor + LEAST_GROWTH)
        return 0;
    uint64_t rise = last->floor - first->floor;
    uint64_t mean_step = rise / (QUARTERS - 1);
    for (size_t i = 1; i < QUARTERS; i++)
        if (workload->quarters[i].floor < workload->quarters[i - 1].floor + mean_step / LEAST_STEP_DIVISOR)
            return 0;
    return (double)rise * SECOND / (double)(last->ended_at - first->ended_at);
}

static void begin_quarter(struct workload *workload, uint64_t now)
{
    workload->quarter_began_at = now;
    workload->floor_so_far = workload->bytes;
}

static void end_quarter(struct workload *workload, uint64_t now)
{
    for (size_t i = 1; i < QUARTERS; i++)
        workload->quarters[i - 1] = workload->quarters[i];
    workload->quarters[QUARTERS - 1] = (struct quarter){.floor = workload->floor_so_far, .ended_at = now};
    workload->quarters_ended++;
    workload->growth = steady_growth(workload);
}

static void end_round(struct workload *workload, uint64_t now, uint64_t window)
{
    /* Pages that a fork has shared are in the sum more than once, so the cgroup's own figure caps it. */
    uint64_t pages = MIN(workload->round.anonymous + workload->round.shared, workload->round.cgroup_usage);
    workload->bytes = pages * page_size();
    workload->round = (struct round_sums){0};

    if (!workload->quarter_began_at) {
        begin_quarter(workload, now);
    } else if (now - workload->quarter_began_at >= window / QUARTERS) {
        end_quarter(workload, now);
        begin_quarter(workload, now);
    } else {
        workload->floor_so_far = MIN(workload->floor_so_far, workload->bytes);
    }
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

/* Each of these returns false if the workload has no such figure. */
typedef bool gauge_reader(const struct workload *workload, double *value);

static bool read_bytes(const struct workload *workload, double *value)
{
    *value = (double)workload->bytes;
    return true;
}

static bool read_growth(const struct workload *workload, double *value)
{
    *value = workload->growth;
    return true;
}

static bool read_limit(const struct workload *workload, double *value)
{
    *value = (double)workload->limit;
    return workload->limit != 0;
}

static bool read_seconds_to_limit(const struct workload *workload, double *value)
{
    if (!workload->limit || workload->growth <= 0)
        return false;
    uint64_t room = workload->limit - MIN(workload->limit, workload->bytes);
    *value = (double)room / workload->growth;
    return true;
}

static const struct gauge {
    const char *name, *help;
    gauge_reader *read;
} gauges[] = {
    {"memory_bytes", "Anonymous and shared memory of the workloads that grow most, or are largest.",
     read_bytes},
    {"growth_bytes_per_second", "How fast that has grown, if it has done so all through the window.",
     read_growth},
    {"limit_bytes", "The memory limit of its cgroup.", read_limit},
    {"time_to_limit_seconds", "When it will reach that limit, if it goes on so.", read_seconds_to_limit},
};

/* First come those that will reach their limit, the soonest first. Then come those that grow, the fastest
 * first, and then the rest by size. */
static int most_urgent_first(const void *a, const void *b)
{
    const struct workload *first = *(struct workload *const *)a, *second = *(struct workload *const *)b;
    double first_seconds = 0, second_seconds = 0;
    bool first_nears_limit = read_seconds_to_limit(first, &first_seconds);
    bool second_nears_limit = read_seconds_to_limit(second, &second_seconds);
    if (first_nears_limit != second_nears_limit)
        return first_nears_limit ? -1 : 1;
    if (first_nears_limit)
        return COMPARE(first_seconds, second_seconds);
    if (first->growth > 0 || second->growth > 0)
        return COMPARE(second->growth, first->growth);
    return COMPARE(second->bytes, first->bytes);
}

/* Prometheus refuses two series with the same labels, so of such workloads only the most urgent is chosen. */
static workload_vec choose_shown(const struct workloads *workloads)
{
    workload_vec all = {0}, shown = {0};
    map_each(entry, &workloads->by_key)
        vec_push(&all, entry->pointer);
    vec_sort(&all, most_urgent_first);

    struct map labels_in_use = {0};
    for (size_t i = 0; i < all.count && shown.count < MAX_SHOWN; i++) {
        assert(all.items[i]->labels);
        struct map_entry *in_use = map_put(&labels_in_use, hash_string(all.items[i]->labels) | 1);
        if (!in_use->value)
            vec_push(&shown, all.items[i]);
        in_use->value = true;
    }
    map_free(&labels_in_use);
    vec_free(&all);
    return shown;
}

static void put_gauge(FILE *out, const struct gauge *gauge, const workload_vec *shown)
{
    fprintf(out, "# HELP heapwarden_workload_%s %s\n", gauge->name, gauge->help);
    fprintf(out, "# TYPE heapwarden_workload_%s gauge\n", gauge->name);
    vec_each(workload, shown) {
        double value;
        if (gauge->read(*workload, &value))
            fprintf(out, "heapwarden_workload_%s{%s} %.0f\n", gauge->name, (*workload)->labels, value);
    }
}

void workloads_put(const struct workloads *workloads, FILE *out)
{
    workload_vec shown = choose_shown(workloads);
    for (size_t i = 0; i < COUNT_OF(gauges); i++)
        put_gauge(out, &gauges[i], &shown);
    vec_free(&shown);
}
