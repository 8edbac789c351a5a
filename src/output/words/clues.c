/* The words for a crash that a clue explains: a symbol that two modules define, an index that has wrapped,
 * or an instruction that the processor lacks. */
#include <inttypes.h>

#include "output/words/wording.h"

static void word_symbol_clash(const struct wording *wording, const struct event *clue)
{
    struct catalog *catalog = wording->catalog;
    const struct finding *finding = wording->finding;
    uint32_t caller = stack_frame(catalog, stack_caller(catalog, clue->stack))->module;
    const char *symbol = wording->words->symbol;
    const char *function = symbol ? function_short_name(catalog, symbol) : "a function";
    const char *running = catalog_module_name(catalog, finding->library);
    const char *meant = catalog_module_name(catalog, clue->clash.module);

    add_message(wording, "; %s calls %s's copy of %s, and not ", catalog_module_name(catalog, caller),
                running, function);
    if (caller == clue->clash.module)
        add_message(wording, "its own");
    else
        add_message(wording, "that of %s", meant);
    wording->words->evidence = must_format("%s and %s both export %s, with different code",
                                           catalog_module_path(catalog, finding->library),
                                           catalog_module_path(catalog, clue->clash.module), function);
    set_title(wording, STACK_LOAD, "%s came first, because it was loaded", running);
    add_hint(
        wording,
        "The loader binds a name to the first module that exports it. If these two have different versions "
        "of one library, its objects are read with the wrong layout. Build both against one version, or "
        "hide the copy in %s (-fvisibility=hidden, -Wl,--exclude-libs,ALL).",
        running);
    if (finding->stacks[STACK_LOAD].stack)
        add_hint(wording, " It may also help to load %s without RTLD_GLOBAL, or after %s.", running, meant);
}

static void word_wrapped_index(const struct wording *wording, const struct event *clue)
{
    const char *kind = clue->flags & WRAP_IN_MAPPING ? "mapping" : "block";
    bool is_below_zero = clue->flags & WRAP_BELOW_ZERO;
    add_message(wording, "; a 32-bit index into a %s of %s", kind, text_bytes(clue->wrap.size).text);
    if (clue->stack)
        add_message(wording, " from %s", culprit_of(wording, STACK_ALLOC));
    add_message(wording, " has %s", is_below_zero ? "gone below zero" : "overflowed");
    wording->words->evidence =
        must_format("a register points into the %s at 0x%" PRIx64 ", and the address is 2^32 elements of %u "
                    "byte%s %s",
                    kind, clue->wrap.start, clue->wrap.element_size, text_plural(clue->wrap.element_size),
                    is_below_zero ? "above a small negative index" : "below one of its elements");
    set_title(wording, STACK_ALLOC,
              clue->flags & WRAP_IN_MAPPING ? "It was mapped" : "The block was allocated");
    if (is_below_zero)
        add_hint(wording,
                 "An unsigned index that goes below 0 becomes about 4 billion. Check the subtraction "
                 "or the -1 that feeds this line.");
    else
        add_hint(wording,
                 "An int turns negative beyond 2,147,483,647. Compute the index, and each product in "
                 "it, as size_t or int64_t. If the code is a library's, give it smaller pieces.");
}

static void word_bad_instruction(const struct wording *wording, const struct event *clue)
{
    struct catalog *catalog = wording->catalog;
    const char *extension = catalog_text(catalog, clue->instruction.extension);
    uint32_t module = stack_frame(catalog, wording->finding->stacks[STACK_MAIN].stack)->module;
    const char *code = module ? catalog_module_name(catalog, module) : "The generated code";
    switch (clue->instruction.fault) {
    case INSTRUCTION_IS_TRAP:
        add_message(wording, ", which is a deliberate trap");
        add_hint(wording,
                 "The processor is not at fault. Compilers put a trap where a check has failed, and "
                 "where the program must not get, such as the end of a function that returns no value.");
        return;
    case INSTRUCTION_REFUSED_ANYWAY:
        add_message(wording, " of %s", extension);
        add_hint(
            wording,
            "This processor has %s. So the instruction is of a later addition to that, or the process has "
            "not asked the kernel for it, as it must for AMX.",
            extension);
        return;
    case INSTRUCTION_LACKS_EXTENSION:
        add_message(wording, ": it needs %s, which this processor lacks", extension);
        break;
    default:
        add_message(wording, ": it needs %s, which its processor has refused", extension);
    }
    add_hint(
        wording,
        "%s was built for another processor. Install a build that does not need %s, or rebuild it without "
        "-march=native.",
        code, extension);
}

void word_clue(const struct wording *wording)
{
    const struct event *clue = &wording->finding->clue;
    if (clue->type == EVENT_SYMBOL_CLASH)
        word_symbol_clash(wording, clue);
    else if (clue->type == EVENT_WRAPPED_INDEX)
        word_wrapped_index(wording, clue);
    else
        word_bad_instruction(wording, clue);
}
