#include "examine/aborts/exception.h"

#include "base/text.h"
#include "examine/aborts/texts.h"
#include "examine/replica/replica.h"
#include "exceptions.h"
#include "target/live.h"

#define WORD_SIZE sizeof(uint64_t)

/* A std::type_info has its virtual table and its name. What follows depends on the class's bases:
 *
 *     one       | the base's type_info |
 *     several   | flags, count | type_info, offset and flags | type_info, offset and flags | ...
 */
#define TYPE_NAME_AT 8
#define SINGLE_BASE_AT 16
#define BASE_COUNT_AT 20
#define BASES_AT 24
#define BASE_SIZE 16
#define BASE_IS_VIRTUAL 1
#define BASE_OFFSET_SHIFT 8
#define MAX_TYPES_VISITED 64
/* In std::exception's virtual table, what() follows the two destructors. */
#define WHAT_AT (2 * WORD_SIZE)

struct search {
    struct image *image;
    struct target *memory;
    struct replica *replica; /* or NULL */
};

/* GCC marks the name of a type that is local to its file with a star. */
static char *read_type_name(const struct search *search, uint64_t type)
{
    uint64_t address = target_word(search->memory, type + TYPE_NAME_AT);
    char *name = abort_text_at(search->image, search->memory, address);
    if (name && name[0] == '*')
        memmove(name, name + 1, strlen(name));
    return name;
}

static bool type_name_has(const struct search *search, uint64_t type, const char *pattern)
{
    char *name = read_type_name(search, type);
    bool is_match = name && text_matches(name, pattern);
    free(name);
    return is_match;
}

/* A part of the thrown object that has one of its classes. */
struct subobject {
    uint64_t type, address;
};

typedef VEC(struct subobject) subobject_vec;

static void append_bases(const struct search *search, struct subobject derived, subobject_vec *all)
{
    struct target *memory = search->memory;
    /* A type_info is an object too, and its own type tells how its bases are listed. */
    uint64_t kind = target_word(memory, target_word(memory, derived.type) - WORD_SIZE);
    if (type_name_has(search, kind, "__si_class_type_info")) {
        vec_push(all,
                 (struct subobject){target_word(memory, derived.type + SINGLE_BASE_AT), derived.address});
        return;
    }
    if (!type_name_has(search, kind, "__vmi_class_type_info"))
        return;
    uint32_t count = target_u32(memory, derived.type + BASE_COUNT_AT);
    for (uint64_t i = 0; i < MIN(count, MAX_TYPES_VISITED); i++) {
        uint64_t base = derived.type + BASES_AT + i * BASE_SIZE;
        int64_t offset_and_flags = (int64_t)target_word(memory, base + WORD_SIZE);
        uint64_t offset = (uint64_t)(offset_and_flags >> BASE_OFFSET_SHIFT);
        /* For a virtual base, that is the place in the virtual table which has the offset. */
        if (offset_and_flags & BASE_IS_VIRTUAL)
            offset = target_word(memory, target_word(memory, derived.address) + offset);
        vec_push(all, (struct subobject){target_word(memory, base), derived.address + offset});
    }
}

/* Returns the address of the object's std::exception, or 0 if it is not derived from that. */
static uint64_t find_standard_base(const struct search *search, struct subobject whole)
{
    subobject_vec all = {0};
    uint64_t found = 0;
    vec_push(&all, whole);
    for (size_t i = 0; i < MIN(all.count, MAX_TYPES_VISITED) && !found; i++) {
        if (type_name_has(search, all.items[i].type, "^St9exception$"))
            found = all.items[i].address;
        else
            append_bases(search, all.items[i], &all);
    }
    vec_free(&all);
    return found;
}

/* what() may build its text, which then exists only in the replica. So the replica copies it out. */
static char *call_what(const struct search *search, uint64_t exception)
{
    uint64_t what = target_word(search->memory, target_word(search->memory, exception) + WHAT_AT);
    uint64_t address;
    if (!replica_call(search->replica, what, (uint64_t[REPLICA_ARGUMENTS]){exception}, &address))
        return NULL;
    uint64_t copy_string = image_variable(search->image, VARIABLE_COPY_STRING);
    char *text = replica_scratch(search->replica);
    uint64_t arguments[REPLICA_ARGUMENTS] = {replica_address_of(search->replica, text), address, 0,
                                             LONGEST_ABORT_TEXT};
    uint64_t unused;
    if (!copy_string || !replica_call(search->replica, copy_string, arguments, &unused))
        return abort_text_at(search->image, search->memory, address);
    text[LONGEST_ABORT_TEXT] = '\0';
    return must_copy(text_trim(text));
}

/* A `const char *` and libstdc++'s std::string both start with a pointer to their text. */
static bool is_string_type(const char *mangled)
{
    return strcmp(mangled, "PKc") == 0 || text_starts_with(mangled, "NSt7__cxx1112basic_stringIc");
}

/* The standard exceptions, and most others, keep a pointer to their text in an early member. */
static char *guess_text(const struct search *search, uint64_t object)
{
    /* Behind a small object lies other memory, so only a class with virtual functions is searched, and only
     * as far as its members look like pointers. */
    if (!image_module_at(search->image, target_word(search->memory, object)))
        return NULL;
    for (uint64_t i = 1; i < HW_EXCEPTION_MEMBERS; i++) {
        uint64_t member = target_word(search->memory, object + i * WORD_SIZE);
        if (member < HW_PAGE)
            break;
        char *text = abort_text_at(search->image, search->memory, member);
        if (text)
            return text;
    }
    return NULL;
}

static bool is_alive(const struct search *search, uint64_t header)
{
    uint64_t count_at = header - hw_references_before(target_word(search->memory, header));
    return hw_is_live_count(target_u32(search->memory, count_at));
}

/* Returns false unless an exception whose type can be read has its unwind header there. */
static bool read_exception(const struct search *search, uint64_t header, struct thrown_exception *found)
{
    uint64_t class = target_word(search->memory, header);
    if (!hw_is_exception_class(class))
        return false;
    if (class & HW_DEPENDENT_EXCEPTION)
        header = target_word(search->memory, header - hw_primary_before(class)) - HW_EXCEPTION_OBJECT_AT;
    if (!found->is_certain && !is_alive(search, header))
        return false;
    struct subobject object = {.type = target_word(search->memory, header - HW_EXCEPTION_TYPE_BEFORE),
                               .address = header + HW_EXCEPTION_OBJECT_AT};
    found->mangled_type = read_type_name(search, object.type);
    if (!found->mangled_type)
        return false;
    found->block = header - HW_EXCEPTION_BLOCK_BEFORE;
    uint64_t standard_base = search->replica ? find_standard_base(search, object) : 0;
    if (standard_base)
        found->text = call_what(search, standard_base);
    if (is_string_type(found->mangled_type)) {
        found->text =
            abort_text_at(search->image, search->memory, target_word(search->memory, object.address));
    } else if (!found->text) {
        found->text = guess_text(search, object.address);
        found->is_text_guessed = found->text != NULL;
    }
    return true;
}

/* `pointer` may lead to the unwind header, or to either runtime's own. */
static bool read_exception_near(const struct search *search, uint64_t pointer, struct thrown_exception *found)
{
    if (pointer < HW_PAGE || pointer % WORD_SIZE != 0)
        return false;
    return read_exception(search, pointer, found) ||
           read_exception(search, pointer + HW_GNU_HEADER_BEFORE, found) ||
           read_exception(search, pointer + HW_LLVM_HEADER_BEFORE, found);
}

/* A process may have several C++ runtimes, and the one on the stack is the one that knows. */
static uint64_t find_globals_function(const struct image *image, const frame_vec *frames)
{
    vec_each(frame, frames) {
        uint64_t function = frame->file ? frame->file->binary->variables[VARIABLE_GET_EXCEPTIONS] : 0;
        if (function)
            return frame->ip - frame->offset + function;
    }
    return image_variable(image, VARIABLE_GET_EXCEPTIONS);
}

/* The first word of a thread's globals points at the innermost exception that it is handling. */
static void ask_runtime(struct search *search, struct target *whole, uint64_t get_globals,
                        uint64_t thread_pointer, struct thrown_exception *found)
{
    search->replica = replica_open(whole, search->image, thread_pointer);
    uint64_t globals;
    if (replica_call(search->replica, get_globals, (uint64_t[REPLICA_ARGUMENTS]){0}, &globals)) {
        found->is_certain = true;
        read_exception_near(search, target_word(search->memory, globals), found);
    }
    replica_close(search->replica);
    search->replica = NULL;
}

struct thrown_exception exception_find(struct examined_process *process, struct target *memory,
                                       const frame_vec *frames, uint64_t thread_pointer, const u64_vec *words)
{
    struct search search = {.image = &process->image, .memory = memory};
    struct thrown_exception found = {0};
    uint64_t get_globals = find_globals_function(&process->image, frames);
    bool can_ask = get_globals && memory->is_whole;
    bool is_core = memory->backend->read_pages != NULL;
    if (can_ask && is_core) {
        ask_runtime(&search, memory, get_globals, thread_pointer, &found);
    } else if (can_ask && memory->tid) {
        struct target live = live_target(memory->pid, memory->tid, NULL);
        if (live_target_open(&live))
            ask_runtime(&search, &live, get_globals, thread_pointer, &found);
        live_target_close(&live);
    }
    if (found.is_certain)
        return found;
    vec_each(word, words)
        if (read_exception_near(&search, *word, &found))
            break;
    return found;
}

void exception_free(struct thrown_exception *exception)
{
    free(exception->mangled_type);
    free(exception->text);
}
