#include "examine/present_memory.h"

struct present_memory {
    struct target view; /* its `source` points back at this struct */
    struct target *target;
    struct page_reader *reader;
    const struct area_list *areas;
    struct image *image;
    struct memory_area latest_area; /* the one that was last found to be readable */
};

static struct present_memory *memory_of(const struct target *view)
{
    return (struct present_memory *)view->source;
}

static bool is_device(struct present_memory *memory, uint64_t address)
{
    if (address >= memory->latest_area.start && address < memory->latest_area.end)
        return false;
    /* The process may have mapped more since its areas were listed. The pages of a device count as a
     * file's. */
    const struct memory_area *area = area_list_find(memory->areas, address);
    if (!area)
        return page_reader_state(memory->reader, address) & PAGE_OF_FILE;
    if (!area->is_device)
        memory->latest_area = *area;
    return area->is_device;
}

static const uint8_t *chunk_from_file(struct target *view, uint64_t start)
{
    struct image *image = memory_of(view)->image;
    const struct loaded_module *module = image_module_at(image, start + HW_CHUNK - 1);
    if (!module)
        module = image_module_at(image, start);
    if (!module)
        return NULL;
    struct hw_chunk *chunk = target_cache_slot(view, start);
    if (chunk->address == start)
        return chunk->bytes;
    chunk->address = start;
    memset(chunk->bytes, 0, HW_CHUNK);
    const struct elf_file *file = module->file->binary->file;
    vec_each(segment, &file->segments) {
        uint64_t from = MAX(start, module->bias + segment->address);
        uint64_t to = MIN(start + HW_CHUNK, module->bias + segment->address + segment->size);
        if (from < to)
            elf_file_read(file, from - module->bias, chunk->bytes + (from - start), to - from);
    }
    return chunk->bytes;
}

static const uint8_t *present_chunk(struct target *view, uint64_t start)
{
    struct present_memory *memory = memory_of(view);
    if (is_device(memory, start))
        return NULL;
    const uint64_t *page = page_reader_page(memory->reader, start);
    if (page)
        return (const uint8_t *)page + start % HW_PAGE;
    return chunk_from_file(view, start);
}

static struct area_list present_areas(const struct target *view)
{
    return target_areas(memory_of(view)->target);
}

static hw_thread_vec present_threads(const struct target *view)
{
    return target_threads(memory_of(view)->target);
}

static int present_open_area(const struct target *view, const struct memory_area *area)
{
    return target_open_area(memory_of(view)->target, area);
}

static int present_open_root(const struct target *view)
{
    return target_open_root(memory_of(view)->target);
}

static const struct target_backend present_backend = {
    .chunk = present_chunk,
    .areas = present_areas,
    .threads = present_threads,
    .open_area = present_open_area,
    .open_root = present_open_root,
};

struct present_memory *present_memory_open(struct target *target, struct page_reader *reader,
                                           const struct area_list *areas, struct image *image)
{
    struct present_memory *memory = must_alloc(sizeof(*memory));
    *memory = (struct present_memory){
        .view = {.backend = &present_backend, .source = memory, .pid = target->pid, .tid = target->tid},
        .target = target,
        .reader = reader,
        .areas = areas,
        .image = image,
    };
    return memory;
}

void present_memory_close(struct present_memory *memory)
{
    if (memory)
        target_close(&memory->view);
    free(memory);
}

struct target *present_memory_target(struct present_memory *memory)
{
    return &memory->view;
}
