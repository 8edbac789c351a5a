#include "capture/guard.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "capture/features.h"
#include "capture/perf_event.h"
#include "capture/target_memory.h"
#include "model/stack.h"

#define DEBUG_REGISTERS 4

void guard_consider_stack(struct capture *capture, const struct hw_record *record, uint32_t stack)
{
    if (stack_matches(capture->catalog, stack, capture->options.guard))
        kernel_guard_stack(capture->kernel, record->stack_hash);
}

/* Returns the link, which keeps the watchpoint alive. */
static int watch(const struct kernel *kernel, uint32_t tid, const struct event *block)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .bp_type = HW_BREAKPOINT_W,
                                   .bp_addr = block->address + block->size,
                                   .bp_len = HW_BREAKPOINT_LEN_1,
                                   .sample_period = 1,
                                   .exclude_kernel = true,
                                   .inherit = true,
                                   .inherit_thread = true,
                                   .remove_on_exec = true};
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = attr.bp_addr);
    errno = ENODEV;
    int event = feature_is_disabled("hardware watchpoints") ? -1 : perf_event_open(attr, tid);
    int link = event < 0 ? -1 : bpf_link_create(kernel->write_program, event, BPF_PERF_EVENT, &options);
    file_close(event);
    return link;
}

static void release(struct watchpoint *watchpoint)
{
    vec_each(link, &watchpoint->links)
        close(*link);
    vec_free(&watchpoint->links);
}

void guard_arm(struct capture *capture, struct tracee *tracee, const struct event *allocation)
{
    struct watchpoint watchpoint = {.block = allocation->address,
                                    .end = allocation->address + allocation->size};
    hw_thread_vec threads = kernel_list_threads(capture->kernel, tracee->pid);
    int error = tracee->watchpoints.count < DEBUG_REGISTERS ? errno : ENOSPC;
    struct target_memory memory = {.tid = allocation->tid};
    target_read(&memory, watchpoint.end, &watchpoint.last_value, 1);
    target_memory_free(&memory);
    vec_each(thread, &threads) {
        int link = error ? -1 : watch(capture->kernel, thread->tid, allocation);
        if (link >= 0)
            vec_push(&watchpoint.links, link);
        else if (!error && errno != ESRCH)
            error = errno;
    }
    vec_free(&threads);
    if (!error) {
        vec_push(&tracee->watchpoints, watchpoint);
        return;
    }
    release(&watchpoint);
    if (error == ENOSPC)
        capture_blind_spot(
            capture,
            "some blocks from %s went unwatched: the processor can watch four at a time; narrow --guard",
            stack_culprit(capture->catalog, allocation->stack));
    else
        capture_blind_spot(capture,
                           "--guard watches nothing: this machine has no hardware watchpoints for us (%s)",
                           strerror(error));
}

static enum store_verdict judge_store(struct tracee *tracee, const struct hw_record *record)
{
    const __u64 *registers = ((const struct hw_death *)(record + 1))->registers;
    const struct loaded_module *module = tracee_module_at(tracee, registers[HW_RIP] - 1);
    uint8_t before[STORE_CONTEXT_SIZE];
    uint64_t start = registers[HW_RIP] - sizeof(before);
    if (!module || elf_file_read(module->file->binary->file, start - module->bias, before, sizeof(before)) <
                       sizeof(before))
        return STORE_UNKNOWN;
    return code_judge_store(before, registers, record->address);
}

const struct watchpoint *guard_confirm_write(struct tracee *tracee, const struct hw_record *record)
{
    vec_each(watchpoint, &tracee->watchpoints) {
        if (watchpoint->end != record->address)
            continue;
        enum store_verdict verdict = judge_store(tracee, record);
        bool has_changed = watchpoint->last_value != (uint8_t)record->size;
        watchpoint->last_value = (uint8_t)record->size;
        return verdict == STORE_WROTE || (verdict == STORE_UNKNOWN && has_changed) ? watchpoint : NULL;
    }
    return NULL;
}

void guard_disarm(struct tracee *tracee, uint64_t block)
{
    vec_each(watchpoint, &tracee->watchpoints) {
        if (watchpoint->block == block) {
            release(watchpoint);
            vec_remove(&tracee->watchpoints, watchpoint);
            return;
        }
    }
}

void guard_disarm_all(struct tracee *tracee)
{
    vec_each(watchpoint, &tracee->watchpoints)
        release(watchpoint);
    vec_free(&tracee->watchpoints);
}
