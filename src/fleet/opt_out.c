#include "fleet/opt_out.h"

#include <strings.h>

#include "base/files.h"
#include "target/job_membership.h"

bool environment_opts_out(const char *environment, size_t size)
{
    static const char *const words_for_off[] = {"off", "0", "no", "false"};
    const char *value = environment_find(environment, size, "HEAPWARDEN_TRACE");
    if (!value)
        return false;
    for (size_t i = 0; i < COUNT_OF(words_for_off); i++)
        if (!strcasecmp(value, words_for_off[i]))
            return true;
    return false;
}

bool process_opts_out(uint32_t pid)
{
    size_t size = 0;
    char *environment = proc_read(pid, "environ", &size);
    bool opts_out = environment_opts_out(environment, size);
    free(environment);
    return opts_out;
}
