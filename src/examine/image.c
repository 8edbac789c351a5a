#include "examine/image.h"

#include "base/text.h"

#define UNLOADED_KEPT 8

struct listing {
    struct image *image;
    struct modules *files;
    const struct target *target;
    struct emitter *emitter;
    struct image_change change;
    loaded_vec modules; /* in the order of their addresses */
    struct map inodes;  /* by the start of each area so far */
    struct map starts;  /* of the modules */
    uint64_t stack_start, stack_end;
    bool has_gpu;
};

bool loaded_module_place(struct loaded_module *module, struct module_file *file, uint64_t inode,
                         uint64_t start, uint64_t offset)
{
    uint64_t bias;
    if (!file || !file->binary || !elf_file_bias(file->binary->file, start, offset, &bias))
        return false;
    *module = (struct loaded_module){
        bias + file->binary->file->start, bias + file->binary->file->end, bias, inode, file, false};
    return true;
}

void loaded_append_parts(loaded_vec *modules, const struct loaded_module *whole)
{
    struct loaded_module part = *whole;
    part.end = part.start;
    vec_each(segment, &whole->file->binary->file->segments) {
        uint64_t start = whole->bias + segment->address;
        if (start / HW_PAGE > (part.end + HW_PAGE - 1) / HW_PAGE && part.end > part.start) {
            vec_push(modules, part);
            part.start = start;
            part.is_later_part = true;
        }
        part.end = MAX(part.end, start + segment->memory_size);
    }
    vec_push(modules, part);
}

struct event loaded_module_event(const struct loaded_module *module, uint32_t tid, uint32_t stack)
{
    return (struct event){.type = EVENT_MAP,
                          .flags = module->is_later_part ? MAP_LATER_PART : 0,
                          .tid = tid,
                          .map.start = module->start,
                          .map.size = module->end - module->start,
                          .map.bias = module->bias,
                          .map.module = module->file->id,
                          .map.allocator = module->file->allocator,
                          .stack = stack};
}

static struct module_file *find_file(const struct listing *listing, const struct memory_area *area)
{
    const struct loaded_module *known = image_module_at(listing->image, area->start);
    if (known && known->inode == area->inode)
        return known->file;
    struct module_file *file = modules_find_mapped(listing->files, area->device, area->inode);
    if (file)
        return file;
    int root = modules_keep_root(listing->files, target_open_root(listing->target), listing->target->tid);
    file = modules_add(listing->files, target_open_area(listing->target, area), area->path, root);
    modules_note_mapped(listing->files, area->device, area->inode, file);
    return file;
}

static void add_area(struct listing *listing, const struct memory_area *area)
{
    struct module_file *file = find_file(listing, area);
    struct loaded_module module;
    listing->change.has_unopened_files |= !file;
    if (file && !file->binary)
        vec_push(&listing->change.unreadable, file);
    if (!loaded_module_place(&module, file, area->inode, area->start, area->offset))
        return;
    /* A second piece of the same file is nothing new. Code that is mapped again by itself, as V8 does with
     * its own, is no module: other memory lies around it. */
    if (map_get(&listing->inodes, module.start / page_size() * page_size()) == area->inode &&
        !map_put(&listing->starts, module.start + 1)->value++)
        loaded_append_parts(&listing->modules, &module);
}

static int by_start(const void *a, const void *b)
{
    return COMPARE(((const struct loaded_module *)a)->start, ((const struct loaded_module *)b)->start);
}

static void sort_and_drop_overlaps(loaded_vec *modules)
{
    size_t kept = 0;
    vec_sort(modules, by_start);
    vec_each(module, modules)
        if (!kept || module->start >= modules->items[kept - 1].end)
            modules->items[kept++] = *module;
    modules->count = kept;
}

static void list_modules(struct listing *listing)
{
    struct area_list list = target_areas(listing->target);
    listing->change.is_read = list.areas.count;
    vec_each(area, &list.areas) {
        if (!strcmp(area->path, "[stack]")) {
            listing->stack_start = area->start;
            listing->stack_end = area->end;
        }
        listing->has_gpu |= text_starts_with(area->path, "/dev/nvidia-uvm");
        if (area->inode)
            map_put(&listing->inodes, area->start)->value = area->inode;
        /* Shared code is a compiler's output, and cannot be probed. */
        if (area->is_code && area->inode && !area->is_shared)
            add_area(listing, area);
    }
    sort_and_drop_overlaps(&listing->modules);
    map_free(&listing->inodes);
    map_free(&listing->starts);
    area_list_free(&list);
}

static void announce(const struct listing *listing, struct event event)
{
    event.pid = listing->target->pid;
    event.tid = listing->target->tid;
    if (listing->emitter)
        emit(listing->emitter, event);
}

static bool has_module(const loaded_vec *modules, const struct loaded_module *wanted)
{
    size_t below = vec_count_up_to(modules, start, wanted->start);
    return below && modules->items[below - 1].start == wanted->start &&
           modules->items[below - 1].file == wanted->file;
}

static uint64_t name_key(const struct module_file *file)
{
    const char *soname = file->binary->file->soname;
    return hash_string(soname ? soname : text_basename(file->path)) | 1;
}

/* The library that a dlopen asked for goes first. It is the one that no other of the new ones needs. */
static bool announce_new(const struct listing *listing, uint32_t stack)
{
    loaded_vec added = {0};
    vec_each(module, &listing->modules)
        if (!has_module(&listing->image->parts, module))
            vec_push(&added, *module);
    struct map needed_names = {0};
    vec_each(module, &added)
        vec_each(needed, &module->file->binary->file->needed)
            map_put(&needed_names, hash_string(*needed) | 1)->value = true;
    for (int is_dependency = 0; is_dependency < 2; is_dependency++)
        vec_each(module, &added)
            if ((stack && map_get(&needed_names, name_key(module->file))) == is_dependency)
                announce(listing, loaded_module_event(module, 0, stack));
    bool is_any = added.count;
    vec_free(&added);
    map_free(&needed_names);
    return is_any;
}

struct image_change image_update(struct image *image, struct modules *modules, const struct target *target,
                                 struct emitter *emitter, uint32_t stack)
{
    struct listing listing = {.image = image, .files = modules, .target = target, .emitter = emitter};
    list_modules(&listing);
    if (!listing.change.is_read)
        return listing.change;
    vec_each(module, &image->parts) {
        if (!has_module(&listing.modules, module)) {
            listing.change.has_removed = true;
            announce(&listing,
                     (struct event){.type = EVENT_UNMAP, .map.start = module->start, .stack = stack});
            if (image->unloaded.count == UNLOADED_KEPT)
                vec_remove_at(&image->unloaded, 0);
            vec_push(&image->unloaded, *module);
        }
    }
    listing.change.has_added = announce_new(&listing, image->is_listed ? stack : 0);
    if (!image->is_listed) {
        announce(&listing, (struct event){.type = EVENT_MAIN_STACK,
                                          .map.start = listing.stack_start,
                                          .map.size = listing.stack_end - listing.stack_start});
        if (listing.has_gpu)
            announce(&listing, (struct event){.type = EVENT_CUDA_CALL});
    }
    vec_free(&image->parts);
    *image = (struct image){.parts = listing.modules,
                            .unloaded = image->unloaded,
                            .version = ++modules->image_versions,
                            .is_listed = true};
    return listing.change;
}

const struct loaded_module *image_module_at(struct image *image, uint64_t address)
{
    const struct loaded_module *modules = image->parts.items;
    size_t last = image->last_found;
    if (last < image->parts.count && address >= modules[last].start && address < modules[last].end)
        return &modules[last];
    size_t below = vec_count_up_to(&image->parts, start, address);
    if (!below || address >= modules[below - 1].end)
        return NULL;
    image->last_found = below - 1;
    return &modules[below - 1];
}

const struct loaded_module *image_unloaded_at(const struct image *image, uint64_t address)
{
    for (size_t i = image->unloaded.count; i--;)
        if (address >= image->unloaded.items[i].start && address < image->unloaded.items[i].end)
            return &image->unloaded.items[i];
    return NULL;
}

uint64_t image_variable(const struct image *image, enum variable variable)
{
    vec_each(module, &image->parts)
        if (module->file->binary->variables[variable])
            return module->bias + module->file->binary->variables[variable];
    return 0;
}
