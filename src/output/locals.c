#include "output/locals.h"

#include "base/text.h"
#include "model/locals.h"
#include "model/origin.h"

static bool begins_frame(const local_vec *variables, const struct local_variable *variable)
{
    return variable == variables->items || variable[-1].depth != variable->depth;
}

/* The text of a variable is "name=value". Returns the length of the name. */
static int split_variable(const char *text, const char **value)
{
    size_t length = strcspn(text, "=");
    *value = text[length] ? text + length + 1 : "";
    return (int)length;
}

void text_put_locals(const struct text_report *report, struct catalog *catalog, const struct process *process,
                     uint64_t owner, const char *whose)
{
    const local_vec *variables = locals_of(&process->locals, owner);
    if (!variables)
        return;
    vec_each(variable, variables) {
        if (!report->has_full_stacks && !stack_from_own_code(catalog, variable->stack))
            continue;
        if (begins_frame(variables, variable)) {
            struct origin origin = stack_origin(catalog, variable->stack);
            text_put_line(report, STYLE_FAINT, "    Locals%s%s at %s:", whose ? " of " : "",
                          whose ? whose : "", origin_describe(catalog, &origin));
        }
        const char *text = catalog_text(catalog, variable->text);
        const char *value;
        int name_length = split_variable(text, &value);
        text_put_line(report, STYLE_PLAIN, "        %.*s = %s", name_length, text, value);
    }
}

void json_add_locals(json_object *record, struct catalog *catalog, const struct process *process,
                     uint64_t owner)
{
    const local_vec *variables = locals_of(&process->locals, owner);
    if (!variables)
        return;
    json_object *frames = json_add_array(record, "locals");
    json_object *values = NULL;
    vec_each(variable, variables) {
        if (begins_frame(variables, variable)) {
            struct stack_line line = stack_origin_line(catalog, variable->stack);
            json_object *frame = json_append_object(frames);
            json_add_text(frame, "function", line.function);
            json_add_text(frame, "file", line.file);
            json_add_number(frame, "line", line.line);
            values = json_add_object(frame, "variables");
        }
        const char *text = catalog_text(catalog, variable->text);
        const char *value;
        char *name = must_format("%.*s", split_variable(text, &value), text);
        char *key = text_printable(name);
        json_add_text(values, key, value);
        free(key);
        free(name);
    }
}
