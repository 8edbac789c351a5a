#include "cli/sudo_command.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/child.h"

static void append_word(char **line, const char *word)
{
    char *quoted = text_for_shell(word);
    text_append(line, " %s", quoted);
    free(quoted);
}

/* Links are not followed, because a virtual environment's python is one, and finds its packages by that. */
static void append_program(char **line, const char *name)
{
    char *path = NULL;
    bool is_found = child_find_program(name, &path) == 0;
    append_word(line, is_found ? path : name);
    free(path);
}

void sudo_command_suggest(const struct options *options)
{
    char *line = must_copy("sudo");
    char *own_path = realpath("/proc/self/exe", NULL);
    append_word(&line, own_path ? own_path : "heapwarden");
    append_word(&line, options->given_to->name);
    for (char **word = options->arguments; *word; word++) {
        bool is_program = options->command == COMMAND_RUN && *word == options->operands.items[0];
        if (is_program)
            append_program(&line, *word);
        else
            append_word(&line, *word);
    }
    log_note("to run it as root: %s", line);
    free(own_path);
    free(line);
}
