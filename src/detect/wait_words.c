#include "detect/wait_words.h"

#include "base/text.h"
#include "detect/detector.h"

#define LINKS_NAMED 4

static const char *phrase_of(const struct thread_view *thread)
{
    bool writes = thread->flags & WAIT_TO_WRITE, is_shared = thread->flags & WAIT_OTHER_PROCESS;
    if (thread->wait == WAIT_PIPE)
        return writes ? "waits to write to a full pipe" : "waits to read from a pipe";
    if (thread->wait == WAIT_SOCKET && writes)
        return "waits to write to a full socket";
    if (thread->wait == WAIT_SEMAPHORE && is_shared)
        return "waits on a semaphore that processes share";
    return wait_traits_of(thread->wait)->phrase;
}

static void append_links(const struct catalog *catalog, const struct thread_view *thread,
                         const struct event *links, char **sentence)
{
    const char *last = thread->flags & WAIT_OWNER_UNSURE || thread->wait == WAIT_CHILD ? " or " : " and ";
    for (uint32_t i = 0; i < MIN(thread->links, LINKS_NAMED); i++) {
        struct thread_id to = links[i].link.to;
        text_append(sentence, "%s", !i ? "" : i + 1 == thread->links ? last : ", ");
        if (to.tid)
            text_append(sentence, "%sthread %u%s", links[i].flags & LINK_OF_PARENT ? "the parent's " : "",
                        to.tid, to.pid ? " of " : "");
        if (to.pid == thread->pid)
            text_append(sentence, "this process itself");
        else if (to.pid)
            text_append(sentence, "process %u (%s)", to.pid, catalog_text(catalog, links[i].link.name));
    }
    if (thread->links > LINKS_NAMED)
        text_append(sentence, "%s%u more", last, thread->links - LINKS_NAMED);
}

static void append_owner(const struct thread_view *thread, const char *relation, char **sentence)
{
    if (thread->owner.tid == thread->tid)
        text_append(sentence, "%sitself", relation);
    else
        text_append(sentence, "%sthread %u", relation, thread->owner.tid);
    if (thread->flags & WAIT_OWNER_DEAD)
        text_append(sentence, ", which has ended");
    else if (thread->flags & WAIT_OWNER_GONE)
        text_append(sentence, ", which this process does not have");
}

void wait_append_words(struct analysis *analysis, const struct process *process,
                       const struct thread_view *thread, const event_vec *links, char **sentence)
{
    const char *relation = wait_traits_of(thread->wait)->relation;
    bool has_variable =
        thread->wait == WAIT_MUTEX || thread->wait == WAIT_RWLOCK || thread->wait == WAIT_ONCE;
    const char *variable = has_variable ? variable_name(analysis, process, thread->address) : NULL;
    text_append(sentence, " %s", phrase_of(thread));
    if (variable)
        text_append(sentence, " (`%s`)", variable);
    if (relation && thread->links) {
        text_append(sentence, "%s",
                    thread->flags & WAIT_OWNER_UNSURE ? " whose holder is not certain: it may be "
                                                      : relation);
        append_links(analysis->catalog, thread, links->items + thread->first_link, sentence);
    } else if (relation && thread->owner.tid) {
        append_owner(thread, relation, sentence);
    } else if (thread->flags & (WAIT_OWNER_GONE | WAIT_OWNER_UNSURE)) {
        text_append(sentence, thread->flags & WAIT_OWNER_UNSURE
                                  ? " whose holder is not certain"
                                  : " held by a thread that this process does not have");
    }
    if (thread->flags & WAIT_TIMED)
        text_append(sentence, ", with a timeout");
}
