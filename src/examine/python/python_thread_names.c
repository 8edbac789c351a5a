#include "examine/python/python_thread_names.h"

#include "examine/python/python_interpreter.h"
#include "examine/python/python_lookup.h"
#include "examine/python/python_runtime.h"

#define MOST_WORDS_READ (4 << 20)
#define NAME_SIZE 128

struct naming {
    struct python_reader reader;
    struct map threads; /* from a pthread_t to the threading.Thread */
};

static void note_thread(void *context, struct python_reference reference)
{
    struct naming *naming = context;
    int64_t id;
    if (reference.link == PYTHON_VALUE && python_int_value(&naming->reader, reference.detail, &id) && id)
        map_put(&naming->threads, (uint64_t)id)->value = reference.target;
}

static uint64_t any_python_state(const struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads)
        if (thread->python_state)
            return thread->python_state;
    return 0;
}

void snapshot_name_python_threads(struct snapshot *snapshot)
{
    uint64_t state = any_python_state(snapshot);
    if (!state)
        return;
    struct naming naming = {
        .reader = python_reader_of(&snapshot->memory, python_version(&snapshot->process->python))};
    struct python_reader *reader = &naming.reader;
    reader->words_left = MOST_WORDS_READ;
    uint64_t active = python_module_global(reader, python_modules(reader, state), "threading", "_active");
    if (python_object_is(reader, active, PYTHON_DICT))
        python_visit_references(reader, active, python_object_type(reader, active),
                                (struct python_visitor){note_thread, &naming});
    vec_each(thread, &snapshot->threads) {
        /* A native thread may have the pthread_t of one that has ended, and whose entry has stayed. */
        if (!thread->python_state)
            continue;
        char name[NAME_SIZE];
        uint64_t object = map_get(&naming.threads, thread->control_block);
        if (python_string_value(reader, python_attribute(reader, object, "_name"), name, sizeof(name)))
            thread->view.name = catalog_add_text(snapshot->process->examiner->catalog, name);
    }
    map_free(&naming.threads);
    python_reader_free(reader);
}
