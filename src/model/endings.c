#include "model/endings.h"

#include <string.h>

#include "base/text.h"
#include "model/stack.h"

static bool is_wait_for_threads(const struct catalog *catalog, uint32_t stack)
{
    size_t count;
    const struct symbol *symbol = catalog_known_symbols(catalog, stack_frame_id(catalog, stack), &count);
    return count && strcmp(catalog_text(catalog, symbol->function), "_shutdown") == 0 &&
           text_ends_with(catalog_text(catalog, symbol->file), "/threading.py");
}

/* Finalization begins by waiting for the threads that are no daemons. A program may do all its work in those,
 * so that wait is no ending yet. Python code of which we have no frames may be that wait. */
static bool has_begun_to_finalize(const struct catalog *catalog, uint32_t stack, uint32_t finalizer)
{
    uint32_t outermost_python = 0;
    bool runs_python = false;
    for (; stack != finalizer; stack = stack_caller(catalog, stack)) {
        uint32_t roles = stack_frame(catalog, stack)->roles;
        if (roles & FRAME_PYTHON)
            outermost_python = stack;
        runs_python |= (roles & (FRAME_EVAL | FRAME_SEMAPHORE)) != 0;
    }
    return outermost_python ? !is_wait_for_threads(catalog, outermost_python) : !runs_python;
}

enum ending stack_ending(const struct catalog *catalog, uint32_t stack)
{
    uint32_t ender = stack_find_role(catalog, stack, FRAME_ENDING);
    if (!ender)
        return ENDING_NONE;
    if (!(stack_frame(catalog, ender)->roles & FRAME_FINALIZE))
        return ENDING_EXIT;
    return has_begun_to_finalize(catalog, stack, ender) ? ENDING_PYTHON : ENDING_NONE;
}
