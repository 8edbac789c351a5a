#include "output/text/text_finding.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"
#include "output/text/text_devices.h"
#include "output/text/text_growth.h"
#include "output/text/text_memory.h"
#include "output/text/text_stack.h"
#include "output/words/finding_words.h"
#include "output/words/related_words.h"
#include "output/words/task_words.h"
#include "output/words/thread_label.h"

#define MAIN_STACK_LINES 16
#define OTHER_STACK_LINES 10
/* For a stack that has only come upon the damage, and has none of the user's code. */
#define INCIDENTAL_STACK_LINES 3
/* Fewer printable bytes in a row may well be chance. */
#define LEAST_TEXT_BYTES 4
#define SHOWN_THREAD_IDS 6

static bool is_shown_elsewhere(const struct finding *finding, size_t role)
{
    uint32_t stack = finding->stacks[role].stack;
    vec_each(thread, &finding->blocked)
        if (thread->stack == stack)
            return true;
    vec_each(task, &finding->blocked_tasks.tasks)
        if (task->stack == stack)
            return true;
    if (role == STACK_MAIN)
        return false;
    /* These only repeat the main stack: that of a write that was caught as it happened, and the one that
     * allocated a leak. */
    if (role == STACK_WRITE || finding->kind == FINDING_LEAK)
        return true;
    return role == STACK_FORK && stack == finding->stacks[STACK_MAIN].stack;
}

static void put_stack(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding, const char *title, enum stack_role role, size_t limit)
{
    const struct finding_stack *stack = &finding->stacks[role];
    if (!stack->stack || is_shown_elsewhere(finding, role))
        return;
    text_end_line(report);
    text_put(report, STYLE_STRONG, "  %s here", title);
    if (stack->tid)
        text_put(report, STYLE_PLAIN, " (thread %u)", stack->tid);
    text_put_line(report, STYLE_STRONG, ":");
    bool is_incidental =
        role == STACK_MAIN && finding->is_found_by_chance && !stack_from_own_code(catalog, stack->stack);
    text_put_stack(report, catalog, stack->stack, is_incidental ? INCIDENTAL_STACK_LINES : limit);
}

static void put_stacks(const struct text_report *report, struct catalog *catalog,
                       const struct finding *finding, const struct finding_words *words)
{
    enum stack_role cause = finding_cause_role(finding);
    put_stack(report, catalog, finding, words->titles[cause], cause, MAIN_STACK_LINES);
    for (enum stack_role role = 0; role < STACK_ROLES; role++)
        if (role != cause)
            put_stack(report, catalog, finding, words->titles[role], role, OTHER_STACK_LINES);
}

/* A thread whose call is one of the finding's own stacks has been named with that. */
static bool is_among_stacks(const struct finding *finding, const struct event *thread)
{
    for (enum stack_role role = 0; role < STACK_ROLES; role++)
        if (finding->stacks[role].stack == thread->stack && finding->stacks[role].tid == thread->related.tid)
            return true;
    return false;
}

static void put_related_threads(const struct text_report *report, struct catalog *catalog,
                                const struct finding *finding)
{
    vec_each(thread, &finding->related) {
        if (is_among_stacks(finding, thread))
            continue;
        char *title = related_thread_title(thread);
        text_end_line(report);
        text_put_line(report, STYLE_STRONG, "  %s here:", title);
        text_put_stack(report, catalog, thread->stack, OTHER_STACK_LINES);
        free(title);
    }
}

static void put_figures(const struct text_report *report, struct catalog *catalog,
                        const struct out_of_memory_facts *facts)
{
    text_end_line(report);
    text_put_parts(report, catalog, &facts->figures, facts->unsurveyed);
    entry_vec lines = {0};
    vec_each(growth, &facts->grown)
        vec_push(&lines, (struct entry){.value = growth->bytes,
                                        .stack = growth->stack,
                                        .first_written = growth->first_written});
    text_put_growth_lines(report, catalog, &lines, "  ", "What had grown");
    vec_free(&lines);
}

static void put_blocked_thread(const struct text_report *report, struct catalog *catalog,
                               const struct finding *finding, const struct thread_view *thread)
{
    bool is_another_process = thread->tid == thread->pid && thread->pid != finding->pid;
    text_end_line(report);
    text_put_line(report, STYLE_STRONG, "  %s %s stands here:", is_another_process ? "Process" : "Thread",
                  thread_label(catalog, thread));
    text_put_stack(report, catalog, thread->stack, MAIN_STACK_LINES);
}

static void put_other_threads(const struct text_report *report, struct catalog *catalog,
                              const struct thread_group *group)
{
    size_t count = group->tids.count;
    text_put(report, STYLE_FAINT, "  %zu other thread%s in %s (", count, text_plural(count),
             stack_culprit(catalog, group->first.stack));
    for (size_t i = 0; i < MIN(count, SHOWN_THREAD_IDS); i++)
        text_put(report, STYLE_FAINT, "%s%u", i ? ", " : "", group->tids.items[i]);
    text_put_line(report, STYLE_FAINT, "%s)", count > SHOWN_THREAD_IDS ? ", ..." : "");
}

static void put_threads(const struct text_report *report, struct catalog *catalog,
                        const struct finding *finding)
{
    vec_each(thread, &finding->blocked)
        put_blocked_thread(report, catalog, finding, thread);
    vec_each(task, &finding->blocked_tasks.tasks) {
        text_end_line(report);
        text_put_line(report, STYLE_STRONG, "  Task \"%s\" stands here:", task_name(catalog, task));
        text_put_stack(report, catalog, task->stack, MAIN_STACK_LINES);
    }
    if (finding->other_threads.count)
        text_end_line(report);
    vec_each(group, &finding->other_threads)
        put_other_threads(report, catalog, group);
}

static void put_headline(const struct text_report *report, struct catalog *catalog,
                         const struct finding *finding, const char *message)
{
    enum style style = finding->is_error ? STYLE_ERROR : STYLE_WARNING;
    const char *severity = finding->is_error ? "ERROR" : "WARNING";
    text_end_line(report);
    text_put(report, style, "heapwarden: %s: %s:", severity, finding_kinds[finding->kind].name);
    text_put_line(report, STYLE_STRONG, " %s", message);
    struct origin origin = stack_origin(catalog, finding_cause_stack(finding));
    if (origin.is_own) {
        text_put(report, STYLE_STRONG, "  at %s", origin_describe(catalog, &origin));
        text_put_origin_rest(report, catalog, &origin);
    }
}

static void put_identity(const struct text_report *report, const struct catalog *catalog,
                         const struct finding *finding)
{
    text_put(report, STYLE_PLAIN, "  ");
    if (finding->pid)
        text_put(report, STYLE_PLAIN, "%s, process %u, ",
                 catalog_text(catalog, finding_process_title(finding)), finding->pid);
    vec_each(label, &finding->labels)
        text_put(report, STYLE_PLAIN, "%s, ", catalog_text(catalog, *label));
    if (finding->address)
        text_put(report, STYLE_PLAIN, "address 0x%" PRIx64 ", ", finding->address);
    text_put_line(report, STYLE_PLAIN, "fingerprint %016" PRIx64, finding->fingerprint);
}

/* Decodes the bytes up to the first that is not printable. The caller frees the result. */
static char *leading_text_of(const char *hex)
{
    size_t count = strlen(hex) / 2;
    char *text = must_alloc(count + 1);
    for (size_t i = 0; i < count; i++) {
        char digits[] = {hex[2 * i], hex[2 * i + 1], 0};
        int byte = (int)strtol(digits, NULL, 16);
        if (!isprint(byte))
            break;
        text[i] = (char)byte;
    }
    return text;
}

/* A string that has overflowed its buffer is easy to recognize, so bytes that read as text are shown as that
 * too. */
static void put_damaged_bytes(const struct text_report *report, const char *hex)
{
    text_put(report, STYLE_PLAIN, "  The damaged bytes:");
    for (size_t i = 0; i < strlen(hex) / 2; i++)
        text_put(report, STYLE_PLAIN, " %.2s", hex + 2 * i);
    char *text = leading_text_of(hex);
    if (strlen(text) >= LEAST_TEXT_BYTES)
        text_put(report, STYLE_PLAIN, " (\"%s\")", text);
    text_end_line(report);
    free(text);
}

static void put_sentence(const struct text_report *report, const char *label, const char *sentence)
{
    if (sentence)
        text_put_line(report, STYLE_PLAIN, "  %s: %s", label, sentence);
}

/* The numbered sentences that say who waits for whom. */
static void put_chain(const struct text_report *report, const string_vec *chain)
{
    if (chain->count)
        text_end_line(report);
    for (size_t i = 0; i < chain->count; i++)
        text_put_line(report, STYLE_PLAIN, "  %zu. %s", i + 1, chain->items[i]);
}

static void put_finding(const struct text_report *report, struct catalog *catalog,
                        const struct finding *finding)
{
    struct finding_words words = finding_words_of(catalog, finding);
    put_headline(report, catalog, finding, words.message);
    put_identity(report, catalog, finding);
    put_sentence(report, "Evidence", words.evidence);
    if (finding->damaged_bytes)
        put_damaged_bytes(report, catalog_text(catalog, finding->damaged_bytes));
    put_sentence(report, finding->has_size ? "A second cause fits" : "One cause that fits",
                 words.other_cause);
    put_chain(report, &words.chain);
    if (finding->facts.type == FACTS_OUT_OF_MEMORY)
        put_figures(report, catalog, &finding->facts.out_of_memory);
    if (finding->facts.type == FACTS_DEVICE_REFUSAL)
        text_put_refusal(report, catalog, &finding->facts.device_refusal);
    put_stacks(report, catalog, finding, &words);
    put_related_threads(report, catalog, finding);
    put_threads(report, catalog, finding);
    text_end_line(report);
    text_put_line(report, STYLE_HINT, "  Hint: %s", words.hint);
    text_end_line(report);
    finding_words_free(&words);
}

void text_put_finding(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding)
{
    char *text;
    size_t size;
    FILE *buffer = open_memstream(&text, &size);
    struct text_report about_process = *report;
    about_process.pid = finding->pid;
    if (buffer)
        about_process.out = buffer;
    put_finding(&about_process, catalog, finding);
    if (buffer && !fclose(buffer)) {
        fwrite(text, 1, size, report->out);
        free(text);
    }
    fflush(report->out);
}
