/* pprof calls a module a mapping, and a frame a location. Their ids in the catalog serve as their ids in the
 * profile, and the catalog's texts are the profile's string table. */
#include "output/export/pprof.h"

#include <assert.h>
#include <zlib.h>

#include "base/fatal.h"
#include "base/log.h"
#include "model/stack.h"
#include "output/export/export.h"
#include "output/export/protobuf.h"

/* zlib writes a gzip header if 16 is added to the bits of the window size. */
#define GZIP_WINDOW (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8
#define BATCH_SIZE 65536

/* The field numbers of profile.proto, by message. */
enum profile_field {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_FUNCTION = 5,
    PROFILE_STRING = 6,
    PROFILE_TIME = 9,
    PROFILE_DURATION = 10,
    PROFILE_DEFAULT_TYPE = 14,
};
enum value_type_field {
    TYPE_NAME = 1,
    TYPE_UNIT = 2,
};
enum sample_field {
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES = 2,
    SAMPLE_LABEL = 3,
};
enum label_field {
    LABEL_NAME = 1,
    LABEL_TEXT = 2,
};
enum mapping_field {
    MAPPING_ID = 1,
    MAPPING_LIMIT = 3,
    MAPPING_FILE = 5,
    MAPPING_BUILD_ID = 6,
    MAPPING_HAS_FUNCTIONS = 7,
};
enum location_field {
    LOCATION_ID = 1,
    LOCATION_MAPPING = 2,
    LOCATION_ADDRESS = 3,
    LOCATION_LINE = 4,
};
enum line_field {
    LINE_FUNCTION = 1,
    LINE_NUMBER = 2,
};
enum function_field {
    FUNCTION_ID = 1,
    FUNCTION_NAME = 2,
    FUNCTION_FILE = 4,
};

struct pprof_writer {
    FILE *out;
    struct catalog *catalog;
    z_stream gzip;
    byte_vec pending; /* not compressed yet */
    size_t type_count;
    struct map written_frames;
    struct map function_ids; /* by the texts of name and file */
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

/* Writes the function if it is new. */
static uint64_t function_id(struct pprof_writer *writer, const struct stack_line *line)
{
    uint64_t name = catalog_add_text(writer->catalog, line->function);
    uint64_t file = catalog_add_text(writer->catalog, line->file);
    struct map_entry *entry = map_put(&writer->function_ids, (name << 32) | file);
    if (!entry->value) {
        byte_vec function = {0};
        entry->value = writer->function_ids.count;
        protobuf_put_number(&function, FUNCTION_ID, entry->value);
        protobuf_put_number(&function, FUNCTION_NAME, name);
        protobuf_put_number(&function, FUNCTION_FILE, file);
        put_message(writer, PROFILE_FUNCTION, &function);
    }
    return entry->value;
}

static void put_location_if_new(struct pprof_writer *writer, uint32_t id)
{
    if (map_get(&writer->written_frames, id))
        return;
    map_put(&writer->written_frames, id)->value = true;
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
static uint32_t skip_allocator_frames(const struct catalog *catalog, uint32_t stack)
{
    while (stack_caller(catalog, stack) && stack_frame(catalog, stack)->roles & (FRAME_ALLOCATOR | FRAME_NEW))
        stack = stack_caller(catalog, stack);
    return stack;
}

static void add_locations(struct pprof_writer *writer, byte_vec *sample, uint32_t stack)
{
    byte_vec ids = {0};
    for (; stack; stack = stack_caller(writer->catalog, stack)) {
        uint32_t frame = stack_frame_id(writer->catalog, stack);
        put_location_if_new(writer, frame);
        varint_put(&ids, frame);
    }
    protobuf_put_nested(sample, SAMPLE_LOCATIONS, &ids);
}

static void add_label(struct catalog *catalog, byte_vec *sample, const char *name_and_value)
{
    byte_vec label = {0};
    char *value = must_copy(name_and_value);
    char *name = strsep(&value, "=");
    protobuf_put_number(&label, LABEL_NAME, catalog_add_text(catalog, name));
    protobuf_put_number(&label, LABEL_TEXT, catalog_add_text(catalog, value));
    protobuf_put_nested(sample, SAMPLE_LABEL, &label);
    free(name);
}

void pprof_add_sample(struct pprof_writer *writer, uint32_t stack, const uint64_t *values,
                      const string_vec *labels)
{
    assert(writer->type_count > 0);
    byte_vec sample = {0}, packed_values = {0};
    add_locations(writer, &sample, skip_allocator_frames(writer->catalog, stack));
    for (size_t type = 0; type < writer->type_count; type++)
        varint_put(&packed_values, values[type]);
    protobuf_put_nested(&sample, SAMPLE_VALUES, &packed_values);
    for (size_t i = 0; labels && i < labels->count; i++)
        add_label(writer->catalog, &sample, labels->items[i]);
    put_message(writer, PROFILE_SAMPLE, &sample);
}

/* Writes either the programs or the libraries, the latest first. */
static void put_mappings(struct pprof_writer *writer, bool wants_programs)
{
    for (uint32_t id = (uint32_t)writer->catalog->modules.count - 1; id > 0; id--) {
        const struct module *module = catalog_module(writer->catalog, id);
        bool is_program = module->flags & MODULE_PROGRAM;
        if (is_program != wants_programs)
            continue;
        byte_vec mapping = {0};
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
    if (deflateInit2(&writer->gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY))
        fatal("out of memory");
    /* pprof takes the first mapping for the program. */
    put_mappings(writer, /*wants_programs=*/true);
    put_mappings(writer, /*wants_programs=*/false);
    return writer;
}

void pprof_add_type(struct pprof_writer *writer, const char *name, const char *unit)
{
    byte_vec type = {0};
    protobuf_put_number(&type, TYPE_NAME, catalog_add_text(writer->catalog, name));
    protobuf_put_number(&type, TYPE_UNIT, catalog_add_text(writer->catalog, unit));
    put_message(writer, PROFILE_SAMPLE_TYPE, &type);
    writer->type_count++;
}

void pprof_add_heap_types(struct pprof_writer *writer)
{
    for (size_t measure = 0; measure < HEAP_SAMPLE_TYPES; measure++) {
        bool is_in_bytes = measure == MEASURE_BYTES_ALLOCATED || measure == MEASURE_BYTES_IN_USE;
        pprof_add_type(writer, measure_names[measure], is_in_bytes ? "bytes" : "count");
    }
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
    map_free(&writer->written_frames);
    map_free(&writer->function_ids);
    free(writer);
}

/* These sample types follow the heap's, in a profile that has devices. */
enum {
    TYPE_DEVICE_IN_USE = HEAP_SAMPLE_TYPES,
    TYPE_DEVICE_PEAK,
    TYPES_WITH_DEVICES,
};

static void add_device_sample(struct pprof_writer *writer, const struct device *device, uint32_t stack,
                              uint64_t in_use, uint64_t at_peak)
{
    if (!in_use && !at_peak)
        return;
    uint64_t values[TYPES_WITH_DEVICES] = {[TYPE_DEVICE_IN_USE] = in_use, [TYPE_DEVICE_PEAK] = at_peak};
    string_vec labels = {0};
    vec_push(&labels, must_format("device=%s", catalog_text(writer->catalog, device->name)));
    vec_push(&labels, must_format("pid=%u", device->pid));
    pprof_add_sample(writer, stack, values, &labels);
    string_vec_free(&labels);
}

static void add_device_samples(struct pprof_writer *writer, const struct device *device)
{
    const struct profile *profiles[] = {&device->pool.profile, &device->outside.profile};
    for (size_t i = 0; i < COUNT_OF(profiles); i++)
        vec_each(site, &profiles[i]->sites)
            add_device_sample(writer, device, site->stack, site->live.bytes,
                              profile_bytes_at_peak(profiles[i], site));
    uint32_t earlier = catalog_add_python_frame(writer->catalog, "(allocated before the tracing)", "", 0);
    add_device_sample(writer, device, catalog_add_call(writer->catalog, 0, earlier),
                      device_unfollowed_bytes(device), device->unfollowed_at_peak);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    const struct model *model = analysis->model;
    struct pprof_writer *writer = pprof_begin(out, analysis->catalog);
    (void)state;
    pprof_add_heap_types(writer);
    if (model->devices.count) {
        pprof_add_type(writer, "device_inuse_space", "bytes");
        pprof_add_type(writer, "device_peak_space", "bytes");
    }
    vec_each(site, &model->history.profile.sites) {
        uint64_t values[TYPES_WITH_DEVICES] = {0};
        for (size_t measure = 0; measure < HEAP_SAMPLE_TYPES; measure++)
            values[measure] = profile_measure(&model->history.profile, site, (enum measure)measure);
        if (site->allocated.blocks)
            pprof_add_sample(writer, site->stack, values, NULL);
    }
    vec_each(device, &model->devices)
        add_device_samples(writer, *device);
    pprof_end(writer, measure_names[MEASURE_BYTES_IN_USE], model->started_at, model->time);
}

const struct export_format export_pprof = {.name = "pprof", .is_binary = true, .end = end};
