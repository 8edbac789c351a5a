#include "recording/packer.h"

#include <zstd.h>

#include "base/fatal.h"
#include "base/log.h"
#include "base/map.h"
#include "base/varint.h"

#define COMPRESSION_LEVEL 3

enum file_state {
    FILE_NOT_BORROWED,
    FILE_IN_USE,
    FILE_FAILED, /* the helper could not parse it, and is not asked again */
};

struct packer {
    ZSTD_CCtx *zstd;
    struct parser *parser;
    uint32_t next_chunk_number;
    struct map files; /* from the address of a borrowed `struct elf_file` to its enum file_state */
    struct map names; /* from the hash of each name in this segment to its number, from 1 on */
};

struct packer *packer_new(void)
{
    struct packer *packer = must_alloc(sizeof(*packer));
    packer->parser = parser_open(PARSE_IN_HELPER, (struct probe_policy){0});
    packer->zstd = ZSTD_createCCtx();
    if (!packer->zstd)
        fatal("out of memory");
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_checksumFlag, true);
    return packer;
}

static struct elf_file *file_of(const struct map_entry *entry)
{
    return (struct elf_file *)(uintptr_t)entry->key;
}

/* The owner may free the file as soon as this has returned. */
static void give_back(struct packer *packer, struct elf_file *file)
{
    parser_forget(packer->parser, file);
    assert(file->borrowers > 0);
    file->borrowers--;
}

void packer_give_back_wanted_files(struct packer *packer)
{
    struct map kept = {0};
    map_each(entry, &packer->files) {
        if (file_of(entry)->is_wanted_back)
            give_back(packer, file_of(entry));
        else
            map_put(&kept, entry->key)->value = entry->value;
    }
    map_free(&packer->files);
    packer->files = kept;
}

void packer_free(struct packer *packer)
{
    map_each(entry, &packer->files)
        give_back(packer, file_of(entry));
    map_free(&packer->files);
    map_free(&packer->names);
    ZSTD_freeCCtx(packer->zstd);
    parser_close(packer->parser);
    free(packer);
}

static void look_up_symbols(struct packer *packer, struct frame_job *job)
{
    struct map_entry *state = map_put(&packer->files, (uintptr_t)job->source.file);
    if (state->value == FILE_FAILED)
        return;
    if (state->value == FILE_NOT_BORROWED) {
        job->source.file->borrowers++;
        state->value = FILE_IN_USE;
    }
    job->places = parser_symbols(packer->parser, job->source, job->address, job->is_data);
    const char *problem = parser_problem(packer->parser);
    if (problem) {
        state->value = FILE_FAILED;
        log_note("the recording has no names for %s: %s", job->source.path, problem);
    }
}

static void put_name(struct packer *packer, byte_vec *out, const char *name)
{
    if (!name || !*name) {
        varint_put(out, NAME_NONE);
        return;
    }
    struct map_entry *number = map_put(&packer->names, hash_string(name) | 1);
    if (number->value) {
        varint_put(out, NAME_FIRST_KNOWN + number->value - 1);
        return;
    }
    number->value = packer->names.count;
    varint_put(out, NAME_NEW);
    varint_put_string(out, name);
}

static void put_symbols(struct packer *packer, byte_vec *out, const source_places *places)
{
    varint_put(out, places->count);
    vec_each(place, places) {
        put_name(packer, out, place->function);
        put_name(packer, out, place->file);
        varint_put(out, place->line);
    }
}

static byte_vec join_columns(const struct chunk *chunk)
{
    byte_vec raw = {0};
    for (size_t i = 0; i < COLUMNS; i++)
        varint_put(&raw, chunk->columns[i].count);
    for (size_t i = 0; i < COLUMNS; i++)
        bytes_append(&raw, chunk->columns[i].items, chunk->columns[i].count);
    return raw;
}

/* Returns one zstd frame, or nothing on failure. */
static byte_vec compress(struct packer *packer, const byte_vec *raw)
{
    byte_vec packed = {0};
    vec_reserve(&packed, ZSTD_compressBound(raw->count));
    size_t size = ZSTD_compress2(packer->zstd, packed.items, packed.capacity, raw->items, raw->count);
    packed.count = ZSTD_isError(size) ? 0 : size;
    return packed;
}

/* Appends the header and its padding. */
static void put_header(struct packer *packer, byte_vec *out, uint32_t flags, size_t raw_size,
                       size_t packed_size)
{
    size_t least_stored_size = raw_size / MAX_COMPRESSION;
    size_t padding = least_stored_size > packed_size ? least_stored_size - packed_size : 0;
    struct chunk_header header = {.magic = CHUNK_MAGIC,
                                  .size = (uint32_t)(sizeof(header) - SKIPPABLE_PREFIX + padding),
                                  .number = packer->next_chunk_number++,
                                  .flags = flags,
                                  .raw_size = (uint32_t)raw_size,
                                  .packed_size = (uint32_t)packed_size};
    header.checksum = chunk_header_checksum(&header);
    bytes_append(out, &header, sizeof(header));
    for (size_t i = 0; i < padding; i++)
        vec_push(out, 0);
}

byte_vec packer_pack(struct packer *packer, struct chunk *chunk)
{
    if (chunk->flags & CHUNK_STARTS_SEGMENT)
        map_free(&packer->names);
    vec_each(job, &chunk->frames) {
        if (job->source.file)
            look_up_symbols(packer, job);
        put_symbols(packer, &chunk->columns[COLUMN_SYMBOLS], &job->places);
    }

    byte_vec raw = join_columns(chunk);
    byte_vec packed = compress(packer, &raw);
    byte_vec out = {0};
    if (packed.count > 0 && raw.count <= MAX_CHUNK_SIZE) {
        put_header(packer, &out, chunk->flags, raw.count, packed.count);
        bytes_append(&out, packed.items, packed.count);
    }
    vec_free(&packed);
    vec_free(&raw);
    return out;
}
