#include "model/event_slots.h"

#include <assert.h>
#include <stddef.h>
#include <string.h>

#define SLOT(name, member)                                                                                   \
    [SLOT_##name] = {offsetof(struct event, member), sizeof(((struct event *)0)->member)}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a member is the low bytes of its slot");

/* Where in struct event a slot's value lies. The size is 0 for a slot that is not used. */
struct member {
    uint8_t offset, size;
};

struct event_layout {
    struct member members[EVENT_SLOTS];
    uint8_t details; /* how many values SLOT_DETAIL may have, or 0 if it is not used */
};

/* This table is part of the recording format. A type without a row uses no slot. */
static const struct event_layout layouts[EVENT_TYPES] = {
    [EVENT_ALLOC] = {{SLOT(ADDRESS, heap.address), SLOT(SIZE, heap.size), SLOT(ALLOCATOR, heap.allocator),
                      SLOT(DETAIL, heap.api)},
                     API_COUNT},
    [EVENT_FREE] = {{SLOT(ADDRESS, heap.address), SLOT(SIZE, heap.size), SLOT(ALLOCATOR, heap.allocator),
                     SLOT(DETAIL, heap.api)},
                    API_COUNT},
    [EVENT_FREE_UNDONE] = {{SLOT(ADDRESS, heap.address)}, 0},
    [EVENT_ALLOC_UNDONE] = {{SLOT(ADDRESS, heap.address)}, 0},
    [EVENT_SESSION] = {{SLOT(TEXT, session.host), SLOT(ADDRESS, session.started_at),
                        SLOT(SIZE, session.hang_timeout)},
                       0},
    [EVENT_PROCESS] = {{SLOT(TEXT, process.name), SLOT(OTHER, process.parent)}, 0},
    [EVENT_EXEC] = {{SLOT(TEXT, process.name)}, 0},
    [EVENT_FORK] = {{SLOT(OTHER, fork.child)}, 0},
    [EVENT_EXIT] = {{SLOT(SIZE, exit.status)}, 0},
    [EVENT_SPAWN] = {{SLOT(MODULE, spawn.module)}, 0},
    [EVENT_THREAD_START] = {{SLOT(OTHER, thread_start.tid)}, 0},
    [EVENT_MAP] = {{SLOT(ADDRESS, map.start), SLOT(SIZE, map.size), SLOT(EXTRA, map.bias),
                    SLOT(MODULE, map.module), SLOT(ALLOCATOR, map.allocator)},
                   0},
    [EVENT_UNMAP] = {{SLOT(ADDRESS, map.start)}, 0},
    [EVENT_MAIN_STACK] = {{SLOT(ADDRESS, map.start), SLOT(SIZE, map.size)}, 0},
    [EVENT_LOSS] = {{SLOT(SIZE, loss.count)}, 0},
    [EVENT_BLIND_SPOT] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_THREAD_NAME] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_SCRIPT] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_RANK] = {{SLOT(ADDRESS, rank.job), SLOT(SIZE, rank.watched), SLOT(EXTRA, rank.place),
                     SLOT(OTHER, rank.id), SLOT(TEXT, rank.collective), SLOT(DETAIL, rank.wait)},
                    WAIT_KINDS},
    [EVENT_RANK_WORKER] = {{SLOT(OTHER, fork.child)}, 0},
    [EVENT_CONNECTION] = {{SLOT(ADDRESS, connection.key), SLOT(EXTRA, connection.other_end),
                           SLOT(TEXT, connection.peer)},
                          0},
    [EVENT_LABEL] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_DAMAGE] = {{SLOT(ADDRESS, damage.address), SLOT(EXTRA, damage.block), SLOT(TEXT, damage.bytes),
                       SLOT(SIZE, damage.other_block), SLOT(OTHER, damage.lives_back),
                       SLOT(DETAIL, damage.cause)},
                      DAMAGE_CAUSES},
    [EVENT_OBJECT_TYPE] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_CRASH] = {{SLOT(SIZE, crash.signal), SLOT(ADDRESS, crash.pointer), SLOT(TEXT, crash.message),
                      SLOT(EXTRA, crash.fault_address), SLOT(DETAIL, crash.region)},
                     FAULT_REGIONS},
    [EVENT_ABORT] = {{SLOT(DETAIL, abort.cause), SLOT(ADDRESS, abort.exception), SLOT(TEXT, abort.message)},
                     ABORT_CAUSES},
    [EVENT_EXCEPTION_TYPE] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_OPENMP_COPY] = {{SLOT(MODULE, openmp_copy.module), SLOT(TEXT, openmp_copy.user)}, 0},
    [EVENT_RELATED_THREAD] = {{SLOT(DETAIL, related.relation), SLOT(OTHER, related.tid),
                               SLOT(ADDRESS, related.address)},
                              RELATIONS},
    [EVENT_SYMBOL_CLASH] = {{SLOT(MODULE, clash.module)}, 0},
    [EVENT_WRAPPED_INDEX] = {{SLOT(ADDRESS, wrap.start), SLOT(SIZE, wrap.size),
                              SLOT(OTHER, wrap.element_size)},
                             0},
    [EVENT_BAD_INSTRUCTION] = {{SLOT(DETAIL, instruction.fault), SLOT(TEXT, instruction.extension)},
                               INSTRUCTION_FAULTS},
    [EVENT_INIT_BEGIN] = {{SLOT(ADDRESS, init.word), SLOT(DETAIL, init.kind)}, INIT_KINDS},
    [EVENT_INIT_END] = {{SLOT(ADDRESS, init.word)}, 0},
    [EVENT_SNAPSHOT] = {{SLOT(DETAIL, snapshot.kind), SLOT(SIZE, snapshot.hang_timeout),
                         SLOT(OTHER, snapshot.signalled_thread), SLOT(TEXT, snapshot.running_task),
                         SLOT(EXTRA, snapshot.waiting_tasks)},
                        SNAPSHOT_KINDS},
    [EVENT_FAMILY] = {{SLOT(SIZE, snapshot.hang_timeout)}, 0},
    [EVENT_COMMAND] = {{SLOT(TEXT, command.text), SLOT(OTHER, command.pid)}, 0},
    [EVENT_WAIT_LINK] = {{SLOT(OTHER, link.to), SLOT(TEXT, link.name)}, 0},
    [EVENT_THREAD_DETAIL] = {{SLOT(DETAIL, detail.kind), SLOT(TEXT, detail.text), SLOT(SIZE, detail.number),
                              SLOT(EXTRA, detail.second)},
                             DETAIL_KINDS},
    [EVENT_STRAY_WRITE] = {{SLOT(ADDRESS, stray_write.address), SLOT(EXTRA, stray_write.block)}, 0},
    [EVENT_UNSEEN_CALL] = {{SLOT(ADDRESS, unseen.address), SLOT(ALLOCATOR, unseen.allocator),
                            SLOT(DETAIL, unseen.effect)},
                           UNSEEN_EFFECTS},
    [EVENT_THREAD_EXIT] = {{SLOT(ADDRESS, thread_exit.thread_pointer)}, 0},
    [EVENT_FIGURE] = {{SLOT(DETAIL, figure.kind), SLOT(SIZE, figure.bytes), SLOT(EXTRA, figure.count),
                       SLOT(OTHER, figure.index), SLOT(TEXT, figure.name)},
                      FIGURE_KINDS},
    [EVENT_RESIDENT] = {{SLOT(SIZE, figure.bytes)}, 0},
    [EVENT_GROWTH] = {{SLOT(SIZE, growth.bytes), SLOT(EXTRA, growth.copied)}, 0},
    [EVENT_PEAK] = {{SLOT(SIZE, growth.bytes), SLOT(EXTRA, growth.copied)}, 0},
    [EVENT_MAPPING_USE] = {{SLOT(ADDRESS, map.start), SLOT(SIZE, map.size)}, 0},
    [EVENT_MMAP] = {{SLOT(ADDRESS, map.start), SLOT(SIZE, map.size)}, 0},
    [EVENT_MUNMAP] = {{SLOT(ADDRESS, map.start), SLOT(SIZE, map.size)}, 0},
    [EVENT_LEAK] = {{SLOT(DETAIL, leak.kind), SLOT(SIZE, leak.bytes), SLOT(EXTRA, leak.blocks),
                     SLOT(TEXT, leak.type)},
                    LEAK_KINDS},
    [EVENT_RESOURCE] = {{SLOT(DETAIL, resource.kind), SLOT(SIZE, resource.bytes), SLOT(EXTRA, resource.grown),
                         SLOT(ADDRESS, resource.resident), SLOT(OTHER, resource.number),
                         SLOT(TEXT, resource.name)},
                        RESOURCE_KINDS},
    [EVENT_INVENTORY] = {{SLOT(SIZE, inventory.descriptor_limit), SLOT(ADDRESS, inventory.descriptors_before),
                          SLOT(EXTRA, inventory.threads_before)},
                         0},
    [EVENT_HOLDER] = {{SLOT(DETAIL, holder.part), SLOT(OTHER, holder.kind), SLOT(TEXT, holder.text),
                       SLOT(SIZE, holder.bytes), SLOT(EXTRA, holder.count), SLOT(ADDRESS, holder.grown)},
                      HOLDER_PARTS},
    [EVENT_POOL_ALLOC] = {{SLOT(ADDRESS, heap.address), SLOT(SIZE, heap.size),
                           SLOT(ALLOCATOR, heap.allocator)},
                          0},
    [EVENT_POOL_FREE] = {{SLOT(ADDRESS, heap.address), SLOT(ALLOCATOR, heap.allocator)}, 0},
    [EVENT_POOL_UNDONE] = {{SLOT(ADDRESS, heap.address)}, 0},
    [EVENT_POOL_UNSEEN] = {{SLOT(ALLOCATOR, unseen.allocator), SLOT(DETAIL, unseen.effect)}, UNSEEN_EFFECTS},
    [EVENT_DEVICE_ALLOC] = {{SLOT(ADDRESS, device.address), SLOT(SIZE, device.size), SLOT(TEXT, device.name),
                             SLOT(ALLOCATOR, device.allocator)},
                            0},
    [EVENT_DEVICE_FREE] = {{SLOT(ADDRESS, device.address), SLOT(SIZE, device.size), SLOT(TEXT, device.name),
                            SLOT(ALLOCATOR, device.allocator)},
                           0},
    [EVENT_DEVICE_TOTALS] = {{SLOT(SIZE, device_totals.allocated), SLOT(EXTRA, device_totals.reserved),
                              SLOT(TEXT, device_totals.name), SLOT(ALLOCATOR, device_totals.allocator)},
                             0},
    [EVENT_DEVICE_HOLDER] = {{SLOT(TEXT, note.text)}, 0},
    [EVENT_DEVICE_REFUSAL] = {{SLOT(SIZE, device_refusal.size), SLOT(EXTRA, device_refusal.capacity),
                               SLOT(TEXT, device_refusal.name), SLOT(ALLOCATOR, device_refusal.allocator)},
                              0},
    [EVENT_TASK] = {{SLOT(DETAIL, task.wait), SLOT(ADDRESS, task.address), SLOT(EXTRA, task.awaited),
                     SLOT(SIZE, task.stalled), SLOT(TEXT, task.name)},
                    TASK_WAITS},
    [EVENT_TASK_LINK] = {{SLOT(EXTRA, task_link.awaited), SLOT(ADDRESS, task_link.task),
                          SLOT(TEXT, task_link.peer)},
                         0},
    [EVENT_TASK_LIST] = {{SLOT(SIZE, snapshot.hang_timeout)}, 0},
    [EVENT_LOCAL] = {{SLOT(ADDRESS, local.owner), SLOT(OTHER, local.depth), SLOT(TEXT, local.text)}, 0},
    [EVENT_THREAD_STATE] = {{SLOT(DETAIL, thread_state.wait), SLOT(OTHER, thread_state.owner),
                             SLOT(ADDRESS, thread_state.address), SLOT(SIZE, thread_state.stalled),
                             SLOT(EXTRA, thread_state.running_once), SLOT(TEXT, thread_state.name)},
                            WAIT_KINDS},
};

static const struct event_layout *layout_of(const struct event *event)
{
    assert(event->type < EVENT_TYPES);
    return &layouts[event->type];
}

void event_to_slots(const struct event *event, uint64_t slots[EVENT_SLOTS])
{
    const struct event_layout *layout = layout_of(event);
    for (size_t slot = 0; slot < EVENT_SLOTS; slot++) {
        struct member member = layout->members[slot];
        slots[slot] = 0;
        memcpy(&slots[slot], (const char *)event + member.offset, member.size);
    }
}

bool event_from_slots(struct event *event, const uint64_t slots[EVENT_SLOTS])
{
    const struct event_layout *layout = layout_of(event);
    for (size_t slot = 0; slot < EVENT_SLOTS; slot++) {
        struct member member = layout->members[slot];
        memcpy((char *)event + member.offset, &slots[slot], member.size);
    }
    return slots[SLOT_DETAIL] == 0 || slots[SLOT_DETAIL] < layout->details;
}
