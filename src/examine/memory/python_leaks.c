#include "examine/memory/python_leaks.h"

#include "model/stack.h"

/* So many sources of one sort make a leak under rule 3. The frames of each thread may have held some more. An
 * object from pymalloc has no stack to show that an import made it, so there each extension module adds to
 * that too. NumPy's leave about a hundred tuples. */
#define MANY 100
#define HELD_BY_ONE_THREAD 20
#define LEFT_BY_ONE_MODULE 50

/* The end of "<frozen importlib._bootstrap>". */
#define IMPORTLIB_FILE "importlib._bootstrap>"

/* What the members of a source have, taken together. */
struct source {
    uint32_t leaked_object; /* a node with unheld references, plus one; or 0 */
    bool has_immortal, has_tracked, has_foreign_block;
    uint64_t group_bytes;
};

enum verdict {
    VERDICT_LEAK,
    VERDICT_EXCUSED,
    VERDICT_MAY_BE_SET_UP, /* its stack says so */
    VERDICT_UNKNOWN,       /* nothing says either way */
};

bool is_made_by_interpreter(const struct catalog *catalog, uint32_t stack)
{
    bool has_interpreter_frame = false;
    for (stack = stack_skip_runtime(catalog, stack); stack; stack = stack_caller(catalog, stack)) {
        uint32_t module_flags = stack_module_flags(catalog, stack);
        uint32_t roles = stack_frame(catalog, stack)->roles;
        if (roles & FRAME_PYTHON)
            break;
        if (module_flags & MODULE_INTERPRETER)
            has_interpreter_frame = true;
        else if (!is_runtime_code(module_flags, roles))
            return false;
    }
    return has_interpreter_frame;
}

static void add_member(const struct python_suspects *suspects, struct source *source, uint32_t node)
{
    const struct unreached_block *block = &suspects->blocks[node];
    if (!source->leaked_object && has_unheld_references(block))
        source->leaked_object = node + 1;
    source->has_immortal |= block->object.references == PYTHON_IMMORTAL;
    source->has_tracked |= block->is_tracked;
    source->has_foreign_block |= block->stack && !is_made_by_interpreter(suspects->catalog, block->stack);
}

/* The node that stands for the source. */
static const struct unreached_block *main_block(const struct python_suspects *suspects,
                                                const struct source *source, uint32_t root)
{
    return &suspects->blocks[source->leaked_object ? source->leaked_object - 1 : root];
}

static enum verdict judge(const struct python_suspects *suspects, const struct source *source, uint32_t root)
{
    if (source->has_immortal)
        return VERDICT_EXCUSED;
    if (!source->leaked_object && (source->has_tracked || !source->has_foreign_block))
        return VERDICT_EXCUSED;
    const struct unreached_block *block = main_block(suspects, source, root);
    if (stack_has_python_file(suspects->catalog, block->stack, IMPORTLIB_FILE))
        return VERDICT_MAY_BE_SET_UP;
    return source->leaked_object ? VERDICT_UNKNOWN : VERDICT_LEAK;
}

/* Set-up is counted for each whole stack, since all the modules together make much. */
static uint64_t sort_of(const struct catalog *catalog, const struct unreached_block *block,
                        enum verdict verdict)
{
    uint64_t type = block->object.type ? block->object.type->number : 0;
    if (verdict == VERDICT_MAY_BE_SET_UP || !block->stack)
        return hash_combine(hash_combine(verdict, type), block->stack) | 1;
    return hash_combine(type, stack_frame_id(catalog, stack_from_culprit(catalog, block->stack))) | 1;
}

static size_t least_for_leak(const struct python_suspects *suspects, const struct unreached_block *block)
{
    size_t least = MANY + HELD_BY_ONE_THREAD * suspects->other_threads;
    return block->stack ? least : least + LEFT_BY_ONE_MODULE * suspects->extension_modules;
}

size_t python_leaks_excuse(const struct python_suspects *suspects, bool *is_excused)
{
    size_t count = suspects->graph->first_edge.count;
    struct source *sources = must_alloc((count + 1) * sizeof(*sources));
    for (uint32_t node = 0; node < count; node++) {
        sources[suspects->places[node].root].group_bytes += suspects->blocks[node].size;
        if (suspects->places[node].is_in_source)
            add_member(suspects, &sources[suspects->places[node].root], node);
    }

    uint8_t *verdicts = must_alloc(count + 1);
    struct map sources_of_sort = {0};
    for (uint32_t node = 0; node < count; node++) {
        if (suspects->places[node].root != node)
            continue;
        verdicts[node] = judge(suspects, &sources[node], node);
        if (verdicts[node] >= VERDICT_MAY_BE_SET_UP)
            map_put(&sources_of_sort,
                    sort_of(suspects->catalog, main_block(suspects, &sources[node], node), verdicts[node]))
                ->value++;
    }

    size_t doubtful = 0;
    for (uint32_t node = 0; node < count; node++) {
        if (suspects->places[node].root != node || verdicts[node] == VERDICT_LEAK)
            continue;
        const struct unreached_block *block = main_block(suspects, &sources[node], node);
        uint64_t alike = map_get(&sources_of_sort, sort_of(suspects->catalog, block, verdicts[node]));
        is_excused[node] = verdicts[node] == VERDICT_EXCUSED || alike < least_for_leak(suspects, block);
        /* A module makes a buffer of its own once, so several from one stack are more than set-up. */
        bool is_repeated_buffer =
            verdicts[node] == VERDICT_MAY_BE_SET_UP && !sources[node].leaked_object && alike > 1;
        if (is_excused[node] && (verdicts[node] == VERDICT_UNKNOWN || is_repeated_buffer))
            doubtful++;
    }
    lost_graph_spread(suspects->graph, is_excused);
    map_free(&sources_of_sort);
    free(verdicts);
    free(sources);
    return doubtful;
}
