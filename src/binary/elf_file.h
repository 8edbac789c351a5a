/* An ELF file for the target's processor, which may be hostile. It is read with pread and never mapped: the
 * kernel would put breakpoints into a mapping. Addresses are the file's own virtual addresses. */
#pragma once

#include <gelf.h>

#include "base/memory.h"

#define ELF_IDENTITY_SIZE 129

struct elf_segment {
    uint64_t address, offset, size;
    uint64_t memory_size; /* with the zeroed data */
    bool is_code;
    bool is_writable;
};

struct elf_file {
    int fd;
    VEC(struct elf_segment) segments;
    uint64_t start, end; /* of the whole image */
    char identity[ELF_IDENTITY_SIZE];
    bool has_build_id;
    bool is_program;
    bool has_symbol_table;
    bool has_exception_tables;
    bool has_gpu_code;
    uint64_t constants, constants_size; /* .rodata */
    char *interpreter;
    char *soname;
    string_vec needed;
    /* Another thread may borrow it. The owner closes it only when none does, and may ask for it back. */
    _Atomic uint32_t borrowers;
    _Atomic bool is_wanted_back;
};

/* Takes the descriptor, also on failure; then `problem` says in a few words what is wrong. */
struct elf_file *elf_file_open(int fd, const char **problem);
void elf_file_close(struct elf_file *file);
/* A handle of its own, for one thread. libelf keeps what it reads until elf_end(). */
Elf *elf_file_begin(const struct elf_file *file);

/* Returns how many bytes there were. */
size_t elf_file_read(const struct elf_file *file, uint64_t address, void *to, size_t size);
/* Reads a range in pieces that overlap a little, until `visit` returns false. */
typedef bool elf_piece_visitor(void *context, uint64_t address, const uint8_t *bytes, size_t size);
void elf_file_scan(const struct elf_file *file, uint64_t address, uint64_t size, elf_piece_visitor *visit,
                   void *context);
const struct elf_segment *elf_file_segment_at(const struct elf_file *file, uint64_t address);
bool elf_file_is_code(const struct elf_file *file, uint64_t address);
/* The load bias, given that the code at file offset `offset` is mapped at `start`. */
bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias);

struct elf_symbol {
    const char *name;
    uint64_t address, size;
    bool is_function;
    bool is_defined;
    bool is_global;
    bool is_exported; /* global, and not hidden */
};

typedef void elf_symbol_visitor(void *context, const struct elf_symbol *symbol);
/* Both tables, so that a symbol may come twice. Names live as long as `elf`. */
void elf_visit_symbols(Elf *elf, elf_symbol_visitor *visit, void *context);

typedef void elf_slot_visitor(void *context, uint64_t slot, const struct elf_symbol *symbol);
/* The GOT slots that the loader fills with a symbol's address. */
void elf_visit_slots(Elf *elf, elf_slot_visitor *visit, void *context);
