#include "fleet/program.h"

#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "fleet/opt_out.h"
#include "target/script_name.h"

/* BPF copies so much of the command line at a crash. A new instance must be judged by no more. */
#define COPIED_ARGUMENTS sizeof(((struct hw_process_context *)0)->arguments)

static uint64_t key_of(uint64_t identity, const char *script)
{
    return hash_combine(identity, hash_string(script)) | 1;
}

static bool stat_in_root(int root, const char *path, struct stat *status)
{
    int fd = file_open_regular(root, path);
    bool is_found = fd >= 0 && fstat(fd, status) == 0;
    file_close(fd);
    return is_found;
}

/* A container's files are not: its next instance will show them through another overlay, as new ones. */
static bool is_same_file_for_us(const struct module_file *file)
{
    struct stat theirs, ours;
    if (file->root < 0 || !stat_in_root(file->root, file->path, &theirs))
        return false;
    return stat_in_root(-1, file->path, &ours) && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

static string_vec list_expected_files(const struct image *image)
{
    string_vec paths = {0};
    vec_each(part, &image->parts) {
        const struct module_file *file = part->file;
        bool needs_probes = file->binary->flags & (MODULE_PROGRAM | MODULE_RUNTIME);
        if (needs_probes && !part->is_later_part && is_same_file_for_us(file))
            vec_push(&paths, must_copy(file->path));
    }
    return paths;
}

static bool is_image_of_interpreter(const struct image *image)
{
    vec_each(part, &image->parts) {
        const struct module_file *file = part->file;
        if (!(file->binary->flags & MODULE_PROGRAM))
            continue;
        if (file->binary->flags & MODULE_INTERPRETER || is_interpreter_name(file->path))
            return true;
    }
    return false;
}

/* From malloc. It is "" for a program that is no interpreter. */
static char *script_of(const struct program *program, const char *arguments, size_t size)
{
    if (!program->is_interpreter || !arguments)
        return must_copy("");
    return script_name(arguments, MIN(size, COPIED_ARGUMENTS));
}

struct program program_of_crash(const struct dying_program *dying)
{
    const struct hw_process_context *process = dying->context;
    size_t environment_size = MIN(process->environment_size, sizeof(process->environment));
    struct program program = {.identity = dying->identity,
                              .name = must_format("%.15s", process->name),
                              .is_interpreter = is_image_of_interpreter(dying->image),
                              .opts_out = environment_opts_out(process->environment, environment_size),
                              .expected_files = list_expected_files(dying->image)};
    char *script = script_of(&program, process->arguments, process->arguments_size);
    program.key = key_of(program.identity, script);
    if (*script)
        text_append(&program.name, " %.80s", script);
    free(script);
    return program;
}

void program_free(struct program *program)
{
    free(program->name);
    string_vec_free(&program->expected_files);
    *program = (struct program){0};
}

bool program_has_instance(const struct program *program, uint32_t pid, uint64_t identity)
{
    if (identity != program->identity)
        return false;
    if (!program->is_interpreter)
        return true;
    size_t size = 0;
    char *arguments = proc_read(pid, "cmdline", &size);
    char *script = script_of(program, arguments, size);
    bool is_same_script = key_of(identity, script) == program->key;
    free(script);
    free(arguments);
    return is_same_script;
}
