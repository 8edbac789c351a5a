/* The words for tasks, and for the findings about them. */
#include "output/words/task_words.h"

#include "output/words/names.h"
#include "output/words/thread_label.h"
#include "output/words/wording.h"

#define TASKS_NAMED 4
/* Links that lead to no listed task are passed over, but only so many. */
#define LINKS_SEARCHED 64

const char *task_name(const struct catalog *catalog, const struct task_view *task)
{
    return task->name ? catalog_text(catalog, task->name) : "(unnamed)";
}

static const char *action_of(const struct task_view *task)
{
    static const struct {
        const char *action, *to_write;
    } words[TASK_WAITS] = {
        [TASK_WAIT_NOTHING] = {"is running", NULL},
        [TASK_WAIT_TURN] = {"is ready, and waits for its turn on the loop", NULL},
        [TASK_WAIT_FUTURE] = {"waits for a future that other code must complete", NULL},
        [TASK_WAIT_TASK] = {"waits for", NULL},
        [TASK_WAIT_LOCK] = {"waits for an asyncio lock", NULL},
        [TASK_WAIT_SEMAPHORE] = {"waits for an asyncio semaphore", NULL},
        [TASK_WAIT_EVENT] = {"waits for an event to be set", NULL},
        [TASK_WAIT_CONDITION] = {"waits for a condition to be notified", NULL},
        [TASK_WAIT_QUEUE] = {"waits for an item from an empty queue", "waits for room in a full queue"},
        [TASK_WAIT_QUEUE_JOIN] = {"waits until task_done() has been called for all items of a queue", NULL},
        [TASK_WAIT_TIMER] = {"sleeps", NULL},
        [TASK_WAIT_SOCKET] = {"waits for data on a socket", "waits to write to a full socket"},
        [TASK_WAIT_CONNECT] = {"waits for a connection", NULL},
        [TASK_WAIT_CLIENTS] = {"waits for clients to connect", NULL},
        [TASK_WAIT_PIPE] = {"waits to read from a pipe", "waits to write to a full pipe"},
        [TASK_WAIT_CHILD] = {"waits for a child to end", NULL},
        [TASK_WAIT_EXECUTOR] = {"waits for a function that an executor runs", NULL},
    };
    bool is_to_write = task->flags & TASK_TO_WRITE && words[task->wait].to_write;
    return is_to_write ? words[task->wait].to_write : words[task->wait].action;
}

/* "A, B and C", or "A, B, C, D and 7 more". */
static void append_tasks(char **phrase, const struct catalog *catalog, const struct task_list *list,
                         const struct task_view *waiter, const char *conjunction)
{
    const u64_vec *links = &task_list_awaited(list, waiter)->tasks;
    size_t named = 0;
    for (size_t i = 0; i < MIN(links->count, LINKS_SEARCHED) && named < TASKS_NAMED; i++) {
        const struct task_view *task = task_list_find(list, links->items[i]);
        if (!task)
            continue;
        named++;
        if (named > 1)
            text_append(phrase, "%s", named == links->count ? conjunction : ", ");
        text_append(phrase, "%s", task->address == waiter->address ? "itself" : task_name(catalog, task));
    }
    if (!named)
        text_append(phrase, "%zu other task%s", links->count, text_plural(links->count));
    else if (named < links->count)
        text_append(phrase, "%s%zu more", conjunction, links->count - named);
}

char *task_wait_phrase(const struct catalog *catalog, const struct task_list *list,
                       const struct task_view *task)
{
    char *phrase = must_copy(action_of(task));
    const struct awaited_object *object = task_list_awaited(list, task);
    bool has_links = object && object->tasks.count;
    if (has_links && task->wait == TASK_WAIT_TASK) {
        text_append(&phrase, " ");
        append_tasks(&phrase, catalog, list, task, task->flags & TASK_NEEDS_ALL ? " and " : " or ");
        text_append(&phrase, " to end");
    } else if (has_links && task_wait_is_for_lock(task->wait)) {
        bool is_unsure = task->flags & TASK_HOLDER_UNSURE;
        text_append(&phrase, "%s", is_unsure ? " whose holder is not certain: it may be " : " held by ");
        append_tasks(&phrase, catalog, list, task, is_unsure ? " or " : " and ");
    } else if (task->wait == TASK_WAIT_LOCK) {
        text_append(&phrase, " whose holder is not known");
    } else if (object && object->peer) {
        text_append(&phrase, " to %s", catalog_text(catalog, object->peer));
    }
    if (task->flags & TASK_TIMED)
        text_append(&phrase, ", with a timeout");
    if (!task->tid)
        text_append(&phrase, ", in a loop that no thread is running");
    return phrase;
}

static void add_hint_for_cycle(const struct wording *wording, const struct task_view *first, size_t length)
{
    if (first->wait == TASK_WAIT_SEMAPHORE)
        add_hint(wording,
                 "Do not wait for a semaphore, or for a task that needs it, while you hold it: once all "
                 "its holders do that, none can go on. Leave the `async with` first.");
    else if (first->wait != TASK_WAIT_LOCK)
        add_hint(wording,
                 "One of these tasks must end without awaiting the other. Let a third task await both.");
    else if (length == 1)
        add_hint(wording, "An asyncio.Lock is not reentrant. Take it once, in the outermost function.");
    else
        add_hint(wording,
                 "Take locks in one order everywhere, and hold none while you await a task that needs it.");
}

void word_task_cycle(const struct wording *wording)
{
    const struct task_cycle_facts *facts = &wording->finding->facts.task_cycle;
    const struct task_list *list = &wording->finding->blocked_tasks;
    const struct task_view *first = &list->tasks.items[0];
    const char *place = stack_culprit_function(wording->catalog, first->stack);
    size_t behind = facts->stuck_tasks - facts->cycle_length;
    if (facts->cycle_length > 1)
        add_message(wording, "%zu asyncio tasks wait for each other, one of them in %s", facts->cycle_length,
                    place);
    else if (task_wait_is_for_lock(first->wait))
        add_message(wording, "an asyncio task waits in %s for a %s that it holds already", place,
                    first->wait == TASK_WAIT_LOCK ? "lock" : "semaphore");
    else
        add_message(wording, "an asyncio task waits for itself in %s", place);
    if (behind)
        add_message(wording, ", and %zu more %s stuck behind that", behind, behind == 1 ? "is" : "are");

    bool is_holder_unsure = false;
    vec_each(task, &list->tasks) {
        char *wait = task_wait_phrase(wording->catalog, list, task);
        vec_push(&wording->words->chain,
                 must_format("Task \"%s\", in %s, %s.", task_name(wording->catalog, task),
                             stack_culprit_function(wording->catalog, task->stack), wait));
        free(wait);
        is_holder_unsure = is_holder_unsure || task->flags & TASK_HOLDER_UNSURE;
    }
    add_message(wording, "; this is no proof, because %s",
                is_holder_unsure ? "a holder is not certain" : "other code could still cancel a task");
    add_hint_for_cycle(wording, first, facts->cycle_length);
    set_title(wording, STACK_MAIN, "Waiting");
}

void word_blocked_loop(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    const struct blocked_loop_facts *facts = &finding->facts.blocked_loop;
    const struct thread_view *loop_thread = &finding->blocked.items[0];
    add_message(wording, "%s has blocked an event loop for at least %.1f s",
                stack_culprit(wording->catalog, loop_thread->stack), (double)loop_thread->stalled / SECOND);
    if (facts->waiting_tasks)
        add_message(wording, ", so %u other task%s cannot run", facts->waiting_tasks,
                    text_plural(facts->waiting_tasks));
    else
        add_message(wording, ", so its timers and connections are not served");

    string_vec *chain = &wording->words->chain;
    const char *runner = thread_label(wording->catalog, loop_thread);
    if (facts->running_task)
        vec_push(chain,
                 must_format("Thread %s runs the loop, and task \"%s\" has not given it back by an await.",
                             runner, catalog_text(wording->catalog, facts->running_task)));
    else
        vec_push(chain,
                 must_format("Thread %s runs the loop, and a callback has not returned to it.", runner));
    vec_each(thread, &finding->blocked) {
        char *wait =
            wait_phrase(wording->catalog, thread, &finding->links, finding_lock_variable(finding, thread));
        vec_push(chain, must_format("Thread %s, in %s, %s.", thread_label(wording->catalog, thread),
                                    stack_culprit(wording->catalog, thread->stack), wait));
        free(wait);
    }
    add_hint(wording,
             "A loop runs one thing at a time. Await an asynchronous form of this call, or move it to "
             "another thread with asyncio.to_thread() or loop.run_in_executor().");
    set_title(wording, STACK_MAIN, "Blocking");
}
