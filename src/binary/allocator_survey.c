#include "binary/allocator_survey.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "arch/code.h"
#include "base/text.h"

#define MAX_CONSTANTS_SEARCHED (32 << 20)
#define MAX_UNKNOWN_EXPORTS 256

/* An allocator written in C may have been compiled as C++. */
static const char *plain_name(const char *name)
{
    if (text_starts_with(name, "_Z"))
        for (name += name[2] == 'L' ? 3 : 2; isdigit((unsigned char)*name);)
            name++;
    return name;
}

static bool is_internal(const struct allocator_kind *kind, const char *name, const char *plain)
{
    for (size_t i = 0; i < COUNT_OF(kind->internals) && kind->internals[i]; i++)
        if (text_starts_with(name, kind->internals[i]) || text_starts_with(plain, kind->internals[i]))
            return true;
    return false;
}

bool name_is_allocators_internal(const char *name)
{
    const char *plain = plain_name(name);
    for (const struct allocator_kind *kind = allocator_kinds; kind->name; kind++)
        if (is_internal(kind, name, plain))
            return true;
    return false;
}

static void want(struct survey *survey, const struct allocator_kind *kind, const struct elf_symbol *symbol,
                 const struct heap_function *function, uint8_t first_argument)
{
    bool is_heap_call = function->role <= HW_ROLE_FREE;
    vec_push(&survey->wanted, (struct wanted_probe){
                                  .function = {symbol->address, symbol->size},
                                  .name = symbol->name,
                                  .role = function->role,
                                  .arguments = function->arguments,
                                  .first_argument = first_argument,
                                  .site_flags = is_heap_call ? function->site_flags | kind->site_flags : 0,
                                  .may_throw = function->may_throw,
                                  .effect = function->effect,
                                  .allocator = kind,
                              });
}

static void want_functions(struct survey *survey, const struct allocator_kind *kind, const char *prefix,
                           const struct heap_function *functions)
{
    static const char *const forms[] = {"", "heap_", "theap_"};
    for (const struct heap_function *function = functions; function->name; function++) {
        for (size_t form = 0; form < (function->has_heap_twin ? COUNT_OF(forms) : 1); form++) {
            char start[2 * MAX_NAME];
            snprintf(start, sizeof(start), "%s%s", prefix, forms[form]);
            const struct elf_symbol *symbol = survey_find(survey, start, function->name);
            if (survey_is_function(survey, symbol))
                want(survey, kind, symbol, function, form > 0);
        }
    }
}

static bool has_proof(const struct survey *survey, const struct allocator_kind *kind, const char *prefix)
{
    if (kind->proof)
        return survey_find(survey, prefix, kind->proof);
    for (const struct heap_function *function = kind->functions; function->name; function++)
        if (function->role == HW_ROLE_ALLOC && survey_find(survey, prefix, function->name))
            return true;
    return false;
}

/* Returns false if the file does not have this allocator. */
static bool find_prefix(const struct survey *survey, const struct allocator_kind *kind, char prefix[MAX_NAME])
{
    if (kind->prefix) {
        snprintf(prefix, MAX_NAME, "%s", kind->prefix);
        /* Other allocators imitate libc's names. */
        return (!allocator_is_libc(kind) || survey->is_libc) &&
               survey_find(survey, prefix, kind->signature) && has_proof(survey, kind, prefix);
    }
    vec_each(symbol, &survey->symbols) {
        if (!symbol->is_function || !text_ends_with(symbol->name, kind->signature))
            continue;
        snprintf(prefix, MAX_NAME, "%.*s", (int)(strlen(symbol->name) - strlen(kind->signature)),
                 symbol->name);
        if (has_proof(survey, kind, prefix))
            return true;
    }
    return false;
}

static void mark_own_code(struct survey *survey, const struct allocator_kind *kind, size_t first_wanted)
{
    vec_each(symbol, &survey->symbols)
        if (symbol->is_function && is_internal(kind, symbol->name, plain_name(symbol->name)))
            binary_mark(survey->binary, symbol->address, symbol->address + symbol->size, FRAME_ALLOCATOR);
    /* A crash inside CUDA is not a broken heap. */
    for (size_t i = first_wanted; i < survey->wanted.count && !(kind->site_flags & HW_SITE_CUDA); i++) {
        struct function function = survey->wanted.items[i].function;
        binary_mark(survey->binary, function.address, function.address + function.size, FRAME_ALLOCATOR);
    }
}

struct caller_search {
    const struct binary *binary;
    uint64_t callee;
    bool has_outsider;
};

static bool find_outside_caller(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    struct caller_search *search = context;
    u64_vec after = {0};
    code_find_transfers(bytes, size, address, search->callee, true, &after);
    vec_each(end, &after)
        search->has_outsider |= !(binary_roles_at(search->binary, *end - 1) & FRAME_ALLOCATOR);
    vec_free(&after);
    return !search->has_outsider;
}

/* Then some blocks come and go with no call that a probe could see. CPython builds its mimalloc so. */
static bool is_inlined(const struct survey *survey, const struct allocator_kind *kind)
{
    const struct elf_symbol *slow_path = kind->slow_path ? survey_find(survey, "", kind->slow_path) : NULL;
    struct binary *binary = survey->binary;
    if (!slow_path || survey_has_soname(survey, kind->library))
        return false;
    struct caller_search search = {binary, slow_path->address, survey_find(survey, "", "_PyMem_MiMalloc")};
    binary_sort_marks(binary);
    vec_each(segment, &binary->file->segments)
        if (segment->is_code && !search.has_outsider)
            elf_file_scan(binary->file, segment->address, segment->size, find_outside_caller, &search);
    return search.has_outsider;
}

static void want_unknown_exports(struct survey *survey, const struct allocator_kind *kind, const char *prefix)
{
    static const struct heap_function unknown = {
        .role = HW_ROLE_UNSEEN, .arguments = "", .effect = UNSEEN_ANYTHING};
    bool is_whole_file = survey_has_soname(survey, kind->library);
    size_t limit = survey->wanted.count + MAX_UNKNOWN_EXPORTS;
    struct map known = {0};
    vec_each(probe, &survey->wanted)
        map_put(&known, probe->function.address + 1)->value = true;
    vec_each(symbol, &survey->symbols) {
        bool has_prefix = *prefix && text_starts_with(symbol->name, prefix);
        if (symbol->is_exported && (has_prefix || is_whole_file) && survey_is_function(survey, symbol) &&
            !map_get(&known, symbol->address + 1) && survey->wanted.count < limit &&
            !allocator_export_is_harmless(kind, symbol->name + (has_prefix ? strlen(prefix) : 0)))
            want(survey, kind, symbol, &unknown, 0);
    }
    map_free(&known);
}

/* Its other functions may end in a jump to its free, with a block that they made by inlined code. */
static void want_handovers(struct survey *survey, const struct allocator_kind *kind)
{
    vec_each(symbol, &survey->symbols)
        if (survey_is_function(survey, symbol) && is_internal(kind, symbol->name, plain_name(symbol->name)) &&
            (strstr(symbol->name, "delete") || strstr(symbol->name, "destroy") ||
             strstr(symbol->name, "done") || strstr(symbol->name, "heap_free")) &&
            !text_starts_with(symbol->name, "_ZN"))
            want(survey, kind, symbol, &(struct heap_function){.role = HW_ROLE_HANDOVER, .arguments = ""}, 0);
}

/* With the standard names only in a file where no earlier allocator has taken them. */
static bool replaces_malloc(const struct survey *survey, const struct allocator_kind *kind,
                            const char *prefix)
{
    const struct elf_symbol *standard = survey_find(survey, "", "malloc"),
                            *own = survey_find(survey, prefix, "malloc");
    return standard && (survey_has_soname(survey, kind->library) ||
                        (*prefix && own && own->address == standard->address) ||
                        (kind->defines_malloc && (kind->prefix || !*prefix)));
}

static void add_allocator(struct survey *survey, const struct allocator_kind *kind, const char *prefix,
                          bool is_standard)
{
    struct binary *binary = survey->binary;
    size_t first_wanted = survey->wanted.count;
    want_functions(survey, kind, prefix, kind->functions);
    if (is_standard)
        want_functions(survey, kind, "", standard_c_functions);
    if (is_standard && kind->library)
        want_functions(survey, kind, "", standard_cxx_functions);
    /* In a static program some of these names are libc's. */
    if (is_standard && kind->library && !survey->is_libc)
        want_functions(survey, kind, "", replacement_functions);
    mark_own_code(survey, kind, first_wanted);
    if (is_inlined(survey, kind)) {
        survey->wanted.count = first_wanted;
        binary->hidden_allocator = kind;
        return;
    }
    binary->flags |= survey_has_soname(survey, kind->library) ? MODULE_ALLOCATOR : 0;
    binary->allocator = binary->allocator ? binary->allocator : kind;
    if (kind->harmless) {
        want_unknown_exports(survey, kind, prefix);
        want_handovers(survey, kind);
    }
}

static bool find_message(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    struct binary *binary = context;
    (void)address;
    for (const struct allocator_kind *kind = allocator_kinds; kind->name; kind++)
        if (kind->message && memmem(bytes, size, kind->message, strlen(kind->message)))
            binary->hidden_allocator = kind;
    return !binary->hidden_allocator;
}

void survey_allocators(struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_file *file = binary->file;
    const struct heap_function *latest = NULL;
    bool has_standard = false;
    for (const struct allocator_kind *kind = allocator_kinds; kind->name; kind++) {
        char prefix[MAX_NAME];
        if (kind->functions == latest || !find_prefix(survey, kind, prefix))
            continue;
        bool is_standard = !has_standard && replaces_malloc(survey, kind, prefix);
        add_allocator(survey, kind, prefix, is_standard);
        has_standard |= is_standard;
        latest = kind->functions;
    }
    if (!latest && !file->has_symbol_table && !(binary->flags & MODULE_RUNTIME))
        elf_file_scan(file, file->constants, MIN(file->constants_size, MAX_CONSTANTS_SEARCHED), find_message,
                      binary);
    /* What the interpreter keeps there is told of with its other pools. */
    if (binary->flags & MODULE_INTERPRETER && binary->hidden_allocator &&
        !strcmp(binary->hidden_allocator->name, "mimalloc"))
        binary->hidden_allocator = NULL;
    const struct elf_symbol *own_malloc = survey_find(survey, "", "malloc");
    binary->has_unknown_malloc = !has_standard && !binary->hidden_allocator && own_malloc &&
                                 own_malloc->is_global && !(binary->flags & MODULE_LOADER) &&
                                 !survey_has_soname(survey, "libtbbmalloc_proxy");
}
