#include "output/words/job_words.h"

#include "output/words/wording.h"

#define RUNS_NAMED 6
#define GROUPS_IN_MESSAGE 3
#define PEERS_NAMED 4
#define HOW_TO_GATHER                                                                                        \
    "Run `heapwarden inspect --record FILE NAME` on every host, and give all the files to `heapwarden "      \
    "report`."

const char *job_state_name(enum job_state state)
{
    static const char *const names[JOB_STATES] = {
        [JOB_IS_AMBIGUOUS] = "ambiguous",
        [JOB_HAS_NO_WAITER] = "none-waits",
        [JOB_GOES_ON] = "progress",
        [JOB_HAS_DEAD_RANK] = "dead-rank",
        [JOB_HAS_OUTSIDER] = "rank-outside",
        [JOB_LACKS_RANKS] = "missing-ranks",
        [JOB_HAS_DIFFERENT_COLLECTIVES] = "different-collectives",
        [JOB_ALL_WAIT] = "all-wait",
    };
    return names[state];
}

/* "rank 5", "ranks 4 and 5" or "ranks 0-4, 6 and 9-63". */
static char *name_ranks(const u32_vec *numbers)
{
    char *text = must_format("rank%s", text_plural(numbers->count));
    size_t start = 0;
    for (size_t runs = 0; start < numbers->count && runs < RUNS_NAMED; runs++) {
        size_t end = start + 1;
        while (end < numbers->count && numbers->items[end] == numbers->items[end - 1] + 1)
            end++;
        /* Two neighbours read better as two numbers. */
        if (end == start + 2)
            end = start + 1;
        const char *separator = end == numbers->count ? " and " : ", ";
        text_append(&text, "%s%u", runs ? separator : " ", numbers->items[start]);
        if (end > start + 1)
            text_append(&text, "-%u", numbers->items[end - 1]);
        start = end;
    }
    if (start < numbers->count)
        text_append(&text, " and %zu more", numbers->count - start);
    return text;
}

char *rank_group_name(const struct catalog *catalog, const struct rank_group *group)
{
    char *name = name_ranks(&group->numbers);
    if (group->is_on_one_host && group->first.process.host)
        text_append(&name, ", on %s,", catalog_text(catalog, group->first.process.host));
    return name;
}

/* Appends " in load_batch at train.py:40". A collective takes the place of the function. */
static void append_place(char **text, struct catalog *catalog, uint32_t stack, uint32_t collective)
{
    struct stack_line line = stack_origin_line(catalog, stack);
    if (collective)
        text_append(text, " in %s", catalog_text(catalog, collective));
    else
        text_append(text, " in %s",
                    line.function ? function_short_name(catalog, line.function) : "unknown code");
    if (line.function && *line.file)
        text_append(text, " at %s:%u", text_basename(line.file), line.line);
}

static void append_state(char **text, struct catalog *catalog, const struct rank_group *group)
{
    const struct job_rank *rank = &group->first;
    bool is_one = group->numbers.count == 1;
    if (rank->seen.flags & RANK_HAS_DIED) {
        text_append(text, is_one ? " has died" : " have died");
        return;
    }
    if (rank->seen.rank.collective)
        text_append(text, is_one ? " waits" : " wait");
    else
        text_append(text, is_one ? " is" : " are");
    append_place(text, catalog, rank->seen.stack, rank->seen.rank.collective);
    if (rank->worker_pid) {
        text_append(text, ", with a worker");
        append_place(text, catalog, rank->worker_stack, 0);
    }
}

static void append_group(char **text, struct catalog *catalog, const struct job_verdict *verdict,
                         const struct rank_group *group)
{
    size_t count = group->numbers.count;
    bool is_last = group == &verdict->groups.items[verdict->groups.count - 1];
    /* "The other 63" is true only if the message has already accounted for every remaining rank. */
    bool names_every_group = verdict->groups.count <= GROUPS_IN_MESSAGE;
    bool names_every_missing_rank = !verdict->missing.count || verdict->state == JOB_LACKS_RANKS;
    bool ends_list = is_last && *text;
    bool follows_all_others = ends_list && names_every_group && names_every_missing_rank;
    text_append(text, "%s", *text ? "; " : "");
    if (count == verdict->size) {
        text_append(text, "all %zu ranks", count);
    } else if (follows_all_others && count > 1) {
        text_append(text, "the other %zu", count);
    } else {
        char *name = rank_group_name(catalog, group);
        text_append(text, "%s", name);
        free(name);
    }
    append_state(text, catalog, group);
}

/* The largest group that waits is the last, and is always named. */
static void append_groups(char **text, struct catalog *catalog, const struct job_verdict *verdict)
{
    size_t left_out = 0;
    for (size_t i = 0; i < verdict->groups.count; i++) {
        if (i + 1 < GROUPS_IN_MESSAGE || i + 1 == verdict->groups.count)
            append_group(text, catalog, verdict, &verdict->groups.items[i]);
        else
            left_out += verdict->groups.items[i].numbers.count;
    }
    if (left_out)
        text_append(text, "; %zu more stand%s elsewhere", left_out, left_out == 1 ? "s" : "");
}

static void append_missing(char **text, const struct job_verdict *verdict)
{
    char *name = name_ranks(&verdict->missing);
    text_append(text, "%s%s of %u %s missing", *text ? "; " : "", name, verdict->size,
                verdict->missing.count == 1 ? "is" : "are");
    free(name);
}

char *job_message(struct catalog *catalog, const struct job_verdict *verdict)
{
    char *text = NULL;
    switch (verdict->state) {
    case JOB_IS_AMBIGUOUS:
        return must_format("several jobs of %u ranks were seen, and cannot be told apart", verdict->size);
    case JOB_HAS_NO_WAITER:
        if (!verdict->missing.count)
            return NULL;
        return must_format("%u of a job's %u ranks %s seen, and none is in a collective", verdict->seen,
                           verdict->size, verdict->seen == 1 ? "was" : "were");
    case JOB_GOES_ON:
        return must_format(
            "the job of %u ranks is not stuck: each that is in a collective has moved within %.1f s",
            verdict->size, (double)verdict->watched / SECOND);
    case JOB_LACKS_RANKS:
        append_missing(&text, verdict);
        append_groups(&text, catalog, verdict);
        return text;
    default:
        append_groups(&text, catalog, verdict);
        if (verdict->missing.count)
            append_missing(&text, verdict);
        return text;
    }
}

static char *hint_for_missing_ranks(const struct catalog *catalog, const struct job_verdict *verdict)
{
    char *hint = must_copy("A missing rank has died, or runs on a host that was not inspected.");
    const u32_vec *peers = &verdict->unknown_peers;
    for (size_t i = 0; i < MIN(peers->count, PEERS_NAMED); i++)
        text_append(&hint, "%s%s", i ? ", " : " The others have connections to ",
                    catalog_text(catalog, peers->items[i]));
    if (peers->count)
        text_append(&hint, "%s, where no process was seen.", peers->count > PEERS_NAMED ? " and more" : "");
    text_append(&hint, " " HOW_TO_GATHER);
    return hint;
}

static char *hint_for_cause(const struct job_verdict *verdict)
{
    double seconds = (double)verdict->watched / SECOND;
    if (verdict->state == JOB_HAS_DEAD_RANK)
        return must_format("The others get no error, because process %u, which it had forked, keeps its "
                           "connections open. Its launcher's log and the kernel's say why it died.",
                           verdict->groups.items[0].first.process.pid);
    if (verdict->is_working)
        return must_format(
            "Work was still being done during the %.1f s that they were watched, so the job may "
            "only be slow. Look again later, and compare.",
            seconds);
    if (verdict->state == JOB_ALL_WAIT)
        return must_copy("No rank is elsewhere. Check that all pass the same group and the same shapes, and "
                         "then the network between the hosts.");
    char *hint = verdict->is_stuck ? must_format("No rank has moved for %.1f s. ", seconds)
                                   : must_copy("It is not proved that they stand still. ");
    text_append(
        &hint, "Every rank must make the same collectives in the same order. %s",
        verdict->state == JOB_HAS_OUTSIDER
            ? "See what the first one waits for, and whether a branch has let it skip one."
            : "Look for a branch that only some ranks take, or a loop that they run a different number "
              "of times.");
    return hint;
}

char *job_hint(struct catalog *catalog, const struct job_verdict *verdict)
{
    switch (verdict->state) {
    case JOB_IS_AMBIGUOUS:
        return must_copy("Inspect one job at a time, by the PID of its launcher.");
    case JOB_HAS_NO_WAITER:
        return must_copy("The others may be waiting for these. " HOW_TO_GATHER);
    case JOB_GOES_ON:
        return must_copy("Some ranks may be slower than others.");
    case JOB_LACKS_RANKS:
        return hint_for_missing_ranks(catalog, verdict);
    default:
        return hint_for_cause(verdict);
    }
}

void word_stuck_job(const struct wording *wording)
{
    const struct job_verdict *verdict = wording->finding->facts.stuck_job;
    wording->words->message = job_message(wording->catalog, verdict);
    wording->words->hint = job_hint(wording->catalog, verdict);
    set_title(wording, STACK_MAIN, "The rank stands");
    for (size_t i = 0; i < MIN(verdict->groups.count, GROUPS_IN_MESSAGE + 1); i++) {
        const struct rank_group *group = &verdict->groups.items[i];
        char *sentence = rank_group_name(wording->catalog, group);
        sentence[0] = 'R';
        append_state(&sentence, wording->catalog, group);
        if (!(group->first.seen.flags & RANK_HAS_DIED))
            text_append(&sentence, " (%sprocess %u)", group->numbers.count > 1 ? "the first is " : "",
                        group->first.process.pid);
        text_append(&sentence, ".");
        vec_push(&wording->words->chain, sentence);
    }
}
