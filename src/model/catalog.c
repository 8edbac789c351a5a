#include "model/catalog.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"

#define MAX_INLINED 64
/* The last few ids of allocators are kept for those with a new name. */
#define IDS_KEPT_FOR_NEW_NAMES 32

static uint64_t join_ids(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

struct catalog *catalog_new(void)
{
    struct catalog *catalog = must_alloc(sizeof(*catalog));
    /* These take the id 0 of each kind. */
    vec_push(&catalog->texts, must_copy(""));
    vec_push(&catalog->modules, (struct module){0});
    vec_push(&catalog->allocators, (struct allocator){0});
    vec_push(&catalog->frames, (struct frame){.is_resolved = true});
    vec_push(&catalog->symbols, (struct symbol){0});
    vec_push(&catalog->stacks, (struct stack_node){0});
    return catalog;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    string_vec_free(&catalog->texts);
    vec_free(&catalog->modules);
    vec_free(&catalog->allocators);
    vec_free(&catalog->frames);
    vec_free(&catalog->symbols);
    vec_free(&catalog->stacks);
    string_vec_free(&catalog->own_patterns);
    map_free(&catalog->own_files);
    vec_free(&catalog->own_frames);
    map_free(&catalog->text_ids);
    map_free(&catalog->module_ids);
    map_free(&catalog->allocator_ids);
    map_free(&catalog->frame_ids);
    number_index_free(&catalog->stack_index);
    vec_free(&catalog->last_path);
    free(catalog);
}

/* Texts and frames are found by a hash, made odd so that it is never 0. If another has that key already, the
 * next odd number is tried. */
uint32_t catalog_add_text(struct catalog *catalog, const char *text)
{
    if (!text || !*text)
        return 0;
    for (uint64_t key = hash_string(text) | 1;; key += 2) {
        struct map_entry *entry = map_put(&catalog->text_ids, key);
        if (!entry->value) {
            entry->value = catalog->texts.count;
            vec_push(&catalog->texts, must_copy(text));
        }
        if (strcmp(catalog->texts.items[entry->value], text) == 0)
            return (uint32_t)entry->value;
    }
}

uint32_t catalog_add_module(struct catalog *catalog, const char *path, const char *identity, uint32_t flags)
{
    struct module module = {catalog_add_text(catalog, path), catalog_add_text(catalog, identity), flags};
    struct map_entry *entry = map_put(&catalog->module_ids, join_ids(module.path, module.identity) + 1);
    if (!entry->value) {
        entry->value = catalog->modules.count;
        vec_push(&catalog->modules, module);
    }
    return (uint32_t)entry->value;
}

/* When ids run short, different builds of an allocator share one, and at last all others share the last. That
 * can hide a mismatch of allocators, but never invent one. Returns 0 if the allocator can have an id of its
 * own. */
static uint32_t find_id_to_share(const struct catalog *catalog, uint32_t name)
{
    if (catalog->allocators.count <= MAX_ALLOCATORS - IDS_KEPT_FOR_NEW_NAMES)
        return 0;
    for (uint32_t id = 1; id < catalog->allocators.count; id++)
        if (catalog->allocators.items[id].name == name || id == MAX_ALLOCATORS)
            return id;
    return 0;
}

uint32_t catalog_add_allocator(struct catalog *catalog, const char *name, uint32_t module)
{
    struct allocator allocator = {.name = catalog_add_text(catalog, name), .module = module};
    uint64_t key = join_ids(allocator.name, catalog_module(catalog, module)->identity) + 1;
    struct map_entry *entry = map_put(&catalog->allocator_ids, key);
    if (!entry->value)
        entry->value = find_id_to_share(catalog, allocator.name);
    if (!entry->value) {
        entry->value = catalog->allocators.count;
        vec_push(&catalog->allocators, allocator);
    }
    assert(entry->value <= MAX_ALLOCATORS);
    return (uint32_t)entry->value;
}

uint32_t catalog_add_frame(struct catalog *catalog, uint32_t module, uint64_t offset, uint32_t roles)
{
    for (uint64_t key = hash_combine(join_ids(module, roles), offset) | 1;; key += 2) {
        struct map_entry *entry = map_put(&catalog->frame_ids, key);
        if (!entry->value) {
            entry->value = catalog->frames.count;
            vec_push(&catalog->frames, (struct frame){.offset = offset, .module = module, .roles = roles});
        }
        const struct frame *frame = &catalog->frames.items[entry->value];
        if (frame->offset == offset && frame->module == module && frame->roles == roles)
            return (uint32_t)entry->value;
    }
}

uint32_t catalog_add_python_frame(struct catalog *catalog, const char *function, const char *file,
                                  uint32_t line)
{
    /* A Python frame has no address, so a hash takes the place of its offset. */
    uint64_t identity = hash_combine(hash_combine(hash_string(function), hash_string(file)), line);
    uint32_t frame = catalog_add_frame(catalog, 0, identity, FRAME_PYTHON);
    if (!catalog_frame(catalog, frame)->is_resolved) {
        struct symbol symbol = {catalog_add_text(catalog, function), catalog_add_text(catalog, file), line};
        catalog_set_symbols(catalog, frame, &symbol, 1);
    }
    return frame;
}

static const char *name_of_remark(enum frame_role remark)
{
    switch (remark) {
    case FRAME_FIRST_WRITE:
        return "[first write to a heap page]";
    case FRAME_KEPT:
        return "[allocated and kept]";
    default:
        assert(remark == FRAME_WORKER);
        return "[a worker thread, for this call]";
    }
}

uint32_t catalog_add_remark(struct catalog *catalog, uint32_t caller, enum frame_role remark)
{
    /* It has no address, so its role takes the place of its offset. */
    uint32_t frame = catalog_add_frame(catalog, 0, remark, remark);
    if (!catalog_frame(catalog, frame)->is_resolved) {
        struct symbol symbol = {.function = catalog_add_text(catalog, name_of_remark(remark))};
        catalog_set_symbols(catalog, frame, &symbol, 1);
    }
    return catalog_add_call(catalog, caller, frame);
}

static uint64_t hash_node(struct stack_node node)
{
    return hash_word(join_ids(node.frame, node.caller));
}

/* A new stack mostly adds a run of nodes, each called by the one before. Such a node has the id after its
 * caller's, so it can be found without the index and is left out of that. */
static bool follows_its_caller(const struct catalog *catalog, uint32_t stack)
{
    return catalog->stacks.items[stack].caller + 1 == stack;
}

static void grow_stack_index(struct catalog *catalog)
{
    number_index_renew(&catalog->stack_index, catalog->stacks.count);
    for (uint32_t stack = 1; stack < catalog->stacks.count; stack++)
        if (!follows_its_caller(catalog, stack))
            number_index_add(&catalog->stack_index, hash_node(catalog->stacks.items[stack]), stack);
}

/* Returns the node's id, or 0 if the index does not have it. */
static uint32_t find_in_stack_index(const struct catalog *catalog, struct stack_node node)
{
    uint64_t hash = hash_node(node);
    uint64_t at = hash;
    for (;;) {
        uint32_t stack = number_index_next(&catalog->stack_index, hash, &at);
        if (!stack)
            return 0;
        if (stack_caller(catalog, stack) == node.caller && stack_frame_id(catalog, stack) == node.frame)
            return stack;
    }
}

uint32_t catalog_add_call(struct catalog *catalog, uint32_t caller, uint32_t frame)
{
    assert(caller < catalog->stacks.count);
    struct stack_node node = {.caller = caller, .frame = frame};
    uint32_t after_caller = caller + 1;
    if (after_caller == catalog->stacks.count) {
        vec_push(&catalog->stacks, node);
        return after_caller;
    }
    if (follows_its_caller(catalog, after_caller) && stack_frame_id(catalog, after_caller) == frame)
        return after_caller;

    if (!number_index_has_room(&catalog->stack_index, catalog->stacks.count))
        grow_stack_index(catalog);
    uint32_t stack = find_in_stack_index(catalog, node);
    if (!stack) {
        stack = (uint32_t)catalog->stacks.count;
        vec_push(&catalog->stacks, node);
        number_index_add(&catalog->stack_index, hash_node(node), stack);
    }
    return stack;
}

/* A new stack mostly shares its outer frames with the one before, and those need no lookup. */
uint32_t catalog_add_stack(struct catalog *catalog, const uint32_t *frames, size_t count)
{
    vec_reserve(&catalog->last_path, count);
    struct stack_step *path = catalog->last_path.items;
    size_t comparable = MIN(catalog->last_path.count, count);
    size_t depth = 0; /* from the outermost frame, which is the last of `frames` */
    while (depth < comparable && path[depth].frame == frames[count - 1 - depth])
        depth++;
    uint32_t stack = depth ? path[depth - 1].stack : 0;
    for (; depth < count; depth++) {
        uint32_t frame = frames[count - 1 - depth];
        stack = catalog_add_call(catalog, stack, frame);
        path[depth] = (struct stack_step){.frame = frame, .stack = stack};
    }
    catalog->last_path.count = count;
    return stack;
}

const struct symbol *catalog_symbols(struct catalog *catalog, uint32_t id, size_t *count)
{
    if (!catalog->frames.items[id].is_resolved && catalog->resolve) {
        assert(!catalog->forbids_lookups);
        catalog->frames.items[id].is_resolved = true;
        catalog->resolve(catalog->resolver_context, catalog, id);
    }
    return catalog_known_symbols(catalog, id, count);
}

const struct symbol *catalog_known_symbols(const struct catalog *catalog, uint32_t id, size_t *count)
{
    const struct frame *frame = catalog_frame(catalog, id);
    *count = frame->symbol_count;
    return &catalog->symbols.items[frame->first_symbol];
}

void catalog_set_symbols(struct catalog *catalog, uint32_t id, const struct symbol *symbols, size_t count)
{
    struct frame *frame = &catalog->frames.items[id];
    frame->is_resolved = true;
    frame->first_symbol = count ? (uint32_t)catalog->symbols.count : 0;
    frame->symbol_count = (uint16_t)MIN(count, MAX_INLINED);
    if (!count)
        return;
    /* If there are too many, the innermost are kept, and the last, which is the function that holds them. */
    for (size_t i = 0; i + 1 < frame->symbol_count; i++)
        vec_push(&catalog->symbols, symbols[i]);
    vec_push(&catalog->symbols, symbols[count - 1]);
}

const char *catalog_module_path(const struct catalog *catalog, uint32_t module)
{
    return catalog_text(catalog, catalog_module(catalog, module)->path);
}

const char *catalog_module_name(const struct catalog *catalog, uint32_t module)
{
    return text_basename(catalog_module_path(catalog, module));
}

const char *catalog_allocator_name(const struct catalog *catalog, uint32_t allocator)
{
    return catalog_text(catalog, catalog->allocators.items[allocator].name);
}

const char *catalog_keep_text(struct catalog *catalog, char *text)
{
    uint32_t id = catalog_add_text(catalog, text);
    free(text);
    return catalog_text(catalog, id);
}
