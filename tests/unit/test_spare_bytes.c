/* The judgement of changed spare bytes, as at a free whose thread is not paused. Each condition of the proof
 * has a change that it excuses, and beside that a similar change that it must not. */
#include "allocators/spare.h"
#include "binary/size_class_users.h"
#include "examine/heap/heap_exam.h"
#include "examine/heap/spare_bytes.h"
#include "support.h"
#include "target/copied.h"

#define BLOCK 0x55d0c0de12a0ULL
#define OLD_BYTES 0x1122334455667788ULL

/* One live block, in a process whose only module has a probe on dlsym. */
struct scene {
    struct bench bench;
    uint32_t allocator;
    struct emitter emitter;
    struct examiner examiner;
    struct examined_process process;
    struct binary binary;
    struct module_file file;
    struct hw_spare_change seen;
    struct damage damage; /* of the latest judgement */
};

static void ignore_event(void *context, const struct event *event)
{
    (void)context, (void)event;
}

static void send_call(struct scene *scene, enum event_type type, uint64_t address, uint64_t size)
{
    scene->bench.time += TICK;
    bench_send(&scene->bench, (struct event){.type = type,
                                             .heap.address = address,
                                             .heap.size = size,
                                             .heap.allocator = scene->allocator,
                                             .stack = bench_stack(&scene->bench, type, 0)});
}

/* Hands out the block, and notes its spare bytes as BPF does. */
static void allocate_block(struct scene *scene, uint64_t size)
{
    send_call(scene, EVENT_ALLOC, BLOCK, size);
    uint64_t rule = allocator_kind_of(scene->bench.catalog, scene->allocator)->traits.spare_rule;
    uint64_t count = hw_watched_spare_bytes(rule, size);
    uint64_t bytes = OLD_BYTES & hw_mask_of_bytes(count);
    scene->seen =
        (struct hw_spare_change){{.seal = hw_spare_facts(size, count, rule), .bytes = bytes}, bytes};
}

static struct scene *scene_new(const char *allocator, uint64_t size, bool is_from_start)
{
    struct scene *scene = must_alloc(sizeof(*scene));
    scene->bench = bench_open(is_from_start);
    scene->allocator = catalog_add_allocator(scene->bench.catalog, allocator, 0);
    scene->emitter = (struct emitter){.catalog = scene->bench.catalog, .sink.take = ignore_event};
    scene->examiner.emitter = &scene->emitter;
    scene->process.examiner = &scene->examiner;
    /* There is no process to ask. */
    vec_push(&scene->process.answers, (struct allocator_answer){.allocator = scene->allocator});
    vec_push(&scene->binary.sites, (struct probe_site){.site.role = HW_ROLE_LOOKUP});
    scene->file =
        (struct module_file){.binary = &scene->binary, .id = scene->bench.program, .is_probed = true};
    vec_push(&scene->process.image.parts, (struct loaded_module){.file = &scene->file});
    allocate_block(scene, size);
    return scene;
}

static void change_byte(struct scene *scene, uint64_t index)
{
    assert_true(index < hw_spare_count(scene->seen.then.seal));
    scene->seen.now = scene->seen.then.bytes ^ (0x40ULL << (8 * index));
}

/* Its first spare byte has changed. */
static struct scene *scene_with_overflow(const char *allocator, bool is_from_start)
{
    struct scene *scene = scene_new(allocator, 35, is_from_start);
    change_byte(scene, 0);
    return scene;
}

static void scene_free(struct scene *scene)
{
    examined_process_clear(&scene->process);
    vec_free(&scene->binary.sites);
    emitter_free(&scene->emitter);
    bench_close(&scene->bench);
    free(scene);
}

static bool is_accused(struct scene *scene)
{
    struct model *model = scene->bench.analysis->model;
    struct heap_knowledge known = {.model = model, .space = model_find_process(model, PID)->space};
    struct target no_memory = {.pid = PID, .tid = PID};
    struct heap_exam exam = heap_exam_begin(&scene->process, &known, &no_memory, BLOCK);
    bool is_overflow = spare_bytes_judge(&exam, BLOCK, &scene->seen, false);
    scene->damage = exam.damage;
    return is_overflow;
}

TEST(a_changed_spare_byte_is_an_overflow_at_that_byte)
{
    static const char *const allocators[] = {"glibc", "tcmalloc", "jemalloc", "mimalloc"};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        struct scene *scene = scene_new(allocators[i], 35, true);
        assert_false(is_accused(scene));
        change_byte(scene, 2);
        assert_true(is_accused(scene));
        assert_int_equal(scene->damage.address, BLOCK + 37);
        assert_int_equal(scene->damage.block, BLOCK);
        assert_int_equal(scene->damage.cause, CAUSE_OVERFLOW);
        assert_true(scene->damage.is_contained);
        scene_free(scene);
    }
}

TEST(a_spare_byte_beyond_the_last_word_needs_the_allocators_confirmation)
{
    struct scene *scene = scene_new("jemalloc", 35, true);
    change_byte(scene, 4);
    assert_true(is_accused(scene));
    change_byte(scene, 5);
    assert_false(is_accused(scene));
    scene_free(scene);
}

TEST(spare_bytes_count_only_for_the_block_that_they_were_noted_for)
{
    struct scene *scene = scene_with_overflow("glibc", true);
    send_call(scene, EVENT_FREE, BLOCK, 0);
    assert_false(is_accused(scene));
    send_call(scene, EVENT_ALLOC, BLOCK, 36);
    assert_false(is_accused(scene));
    scene_free(scene);
}

TEST(glibc_may_clear_its_tcache_key_in_the_spare_bytes)
{
    struct scene *scene = scene_new("glibc", 12, true);
    scene->seen.now &= ~hw_mask_of_bytes(4);
    assert_false(is_accused(scene));
    scene->seen.now |= 'x';
    assert_true(is_accused(scene));
    scene_free(scene);
}

TEST(spare_bytes_on_an_absent_page_are_zeros_only_if_no_block_has_had_them)
{
    struct scene *scene = scene_with_overflow("glibc", true);
    scene->seen = (struct hw_spare_change){{.seal = scene->seen.then.seal | HW_SPARE_WAS_ABSENT}, 'x'};
    assert_true(is_accused(scene));
    send_call(scene, EVENT_FREE, BLOCK, 0);
    send_call(scene, EVENT_ALLOC, BLOCK, 40);
    send_call(scene, EVENT_FREE, BLOCK, 0);
    send_call(scene, EVENT_ALLOC, BLOCK, 35);
    assert_false(is_accused(scene));
    scene_free(scene);
}

TEST(zeroed_spare_bytes_may_be_the_kernels_doing)
{
    struct scene *scene = scene_new("jemalloc", 35, true);
    /* Without a sample of the host's counters, nothing rules that out. */
    scene->seen.now = 0;
    assert_false(is_accused(scene));
    scene->seen.now = 'x';
    assert_true(is_accused(scene));
    scene_free(scene);
}

TEST(spare_bytes_are_not_judged_under_a_doubted_build)
{
    struct scene *scene = scene_with_overflow("tcmalloc", true);
    scene->process.answers.items[0].doubt = "it is the debug allocator";
    assert_false(is_accused(scene));
    assert_int_equal(scene->emitter.blind_spots.count, 1);
    scene_free(scene);
}

TEST(an_import_of_a_size_class_function_exempts_only_its_allocator)
{
    struct scene *scene = scene_with_overflow("jemalloc", true);
    size_class_users_note_import(&scene->binary, "mi_good_size");
    assert_true(is_accused(scene));
    size_class_users_note_import(&scene->binary, "nallocx");
    assert_false(is_accused(scene));
    assert_int_equal(scene->emitter.blind_spots.count, 1);
    scene_free(scene);
}

TEST(dlsym_exempts_a_program_only_if_it_may_have_found_a_size_class_function)
{
    struct scene *scene = scene_with_overflow("mimalloc", true);
    struct symbol_lookups *lookups = &scene->process.lookups;
    size_class_users_note_import(&scene->binary, "dlsym");
    lookups->size_classes = size_classes_told_by("PyInit_zlib");
    assert_true(is_accused(scene));
    lookups->size_classes = size_classes_told_by("mi_good_size");
    assert_false(is_accused(scene));
    *lookups = (struct symbol_lookups){.has_unknown_name = true};
    assert_false(is_accused(scene));
    *lookups = (struct symbol_lookups){0};
    scene->file.is_probed = false;
    assert_false(is_accused(scene));
    scene_free(scene);
}

TEST(a_program_that_has_run_without_a_probe_on_size_queries_is_exempt)
{
    struct scene *scene = scene_with_overflow("glibc", true);
    const struct allocator_kind *glibc = allocator_kind_of(scene->bench.catalog, scene->allocator);
    scene->file.are_size_queries_suspended = true;
    vec_push(&scene->binary.sites, (struct probe_site){.site.role = HW_ROLE_SIZE_QUERY});
    assert_true(is_accused(scene));
    scene->binary.sites.items[1].allocator = glibc;
    assert_false(is_accused(scene));
    assert_int_equal(scene->emitter.blind_spots.count, 1);

    scene->file.are_size_queries_suspended = false;
    scene->file.size_queries_resumed_at = 2 * SECOND;
    scene->process.exec_time = SECOND;
    assert_false(is_accused(scene));
    scene->process.exec_time = 3 * SECOND;
    assert_true(is_accused(scene));
    scene_free(scene);
}

TEST(a_lookup_may_have_been_among_lost_records)
{
    struct scene *scene = scene_with_overflow("jemalloc", true);
    bench_send(&scene->bench, (struct event){.type = EVENT_LOSS});
    send_call(scene, EVENT_ALLOC, BLOCK, 35);
    assert_true(is_accused(scene));
    size_class_users_note_import(&scene->binary, "dlsym");
    assert_false(is_accused(scene));
    scene_free(scene);
}

TEST(a_lookup_before_an_attach_exempts_only_blocks_with_size_classes)
{
    static const char *const allocators[] = {"glibc", "jemalloc"};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        struct scene *scene = scene_with_overflow(allocators[i], false);
        assert_true(is_accused(scene));
        size_class_users_note_import(&scene->binary, "dlsym");
        assert_int_equal(is_accused(scene), !strcmp(allocators[i], "glibc"));
        scene_free(scene);
    }
}

TEST(a_change_that_skips_spare_bytes_and_reaches_the_next_block_is_its_underflow)
{
    struct scene *scene = scene_new("jemalloc", 42, true);
    send_call(scene, EVENT_ALLOC, BLOCK + 48, 42);
    change_byte(scene, 5);
    assert_true(is_accused(scene));
    assert_int_equal(scene->damage.cause, CAUSE_UNDERFLOW);
    assert_int_equal(scene->damage.block, BLOCK + 48);
    assert_int_equal(scene->damage.other_block, BLOCK);
    scene->seen.now ^= 0x40;
    assert_true(is_accused(scene));
    assert_int_equal(scene->damage.cause, CAUSE_OVERFLOW);
    assert_int_equal(scene->damage.block, BLOCK);
    scene_free(scene);
}

/* BPF's tables with only the scene's block in them. The caller frees them. */
static struct hw_freed *tables_of(const struct scene *scene)
{
    struct hw_freed *tables = must_alloc(sizeof(*tables));
    const struct hw_spare *then = &scene->seen.then;
    uint64_t key = hw_block_key(PID, BLOCK);
    tables->notes[hw_note_index(key)] =
        hw_note_tag(key) | hw_size_for_note(hw_spare_size(then->seal)) | HW_NOTE_HAS_SPARE;
    tables->spares[hw_spare_index(key)] =
        (struct hw_spare){.seal = hw_spare_seal(PID, BLOCK, then->seal, then->bytes), .bytes = then->bytes};
    return tables;
}

static struct heap_exam begin_exam(struct scene *scene, const struct hw_freed *tables, struct target *memory)
{
    struct model *model = scene->bench.analysis->model;
    struct heap_knowledge known = {model, model_find_process(model, PID)->space, tables};
    return heap_exam_begin(&scene->process, &known, memory, 0);
}

/* As when thread `tid` faults so long after the block's allocation, and BPF copies the heap. */
static bool is_accused_at_fault(struct scene *scene, uint32_t tid, uint64_t age)
{
    struct hw_freed *tables = tables_of(scene);
    struct hw_chunk chunk = {.address = BLOCK / HW_CHUNK * HW_CHUNK};
    memcpy(chunk.bytes + BLOCK % HW_CHUNK + hw_spare_size(scene->seen.then.seal), &scene->seen.now, HW_WORD);
    struct target memory = copied_target(&chunk, 1, NULL);
    memory.pid = PID;
    memory.tid = tid;
    scene->emitter.time = scene->bench.time + age;
    struct heap_exam exam = begin_exam(scene, tables, &memory);
    bool is_overflow = spare_bytes_check_all(&exam);
    target_close(&memory);
    free(tables);
    return is_overflow;
}

TEST(a_copy_of_the_heap_may_be_older_than_another_threads_new_block)
{
    struct scene *scene = scene_with_overflow("glibc", true);
    assert_true(is_accused_at_fault(scene, PID, 0));
    assert_false(is_accused_at_fault(scene, PID + 1, SECOND));
    assert_true(is_accused_at_fault(scene, PID + 1, 3 * SECOND));
    scene_free(scene);
}

TEST(a_large_block_may_have_been_resized_since_the_ledger_heard_of_it)
{
    struct scene *scene = scene_new("glibc", 5001, true);
    struct target no_memory = {.pid = PID, .tid = PID};
    for (uint64_t size = 5001; size <= 6001; size += 1000) {
        scene->seen.then.seal = hw_spare_facts(size, 1, HW_SPARE_OF_CHUNK);
        struct hw_freed *tables = tables_of(scene);
        struct heap_exam exam = begin_exam(scene, tables, &no_memory);
        const struct block *block = ledger_find(exam.ledger, BLOCK);
        assert_true(block_is_still_live(&exam, BLOCK, block));
        assert_int_equal(block_still_has_its_size(&exam, BLOCK, block), size == 5001);
        free(tables);
    }
    scene_free(scene);
}
