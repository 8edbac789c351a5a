#include "cli/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/caller.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_SYMBOLIC_LINKS 40 /* as many as the kernel follows in one path */

/* A regular file that an option names. If it does not exist yet, it is known by its directory and name. */
struct named_file {
    const char *path;
    const char *role; /* the option, or words for an operand */
    dev_t device;
    ino_t inode;
    char new_name[NAME_MAX + 1];
};

typedef VEC(struct named_file) named_files;

static char *directory_of(const char *path)
{
    int length = (int)(text_basename(path) - path);
    return length ? must_format("%.*s", length, path) : must_copy("./");
}

/* Where open() would create the file: behind a symbolic link that leads nowhere yet, if the path is one. */
static char *path_of_new_file(const char *path)
{
    char *followed = must_copy(path);
    for (int links = 0; links < MAX_SYMBOLIC_LINKS; links++) {
        char destination[PATH_MAX] = "";
        if (readlink(followed, destination, sizeof(destination) - 1) < 0)
            break;
        char *directory = directory_of(followed);
        free(followed);
        followed = must_format("%s%s", *destination == '/' ? "" : directory, destination);
        free(directory);
    }
    return followed;
}

/* Returns false for a pipe, a terminal or /dev/null, which hold nothing that could be overwritten. */
static bool identify(struct named_file *file)
{
    struct stat status;
    bool is_known;
    if (!stat(file->path, &status)) {
        is_known = S_ISREG(status.st_mode);
    } else {
        char *path = path_of_new_file(file->path), *directory = directory_of(path);
        snprintf(file->new_name, sizeof(file->new_name), "%s", text_basename(path));
        is_known = !stat(directory, &status);
        free(directory);
        free(path);
    }
    if (is_known) {
        file->device = status.st_dev;
        file->inode = status.st_ino;
    }
    return is_known;
}

static void add_file(named_files *files, const char *path, const char *role)
{
    struct named_file file = {.path = path, .role = role};
    if (path && strcmp(path, "-") != 0 && identify(&file))
        vec_push(files, file);
}

static named_files list_inputs(const struct options *options)
{
    named_files inputs = {0};
    if (options->command == COMMAND_REPORT || options->command == COMMAND_EXPORT) {
        vec_each(path, &options->operands)
            add_file(&inputs, *path, "a recording to read");
    }
    /* A program without a slash is sought in PATH, so it is not the file of that name here. */
    bool has_command = options->command == COMMAND_RUN && options->operands.count;
    if (has_command && strchr(options->operands.items[0], '/'))
        add_file(&inputs, options->operands.items[0], "the program to run");
    vec_each(path, &options->pool_files)
        add_file(&inputs, *path, "--allocator");
    add_file(&inputs, options->diff, "--diff");
    add_file(&inputs, options->core, "--core");
    add_file(&inputs, options->suppressions, "--suppressions");
    add_file(&inputs, options->config, "--config");
    add_file(&inputs, options->token_file, "--token-file");
    return inputs;
}

static named_files list_outputs(const struct options *options)
{
    named_files outputs = {0};
    add_file(&outputs, options->json, "--json");
    add_file(&outputs, options->sarif, "--sarif");
    add_file(&outputs, options->record, "--record");
    add_file(&outputs, options->html, "--html");
    add_file(&outputs, options->output, "-o");
    add_file(&outputs, options->write_suppressions, "--write-suppressions");
    return outputs;
}

static bool is_same_file(const struct named_file *a, const struct named_file *b)
{
    return a->device == b->device && a->inode == b->inode && !strcmp(a->new_name, b->new_name);
}

/* A baseline may be brought up to date in place: it is read at the start, and written only at the end. */
static bool updates_baseline(const struct named_file *output, const struct named_file *other)
{
    return !strcmp(output->role, "--write-suppressions") && !strcmp(other->role, "--suppressions");
}

static bool differs_from_all(const struct named_file *output, const named_files *others)
{
    vec_each(other, others) {
        if (is_same_file(output, other) && !updates_baseline(output, other)) {
            log_error("%s %s would overwrite %s (%s); write to another file", output->role, output->path,
                      other->path, other->role);
            return false;
        }
    }
    return true;
}

bool output_is_stdout(const char *path)
{
    return path && !strcmp(path, "-");
}

/* A recording is binary, so anything else on its stream would damage it. */
static bool has_recording_its_own_stream(const struct options *options)
{
    if (!output_is_stdout(options->record))
        return true;
    if (options->command == COMMAND_RUN) {
        log_error("--record - would be mixed with the command's output; give --record a file");
        return false;
    }
    if (output_is_stdout(options->json) || output_is_stdout(options->sarif) ||
        output_is_stdout(options->write_suppressions)) {
        log_error("--record - needs stdout to itself; give the other output a file");
        return false;
    }
    return true;
}

bool outputs_are_distinct(const struct options *options)
{
    if (!has_recording_its_own_stream(options))
        return false;
    named_files taken = list_inputs(options), outputs = list_outputs(options);
    bool are_distinct = true;
    vec_each(output, &outputs) {
        are_distinct = are_distinct && differs_from_all(output, &taken);
        vec_push(&taken, *output);
    }
    vec_free(&taken);
    vec_free(&outputs);
    return are_distinct;
}

FILE *output_open(const char *path, const char *option, bool appends)
{
    if (output_is_stdout(path))
        return stdout;
    int fd = caller_open_output(path, appends ? O_WRONLY | O_APPEND : O_WRONLY, 0666);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file) {
        log_error("cannot write %s: %s; give %s a path in a writable directory%s", path, strerror(errno),
                  option, caller_explain_refusal(errno));
        file_close(fd);
    }
    return file;
}

void output_begin(FILE *file)
{
    if (file && file != stdout && !file_empty(fileno(file)))
        log_error("cannot empty an output file: %s; remove it, or choose another path", strerror(errno));
}

bool output_close(FILE *file, const char *path)
{
    bool ok = !fflush(file) && !ferror(file);
    if (file != stdout && fclose(file))
        ok = false;
    if (!ok)
        log_error("cannot write all of %s: %s; make room, or choose another path", path, strerror(errno));
    return ok;
}
