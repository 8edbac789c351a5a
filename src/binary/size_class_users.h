/* Finds out whether code can ask an allocator for its size classes, with a function such as nallocx. A
 * program that knows a size class may use all the room of any block in it. These functions get no probes:
 * allocators call them too, and some programs do before each allocation. What counts is that a file imports
 * one, or that the process has looked one up with dlsym. */
#pragma once

#include "binary/binary.h"

/* The allocators whose size classes a function of this name tells: a bit for each allocator_kind_number(). */
uint32_t size_classes_told_by(const char *name);
/* To be called for each symbol that the file imports. */
void size_class_users_note_import(struct binary *binary, const char *name);
