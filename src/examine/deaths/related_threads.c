#include "examine/deaths/related_threads.h"

#include "base/text.h"
#include "examine/stacks/allocator_frames.h"
#include "model/endings.h"
#include "model/stack.h"

#define OPENMP_MODULES (MODULE_GNU_OPENMP | MODULE_LLVM_OPENMP)
/* A change of a container is sought in so many frames beyond the runtime. */
#define CHANGING_FRAMES 4
/* More threads than this that change one container add nothing. */
#define MAX_CHANGERS 2

struct search {
    struct examined_process *process;
    struct catalog *catalog;
    const struct model *model;
    const struct process *known; /* what the model has of it, or NULL */
    const struct death_scene *scene;
    event_vec *events;
    u32_vec found; /* the tids so far */
};

/* A thread is listed once, with the first of its reasons. */
static void add_thread(struct search *search, enum relation relation, uint32_t tid, uint32_t stack,
                       uint64_t address)
{
    size_t count_before = search->found.count;
    u32_vec_add_once(&search->found, tid);
    if (search->found.count == count_before)
        return;
    vec_push(search->events,
             (struct event){.type = EVENT_RELATED_THREAD,
                            .stack = stack,
                            .related = {.address = address, .tid = tid, .relation = relation}});
}

static void find_ending_thread(struct search *search)
{
    vec_each(other, &search->scene->others) {
        enum ending ending = stack_ending(search->catalog, other->stack);
        if (ending != ENDING_NONE)
            add_thread(search, ending == ENDING_PYTHON ? RELATION_FINALIZES_PYTHON : RELATION_EXITS,
                       other->tid, other->stack, 0);
    }
}

/* Parallel regions. */

static bool is_in_openmp(const struct walked_frame *frame)
{
    return frame->file && frame->file->binary->flags & OPENMP_MODULES;
}

/* Returns the thread's outermost frame in an OpenMP runtime, or NULL. */
static const struct walked_frame *outermost_in_openmp(const struct sighting *thread)
{
    const struct walked_frame *found = NULL;
    vec_each(frame, &thread->frames)
        if (is_in_openmp(frame))
            found = frame;
    return found;
}

/* Returns the frame that has called into OpenMP. It is NULL for a worker, which the runtime has started. */
static const struct walked_frame *caller_of_openmp(const struct sighting *thread)
{
    const struct walked_frame *frame = outermost_in_openmp(thread);
    const struct walked_frame *end = thread->frames.items + thread->frames.count;
    return frame && frame + 1 < end && !frame_is_runtime(frame + 1) ? frame + 1 : NULL;
}

/* The variables that a region shares stay in the frames of the thread that has started it. */
static bool points_into_frames_of(const struct sighting *worker, const struct sighting *opener)
{
    uint64_t lowest = caller_of_openmp(opener)->sp;
    uint64_t highest = opener->frames.items[opener->frames.count - 1].sp;
    vec_each(held, &worker->held)
        if (lowest <= held->value && held->value <= highest)
            return true;
    return false;
}

static bool runs_code_of(const struct sighting *worker, const struct module_file *file)
{
    vec_each(frame, &worker->frames)
        if (frame->file == file)
            return true;
    return false;
}

/* Each thread that starts a region has a team of its own, so several may be in one. A worker need not keep a
 * pointer to its region's variables, and then the only thread that could have started it counts. */
static void find_opener(struct search *search)
{
    const struct sighting *worker = &search->scene->dying;
    if (!outermost_in_openmp(worker) || caller_of_openmp(worker))
        return;
    const struct sighting *possible = NULL, *proved = NULL;
    size_t possible_count = 0, proved_count = 0;
    vec_each(other, &search->scene->others) {
        const struct walked_frame *caller = caller_of_openmp(other);
        if (!caller || !runs_code_of(worker, caller->file))
            continue;
        possible = other;
        possible_count++;
        if (points_into_frames_of(worker, other)) {
            proved = other;
            proved_count++;
        }
    }
    if (proved_count != 1 && possible_count != 1)
        return;
    const struct sighting *opener = proved_count == 1 ? proved : possible;
    /* What it does inside the region has no bearing on the worker. */
    uint32_t stack = opener->stack;
    for (uint32_t at = stack; at; at = stack_caller(search->catalog, at))
        if (stack_module_flags(search->catalog, at) & OPENMP_MODULES)
            stack = at;
    add_thread(search, RELATION_OPENED_REGION, opener->tid, stack, 0);
}

/* Containers. */

/* The methods that change a container have these names in libstdc++, libc++, Abseil, folly and most others.
 * Debug information has them even where they are inlined. */
static bool changes_container(struct catalog *catalog, const char *function)
{
    static const char *const verbs[] = {"insert",  "emplace", "erase", "rehash", "resize", "realloc",
                                        "reserve", "push_",   "pop_",  "clear",  "append", "grow"};
    const char *name = function_short_name(catalog, function);
    const char *method = strrchr(name, ':');
    if (!method)
        return false;
    /* A map's subscript inserts, and a vector's does not. */
    if (text_matches(name, "map*::operator[]") || text_matches(name, "Map*::operator[]"))
        return true;
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strstr(method, verbs[i]))
            return true;
    return false;
}

static bool frame_changes_container(struct catalog *catalog, uint32_t frame)
{
    stack_lines lines = {0};
    frame_append_lines(catalog, frame, &lines);
    bool changes = false;
    vec_each(line, &lines)
        changes |= changes_container(catalog, line->function);
    vec_free(&lines);
    return changes;
}

/* Returns how many of the stack's innermost frames a change of a container takes, or 0 if it shows none. */
static size_t count_changing_frames(struct catalog *catalog, uint32_t stack)
{
    size_t count = 0, seen = 0, beyond_runtime = 0;
    for (; stack && beyond_runtime < CHANGING_FRAMES; stack = stack_caller(catalog, stack)) {
        uint32_t flags = stack_module_flags(catalog, stack), roles = stack_frame(catalog, stack)->roles;
        if (flags & MODULE_INTERPRETER || roles & FRAME_PYTHON)
            break;
        seen++;
        beyond_runtime += !is_runtime_code(flags, roles);
        bool may_hold_container_code = !(flags & (MODULE_LIBC | MODULE_LOADER | MODULE_ALLOCATOR));
        if (may_hold_container_code && frame_changes_container(catalog, stack_frame_id(catalog, stack)))
            count = seen;
    }
    return count;
}

/* Threads share the addresses of code, of constants and of the runtime's variables without sharing any object
 * of the program's. */
static bool may_be_object(const struct search *search, uint64_t value)
{
    if (value >= processor->user_addresses || value % sizeof(uint64_t))
        return false;
    const struct loaded_module *module = image_module_at(&search->process->image, value);
    if (!module)
        return true;
    const struct binary *binary = module->file->binary;
    const struct elf_segment *segment = elf_file_segment_at(binary->file, value - module->bias);
    return !(binary->flags & (MODULE_RUNTIME | MODULE_INTERPRETER)) && (!segment || segment->is_writable);
}

/* Returns the address up to which the thread's stack belongs to its first `count` frames. */
static uint64_t top_of_frames(const struct sighting *thread, size_t count)
{
    return thread->frames.items[MIN(count, thread->frames.count - 1)].sp;
}

/* The objects that the faulting function works on. A function that has called into the runtime has saved
 * them on the stack. */
static u64_vec list_objects_in_use(const struct search *search)
{
    const struct sighting *dying = &search->scene->dying;
    uint64_t top = top_of_frames(dying, frames_count_runtime(&dying->frames) + 1);
    u64_vec objects = {0};
    vec_each(held, &dying->held)
        if (held->slot < top && may_be_object(search, held->value))
            vec_push(&objects, held->value);
    return objects;
}

/* Returns one of the objects that the thread holds in its first `count` frames, or 0. */
static uint64_t find_shared_object(const struct sighting *thread, size_t count, const u64_vec *objects)
{
    uint64_t top = top_of_frames(thread, count);
    vec_each(object, objects)
        vec_each(held, &thread->held)
            if (held->value == *object && held->slot < top)
                return *object;
    return 0;
}

static void find_changing_threads(struct search *search, const u64_vec *objects)
{
    size_t changers = 0;
    vec_each(other, &search->scene->others) {
        /* This test comes first because it needs no symbols. */
        if (changers == MAX_CHANGERS || !find_shared_object(other, other->frames.count, objects))
            continue;
        size_t count = count_changing_frames(search->catalog, other->stack);
        /* The caller of a method has the container too. */
        uint64_t object = count ? find_shared_object(other, count + 1, objects) : 0;
        if (object) {
            add_thread(search, RELATION_CHANGES_CONTAINER, other->tid, other->stack, object);
            changers++;
        }
    }
}

/* Threads that do one job share their objects as a matter of course. */
static bool does_same_job(const struct sighting *dying, const struct sighting *other)
{
    if (outermost_in_openmp(dying) && outermost_in_openmp(other))
        return true;
    size_t caller = MIN(frames_count_runtime(&dying->frames) + 1, dying->frames.count - 1);
    vec_each(frame, &other->frames)
        if (frame->ip == dying->frames.items[caller].ip)
            return true;
    return false;
}

/* A thread that keeps changing a container is mostly caught between two changes, where it allocates the next
 * element. That shows no container, so this claims less, and only of a thread that has no rival. */
static void find_thread_at_same_object(struct search *search, const u64_vec *objects)
{
    const struct sighting *found = NULL;
    uint64_t found_object = 0;
    vec_each(other, &search->scene->others) {
        if (other->is_asleep || does_same_job(&search->scene->dying, other))
            continue;
        uint64_t object = find_shared_object(other, frames_count_runtime(&other->frames) + 1, objects);
        if (!object)
            continue;
        if (found)
            return;
        found = other;
        found_object = object;
    }
    if (found)
        add_thread(search, RELATION_USES_OBJECT, found->tid, found->stack, found_object);
}

/* The history of blocks. */

static bool is_other_living_thread(const struct search *search, uint32_t tid)
{
    return tid != search->scene->dying.tid && process_has_thread(search->known, tid);
}

/* A thread that has made a container grow may have gone on since, but it has freed the old storage. */
static void find_thread_that_freed(struct search *search, const u64_vec *objects)
{
    vec_each(object, objects) {
        const struct block *block = ledger_find(&search->known->space->heap.ledger, *object);
        if (!block || !block->is_freed)
            continue;
        const struct lifetime *lifetime = heap_find_lifetime(&search->model->history, block->lifetime);
        if (lifetime && is_other_living_thread(search, lifetime->free_tid) &&
            count_changing_frames(search->catalog, block->free_stack))
            add_thread(search, RELATION_CHANGED_CONTAINER, lifetime->free_tid, block->free_stack, *object);
    }
}

static void find_thread_that_allocated(struct search *search)
{
    const struct pointer_trail *trail = &search->scene->trail;
    if (!trail->count)
        return;
    struct located_block found = ledger_find_live(&search->known->space->heap.ledger, trail->loaded_from[0]);
    if (found.block && is_other_living_thread(search, found.block->tid))
        add_thread(search, RELATION_ALLOCATED_SOURCE, found.block->tid, found.block->stack, found.address);
}

void related_threads_find(struct examined_process *process, const struct model *model, uint32_t pid,
                          const struct death_scene *scene, event_vec *events)
{
    struct search search = {.process = process,
                            .catalog = process->examiner->catalog,
                            .model = model,
                            .known = model_find_process(model, pid),
                            .scene = scene,
                            .events = events};
    find_ending_thread(&search);
    find_opener(&search);
    if (scene->has_bad_data) {
        u64_vec objects = list_objects_in_use(&search);
        find_changing_threads(&search, &objects);
        if (search.known)
            find_thread_that_freed(&search, &objects);
        if (!search.found.count)
            find_thread_at_same_object(&search, &objects);
        if (search.known)
            find_thread_that_allocated(&search);
        vec_free(&objects);
    }
    vec_free(&search.found);
}
