/* Keeping up with the code that a process has mapped. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "capture/debugger.h"
#include "capture/tracee.h"

struct listing {
    loaded_vec modules; /* in the order of their addresses */
    struct map inodes;  /* by the start of each area so far */
    struct map images;  /* by their start */
    uint64_t stack_start, stack_end;
    bool has_gpu;
};

static bool hides_cuda_runtime(const struct binary *binary)
{
    vec_each(needed, &binary->file->needed)
        if (text_starts_with(*needed, "libcudart"))
            return false;
    return binary->file->has_gpu_code && !binary->file->has_symbol_table && !binary->allocator;
}

static bool has_caching_allocator(const char *path)
{
    static const char *const libraries[] = {"libc10_cuda", "libtensorflow_framework", "libmxnet"};
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        if (text_starts_with(text_basename(path), libraries[i]))
            return true;
    return false;
}

static void report_file(struct capture *capture, struct module_file *file, const struct tracee *tracee)
{
    if (file->is_reported || !tracee->is_traced)
        return;
    file->is_reported = true;
    if (file->problem || !file->binary)
        capture_blind_spot(capture, "%s is not probed: %s", file->path, file->problem);
    else if (file->binary->has_unknown_malloc)
        capture_blind_spot(capture, "%s has a malloc that is not one of the known allocators'", file->path);
    else if (file->binary->hidden_allocator)
        capture_blind_spot(capture, "%s has its own %s, which is %s and not probed", file->path,
                           file->binary->hidden_allocator->name,
                           file->binary->file->has_symbol_table ? "inlined into its callers" : "stripped");
    else if (has_caching_allocator(file->path))
        capture_blind_spot(capture, "%s has a caching allocator, inside which nothing is seen", file->path);
    else if (hides_cuda_runtime(file->binary))
        capture_blind_spot(capture, "%s may have a static CUDA runtime, which is stripped and not probed",
                           file->path);
}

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

void loaded_append_parts(loaded_vec *modules, const struct loaded_module *image)
{
    struct loaded_module part = *image;
    part.end = part.start;
    vec_each(segment, &image->file->binary->file->segments) {
        uint64_t start = image->bias + segment->address;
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
                          .address = module->start,
                          .size = module->end - module->start,
                          .extra = module->bias,
                          .module = module->file->id,
                          .allocator = module->file->allocator,
                          .stack = stack};
}

static const struct loaded_module *find_known(struct tracee *tracee, const struct memory_area *area)
{
    const struct loaded_module *known = tracee_module_at(tracee, area->start);
    return known && known->inode == area->inode ? known : NULL;
}

static bool is_another_users(uint32_t tid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/map_files", tid);
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) && errno == EACCES;
}

static void add_area(struct capture *capture, struct tracee *tracee, uint32_t tid,
                     const struct memory_area *area, struct listing *listing)
{
    const struct loaded_module *known = find_known(tracee, area);
    struct module_file *file = known ? known->file : modules_of_area(&capture->modules, tid, area);
    struct loaded_module module;
    if (!file && tracee->is_traced && !descriptor_shortages() && is_another_users(tid))
        capture_blind_spot(
            capture, "the files of %s cannot be opened, so its frees are not judged; add CAP_DAC_READ_SEARCH",
            tracee->name);
    if (file && !file->binary)
        report_file(capture, file, tracee);
    if (!loaded_module_place(&module, file, area->inode, area->start, area->offset))
        return;
    /* A second piece of the same image is nothing new. Code that is mapped again by itself, as V8 does with
     * its own, is no image: other memory lies around it. */
    if (map_get(&listing->inodes, module.start / HW_PAGE * HW_PAGE) == area->inode &&
        !map_put(&listing->images, module.start + 1)->value++)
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

static bool list_modules(struct capture *capture, struct tracee *tracee, uint32_t tid,
                         struct listing *listing)
{
    char *text = proc_read(tid, "maps", NULL), *rest = text;
    bool is_readable = text && *text;
    for (struct memory_area area; memory_area_next(&rest, &area);) {
        if (!strcmp(area.path, "[stack]")) {
            listing->stack_start = area.start;
            listing->stack_end = area.end;
        }
        listing->has_gpu |= text_starts_with(area.path, "/dev/nvidia-uvm");
        if (area.inode)
            map_put(&listing->inodes, area.start)->value = area.inode;
        /* Shared code is a compiler's output, and cannot be probed. */
        if (area.is_code && area.inode && !area.is_shared)
            add_area(capture, tracee, tid, &area, listing);
    }
    sort_and_drop_overlaps(&listing->modules);
    map_free(&listing->inodes);
    map_free(&listing->images);
    free(text);
    return is_readable;
}

static bool has_module(const loaded_vec *modules, const struct loaded_module *wanted)
{
    size_t below = vec_count_up_to(modules, start, wanted->start);
    return below && modules->items[below - 1].start == wanted->start &&
           modules->items[below - 1].file == wanted->file;
}

static void announce(struct capture *capture, const struct tracee *tracee, struct event event)
{
    event.pid = tracee->pid;
    if (!tracee->is_silent)
        capture_emit(capture, event);
}

static uint64_t name_key(const struct module_file *file)
{
    const char *soname = file->binary->file->soname;
    return hash_string(soname ? soname : text_basename(file->path)) | 1;
}

/* The library that a dlopen asked for goes first. It is the one that no other of the new ones needs. */
static bool announce_new(struct capture *capture, struct tracee *tracee, const loaded_vec *modules,
                         uint32_t tid, uint32_t stack)
{
    loaded_vec added = {0};
    vec_each(module, modules)
        if (!has_module(&tracee->loaded, module))
            vec_push(&added, *module);
    struct map needed_names = {0};
    vec_each(module, &added)
        vec_each(needed, &module->file->binary->file->needed)
            map_put(&needed_names, hash_string(*needed) | 1)->value = true;
    for (int is_dependency = 0; is_dependency < 2; is_dependency++)
        vec_each(module, &added)
            if ((stack && map_get(&needed_names, name_key(module->file))) == is_dependency)
                announce(capture, tracee, loaded_module_event(module, tid, stack));
    bool is_any = added.count;
    vec_free(&added);
    map_free(&needed_names);
    return is_any;
}

void tracee_read_hooks(struct capture *capture, struct tracee *tracee, uint32_t tid)
{
    uint64_t slot = tracee_variable(tracee, VARIABLE_FREE_HOOK_SLOT);
    if (!slot)
        return;
    struct target_memory memory = {.tid = tid};
    uint64_t hook = target_word(&memory, target_word(&memory, slot));
    target_memory_free(&memory);
    const struct module_file *libc =
        tracee_module_at(tracee, slot) ? tracee_module_at(tracee, slot)->file : NULL;
    const struct loaded_module *owner = tracee_module_at(tracee, hook);
    bool is_known = owner && owner->file != libc && owner->file->allocator &&
                    binary_roles_at(owner->file->binary, hook - owner->bias) & FRAME_ALLOCATOR;
    tracee->hooked_allocator = is_known ? owner->file->allocator : 0;
    if (!hook || is_known || !libc || tracee->has_unknown_hooks)
        return;
    tracee->has_unknown_hooks = true;
    announce(capture, tracee,
             (struct event){.type = EVENT_UNSEEN_CALL, .tid = tid, .allocator = libc->allocator});
    capture_blind_spot(capture,
                       "%s has set glibc's malloc hooks, so a free there is judged only if it is fatal",
                       tracee->name);
}

static bool probe_new_files(struct capture *capture, struct tracee *tracee, uint32_t tid)
{
    vec_each(module, &tracee->loaded)
        modules_want_probes(&capture->modules, module->file);
    if (capture->modules.unprobed.count && debugger_is_in_the_way(tracee, tid, true)) {
        capture->modules.unprobed.count = 0;
        debugger_give_way(capture, tracee);
        capture_blind_spot(
            capture,
            "%s is no longer traced: a debugger has a breakpoint on an instruction that needs a probe",
            tracee->name);
    }
    bool is_any = probes_add_new_files(capture->probes, capture->kernel, &capture->modules);
    vec_each(module, &tracee->loaded)
        report_file(capture, module->file, tracee);
    return is_any;
}

struct sync_result tracee_sync(struct capture *capture, struct tracee *tracee, uint32_t tid, uint32_t stack)
{
    struct sync_result result = {0};
    struct listing listing = {0};
    uint64_t shortages = descriptor_shortages();
    bool is_listed = list_modules(capture, tracee, tid, &listing);
    if (descriptor_shortages() != shortages && tracee->is_traced) {
        tracee->is_stale = true;
        capture_distrust(capture, tracee);
    }
    if (!is_listed)
        return result;

    vec_each(module, &tracee->loaded) {
        if (!has_module(&listing.modules, module)) {
            result.has_removed = true;
            announce(capture, tracee,
                     (struct event){.type = EVENT_UNMAP, .tid = tid, .address = module->start});
        }
    }
    result.has_added = announce_new(capture, tracee, &listing.modules, tid, tracee->is_synced ? stack : 0);
    if (!tracee->is_synced) {
        announce(capture, tracee,
                 (struct event){.type = EVENT_MAIN_STACK,
                                .tid = tid,
                                .address = listing.stack_start,
                                .size = listing.stack_end - listing.stack_start});
        if (listing.has_gpu)
            announce(capture, tracee, (struct event){.type = EVENT_CUDA_CALL, .tid = tid});
    }
    vec_free(&tracee->loaded);
    tracee->loaded = listing.modules;
    tracee->last_loaded = 0;
    tracee->is_synced = true;

    if (tracee->is_traced && capture->probes) {
        result.has_new_probes = probe_new_files(capture, tracee, tid);
        tracee_read_hooks(capture, tracee, tid);
    }
    return result;
}

void tracee_verify_probes(struct capture *capture, struct tracee *tracee, uint32_t tid)
{
    struct target_memory memory = {.tid = tid};
    bool is_missing = false;
    vec_each(module, &tracee->loaded) {
        uint8_t byte;
        is_missing |=
            module->file->is_probed &&
            target_read(&memory, module->bias + module->file->binary->sites.items[0].address, &byte, 1) &&
            !code_is_breakpoint(byte);
    }
    target_memory_free(&memory);
    if (!is_missing || !capture->probes || !tracee->is_traced)
        return;
    if (probes_cover(capture->probes, capture->kernel, tracee->pid))
        capture_blind_spot(capture, "%s ran for a moment without probes", tracee->name);
    else
        capture_blind_spot(capture, "%s has lost its probes: %s", tracee->name, strerror(errno));
    capture_distrust(capture, tracee);
}

const struct loaded_module *tracee_module_at(struct tracee *tracee, uint64_t address)
{
    const struct loaded_module *modules = tracee->loaded.items;
    size_t last = tracee->last_loaded;
    if (last < tracee->loaded.count && address >= modules[last].start && address < modules[last].end)
        return &modules[last];
    size_t below = vec_count_up_to(&tracee->loaded, start, address);
    if (!below || address >= modules[below - 1].end)
        return NULL;
    tracee->last_loaded = below - 1;
    return &modules[below - 1];
}

uint64_t tracee_variable(const struct tracee *tracee, enum variable variable)
{
    vec_each(module, &tracee->loaded)
        if (module->file->binary->variables[variable])
            return module->bias + module->file->binary->variables[variable];
    return 0;
}

bool tracee_is_shared_memory(uint32_t tid, uint64_t address)
{
    char *text = proc_read(tid, "maps", NULL), *rest = text;
    bool is_shared = true;
    for (struct memory_area area; memory_area_next(&rest, &area);)
        if (address >= area.start && address < area.end)
            is_shared = area.is_shared;
    free(text);
    return is_shared;
}
