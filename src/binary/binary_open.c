#include "binary/binary_open.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "binary/allocator_survey.h"
#include "binary/sites.h"
#include "model/catalog.h"

/* Millions of C++ names go by, of which only allocators' internals and the odd global matter. */
static bool may_matter(const char *name)
{
    if (!text_starts_with(name, "_Z") || name_is_allocators_internal(name))
        return true;
    return name[2] == 'n' || name[2] == 'd' || text_starts_with(name, "_ZSt9terminatev") ||
           text_starts_with(name, "_ZSt15get_new_handlerv") ||
           text_ends_with(name, "_S_empty_rep_storageE") ||
           text_ends_with(name, "__call_onceERVmPvPFvS2_E") ||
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

static void classify(struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_file *file = binary->file;
    const struct elf_symbol *abort_message = survey_find(survey, "", "__abort_msg");
    binary->variables[VARIABLE_ABORT_MESSAGE] = abort_message ? abort_message->address : 0;

    /* Before glibc 2.34, threads and dlopen had libraries of their own. */
    survey->is_libc = survey_find(survey, "", "__libc_start_main") ||
                      survey_has_soname(survey, "libpthread.so") || survey_has_soname(survey, "libdl.so");
    binary->has_libc = survey->is_libc;
    binary->is_musl = survey_find(survey, "", "__dls3") || survey_find(survey, "", "__init_ssp");
    bool has_libstdcxx = survey_find(survey, "", "_ZN9__gnu_cxx27__verbose_terminate_handlerEv") ||
                         survey_find(survey, "", "_ZNSs4_Rep20_S_empty_rep_storageE");
    bool is_cxx_runtime = survey_has_soname(survey, "libstdc++") || survey_has_soname(survey, "libc++") ||
                          survey_has_soname(survey, "libgcc_s");
    const struct {
        uint32_t flag;
        bool holds;
    } facts[] = {
        {MODULE_PROGRAM, file->is_program},
        {MODULE_HAS_BUILD_ID, file->has_build_id},
        {MODULE_LIBC, survey->is_libc && !file->is_program},
        {MODULE_LOADER, !survey->is_libc && !file->is_program && survey_find(survey, "", "_dl_debug_state")},
        {MODULE_CXX_RUNTIME, is_cxx_runtime},
        {MODULE_HAS_LIBSTDCXX, has_libstdcxx},
        {MODULE_CUDA_DRIVER, survey_has_soname(survey, "libcuda.so")},
        {MODULE_INTERPRETER, survey_find(survey, "", "_PyEval_EvalFrameDefault")},
        {MODULE_LLVM_OPENMP, survey_find(survey, "", "__kmpc_fork_call")},
        {MODULE_GNU_OPENMP,
         survey_find(survey, "", "GOMP_parallel") && !survey_find(survey, "", "__kmpc_fork_call")},
    };
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        binary->flags |= facts[i].holds ? facts[i].flag : 0;
    binary->may_hide_new = file->has_exception_tables && !file->has_symbol_table && !survey->imports_new &&
                           !(binary->flags & MODULE_RUNTIME);
}

#define LEAST_WHOLE_LOOP 8192

/* The file has said its version only since 3.11. */
static void identify_python(const struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_symbol *loop = survey_find(survey, "", "_PyEval_EvalFrameDefault"),
                            *version = survey_find(survey, "", "Py_Version");
    uint32_t number = 0;
    if (!survey_is_function(survey, loop))
        return;
    binary->is_free_threaded = survey_find(survey, "", "_Py_MergeZeroLocalRefcount");
    if (version && elf_file_read(binary->file, version->address, &number, sizeof(number)))
        binary->python_minor = number >> 24 == 3 ? number >> 16 & 0xff : 0;
    else
        binary->python_minor = survey_find(survey, "", "PyIter_Send")              ? 10
                               : survey_find(survey, "", "PyInterpreterState_Get") ? 9
                                                                                   : 0;
    binary->has_tail_call_loop = loop->size < LEAST_WHOLE_LOOP;
    if (!binary->file->has_symbol_table) {
        struct function cold = function_cold_part(binary, (struct function){loop->address, loop->size});
        binary_mark(binary, cold.address, cold.address + cold.size, FRAME_EVAL);
    }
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
    const struct elf_symbol *handler = survey_find(survey, "", "_ZSt15get_new_handlerv"),
                            *plain = survey_find(survey, "", "_Znwm");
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

static bool is_blocking(const char *name)
{
    return (text_ends_with(name, "wait") || text_ends_with(name, "lock")) && !strstr(name, "try") &&
           !strstr(name, "unlock") && !strstr(name, "timed") && !strstr(name, "clock");
}

/* A function may jump to a part of itself that has no name. */
static void mark_slow_paths(struct binary *binary, struct function function, uint32_t roles)
{
    instruction_vec reached = function_reach(binary, function);
    vec_each(instruction, &reached)
        if ((instruction->flow == FLOW_CALL || instruction->is_syscall) &&
            instruction->address - function.address >= function.size)
            binary_mark(binary, instruction->address, instruction->next, roles);
    vec_free(&reached);
}

static void find_landmarks(const struct survey *survey, wanted_vec *wanted)
{
    struct binary *binary = survey->binary;
    vec_each(symbol, &survey->symbols) {
        if (!survey_is_function(survey, symbol))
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
        if ((landmark->frame_roles & (FRAME_SEMAPHORE | FRAME_RWLOCK | FRAME_MUTEX) &&
             is_blocking(symbol->name)) ||
            (landmark->frame_roles & FRAME_KEEPS_FOR_EVER && binary->flags & MODULE_ALLOCATOR))
            mark_slow_paths(binary, (struct function){symbol->address, symbol->size}, landmark->frame_roles);
        /* A name with a dot is a piece that the compiler split off, not an entry. */
        if (landmark->probe_role != NO_PROBE && !strchr(symbol->name, '.'))
            vec_push(wanted, (struct wanted_probe){.function = {symbol->address, symbol->size},
                                                   .role = landmark->probe_role,
                                                   .site_flags = landmark->probe_role >= HW_ROLE_POOL_ALLOC
                                                                     ? HW_SITE_MAPPING
                                                                     : 0,
                                                   .arguments = landmark->arguments});
    }
}

struct binary *binary_open(int fd, struct probe_policy policy, const char **problem)
{
    struct elf_file *file = elf_file_open(fd, problem);
    if (!file)
        return NULL;
    struct binary *binary = must_alloc(sizeof(*binary));
    binary->file = file;

    struct survey survey = {.binary = binary, .policy = policy};
    Elf *elf = elf_file_begin(file);
    elf_visit_symbols(elf, keep_symbol, &survey);
    classify(&survey);
    identify_python(&survey);
    survey_allocators(&survey);
    find_landmarks(&survey, &survey.wanted);
    binary_place_probes(binary, &survey.wanted, policy);
    if (binary->allocator && binary->allocator->site_flags & HW_SITE_GLIBC_CHUNKS)
        binary_read_slots(binary);
    binary_sort_marks(binary);
    elf_end(elf);
    vec_free(&survey.wanted);
    vec_free(&survey.symbols);
    map_free(&survey.by_name);
    return binary;
}
