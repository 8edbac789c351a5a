/* Catalog ids serve as the ids and string indexes. */
#include "output/pprof.h"

#include <zlib.h>

#include "base/fatal.h"
#include "base/log.h"
#include "model/stack.h"
#include "output/export.h"
#include "output/protobuf.h"

#define GZIP_WINDOW (15 + 16)
#define BATCH_SIZE 65536

enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_DEFAULT_TYPE = 14
};
enum {
    TYPE_NAME = 1,
    TYPE_UNIT
};
enum {
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES,
    SAMPLE_LABEL
};
enum {
    LABEL_NAME = 1,
    LABEL_TEXT
};
enum {
    MAPPING_ID = 1,
    MAPPING_LIMIT = 3,
    MAPPING_FILE = 5,
    MAPPING_BUILD_ID,
    MAPPING_HAS_FUNCTIONS
};
enum {
    LOCATION_ID = 1,
    LOCATION_MAPPING,
    LOCATION_ADDRESS,
    LOCATION_LINE
};
enum {
    LINE_FUNCTION = 1,
    LINE_NUMBER
};
enum {
    FUNCTION_ID = 1,
    FUNCTION_NAME,
    FUNCTION_FILE = 4
};

struct pprof_writer {
    FILE *out;
    struct catalog *catalog;
    z_stream gzip;
    byte_vec pending;
    size_t types;
    struct map frames, functions; /* already written */
};

static void compress_pending(struct pprof_writer *writer, int flush)
{
    uint8_t packed[BATCH_SIZE];
    writer->gzip.next_in = writer->pending.items;
    writer->gzip.avail_in = (uInt)writer->pending.count;
    do {
        writer->gzip.next_out = packed;
        writer->gzip.avail_out = sizeof(packed);
        deflate(&writer->gzip, flush);
        fwrite(packed, 1, sizeof(packed) - writer->gzip.avail_out, writer->out);
    } while (!writer->gzip.avail_out);
    writer->pending.count = 0;
}

static void put_message(struct pprof_writer *writer, unsigned field, byte_vec *message)
{
    protobuf_put_nested(&writer->pending, field, message);
    if (writer->pending.count >= BATCH_SIZE)
        compress_pending(writer, Z_NO_FLUSH);
}

static uint64_t function_id(struct pprof_writer *writer, const struct stack_line *line)
{
    uint64_t name = catalog_add_text(writer->catalog, line->function),
             file = catalog_add_text(writer->catalog, line->file);
    struct map_entry *entry = map_put(&writer->functions, name << 32 | file);
    if (!entry->value) {
        byte_vec function = {0};
        entry->value = writer->functions.count;
        protobuf_put_number(&function, FUNCTION_ID, entry->value);
        protobuf_put_number(&function, FUNCTION_NAME, name);
        protobuf_put_number(&function, FUNCTION_FILE, file);
        put_message(writer, PROFILE_FUNCTION, &function);
    }
    return entry->value;
}

static void put_location(struct pprof_writer *writer, uint32_t id)
{
    const struct frame *frame = catalog_frame(writer->catalog, id);
    byte_vec location = {0}, entry = {0};
    stack_lines lines = {0};
    protobuf_put_number(&location, LOCATION_ID, id);
    if (frame->module) {
        protobuf_put_number(&location, LOCATION_MAPPING, frame->module);
        protobuf_put_number(&location, LOCATION_ADDRESS, frame->offset - 1);
    }
    frame_append_lines(writer->catalog, id, &lines);
    vec_each(line, &lines) {
        protobuf_put_number(&entry, LINE_FUNCTION, function_id(writer, line));
        protobuf_put_number(&entry, LINE_NUMBER, line->line);
        protobuf_put_nested(&location, LOCATION_LINE, &entry);
    }
    vec_free(&lines);
    put_message(writer, PROFILE_LOCATION, &location);
}

/* As in Go's own profiles, the leaf is the allocator's caller: `top` would otherwise show only malloc. */
void pprof_add_sample(struct pprof_writer *writer, uint32_t stack, const uint64_t *values,
                      const string_vec *labels)
{
    struct catalog *catalog = writer->catalog;
    byte_vec sample = {0}, list = {0};
    while (stack_caller(catalog, stack) && stack_frame(catalog, stack)->roles & (FRAME_ALLOCATOR | FRAME_NEW))
        stack = stack_caller(catalog, stack);
    for (; stack; stack = stack_caller(catalog, stack)) {
        uint32_t frame = stack_frame_id(catalog, stack);
        if (!map_put(&writer->frames, frame)->value++)
            put_location(writer, frame);
        varint_put(&list, frame);
    }
    protobuf_put_nested(&sample, SAMPLE_LOCATIONS, &list);
    for (size_t type = 0; type < writer->types; type++)
        varint_put(&list, values[type]);
    protobuf_put_nested(&sample, SAMPLE_VALUES, &list);
    for (size_t i = 0; labels && i < labels->count; i++) {
        char *value = must_copy(labels->items[i]), *name = strsep(&value, "=");
        protobuf_put_number(&list, LABEL_NAME, catalog_add_text(catalog, name));
        protobuf_put_number(&list, LABEL_TEXT, catalog_add_text(catalog, value));
        protobuf_put_nested(&sample, SAMPLE_LABEL, &list);
        free(name);
    }
    put_message(writer, PROFILE_SAMPLE, &sample);
}

/* pprof takes the first mapping for the program. */
static void put_mappings(struct pprof_writer *writer, bool are_programs)
{
    for (uint32_t id = (uint32_t)writer->catalog->modules.count; --id;) {
        const struct module *module = catalog_module(writer->catalog, id);
        byte_vec mapping = {0};
        if (are_programs != ((module->flags & MODULE_PROGRAM) != 0))
            continue;
        protobuf_put_number(&mapping, MAPPING_ID, id);
        protobuf_put_number(&mapping, MAPPING_LIMIT, UINT32_MAX);
        protobuf_put_number(&mapping, MAPPING_FILE, module->path);
        protobuf_put_number(&mapping, MAPPING_BUILD_ID, module->identity);
        protobuf_put_number(&mapping, MAPPING_HAS_FUNCTIONS, true);
        put_message(writer, PROFILE_MAPPING, &mapping);
    }
}

struct pprof_writer *pprof_begin(FILE *out, struct catalog *catalog)
{
    struct pprof_writer *writer = must_alloc(sizeof(*writer));
    *writer = (struct pprof_writer){.out = out, .catalog = catalog};
    if (deflateInit2(&writer->gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY))
        fatal("out of memory");
    put_mappings(writer, true);
    put_mappings(writer, false);
    return writer;
}

void pprof_add_type(struct pprof_writer *writer, const char *name, const char *unit)
{
    byte_vec type = {0};
    protobuf_put_number(&type, TYPE_NAME, catalog_add_text(writer->catalog, name));
    protobuf_put_number(&type, TYPE_UNIT, catalog_add_text(writer->catalog, unit));
    put_message(writer, PROFILE_SAMPLE_TYPE, &type);
    writer->types++;
}

void pprof_add_heap_types(struct pprof_writer *writer)
{
    for (size_t measure = 0; measure < HEAP_SAMPLE_TYPES; measure++)
        pprof_add_type(writer, measure_names[measure], measure % 2 ? "bytes" : "count");
}

void pprof_end(struct pprof_writer *writer, const char *first_type, uint64_t started_at, uint64_t duration)
{
    protobuf_put_number(&writer->pending, PROFILE_DEFAULT_TYPE,
                        catalog_add_text(writer->catalog, first_type));
    vec_each(text, &writer->catalog->texts)
        protobuf_put_text(&writer->pending, PROFILE_STRING, *text);
    protobuf_put_number(&writer->pending, PROFILE_TIME, started_at);
    protobuf_put_number(&writer->pending, PROFILE_DURATION, duration);
    compress_pending(writer, Z_FINISH);
    deflateEnd(&writer->gzip);
    vec_free(&writer->pending);
    map_free(&writer->frames);
    map_free(&writer->functions);
    free(writer);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    const struct model *model = analysis->model;
    struct pprof_writer *writer = pprof_begin(out, analysis->catalog);
    (void)state;
    pprof_add_heap_types(writer);
    vec_each(site, &model->history.profile.sites) {
        uint64_t values[HEAP_SAMPLE_TYPES];
        for (size_t measure = 0; measure < HEAP_SAMPLE_TYPES; measure++)
            values[measure] = profile_measure(&model->history.profile, site, (enum measure)measure);
        if (site->allocated.blocks)
            pprof_add_sample(writer, site->stack, values, NULL);
    }
    pprof_end(writer, measure_names[MEASURE_BYTES_IN_USE], model->started_at, model->time);
}

const struct export_format export_pprof = {"pprof", .is_binary = true, .end = end};
