#include "examine/deaths/bad_instruction.h"

#include "arch/extensions.h"
#include "base/files.h"

#define MAX_CPUINFO_SIZE (16 << 20)

/* The kernel's list leaves out what it or the hypervisor has switched off, which cpuid need not. */
static enum instruction_fault judge_by_this_host(const char *flag)
{
    char *cpuinfo = file_read("/proc/cpuinfo", MAX_CPUINFO_SIZE, NULL);
    if (!cpuinfo)
        return INSTRUCTION_NEEDS_EXTENSION;
    bool has_flag = false;
    char *rest = cpuinfo;
    for (char *word; !has_flag && (word = strsep(&rest, " \n"));)
        has_flag = strcmp(word, flag) == 0;
    free(cpuinfo);
    return has_flag ? INSTRUCTION_REFUSED_ANYWAY : INSTRUCTION_LACKS_EXTENSION;
}

bool bad_instruction_explain(struct catalog *catalog, struct target *memory, const struct walked_frame *frame,
                             bool is_on_this_host, struct event *refusal)
{
    /* The file has none of our breakpoints. A frame's address is one past the start of its instruction. */
    uint8_t bytes[EXTENSION_CONTEXT_SIZE] = {0};
    bool is_read = frame->file
                       ? elf_file_read(frame->file->binary->file, frame->offset - 1, bytes, sizeof(bytes))
                       : target_read(memory, frame->ip - 1, bytes, sizeof(bytes));
    if (!is_read)
        return false;
    *refusal = (struct event){.type = EVENT_BAD_INSTRUCTION, .instruction.fault = INSTRUCTION_IS_TRAP};
    if (instruction_is_undefined(bytes))
        return true;
    struct extension extension = instruction_extension(bytes);
    if (!extension.name)
        return false;
    refusal->instruction.extension = catalog_add_text(catalog, extension.name);
    refusal->instruction.fault =
        is_on_this_host ? judge_by_this_host(extension.flag) : INSTRUCTION_NEEDS_EXTENSION;
    return true;
}
