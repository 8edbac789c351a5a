#include "examine/heap/vouching.h"

#include "target/live.h"

/* A replica may catch a lock while another thread holds it, and a new one may then do better. */
#define MOST_ATTEMPTS 3
/* No records are read while a replica runs. So each of the two ways of asking gets this share of the time,
 * and this much at once, however many processes stall their replicas on purpose. */
#define SHARE_OF_TIME 0.05
#define LONGEST_BURST SECOND
#define OUT_OF_TIME "too much time has gone into asking allocators for their settings"
/* Of each segment of a file. */
#define MOST_BYTES_SEARCHED (256ULL << 20)

static bool has_time_in(struct allowance *allowance)
{
    allowance->share = SHARE_OF_TIME;
    allowance->most_saved = LONGEST_BURST;
    return allowance_has_room(allowance);
}

/* The module that has this allocator, or NULL. */
static const struct loaded_module *find_module(const struct heap_exam *exam, uint32_t allocator)
{
    struct catalog *catalog = exam->process->examiner->catalog;
    const struct allocator_kind *kind = allocator_kind_of(catalog, allocator);
    vec_each(module, &exam->image->parts) {
        bool has_kind = module->file->binary->allocator_set & (1U << allocator_kind_number(kind));
        if (has_kind && module_file_allocator(catalog, module->file, kind) == allocator)
            return module;
    }
    return NULL;
}

struct text_search {
    const char *text;
    uint64_t address; /* in the file, of what follows the text; 0 until it is found */
};

/* An elf_piece_visitor. */
static bool find_text_in_piece(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    struct text_search *search = context;
    const uint8_t *found = memmem(bytes, size, search->text, strlen(search->text));
    if (found)
        search->address = address + (uint64_t)(found - bytes) + strlen(search->text);
    return !found;
}

bool build_has_text(const struct elf_file *file, const char *text, char *rest, size_t size)
{
    assert(strlen(text) <= ELF_PIECE_OVERLAP);
    struct text_search search = {.text = text};
    vec_each(segment, &file->segments)
        if (!search.address)
            elf_file_scan(file, segment->address, MIN(segment->size, MOST_BYTES_SEARCHED), find_text_in_piece,
                          &search);
    if (search.address && size)
        rest[elf_file_read(file, search.address, rest, size - 1)] = '\0';
    return search.address != 0;
}

static const char *examine_build(const struct heap_exam *exam, uint32_t allocator)
{
    const struct loaded_module *module = find_module(exam, allocator);
    if (!module)
        return "its file is no longer loaded";
    struct allowance *allowance = &exam->process->examiner->time_to_ask;
    if (!has_time_in(allowance))
        return OUT_OF_TIME;
    uint64_t start = clock_now();
    const struct allocator_kind *kind = allocator_kind_of(exam->catalog, allocator);
    const char *doubt = kind->judgement.find_build_doubt(module->file->binary->file);
    allowance_spend(allowance, clock_now() - start);
    return doubt;
}

/* The address of the allocator's `query_function` in the process, or 0. */
static uint64_t find_query_function(const struct heap_exam *exam, uint32_t allocator)
{
    const struct loaded_module *module = find_module(exam, allocator);
    size_t number = allocator_kind_number(allocator_kind_of(exam->catalog, allocator));
    uint64_t address = module ? module->file->binary->query_functions[number] : 0;
    return address ? module->bias + address : 0;
}

/* The examined thread, or another if that has ended. The tid is 0 if there is none. */
static struct hw_thread choose_thread(const struct heap_exam *exam)
{
    struct hw_thread chosen = {0};
    hw_thread_vec threads = target_threads(exam->memory);
    vec_each(thread, &threads)
        if (thread->thread_pointer && (!chosen.tid || thread->tid == exam->tid))
            chosen = *thread;
    vec_free(&threads);
    return chosen;
}

/* Pages of a process that has died or called exec read as zeros, which an allocator takes for its defaults.
 * The open file of such a process's memory never works again, so one read at the end shows that all were
 * sound. */
static bool has_memory(struct target *live, const struct hw_thread *thread)
{
    uint64_t page[HW_PAGE / sizeof(uint64_t)];
    return target_read_pages(live, thread->thread_pointer / HW_PAGE * HW_PAGE, 1, page);
}

/* Returns whether the allocator has answered. `doubt` is set either way. */
static bool ask_once(const struct heap_exam *exam, uint32_t allocator, uint64_t function, const char **doubt)
{
    const struct allocator_kind *kind = allocator_kind_of(exam->catalog, allocator);
    struct hw_thread thread = choose_thread(exam);
    struct target live = live_target(exam->memory->pid, thread.tid, NULL);
    const char *problem = NULL;
    bool is_open = thread.tid && live_target_open(&live);
    if (is_open) {
        struct replica *replica = replica_open(&live, &exam->process->image, thread.thread_pointer);
        *doubt = kind->judgement.find_doubt(&(struct allocator_inquiry){replica, function, &live});
        problem = replica_problem(replica);
        replica_close(replica);
    }
    if (!is_open || !has_memory(&live, &thread))
        problem = "the process was gone before its settings could be read";
    live_target_close(&live);
    if (problem)
        *doubt = problem;
    return !problem;
}

/* The same, with several attempts, for as long as the allowance lasts. */
static bool ask(const struct heap_exam *exam, uint32_t allocator, struct allowance *allowance,
                const char **doubt)
{
    uint64_t function = find_query_function(exam, allocator);
    if (!function) {
        *doubt = "it has no function that tells its settings";
        return false;
    }
    *doubt = OUT_OF_TIME;
    bool has_answered = false;
    for (int i = 0; i < MOST_ATTEMPTS && !has_answered && has_time_in(allowance); i++) {
        uint64_t start = clock_now();
        has_answered = ask_once(exam, allocator, function, doubt);
        allowance_spend(allowance, clock_now() - start);
    }
    return has_answered;
}

static const struct allocator_answer *find_answer(const struct examined_process *process, uint32_t allocator)
{
    vec_each(answer, &process->answers)
        if (answer->allocator == allocator)
            return answer;
    return NULL;
}

void vouching_ask_ahead(const struct heap_exam *exam, uint32_t allocator)
{
    struct examined_process *process = exam->process;
    struct allocator_answer answer = {.allocator = allocator};
    if (!allocator_kind_of(exam->catalog, allocator)->judgement.find_doubt || find_answer(process, allocator))
        return;
    if (ask(exam, allocator, &process->examiner->time_to_ask_ahead, &answer.doubt))
        vec_push(&process->answers, answer);
}

const char *vouching_find_doubt(const struct heap_exam *exam, uint32_t allocator)
{
    struct examined_process *process = exam->process;
    const struct allocator_answer *known = find_answer(process, allocator);
    if (known)
        return known->doubt;
    const struct allocator_judgement *judgement = &allocator_kind_of(exam->catalog, allocator)->judgement;
    assert(!judgement->find_doubt || !judgement->find_build_doubt);
    struct allocator_answer answer = {.allocator = allocator};
    if (judgement->find_doubt)
        ask(exam, allocator, &process->examiner->time_to_ask, &answer.doubt);
    else if (judgement->find_build_doubt)
        answer.doubt = examine_build(exam, allocator);
    vec_push(&process->answers, answer);
    return answer.doubt;
}

bool vouching_holds(const struct heap_exam *exam, uint32_t allocator, const char *what)
{
    const struct allocator_kind *kind = allocator_kind_of(exam->catalog, allocator);
    if (!allocator_judges_freed_blocks(kind))
        return false;
    const char *doubt = vouching_find_doubt(exam, allocator);
    if (doubt)
        emit_blind_spot(exam->process->examiner->emitter,
                        "%s has changed, but %s may have done that itself: %s", what, kind->name, doubt);
    return !doubt;
}
