#include "examine/breakpoint_hazards.h"

#include "arch/code.h"
#include "base/files.h"
#include "base/rounding.h"
#include "examine/site_context.h"
#include "examine/stacks/unwind.h"

static uint64_t page_start(uint64_t address)
{
    return round_down(address, page_size());
}

static uint64_t page_end(uint64_t address)
{
    return round_up(address, page_size());
}

static bool has_site_with_flag(const struct binary *binary, uint16_t flag)
{
    vec_each(site, &binary->sites)
        if (site->site.flags & flag)
            return true;
    return false;
}

bool file_has_loader(const struct module_file *file)
{
    vec_each(site, &file->binary->sites)
        if (site->site.role == HW_ROLE_LOADER)
            return true;
    return false;
}

bool program_is_observable(const struct module_file *program)
{
    if (!program->binary)
        return false;
    const struct binary *binary = program->binary;
    if (binary->file->interpreter || binary->flags & MODULE_LOADER)
        return true;
    /* A static program that never maps memory has no mmap to probe. */
    return binary->has_libc && (binary->file->has_symbol_table || has_site_with_flag(binary, HW_SITE_MMAP));
}

bool file_needs_breakpoints(const struct modules *modules, const struct module_file *file)
{
    if (file->is_probed)
        return true;
    vec_each(queued, &modules->unprobed)
        if (*queued == file)
            return true;
    return false;
}

bool file_has_site_within(const struct module_file *file, uint64_t offset, uint64_t size)
{
    vec_each(site, &file->binary->sites)
        if (site->site.offset >= offset && site->site.offset - offset < size)
            return true;
    return false;
}

const struct loaded_module *image_module_with_site(const struct image *image, uint64_t start, uint64_t end)
{
    vec_each(module, &image->parts) {
        if (module->start >= end || module->end <= start)
            continue;
        vec_each(site, &module->file->binary->sites) {
            uint64_t address = module->bias + site->address;
            if (address >= start && address < end)
                return module;
        }
    }
    return NULL;
}

bool file_has_status(const struct module_file *file, uint64_t inode, uint64_t size)
{
    return file->status.st_ino == inode && (uint64_t)file->status.st_size == size;
}

static bool area_maps_file(const struct target *target, const struct memory_area *area,
                           const struct module_file *file)
{
    struct stat status;
    int fd = target_open_area(target, area);
    bool is_same = fd >= 0 && !fstat(fd, &status) && file_has_status(file, status.st_ino, status.st_size);
    file_close(fd);
    return is_same;
}

/* A loader first maps the whole span of a file's segments, and then maps each segment over that. */
static bool is_being_loaded(const struct memory_area *area, const struct elf_file *file)
{
    return area->offset == 0 && area->end - area->start == page_end(file->end) - page_start(file->start);
}

/* Whether `area` is part of a copy of the file that is laid out for execution, given one area of its code. */
static bool belongs_with_code(const struct area_list *list, const struct memory_area *area,
                              const struct memory_area *code, const struct elf_file *file)
{
    uint64_t bias;
    if (!elf_file_bias(file, code->start, code->offset, &bias))
        return false;
    if (area->start < page_start(bias + file->start) || area->end > page_end(bias + file->end))
        return false;
    /* A plain mapping of the file has nothing where a loaded copy has its zeroed data. */
    const struct memory_area *last = area_list_find(list, bias + file->end - 1);
    return last && (last->is_writable || last->inode == area->inode);
}

static bool is_part_of_loaded_copy(const struct area_list *list, const struct memory_area *area,
                                   const struct elf_file *file)
{
    vec_each(code, &list->areas)
        if (code->inode == area->inode && code->is_code && belongs_with_code(list, area, code, file))
            return true;
    return is_being_loaded(area, file);
}

static struct hazard find_data_mapping(const struct modules *modules, const struct target *target,
                                       const struct area_list *list)
{
    vec_each(entry, &modules->all) {
        const struct module_file *file = *entry;
        if (!file_needs_breakpoints(modules, file))
            continue;
        vec_each(area, &list->areas) {
            /* The kernel sets no breakpoint in a shared mapping, and a loader's padding cannot be read. */
            if (area->inode != file->status.st_ino || area->is_shared || area->is_unreadable)
                continue;
            if (file_has_site_within(file, area->offset, area->end - area->start) &&
                !is_part_of_loaded_copy(list, area, file->binary->file) && area_maps_file(target, area, file))
                return (struct hazard){HAZARD_CODE_AS_DATA, file};
        }
    }
    return (struct hazard){HAZARD_NONE, NULL};
}

struct hazard hazard_of_data_mappings(const struct modules *modules, const struct target *target)
{
    struct area_list list = target_areas(target);
    struct hazard hazard = find_data_mapping(modules, target, &list);
    area_list_free(&list);
    return hazard;
}

/* The kernel starts a process in exactly one of these: a dynamic loader, or a static program. */
static bool starts_a_process(const struct binary *binary)
{
    if (binary->flags & MODULE_LOADER)
        return true;
    if (binary->flags & MODULE_PROGRAM)
        return !binary->file->interpreter;
    /* musl's libc is its own loader. */
    return binary->is_musl && binary->flags & MODULE_LIBC;
}

static struct hazard find_second_program(const struct image *image)
{
    size_t count = 0;
    vec_each(module, &image->parts)
        if (!module->is_later_part && starts_a_process(module->file->binary) && ++count > 1)
            return (struct hazard){HAZARD_SECOND_PROGRAM, module->file};
    return (struct hazard){HAZARD_NONE, NULL};
}

static enum hazard_kind check_site(const struct loaded_module *module, const struct probe_site *site,
                                   const struct area_list *list, struct target *target)
{
    uint64_t address = module->bias + site->address;
    const struct memory_area *area = area_list_find(list, address);
    uint8_t code[SITE_CONTEXT_SIZE];
    /* Another thread may have unloaded the library just now. */
    if (!area || !target_read(target, address, code, sizeof(code)))
        return HAZARD_NONE;
    if (area->inode != module->inode)
        return HAZARD_CODE_REPLACED;
    if (area->is_writable)
        return HAZARD_CODE_WRITABLE;
    return site_context_matches(module->file, site, code) ? HAZARD_NONE : HAZARD_CODE_CHANGED;
}

static struct hazard check_sites(const struct image *image, const struct area_list *list,
                                 struct target *target)
{
    vec_each(module, &image->parts) {
        if (module->is_later_part || module->file->problem)
            continue;
        vec_each(site, &module->file->binary->sites) {
            enum hazard_kind kind = check_site(module, site, list, target);
            if (kind != HAZARD_NONE)
                return (struct hazard){kind, module->file};
        }
    }
    return (struct hazard){HAZARD_NONE, NULL};
}

struct hazard hazard_of_loaded_code(const struct image *image, const struct modules *modules,
                                    struct target *target)
{
    struct area_list list = target_areas(target);
    struct hazard hazard = find_second_program(image);
    if (hazard.kind == HAZARD_NONE)
        hazard = find_data_mapping(modules, target, &list);
    if (hazard.kind == HAZARD_NONE)
        hazard = check_sites(image, &list, target);
    area_list_free(&list);
    return hazard;
}

struct hazard hazard_of_missing_breakpoints(const struct image *image, struct target *target)
{
    vec_each(module, &image->parts) {
        if (module->is_later_part)
            continue;
        vec_each(site, &module->file->binary->sites) {
            if (!module_file_has_probe(module->file, site))
                continue;
            uint32_t code;
            bool is_read = target_read(target, module->bias + site->address, &code, sizeof(code));
            if (is_read && !code_is_breakpoint(code))
                return (struct hazard){HAZARD_BREAKPOINT_MISSING, module->file};
        }
    }
    return (struct hazard){HAZARD_NONE, NULL};
}

/* A translator that is injected into a process has libraries of its own, but they never call these files. */
static bool is_program_or_libc(const struct module_file *file)
{
    return file && (file->binary->flags & (MODULE_PROGRAM | MODULE_LOADER) || file->binary->has_libc);
}

static bool was_called_by_program(struct examined_process *process, struct target *target,
                                  const struct hw_thread *thread)
{
    frame_vec frames = unwind_thread(process, target, thread->registers, thread->slots);
    bool is_found = false;
    vec_each(frame, &frames)
        is_found |= is_program_or_libc(frame->file);
    vec_free(&frames);
    return is_found;
}

bool threads_run_natively(struct examined_process *process, struct target *target,
                          const hw_thread_vec *threads)
{
    vec_each(thread, threads) {
        const struct loaded_module *module =
            image_module_at(&process->image, thread->registers[processor->ip]);
        if (!module)
            continue;
        if (is_program_or_libc(module->file) || was_called_by_program(process, target, thread))
            return true;
    }
    return false;
}
