#include "trace/probing/copied_code.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/processor.h"
#include "examine/site_context.h"

/* Writing through this file works on read-only code too, as it does for a debugger. */
static int open_memory(uint32_t tid)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%u/mem", tid);
    return descriptor_checked(open(path, O_RDWR | O_CLOEXEC));
}

/* Mends a copy of the module that lies at `bias` in `memory`. Only sites from `start` up to `end` are looked
 * at. Returns false if a breakpoint is there and could not be removed. */
static bool restore_sites(int memory, const struct module_file *file, uint64_t bias, uint64_t start,
                          uint64_t end)
{
    bool is_clean = memory >= 0;
    size_t size = processor->breakpoint_size;
    vec_each(site, &file->binary->sites) {
        uint64_t address = bias + site->address;
        uint8_t code[SITE_CONTEXT_SIZE];
        if (address < start || address >= end)
            continue;
        if (!file_read_at(memory, code, sizeof(code), address) ||
            !site_context_has_breakpoint(file, site, code))
            continue;
        bool has_original = elf_file_read(file->binary->file, site->address, code, size) == size;
        if (!has_original || pwrite(memory, code, size, (off_t)address) != (ssize_t)size)
            is_clean = false;
    }
    return is_clean;
}

/* Returns the bias that the module has in a copy, which has the start of the replaced code at `copy`. */
static uint64_t bias_of_copy(const struct loaded_module *module, const struct code_replacement *replacement,
                             uint64_t copy)
{
    return module->bias + (copy - replacement->start);
}

/* The program may have copied more than it puts in place with this call, so all sites are looked at. */
static bool restore_in_memory(uint32_t tid, const struct module_file *file, uint64_t bias)
{
    int memory = open_memory(tid);
    bool is_clean = restore_sites(memory, file, bias, 0, UINT64_MAX);
    file_close(memory);
    return is_clean;
}

/* The duplicate has the target's own right to write to the file, and none of root's. */
static int duplicate_descriptor(uint32_t pid, int fd)
{
    int process = (int)syscall(SYS_pidfd_open, pid, 0);
    int duplicate = (int)syscall(SYS_pidfd_getfd, process, fd, 0);
    file_close(process);
    return duplicate;
}

/* hugetlbfs can be written only through a mapping. Ours is read and written through /proc, where a file that
 * is truncated meanwhile gives an error and not SIGBUS. */
static bool restore_in_file(uint32_t pid, const struct loaded_module *module,
                            const struct code_replacement *replacement)
{
    struct stat status;
    void *view = MAP_FAILED;
    int fd = duplicate_descriptor(pid, replacement->fd);
    if (fd >= 0 && !fstat(fd, &status) && S_ISREG(status.st_mode))
        view = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    file_close(fd);
    if (view == MAP_FAILED)
        return false;
    uint64_t start = (uintptr_t)view;
    uint64_t bias = bias_of_copy(module, replacement, start + replacement->position);
    int memory = open_memory((uint32_t)getpid());
    bool is_clean = restore_sites(memory, module->file, bias, start, start + (uint64_t)status.st_size);
    file_close(memory);
    munmap(view, (size_t)status.st_size);
    return is_clean;
}

static const struct probe_site *first_replaced_site(const struct loaded_module *module,
                                                    const struct code_replacement *replacement)
{
    vec_each(site, &module->file->binary->sites)
        if (module->bias + site->address - replacement->start < replacement->size)
            return site;
    return NULL;
}

static void keep_thread_paused(void *kernel)
{
    kernel_stay_paused(kernel);
}

static bool find_and_restore(struct tracer *tracer, const struct hw_record *record,
                             const struct loaded_module *module, const struct code_replacement *replacement)
{
    const struct probe_site *site = first_replaced_site(module, replacement);
    assert(site);
    struct target target = live_target(record->pid, record->tid, NULL);
    u64_vec copies = {0};
    bool is_clean = live_target_open(&target);
    if (is_clean)
        copies = site_context_find_copies(module->file, site, &target, keep_thread_paused, tracer->kernel);
    live_target_close(&target);
    vec_each(copy, &copies)
        is_clean &= restore_in_memory(record->tid, module->file, *copy - site->address);
    vec_free(&copies);
    return is_clean;
}

bool copied_code_restore(struct tracer *tracer, const struct hw_record *record,
                         const struct loaded_module *module, const struct code_replacement *replacement)
{
    /* A thread that has not waited has put the copy in place by now, but may not have executed a
     * breakpoint. */
    if (!kernel_is_paused(tracer->kernel, record)) {
        restore_in_memory(record->tid, module->file, module->bias);
        return false;
    }
    switch (replacement->source) {
    case COPY_IN_MEMORY:
        return restore_in_memory(record->tid, module->file,
                                 bias_of_copy(module, replacement, replacement->position));
    case COPY_IN_FILE:
        return restore_in_file(record->pid, module, replacement);
    case COPY_SOMEWHERE:
        return find_and_restore(tracer, record, module, replacement);
    }
    return false;
}
