#include "fleet/escalations.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "fleet/budget.h"
#include "fleet/census.h"
#include "fleet/script_name.h"
#include "trace/sentinel.h"

/* Its recording lies in memory. */
#define RECORD_LIMIT "32M"
#define SPARE_INTERVAL (5 * SECOND)
#define MAX_PAST 1000
#define GUARD_WORDS 4

struct past_escalation {
    uint64_t ended_at;
    string_vec guard;
};

static uint64_t key_of(uint64_t identity, const char *script)
{
    return hash_combine(identity, hash_string(script)) | 1;
}

/* A container's next instance will show its files through another overlay, as new ones. */
static bool is_worth_expecting(const struct module_file *file)
{
    struct statfs system;
    return file->binary->flags & (MODULE_PROGRAM | MODULE_RUNTIME) && file->root >= 0 &&
           !fstatfs(file->root, &system) && system.f_type != OVERLAYFS_SUPER_MAGIC;
}

struct program program_of_crash(const struct dying_program *dying)
{
    const struct hw_surroundings *about = dying->surroundings;
    struct program program = {
        .identity = dying->identity,
        .name = must_format("%.15s", about->name),
        .opts_out = environment_opts_out(about->environment,
                                         MIN(about->environment_size, sizeof(about->environment)))};
    vec_each(part, &dying->image->parts) {
        const struct module_file *file = part->file;
        if (file->binary->flags & MODULE_PROGRAM)
            program.is_interpreter |=
                file->binary->flags & MODULE_INTERPRETER || is_interpreter_name(file->path);
        if (!part->is_later_part && is_worth_expecting(file))
            vec_push(&program.expectations, must_format("expect %d %s", file->root, file->path));
    }
    char *script = script_name(
        about->arguments, program.is_interpreter ? MIN(about->arguments_size, sizeof(about->arguments)) : 0);
    program.key = key_of(program.identity, script);
    if (*script)
        text_append(&program.name, " %.80s", script);
    free(script);
    return program;
}

void program_free(struct program *program)
{
    free(program->name);
    string_vec_free(&program->expectations);
    *program = (struct program){0};
}

/* It sees as much of the command line as BPF does at a crash. */
static bool is_instance(const struct program *program, uint32_t pid)
{
    size_t size = 0;
    char *arguments = program->is_interpreter ? proc_read(pid, "cmdline", &size) : NULL,
         *script = script_name(arguments,
                               arguments ? MIN(size, sizeof(((struct hw_surroundings *)0)->arguments)) : 0);
    bool is_same = key_of(program->identity, script) == program->key;
    free(script);
    free(arguments);
    return is_same;
}

static void forget_past(struct escalations *escalations)
{
    map_each(entry, &escalations->past)
        string_vec_free(&((struct past_escalation *)entry->pointer)->guard);
    map_free_with_values(&escalations->past);
}

void escalations_free(struct escalations *escalations)
{
    forget_past(escalations);
    vec_free(&escalations->leaving);
}

#define each_escalation(escalation, escalations)                                                             \
    for (__typeof__((escalations)->slots[0]) *escalation = (escalations)->slots;                             \
         escalation < (escalations)->slots + MAX_ESCALATIONS; escalation++)                                  \
        if (escalation->program.key)

void escalations_use_sentinel(struct escalations *escalations, struct tracer *sentinel)
{
    escalations->sentinel = sentinel;
    each_escalation(escalation, escalations)
        tracer_await_program(sentinel, escalation->program.identity, true);
}

static void start_worker(const struct escalations *escalations, struct worker *worker,
                         const string_vec *guard)
{
    string_vec arguments = {0};
    vec_push(&arguments, must_copy("--standby"));
    vec_push(&arguments, must_copy("--record-limit=" RECORD_LIMIT));
    vec_each(word, guard)
        vec_push(&arguments, must_copy(*word));
    worker_start(worker, arguments, escalations->publisher->settings->suppressions);
}

static void dismiss(struct escalations *escalations, struct worker *worker)
{
    worker_ask_to_stop(worker);
    if (worker->pid)
        vec_push(&escalations->leaving, *worker);
    *worker = (struct worker){0};
}

static void hire(struct escalations *escalations, struct escalation *escalation)
{
    escalation->earlier_events += escalation->worker.events;
    escalation->earlier_missed += escalation->worker.missed;
    escalation->has_new_guard = false;
    dismiss(escalations, &escalation->worker);
    if (escalations->spare.pid && !escalation->guard.count) {
        escalation->worker = escalations->spare;
        escalations->spare = (struct worker){0};
        escalations->next_spare = clock_now() + SECOND;
    } else {
        start_worker(escalations, &escalation->worker, &escalation->guard);
    }
    vec_each(command, &escalation->program.expectations)
        worker_tell(&escalation->worker, "%s", *command);
}

bool escalations_begin(struct escalations *escalations, struct program *program)
{
    const struct agent_settings *settings = escalations->publisher->settings;
    struct past_escalation *past = map_get_pointer(&escalations->past, program->key);
    each_escalation(escalation, escalations)
        if (escalation->program.key == program->key)
            return escalation->instances < settings->escalation_instances;
    if (!program->identity || program->opts_out || !settings->escalation_instances ||
        escalations->is_stopping || (past && clock_now() - past->ended_at < settings->escalation_cooldown))
        return false;
    struct escalation *slot = escalations->slots;
    while (slot < escalations->slots + MAX_ESCALATIONS && slot->program.key)
        slot++;
    if (slot == escalations->slots + MAX_ESCALATIONS)
        return false;
    *slot = (struct escalation){*program, .until = clock_now() + settings->escalation_time};
    *program = (struct program){0};
    if (past) {
        slot->guard = past->guard;
        past->guard = (string_vec){0};
    }
    escalations->publisher->metrics->escalated++;
    escalations->publisher->metrics->escalations++;
    tracer_await_program(escalations->sentinel, slot->program.identity, true);
    hire(escalations, slot);
    return true;
}

static void end(struct escalations *escalations, struct escalation *escalation, const char *reason)
{
    log_note("the full tracing of %s has ended, because %s; %u instance%s traced, and %" PRIu64
             " ended before the probes were set",
             escalation->program.name, reason, escalation->instances,
             escalation->instances == 1 ? " was" : "s were", escalation->missed);
    if (escalations->past.count >= MAX_PAST)
        forget_past(escalations);
    struct map_entry *entry = map_put(&escalations->past, escalation->program.key);
    entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(struct past_escalation));
    *(struct past_escalation *)entry->pointer = (struct past_escalation){clock_now(), escalation->guard};
    escalations->publisher->metrics->escalated--;
    dismiss(escalations, &escalation->worker);
    uint64_t identity = escalation->program.identity;
    bool is_still_awaited = false;
    program_free(&escalation->program);
    each_escalation(other, escalations)
        is_still_awaited |= other->program.identity == identity;
    tracer_await_program(escalations->sentinel, identity, is_still_awaited);
}

void escalations_note_start(struct escalations *escalations, uint32_t pid, uint64_t identity)
{
    const struct agent_settings *settings = escalations->publisher->settings;
    each_escalation(escalation, escalations)
        if (escalation->program.identity == identity &&
            escalation->instances < settings->escalation_instances &&
            is_instance(&escalation->program, pid) && filter_accepts(&settings->filter, pid) &&
            !process_opts_out(pid))
            escalation->instances += worker_tell(&escalation->worker, "trace %u", pid);
}

void escalations_ask_to_settle(struct escalations *escalations)
{
    each_escalation(escalation, escalations)
        if (escalation->instances)
            worker_tell(&escalation->worker, "settle");
}

uint64_t escalations_settled_until(const struct escalations *escalations)
{
    uint64_t until = UINT64_MAX;
    each_escalation(escalation, escalations)
        if (escalation->instances && escalation->worker.unanswered.count)
            until = MIN(until, escalation->worker.unanswered.items[0]);
    vec_each(worker, &escalations->leaving)
        if (worker->is_tracing || worker->unanswered.count)
            until = MIN(until, worker->started_at);
    return until;
}

static void take_guard(struct escalation *escalation, json_object *finding)
{
    json_object *rerun = json_object_object_get(finding, "rerun");
    if (!rerun || json_object_array_length(rerun) != GUARD_WORDS || escalation->guard.count)
        return;
    /* Joined, so that no text from a target can be an option. */
    vec_push(&escalation->guard,
             must_format("--guard=%s", json_object_get_string(json_object_array_get_idx(rerun, 1))));
    vec_push(&escalation->guard,
             must_format("--guard-block=%s", json_object_get_string(json_object_array_get_idx(rerun, 3))));
    escalation->has_new_guard = true;
}

static void see_off(struct escalations *escalations, struct worker *worker)
{
    publisher_take_from_worker(escalations->publisher, worker);
    metrics_add_summary(escalations->publisher->metrics, worker->summary);
    worker_free(worker);
}

static void follow(struct escalations *escalations, struct escalation *escalation)
{
    const struct agent_settings *settings = escalations->publisher->settings;
    struct worker *worker = &escalation->worker;
    bool has_ended = !worker->pid || worker_listen(worker);
    vec_each(finding, &worker->findings)
        take_guard(escalation, *finding);
    publisher_take_from_worker(escalations->publisher, worker);
    for (; escalation->missed < escalation->earlier_missed + worker->missed; escalation->missed++)
        escalation->instances--;
    bool is_idle = !worker->is_tracing && !worker->unanswered.count;
    if (has_ended) {
        see_off(escalations, worker);
        end(escalations, escalation, "its tracer has failed");
    } else if (escalations->is_stopping) {
        end(escalations, escalation, "the agent was stopped or reloaded");
    } else if ((escalation->earlier_events + worker->events) * EVENT_COST >= settings->escalation_cost) {
        end(escalations, escalation, "it has reached --escalation-cost");
    } else if (clock_now() >= escalation->until) {
        end(escalations, escalation, "--escalation-time is over");
    } else if (is_idle && escalation->instances >= settings->escalation_instances) {
        end(escalations, escalation, "it has had its instances");
    } else if (is_idle && escalation->has_new_guard) {
        hire(escalations, escalation);
    }
}

static void keep_spare(struct escalations *escalations)
{
    struct worker *spare = &escalations->spare;
    if (spare->pid && worker_listen(spare))
        worker_free(spare);
    if (escalations->is_stopping || !escalations->publisher->settings->escalation_instances) {
        dismiss(escalations, spare);
    } else if (!spare->pid && clock_now() >= escalations->next_spare) {
        start_worker(escalations, spare, &(string_vec){0});
        escalations->next_spare = clock_now() + SPARE_INTERVAL;
    }
}

bool escalations_step(struct escalations *escalations)
{
    each_escalation(escalation, escalations)
        follow(escalations, escalation);
    keep_spare(escalations);
    for (size_t i = escalations->leaving.count; i--;) {
        struct worker *worker = &escalations->leaving.items[i];
        if (worker_listen(worker)) {
            see_off(escalations, worker);
            vec_remove(&escalations->leaving, worker);
        }
    }
    return escalations->leaving.count || escalations->spare.pid || escalations->publisher->metrics->escalated;
}
