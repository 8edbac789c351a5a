#include "examine/threads/polled_descriptors.h"

#include <poll.h>

#include "arch/registers.h"
#include "target/descriptors.h"

#define MAX_POLLED 1024

/* For poll(entries, count, ...). */
static struct polled_descriptors list_poll(struct target *memory, const struct hw_thread *thread)
{
    uint64_t entries = syscall_argument(thread->registers, 0);
    uint64_t count = syscall_argument(thread->registers, 1);
    struct polled_descriptors polled = {.is_cut = count > MAX_POLLED, .holds_references = true};
    for (uint64_t i = 0; i < count && !polled.is_cut; i++) {
        uint32_t number = target_u32(memory, entries + i * sizeof(struct pollfd));
        /* poll() ignores a negative descriptor. */
        if ((int32_t)number >= 0)
            vec_push(&polled.numbers, number);
    }
    return polled;
}

/* FD_ISSET() for a set in the target, whose address may be NULL. */
static bool fd_set_has(struct target *memory, uint64_t set, uint32_t descriptor)
{
    const uint32_t bits_in_word = 64;
    if (!set)
        return false;
    uint64_t word = target_word(memory, set + descriptor / bits_in_word * sizeof(word));
    return (word >> (descriptor % bits_in_word)) & 1;
}

/* For select(limit, read_set, write_set, exception_set, ...). */
static bool is_selected(struct target *memory, const struct hw_thread *thread, uint32_t descriptor)
{
    const unsigned first_set = 1, last_set = 3;
    for (unsigned set = first_set; set <= last_set; set++)
        if (fd_set_has(memory, syscall_argument(thread->registers, set), descriptor))
            return true;
    return false;
}

static struct polled_descriptors list_select(struct target *memory, const struct hw_thread *thread)
{
    uint32_t limit = (uint32_t)syscall_argument(thread->registers, 0);
    struct polled_descriptors polled = {.is_cut = limit > MAX_POLLED, .holds_references = true};
    for (uint32_t descriptor = 0; descriptor < MIN(limit, MAX_POLLED); descriptor++)
        if (is_selected(memory, thread, descriptor))
            vec_push(&polled.numbers, descriptor);
    return polled;
}

/* For epoll_wait(epoll, ...). The fdinfo of an epoll descriptor has a line for each one that it watches. */
static struct polled_descriptors list_epoll(const struct hw_thread *thread)
{
    static const char label[] = "\ntfd:";
    struct polled_descriptors polled = {0};
    char *info = descriptor_read_info(thread->tid, (uint32_t)syscall_argument(thread->registers, 0));
    if (!info)
        return polled;
    for (const char *line = strstr(info, label); line; line = strstr(line + 1, label))
        vec_push(&polled.numbers, strtoull(line + strlen(label), NULL, 10));
    free(info);
    polled.is_cut = polled.numbers.count > MAX_POLLED;
    if (polled.is_cut)
        polled.numbers.count = 0;
    return polled;
}

struct polled_descriptors polled_descriptors_list(struct target *memory, const struct hw_thread *thread)
{
    enum system_call call = syscall_of(thread->registers);
    if (call == CALL_POLL || call == CALL_PPOLL)
        return list_poll(memory, thread);
    if (call == CALL_SELECT || call == CALL_PSELECT)
        return list_select(memory, thread);
    return list_epoll(thread);
}
