/* The activity that follows shared files, descriptors and threads. BPF says at which stacks they are made
 * (bpf/resources.bpf.h), and a census now and then says which of them are still there. It needs `growth`. */
#pragma once

#include "trace/tracer.h"

void resources_add(struct tracer *tracer);
