/* Which lines of a stack stay when the text report folds it. */
#include <string.h>

#include "base/text.h"
#include "model/origin.h"
#include "output/text/text_stack.h"
#include "support.h"

struct made_frame {
    const char *function;
    const char *file; /* a module, or with FRAME_PYTHON a source file */
    uint32_t module_flags, roles;
};

#define LIBC .file = "/usr/lib/libc.so.6", .module_flags = MODULE_LIBC
#define OWN .file = "/home/user/server", .module_flags = MODULE_PROGRAM
#define PYTHON(source) .file = (source), .roles = FRAME_PYTHON

static uint32_t make_stack(struct catalog *catalog, const struct made_frame *frames, size_t count)
{
    uint32_t stack = 0;
    for (size_t i = count; i-- > 0;) {
        const struct made_frame *made = &frames[i];
        uint32_t frame;
        if (made->roles & FRAME_PYTHON) {
            frame = catalog_add_python_frame(catalog, made->function, made->file, 1);
        } else {
            uint32_t module = catalog_add_module(catalog, made->file, made->file, made->module_flags);
            frame = catalog_add_frame(catalog, module, i + 1, made->roles);
            catalog_set_symbols(catalog, frame,
                                &(struct symbol){.function = catalog_add_text(catalog, made->function)}, 1);
        }
        stack = catalog_add_call(catalog, stack, frame);
    }
    return stack;
}

/* `wanted` has the first word of each line, which is "..." for a fold. */
static void check_lines(const struct made_frame *frames, size_t count, const char *wanted)
{
    struct catalog *catalog = catalog_new();
    char *text, *words = NULL;
    size_t size;
    struct text_report report = {.out = open_memstream(&text, &size)};
    text_put_stack(&report, catalog, make_stack(catalog, frames, count), 10);
    fclose(report.out);
    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *name = line + strlen("    #0  ");
        text_append(&words, "%s%.*s", words ? " " : "", (int)strcspn(name, " "), name);
    }
    assert_string_equal(words, wanted);
    free(words);
    free(text);
    catalog_free(catalog);
}

TEST(a_fold_keeps_the_entry_of_libc_and_exit)
{
    static const struct made_frame frames[] = {
        {"__futex_abstimed_wait_common64", LIBC},
        {"__futex_wait", LIBC},
        {"pthread_cond_destroy", LIBC},
        {"Pool::~Pool()", OWN},
        {"__cxa_finalize", LIBC},
        {"__run_exit_handlers", LIBC},
        {"exit", LIBC, .roles = FRAME_EXIT},
        {"__libc_start_call_main", LIBC},
    };
    check_lines(frames, COUNT_OF(frames), "... pthread_cond_destroy Pool::~Pool() ... exit");
}

TEST(a_futex_is_folded_even_if_a_tail_call_has_hidden_the_entry_of_libc)
{
    static const struct made_frame frames[] = {
        {"__futex_abstimed_wait_common64", LIBC},
        {"__new_sem_wait_slow64", LIBC},
        {"take_turn", OWN},
    };
    check_lines(frames, COUNT_OF(frames), "... take_turn");
}

TEST(a_fold_keeps_the_function_that_the_user_called_behind_its_decorator)
{
    static const struct made_frame frames[] = {
        {"gloo::wait()", "/usr/lib/libgloo.so", 0, 0},
        {"Work::wait()", "/usr/lib/libtorch.so", 0, 0},
        {"dispatch()", "/usr/lib/libtorch.so", 0, 0},
        {"all_reduce", PYTHON("/env/site-packages/torch/distributed_c10d.py")},
        {"_exception_logger.<locals>.wrapper", PYTHON("/env/site-packages/torch/c10d_logger.py")},
        {"no_grad.<locals>.decorate_context", PYTHON("/env/site-packages/torch/grad_mode.py")},
        {"step", PYTHON("/home/user/train.py")},
    };
    check_lines(frames, COUNT_OF(frames), "gloo::wait() ... all_reduce ... step");
}

TEST(numpys_dispatcher_is_not_the_users_code)
{
    static const struct made_frame frames[] = {
        {"concatenate", PYTHON("<__array_function__ internals>")},
        {"window", PYTHON("/home/user/train.py")},
    };
    struct catalog *catalog = catalog_new();
    struct origin origin = stack_origin(catalog, make_stack(catalog, frames, COUNT_OF(frames)));
    assert_string_equal(origin.line.function, "window");
    assert_string_equal(origin.library_function, "concatenate");
    catalog_free(catalog);
}
