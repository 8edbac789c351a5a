#include "output/sarif.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"
#include "output/words/blind_spot_words.h"
#include "output/words/finding_words.h"

#define FRAMES_KEPT 100

struct sarif {
    struct catalog *catalog;
    char *root; /* with a slash at its end */
};

/* Braces would be placeholders, and `](` would make a link. */
static void add_message(json_object *object, const char *key, const char *text)
{
    char *escaped = must_alloc(2 * strlen(text) + 1), *end = escaped;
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

static void add_artifact(const struct sarif *sarif, json_object *place, const char *path)
{
    path += text_starts_with(path, sarif->root) ? strlen(sarif->root) : 0;
    path += text_starts_with(path, "./") ? 2 : 0;
    char *uri = must_copy(*path == '/' ? "file://" : "");
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        text_append(&uri, isalnum(*at) || strchr("/-._~", *at) ? "%c" : "%%%02X", *at);
    json_object *artifact = json_add_object(place, "artifactLocation");
    json_add_text(artifact, "uri", uri);
    json_add_text(artifact, "uriBaseId", *path == '/' ? NULL : "%SRCROOT%");
    free(uri);
}

static void fill_location(const struct sarif *sarif, json_object *location, const struct stack_line *line)
{
    json_add_text(json_append_object(json_add_array(location, "logicalLocations")), "fullyQualifiedName",
                  line->function);
    if (!*line->file && !*line->module)
        return;
    json_object *place = json_add_object(location, "physicalLocation");
    add_artifact(sarif, place, *line->file ? line->file : line->module);
    if (*line->file && line->line)
        json_add_number(json_add_object(place, "region"), "startLine", line->line);
}

static void append_stack(const struct sarif *sarif, json_object *stacks, uint32_t stack, const char *title)
{
    json_object *entry = json_object_new_object(), *frames = json_add_array(entry, "frames");
    stack_lines lines = stack_expand(sarif->catalog, stack);
    add_message(entry, "message", title);
    for (size_t i = 0; i < MIN(lines.count, FRAMES_KEPT); i++)
        fill_location(sarif, json_add_object(json_append_object(frames), "location"), &lines.items[i]);
    json_object_array_add(stacks, entry);
    vec_free(&lines);
}

static void fill_result(const struct sarif *sarif, json_object *result, const struct finding *finding)
{
    struct finding_words words = finding_words_of(sarif->catalog, finding);
    char *text = must_format("%s.", words.message),
         *fingerprint = must_format("%016" PRIx64, finding->fingerprint);
    vec_each(sentence, &words.chain)
        text_append(&text, " %s", *sentence);
    text_append(&text, " %s", words.hint);
    json_add_text(result, "ruleId", finding_kinds[finding->kind].name);
    json_add_text(result, "level", finding->is_error ? "error" : "warning");
    add_message(result, "message", text);
    json_add_text(json_add_object(result, "partialFingerprints"), "heapwarden/v1", fingerprint);
    json_add_number(result, "occurrenceCount", MAX(finding->count, 1));
    struct stack_line origin = stack_origin_line(sarif->catalog, finding_cause_stack(finding));
    if (origin.function)
        fill_location(sarif, json_append_object(json_add_array(result, "locations")), &origin);

    json_object *stacks = json_add_array(result, "stacks");
    for (enum stack_role role = 0; role < STACK_ROLES; role++)
        if (finding->stacks[role].stack && role != STACK_WRITE)
            append_stack(sarif, stacks, finding->stacks[role].stack, words.titles[role]);
    vec_each(thread, &finding->blocked) {
        char *title = must_format("Thread %u waits", thread->tid);
        append_stack(sarif, stacks, thread->stack, title);
        free(title);
    }
    finding_words_free(&words);
    free(fingerprint);
    free(text);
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
