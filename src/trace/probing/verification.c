#include "trace/probing/verification.h"

#include <errno.h>

#include "trace/probing/withdrawal.h"
#include "trace/processes/image_update.h"

static struct hazard find_missing_breakpoint(struct tracer *tracer, const struct tracee *tracee, uint32_t tid)
{
    struct target memory = tracee_target(tracer, tracee, tid);
    struct hazard missing = hazard_of_missing_breakpoints(&tracee->examined.image, &memory);
    target_close(&memory);
    return missing;
}

static bool lacks_a_breakpoint(struct tracer *tracer, const struct tracee *tracee, uint32_t tid)
{
    return tracee_has_probes(tracer, tracee) &&
           find_missing_breakpoint(tracer, tracee, tid).kind != HAZARD_NONE;
}

void tracee_verify_probes(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    if (!lacks_a_breakpoint(tracer, tracee, tid))
        return;
    /* The code may have gone, or the process may have done something to it that rules breakpoints out. */
    tracee_update_image(tracer, tracee, tid, 0);
    tracee_recheck_hazards(tracer, tracee);
    if (!lacks_a_breakpoint(tracer, tracee, tid))
        return;

    if (!probes_cover(tracer->probes, tracer->kernel, tracee->pid))
        emit_blind_spot(&tracer->emitter, "%s has lost its probes: %s", tracee->name, strerror(errno));
    struct hazard missing = find_missing_breakpoint(tracer, tracee, tid);
    if (missing.kind != HAZARD_NONE) {
        tracee_withdraw(tracer, tracee, missing);
        return;
    }
    emit_blind_spot(&tracer->emitter, "%s ran for a moment without probes", tracee->name);
    if (tracer_lacks_pauses(tracer))
        tracee->probes_restored_at = clock_now();
    tracee_discard_history(tracer, tracee);
}
