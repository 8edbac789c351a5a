/* Deciding whether breakpoints are safe in a process.
 *
 * The kernel writes a probe's breakpoint into every private, read-only mapping of the probed file, and
 * handles the trap only when the processor executes that very byte. A process that reads the byte in any
 * other way gets a wrong value: a binary translator such as Valgrind or qemu-user translates it and dies of
 * SIGTRAP, and a tool that copies the file through mmap writes a broken copy.
 *
 * So a process gets breakpoints only while it is known to execute its code directly, as the file has it. A
 * *hazard* is a reason to doubt that. No function here changes anything. */
#pragma once

#include "examine/process.h"

enum hazard_kind {
    HAZARD_NONE,
    HAZARD_UNKNOWN_PROGRAM,   /* it has no libc in which its calls to mmap could be probed */
    HAZARD_SECOND_PROGRAM,    /* it holds another program besides its own, as a translator does */
    HAZARD_NOT_SEEN_NATIVE,   /* none of its threads was seen to execute the code of its files */
    HAZARD_CODE_AS_DATA,      /* it maps a probed file by itself, and not through its loader */
    HAZARD_CODE_WRITABLE,     /* the kernel sets no breakpoint there, and an inline hook may copy one */
    HAZARD_CODE_CHANGED,      /* code where a probe would go differs from the file */
    HAZARD_CODE_REPLACED,     /* other memory has taken the place of probed code */
    HAZARD_BREAKPOINT_MISSING /* for none of the reasons above */
};

struct hazard {
    enum hazard_kind kind;
    const struct module_file *file; /* whose code it concerns, or NULL */
};

/* Whether a process that executes this file runs on a libc whose mapping calls can be probed. */
bool program_is_observable(const struct module_file *program);
/* Whether the file can load libraries: it is a dynamic loader, or a libc or a program that contains one. */
bool file_has_loader(const struct module_file *file);
/* Whether the file has probes or is about to get them. */
bool file_needs_breakpoints(const struct modules *modules, const struct module_file *file);
/* Whether an open file is this one. The overlay mounts that share a file each give it another device number,
 * so that is not compared. */
bool file_has_status(const struct module_file *file, uint64_t inode, uint64_t size);
/* Whether a mapping of `size` bytes from `offset` in the file would contain a probe site. */
bool file_has_site_within(const struct module_file *file, uint64_t offset, uint64_t size);
/* The first module that has a probe site at an address from `start` up to `end`, or NULL. */
const struct loaded_module *image_module_with_site(const struct image *image, uint64_t start, uint64_t end);

/* Looks only for probed files that the process maps as data. This needs no up-to-date image. */
struct hazard hazard_of_data_mappings(const struct modules *modules, const struct target *target);
/* Looks at the process's mappings, and at the code around each probe site. Its image must be up to date. */
struct hazard hazard_of_loaded_code(const struct image *image, const struct modules *modules,
                                    struct target *target);
/* Reads each site back, in a process that should have breakpoints. */
struct hazard hazard_of_missing_breakpoints(const struct image *image, struct target *target);
/* Whether one of the threads is executing the process's own code directly. Under a translator the processor
 * only ever executes the translator and the code that it has generated. */
bool threads_run_natively(struct examined_process *process, struct target *target,
                          const hw_thread_vec *threads);
