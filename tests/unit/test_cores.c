#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "cores.h"
#include "examine/heap/heap_exam.h"

static struct snapshot snapshot_of(struct examined_core *examined)
{
    return snapshot_take(&examined->process, core_target(examined->core), &examined->threads);
}

TEST(a_stack_unwinds_through_a_signal_and_frames_of_changing_size)
{
    static const char *const compilers[] = {"gcc", "gcc -static", "clang", "musl-gcc -static"};
    for (size_t i = 0; i < COUNT_OF(compilers); i++) {
        struct examined_core *examined = core_of(compilers[i], "./subject signal");
        struct snapshot snapshot = snapshot_of(examined);
        assert_int_equal(core_facts(examined->core)->signal, SIGABRT);
        assert_true(passes_through(examined->bench.catalog, snapshot.threads.items[0].view.stack, "handler",
                                   "descend", "descend", "descend", "descend", "main", NULL));
        snapshot_free(&snapshot);
        examined_core_free(examined);
    }
}

TEST(a_wait_for_a_mutex_names_its_owner)
{
    struct examined_core *examined = core_of("gcc", "./subject deadlock");
    struct snapshot snapshot = snapshot_of(examined);
    assert_int_equal(snapshot.threads.count, 3);
    for (size_t i = 1; i < 3; i++) {
        const struct thread_view *view = &snapshot.threads.items[i].view;
        assert_int_equal(view->wait, WAIT_MUTEX);
        assert_int_equal(view->owner.tid, snapshot.threads.items[3 - i].view.tid);
        assert_true(passes_through(examined->bench.catalog, view->stack, "cross", NULL));
    }
    snapshot_free(&snapshot);
    examined_core_free(examined);
}

TEST(python_frames_stand_among_the_native_ones)
{
    struct examined_core *examined =
        core_of(NULL, "/usr/bin/python3 -c 'import os\ndef inner(_): os.abort()\ndef outer(): sorted([1], "
                      "key=inner)\nouter()'");
    struct snapshot snapshot = snapshot_of(examined);
    assert_true(passes_through(examined->bench.catalog, snapshot.threads.items[0].view.stack, "inner",
                               "PyObject_Vectorcall", "outer", "<module>", "Py_BytesMain", NULL));
    snapshot_free(&snapshot);
    examined_core_free(examined);
}

/* An allocator is vouched for by its file, so its id must be that of the module which has it. */
static uint32_t find_allocator(struct examined_core *examined, const char *name)
{
    const struct allocator_kind *kind = allocator_kind_named(name);
    bool is_known = strcmp(kind->name, name) == 0;
    vec_each(module, &examined->process.image.parts)
        if (is_known && (module->file->binary->allocator_set & (1U << allocator_kind_number(kind))))
            return module_file_allocator(examined->bench.catalog, module->file, kind);
    return catalog_add_allocator(examined->bench.catalog, name, 0);
}

static u64_vec replay_blocks(struct examined_core *examined, const char *allocator)
{
    char *path = must_format("%s/blocks", examined->directory);
    FILE *history = fopen(path, "r");
    u64_vec blocks = {0};
    struct event event = {.type = EVENT_ALLOC, .heap.allocator = find_allocator(examined, allocator)};
    assert_non_null(history);
    while (history && fscanf(history, "%" SCNx64 " %" SCNu64, &event.heap.address, &event.heap.size) == 2) {
        bench_send(&examined->bench, event);
        vec_push(&blocks, event.heap.address);
    }
    if (history)
        fclose(history);
    free(path);
    return blocks;
}

TEST(a_heap_walker_finds_the_block_that_overflowed_and_passes_a_sound_heap)
{
    static const char *const allocators[][2] = {{"glibc", "gcc"}, {"musl", "musl-gcc -static"}};
    for (size_t i = 0; i < 2 * COUNT_OF(allocators); i++) {
        bool overflows = i % 2;
        struct examined_core *examined =
            core_of(allocators[i / 2][1], overflows ? "./subject overflow" : "./subject sound");
        u64_vec blocks = replay_blocks(examined, allocators[i / 2][0]);
        const struct model *model = examined->bench.analysis->model;
        struct heap_exam exam = heap_exam_begin(
            &examined->process, &(struct heap_knowledge){model, model_find_process(model, PID)->space, NULL},
            &examined->target, 0);
        assert_int_equal(heap_examine_at_crash(&exam, NULL, &examined->examiner.lifetimes_searched),
                         overflows);
        assert_int_equal(exam.damage.block, overflows && blocks.count ? blocks.items[3] : 0);
        vec_free(&blocks);
        examined_core_free(examined);
    }
}

TEST(a_bad_link_is_found_in_a_cache_a_fast_bin_and_a_sorted_bin)
{
    static const char *const commands[] = {"./subject link 100 1", "./subject link 100 8",
                                           "./subject link 3000 2"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        struct examined_core *examined = core_of("gcc", commands[i]);
        u64_vec blocks = replay_blocks(examined, "none");
        const struct model *model = examined->bench.analysis->model;
        struct heap_exam exam = heap_exam_begin(
            &examined->process, &(struct heap_knowledge){model, model_find_process(model, PID)->space, NULL},
            &examined->target, 0);
        exam.thread_pointer = examined->threads.items[0].thread_pointer;
        const struct allocator_blocks *glibc =
            &allocator_kind_of(exam.catalog, examined->bench.glibc)->blocks;
        assert_false(glibc->check_all_headers(&exam));
        assert_true(glibc->check_free_lists(&exam));
        assert_true(u64_vec_contains(&blocks, exam.damage.address));
        vec_free(&blocks);
        examined_core_free(examined);
    }
}
