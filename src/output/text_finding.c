#include "output/text_finding.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"
#include "output/text_memory.h"
#include "output/text_stack.h"
#include "output/words/finding_words.h"

#define MAIN_STACK_LINES 16
#define OTHER_STACK_LINES 10
#define BYSTANDER_LINES 3
#define SHOWN_THREAD_IDS 6

static bool is_shown_elsewhere(const struct finding *finding, size_t role)
{
    uint32_t stack = finding->stacks[role].stack;
    vec_each(thread, &finding->blocked)
        if (thread->stack == stack)
            return true;
    return role != STACK_MAIN &&
           (role == STACK_WRITE || (role == STACK_FORK && stack == finding->stacks[STACK_MAIN].stack) ||
            finding->kind == FINDING_LEAK);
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
    bool says_little =
        role == STACK_MAIN && finding->is_found_by_chance && !stack_own_frame(catalog, stack->stack);
    text_put_stack(report, catalog, stack->stack, says_little ? BYSTANDER_LINES : limit);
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

static void put_figures(const struct text_report *report, struct catalog *catalog,
                        const struct out_of_memory_facts *facts)
{
    text_end_line(report);
    text_put_parts(report, catalog, &facts->figures);
    if (facts->grown.count)
        text_put_line(report, STYLE_STRONG, "  What had grown:");
    vec_each(growth, &facts->grown)
        text_put_entry(report, catalog, text_bytes(growth->bytes).text, growth->stack, NULL);
}

static void put_threads(const struct text_report *report, struct catalog *catalog,
                        const struct finding *finding)
{
    vec_each(thread, &finding->blocked) {
        text_end_line(report);
        text_put(report, STYLE_STRONG, "  %s %u stands here:",
                 thread->tid == thread->pid && thread->pid != finding->pid ? "Process" : "Thread",
                 thread->tid);
        text_end_line(report);
        text_put_stack(report, catalog, thread->stack, MAIN_STACK_LINES);
    }
    if (finding->other_threads.count)
        text_end_line(report);
    vec_each(group, &finding->other_threads) {
        text_put(report, STYLE_FAINT, "  %zu other thread%s in %s (", group->tids.count,
                 text_plural(group->tids.count), stack_culprit(catalog, group->first.stack));
        for (size_t i = 0; i < MIN(group->tids.count, SHOWN_THREAD_IDS); i++)
            text_put(report, STYLE_FAINT, "%s%u", i ? ", " : "", group->tids.items[i]);
        text_put(report, STYLE_FAINT, "%s)", group->tids.count > SHOWN_THREAD_IDS ? ", ..." : "");
        text_end_line(report);
    }
}

static void put_headline(const struct text_report *report, struct catalog *catalog,
                         const struct finding *finding, const char *message)
{
    const struct finding_kind_info *kind = &finding_kinds[finding->kind];
    text_end_line(report);
    text_put(report, finding->is_error ? STYLE_ERROR : STYLE_WARNING,
             "heapwarden: %s: %s:", finding->is_error ? "ERROR" : "WARNING", kind->name);
    text_put(report, STYLE_STRONG, " %s", message);
    text_end_line(report);
    struct origin origin = stack_origin(catalog, finding_cause_stack(finding));
    if (origin.is_own) {
        text_put(report, STYLE_STRONG, "  at %s", origin_describe(catalog, &origin));
        text_put_origin_rest(report, catalog, &origin);
    }
    text_put(report, STYLE_PLAIN, "  ");
    if (finding->pid)
        text_put(report, STYLE_PLAIN, "%s, process %u, ", catalog_text(catalog, finding->process_name),
                 finding->pid);
    vec_each(label, &finding->labels)
        text_put(report, STYLE_PLAIN, "%s, ", catalog_text(catalog, *label));
    if (finding->address)
        text_put(report, STYLE_PLAIN, "address 0x%" PRIx64 ", ", finding->address);
    text_put(report, STYLE_PLAIN, "fingerprint %016" PRIx64, finding->fingerprint);
    text_end_line(report);
}

static void put_damaged_bytes(const struct text_report *report, const char *hex)
{
    enum {
        LEAST_TEXT = 4
    };
    char *text = must_alloc(strlen(hex) + 1);
    size_t length = 0;
    text_put(report, STYLE_PLAIN, "  The damaged bytes:");
    for (size_t at = 0; at + 1 < strlen(hex); at += 2) {
        int byte = (int)strtol((char[]){hex[at], hex[at + 1], 0}, NULL, 16);
        text_put(report, STYLE_PLAIN, " %.2s", hex + at);
        if (2 * length == at && isprint(byte))
            text[length++] = (char)byte;
    }
    if (length >= LEAST_TEXT)
        text_put(report, STYLE_PLAIN, " (\"%s\")", text);
    text_end_line(report);
    free(text);
}

static void put_sentence(const struct text_report *report, const char *label, const char *sentence)
{
    if (!sentence)
        return;
    text_put(report, STYLE_PLAIN, "  %s: %s", label, sentence);
    text_end_line(report);
}

static void put_finding(const struct text_report *report, struct catalog *catalog,
                        const struct finding *finding)
{
    struct finding_words words = finding_words_of(catalog, finding);
    put_headline(report, catalog, finding, words.message);
    put_sentence(report, "Evidence", words.evidence);
    if (finding->damaged_bytes)
        put_damaged_bytes(report, catalog_text(catalog, finding->damaged_bytes));
    put_sentence(report, "A second cause fits", words.other_cause);
    if (words.chain.count)
        text_end_line(report);
    for (size_t i = 0; i < words.chain.count; i++) {
        text_put(report, STYLE_PLAIN, "  %zu. %s", i + 1, words.chain.items[i]);
        text_end_line(report);
    }
    if (finding->facts.type == FACTS_OUT_OF_MEMORY)
        put_figures(report, catalog, &finding->facts.out_of_memory);
    put_stacks(report, catalog, finding, &words);
    put_threads(report, catalog, finding);
    text_end_line(report);
    text_put(report, STYLE_HINT, "  Hint: %s", words.hint);
    text_end_line(report);
    text_end_line(report);
    finding_words_free(&words);
}

/* In one write, so that a target's output does not land in the middle. */
void text_put_finding(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding)
{
    /* The text is gathered and written in one piece, because the target may share our terminal. */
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
