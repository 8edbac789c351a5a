#include "output/json/sarif.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"
#include "output/words/blind_spot_words.h"
#include "output/words/finding_words.h"
#include "output/words/related_words.h"
#include "output/words/task_words.h"

#define FRAMES_KEPT 100

struct sarif {
    struct catalog *catalog;
    char *root; /* the working directory, with a slash at its end */
};

/* In a SARIF message, braces mark a placeholder unless they are doubled, and `](` makes a link. The text has
 * a target's names in it, so both are escaped. */
static void add_message(json_object *object, const char *key, const char *text)
{
    char *escaped = must_alloc(2 * strlen(text) + 1);
    char *end = escaped;
    for (; *text; text++) {
        *end++ = *text;
        if (*text == '{' || *text == '}')
            *end++ = *text;
        else if (*text == ']' && text[1] == '(')
            *end++ = ' ';
    }
    json_add_text(json_add_object(object, key), "text", escaped);
    free(escaped);
}

static const char *skip_prefix(const char *text, const char *prefix)
{
    return text_starts_with(text, prefix) ? text + strlen(prefix) : text;
}

/* From malloc. */
static char *uri_of(const char *path)
{
    char *uri = must_copy(*path == '/' ? "file://" : "");
    for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
        if (isalnum(*at) || strchr("/-._~", *at))
            text_append(&uri, "%c", *at);
        else
            text_append(&uri, "%%%02X", *at);
    }
    return uri;
}

static void add_artifact(const struct sarif *sarif, json_object *place, const char *path)
{
    path = skip_prefix(skip_prefix(path, sarif->root), "./");
    char *uri = uri_of(path);
    json_object *artifact = json_add_object(place, "artifactLocation");
    json_add_text(artifact, "uri", uri);
    if (*path != '/')
        json_add_text(artifact, "uriBaseId", "%SRCROOT%");
    free(uri);
}

static bool has_place(const struct stack_line *line)
{
    return line->function && (*line->file || *line->module);
}

static void fill_location(const struct sarif *sarif, json_object *location, const struct stack_line *line)
{
    json_object *function = json_append_object(json_add_array(location, "logicalLocations"));
    json_add_text(function, "fullyQualifiedName", line->function);
    if (!has_place(line))
        return;
    json_object *place = json_add_object(location, "physicalLocation");
    add_artifact(sarif, place, *line->file ? line->file : line->module);
    if (*line->file && line->line)
        json_add_number(json_add_object(place, "region"), "startLine", line->line);
}

static void append_stack(const struct sarif *sarif, json_object *stacks, uint32_t stack, const char *title)
{
    json_object *entry = json_append_object(stacks);
    json_object *frames = json_add_array(entry, "frames");
    stack_lines lines = stack_expand(sarif->catalog, stack);
    add_message(entry, "message", title);
    for (size_t i = 0; i < MIN(lines.count, FRAMES_KEPT); i++) {
        json_object *frame = json_append_object(frames);
        fill_location(sarif, json_add_object(frame, "location"), &lines.items[i]);
    }
    vec_free(&lines);
}

/* The write's stack is left out, because it is the main stack again. */
static void add_stacks(const struct sarif *sarif, json_object *result, const struct finding *finding,
                       const struct finding_words *words)
{
    json_object *stacks = json_add_array(result, "stacks");
    for (enum stack_role role = 0; role < STACK_ROLES; role++)
        if (finding->stacks[role].stack && role != STACK_WRITE)
            append_stack(sarif, stacks, finding->stacks[role].stack, words->titles[role]);
    vec_each(thread, &finding->related) {
        char *title = related_thread_title(thread);
        append_stack(sarif, stacks, thread->stack, title);
        free(title);
    }
    vec_each(task, &finding->blocked_tasks.tasks) {
        char *title = must_format("Task \"%s\" waits", task_name(sarif->catalog, task));
        append_stack(sarif, stacks, task->stack, title);
        free(title);
    }
    vec_each(thread, &finding->blocked) {
        char *title = must_format("Thread %u waits", thread->tid);
        append_stack(sarif, stacks, thread->stack, title);
        free(title);
    }
}

static void add_explanation(json_object *result, const struct finding_words *words)
{
    char *text = must_format("%s.", words->message);
    vec_each(sentence, &words->chain)
        text_append(&text, " %s", *sentence);
    text_append(&text, " %s", words->hint);
    add_message(result, "message", text);
    free(text);
}

/* The script or the program in which the finding arose, as well as it is known. From malloc. */
static char *program_of(const struct catalog *catalog, const struct finding *finding)
{
    if (finding->script)
        return must_copy(catalog_text(catalog, finding->script));
    if (finding->process_name)
        return must_copy(catalog_text(catalog, finding->process_name));
    const char *command = finding->command ? catalog_text(catalog, finding->command) : "unknown";
    bool is_quoted = *command == '\'';
    const char *word = command + is_quoted;
    return must_format("%.*s", (int)strcspn(word, is_quoted ? "'" : " "), word);
}

/* GitHub refuses a whole log if one result has no physical location. So where no line or module is known, the
 * program stands in. Another frame's line would be an innocent one. */
static void add_location(const struct sarif *sarif, json_object *result, const struct finding *finding)
{
    json_object *location = json_append_object(json_add_array(result, "locations"));
    struct stack_line origin = stack_origin_line(sarif->catalog, finding_cause_stack(finding));
    if (origin.function)
        fill_location(sarif, location, &origin);
    if (has_place(&origin))
        return;
    char *program = program_of(sarif->catalog, finding);
    add_artifact(sarif, json_add_object(location, "physicalLocation"), *program ? program : "unknown");
    add_message(location, "message", "No line is known, so this names the program.");
    free(program);
}

static void fill_result(const struct sarif *sarif, json_object *result, const struct finding *finding)
{
    struct finding_words words = finding_words_of(sarif->catalog, finding);
    char *fingerprint = must_format("%016" PRIx64, finding->fingerprint);
    json_add_text(result, "ruleId", finding_kinds[finding->kind].name);
    json_add_text(result, "level", finding->is_error ? "error" : "warning");
    add_explanation(result, &words);
    json_add_text(json_add_object(result, "partialFingerprints"), "heapwarden/v1", fingerprint);
    json_add_number(result, "occurrenceCount", MAX(finding->count, 1));
    add_location(sarif, result, finding);
    add_stacks(sarif, result, finding, &words);
    finding_words_free(&words);
    free(fingerprint);
}

static void add_tool(json_object *run)
{
    json_object *driver = json_add_object(json_add_object(run, "tool"), "driver");
    json_add_text(driver, "name", "heapwarden");
    json_add_text(driver, "version", HEAPWARDEN_VERSION);
    json_object *rules = json_add_array(driver, "rules");
    for (enum finding_kind kind = 0; kind < FINDING_KINDS; kind++) {
        json_object *rule = json_append_object(rules);
        json_add_text(rule, "id", finding_kinds[kind].name);
        add_message(rule, "shortDescription", finding_kind_meaning(kind));
    }
}

/* An empty list of results is no all-clear if something went unseen. */
static void add_invocation(json_object *run, const struct model *model)
{
    json_object *invocation = json_append_object(json_add_array(run, "invocations"));
    json_add_flag(invocation, "executionSuccessful", true);
    json_object *notes = json_add_array(invocation, "toolExecutionNotifications");
    vec_each(spot, &model->blind_spots)
        add_message(json_append_object(notes), "message", blind_spot_words(model->catalog, spot));
    if (model->lost)
        add_message(json_append_object(notes), "message", "events were lost, so findings may be missing");
}

json_object *sarif_log(const struct analysis *analysis)
{
    char *directory = realpath(".", NULL);
    struct sarif sarif = {analysis->catalog, must_format("%s/", directory ? directory : "")};
    json_object *log = json_object_new_object();
    json_add_text(log, "version", "2.1.0");
    json_object *run = json_append_object(json_add_array(log, "runs"));
    add_tool(run);
    add_invocation(run, analysis->model);
    json_object *results = json_add_array(run, "results");
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            fill_result(&sarif, json_append_object(results), *finding);
    free(sarif.root);
    free(directory);
    return log;
}
