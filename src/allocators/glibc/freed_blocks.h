/* The rules for what glibc itself does to a freed block. They make up the `judgement` of its descriptor, and
 * examine/heap/freed_bytes.h tells in which order they are asked. */
#pragma once

#include "examine/heap/freed_change.h"

extern const struct word_rule glibc_word_rules[];
extern const struct change_rule glibc_change_rules[];

enum link_state glibc_check_link(const struct heap_exam *exam, const struct freed_change *change);
bool glibc_overwrites_fill(const struct heap_exam *exam, const struct freed_change *change, size_t word);
