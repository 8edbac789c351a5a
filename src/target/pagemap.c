#include "target/pagemap.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "arch/processor.h"
#include "base/files.h"

/* The file has an entry of 64 bits for each of the kernel's pages. */
#define ENTRY_FRAME ((1ULL << 55) - 1) /* the number of the physical page; 0 without privileges */
#define ENTRY_EXCLUSIVE (1ULL << 56)
#define ENTRY_FILE_OR_SHARED (1ULL << 61)
#define ENTRY_SWAPPED (1ULL << 62)
#define ENTRY_PRESENT (1ULL << 63)

#define PAGES_PER_READ 2048

/* Maps a page, reads it, and returns its entry; or 0 if that fails. */
static uint64_t entry_of_unwritten_page(void)
{
    const volatile char *page = mmap(NULL, HW_PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return 0;
    (void)*page;
    uint64_t entry = 0;
    int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    file_read_at(fd, &entry, sizeof(entry), (uintptr_t)page / page_size() * sizeof(entry));
    file_close(fd);
    munmap((void *)page, HW_PAGE);
    return entry;
}

/* Where a process reads memory that it has never written, the kernel maps its one page of zeros. That is
 * present, but takes none of the process's memory. Returns its frame, or 0 if the kernel shows us none. */
static uint64_t frame_of_zero_page(void)
{
    static uint64_t entry;
    if (!entry)
        entry = entry_of_unwritten_page();
    return entry & ENTRY_FRAME;
}

static uint8_t state_of(uint64_t entry, uint64_t zero_frame)
{
    bool is_zero_page = zero_frame && (entry & ENTRY_PRESENT) && (entry & ENTRY_FRAME) == zero_frame;
    if (is_zero_page)
        return 0;
    uint8_t state = 0;
    if (entry & ENTRY_PRESENT)
        state |= PAGE_RESIDENT;
    if (entry & ENTRY_SWAPPED)
        state |= PAGE_SWAPPED;
    if (entry & ENTRY_EXCLUSIVE)
        state |= PAGE_UNSHARED;
    if (entry & ENTRY_FILE_OR_SHARED)
        state |= PAGE_OF_FILE;
    return state;
}

bool pagemap_read_states(int pagemap, uint64_t start, size_t count, uint8_t *states)
{
    uint64_t entries[PAGES_PER_READ];
    uint64_t zero_frame = frame_of_zero_page();
    /* One of the kernel's pages may be several of ours, which then share its entry. */
    unsigned log2_pages_per_entry = (unsigned)__builtin_ctzll(page_size() / HW_PAGE);
    for (size_t done = 0; done < count; done += PAGES_PER_READ) {
        size_t pages = MIN(count - done, PAGES_PER_READ);
        uint64_t first_page = start / HW_PAGE + done;
        uint64_t first_entry = first_page >> log2_pages_per_entry;
        uint64_t last_entry = (first_page + pages - 1) >> log2_pages_per_entry;
        size_t size = (last_entry - first_entry + 1) * sizeof(*entries);
        if (!file_read_at(pagemap, entries, size, first_entry * sizeof(*entries)))
            return false;
        for (size_t i = 0; i < pages; i++) {
            uint64_t entry = (first_page + i) >> log2_pages_per_entry;
            states[done + i] = state_of(entries[entry - first_entry], zero_frame);
        }
    }
    return true;
}

/* PAGEMAP_SCAN of <linux/fs.h>, which the headers that we build with may lack. */
struct scan_request {
    uint64_t size, flags;
    uint64_t start, end;
    uint64_t walk_end; /* the kernel stores here how far it came */
    uint64_t runs, run_capacity, most_pages;
    uint64_t inverted_categories, required_categories, any_of_categories, returned_categories;
};

struct scanned_run {
    uint64_t start, end, categories;
};

#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define CATEGORY_PRESENT (1 << 3)
#define CATEGORY_SWAPPED (1 << 4)
#define RUNS_PER_SCAN 256

bool pagemap_scan(int pagemap, uint64_t start, uint64_t end, pagemap_visitor *visit, void *context)
{
    struct scanned_run runs[RUNS_PER_SCAN] = {0};
    while (start < end) {
        struct scan_request request = {.size = sizeof(request),
                                       .start = start,
                                       .end = end,
                                       .runs = (uintptr_t)runs,
                                       .run_capacity = COUNT_OF(runs),
                                       .any_of_categories = CATEGORY_PRESENT | CATEGORY_SWAPPED};
        int count = ioctl(pagemap, SCAN_IOCTL, &request);
        if (count < 0 || request.walk_end <= start)
            return false;
        for (int i = 0; i < count; i++)
            visit(context, runs[i].start, runs[i].end);
        start = request.walk_end;
    }
    return true;
}
