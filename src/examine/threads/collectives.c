#include "examine/threads/collectives.h"

#include <fnmatch.h>

#include "base/text.h"
#include "model/stack.h"

#define TORCH_COLLECTIVES_FILE "/torch/distributed/distributed_c10d.py"

struct native_collective {
    const char *pattern; /* a ksh pattern for the function's name */
    const char *name;    /* or NULL for the function's own */
};

static const struct native_collective native_collectives[] = {
    {"c10d::Reducer::@(finalize_backward|finalize_bucket_dense|all_reduce_local_used_map)*",
     "the all_reduce of DistributedDataParallel"},
    {"c10d::@(sync_bucket_indices|Reducer::sync_bucket_indices|broadcast_coalesced)*",
     "the broadcast of DistributedDataParallel"},
    {"c10d::verify_params_across_processes*", "the set-up of DistributedDataParallel"},
    {"c10d::@(Work|ProcessGroupGloo::@(Recv|Send)Work|ProcessGroupNCCL::WorkNCCL)::wait*",
     "an asynchronous collective"},
    {"?(P)MPI_@(Init|Finalize|Barrier|Bcast|All|Reduce|Gather|Scatter|Scan|Send|Ssend|Recv|Wait|?(M)[Pp]robe)"
     "*",
     NULL},
    {"nccl@(CommInit|GroupEnd|All|Reduce|Broadcast|Send|Recv)*", NULL},
    /* NCCL's collectives run on the GPU, so a rank waits for one only where it next waits for the GPU. */
    {"cuda@(Stream|Device|Event)Synchronize", NULL},
};

static const char *collective_of_line(const struct stack_line *line)
{
    if (line->roles & FRAME_PYTHON) {
        bool is_public = line->function[0] != '_' && !strchr(line->function, '.');
        return is_public && text_ends_with(line->file, TORCH_COLLECTIVES_FILE) ? line->function : NULL;
    }
    for (size_t i = 0; i < COUNT_OF(native_collectives); i++) {
        const struct native_collective *collective = &native_collectives[i];
        if (fnmatch(collective->pattern, line->function, FNM_EXTMATCH) != 0)
            continue;
        if (collective->name)
            return collective->name;
        /* Each function of MPI has a second name, for profilers. */
        return text_starts_with(line->function, "PMPI_") ? line->function + 1 : line->function;
    }
    return NULL;
}

/* One collective is often made of others, and the user knows only the outermost. */
uint32_t stack_collective(struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack);
    const char *outermost = NULL;
    vec_each(line, &lines) {
        const char *name = collective_of_line(line);
        if (name)
            outermost = name;
    }
    vec_free(&lines);
    return catalog_add_text(catalog, outermost);
}
