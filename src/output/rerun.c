#include "output/rerun.h"

#include <assert.h>

#include "base/text.h"
#include "model/origin.h"

/* The JSON field is an array: "--guard", its value, "--guard-block", its value. */
enum {
    INDEX_OF_GUARD = 1,
    INDEX_OF_BLOCK = 3,
    JSON_WORDS = 4,
};

/* A pattern that matches the function, and can stand between single quotes. From malloc. */
static char *pattern_for_function(const char *short_name)
{
    char *pattern = must_copy(short_name);
    for (char *at = pattern; *at; at++)
        if (*at == '\'')
            *at = '*';
    /* The full name does not contain the mark that stands for its template arguments. A pattern may match any
     * part of a name, so it can simply end there. */
    char *omission = strstr(pattern, "<...>");
    if (omission)
        *omission = '\0';
    return pattern;
}

struct rerun rerun_of_finding(struct catalog *catalog, const struct finding *finding)
{
    if (!finding->has_block_to_watch)
        return (struct rerun){0};
    /* A finding that accuses no block watches the one that it gives as a possible cause. */
    enum stack_role role = finding->has_size ? STACK_ALLOC : STACK_OTHER_ALLOC;
    const char *function = stack_culprit_function(catalog, finding->stacks[role].stack);
    return (struct rerun){pattern_for_function(function), finding->block_to_watch};
}

struct rerun rerun_of_json(json_object *finding)
{
    struct rerun rerun = {0};
    json_object *words = json_object_object_get(finding, "rerun");
    if (!json_object_is_type(words, json_type_array) || json_object_array_length(words) != JSON_WORDS)
        return rerun;
    const char *guard = json_object_get_string(json_object_array_get_idx(words, INDEX_OF_GUARD));
    const char *block = json_object_get_string(json_object_array_get_idx(words, INDEX_OF_BLOCK));
    if (!guard || !block || !block_choice_parse(block, &rerun.block))
        return (struct rerun){0};
    rerun.guard = must_copy(guard);
    return rerun;
}

void rerun_free(struct rerun *rerun)
{
    free(rerun->guard);
    *rerun = (struct rerun){0};
}

void rerun_add_to_json(const struct rerun *rerun, json_object *finding)
{
    if (!rerun->guard)
        return;
    char *guard = text_printable(rerun->guard);
    char *block = block_choice_format(&rerun->block);
    const char *words[JSON_WORDS] = {"--guard", guard, "--guard-block", block};
    json_object *array = json_object_new_array();
    for (size_t i = 0; i < JSON_WORDS; i++)
        json_object_array_add(array, json_object_new_string(words[i]));
    json_object_object_add(finding, "rerun", array);
    free(guard);
    free(block);
}

void rerun_append_arguments(const struct rerun *rerun, string_vec *arguments)
{
    if (!rerun->guard)
        return;
    char *block = block_choice_format(&rerun->block);
    vec_push(arguments, must_format("--guard=%s", rerun->guard));
    vec_push(arguments, must_format("--guard-block=%s", block));
    free(block);
}

char *rerun_for_shell(const struct rerun *rerun)
{
    assert(rerun->guard);
    char *block = block_choice_format(&rerun->block);
    char *options = must_format("--guard '%s' --guard-block %s", rerun->guard, block);
    free(block);
    return options;
}
