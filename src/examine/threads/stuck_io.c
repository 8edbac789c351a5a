#include "examine/threads/stuck_io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/file_calls.h"
#include "base/credentials.h"
#include "base/file_systems.h"
#include "base/files.h"
#include "base/text.h"
#include "target/descriptors.h"
#include "target/mount_table.h"
#include "target/processes.h"
#include "target/silent_areas.h"

struct io_exam {
    struct snapshot *snapshot;
    bool tries_mounts;
    struct mount_table mounts; /* read when first needed */
};

/* What a thread waits for. Either member may be NULL. */
struct awaited_file {
    char *path;
    const struct mount *mount;
};

static const struct mount_table *mounts_of(struct io_exam *exam)
{
    if (!exam->mounts.text)
        exam->mounts = mount_table_read(exam->snapshot->memory.tid);
    return &exam->mounts;
}

static void add_text(struct io_exam *exam, struct seen_thread *thread, enum detail_kind kind,
                     const char *text, uint64_t number)
{
    uint32_t id = catalog_add_text(exam->snapshot->process->examiner->catalog, text);
    if (id)
        seen_thread_add_detail(thread,
                               (struct event){.detail = {.kind = kind, .text = id, .number = number}});
}

/* Returns the path of a descriptor or of AT_FDCWD, from malloc; or NULL. */
static char *path_of_descriptor(uint32_t tid, int32_t descriptor)
{
    char link[64], path[PATH_MAX] = "";
    if (descriptor == AT_FDCWD)
        snprintf(link, sizeof(link), "/proc/%u/cwd", tid);
    else
        snprintf(link, sizeof(link), "/proc/%u/fd/%d", tid, descriptor);
    return readlink(link, path, sizeof(path) - 1) > 0 ? must_copy(path) : NULL;
}

static struct awaited_file file_of_descriptor(struct io_exam *exam, uint32_t tid, int32_t descriptor)
{
    const int decimal = 10;
    uint64_t mount_id = descriptor_info_number(tid, (uint32_t)descriptor, "\nmnt_id:", decimal);
    return (struct awaited_file){path_of_descriptor(tid, descriptor),
                                 mount_with_id(mounts_of(exam), mount_id)};
}

/* The process has chosen the path, so its symbolic links are read with the process's rights. */
static char *resolve_as_process(struct io_exam *exam, uint32_t tid, const char *path)
{
    const struct mount_table *mounts = mounts_of(exam);
    struct credentials user = {0};
    struct saved_credentials saved = {0};
    int root = process_open_root(tid);
    bool has_its_rights = credentials_of_process(tid, &user) && credentials_assume(&user, &saved);
    char *resolved = mount_table_resolve(mounts, has_its_rights ? root : -1, path);
    credentials_restore(&saved);
    credentials_free(&user);
    file_close(root);
    return resolved;
}

static struct awaited_file file_of_path(struct io_exam *exam, uint32_t tid, int32_t directory,
                                        const char *name)
{
    char *path = *name == '/' ? must_copy("") : path_of_descriptor(tid, directory);
    if (!path)
        return (struct awaited_file){.path = must_copy(name)};
    text_append(&path, "/%s", name);
    char *resolved = resolve_as_process(exam, tid, path);
    free(path);
    return (struct awaited_file){resolved, mount_of_path(mounts_of(exam), resolved)};
}

static struct awaited_file file_of_call(struct io_exam *exam, const struct hw_thread *thread,
                                        const struct file_call *call)
{
    int32_t descriptor = AT_FDCWD;
    char name[PATH_MAX] = "";
    if (call->descriptor != NO_ARGUMENT)
        descriptor = (int32_t)syscall_argument(thread->registers, (unsigned)call->descriptor);
    if (call->path != NO_ARGUMENT)
        target_string(&exam->snapshot->memory, syscall_argument(thread->registers, (unsigned)call->path),
                      name, sizeof(name));
    if (*name)
        return file_of_path(exam, thread->tid, descriptor, name);
    if (descriptor < 0)
        return (struct awaited_file){0};
    return file_of_descriptor(exam, thread->tid, descriptor);
}

/* The kernel does not show the address of a fault. But the instruction pointer or some other register points
 * into the area. A file is named only if its mount is silent, and if no second one fits. */
static struct awaited_file file_of_fault(struct io_exam *exam, const struct hw_thread *thread)
{
    struct snapshot *snapshot = exam->snapshot;
    if (!snapshot->areas.areas.count)
        snapshot->areas = target_areas(&snapshot->memory);
    const struct memory_area *found = NULL;
    for (size_t i = 0; i <= processor->general_registers; i++) {
        uint64_t address = thread->registers[i < processor->general_registers ? i : processor->ip];
        const struct memory_area *area = area_list_find(&snapshot->areas, address);
        if (!area || !silent_areas_would_block(thread->pid, thread->tid, address))
            continue;
        if (found && strcmp(found->path, area->path) != 0)
            return (struct awaited_file){0};
        found = area;
    }
    if (!found)
        return (struct awaited_file){0};
    return (struct awaited_file){must_copy(found->path), mount_of_path(mounts_of(exam), found->path)};
}

static bool is_silent(const struct io_exam *exam, uint32_t tid, const struct mount *mount)
{
    if (!exam->tries_mounts || !mount_is_remote(mount))
        return false;
    int root = process_open_root(tid);
    bool answers = root < 0 || file_system_answers(mount->device, root, mount->point);
    file_close(root);
    return !answers;
}

static void add_file(struct io_exam *exam, struct seen_thread *thread, struct awaited_file file)
{
    add_text(exam, thread, DETAIL_PATH, file.path, 0);
    free(file.path);
    if (!file.mount)
        return;
    add_text(exam, thread, DETAIL_MOUNT, file.mount->point, is_silent(exam, thread->raw->tid, file.mount));
    add_text(exam, thread, DETAIL_FILE_SYSTEM, file.mount->type, 0);
    add_text(exam, thread, DETAIL_MOUNT_SOURCE, file.mount->source, 0);
}

static void add_kernel_function(struct io_exam *exam, struct seen_thread *thread)
{
    char *function = proc_read(thread->raw->tid, "wchan", NULL);
    /* It reads as 0 where the kernel does not know, or does not say. */
    if (function && strcmp(function, "0") != 0)
        add_text(exam, thread, DETAIL_KERNEL_FUNCTION, function, 0);
    free(function);
}

static void describe_thread(struct io_exam *exam, struct seen_thread *thread)
{
    int32_t number = (int32_t)thread->raw->registers[processor->syscall];
    const struct file_call *call = file_call_find(number);
    if (call) {
        add_text(exam, thread, DETAIL_SYSTEM_CALL, call->name, 0);
        add_file(exam, thread, file_of_call(exam, thread->raw, call));
    } else if (thread->view.wait == WAIT_PAGE) {
        add_file(exam, thread, file_of_fault(exam, thread->raw));
    } else {
        char name[32];
        snprintf(name, sizeof(name), "system call %" PRId32, number);
        add_text(exam, thread, DETAIL_SYSTEM_CALL, name, 0);
    }
    add_kernel_function(exam, thread);
}

void snapshot_describe_io(struct snapshot *snapshot, bool tries_mounts)
{
    struct io_exam exam = {.snapshot = snapshot, .tries_mounts = tries_mounts};
    vec_each(thread, &snapshot->threads)
        if (thread->view.wait == WAIT_IO || thread->view.wait == WAIT_PAGE)
            describe_thread(&exam, thread);
    mount_table_free(&exam.mounts);
}
