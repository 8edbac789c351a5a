#include "binary/stubs.h"

#include "base/text.h"
#include "binary/elf_symbols.h"

#define SMALLEST_STUB 8
#define LARGEST_STUB 32
/* For all sections together, since a hostile file may have any number of any size. */
#define MAX_STUBS (1 << 18)

struct slot_search {
    uint64_t function;
    uint64_t slot; /* 0 until one is found */
};

/* An elf_slot_visitor. A function whose address is also taken may have two slots. The last is the PLT's. */
static void note_slot(void *context, uint64_t slot, const struct elf_symbol *symbol)
{
    struct slot_search *search = context;
    if (symbol->is_defined && symbol->address == search->function)
        search->slot = slot;
}

/* Some linkers put a landing pad or the stub's number before the jump. Returns 0 if there is no such jump. */
static uint64_t slot_of_first_jump(const struct binary *binary, uint64_t start, uint64_t end)
{
    struct instruction instruction;
    for (uint64_t at = start; at < end && binary_decode(binary, at, &instruction); at = instruction.next)
        if (instruction.flow != FLOW_NEXT)
            return instruction.slot;
    return 0;
}

/* The size of each stub in the section, or 0 if it holds none. Not every linker states an entry's size. */
static uint64_t stub_size_in(Elf *elf, const GElf_Shdr *section)
{
    size_t names;
    const char *name = elf_getshdrstrndx(elf, &names) ? NULL : elf_strptr(elf, names, section->sh_name);
    if (!name || !text_starts_with(name, ".plt"))
        return 0;
    uint64_t size = section->sh_entsize ? section->sh_entsize : section->sh_addralign;
    return size >= SMALLEST_STUB && size <= LARGEST_STUB ? size : 0;
}

static uint64_t find_stub(const struct binary *binary, Elf *elf, uint64_t slot)
{
    size_t tried = 0;
    for (Elf_Scn *section = elf_nextscn(elf, NULL); section; section = elf_nextscn(elf, section)) {
        GElf_Shdr header;
        uint64_t size = gelf_getshdr(section, &header) ? stub_size_in(elf, &header) : 0;
        for (uint64_t offset = 0; size && offset < header.sh_size && tried < MAX_STUBS; offset += size) {
            uint64_t stub = header.sh_addr + offset;
            if (slot_of_first_jump(binary, stub, stub + size) == slot)
                return stub;
            tried++;
        }
    }
    return 0;
}

uint64_t binary_called_address(const struct binary *binary, uint64_t function)
{
    struct slot_search search = {.function = function};
    Elf *elf = elf_file_begin(binary->file);
    elf_visit_slots(elf, note_slot, &search);
    uint64_t stub = search.slot ? find_stub(binary, elf, search.slot) : 0;
    elf_end(elf);
    return stub ? stub : function;
}
