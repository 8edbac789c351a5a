#include "examine/site_context.h"

#include <string.h>

#include "arch/code.h"
#include "target/page_reader.h"

static bool starts_with_breakpoint(const uint8_t *code)
{
    uint32_t first_bytes = 0;
    memcpy(&first_bytes, code, processor->breakpoint_size);
    return code_is_breakpoint(first_bytes);
}

/* Returns the size of the context, which is short only at the very end of the file's code. */
static size_t read_context(const struct module_file *file, const struct probe_site *site,
                           uint8_t context[SITE_CONTEXT_SIZE])
{
    return elf_file_read(file->binary->file, site->address, context, SITE_CONTEXT_SIZE);
}

static bool is_same_but_for_breakpoints(const uint8_t *code, const uint8_t *context, size_t size)
{
    size_t step = processor->breakpoint_size;
    for (size_t at = 0; at + step <= size; at += step)
        if (memcmp(code + at, context + at, step) != 0 && !starts_with_breakpoint(code + at))
            return false;
    return true;
}

/* Compilers pad functions with breakpoint instructions, so a run of them must not pass for any code
 * at all. */
static bool is_copy_with_breakpoint(const uint8_t *code, const uint8_t *context)
{
    if (!starts_with_breakpoint(code) || !is_same_but_for_breakpoints(code, context, SITE_CONTEXT_SIZE))
        return false;
    size_t same_bytes = 0;
    for (size_t at = 0; at < SITE_CONTEXT_SIZE; at++)
        same_bytes += code[at] == context[at];
    return same_bytes >= SITE_CONTEXT_SIZE / 2;
}

bool site_context_matches(const struct module_file *file, const struct probe_site *site,
                          const uint8_t code[SITE_CONTEXT_SIZE])
{
    uint8_t context[SITE_CONTEXT_SIZE];
    size_t size = read_context(file, site, context);
    return is_same_but_for_breakpoints(code, context, size);
}

bool site_context_has_breakpoint(const struct module_file *file, const struct probe_site *site,
                                 const uint8_t code[SITE_CONTEXT_SIZE])
{
    uint8_t context[SITE_CONTEXT_SIZE] = {0};
    read_context(file, site, context);
    return is_copy_with_breakpoint(code, context);
}

bool site_context_is_breakpoint(const struct modules *modules, struct target *target, uint64_t address)
{
    uint8_t code[SITE_CONTEXT_SIZE];
    if (!target_read(target, address, code, sizeof(code)) || !starts_with_breakpoint(code))
        return false;
    vec_each(file, &modules->all) {
        if (!(*file)->is_probed)
            continue;
        vec_each(site, &(*file)->binary->sites)
            if (site_context_has_breakpoint(*file, site, code))
                return true;
    }
    return false;
}

struct copy_search {
    struct page_reader *reader;
    uint8_t context[SITE_CONTEXT_SIZE];
    u64_vec found;
};

static void search_page(struct copy_search *search, uint64_t page, bool has_next_page)
{
    /* A copy may begin at the end of this page, so the window also has the start of the next. */
    uint8_t window[HW_PAGE + SITE_CONTEXT_SIZE] = {0};
    const uint64_t *words = page_reader_page(search->reader, page);
    if (!words)
        return;
    memcpy(window, words, HW_PAGE);
    words = has_next_page ? page_reader_page(search->reader, page + HW_PAGE) : NULL;
    if (words)
        memcpy(window + HW_PAGE, words, SITE_CONTEXT_SIZE);

    uint8_t first_byte = (uint8_t)processor->breakpoint;
    const uint8_t *end = window + HW_PAGE;
    for (const uint8_t *at = window; at < end; at++) {
        at = memchr(at, first_byte, (size_t)(end - at));
        if (!at)
            break;
        if (is_copy_with_breakpoint(at, search->context))
            vec_push(&search->found, page + (uint64_t)(at - window));
    }
}

/* The program has written its copy, so that is in memory which is writable or belongs to no file. */
static bool may_hold_copy(const struct memory_area *area)
{
    return !area->is_unreadable && !area->is_device && (area->is_writable || !area->inode);
}

u64_vec site_context_find_copies(const struct module_file *file, const struct probe_site *site,
                                 struct target *target, void (*keep_waiting)(void *context), void *context)
{
    struct copy_search search = {.reader = page_reader_open(target, /*reads_swap=*/false)};
    struct area_list list = target_measure_areas(target);
    read_context(file, site, search.context);
    vec_each(area, &list.areas) {
        /* smaps does not count the pages of hugetlbfs, which always belong to a file. */
        bool may_have_pages = area->resident || area->inode;
        if (!may_hold_copy(area) || !may_have_pages)
            continue;
        for (uint64_t page = area->start; page < area->end; page += HW_PAGE) {
            keep_waiting(context);
            search_page(&search, page, page + HW_PAGE < area->end);
        }
    }
    area_list_free(&list);
    page_reader_close(search.reader);
    return search.found;
}
