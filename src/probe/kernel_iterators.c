/* The functions of kernel.h and open_files.h that run a BPF task iterator. That is a program which the kernel
 * calls for each thread, and whose output is read like a file. */
#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#include "base/files.h"
#include "probe/kernel.h"
#include "probe/open_files.h"
#include "probe/skeleton.h"
#include "target/proc_threads.h"

#define READ_SIZE 16384
#define WHOLE_HOST 0

/* Appends all that there is to read. Returns 0, or the errno value that stopped it. */
static int read_to_end(int fd, byte_vec *output)
{
    for (;;) {
        vec_reserve(output, output->count + READ_SIZE);
        ssize_t got = read(fd, output->items + output->count, output->capacity - output->count);
        if (got < 0)
            return errno;
        if (got == 0)
            return 0;
        output->count += (size_t)got;
    }
}

/* Returns the program's output for the threads of one process, or of the WHOLE_HOST. Sets errno, to 0 on
 * success. */
static byte_vec run_iterator(const struct bpf_program *program, uint32_t pid)
{
    union bpf_iter_link_info scope = {.task.pid = pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &scope, .iter_info_len = sizeof(scope));
    int link = bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, &options);
    int reader = descriptor_checked(link < 0 ? -1 : bpf_iter_create(link));
    byte_vec output = {0};
    int error = reader < 0 ? errno : read_to_end(reader, &output);
    file_close(reader);
    file_close(link);
    errno = error;
    return output;
}

hw_thread_vec kernel_list_threads(const struct kernel *kernel, uint32_t pid)
{
    if (kernel->support == SUPPORT_NONE)
        return proc_list_threads(pid);
    /* An old kernel cannot keep an iterator to one process, so there the program skips the others itself. */
    kernel->control->listed_pid = pid;
    uint32_t scope = kernel->support == SUPPORT_OLD ? WHOLE_HOST : pid;
    byte_vec output = run_iterator(kernel->object->progs.list_threads, scope);
    size_t count = output.count / sizeof(struct hw_thread);
    return (hw_thread_vec){.items = (struct hw_thread *)output.items, .count = count, .capacity = count};
}

bool kernel_count_open_file(const struct kernel *kernel, uint32_t pid, uint32_t tid, uint64_t descriptor,
                            struct hw_open_file *file)
{
    if (kernel->support == SUPPORT_NONE)
        return false;
    kernel->object->bss->counted_tid = tid;
    kernel->object->bss->counted_descriptor = (uint32_t)descriptor;
    uint32_t scope = kernel->support == SUPPORT_OLD ? WHOLE_HOST : pid;
    byte_vec output = run_iterator(kernel->object->progs.count_open_file, scope);
    bool is_counted = output.count == sizeof(*file);
    if (is_counted)
        memcpy(file, output.items, sizeof(*file));
    vec_free(&output);
    return is_counted;
}

/* Every thread has its own CPU time. Only the first thread has the other figures, and it may come in any
 * place. */
static void add_thread_figures(struct hw_process_figures *process, const struct hw_process_figures *thread)
{
    uint64_t cpu_time = process->cpu_time + thread->cpu_time;
    bool is_first_thread = thread->start_time != 0;
    if (is_first_thread)
        *process = *thread;
    process->cpu_time = cpu_time;
}

process_figures_vec kernel_measure_processes(const struct kernel *kernel)
{
    byte_vec output = run_iterator(kernel->object->progs.sentinel_list_processes, WHOLE_HOST);
    const struct hw_process_figures *threads = (const struct hw_process_figures *)output.items;
    size_t thread_count = output.count / sizeof(*threads);
    process_figures_vec processes = {0};
    struct map number_of_pid = {0}; /* the index in `processes`, plus one */
    for (size_t i = 0; i < thread_count; i++) {
        if (!threads[i].pid)
            continue;
        struct map_entry *number = map_put(&number_of_pid, threads[i].pid);
        if (number->value && processes.items) {
            add_thread_figures(&processes.items[number->value - 1], &threads[i]);
        } else {
            vec_push(&processes, threads[i]);
            number->value = processes.count;
        }
    }
    map_free(&number_of_pid);
    vec_free(&output);
    return processes;
}
