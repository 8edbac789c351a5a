/* Keeps our threads off the processor on which a target's thread is in a short pause (bpf/short_pause.bpf.h).
 *
 * That thread cannot be preempted, and the scheduler does not know it. On a busy host it often queues the
 * tracer behind the very thread that is waiting for an answer, until the pause has timed out.
 *
 * So BPF announces each short pause in a ring of its own. Two *movers* wait for that, each pinned to another
 * processor, so that at least one of them can run. It takes the pause's processor out of the affinity of our
 * other threads, and gives it back when the pause is over. */
#pragma once

#include "maps.h"

struct short_pauses;

/* `ring_fd` and `control` must outlast the result. Returns NULL if we have only one processor or lack the
 * resources. A pause then depends on the scheduler alone. */
struct short_pauses *short_pauses_open(int ring_fd, const struct hw_control *control);
/* Accepts NULL. */
void short_pauses_close(struct short_pauses *pauses);
