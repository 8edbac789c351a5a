#include "trace/probing/mapping_calls.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "trace/probing/copied_code.h"
#include "trace/probing/withdrawal.h"

/* Returns the module that has a probe within those pages, or NULL. */
static const struct loaded_module *find_probed_code(const struct tracee *tracee, uint64_t start,
                                                    uint64_t size)
{
    const struct loaded_module *module =
        image_module_with_site(&tracee->examined.image, start, start + round_up_to_pages(size));
    return module && module->file->is_probed ? module : NULL;
}

/* The probed file that the thread has open as `fd`, or NULL. */
static const struct module_file *find_probed_file(const struct tracer *tracer, uint32_t tid, int fd)
{
    char path[48];
    struct statx status;
    snprintf(path, sizeof(path), "/proc/%u/fd/%d", tid, fd);
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO | STATX_SIZE, &status))
        return NULL;
    vec_each(file, &tracer->modules.all)
        if ((*file)->is_probed && file_has_status(*file, status.stx_ino, status.stx_size))
            return *file;
    return NULL;
}

/* glibc's dynamic loader has an mmap of its own, which is not probed. musl's loader and the one in a static
 * glibc call the public one. */
static bool is_made_by_loader(struct tracee *tracee, const struct hw_mapping_call *call)
{
    const struct loaded_module *caller = image_module_at(&tracee->examined.image, call->return_address);
    if (!caller || !file_has_loader(caller->file))
        return false;
    /* In a static program the caller may be any code, but only glibc's loader sets this obsolete flag. */
    if (caller->file->binary->flags & MODULE_PROGRAM)
        return call->arguments[HW_MMAP_FLAGS] & MAP_DENYWRITE;
    return true;
}

static void handle_replacement(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               const struct code_replacement *replacement)
{
    const struct loaded_module *module = find_probed_code(tracee, replacement->start, replacement->size);
    if (!module)
        return;
    if (!copied_code_restore(tracer, record, module, replacement))
        withdrawal_note_exposure(tracee);
    tracee_withdraw_before_call(tracer, tracee, record, (struct hazard){HAZARD_CODE_REPLACED, module->file});
}

static void handle_mmap(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        const struct hw_mapping_call *call)
{
    uint64_t flags = call->arguments[HW_MMAP_FLAGS];
    uint64_t size = round_up_to_pages(call->arguments[HW_MMAP_SIZE]);
    uint64_t offset = call->arguments[HW_MMAP_OFFSET];
    int fd = (int)call->arguments[HW_MMAP_FD];
    bool has_file = !(flags & MAP_ANONYMOUS);
    if (is_made_by_loader(tracee, call))
        return;

    const struct module_file *file = has_file ? find_probed_file(tracer, record->tid, fd) : NULL;
    /* The kernel sets breakpoints in private mappings, whether or not they are executable. */
    bool is_private = (flags & MAP_TYPE) == MAP_PRIVATE;
    if (file && is_private && file_has_site_within(file, offset, size)) {
        tracee_withdraw_before_call(tracer, tracee, record, (struct hazard){HAZARD_CODE_AS_DATA, file});
    } else if (flags & MAP_FIXED) {
        struct code_replacement replacement = {.start = call->arguments[HW_MMAP_ADDRESS],
                                               .size = size,
                                               .source = has_file ? COPY_IN_FILE : COPY_SOMEWHERE,
                                               .fd = fd,
                                               .position = offset};
        handle_replacement(tracer, tracee, record, &replacement);
    }
}

static void handle_mremap(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          const struct hw_mapping_call *call)
{
    struct code_replacement replacement = {.start = call->arguments[HW_MREMAP_NEW_ADDRESS],
                                           .size = call->arguments[HW_MREMAP_NEW_SIZE],
                                           .source = COPY_IN_MEMORY,
                                           .position = call->arguments[HW_MREMAP_OLD_ADDRESS]};
    handle_replacement(tracer, tracee, record, &replacement);
}

static void handle_mprotect(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            const struct hw_mapping_call *call)
{
    const struct loaded_module *module =
        find_probed_code(tracee, call->arguments[HW_MPROTECT_ADDRESS], call->arguments[HW_MPROTECT_SIZE]);
    if (!module)
        return;
    tracee_withdraw_before_call(tracer, tracee, record, (struct hazard){HAZARD_CODE_WRITABLE, module->file});
    /* Some hooks copy a function's first instructions before they make it writable. */
    withdrawal_note_exposure(tracee);
}

void handle_mapping_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    (void)size;
    const struct hw_mapping_call *call = record_mapping_call(record);
    uint16_t site_flags = probes_site(tracer->probes, record->site)->flags;
    if (site_flags & HW_SITE_MMAP)
        handle_mmap(tracer, tracee, record, call);
    else if (site_flags & HW_SITE_MREMAP)
        handle_mremap(tracer, tracee, record, call);
    else
        handle_mprotect(tracer, tracee, record, call);
}
