#include "binary/code_points.h"

/* The answer for an area takes as long as several for one call. */
#define QUESTIONS_PER_BUSY_AREA 3

/* The values in a file's `return_addresses`, where 0 means that the helper has not been asked. */
enum answer {
    ANSWER_NO = 1,
    ANSWER_YES,
};

/* A map has no key 0. */
static uint64_t key_of(uint64_t offset)
{
    return offset + 1;
}

static uint64_t area_start(uint64_t offset)
{
    return (offset - 1) / CALL_AREA_SIZE * CALL_AREA_SIZE;
}

/* The cache of areas is direct-mapped, so the entry may hold another area. */
static struct call_area *cache_entry_for(struct modules *modules, const struct module_file *file,
                                         uint64_t start)
{
    return &modules->call_areas[(hash_word(file->id) + start / CALL_AREA_SIZE) % KEPT_CALL_AREAS];
}

static bool holds_area(const struct call_area *entry, const struct module_file *file, uint64_t start)
{
    return entry->file == file && entry->start == start;
}

call_sites code_point_neighbours(struct modules *modules, const struct module_file *file, uint64_t offset)
{
    uint64_t start = area_start(offset);
    const struct call_area *entry = cache_entry_for(modules, file, start);
    return holds_area(entry, file, start) ? entry->calls : (call_sites){0};
}

static int compare_with_call(const void *offset, const void *call)
{
    return COMPARE(*(const uint64_t *)offset, ((const struct call_site *)call)->return_address);
}

/* Counts a question about an area that is not cached. Returns whether it is time to ask for all of it. */
static bool becomes_busy(struct module_file *file, uint64_t start)
{
    struct map_entry *questions = map_put(&file->questions_by_area, key_of(start));
    questions->value++;
    return questions->value % QUESTIONS_PER_BUSY_AREA == 0;
}

/* The call that returns to `offset`, or NULL if its area is not busy or has no such call.
 *
 * Many new points turn up together where code runs for the first time, as in a library's constructors. While
 * the helper answers for one, the target runs on without rules, and so one answer for all is much cheaper. */
static const struct call_site *find_in_busy_area(struct modules *modules, struct module_file *file,
                                                 uint64_t offset)
{
    uint64_t start = area_start(offset);
    struct call_area *entry = cache_entry_for(modules, file, start);
    if (!holds_area(entry, file, start)) {
        if (file->has_failed_parser || !becomes_busy(file, start))
            return NULL;
        vec_free(&entry->calls);
        call_sites calls = parser_call_sites(modules->parser, module_file_source(file), start);
        *entry = (struct call_area){file, start, calls};
        modules_note_failure(modules, file);
    }
    if (!entry->calls.count)
        return NULL;
    return bsearch(&offset, entry->calls.items, entry->calls.count, sizeof(struct call_site),
                   compare_with_call);
}

static void set_callee(struct code_point *point, const struct binary *binary, struct call_target target)
{
    point->has_callee = true;
    point->calls_malloc_family = target.use.api == API_MALLOC;
    /* A call to malloc may be the inside of an operator new that has lost its name. */
    bool may_be_operator_new = point->calls_malloc_family && binary->may_hide_new;
    if (!may_be_operator_new)
        point->callee = target.use;
    /* The shared glibc calls free directly only to empty an ending thread's cache. Everywhere else it goes
     * through its PLT, so that free can be replaced. In a static program, symbols tell those calls. */
    bool is_shared_glibc = binary->flags & MODULE_LIBC && !binary->is_musl;
    point->calls_own_free = target.is_own_free && (is_shared_glibc || point->roles & FRAME_THREAD_CLEANUP);
}

/* Returns an address in the function that the point belongs to, if it lies in a stub outside that function
 * (see binary_stub_rule()). Otherwise 0. */
static uint64_t fetch_rule(struct modules *modules, struct module_file *file, uint64_t offset,
                           struct code_point *point)
{
    const struct call_site *call = find_in_busy_area(modules, file, offset);
    uint64_t home = 0;
    uint64_t rule_end = 0;
    if (call) {
        point->rule = call->rule;
        rule_end = call->rule_end;
    } else if (!file->has_failed_parser) {
        point->rule = parser_rule(modules->parser, module_file_source(file), offset, &home, &rule_end);
        modules_note_failure(modules, file);
    }
    if (rule_end > offset)
        point->rule_reach = (uint16_t)MIN(rule_end - offset, UINT16_MAX);
    point->has_rule = point->rule.kind != UNWIND_UNKNOWN;
    return home;
}

struct code_point *code_point_at(struct modules *modules, struct module_file *file, uint64_t offset)
{
    struct code_point *point = map_get_pointer(&file->points, key_of(offset));
    if (point)
        return point;
    point = must_alloc(sizeof(*point));
    map_put(&file->points, key_of(offset))->pointer = point;

    uint64_t home = fetch_rule(modules, file, offset, point);
    point->roles = binary_roles_at(file->binary, offset - 1);
    if (home)
        point->roles |= binary_roles_at(file->binary, home);
    if (point->rule.kind == UNWIND_SIGNAL)
        point->roles |= FRAME_SIGNAL;
    point->frame = catalog_add_frame(modules->catalog, file->id, offset, point->roles);
    return point;
}

/* musl and the loader are built without frame pointers. Other code that has no tables mostly keeps them. */
static bool may_keep_frame_pointers(const struct binary *binary)
{
    return !binary->is_musl && !(binary->flags & MODULE_LOADER);
}

void code_point_guess_rule(struct modules *modules, struct module_file *file, uint64_t offset,
                           bool is_interrupted)
{
    struct code_point *point = code_point_at(modules, file, offset);
    if (!file->has_failed_parser) {
        uint64_t resume = is_interrupted ? offset - 1 : offset;
        point->rule = parser_guess_rule(modules->parser, module_file_source(file), resume, !is_interrupted);
        modules_note_failure(modules, file);
    }
    if (point->rule.kind == UNWIND_UNKNOWN && may_keep_frame_pointers(file->binary))
        point->rule = frame_pointer_rule();
    point->has_rule = true;
}

const struct code_point *code_point_with_callee(struct modules *modules, struct module_file *file,
                                                uint64_t offset)
{
    struct code_point *point = code_point_at(modules, file, offset);
    if (point->has_callee || file->has_failed_parser)
        return point;
    const struct call_site *call = find_in_busy_area(modules, file, offset);
    if (call) {
        set_callee(point, file->binary, call->target);
    } else if (!file->has_failed_parser) {
        struct call_target target = parser_call_target(modules->parser, module_file_source(file), offset);
        set_callee(point, file->binary, target);
        modules_note_failure(modules, file);
    }
    return point;
}

bool code_point_is_return_address(struct modules *modules, struct module_file *file, uint64_t offset)
{
    if (!elf_file_is_code(file->binary->file, offset - 1) || file->has_failed_parser)
        return false;
    struct map_entry *answer = map_put(&file->return_addresses, key_of(offset));
    if (!answer->value) {
        bool is_one = parser_is_return_address(modules->parser, module_file_source(file), offset);
        answer->value = is_one ? ANSWER_YES : ANSWER_NO;
        modules_note_failure(modules, file);
    }
    return answer->value == ANSWER_YES;
}
