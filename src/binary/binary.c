#include "binary/binary.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "binary/sites.h"
#include "model/catalog.h"

#define MAX_NAME 128

/* What one pass over the symbols keeps. Names belong to the open Elf. */
struct survey {
    struct binary *binary;
    VEC(struct elf_symbol) symbols;
    struct map by_name; /* index + 1 */
    bool imports_new;
    bool is_libc;
};

/* Millions of C++ names go by, of which only allocators' internals and the odd global matter. */
static bool may_matter(const char *name)
{
    if (!text_starts_with(name, "_Z"))
        return true;
    for (const struct allocator_kind *kind = allocator_kinds; name[2] == 'N' && kind->name; kind++)
        if (kind->internals && text_starts_with(name, kind->internals))
            return true;
    return name[2] == 'n' || name[2] == 'd' || text_starts_with(name, "_ZSt9terminatev") ||
           text_starts_with(name, "_ZSt15get_new_handlerv") ||
           text_ends_with(name, "_S_empty_rep_storageE") ||
           text_starts_with(name, "_ZN9__gnu_cxx27__verbose_terminate");
}

static void keep_symbol(void *context, const struct elf_symbol *symbol)
{
    struct survey *survey = context;
    if (!symbol->is_defined) {
        survey->imports_new |=
            text_starts_with(symbol->name, "_Znwm") || text_starts_with(symbol->name, "_Znam");
    } else if (may_matter(symbol->name)) {
        struct map_entry *entry = map_put(&survey->by_name, hash_string(symbol->name) | 1);
        struct elf_symbol known =
            entry->value ? survey->symbols.items[entry->value - 1] : (struct elf_symbol){0};
        if (known.name && known.address == symbol->address)
            return;
        vec_push(&survey->symbols, *symbol);
        if (!known.name || (symbol->is_global && !known.is_global))
            entry->value = survey->symbols.count;
    }
}

static const struct elf_symbol *find(const struct survey *survey, const char *prefix, const char *name)
{
    char whole[MAX_NAME];
    snprintf(whole, sizeof(whole), "%s%s", prefix, name);
    uint64_t index = map_get(&survey->by_name, hash_string(whole) | 1);
    return index && !strcmp(survey->symbols.items[index - 1].name, whole) ? &survey->symbols.items[index - 1]
                                                                          : NULL;
}

static bool has_soname(const struct binary *binary, const char *start)
{
    return start && binary->file->soname && text_starts_with(binary->file->soname, start);
}

static bool is_function(const struct survey *survey, const struct elf_symbol *symbol)
{
    return symbol && symbol->is_function && symbol->size &&
           elf_file_is_code(survey->binary->file, symbol->address);
}

static void classify(struct survey *survey)
{
    static const char *const variables[VARIABLE_COUNT] = {"__abort_msg"};
    struct binary *binary = survey->binary;
    const struct elf_file *file = binary->file;
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        binary->variables[i] = find(survey, "", variables[i]) ? find(survey, "", variables[i])->address : 0;

    /* Before glibc 2.34, threads and dlopen had libraries of their own. */
    survey->is_libc = find(survey, "", "__libc_start_main") || has_soname(binary, "libpthread.so") ||
                      has_soname(binary, "libdl.so");
    binary->is_musl = find(survey, "", "__dls3") || find(survey, "", "__init_ssp");
    bool has_libstdcxx = find(survey, "", "_ZN9__gnu_cxx27__verbose_terminate_handlerEv") ||
                         find(survey, "", "_ZNSs4_Rep20_S_empty_rep_storageE");
    bool is_cxx_runtime =
        has_soname(binary, "libstdc++") || has_soname(binary, "libc++") || has_soname(binary, "libgcc_s");
    const struct {
        uint32_t flag;
        bool holds;
    } facts[] = {
        {MODULE_PROGRAM, file->is_program},
        {MODULE_HAS_BUILD_ID, file->has_build_id},
        {MODULE_LIBC, survey->is_libc && !file->is_program},
        {MODULE_LOADER, !survey->is_libc && !file->is_program && find(survey, "", "_dl_debug_state")},
        {MODULE_CXX_RUNTIME, is_cxx_runtime},
        {MODULE_HAS_LIBSTDCXX, has_libstdcxx},
        {MODULE_CUDA_DRIVER, has_soname(binary, "libcuda.so")},
        {MODULE_INTERPRETER, find(survey, "", "_PyEval_EvalFrameDefault")},
        {MODULE_LLVM_OPENMP, find(survey, "", "__kmpc_fork_call")},
        {MODULE_GNU_OPENMP, find(survey, "", "GOMP_parallel") && !find(survey, "", "__kmpc_fork_call")},
    };
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        binary->flags |= facts[i].holds ? facts[i].flag : 0;
    binary->may_hide_new = file->has_exception_tables && !file->has_symbol_table && !survey->imports_new &&
                           !(binary->flags & MODULE_RUNTIME);
}

/* The file has said its version only since 3.11. */
static void identify_python(const struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_symbol *loop = find(survey, "", "_PyEval_EvalFrameDefault"),
                            *version = find(survey, "", "Py_Version");
    uint32_t number = 0;
    if (!is_function(survey, loop) || find(survey, "", "_Py_MergeZeroLocalRefcount"))
        return;
    if (version && elf_file_read(binary->file, version->address, &number, sizeof(number)))
        binary->python_minor = number >> 24 == 3 ? number >> 16 & 0xff : 0;
    else
        binary->python_minor = find(survey, "", "PyIter_Send")              ? 10
                               : find(survey, "", "PyInterpreterState_Get") ? 9
                                                                            : 0;
    if (!binary->file->has_symbol_table) {
        struct function cold = function_cold_part(binary, (struct function){loop->address, loop->size});
        binary_mark(binary, cold.address, cold.address + cold.size, FRAME_EVAL);
    }
}

static void want_heap_functions(const struct survey *survey, const struct allocator_kind *kind,
                                const char *prefix, const struct heap_function *functions, wanted_vec *wanted)
{
    char twin_prefix[MAX_NAME];
    snprintf(twin_prefix, sizeof(twin_prefix), "%sheap_", prefix);
    for (const struct heap_function *function = functions; function->name; function++) {
        for (uint8_t is_twin = 0; is_twin <= function->has_heap_twin; is_twin++) {
            const struct elf_symbol *symbol = find(survey, is_twin ? twin_prefix : prefix, function->name);
            if (!is_function(survey, symbol))
                continue;
            vec_push(wanted, (struct wanted_probe){
                                 .function = {symbol->address, symbol->size},
                                 .role = function->role,
                                 .arguments = function->arguments,
                                 .first_argument = is_twin,
                                 .site_flags = function->site_flags | kind->site_flags,
                                 .may_throw = function->may_throw,
                                 .allocator = kind,
                             });
        }
    }
}

/* Returns false if the file does not have this allocator. */
static bool find_prefix(const struct survey *survey, const struct allocator_kind *kind, char prefix[MAX_NAME])
{
    if (kind->prefix) {
        snprintf(prefix, MAX_NAME, "%s", kind->prefix);
        /* Other allocators imitate libc's names. */
        return (kind->functions->name || survey->is_libc) && find(survey, prefix, kind->signature) &&
               find(survey, prefix, kind->proof);
    }
    vec_each(symbol, &survey->symbols) {
        if (!text_ends_with(symbol->name, kind->signature))
            continue;
        snprintf(prefix, MAX_NAME, "%.*s", (int)(strlen(symbol->name) - strlen(kind->signature)),
                 symbol->name);
        if (find(survey, prefix, kind->proof))
            return true;
    }
    return false;
}

static void mark_internals(const struct survey *survey, const struct allocator_kind *kind)
{
    vec_each(symbol, &survey->symbols)
        if (kind->internals && symbol->is_function && text_starts_with(symbol->name, kind->internals))
            binary_mark(survey->binary, symbol->address, symbol->address + symbol->size, FRAME_ALLOCATOR);
}

static void find_allocators(const struct survey *survey, wanted_vec *wanted)
{
    struct binary *binary = survey->binary;
    const struct allocator_kind *standard = NULL;
    for (const struct allocator_kind *kind = allocator_kinds; kind->name; kind++) {
        char prefix[MAX_NAME];
        if (!find_prefix(survey, kind, prefix))
            continue;
        bool is_whole_file = has_soname(binary, kind->library);
        binary->flags |= is_whole_file ? MODULE_ALLOCATOR : 0;
        binary->allocator = binary->allocator ? binary->allocator : kind;
        if (!standard && (is_whole_file || (kind->defines_malloc && (kind->prefix || !*prefix))))
            standard = kind;
        want_heap_functions(survey, kind, prefix, kind->functions, wanted);
        mark_internals(survey, kind);
    }
    const struct elf_symbol *own_malloc = find(survey, "", "malloc");
    if (standard && own_malloc) {
        want_heap_functions(survey, standard, "", standard_c_functions, wanted);
        if (standard->library)
            want_heap_functions(survey, standard, "", standard_cxx_functions, wanted);
    }
    binary->has_unknown_malloc = !binary->allocator && own_malloc && own_malloc->is_global &&
                                 !(binary->flags & MODULE_LOADER) &&
                                 !has_soname(binary, "libtbbmalloc_proxy");
}

static bool is_wanted(const wanted_vec *wanted, uint64_t address)
{
    vec_each(probe, wanted)
        if (probe->function.address == address)
            return true;
    return false;
}

/* The C++ runtime's own operator new is the one that asks for the new-handler. */
static void judge_operator_new(const struct survey *survey, const struct elf_symbol *symbol,
                               const wanted_vec *wanted)
{
    struct binary *binary = survey->binary;
    const struct elf_symbol *handler = find(survey, "", "_ZSt15get_new_handlerv"),
                            *plain = find(survey, "", "_Znwm");
    if (binary->flags & MODULE_RUNTIME || is_wanted(wanted, symbol->address))
        return;
    if (!handler ||
        (plain == symbol &&
         !function_calls(binary, (struct function){plain->address, plain->size}, handler->address)))
        binary->flags |= MODULE_REPLACES_NEW;
}

static void note_api_function(const struct survey *survey, const struct elf_symbol *symbol,
                              struct api_use use, const wanted_vec *wanted)
{
    struct callee *callee = binary_add_callee(survey->binary, symbol->address);
    if (callee->is_named && callee->use.api != use.api)
        use.api = API_UNKNOWN;
    use.is_sized &= !callee->is_named || callee->use.is_sized;
    callee->use = use;
    callee->is_named = true;
    if (symbol->name[0] == '_') {
        binary_mark(survey->binary, symbol->address, symbol->address + symbol->size, FRAME_NEW);
        judge_operator_new(survey, symbol, wanted);
    }
}

static void find_landmarks(const struct survey *survey, wanted_vec *wanted)
{
    struct binary *binary = survey->binary;
    vec_each(symbol, &survey->symbols) {
        if (!is_function(survey, symbol))
            continue;
        struct api_use use = api_of_name(symbol->name);
        if (use.api)
            note_api_function(survey, symbol, use, wanted);
        if (survey->is_libc && binary->file->is_program && name_is_libc_internal(symbol->name))
            binary_mark(binary, symbol->address, symbol->address + symbol->size, FRAME_LIBC);
        const struct landmark *landmark = landmark_find(symbol->name);
        if (!landmark || (landmark->scope == IN_LIBC && !survey->is_libc))
            continue;
        binary_mark(binary, symbol->address, symbol->address + symbol->size, landmark->frame_roles);
        /* A name with a dot is a piece that the compiler split off, not an entry. */
        if (landmark->probe_role != NO_PROBE && !strchr(symbol->name, '.'))
            vec_push(wanted, (struct wanted_probe){.function = {symbol->address, symbol->size},
                                                   .role = landmark->probe_role,
                                                   .arguments = landmark->arguments});
    }
}

static int by_start(const void *a, const void *b)
{
    return COMPARE(((const struct marked_range *)a)->start, ((const struct marked_range *)b)->start);
}

struct binary *binary_open(int fd, struct probe_policy policy, const char **problem)
{
    struct elf_file *file = elf_file_open(fd, problem);
    if (!file)
        return NULL;
    struct binary *binary = must_alloc(sizeof(*binary));
    binary->file = file;

    struct survey survey = {.binary = binary};
    wanted_vec wanted = {0};
    Elf *elf = elf_file_begin(file);
    elf_visit_symbols(elf, keep_symbol, &survey);
    classify(&survey);
    identify_python(&survey);
    find_allocators(&survey, &wanted);
    find_landmarks(&survey, &wanted);
    elf_end(elf);
    vec_free(&survey.symbols);
    map_free(&survey.by_name);

    binary_place_probes(binary, &wanted, policy);
    vec_free(&wanted);
    vec_sort(&binary->marks, by_start);
    return binary;
}

void binary_close(struct binary *binary)
{
    if (!binary)
        return;
    if (binary->unwind_tables)
        dwarf_cfi_end(binary->unwind_tables);
    elf_end(binary->unwind_elf);
    map_free_with_values(&binary->callees);
    vec_free(&binary->imports);
    vec_free(&binary->marks);
    vec_free(&binary->sites);
    elf_file_close(binary->file);
    free(binary);
}

void binary_mark(struct binary *binary, uint64_t start, uint64_t end, uint32_t roles)
{
    if (roles)
        vec_push(&binary->marks, (struct marked_range){start, end, roles});
}

/* Ranges overlap only as aliases do, or as a call lies inside its function. */
uint32_t binary_roles_at(const struct binary *binary, uint64_t address)
{
    enum {
        MAX_OVERLAP = 24
    };
    size_t low = vec_count_up_to(&binary->marks, start, address);
    uint32_t roles = 0;
    for (size_t i = low; i-- && low - i <= MAX_OVERLAP;)
        roles |= address < binary->marks.items[i].end ? binary->marks.items[i].roles : 0;
    return roles;
}

bool binary_decode(const struct binary *binary, uint64_t address, struct instruction *out)
{
    uint8_t bytes[MAX_INSTRUCTION_SIZE];
    size_t size = elf_file_is_code(binary->file, address)
                      ? elf_file_read(binary->file, address, bytes, sizeof(bytes))
                      : 0;
    return size && instruction_decode(bytes, size, address, out);
}
