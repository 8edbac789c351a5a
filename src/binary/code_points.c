#include "binary/code_points.h"

/* The answer for an area takes as long as several for one call. */
#define QUESTIONS_IN_A_BUSY_AREA 3

static uint64_t area_start(uint64_t offset)
{
    return (offset - 1) / CALL_AREA_SIZE * CALL_AREA_SIZE;
}

static struct call_area *place_of_area(struct modules *modules, const struct module_file *file,
                                       uint64_t start)
{
    return &modules->call_areas[(hash_word(file->id) + start / CALL_AREA_SIZE) % KEPT_CALL_AREAS];
}

call_sites code_point_neighbours(struct modules *modules, const struct module_file *file, uint64_t offset)
{
    const struct call_area *area = place_of_area(modules, file, area_start(offset));
    return area->file == file && area->start == area_start(offset) ? area->calls : (call_sites){0};
}

static int compare_with_call(const void *offset, const void *call)
{
    uint64_t wanted = *(const uint64_t *)offset, address = ((const struct call_site *)call)->return_address;
    return (wanted > address) - (wanted < address);
}

/* Questions crowd where new code runs, as among a library's constructors. While the helper answers one, the
 * target goes on without rules. So there it is asked for all calls at once. */
static const struct call_site *find_in_busy_area(struct modules *modules, struct module_file *file,
                                                 uint64_t offset)
{
    uint64_t start = area_start(offset);
    struct call_area *area = place_of_area(modules, file, start);
    if (area->file != file || area->start != start) {
        if (file->has_failed_parser ||
            ++map_put(&file->questions_by_area, start + 1)->value % QUESTIONS_IN_A_BUSY_AREA)
            return NULL;
        vec_free(&area->calls);
        *area = (struct call_area){file, start,
                                   parser_call_sites(modules->parser, module_file_source(file), start)};
        modules_note_failure(modules, file);
    }
    return area->calls.count ? bsearch(&offset, area->calls.items, area->calls.count,
                                       sizeof(struct call_site), compare_with_call)
                             : NULL;
}

static void set_callee(struct code_point *point, const struct binary *binary, struct call_target target)
{
    point->has_callee = true;
    /* This call to malloc may be the inside of an operator new that has lost its name. */
    if (!(target.use.api == API_MALLOC && binary->may_hide_new))
        point->callee = target.use;
    point->calls_malloc_family = target.use.api == API_MALLOC;
    /* Everywhere else the shared glibc goes through its PLT, so that free can be replaced. */
    point->calls_own_free = target.is_own_free && ((binary->flags & MODULE_LIBC && !binary->is_musl) ||
                                                   point->roles & FRAME_THREAD_CLEANUP);
}

struct code_point *code_point_at(struct modules *modules, struct module_file *file, uint64_t offset)
{
    struct code_point *point = map_get_pointer(&file->points, offset + 1);
    if (point)
        return point;
    point = map_put(&file->points, offset + 1)->pointer = must_alloc(sizeof(*point));
    const struct call_site *call = find_in_busy_area(modules, file, offset);
    uint64_t home = 0, rule_end = call ? call->rule_end : 0;
    if (call) {
        point->rule = call->rule;
    } else if (!file->has_failed_parser) {
        point->rule = parser_rule(modules->parser, module_file_source(file), offset, &home, &rule_end);
        modules_note_failure(modules, file);
    }
    point->rule_reach = (uint16_t)MIN(MAX(rule_end, offset) - offset, UINT16_MAX);
    point->has_rule = point->rule.kind != UNWIND_UNKNOWN;
    point->roles = binary_roles_at(file->binary, offset - 1) |
                   (home ? binary_roles_at(file->binary, home) : 0) |
                   (point->rule.kind == UNWIND_SIGNAL ? FRAME_SIGNAL : 0);
    point->frame = catalog_add_frame(modules->catalog, file->id, offset, point->roles);
    return point;
}

void code_point_guess_rule(struct modules *modules, struct module_file *file, uint64_t offset,
                           bool is_interrupted)
{
    struct code_point *point = code_point_at(modules, file, offset);
    if (!file->has_failed_parser) {
        point->rule = parser_guess_rule(modules->parser, module_file_source(file), offset - is_interrupted,
                                        !is_interrupted);
        modules_note_failure(modules, file);
    }
    /* musl is built without frame pointers. Other code that has no tables mostly keeps them. */
    if (!point->rule.kind && !file->binary->is_musl && !(file->binary->flags & MODULE_LOADER))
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
        set_callee(point, file->binary,
                   parser_call_target(modules->parser, module_file_source(file), offset));
        modules_note_failure(modules, file);
    }
    return point;
}

bool code_point_is_return_address(struct modules *modules, struct module_file *file, uint64_t offset)
{
    enum {
        NO = 1,
        YES
    };
    if (!elf_file_is_code(file->binary->file, offset - 1) || file->has_failed_parser)
        return false;
    struct map_entry *known = map_put(&file->return_addresses, offset + 1);
    if (!known->value) {
        known->value = parser_is_return_address(modules->parser, module_file_source(file), offset) ? YES : NO;
        modules_note_failure(modules, file);
    }
    return known->value == YES;
}
