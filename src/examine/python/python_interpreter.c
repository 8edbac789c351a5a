#include "examine/python/python_interpreter.h"

#include "examine/python/python_references.h"

#define WORD_SIZE sizeof(uint64_t)
#define MAX_THREADS 65536
/* All that we seek lies within 8 KiB in the versions so far. The whole is shorter than this only in 3.9. */
#define BYTES_SEARCHED 16384
#define BYTES_SEARCHED_IN_3_9 4096

/* Offsets in a thread state. The newest is first in their list. */
#define STATE_PREVIOUS 0
#define STATE_NEXT 8
#define STATE_INTERPRETER 16

/* The collector's links: the next and the previous member's, with flags in their low bits. */
#define LINKS_SIZE 16
#define LINK_FLAGS 3ULL

uint64_t python_interpreter_of(struct python_reader *reader, uint64_t state)
{
    return state ? python_word(reader, state + STATE_INTERPRETER) : 0;
}

static uint64_t bytes_searched(const struct python_reader *reader)
{
    return reader->minor == 9 ? BYTES_SEARCHED_IN_3_9 : BYTES_SEARCHED;
}

uint64_t python_modules(struct python_reader *reader, uint64_t state)
{
    uint64_t interpreter = python_interpreter_of(reader, state);
    for (uint64_t offset = 0; interpreter && offset < bytes_searched(reader); offset += WORD_SIZE) {
        uint64_t dict = python_word(reader, interpreter + offset);
        if (python_object_is(reader, python_dict_get(reader, dict, "sys"), PYTHON_MODULE) &&
            python_object_is(reader, python_dict_get(reader, dict, "builtins"), PYTHON_MODULE))
            return dict;
    }
    return 0;
}

/* Returns the state that a link of this one leads to, or 0 unless that links back. */
static uint64_t neighbour(struct python_reader *reader, uint64_t state, uint64_t link, uint64_t link_back)
{
    uint64_t other = python_word(reader, state + link);
    return other && python_word(reader, other + link_back) == state ? other : 0;
}

u64_vec python_thread_states(struct python_reader *reader, uint64_t state)
{
    u64_vec states = {0};
    for (int i = 0; state && i < MAX_THREADS; i++) {
        uint64_t older = neighbour(reader, state, STATE_NEXT, STATE_PREVIOUS);
        if (!older)
            break;
        state = older;
    }
    for (; state && states.count < MAX_THREADS; state = neighbour(reader, state, STATE_PREVIOUS, STATE_NEXT))
        vec_push(&states, state);
    return states;
}

uint64_t python_collector_next(struct python_reader *reader, uint64_t head, uint64_t object)
{
    uint64_t links = object ? object - LINKS_SIZE : head;
    uint64_t next = python_word(reader, links) & ~LINK_FLAGS;
    bool links_back = (python_word(reader, next + WORD_SIZE) & ~LINK_FLAGS) == links;
    return next && next != head && links_back ? next + LINKS_SIZE : 0;
}

u64_vec python_collector_lists(struct python_reader *reader, uint64_t state)
{
    u64_vec heads = {0};
    uint64_t interpreter =
        python_is_free_threaded(reader->version) ? 0 : python_interpreter_of(reader, state);
    for (uint64_t offset = 0; interpreter && offset < bytes_searched(reader); offset += WORD_SIZE) {
        uint64_t head = interpreter + offset;
        const struct python_type *type = python_object_type(reader, python_collector_next(reader, head, 0));
        if (type && type->flags & PYTHON_IS_COLLECTED)
            vec_push(&heads, head);
    }
    return heads;
}
