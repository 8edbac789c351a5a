#include "cores.h"

#include <fcntl.h>

#include "model/stack.h"

static void run(char *command)
{
    assert_int_equal(system(command), 0);
    free(command);
}

static void take_event(void *bench, const struct event *event)
{
    bench_send(bench, *event);
}

struct examined_core *core_of(const char *compiler, const char *command)
{
    struct examined_core *examined = must_alloc(sizeof(*examined));
    *examined =
        (struct examined_core){.directory = "/tmp/heapwarden-core-XXXXXX", .bench = bench_open(false)};
    const char *directory = mkdtemp(examined->directory), *problem;
    assert_non_null(directory);
    if (compiler)
        run(must_format("%s -O2 -g -fno-builtin -fno-optimize-sibling-calls -pthread -w "
                        "tests/programs/core_subject.c -o %s/subject",
                        compiler, directory));
    run(must_format("cd %s && gdb -nx -batch -readnever -ex 'handle SIGUSR1 nostop' -ex run -ex 'gcore core' "
                    "--args %s >log 2>&1",
                    directory, command));
    char *path = must_format("%s/core", directory);
    examined->core = core_open(open(path, O_RDONLY), -1, &problem);
    free(path);
    assert_non_null(examined->core);

    struct catalog *catalog = examined->bench.catalog;
    modules_init(&examined->modules, catalog, parser_open(PARSE_HERE, (struct probe_policy){0}));
    examined->emitter = (struct emitter){.catalog = catalog, .sink = {take_event, &examined->bench}};
    examined->examiner =
        (struct examiner){.catalog = catalog, .modules = &examined->modules, .emitter = &examined->emitter};
    examined->process.examiner = &examined->examiner;
    examined->target = core_target(examined->core);
    examined->threads = target_threads(&examined->target);
    struct image_change change =
        image_update(&examined->process.image, &examined->modules, &examined->target, &examined->emitter, 0);
    assert_true(change.has_added);
    vec_free(&change.unreadable);
    python_find(&examined->process, &examined->target);
    return examined;
}

void examined_core_free(struct examined_core *examined)
{
    run(must_format("rm -r %s", examined->directory));
    vec_free(&examined->threads);
    target_close(&examined->target);
    core_close(examined->core);
    examined_process_clear(&examined->process);
    examiner_free(&examined->examiner);
    emitter_free(&examined->emitter);
    modules_free(&examined->modules);
    bench_close(&examined->bench);
    free(examined);
}

bool passes_through(struct catalog *catalog, uint32_t stack, ...)
{
    va_list names;
    va_start(names, stack);
    const char *wanted = va_arg(names, const char *);
    stack_lines lines = stack_expand(catalog, stack);
    vec_each(line, &lines)
        if (wanted && !strcmp(line->function, wanted))
            wanted = va_arg(names, const char *);
    va_end(names);
    vec_free(&lines);
    return !wanted;
}
