#include "binary/code_points.h"

#define MISSES_IN_A_BUSY_AREA 32

/* The calls in one function mostly share a rule, and are met one after the other. Asking the helper takes far
 * longer. */
static struct rule_span find_rule(struct modules *modules, struct module_file *file, uint64_t offset,
                                  uint64_t *home)
{
    for (size_t i = 0; i < RECENT_RULES; i++)
        if (file->recent_rules[i].first < offset && offset <= file->recent_rules[i].last)
            return file->recent_rules[i];
    if (file->has_failed_parser)
        return (struct rule_span){0};
    struct rule_span span = {.first = offset};
    span.rule = parser_rule(modules->parser, module_file_source(file), offset, home, &span.last);
    modules_note_failure(modules, file);
    file->recent_rules[file->rules_asked++ % RECENT_RULES] = span;
    return span;
}

struct code_point *code_point_at(struct modules *modules, struct module_file *file, uint64_t offset)
{
    struct code_point *point = map_get_pointer(&file->points, offset + 1);
    if (point)
        return point;
    point = map_put(&file->points, offset + 1)->pointer = must_alloc(sizeof(*point));
    uint64_t home = 0;
    struct rule_span span = find_rule(modules, file, offset, &home);
    point->rule = span.rule;
    point->rule_reach = (uint16_t)MIN(MAX(span.last, offset) - offset, UINT16_MAX);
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

call_rules code_point_note_miss(struct modules *modules, struct module_file *file, uint64_t offset)
{
    uint64_t start = offset / CALL_RULES_AREA * CALL_RULES_AREA;
    if (file->has_failed_parser || ++map_put(&file->misses, start + 1)->value % MISSES_IN_A_BUSY_AREA)
        return (call_rules){0};
    call_rules calls = parser_call_rules(modules->parser, module_file_source(file), start);
    modules_note_failure(modules, file);
    return calls;
}

const struct code_point *code_point_with_callee(struct modules *modules, struct module_file *file,
                                                uint64_t offset)
{
    struct code_point *point = code_point_at(modules, file, offset);
    if (point->has_callee || file->has_failed_parser)
        return point;
    const struct binary *binary = file->binary;
    struct api_use use =
        parser_callee(modules->parser, module_file_source(file), offset, &point->calls_own_free);
    modules_note_failure(modules, file);
    point->has_callee = true;
    /* This call to malloc may be the inside of an operator new that has lost its name. */
    if (!(use.api == API_MALLOC && binary->may_hide_new))
        point->callee = use;
    point->calls_malloc_family = use.api == API_MALLOC;
    /* Everywhere else the shared glibc goes through its PLT, so that free can be replaced. */
    point->calls_own_free &=
        (binary->flags & MODULE_LIBC && !binary->is_musl) || point->roles & FRAME_THREAD_CLEANUP;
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
