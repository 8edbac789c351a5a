#include "binary/binary_open.h"

#include <stdio.h>
#include <string.h>

#include "allocators/unfollowed.h"
#include "base/text.h"
#include "binary/allocator_survey.h"
#include "binary/lock_libraries.h"
#include "binary/sites.h"
#include "binary/size_class_users.h"
#include "binary/spare_survey.h"
#include "model/catalog.h"

/* Mangled names. */
#define OPERATOR_NEW "_Znwm"
#define OPERATOR_NEW_ARRAY "_Znam"
#define GET_NEW_HANDLER "_ZSt15get_new_handlerv"

#define PYTHON_LOOP "_PyEval_EvalFrameDefault"
/* A smaller one only jumps to a function for each opcode. */
#define LEAST_WHOLE_PYTHON_LOOP 8192

static bool defines(const struct survey *survey, const char *name)
{
    return survey_find(survey, "", name);
}

/* Millions of C++ names go by, of which only the operators, allocators' internals and a few others matter. */
static bool may_matter(const char *name)
{
    if (!text_starts_with(name, "_Z") || name_is_allocators_internal(name) ||
        name_is_of_unfollowed_allocator(name) || name_is_of_device_pool(name) || lock_library_roles(name))
        return true;
    bool may_be_new_or_delete = name[2] == 'n' || name[2] == 'd';
    if (may_be_new_or_delete)
        return true;
    if (text_ends_with(name, "_S_empty_rep_storageE") || text_ends_with(name, "__call_onceERVmPvPFvS2_E"))
        return true;
    return text_starts_with(name, "_ZSt9terminatev") || text_starts_with(name, GET_NEW_HANDLER) ||
           text_starts_with(name, "_ZN9__gnu_cxx27__verbose_terminate");
}

static void keep_symbol(void *context, const struct elf_symbol *symbol)
{
    struct survey *survey = context;
    if (!symbol->is_defined) {
        survey->imports_new |= text_starts_with(symbol->name, OPERATOR_NEW) ||
                               text_starts_with(symbol->name, OPERATOR_NEW_ARRAY);
        size_class_users_note_import(survey->binary, symbol->name);
    } else if (may_matter(symbol->name)) {
        survey_add(survey, symbol);
    }
}

/* Which of enum module_flag the file's names alone show. */
static uint32_t module_flags_of(const struct survey *survey)
{
    const struct elf_file *file = survey->binary->file;
    bool is_library = !file->is_program;
    bool has_libstdcxx = defines(survey, "_ZN9__gnu_cxx27__verbose_terminate_handlerEv") ||
                         defines(survey, "_ZNSs4_Rep20_S_empty_rep_storageE");
    bool is_cxx_runtime = survey_has_soname(survey, "libstdc++") || survey_has_soname(survey, "libc++") ||
                          survey_has_soname(survey, "libgcc_s");
    /* LLVM's OpenMP has GNU's functions too. */
    bool is_llvm_openmp = defines(survey, "__kmpc_fork_call");
    const struct {
        uint32_t flag;
        bool holds;
    } facts[] = {
        {MODULE_PROGRAM, file->is_program},
        {MODULE_HAS_BUILD_ID, file->has_build_id},
        {MODULE_LIBC, is_library && survey->is_libc},
        {MODULE_LOADER, is_library && !survey->is_libc && defines(survey, "_dl_debug_state")},
        {MODULE_CXX_RUNTIME, is_cxx_runtime},
        {MODULE_HAS_LIBSTDCXX, has_libstdcxx},
        {MODULE_CUDA_DRIVER, survey_has_soname(survey, "libcuda.so")},
        {MODULE_INTERPRETER, defines(survey, PYTHON_LOOP)},
        {MODULE_LLVM_OPENMP, is_llvm_openmp},
        {MODULE_GNU_OPENMP, !is_llvm_openmp && defines(survey, "GOMP_parallel")},
    };
    uint32_t flags = 0;
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        if (facts[i].holds)
            flags |= facts[i].flag;
    return flags;
}

/* Returns 0 if the file does not define it. */
static uint64_t address_of(const struct survey *survey, const char *name)
{
    const struct elf_symbol *symbol = survey_find(survey, "", name);
    return symbol ? symbol->address : 0;
}

static void classify(struct survey *survey)
{
    struct binary *binary = survey->binary;
    binary->variables[VARIABLE_ABORT_MESSAGE] = address_of(survey, "__abort_msg");
    binary->variables[VARIABLE_GET_EXCEPTIONS] = address_of(survey, "__cxa_get_globals");
    binary->variables[VARIABLE_COPY_STRING] = address_of(survey, "memccpy");

    /* Before glibc 2.34, threads and dlopen had libraries of their own. */
    survey->is_libc = defines(survey, "__libc_start_main") || survey_has_soname(survey, "libpthread.so") ||
                      survey_has_soname(survey, "libdl.so");
    binary->has_libc = survey->is_libc;
    binary->is_musl = defines(survey, "__dls3") || defines(survey, "__init_ssp");
    binary->flags |= module_flags_of(survey);

    bool is_stripped_cxx = binary->file->has_exception_tables && !binary->file->has_symbol_table;
    binary->may_hide_new = is_stripped_cxx && !survey->imports_new && !(binary->flags & MODULE_RUNTIME);
}

/* 0 for anything but Python 3.9 and later. */
static uint32_t python_minor_of(const struct survey *survey)
{
    /* From 3.11 this holds PY_VERSION_HEX, whose top two bytes are the major and the minor version. */
    const struct elf_symbol *symbol = survey_find(survey, "", "Py_Version");
    uint32_t version = 0;
    if (symbol && elf_file_read(survey->binary->file, symbol->address, &version, sizeof(version))) {
        uint8_t major = (uint8_t)(version >> 24), minor = (uint8_t)(version >> 16);
        return major == 3 ? minor : 0;
    }
    /* Earlier versions are known by a function that each of them added. */
    if (defines(survey, "PyIter_Send"))
        return 10;
    if (defines(survey, "PyInterpreterState_Get"))
        return 9;
    return 0;
}

static void identify_python(const struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_symbol *loop = survey_find(survey, "", PYTHON_LOOP);
    if (!survey_is_function(survey, loop))
        return;
    binary->is_free_threaded = defines(survey, "_Py_MergeZeroLocalRefcount");
    binary->python_minor = python_minor_of(survey);
    /* The compiler may have put nearly all of the loop into its cold part, as in Debian's 3.14. */
    struct function cold = function_cold_part(binary, function_of_symbol(loop));
    binary->has_tail_call_loop = loop->size + cold.size < LEAST_WHOLE_PYTHON_LOOP;
    /* With a symbol table, the loop's cold part has a name that landmarks.c matches. */
    if (!binary->file->has_symbol_table)
        binary_mark_function(binary, cold, FRAME_EVAL);
}

static bool is_wanted(const wanted_vec *wanted, uint64_t address)
{
    vec_each(probe, wanted)
        if (probe->function.address == address)
            return true;
    return false;
}

/* Whether an operator new or delete is the program's own, and neither a runtime's nor an allocator's. */
static bool is_own_operator(const struct survey *survey, const struct elf_symbol *symbol)
{
    struct binary *binary = survey->binary;
    if (binary->flags & MODULE_RUNTIME || is_wanted(&survey->wanted, symbol->address))
        return false;
    /* A C++ runtime that is linked in has this function, and its plain operator new calls it. */
    const struct elf_symbol *get_handler = survey_find(survey, "", GET_NEW_HANDLER);
    if (!get_handler)
        return true;
    bool is_plain_new = symbol == survey_find(survey, "", OPERATOR_NEW);
    return is_plain_new && !function_calls(binary, function_of_symbol(symbol), get_handler->address);
}

/* For a function that has a name of the standard heap API. It may have several, such as free and delete. */
static void note_api_function(const struct survey *survey, const struct elf_symbol *symbol,
                              struct api_use use)
{
    struct binary *binary = survey->binary;
    struct callee *callee = binary_add_callee(binary, symbol->address);
    if (callee->is_named) {
        if (callee->use.api != use.api)
            use.api = API_UNKNOWN;
        use.is_sized &= callee->use.is_sized;
    }
    callee->use = use;
    callee->is_named = true;

    bool is_operator = symbol->name[0] == '_';
    if (!is_operator)
        return;
    binary_mark_function(binary, function_of_symbol(symbol), FRAME_NEW);
    if (is_own_operator(survey, symbol))
        binary->flags |= MODULE_REPLACES_NEW;
}

/* Whether a function of libc's locks and semaphores can wait with no time limit. */
static bool is_blocking(const char *name)
{
    static const char *const exceptions[] = {"try", "unlock", "timed", "clock"};
    for (size_t i = 0; i < COUNT_OF(exceptions); i++)
        if (strstr(name, exceptions[i]))
            return false;
    return text_ends_with(name, "wait") || text_ends_with(name, "lock");
}

/* Whether the landmark's role must still show once it has jumped to another function. */
static bool must_mark_tail_calls(const struct binary *binary, const struct elf_symbol *symbol, uint32_t roles)
{
    if (roles & (FRAME_SEMAPHORE | FRAME_RWLOCK | FRAME_MUTEX) && is_blocking(symbol->name))
        return true;
    /* From Python 3.13 on, Py_FinalizeEx only jumps to a function that a stripped file has no name for. */
    if (roles & FRAME_FINALIZE)
        return true;
    return roles & FRAME_KEEPS_FOR_EVER && binary->flags & MODULE_ALLOCATOR;
}

/* A function may jump to a slow path that has no name. This marks where a frame can stand in that. */
static void mark_slow_paths(struct binary *binary, struct function function, uint32_t roles)
{
    instruction_vec reached = function_reach(binary, function);
    vec_each(instruction, &reached) {
        bool can_hold_frame = instruction->flow == FLOW_CALL || instruction->is_syscall;
        if (can_hold_frame && !function_contains(function, instruction->address))
            binary_mark(binary, instruction->address, instruction->next, roles);
    }
    vec_free(&reached);
}

static void note_landmark(struct survey *survey, const struct elf_symbol *symbol,
                          const struct landmark *landmark)
{
    struct binary *binary = survey->binary;
    struct function function = function_of_symbol(symbol);
    binary_mark_function(binary, function, landmark->frame_roles);
    if (must_mark_tail_calls(binary, symbol, landmark->frame_roles))
        mark_slow_paths(binary, function, landmark->frame_roles);

    /* A name with a dot is a piece that the compiler split off, and no entry. */
    if (landmark->probe_role == NO_PROBE || strchr(symbol->name, '.'))
        return;
    vec_push(&survey->wanted, (struct wanted_probe){.function = function,
                                                    .role = landmark->probe_role,
                                                    .site_flags = landmark->site_flags,
                                                    .arguments = landmark->arguments});
}

static void note_function(struct survey *survey, const struct elf_symbol *symbol)
{
    struct binary *binary = survey->binary;
    struct api_use use = api_of_name(symbol->name);
    if (use.api)
        note_api_function(survey, symbol, use);
    bool is_static_program = survey->is_libc && binary->file->is_program;
    if (is_static_program && name_is_libc_internal(symbol->name))
        binary_mark_function(binary, function_of_symbol(symbol), FRAME_LIBC);
    uint32_t lock_roles = lock_library_roles(symbol->name);
    if (lock_roles)
        binary_mark_function(binary, function_of_symbol(symbol), lock_roles);
    const struct landmark *landmark = landmark_find(symbol->name);
    if (landmark && (landmark->scope == IN_ANY_FILE || survey->is_libc))
        note_landmark(survey, symbol, landmark);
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
    survey_spare_bytes(&survey);
    vec_each(symbol, &survey.symbols)
        if (survey_is_function(&survey, symbol))
            note_function(&survey, symbol);
    binary_place_probes(binary, &survey.wanted, policy);
    /* The tracer needs the slot of __free_hook, which is found on the way. */
    if (binary->allocator && binary->allocator->traits.has_malloc_hooks)
        binary_read_slots(binary);
    binary_sort_marks(binary);
    elf_end(elf);
    survey_free(&survey);
    return binary;
}
