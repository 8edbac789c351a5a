#include "examine/image.h"

#include <errno.h>

#include "base/text.h"

#define UNLOADED_KEPT 8

/* One module. */

bool loaded_module_place(struct loaded_module *module, struct module_file *file, uint64_t inode,
                         uint64_t start, uint64_t offset)
{
    uint64_t bias;
    if (!file || !file->binary || !elf_file_bias(file->binary->file, start, offset, &bias))
        return false;
    *module = (struct loaded_module){.start = bias + file->binary->file->start,
                                     .end = bias + file->binary->file->end,
                                     .bias = bias,
                                     .inode = inode,
                                     .file = file};
    return true;
}

static bool has_whole_page_between(uint64_t end, uint64_t next_start)
{
    uint64_t first_free_page = (end + HW_PAGE - 1) / HW_PAGE;
    return next_start / HW_PAGE > first_free_page;
}

void loaded_append_parts(loaded_vec *modules, const struct loaded_module *whole)
{
    struct loaded_module part = *whole;
    part.end = part.start;
    vec_each(segment, &whole->file->binary->file->segments) {
        uint64_t start = whole->bias + segment->address;
        if (part.end > part.start && has_whole_page_between(part.end, start)) {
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

/* Listing what is mapped now. */

/* The state of one image_update(). */
struct update {
    struct image *image; /* still as it was */
    struct modules *modules;
    const struct target *target;
    struct emitter *emitter;

    loaded_vec parts;         /* the new ones */
    struct map inode_at;      /* by the start of each area of a file so far */
    struct map module_starts; /* the set of those in `parts`, each plus one */
    uint64_t stack_start, stack_end;
    bool has_gpu;
    struct image_change change;
};

/* Returns the file that an area maps, and opens it only if it is new. Returns NULL if that fails. */
static struct module_file *file_of_area(const struct update *update, const struct memory_area *area)
{
    const struct loaded_module *known = image_module_at(update->image, area->start);
    if (known && known->inode == area->inode)
        return known->file;
    struct module_file *file = modules_find_mapped(update->modules, area->device, area->inode);
    if (file)
        return file;
    int root = modules_keep_root(update->modules, target_open_root(update->target), update->target->tid);
    int fd = target_open_area(update->target, area);
    if (fd < 0 && errno == EHOSTDOWN && update->emitter)
        emit_blind_spot(update->emitter,
                        "some of the program's code lies on a mount that does not answer, so "
                        "its frames have no names, and stacks may end there");
    file = modules_add(update->modules, fd, area->path, root);
    modules_note_mapped(update->modules, area->device, area->inode, file);
    return file;
}

static void add_code_area(struct update *update, const struct memory_area *area)
{
    struct module_file *file = file_of_area(update, area);
    if (!file)
        update->change.has_unopened_files = true;
    else if (!file->binary)
        vec_push(&update->change.unreadable, file);
    struct loaded_module module;
    if (!loaded_module_place(&module, file, area->inode, area->start, area->offset))
        return;
    /* A program may map some of a file's code a second time, as V8 does with its own. That is no module, and
     * it shows in that the file is not mapped where such a module would start. */
    uint64_t first_page = module.start - module.start % page_size();
    if (map_get(&update->inode_at, first_page) != area->inode)
        return;
    /* A module may have several areas of code. */
    struct map_entry *listed = map_put(&update->module_starts, module.start + 1);
    if (!listed->value)
        loaded_append_parts(&update->parts, &module);
    listed->value = true;
}

static int by_start(const void *left, const void *right)
{
    const struct loaded_module *a = left, *b = right;
    return COMPARE(a->start, b->start);
}

static void sort_and_drop_overlaps(loaded_vec *parts)
{
    size_t kept = 0;
    vec_sort(parts, by_start);
    vec_each(part, parts)
        if (kept == 0 || part->start >= parts->items[kept - 1].end)
            parts->items[kept++] = *part;
    parts->count = kept;
}

static void list_parts(struct update *update)
{
    struct area_list list = target_areas(update->target);
    update->change.is_read = list.areas.count > 0;
    vec_each(area, &list.areas) {
        if (strcmp(area->path, "[stack]") == 0) {
            update->stack_start = area->start;
            update->stack_end = area->end;
        }
        if (text_starts_with(area->path, "/dev/nvidia-uvm"))
            update->has_gpu = true;
        if (!area->inode)
            continue;
        map_put(&update->inode_at, area->start)->value = area->inode;
        /* Code in a shared mapping is a JIT compiler's output, and cannot be probed. */
        if (area->is_code && !area->is_shared)
            add_code_area(update, area);
    }
    sort_and_drop_overlaps(&update->parts);
    map_free(&update->inode_at);
    map_free(&update->module_starts);
    area_list_free(&list);
}

/* Comparing that with the image. */

static void announce(const struct update *update, struct event event)
{
    event.pid = update->target->pid;
    event.tid = update->target->tid;
    if (update->emitter)
        emit(update->emitter, event);
}

static bool has_part(const loaded_vec *sorted_parts, const struct loaded_module *wanted)
{
    size_t below = vec_count_up_to(sorted_parts, start, wanted->start);
    if (!below)
        return false;
    const struct loaded_module *found = &sorted_parts->items[below - 1];
    return found->start == wanted->start && found->file == wanted->file;
}

static void announce_removed_parts(struct update *update, uint32_t stack)
{
    struct image *image = update->image;
    vec_each(part, &image->parts) {
        if (has_part(&update->parts, part))
            continue;
        update->change.has_removed = true;
        announce(update, (struct event){.type = EVENT_UNMAP, .map.start = part->start, .stack = stack});
        if (image->unloaded.count == UNLOADED_KEPT)
            vec_remove_at(&image->unloaded, 0);
        vec_push(&image->unloaded, *part);
    }
}

static uint64_t name_key(const char *name)
{
    return hash_string(name) | 1;
}

/* Returns the set of the libraries that these parts need, by name_key(). The caller frees it. */
static struct map list_needed_names(const loaded_vec *parts)
{
    struct map names = {0};
    vec_each(part, parts)
        vec_each(needed, &part->file->binary->file->needed)
            map_put(&names, name_key(*needed))->value = true;
    return names;
}

static bool is_needed(const struct map *needed_names, const struct module_file *file)
{
    const char *soname = file->binary->file->soname;
    return map_get(needed_names, name_key(soname ? soname : text_basename(file->path)));
}

/* After a dlopen(), the library that it asked for is announced first. That is the one which none of the other
 * new ones needs. */
static void announce_added_parts(struct update *update, uint32_t dlopen_stack)
{
    loaded_vec added = {0};
    vec_each(part, &update->parts)
        if (!has_part(&update->image->parts, part))
            vec_push(&added, *part);
    struct map needed_names = dlopen_stack ? list_needed_names(&added) : (struct map){0};
    vec_each(part, &added)
        if (!is_needed(&needed_names, part->file))
            announce(update, loaded_module_event(part, 0, dlopen_stack));
    vec_each(part, &added)
        if (is_needed(&needed_names, part->file))
            announce(update, loaded_module_event(part, 0, dlopen_stack));
    update->change.has_added = added.count > 0;
    vec_free(&added);
    map_free(&needed_names);
}

static void announce_new_program(struct update *update)
{
    announce_added_parts(update, 0);
    announce(update, (struct event){.type = EVENT_MAIN_STACK,
                                    .map.start = update->stack_start,
                                    .map.size = update->stack_end - update->stack_start});
    /* A process that has mapped the driver's device has started CUDA before we came. */
    if (update->has_gpu)
        announce(update, (struct event){.type = EVENT_CUDA_CALL});
}

struct image_change image_update(struct image *image, struct modules *modules, const struct target *target,
                                 struct emitter *emitter, uint32_t stack)
{
    struct update update = {.image = image, .modules = modules, .target = target, .emitter = emitter};
    list_parts(&update);
    if (!update.change.is_read)
        return update.change;
    announce_removed_parts(&update, stack);
    if (image->is_listed)
        announce_added_parts(&update, stack);
    else
        announce_new_program(&update);
    vec_free(&image->parts);
    *image = (struct image){.parts = update.parts,
                            .unloaded = image->unloaded,
                            .version = ++modules->image_versions,
                            .is_listed = true};
    return update.change;
}

/* Lookups. */

static bool has_address(const struct loaded_module *part, uint64_t address)
{
    return address >= part->start && address < part->end;
}

const struct loaded_module *image_module_at(struct image *image, uint64_t address)
{
    const struct loaded_module *parts = image->parts.items;
    if (image->last_found < image->parts.count && has_address(&parts[image->last_found], address))
        return &parts[image->last_found];
    size_t below = vec_count_up_to(&image->parts, start, address);
    if (!below || !has_address(&parts[below - 1], address))
        return NULL;
    image->last_found = below - 1;
    return &parts[below - 1];
}

const struct loaded_module *image_unloaded_at(const struct image *image, uint64_t address)
{
    for (size_t i = image->unloaded.count; i-- > 0;)
        if (has_address(&image->unloaded.items[i], address))
            return &image->unloaded.items[i];
    return NULL;
}

uint64_t image_variable(const struct image *image, enum variable variable)
{
    vec_each(part, &image->parts) {
        uint64_t address_in_file = part->file->binary->variables[variable];
        if (address_in_file)
            return part->bias + address_in_file;
    }
    return 0;
}
