#include "examine/threads/shared_locks.h"

#include "examine/python/python_semaphores.h"
#include "target/processes.h"
#include "target/sharers.h"

#define MAX_SHARERS 255

/* A semaphore that some thread waits for. Each has a file of its own. */
struct awaited_semaphore {
    struct memory_area area; /* in the first waiter's process */
    size_t claims;           /* how many processes say that they have acquired it */
    const struct seen_thread *acquirer;
    bool is_acquirer_bound;
    bool has_sharers;
    u32_vec sharers;
};

static uint64_t file_key(const struct memory_area *area)
{
    return hash_combine(area->device, area->inode) | 1;
}

static bool waits_for_shared_semaphore(const struct seen_thread *thread)
{
    const struct thread_view *view = &thread->view;
    bool is_semaphore = view->wait == WAIT_SEMAPHORE || view->wait == WAIT_SHARED_LOCK;
    return thread->python_state && is_semaphore && view->flags & WAIT_OTHER_PROCESS &&
           !(view->flags & WAIT_TIMED);
}

/* Returns NULL unless the thread waits for one. */
static const struct memory_area *awaited_area(const struct snapshot *snapshot,
                                              const struct seen_thread *thread)
{
    return waits_for_shared_semaphore(thread) ? area_list_find(&snapshot->areas, thread->view.address) : NULL;
}

/* `awaited` leads from file_key() to a struct awaited_semaphore, here and below. */
static void note_awaited(struct map *awaited, const struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads) {
        const struct memory_area *area = awaited_area(snapshot, thread);
        if (!area || map_get(awaited, file_key(area)))
            continue;
        struct awaited_semaphore *semaphore = must_alloc(sizeof(*semaphore));
        semaphore->area = *area;
        map_put(awaited, file_key(area))->pointer = semaphore;
    }
}

static void note_claims(const struct map *awaited, struct snapshot *snapshot)
{
    if (!snapshot->process->python.setting)
        return;
    if (!snapshot->areas.areas.count)
        snapshot->areas = target_areas(&snapshot->memory);
    python_semaphore_vec mapped = {0};
    vec_each(area, &snapshot->areas.areas)
        if (area->is_shared && map_get(awaited, file_key(area)))
            vec_push(&mapped, (struct python_semaphore){.address = area->start});
    if (mapped.count)
        python_describe_semaphores(snapshot, &mapped);
    vec_each(found, &mapped) {
        if (!found->acquirer)
            continue;
        struct awaited_semaphore *semaphore =
            map_get_pointer(awaited, file_key(area_list_find(&snapshot->areas, found->address)));
        semaphore->claims++;
        semaphore->acquirer = found->acquirer;
        semaphore->is_acquirer_bound = found->is_acquirer_bound;
    }
    vec_free(&mapped);
    target_close(&snapshot->memory);
}

static void link_to(const struct snapshot *snapshot, struct seen_thread *waiter, struct thread_id to,
                    uint16_t flags)
{
    struct process_status status = {0};
    process_read_status(to.pid, &status);
    seen_thread_link(waiter, to, catalog_add_text(snapshot->process->examiner->catalog, status.name), flags);
}

/* Returns false if there are too many to link. */
static bool find_sharers(struct awaited_semaphore *semaphore)
{
    if (!semaphore->has_sharers)
        semaphore->sharers = processes_sharing_area(&semaphore->area);
    semaphore->has_sharers = true;
    return semaphore->sharers.count <= MAX_SHARERS;
}

static void explain_waiter(const struct snapshot *snapshot, struct seen_thread *waiter,
                           struct awaited_semaphore *semaphore)
{
    const struct seen_thread *acquirer = semaphore->acquirer;
    /* A thread may acquire() a lock that it holds on purpose, to sleep until another releases it. */
    bool may_be_on_purpose = acquirer == waiter && !python_enters_shared_lock(snapshot, waiter);
    bool may_be_signal = may_be_on_purpose || !semaphore->is_acquirer_bound;
    if (may_be_signal && !find_sharers(semaphore))
        return;
    struct thread_id owner = {.tid = acquirer->raw->tid, .pid = acquirer->raw->pid};
    waiter->view.wait = WAIT_SHARED_LOCK;
    waiter->view.owner = owner;
    waiter->view.flags |= WAIT_LINKS_COMPLETE;
    link_to(snapshot, waiter, owner, 0);
    if (!may_be_signal)
        return;
    bool suggests_wrong_order = acquirer != waiter && waits_for_shared_semaphore(acquirer);
    vec_each(pid, &semaphore->sharers)
        link_to(snapshot, waiter, (struct thread_id){.pid = *pid}, suggests_wrong_order ? LINK_BYSTANDER : 0);
}

static void explain_waiters(const struct map *awaited, struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads) {
        const struct memory_area *area = awaited_area(snapshot, thread);
        struct awaited_semaphore *semaphore = area ? map_get_pointer(awaited, file_key(area)) : NULL;
        if (semaphore && semaphore->claims == 1)
            explain_waiter(snapshot, thread, semaphore);
    }
}

void snapshots_explain_shared_locks(struct snapshot *snapshots, size_t count)
{
    struct map awaited = {0};
    for (size_t i = 0; i < count; i++)
        note_awaited(&awaited, &snapshots[i]);
    if (!awaited.count)
        return;
    for (size_t i = 0; i < count; i++)
        note_claims(&awaited, &snapshots[i]);
    for (size_t i = 0; i < count; i++)
        explain_waiters(&awaited, &snapshots[i]);
    map_each(entry, &awaited)
        vec_free(&((struct awaited_semaphore *)entry->pointer)->sharers);
    map_free_with_values(&awaited);
}
