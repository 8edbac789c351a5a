#include "output/words/names.h"

#include "base/text.h"
#include "model/origin.h"
#include "output/words/wait_details.h"

/* A wait that could be ended by more threads or processes than this names only the first. */
#define LINKS_NAMED 4

const char *variable_name(struct catalog *catalog, uint32_t variable)
{
    size_t count;
    const struct symbol *symbol = catalog_symbols(catalog, variable, &count);
    if (!count || !symbol->function)
        return NULL;
    return catalog_text(catalog, symbol->function);
}

char *initializer_phrase(struct catalog *catalog, const struct initializer_facts *initializer)
{
    if (initializer->kind == INIT_CONSTRUCTOR) {
        uint32_t module = initializer->module;
        return must_format("the constructors of %s",
                           module ? catalog_module_name(catalog, module) : "a library");
    }
    const char *place = stack_culprit(catalog, initializer->stack);
    if (initializer->kind == INIT_GUARD)
        return must_format("a static local's initializer in %s", place);
    const char *flag = variable_name(catalog, initializer->variable);
    if (flag)
        return must_format("the once routine of `%s` in %s", flag, place);
    return must_format("a once routine in %s", place);
}

/* `relation` goes between the action and whoever could end the wait. It is NULL where that is never known. */
static const struct {
    const char *action, *relation;
} wait_words[WAIT_KINDS] = {
    [WAIT_NOTHING] = {"is running", NULL},
    [WAIT_SPIN] = {"spins", NULL},
    [WAIT_SLEEP] = {"sleeps or polls", NULL},
    [WAIT_IO] = {"waits in a system call", NULL},
    [WAIT_CHILD] = {"waits for a child to end", ": "},
    [WAIT_FUTEX] = {"waits on a futex", NULL},
    [WAIT_CONDITION] = {"waits for a condition that another thread must signal", NULL},
    [WAIT_SEMAPHORE] = {"waits on a semaphore", NULL},
    [WAIT_JOIN] = {"waits to join a thread", ": "},
    [WAIT_MUTEX] = {"waits for a mutex", " held by "},
    [WAIT_RWLOCK] = {"waits for a read-write lock", " held by "},
    [WAIT_ONCE] = {"waits for a once routine", " run by "},
    [WAIT_GUARD] = {"waits for a static local", " being initialized by "},
    [WAIT_LOADER] = {"waits for the loader's lock", " held by "},
    [WAIT_LIBC_LOCK] = {"waits for a lock inside libc", " held by "},
    [WAIT_GIL] = {"waits for Python's global interpreter lock", " held by "},
    [WAIT_PYTHON_LOCK] = {"waits for a Python lock", " held by "},
    [WAIT_IMPORT] = {"waits for a module", " being imported by "},
    [WAIT_PIPE] = {"waits to read from a pipe", " whose other end is with "},
    [WAIT_SOCKET] = {"waits on a socket", " whose other end is with "},
    [WAIT_POLL] = {"waits for any of its descriptors", ", which lead to "},
    [WAIT_FILE_LOCK] = {"waits for a lock on a file", " held by "},
    [WAIT_SIGNAL] = {"waits for a signal", NULL},
    [WAIT_STOPPED] = {"is stopped or frozen", NULL},
    [WAIT_PAGE] = {"waits in the kernel for a page", NULL},
    [WAIT_CONDITION_DESTROY] = {"waits to destroy a condition variable", " that is still waited on by "},
    [WAIT_SHARED_LOCK] = {"waits for a multiprocessing lock", " held by "},
    [WAIT_RUST_MUTEX] = {"waits for a Rust Mutex", NULL},
    [WAIT_RUST_RWLOCK] = {"waits for a Rust RwLock", NULL},
    [WAIT_ABSEIL_MUTEX] = {"waits for an absl::Mutex", NULL},
    [WAIT_POOL_TASK] = {"waits for the result of a pool's task", " run by "},
    [WAIT_FULL_POOL] = {"waits for the result of a task that is queued until a worker of its pool is free",
                        NULL},
};

static const char *action_of(const struct thread_view *thread)
{
    if (thread->wait == WAIT_PIPE && thread->flags & WAIT_TO_WRITE)
        return "waits to write to a full pipe";
    if (thread->wait == WAIT_SOCKET && thread->flags & WAIT_TO_WRITE)
        return "waits to write to a full socket";
    if (thread->wait == WAIT_SEMAPHORE && thread->flags & WAIT_OTHER_PROCESS)
        return "waits on a semaphore that processes share";
    return wait_words[thread->wait].action;
}

/* "thread 12 of process 10 (server)", or the part of that which the link has. */
static void append_link(char **phrase, const struct catalog *catalog, const struct thread_view *waiter,
                        const struct event *link)
{
    struct thread_id to = link->link.to;
    if (to.tid) {
        if (link->flags & LINK_OF_PARENT)
            text_append(phrase, "the parent's ");
        text_append(phrase, "thread %u%s", to.tid, to.pid ? " of " : "");
    }
    if (to.pid == waiter->pid)
        text_append(phrase, "this process itself");
    else if (to.pid)
        text_append(phrase, "process %u (%s)", to.pid, catalog_text(catalog, link->link.name));
}

/* "A, B and C", or with "or" where the wait is for only one of them. */
static void append_links(char **phrase, const struct catalog *catalog, const struct thread_view *waiter,
                         const event_vec *links)
{
    bool is_for_one = waiter->flags & WAIT_OWNER_UNSURE || waiter->wait == WAIT_CHILD;
    /* The others only share the lock. */
    if (waiter->wait == WAIT_SHARED_LOCK) {
        append_link(phrase, catalog, waiter, &links->items[waiter->first_link]);
        return;
    }
    const char *conjunction = is_for_one ? " or " : " and ";
    for (uint32_t i = 0; i < MIN(waiter->links, LINKS_NAMED); i++) {
        if (i > 0)
            text_append(phrase, "%s", i + 1 == waiter->links ? conjunction : ", ");
        append_link(phrase, catalog, waiter, &links->items[waiter->first_link + i]);
    }
    if (waiter->links > LINKS_NAMED)
        text_append(phrase, "%s%u more", conjunction, waiter->links - LINKS_NAMED);
}

static void append_owner(char **phrase, const struct thread_view *waiter)
{
    if (waiter->owner.tid == waiter->tid)
        text_append(phrase, "itself");
    else
        text_append(phrase, "thread %u", waiter->owner.tid);
    if (waiter->flags & WAIT_OWNER_DEAD)
        text_append(phrase, ", which has ended");
    else if (waiter->flags & WAIT_OWNER_GONE)
        text_append(phrase, ", which this process does not have");
}

char *wait_phrase(struct catalog *catalog, const struct thread_view *thread, const event_vec *links,
                  uint32_t lock_variable)
{
    char *phrase = must_copy(action_of(thread));
    const char *lock = variable_name(catalog, lock_variable);
    if (lock)
        text_append(&phrase, " (`%s`)", lock);
    append_file_details(&phrase, catalog, thread, links);
    append_socket_details(&phrase, catalog, thread, links);

    const char *relation = wait_words[thread->wait].relation;
    bool is_owner_unsure = thread->flags & WAIT_OWNER_UNSURE;
    if (relation && thread->links) {
        text_append(&phrase, "%s", is_owner_unsure ? " whose holder is not certain: it may be " : relation);
        append_links(&phrase, catalog, thread, links);
    } else if (relation && thread->owner.tid) {
        text_append(&phrase, "%s", relation);
        append_owner(&phrase, thread);
    } else if (is_owner_unsure) {
        text_append(&phrase, " whose holder is not certain");
    } else if (thread->flags & WAIT_OWNER_GONE) {
        text_append(&phrase, " held by a thread that this process does not have");
    }
    if (thread->flags & WAIT_TIMED)
        text_append(&phrase, ", with a timeout");
    append_busy_details(&phrase, catalog, thread, links);
    return phrase;
}
