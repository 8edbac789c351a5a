#include "examine/replica/replica.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/platform.h"
#include "arch/processor.h"
#include "base/channel.h"
#include "base/clock.h"
#include "base/rounding.h"
#include "base/sandbox.h"
#include "base/text.h"
#include "target/live.h"
#include "target/memory_copy.h"
#include "target/page_reader.h"
#include "target/proc_threads.h"

/* The helper's own limit is on processor time, and is far lower. This one ends a helper that only waits. */
#define TIME_LIMIT (3 * SECOND)
/* Each start gives the helper's own memory other addresses. */
#define MOST_STARTS 3

struct replica {
    struct target *target;
    struct image *image;
    struct page_reader *reader; /* NULL if the target is a whole copy, whose pages are at hand */
    struct area_list areas;
    uint64_t thread_pointer;
    int pid, socket;
    uint64_t deadline;
    const char *problem;
    uint64_t scratch_address;
    uint64_t scratch[REPLICA_SCRATCH_SIZE / sizeof(uint64_t)];
    uint8_t block[REPLICA_BLOCK_SIZE];
};

static bool fail(struct replica *replica, const char *problem)
{
    if (!replica->problem)
        replica->problem = problem;
    return false;
}

static bool receive(struct replica *replica, void *bytes, size_t size)
{
    if (channel_receive(replica->socket, bytes, size, NULL, replica->deadline))
        return true;
    return fail(replica, errno == ETIMEDOUT ? "its code took too long"
                                            : "its code crashed, ran for too long or waited for a lock");
}

static bool send_bytes(struct replica *replica, const void *bytes, size_t size)
{
    return channel_send(replica->socket, bytes, size, -1) || fail(replica, "its code broke off the call");
}

/* Without CAP_KILL we cannot end a helper that is nobody's. It then ends at its limit on processor time, or
 * when it finds the socket closed. */
static void stop_helper(struct replica *replica)
{
    if (replica->socket < 0)
        return;
    close(replica->socket);
    replica->socket = -1;
    kill(replica->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(replica->pid, NULL, 0));
}

static bool is_used_by_target(const struct replica *replica, struct replica_range range)
{
    vec_each(area, &replica->areas.areas) {
        /* The kernel gives every process this page, at the same address. */
        bool is_common = area->start > processor->user_addresses;
        if (!is_common && area->start < range.end && range.start < area->end)
            return true;
    }
    return false;
}

static bool start_helper(struct replica *replica)
{
    struct replica_message message;
    struct replica_range own[REPLICA_MOST_OWN_AREAS];
    replica->socket = sandbox_start(REPLICA_ARGUMENT, &replica->pid);
    if (replica->socket < 0 ||
        !channel_receive(replica->socket, &message, sizeof(message), NULL, replica->deadline) ||
        message.count > COUNT_OF(own) || !receive(replica, own, message.count * sizeof(*own)))
        return fail(replica, "no sandbox could be started for its code");
    for (size_t i = 0; i < message.count; i++)
        if (is_used_by_target(replica, own[i]))
            return fail(replica, "it uses the same addresses as heapwarden, as it may without ASLR");
    /* A helper that does not read must not be able to block us. */
    struct timeval timeout = {.tv_sec = TIME_LIMIT / SECOND};
    setsockopt(replica->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    replica->scratch_address = message.value;
    return true;
}

uint64_t replica_find_thread_pointer(const struct target *target)
{
    uint64_t thread_pointer = 0;
    hw_thread_vec threads = target_threads(target);
    vec_each(thread, &threads)
        if (!thread_pointer)
            thread_pointer = thread->thread_pointer;
    vec_free(&threads);
    if (thread_pointer || target->backend != &live_backend)
        return thread_pointer;
    return proc_find_thread_pointer(target->pid, target->tid);
}

struct replica *replica_open(struct target *target, struct image *image, uint64_t thread_pointer)
{
    struct replica *replica = must_alloc(sizeof(*replica));
    replica->target = target;
    replica->image = image;
    if (!target_is_whole_copy(target))
        replica->reader = page_reader_open(target, /*reads_swap=*/false);
    replica->areas = target_areas(target);
    replica->thread_pointer = thread_pointer;
    replica->socket = -1;
    replica->deadline = clock_now() + TIME_LIMIT;
    if (strcmp(processor->name, ARCH_NAME) != 0) {
        fail(replica, "its code is for another processor");
        return replica;
    }
    for (int attempt = 0; attempt < MOST_STARTS; attempt++) {
        replica->problem = NULL;
        if (start_helper(replica))
            break;
        stop_helper(replica);
    }
    return replica;
}

void replica_close(struct replica *replica)
{
    if (!replica)
        return;
    stop_helper(replica);
    page_reader_close(replica->reader);
    area_list_free(&replica->areas);
    free(replica);
}

void *replica_scratch(struct replica *replica)
{
    return replica->scratch;
}

uint64_t replica_address_of(const struct replica *replica, const void *in_scratch)
{
    uint64_t offset = (uintptr_t)in_scratch - (uintptr_t)replica->scratch;
    assert(offset < REPLICA_SCRATCH_SIZE);
    return replica->scratch_address + offset;
}

const char *replica_problem(const struct replica *replica)
{
    return replica->problem;
}

/* Reading a device's memory can have an effect on the device. */
static bool may_be_device(const struct memory_area *area)
{
    static const char *const plain_memory[] = {"/dev/shm/", "/dev/zero", "/dev/hugepages/"};
    for (size_t i = 0; i < COUNT_OF(plain_memory); i++)
        if (text_starts_with(area->path, plain_memory[i]))
            return false;
    return text_starts_with(area->path, "/dev/") || text_starts_with(area->path, "/sys/") ||
           text_starts_with(area->path, "anon_inode:");
}

/* Returns false if the page belongs to no module. */
static bool copy_from_file(struct replica *replica, uint64_t address, uint8_t *page)
{
    const struct loaded_module *module = image_module_at(replica->image, address + HW_PAGE - 1);
    if (!module)
        module = image_module_at(replica->image, address);
    if (!module)
        return false;
    const struct elf_file *file = module->file->binary->file;
    vec_each(segment, &file->segments) {
        uint64_t start = MAX(address, module->bias + segment->address);
        uint64_t end = MIN(address + HW_PAGE, module->bias + segment->address + segment->size);
        if (start < end)
            elf_file_read(file, start - module->bias, page + (start - address), end - start);
    }
    return true;
}

/* All processes of one kernel have the same code there. */
static void copy_from_own_vdso(uint64_t offset, uint8_t *page)
{
    struct target self = live_target((uint32_t)getpid(), (uint32_t)getpid(), NULL);
    struct area_list areas = target_areas(&self);
    const struct memory_area *own = area_list_find(&areas, getauxval(AT_SYSINFO_EHDR));
    if (own && offset < own->end - own->start)
        memcpy(page, (const void *)(own->start + offset), HW_PAGE);
    area_list_free(&areas);
}

/* Returns NULL for a page that the target has not touched. */
static const void *read_page(struct replica *replica, uint64_t address)
{
    if (!replica->reader)
        return memory_copy_page(replica->target, address);
    return page_reader_page(replica->reader, address);
}

/* Code comes from its file, which has no breakpoints. So does any page of a module that the target has not
 * touched, since reading that would make the target grow. Other untouched pages are zeros. */
static void copy_page(struct replica *replica, const struct memory_area *area, uint64_t address,
                      uint8_t *page)
{
    memset(page, 0, HW_PAGE);
    if (area->is_code && copy_from_file(replica, address, page))
        return;
    const void *bytes = read_page(replica, address);
    if (bytes)
        memcpy(page, bytes, HW_PAGE);
    else if (!strcmp(area->path, "[vdso]"))
        copy_from_own_vdso(address - area->start, page);
    else if (area->inode)
        copy_from_file(replica, address, page);
}

static bool is_swapped(struct replica *replica, uint64_t address)
{
    return replica->reader && page_reader_state(replica->reader, address) & PAGE_SWAPPED;
}

/* The pages around an address that are in the same block and area, up to any that is swapped out. */
static struct replica_range choose_pages(struct replica *replica, const struct memory_area *area,
                                         uint64_t address)
{
    uint64_t block = round_down(address, REPLICA_BLOCK_SIZE);
    struct replica_range limits = {MAX(block, area->start), MIN(block + REPLICA_BLOCK_SIZE, area->end)};
    struct replica_range range = {round_down(address, HW_PAGE), round_down(address, HW_PAGE)};
    while (range.start > limits.start && !is_swapped(replica, range.start - HW_PAGE))
        range.start -= HW_PAGE;
    while (range.end < limits.end && !is_swapped(replica, range.end))
        range.end += HW_PAGE;
    return range;
}

static bool send_pages(struct replica *replica, uint64_t address)
{
    const struct memory_area *area = area_list_find(&replica->areas, address);
    if (!area || area->is_unreadable)
        return fail(replica, "its code used an invalid pointer");
    if (may_be_device(area))
        return fail(replica, "its code touched the memory of a device");
    if (is_swapped(replica, address))
        return fail(replica, "memory that its code needs is swapped out");
    struct replica_pages pages = {.range = choose_pages(replica, area, address), .is_code = area->is_code};
    size_t size = pages.range.end - pages.range.start;
    for (size_t done = 0; done + HW_PAGE <= size; done += HW_PAGE)
        copy_page(replica, area, pages.range.start + done, replica->block + done);
    return send_bytes(replica, &pages, sizeof(pages)) && send_bytes(replica, replica->block, size);
}

static bool serve_until_return(struct replica *replica, uint64_t *result)
{
    struct replica_message message;
    while (receive(replica, &message, sizeof(message))) {
        if (message.kind == REPLICA_RETURNED) {
            *result = message.value;
            return receive(replica, replica->scratch, sizeof(replica->scratch));
        }
        if (message.kind != REPLICA_NEEDS_PAGE)
            return fail(replica, "its code broke off the call");
        if (clock_now() > replica->deadline)
            return fail(replica, "its code took too long");
        if (!send_pages(replica, message.value))
            return false;
    }
    return false;
}

bool replica_call(struct replica *replica, uint64_t function, const uint64_t arguments[REPLICA_ARGUMENTS],
                  uint64_t *result)
{
    struct replica_request request = {.function = function, .thread_pointer = replica->thread_pointer};
    memcpy(request.arguments, arguments, sizeof(request.arguments));
    if (replica->problem)
        return false;
    bool has_returned = send_bytes(replica, &request, sizeof(request)) &&
                        send_bytes(replica, replica->scratch, sizeof(replica->scratch)) &&
                        serve_until_return(replica, result);
    if (!has_returned)
        stop_helper(replica);
    return has_returned;
}
