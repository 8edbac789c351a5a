#include "examine/aborts/texts.h"

#include <ctype.h>

#include "arch/processor.h"
#include "base/text.h"

#define ESCAPE 0x1b

/* Messages may be coloured, so an escape is allowed. Reports make it harmless. */
static char *copy_if_text(char *text)
{
    for (const char *at = text; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        if (iscntrl(byte) && !isspace(byte) && byte != ESCAPE)
            return NULL;
    }
    const char *trimmed = text_trim(text);
    return *trimmed ? must_copy(trimmed) : NULL;
}

/* `text` must be zeroed, and have room for a terminator behind `length` bytes. */
static void read_bytes(struct image *image, struct target *memory, uint64_t address, char *text,
                       size_t length)
{
    char first;
    const struct loaded_module *module = image_module_at(image, address);
    const struct elf_file *file = module ? module->file->binary->file : NULL;
    const struct elf_segment *segment = file ? elf_file_segment_at(file, address - module->bias) : NULL;
    if (segment && !segment->is_writable)
        elf_file_read(file, address - module->bias, text, length);
    else if (target_read(memory, address, &first, sizeof(first)))
        target_string(memory, address, text, length + 1);
}

char *abort_text_at(struct image *image, struct target *memory, uint64_t address)
{
    char text[LONGEST_ABORT_TEXT + 1] = "";
    read_bytes(image, memory, address, text, LONGEST_ABORT_TEXT);
    return copy_if_text(text);
}

char *abort_text_of_length(struct image *image, struct target *memory, uint64_t address, uint64_t length)
{
    char text[LONGEST_ABORT_TEXT + 1] = "";
    if (length == 0 || length > LONGEST_ABORT_TEXT)
        return NULL;
    read_bytes(image, memory, address, text, length);
    return strlen(text) == length ? copy_if_text(text) : NULL;
}

/* The address that the step puts into its result, or 0 if that is no constant. `values` has 0 for a register
 * that holds none. */
static uint64_t constant_of_step(const struct pointer_use *step, const uint64_t values[HW_REGISTERS])
{
    if (step->width || step->index != HW_NO_REGISTER)
        return 0;
    if (step->base == processor->ip || step->base == HW_NO_REGISTER)
        return (uint64_t)step->displacement;
    if (step->base < HW_REGISTERS && values[step->base])
        return values[step->base] + (uint64_t)step->displacement;
    return 0;
}

char *abort_text_of_argument(struct modules *modules, const struct walked_frame *caller, size_t index)
{
    assert(index < ARGUMENT_REGISTERS);
    if (!caller->file)
        return NULL;
    struct lead_up lead_up = parser_lead_up(modules->parser, module_file_source(caller->file), caller->offset,
                                            /*is_behind=*/true);
    uint64_t values[HW_REGISTERS] = {0};
    /* The last step is the call itself. */
    for (uint32_t i = 0; i + 1 < lead_up.count; i++) {
        const struct pointer_use *step = &lead_up.steps[i];
        uint64_t constant = constant_of_step(step, values);
        for (uint8_t number = 0; number < processor->general_registers; number++)
            if (step->written & REGISTER_BIT(number))
                values[number] = 0;
        if (step->result < HW_REGISTERS)
            values[step->result] = constant;
    }
    uint64_t address = values[processor->arguments[index]];
    char text[LONGEST_ABORT_TEXT + 1] = "";
    if (address)
        elf_file_read(caller->file->binary->file, address, text, LONGEST_ABORT_TEXT);
    return copy_if_text(text);
}
