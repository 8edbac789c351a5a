#include "fleet/worker_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "binary/parse_helper.h"
#include "fleet/http_poster.h"
#include "fleet/memory_cgroup.h"
#include "probe/feature_overrides.h"
#include "target/processes.h"

#define MIB (1ULL << 20)
/* An eighth of the cgroup's limit is never given out. It is for the agent's own growth and for the
 * recordings, which RLIMIT_DATA does not cover. */
#define RESERVE_DIVISOR 8
/* Nor does it cover a worker's BPF maps, which it makes as it starts. */
#define WORKER_MAPS (32 * MIB)
/* With less, a worker would fail while it loads its programs. */
#define LEAST_WORKER_DATA (32 * MIB)
/* The worker itself and its parsing helper. */
#define PROCESSES_PER_WORKER 2

struct limited_process {
    pid_t pid;
    uint64_t data_size; /* what RLIMIT_DATA counts: its private writable mappings */
};

struct memory_survey {
    uint64_t limit; /* of the cgroup */
    uint64_t free;  /* what can be given out */
    VEC(struct limited_process) processes;
};

static bool is_our_child(uint32_t pid)
{
    struct process_status status;
    return process_read_status(pid, &status) && status.parent == (uint32_t)getpid();
}

/* The other helpers stay small, and must not fail for want of memory. */
static bool is_worker_or_parser(uint32_t pid)
{
    struct process_status status;
    if (!process_read_status(pid, &status))
        return false;
    if (status.parent == (uint32_t)getpid())
        return strcmp(status.name, HTTP_POSTER_NAME) != 0;
    return !strcmp(status.name, PARSE_HELPER_NAME) && is_our_child(status.parent);
}

/* A size in the text of /proc/PID/status, which gives it in KiB. */
static uint64_t status_bytes(const char *status, const char *name)
{
    const char *line = status ? strstr(status, name) : NULL;
    return line ? strtoull(line + strlen(name), NULL, 10) * 1024 : 0;
}

static void add_process(struct memory_survey *survey, uint32_t pid)
{
    char *status = proc_read(pid, "status", NULL);
    uint64_t data_size = status_bytes(status, "\nVmData:"), resident = status_bytes(status, "\nRssAnon:");
    free(status);
    /* The cgroup has not been charged for these pages yet, but no limit stops the process from
     * touching them. */
    uint64_t untouched = data_size - MIN(data_size, resident);
    survey->free -= MIN(survey->free, untouched);
    vec_push(&survey->processes, (struct limited_process){(pid_t)pid, data_size});
}

/* Returns false if the workers need no limits. Otherwise the caller frees `processes`. */
static bool survey_memory(struct memory_survey *survey)
{
    struct memory_cgroup cgroup;
    if (!memory_cgroup_read(&cgroup))
        return false;
    bool needs_limits = cgroup.kills_as_group || feature_is_forced("group kills");
    if (needs_limits) {
        uint64_t taken = cgroup.in_use + cgroup.limit / RESERVE_DIVISOR;
        *survey =
            (struct memory_survey){.limit = cgroup.limit, .free = cgroup.limit - MIN(cgroup.limit, taken)};
        u32_vec members = {0};
        processes_in_cgroup(cgroup.directory, &members);
        vec_each(pid, &members)
            if (is_worker_or_parser(*pid))
                add_process(survey, *pid);
        vec_free(&members);
    }
    free(cgroup.directory);
    return needs_limits;
}

void worker_memory_set_limit(pid_t pid, uint64_t limit)
{
    struct rlimit data;
    if (prlimit(pid, RLIMIT_DATA, NULL, &data) != 0)
        return;
    data.rlim_cur = MIN(limit, data.rlim_max);
    prlimit(pid, RLIMIT_DATA, &data, NULL);
}

static void share_out(const struct memory_survey *survey, uint64_t bytes)
{
    vec_each(process, &survey->processes)
        worker_memory_set_limit(process->pid, process->data_size + bytes / survey->processes.count);
}

static void log_lack_of_room(uint64_t cgroup_limit)
{
    static bool is_logged;
    if (!is_logged)
        log_error(
            "cannot start a worker, so a window or an escalation is left out: too little is free of the "
            "agent's %s of memory; raise that limit",
            text_bytes(cgroup_limit).text);
    is_logged = true;
}

uint64_t worker_memory_first_limit(void)
{
    struct memory_survey survey;
    if (!survey_memory(&survey))
        return WORKER_MEMORY_UNLIMITED;
    uint64_t free_after_maps = survey.free - MIN(survey.free, WORKER_MAPS);
    uint64_t equal_share = free_after_maps / (survey.processes.count + PROCESSES_PER_WORKER);
    uint64_t share = MAX(equal_share, LEAST_WORKER_DATA);
    uint64_t needed = share * PROCESSES_PER_WORKER;
    bool has_room = needed <= free_after_maps;
    /* The others' shares shrink, or the same memory would be promised twice. */
    if (has_room)
        share_out(&survey, free_after_maps - needed);
    else
        log_lack_of_room(survey.limit);
    vec_free(&survey.processes);
    return has_room ? share : 0;
}

void worker_memory_update_limits(void)
{
    struct memory_survey survey;
    if (!survey_memory(&survey))
        return;
    share_out(&survey, survey.free);
    vec_free(&survey.processes);
}
