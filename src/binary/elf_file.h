/* An ELF file for the target's processor, which may be hostile.
 *
 * It is read with pread and never mapped, because the kernel would put breakpoints into a mapping. Addresses
 * are the file's own virtual addresses. In a process they are all higher by the same amount, the load bias.
 * An elf_file owns its descriptor and its strings. */
#pragma once

#include <gelf.h>

#include "base/memory.h"
#include "binary/elf_symbols.h"

/* Room for a build ID of 64 bytes, in hexadecimal. */
#define ELF_IDENTITY_SIZE 129

/* A PT_LOAD segment. */
struct elf_segment {
    uint64_t address;
    uint64_t offset, size; /* in the file */
    uint64_t memory_size;  /* with the zeroed data behind that */
    bool is_code;
    bool is_writable;
};

struct elf_file {
    int fd;
    VEC(struct elf_segment) segments;
    uint64_t start, end;              /* of all segments together */
    char identity[ELF_IDENTITY_SIZE]; /* the build ID or, without one, a hash of the contents */
    bool has_build_id;
    bool is_program;                    /* and no library */
    bool has_symbol_table;              /* .symtab, so it is not stripped */
    bool has_exception_tables;          /* .gcc_except_table, as C++ has */
    bool has_gpu_code;                  /* .nv_fatbin */
    uint64_t constants, constants_size; /* .rodata */
    char *interpreter;                  /* the path of its dynamic loader, or NULL */
    char *soname;                       /* or NULL */
    string_vec needed;                  /* the names of the libraries that it needs */
    /* Another thread may borrow it. The owner closes it only when none does, and may ask for it back. */
    _Atomic uint32_t borrowers;
    _Atomic bool is_wanted_back;
};

/* Takes the descriptor, also on failure. Then it returns NULL, and `problem` says in a few words why. */
struct elf_file *elf_file_open(int fd, const char **problem);
/* Accepts NULL. */
void elf_file_close(struct elf_file *file);
/* A new libelf handle, for one thread. It keeps all that it reads until the caller gives it to elf_end(). */
Elf *elf_file_begin(const struct elf_file *file);

/* Reads no further than the end of the address's segment. Returns how many bytes it read. */
size_t elf_file_read(const struct elf_file *file, uint64_t address, void *to, size_t size);
/* Returns whether all the bytes were there. */
bool elf_file_read_whole(const struct elf_file *file, uint64_t address, void *to, size_t size);

/* Pieces overlap by so many bytes, so a pattern of up to that length is whole in one of them. */
#define ELF_PIECE_OVERLAP 32
typedef bool elf_piece_visitor(void *context, uint64_t address, const uint8_t *bytes, size_t size);
/* Reads a range of one segment piece by piece, until `visit` returns false. */
void elf_file_scan(const struct elf_file *file, uint64_t address, uint64_t size, elf_piece_visitor *visit,
                   void *context);

/* NULL unless the file has bytes for the address. */
const struct elf_segment *elf_file_segment_at(const struct elf_file *file, uint64_t address);
bool elf_file_is_code(const struct elf_file *file, uint64_t address);
/* Finds the load bias, given that file offset `offset` is mapped at `start`. Returns false if there is no
 * code at that offset. */
bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias);
