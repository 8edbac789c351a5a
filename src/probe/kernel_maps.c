/* The functions of kernel.h that read and change BPF's maps. */
#include <assert.h>
#include <bpf/bpf.h>

#include "probe/kernel.h"
#include "probe/skeleton.h"

/* A listing starts again whenever its current key is deleted. This bounds it while processes come and go. */
#define MAX_LISTED_PROCESSES (4UL * HW_MAX_PROCESSES)

/* Our epochs are odd, and BPF's own are even. */
uint32_t kernel_new_epoch(struct kernel *kernel)
{
    assert(kernel->last_epoch % 2 == 1);
    kernel->last_epoch += 2;
    return kernel->last_epoch;
}

bool kernel_cache_rule(struct kernel *kernel, uint32_t epoch, uint64_t ip, enum hw_rule_kind kind,
                       struct hw_frame frame)
{
    __u64 key = hw_rule_key(hw_rule_seed(epoch), ip);
    __u64 rule = hw_rule_pack(key, kind, frame);
    /* BPF may be reading the bucket. A rule is one word and is stored at once, so it never sees half
     * of one. */
    volatile __u64 *ways = kernel->rules[hw_rule_index(key)].ways;
    for (size_t way = 0; way < HW_RULE_WAYS; way++)
        if (ways[way] == rule)
            return false;
    /* The newest rule goes in front, and pushes the oldest out. */
    for (size_t way = HW_RULE_WAYS - 1; way > 0; way--)
        ways[way] = ways[way - 1];
    ways[0] = rule;
    return true;
}

void kernel_count_stack(struct kernel *kernel, bool is_repeated)
{
    bool has_grown = known_stacks_count(&kernel->known_stacks, is_repeated);
    if (has_grown)
        kernel->control->known_stack_mask = kernel->known_stacks.buckets - 1;
}

/* For a map whose values mean nothing. */
static void add_to_set(struct kernel *kernel, const struct bpf_map *set, uint64_t key)
{
    uint8_t present = true;
    if (bpf_map_update_elem(bpf_map__fd(set), &key, &present, BPF_ANY) != 0)
        kernel->failures++;
}

void kernel_await_program(struct kernel *kernel, uint64_t program, bool is_awaited)
{
    if (is_awaited)
        add_to_set(kernel, kernel->object->maps.awaited, program);
    else
        bpf_map_delete_elem(bpf_map__fd(kernel->object->maps.awaited), &program);
}

void kernel_guard(struct kernel *kernel, uint64_t key)
{
    add_to_set(kernel, kernel->object->maps.guarded, key);
}

int kernel_process_map(const struct kernel *kernel)
{
    return bpf_map__fd(kernel->object->maps.processes);
}

static bool add_process(struct kernel *kernel, uint32_t pid, struct hw_process process)
{
    process.epoch = kernel_new_epoch(kernel);
    return bpf_map_update_elem(kernel_process_map(kernel), &pid, &process, BPF_NOEXIST) == 0;
}

bool kernel_add_process(struct kernel *kernel, uint32_t pid, uint32_t python)
{
    return add_process(kernel, pid, (struct hw_process){.python = python});
}

bool kernel_add_withdrawn_process(struct kernel *kernel, uint32_t pid)
{
    return add_process(kernel, pid, (struct hw_process){.is_withdrawn = true});
}

void kernel_remove_process(struct kernel *kernel, uint32_t pid)
{
    bpf_map_delete_elem(kernel_process_map(kernel), &pid);
}

void kernel_ignore_process(struct kernel *kernel, uint32_t pid)
{
    struct hw_process ignored = {.is_ignored = true};
    bpf_map_update_elem(kernel_process_map(kernel), &pid, &ignored, BPF_EXIST);
}

static bool read_process(const struct kernel *kernel, uint32_t pid, struct hw_process *process)
{
    return bpf_map_lookup_elem(kernel_process_map(kernel), &pid, process) == 0;
}

bool kernel_has_process(const struct kernel *kernel, uint32_t pid)
{
    struct hw_process process;
    return read_process(kernel, pid, &process);
}

bool kernel_is_withdrawn(const struct kernel *kernel, uint32_t pid)
{
    struct hw_process process;
    return read_process(kernel, pid, &process) && process.is_withdrawn;
}

/* From here an entry can only be replaced whole, which would undo what BPF changes in it meanwhile. So a
 * small BPF program changes the one field in place. */
static void change_process(struct kernel *kernel, const struct bpf_program *program, uint32_t pid,
                           uint64_t value)
{
    uint64_t arguments[] = {pid, value};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    if (bpf_prog_test_run_opts(bpf_program__fd(program), &run) != 0)
        kernel->failures++;
}

void kernel_renew_epoch(struct kernel *kernel, uint32_t pid)
{
    change_process(kernel, kernel->object->progs.renew_epoch, pid, 0);
}

void kernel_set_python(struct kernel *kernel, uint32_t pid, uint32_t python)
{
    change_process(kernel, kernel->object->progs.set_python, pid, python);
}

void kernel_set_withdrawn(struct kernel *kernel, uint32_t pid, bool is_withdrawn)
{
    change_process(kernel, kernel->object->progs.set_withdrawn, pid, is_withdrawn);
}

u32_vec kernel_list_processes(const struct kernel *kernel)
{
    u32_vec pids = {0};
    uint32_t pid;
    const uint32_t *previous = NULL;
    while (pids.count < MAX_LISTED_PROCESSES) {
        if (bpf_map_get_next_key(kernel_process_map(kernel), previous, &pid) != 0)
            break;
        vec_push(&pids, pid);
        previous = &pid;
    }
    return pids;
}

u32_vec kernel_list_probed_processes(const struct kernel *kernel)
{
    u32_vec all = kernel_list_processes(kernel);
    u32_vec probed = {0};
    vec_each(pid, &all)
        if (!kernel_is_withdrawn(kernel, *pid))
            vec_push(&probed, *pid);
    vec_free(&all);
    return probed;
}
