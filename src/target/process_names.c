#include "target/process_names.h"

#include <unistd.h>

#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "target/processes.h"
#include "target/script_name.h"

/* The script of an interpreter's command line, from malloc; or NULL. Inline code is none. */
static char *script_of_command(const char *words, size_t size)
{
    if (!words || !is_interpreter_name(words))
        return NULL;
    char *script = script_name(words, size);
    if (*script && !strpbrk(script, "\n;(") && !text_starts_with(script, "import "))
        return script;
    free(script);
    return NULL;
}

char *process_script(uint32_t pid)
{
    size_t size = 0;
    char *words = proc_read(pid, "cmdline", &size);
    char *script = script_of_command(words, size);
    char *name = NULL;
    if (words && is_interpreter_name(words))
        name = must_copy(text_basename(script ? script : words));
    free(script);
    free(words);
    return name;
}

/* A name stands for the end of a path, so `train.py` and `jobs/train.py` both match /home/jobs/train.py. */
static bool is_name_of_path(const char *name, const char *path)
{
    if (!path || !text_ends_with(path, name))
        return false;
    size_t start = strlen(path) - strlen(name);
    return start == 0 || path[start - 1] == '/';
}

static bool has_name(uint32_t pid, const struct process_status *status, const char *name)
{
    size_t size = 0;
    char *words = proc_read(pid, "cmdline", &size);
    char *script = script_of_command(words, size);
    bool matches =
        !strcmp(status->name, name) || is_name_of_path(name, words) || is_name_of_path(name, script);
    free(script);
    free(words);
    return matches;
}

/* `parents` maps pids to their parents. The steps are bounded, because reused pids can make a loop. */
static bool has_ancestor_in(const struct map *set, const struct map *parents, uint32_t pid)
{
    for (size_t steps = 0; pid && steps < parents->count; steps++) {
        pid = (uint32_t)map_get(parents, pid);
        if (pid && map_get(set, pid))
            return true;
    }
    return false;
}

u32_vec processes_named(const char *name)
{
    while (text_starts_with(name, "./"))
        name += strlen("./");
    u32_vec all = processes_all();
    struct map parents = {0}, matching = {0};
    vec_each(pid, &all) {
        struct process_status status;
        if (!process_read_status(*pid, &status))
            continue;
        map_put(&parents, *pid)->value = status.parent;
        if (*name && !status.is_zombie && !status.is_kernel_thread && has_name(*pid, &status, name))
            map_put(&matching, *pid)->value = true;
    }
    uint32_t own = (uint32_t)getpid();
    for (size_t steps = 0; own && steps < parents.count; steps++) {
        map_put(&matching, own)->value = false;
        own = (uint32_t)map_get(&parents, own);
    }

    u32_vec first = {0};
    vec_each(pid, &all)
        if (map_get(&matching, *pid) && !has_ancestor_in(&matching, &parents, *pid))
            vec_push(&first, *pid);
    map_free(&parents);
    map_free(&matching);
    vec_free(&all);
    return first;
}
