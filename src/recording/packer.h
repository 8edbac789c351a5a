/* Inside the writer: turns a chunk into the bytes that go into the file. It looks up the symbols of the
 * chunk's frames, joins the columns, compresses them and puts a header in front.
 *
 * It has a parsing helper of its own. An ELF file that it has given to that stays borrowed, so that it is
 * parsed only once, until the file's owner wants it back. Only one thread at a time may use a packer. */
#pragma once

#include "recording/chunk.h"

struct packer;

struct packer *packer_new(void);
/* Gives back all files. */
void packer_free(struct packer *packer);
/* Chunks must come in their order. Returns bytes that the caller frees, or none if the chunk is too large. */
byte_vec packer_pack(struct packer *packer, struct chunk *chunk);
/* Gives back the files that their owner has asked for. */
void packer_give_back_wanted_files(struct packer *packer);
