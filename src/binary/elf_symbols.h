/* The symbols of an ELF file, which may be hostile. They are found through the section headers, so a file
 * without those has none. Only functions, variables and symbols of no type are visited. */
#pragma once

#include <gelf.h>
#include <stdbool.h>
#include <stdint.h>

/* The name belongs to the Elf handle, and lives until elf_end(). */
struct elf_symbol {
    const char *name;
    uint64_t address, size;
    bool is_function;
    bool is_defined;  /* otherwise it is imported */
    bool is_global;   /* or weak */
    bool is_exported; /* global, and not hidden */
};

typedef void elf_symbol_visitor(void *context, const struct elf_symbol *symbol);
/* Visits both .symtab and .dynsym, so a symbol may come twice. */
void elf_visit_symbols(Elf *elf, elf_symbol_visitor *visit, void *context);

typedef void elf_slot_visitor(void *context, uint64_t slot, const struct elf_symbol *symbol);
/* Visits the slots: the words of the GOT that the loader fills with a symbol's address. */
void elf_visit_slots(Elf *elf, elf_slot_visitor *visit, void *context);

/* A section's contents. NULL if they cannot be read, or are too large to be real. */
Elf_Data *elf_section_data(Elf_Scn *section);
