#include "binary/allocator_survey.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "allocators/unfollowed.h"
#include "arch/code.h"
#include "base/text.h"
#include "binary/stubs.h"

#define MAX_CONSTANTS_SEARCHED (32 << 20)
#define MAX_UNKNOWN_EXPORTS 256

/* One interface of an allocator, as it was found in the file. */
struct found_allocator {
    const struct allocator_kind *kind;
    const struct allocator_interface *interface;
    char prefix[MAX_NAME];
};

/* An allocator written in C may have been compiled as C++. This skips the "_Z9" or "_ZL9" that then stands
 * before a function's name. */
static const char *skip_mangling(const char *name)
{
    if (!text_starts_with(name, "_Z"))
        return name;
    name += strlen("_Z");
    if (*name == 'L')
        name++;
    while (isdigit((unsigned char)*name))
        name++;
    return name;
}

static bool is_internal_name(const struct allocator_kind *kind, const char *name, const char *unmangled)
{
    const struct allocator_identity *identity = &kind->identity;
    for (size_t i = 0; i < COUNT_OF(identity->internal_prefixes) && identity->internal_prefixes[i]; i++) {
        const char *prefix = identity->internal_prefixes[i];
        if (text_starts_with(name, prefix) || text_starts_with(unmangled, prefix))
            return true;
    }
    return false;
}

static bool is_internal_symbol(const struct allocator_kind *kind, const struct elf_symbol *symbol)
{
    return is_internal_name(kind, symbol->name, skip_mangling(symbol->name));
}

bool name_is_allocators_internal(const char *name)
{
    const char *unmangled = skip_mangling(name);
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if (is_internal_name(*kind, name, unmangled))
            return true;
    return false;
}

bool name_is_of_device_pool(const char *name)
{
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const struct allocator_identity *identity = &(*kind)->identity;
        for (size_t i = 0; (*kind)->device_pool && i < COUNT_OF(identity->interfaces); i++)
            if (identity->interfaces[i].prefix && text_starts_with(name, identity->interfaces[i].prefix))
                return true;
    }
    return false;
}

/* Whether the file is the allocator's own library, which holds nothing else. */
static bool is_own_library(const struct survey *survey, const struct allocator_kind *kind)
{
    return survey_has_soname(survey, kind->identity.library);
}

static bool has_proof(const struct survey *survey, const struct found_allocator *found)
{
    if (found->interface->proof)
        return survey_find(survey, found->prefix, found->interface->proof);
    for (const struct heap_function *function = found->interface->functions; function->name; function++)
        if (function->role == HW_ROLE_ALLOC && survey_find(survey, found->prefix, function->name))
            return true;
    return false;
}

/* Returns whether the file has this signature and the proof under one prefix, and fills in that prefix. */
static bool find_signature(const struct survey *survey, struct found_allocator *found, const char *signature)
{
    if (found->interface->prefix) {
        snprintf(found->prefix, sizeof(found->prefix), "%s", found->interface->prefix);
        return survey_find(survey, found->prefix, signature) && has_proof(survey, found);
    }
    vec_each(symbol, &survey->symbols) {
        if (!symbol->is_function || !text_ends_with(symbol->name, signature))
            continue;
        int prefix_length = (int)(strlen(symbol->name) - strlen(signature));
        snprintf(found->prefix, sizeof(found->prefix), "%.*s", prefix_length, symbol->name);
        if (has_proof(survey, found))
            return true;
    }
    return false;
}

static bool find_interface(const struct survey *survey, struct found_allocator *found)
{
    const struct allocator_interface *interface = found->interface;
    for (size_t i = 0; i < COUNT_OF(interface->signatures) && interface->signatures[i]; i++)
        if (find_signature(survey, found, interface->signatures[i]))
            return true;
    return false;
}

/* `first_argument` is how many arguments come before those that the function's letters describe. */
static void want_probe(struct survey *survey, const struct allocator_kind *kind,
                       const struct elf_symbol *symbol, const struct heap_function *function,
                       uint8_t first_argument)
{
    bool is_heap_call = function->role <= HW_ROLE_FREE;
    struct wanted_probe probe = {
        .function = {symbol->address, symbol->size},
        .name = symbol->name,
        .role = function->role,
        .arguments = function->arguments,
        .first_argument = first_argument,
        .site_flags = function->site_flags | (is_heap_call ? kind->site_flags : 0),
        .may_throw = function->may_throw,
        .effect = function->effect,
        .device_action = function->device_action,
        .allocator = kind,
    };
    vec_push(&survey->wanted, probe);
}

/* Wants a probe on each function of the table that the file defines with this prefix. */
static void want_functions(struct survey *survey, const struct allocator_kind *kind, const char *prefix,
                           const struct heap_function *table)
{
    static const char *const forms[] = {"", "heap_", "theap_"};
    for (const struct heap_function *function = table; function->name; function++) {
        size_t form_count = function->has_heap_forms ? COUNT_OF(forms) : 1;
        for (size_t form = 0; form < form_count; form++) {
            char start[2 * MAX_NAME];
            snprintf(start, sizeof(start), "%s%s", prefix, forms[form]);
            const struct elf_symbol *symbol = survey_find(survey, start, function->name);
            uint8_t heap_arguments = form > 0;
            if (survey_is_function(survey, symbol))
                want_probe(survey, kind, symbol, function, heap_arguments);
        }
    }
}

static void want_standard_functions(struct survey *survey, const struct allocator_kind *kind)
{
    want_functions(survey, kind, "", standard_c_functions);
    /* A libc's allocator has no operators of its own. */
    if (!kind->identity.library)
        return;
    want_functions(survey, kind, "", standard_cxx_functions);
    /* In a static program some of these names are libc's. */
    if (!survey->is_libc)
        want_functions(survey, kind, "", replacement_functions);
}

/* Marks its internal functions, and its entry points, which are the wanted probes from `first_wanted` on. */
static void mark_allocator_code(struct survey *survey, const struct allocator_kind *kind, size_t first_wanted)
{
    assert(first_wanted <= survey->wanted.count);
    vec_each(symbol, &survey->symbols)
        if (symbol->is_function && is_internal_symbol(kind, symbol))
            binary_mark(survey->binary, symbol->address, symbol->address + symbol->size, FRAME_ALLOCATOR);
    /* A crash inside a device's allocator does not mean that the heap is broken. */
    if (kind->traits.is_device)
        return;
    for (size_t i = first_wanted; i < survey->wanted.count; i++) {
        struct function function = survey->wanted.items[i].function;
        binary_mark(survey->binary, function.address, function.address + function.size, FRAME_ALLOCATOR);
    }
}

struct caller_search {
    const struct binary *binary;
    uint64_t callee;
    bool has_foreign_caller; /* some code that is not the allocator's calls it */
};

/* Looks through one stretch of code, and returns whether the search must go on. */
static bool find_foreign_caller(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    struct caller_search *search = context;
    u64_vec call_ends = {0};
    code_find_transfers(bytes, size, address, search->callee, true, &call_ends);
    vec_each(end, &call_ends)
        if (!(binary_roles_at(search->binary, *end - 1) & FRAME_ALLOCATOR))
            search->has_foreign_caller = true;
    vec_free(&call_ends);
    return !search->has_foreign_caller;
}

/* A build with a prefix has that before its internal names too, and may add more. Returns NULL if none fits.
 */
static const struct elf_symbol *find_slow_path(const struct survey *survey,
                                               const struct found_allocator *found)
{
    const char *name = found->kind->identity.slow_path;
    vec_each(symbol, &survey->symbols)
        if (symbol->is_function && text_starts_with(symbol->name, found->prefix) &&
            text_ends_with(symbol->name, name))
            return symbol;
    return survey_find(survey, "", name);
}

/* Whether the allocator's fast path has been inlined into other code. Some blocks then come and go with no
 * call that a probe could see. The allocator's code must have been marked already. */
static bool is_inlined(const struct survey *survey, const struct found_allocator *found)
{
    const struct allocator_kind *kind = found->kind;
    const struct allocator_identity *identity = &kind->identity;
    if (!identity->slow_path || is_own_library(survey, kind))
        return false;
    const struct elf_symbol *slow_path = find_slow_path(survey, found);
    if (!slow_path)
        return false;
    if (identity->inlining_symbol && survey_find(survey, "", identity->inlining_symbol))
        return true;

    struct binary *binary = survey->binary;
    struct caller_search search = {.binary = binary,
                                   .callee = binary_called_address(binary, slow_path->address)};
    binary_sort_marks(binary);
    vec_each(segment, &binary->file->segments)
        if (segment->is_code && !search.has_foreign_caller)
            elf_file_scan(binary->file, segment->address, segment->size, find_foreign_caller, &search);
    return search.has_foreign_caller;
}

/* `name` is without the allocator's prefix. */
static bool is_harmless_export(const struct allocator_kind *kind, const char *name)
{
    if (!strcmp(name, "_init") || !strcmp(name, "_fini"))
        return true;
    /* A pattern for C++ names must not cover an operator new that our tables lack. */
    if (name_is_heap_operator(name))
        return false;
    for (const char *const *pattern = kind->identity.harmless_exports; *pattern; pattern++)
        if (name_matches(*pattern, name))
            return true;
    return false;
}

/* A newer version may export functions that our tables lack. Each gets a probe that reports a blind spot. */
static void want_unknown_exports(struct survey *survey, const struct found_allocator *found)
{
    static const struct heap_function unknown = {
        .role = HW_ROLE_UNSEEN, .arguments = "", .effect = UNSEEN_ANYTHING};
    bool owns_whole_file = is_own_library(survey, found->kind);
    size_t limit = survey->wanted.count + MAX_UNKNOWN_EXPORTS;
    struct map probed = {0}; /* by address plus one, since 0 is no key */
    vec_each(probe, &survey->wanted)
        map_put(&probed, probe->function.address + 1)->value = true;

    vec_each(symbol, &survey->symbols) {
        if (survey->wanted.count >= limit)
            break;
        if (!symbol->is_exported || !survey_is_function(survey, symbol))
            continue;
        bool has_prefix = *found->prefix && text_starts_with(symbol->name, found->prefix);
        bool is_allocators = has_prefix || owns_whole_file;
        if (!is_allocators || map_get(&probed, symbol->address + 1))
            continue;
        const char *bare_name = has_prefix ? symbol->name + strlen(found->prefix) : symbol->name;
        if (!is_harmless_export(found->kind, bare_name))
            want_probe(survey, found->kind, symbol, &unknown, 0);
    }
    map_free(&probed);
}

static bool is_named_like_cleanup(const char *name)
{
    static const char *const words[] = {"delete", "destroy", "done", "heap_free"};
    bool is_cxx_method = text_starts_with(name, "_ZN");
    for (size_t i = 0; i < COUNT_OF(words) && !is_cxx_method; i++)
        if (strstr(name, words[i]))
            return true;
    return false;
}

/* An internal cleanup function may end in a jump to the allocator's free, with a block that inlined code has
 * allocated unseen. A probe on that jump keeps such a free from being taken for the program's. */
static void want_handovers(struct survey *survey, const struct allocator_kind *kind)
{
    static const struct heap_function handover = {.role = HW_ROLE_HANDOVER, .arguments = ""};
    vec_each(symbol, &survey->symbols)
        if (survey_is_function(survey, symbol) && is_internal_symbol(kind, symbol) &&
            is_named_like_cleanup(symbol->name))
            want_probe(survey, kind, symbol, &handover, 0);
}

/* Whether the file's plain `malloc` belongs to this allocator. */
static bool owns_malloc(const struct survey *survey, const struct found_allocator *found)
{
    const struct elf_symbol *standard = survey_find(survey, "", "malloc");
    if (!standard)
        return false;
    if (is_own_library(survey, found->kind))
        return true;
    const struct elf_symbol *prefixed = *found->prefix ? survey_find(survey, found->prefix, "malloc") : NULL;
    if (prefixed && prefixed->address == standard->address)
        return true;
    /* A build that was given a prefix of its own is meant to live beside another malloc. */
    bool has_custom_prefix = !found->interface->prefix && *found->prefix;
    return found->kind->identity.defines_malloc && !has_custom_prefix;
}

static bool exports_internals(const struct survey *survey, const struct found_allocator *found)
{
    const char *name = found->kind->identity.private_function;
    const struct elf_symbol *symbol = name ? survey_find(survey, found->prefix, name) : NULL;
    return symbol && symbol->is_exported;
}

static void note_query_function(const struct survey *survey, const struct found_allocator *found)
{
    const char *name = found->kind->identity.query_function;
    if (!name)
        return;
    const struct elf_symbol *symbol = survey_find(survey, found->prefix, name);
    if (!symbol)
        symbol = survey_find(survey, "", name);
    if (survey_is_function(survey, symbol))
        survey->binary->query_functions[allocator_kind_number(found->kind)] = symbol->address;
}

static void add_allocator(struct survey *survey, const struct found_allocator *found, bool has_standard_names)
{
    const struct allocator_kind *kind = found->kind;
    struct binary *binary = survey->binary;
    size_t first_wanted = survey->wanted.count;
    binary->allocator_set |= 1U << allocator_kind_number(kind);
    note_query_function(survey, found);
    want_functions(survey, kind, found->prefix, found->interface->functions);
    if (has_standard_names)
        want_standard_functions(survey, kind);
    mark_allocator_code(survey, kind, first_wanted);
    if (is_inlined(survey, found)) {
        survey->wanted.count = first_wanted;
        binary->hidden_allocator = kind;
        return;
    }
    if (is_own_library(survey, kind))
        binary->flags |= MODULE_ALLOCATOR;
    /* A device's pool is nothing that a `malloc` or a `free` could be bound to. */
    if (!binary->allocator && !kind->device_pool)
        binary->allocator = kind;
    if (kind->identity.harmless_exports) {
        if (!exports_internals(survey, found))
            want_unknown_exports(survey, found);
        want_handovers(survey, kind);
    }
}

/* What the search through the list of allocators has found so far. */
struct search_result {
    bool has_any;
    bool has_libc_allocator;
    bool is_malloc_claimed;
};

static void search_for_kind(struct survey *survey, const struct allocator_kind *kind,
                            struct search_result *result)
{
    const struct allocator_identity *identity = &kind->identity;
    if (identity->is_libc && (!survey->is_libc || result->has_libc_allocator))
        return;
    /* Inlining may have left too few of its functions to make an interface. */
    if (identity->inlining_symbol && survey_find(survey, "", identity->inlining_symbol))
        survey->binary->allocator_set |= 1U << allocator_kind_number(kind);
    for (size_t i = 0; i < COUNT_OF(identity->interfaces); i++) {
        struct found_allocator found = {.kind = kind, .interface = &identity->interfaces[i]};
        if (!find_interface(survey, &found))
            continue;
        /* With no prefix, such an interface includes `malloc`. If that is another allocator's, then that one
         * only imitates the interface. */
        bool is_imitation = !found.interface->prefix && !*found.prefix && result->is_malloc_claimed;
        if (is_imitation)
            continue;
        bool has_standard_names = !result->is_malloc_claimed && owns_malloc(survey, &found);
        add_allocator(survey, &found, has_standard_names);
        result->has_any |= !kind->device_pool;
        result->has_libc_allocator |= identity->is_libc;
        result->is_malloc_claimed |= has_standard_names;
    }
}

/* Looks through one stretch of constants. The search always goes on, since a file may have several. */
static bool find_message(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    struct binary *binary = context;
    (void)address;
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const char *message = (*kind)->identity.message;
        if (!message || !memmem(bytes, size, message, strlen(message)))
            continue;
        binary->allocator_set |= 1U << allocator_kind_number(*kind);
        if (!binary->hidden_allocator)
            binary->hidden_allocator = *kind;
    }
    return true;
}

/* Whether the file exports a `malloc` that does work of its own. */
static bool exports_real_malloc(const struct survey *survey)
{
    const struct elf_symbol *symbol = survey_find(survey, "", "malloc");
    /* The loader's malloc serves only until libc is ready. */
    if (!symbol || !symbol->is_global || survey->binary->flags & MODULE_LOADER)
        return false;
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if (survey_has_soname(survey, (*kind)->identity.proxy_library))
            return false;
    return true;
}

static bool has_unfollowed_allocator(const struct survey *survey)
{
    vec_each(symbol, &survey->symbols)
        if (symbol->is_function && name_is_of_unfollowed_allocator(symbol->name))
            return true;
    return false;
}

void survey_allocators(struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_file *file = binary->file;
    struct search_result result = {0};
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        search_for_kind(survey, *kind, &result);

    bool may_have_stripped_copy = !file->has_symbol_table && !(binary->flags & MODULE_RUNTIME);
    if (!result.has_any && may_have_stripped_copy)
        elf_file_scan(file, file->constants, MIN(file->constants_size, MAX_CONSTANTS_SEARCHED), find_message,
                      binary);
    const struct allocator_kind *hidden = binary->hidden_allocator;
    if (hidden && hidden->identity.is_part_of_python && binary->flags & MODULE_INTERPRETER)
        binary->hidden_allocator = NULL;
    bool is_malloc_explained = result.is_malloc_claimed || binary->hidden_allocator;
    binary->has_unknown_malloc =
        (!is_malloc_explained && exports_real_malloc(survey)) || has_unfollowed_allocator(survey);
}
