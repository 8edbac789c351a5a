#include "target/job_membership.h"

#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "model/event.h"

struct launcher {
    const char *rank, *size;
    const char *identity[3]; /* the variables that tell its jobs apart, ended by NULL */
};

/* A framework's own launcher comes before the scheduler's. MASTER_ADDR is no part of a job's identity,
 * because the first host may call itself localhost. */
static const struct launcher launchers[] = {
    {"RANK", "WORLD_SIZE", {"MASTER_PORT", "SLURM_JOB_ID"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}},
    {"PMI_RANK", "PMI_SIZE", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID", "SLURM_NTASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

const char *environment_find(const char *environment, size_t size, const char *name)
{
    if (!environment)
        return NULL;
    const char *end = environment + size;
    size_t length = strlen(name);
    for (const char *variable = environment; variable < end; variable += strlen(variable) + 1) {
        bool is_terminated = memchr(variable, '\0', (size_t)(end - variable)) != NULL;
        if (!is_terminated)
            break;
        if (!strncmp(variable, name, length) && variable[length] == '=')
            return variable + length + 1;
    }
    return NULL;
}

static const struct launcher *find_launcher(const char *environment, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (environment_find(environment, size, launchers[i].rank))
            return &launchers[i];
    return NULL;
}

const char *job_rank_text(const char *environment, size_t size)
{
    const struct launcher *launcher = find_launcher(environment, size);
    return launcher ? environment_find(environment, size, launcher->rank) : NULL;
}

struct job_membership job_membership_parse(const char *environment, size_t size)
{
    const struct launcher *launcher = find_launcher(environment, size);
    const char *size_text = launcher ? environment_find(environment, size, launcher->size) : NULL;
    long rank, ranks;
    if (!size_text || !text_parse_integer(size_text, 2, MAX_JOB_SIZE, &ranks) ||
        !text_parse_integer(environment_find(environment, size, launcher->rank), 0, ranks - 1, &rank))
        return (struct job_membership){0};

    uint64_t job = hash_combine(hash_string(launcher->rank), (uint64_t)ranks);
    for (const char *const *name = launcher->identity; *name; name++) {
        const char *value = environment_find(environment, size, *name);
        job = hash_combine(job, hash_string(value ? value : ""));
    }
    return (struct job_membership){.job = job | 1,
                                   .rank = (uint32_t)rank,
                                   .size = (uint32_t)ranks,
                                   .launcher = (uint32_t)(launcher - launchers)};
}

struct job_membership job_membership_read(uint32_t pid)
{
    size_t size = 0;
    char *environment = proc_read(pid, "environ", &size);
    struct job_membership membership = job_membership_parse(environment, size);
    free(environment);
    return membership;
}
