#include "trace/guards.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <string.h>
#include <unistd.h>

#include "arch/code.h"
#include "arch/platform.h"
#include "model/stack.h"
#include "probe/features.h"
#include "probe/perf_event.h"
#include "target/target.h"

void guard_consider_stack(struct tracer *tracer, const struct hw_record *record, uint32_t stack)
{
    if (stack_matches(tracer->catalog, stack, tracer->options.guard))
        kernel_guard_stack(tracer->kernel, record->stack_hash);
}

/* Returns the link, which keeps the watchpoint alive. */
static int watch(const struct kernel *kernel, uint32_t tid, const struct event *block)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .bp_type = HW_BREAKPOINT_W,
                                   .bp_addr = block->heap.address + block->heap.size,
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

void guard_arm(struct tracer *tracer, struct tracee *tracee, const struct event *allocation)
{
    struct watchpoint watchpoint = {.block = allocation->heap.address,
                                    .end = allocation->heap.address + allocation->heap.size};
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    int error = tracee->watchpoints.count < ARCH_DEBUG_REGISTERS ? errno : ENOSPC;
    struct target memory = tracee_target(tracer, tracee, allocation->tid);
    target_read(&memory, watchpoint.end, &watchpoint.last_value, 1);
    target_close(&memory);
    vec_each(thread, &threads) {
        int link = error ? -1 : watch(tracer->kernel, thread->tid, allocation);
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
    watchpoint_release(&watchpoint);
    if (error == ENOSPC)
        emit_blind_spot(
            &tracer->emitter,
            "some blocks from %s went unwatched: the processor can watch four at a time; narrow --guard",
            stack_culprit(tracer->catalog, allocation->stack));
    else
        emit_blind_spot(&tracer->emitter,
                        "--guard watches nothing: this machine has no hardware watchpoints for us (%s)",
                        strerror(error));
}

static enum store_verdict judge_store(struct tracee *tracee, const struct hw_record *record)
{
    const __u64 *registers = ((const struct hw_crash *)(record + 1))->registers;
    const struct loaded_module *module = image_module_at(&tracee->examined.image, registers[HW_IP] - 1);
    uint8_t before[STORE_CONTEXT_SIZE];
    uint64_t start = registers[HW_IP] - sizeof(before);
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
