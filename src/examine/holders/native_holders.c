#include "examine/holders/native_holders.h"

#include <inttypes.h>

#include "base/text.h"
#include "binary/symbolizer.h"
#include "model/stack.h"

#define LONGEST_NAME 80
/* Without a symbol, pointers that lie this near to each other are taken for one variable. */
#define LONGEST_UNNAMED_GAP 32

/* Names. */

/* The demangler keeps a tag such as [abi:cxx11], which nobody types. */
static void remove_abi_tags(char *name)
{
    for (char *tag; (tag = strstr(name, "[abi:"));) {
        const char *rest = tag + strcspn(tag, "]");
        if (*rest)
            rest++;
        memmove(tag, rest, strlen(rest) + 1);
    }
}

/* Returns the symbol that covers a global, which the caller frees; or NULL. */
static char *symbol_at(struct graph *graph, uint64_t address)
{
    struct modules *modules = graph->process->examiner->modules;
    const struct loaded_module *module = image_module_at(&graph->process->image, address);
    if (!module || module->file->has_failed_parser)
        return NULL;
    source_places places = parser_symbols(modules->parser, module_file_source(module->file),
                                          address - module->bias, /*is_data=*/true);
    modules_note_failure(modules, module->file);
    char *name = NULL;
    if (places.count && places.items[0].function) {
        name = text_shorten_templates(places.items[0].function, LONGEST_NAME);
        remove_abi_tags(name);
    }
    source_places_free(&places);
    return name;
}

static char *path_of_global(struct graph *graph, uint64_t address)
{
    const struct loaded_module *module = image_module_at(&graph->process->image, address);
    if (!module)
        return must_format("%#" PRIx64, address);
    const char *file = text_basename(module->file->path);
    char *path = symbol_at(graph, address);
    if (!path)
        return must_format("%s+%#" PRIx64, file, address - module->bias);
    if (!module->file->binary->file->is_program)
        text_append(&path, " in %s", file);
    return path;
}

char *native_path_of(struct graph *graph, const struct root *root)
{
    if (root->kind == ROOT_GLOBAL)
        return path_of_global(graph, root->address);
    if (root->kind == ROOT_THREAD_LOCAL)
        return must_format("a thread-local variable of thread %u", root->tid);
    if (!root->name)
        return must_format("the stack of thread %u", root->tid);
    char *function =
        text_shorten_templates(frame_name(graph->process->examiner->catalog, root->name), LONGEST_NAME);
    char *path = must_format("a variable in %s%s of thread %u", function, strchr(function, '(') ? "" : "()",
                             root->tid);
    free(function);
    return path;
}

/* Takes the roots from `first` up to `end` for one variable. */
static void offer_roots(struct proposals *proposals, size_t first, size_t end, const char *type)
{
    const struct root *roots = proposals->graph->roots.items;
    uint64_t total = 0;
    for (size_t i = first; i < end; i++)
        total += proposals->ownership->total[roots[i].node];
    if (total < proposals->least)
        return;
    struct candidate candidate = {
        .kind = HOLDER_NATIVE, .path = native_path_of(proposals->graph, &roots[first]), .type = type};
    for (size_t i = first; i < end; i++)
        vec_push(&candidate.heads, roots[i].node);
    proposals_offer(proposals, candidate);
}

/* Globals. Each look-up of a symbol is a question to the parser, so there must be few. */

static bool has_symbol(struct graph *graph, size_t root, const char *symbol)
{
    char *other = symbol_at(graph, graph->roots.items[root].address);
    bool is_same = other && !strcmp(other, symbol);
    free(other);
    return is_same;
}

/* Returns how many roots in a row, going from `root` in one direction, have its symbol too. There are at most
 * `room` others. The steps double until one goes too far, and then they halve. */
static size_t count_with_symbol(struct graph *graph, size_t root, int direction, size_t room,
                                const char *symbol)
{
    size_t count = 0;
    bool is_doubling = true;
    for (size_t step = 1; step; step = is_doubling ? 2 * step : step / 2) {
        size_t tried = count + step;
        if (tried <= room && has_symbol(graph, direction > 0 ? root + tried : root - tried, symbol))
            count = tried;
        else
            is_doubling = false;
    }
    return count;
}

static size_t count_nearby(const struct graph *graph, size_t root, int direction, size_t room)
{
    const struct root *at = &graph->roots.items[root];
    size_t count = 0;
    for (; count < room; count++, at += direction) {
        uint64_t gap = direction > 0 ? at[1].address - at->address : at->address - at[-1].address;
        if (gap > LONGEST_UNNAMED_GAP)
            break;
    }
    return count;
}

/* Offers the variable that has the word `root`. It lies among the roots from `first` up to `end`. Returns the
 * root after it. */
static size_t offer_global(struct proposals *proposals, size_t root, size_t first, size_t end)
{
    struct graph *graph = proposals->graph;
    char *symbol = symbol_at(graph, graph->roots.items[root].address);
    size_t before = root - first, after = end - root - 1;
    before =
        symbol ? count_with_symbol(graph, root, -1, before, symbol) : count_nearby(graph, root, -1, before);
    after = symbol ? count_with_symbol(graph, root, 1, after, symbol) : count_nearby(graph, root, 1, after);
    /* CPython has all of its own state in or behind this one variable. */
    bool is_interpreter = symbol && !strcmp(symbol, "_PyRuntime");
    free(symbol);
    offer_roots(proposals, root - before, root + after + 1, is_interpreter ? "interpreter" : "global");
    return root + after + 1;
}

/* Adds up the totals in order, and looks only at the word at which the sum reaches the least weight. Every
 * variable that has so much has such a word. */
static void propose_globals(struct proposals *proposals, size_t first, size_t end)
{
    uint64_t sum = 0;
    for (size_t root = first; root < end;) {
        sum += proposals->ownership->total[proposals->graph->roots.items[root].node];
        if (sum < proposals->least) {
            root++;
            continue;
        }
        first = root = offer_global(proposals, root, first, end);
        sum = 0;
    }
}

static bool are_in_one_group(struct graph *graph, const struct root *a, const struct root *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind != ROOT_GLOBAL)
        return a->tid == b->tid && a->name == b->name;
    struct image *image = &graph->process->image;
    return image_module_at(image, a->address) == image_module_at(image, b->address);
}

void propose_native_holders(struct proposals *proposals)
{
    struct graph *graph = proposals->graph;
    for (size_t first = 0, end = 0; first < graph->roots.count; first = end) {
        const struct root *root = &graph->roots.items[first];
        while (end < graph->roots.count && are_in_one_group(graph, root, &graph->roots.items[end]))
            end++;
        if (root->kind == ROOT_GLOBAL)
            propose_globals(proposals, first, end);
        else if (root->kind == ROOT_THREAD_LOCAL)
            offer_roots(proposals, first, end, "thread-local");
        else if (root->kind == ROOT_STACK)
            offer_roots(proposals, first, end, "frame");
    }
}
