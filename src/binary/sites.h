/* Choosing the instructions to probe. A site is such an instruction, together with what BPF must know there:
 * its role, the registers that hold the arguments or the result, and the size of the frame.
 *
 * The kernel emulates a few instructions, such as `push` and jumps, and a probe on one of those takes one
 * trap. It single-steps any other, which costs about ten times as much. So a site is seldom a function's
 * first or last instruction:
 *
 *     malloc:  mov  %rdi, %rax
 *              push %rbx          <- entry: the first emulated instruction that every call passes once
 *              ...
 *              jne  1f            <- exit: the last branch on a way to `ret`, with the result in a register
 *              ...
 *     1:       pop  %rbx
 *              ret
 *
 * A result is seen by a return probe where that is safe, and by probes on the exits where an exception may
 * pass. fast_path.h can put entry and exit into one site. placement.h lists the ways to place a site.
 *
 * Some instructions cannot be probed: see enum site_obstacle. If a function needs a site on one, its whole
 * group gets no probes, since half of a group's calls would give a false picture. With a missing malloc, for
 * example, a correct free would look like a second one. The groups are each allocator, the declared pools,
 * and the other functions of the file. */
#pragma once

#include "binary/wanted_probe.h"

/* Fills binary->sites. Of several names for one address, the first counts. An allocator that cannot be probed
 * becomes binary->hidden_allocator, and binary->obstacle says why. */
void binary_place_probes(struct binary *binary, const wanted_vec *wanted, struct probe_policy policy);
/* Adds the sites for the functions of declared pools. A function that has probes already keeps those. */
void binary_place_pool_probes(struct binary *binary, const wanted_vec *wanted);
