#include "examine/memory/page_owners.h"

#include "arch/processor.h"

/* What is known of the pages is kept in *rows*, each for an aligned stretch of so many. */
#define ROW_PAGES 512
#define ROW_BYTES (ROW_PAGES * (uint64_t)HW_PAGE)
/* A run of faults, a new mapping or a move that is longer than this is ignored, since each page costs
 * a byte. */
#define LONGEST_RANGE (64ULL << 30)
/* The owner of a new page for which the sweep has yet to find a sample. */
#define OWNER_PENDING UINT32_MAX

/* Flags. A page of the baseline has only the first two. */
enum page_mark {
    WAS_RESIDENT = 1 << 0,  /* or swapped, at the last sweep */
    WAS_SHARED = 1 << 1,    /* anonymous, and shared with another process since a fork */
    HAS_GROWN = 1 << 2,     /* it counts towards its owner's total */
    IS_COPY = 1 << 3,       /* it has grown by being copied after a fork */
    HAS_FAULTED = 1 << 4,   /* it has had a sample since the last sweep, and has that sample's stack */
    IS_SWEPT = 1 << 5,      /* only during a sweep: it has been visited */
    IS_POPULATING = 1 << 6, /* like HAS_FAULTED, but it lasts until the page is resident */
};

struct page_row {
    uint8_t marks[ROW_PAGES];
    uint32_t *stacks; /* the owners; NULL until a page has one */
};

struct latest_fault {
    uint64_t address;
    uint32_t stack;
};

/* It owns what the values of its maps point at. */
struct page_owners {
    struct map rows;          /* from row_key() to a struct page_row */
    struct map latest_faults; /* from a tid to a struct latest_fault */
    bool has_forked;          /* since the last sweep */
    unsigned unsure_sweeps;   /* for so many more, pages may have become private without being copied */
};

/* Rows. */

struct page_owners *page_owners_new(void)
{
    return must_alloc(sizeof(struct page_owners));
}

static void row_free(struct page_row *row)
{
    free(row->stacks);
    free(row);
}

void page_owners_free(struct page_owners *owners)
{
    if (!owners)
        return;
    map_each(entry, &owners->rows)
        row_free(entry->pointer);
    map_free(&owners->rows);
    map_free_with_values(&owners->latest_faults);
    free(owners);
}

/* Returns the struct that a key leads to, after adding a zeroed one if there is none. */
static void *find_or_add(struct map *map, uint64_t key, size_t size)
{
    struct map_entry *entry = map_put(map, key);
    if (!entry->pointer)
        entry->pointer = must_alloc(size);
    return entry->pointer;
}

static uint64_t row_key(uint64_t address)
{
    return address / ROW_BYTES + 1;
}

static size_t index_in_row(uint64_t address)
{
    return address / HW_PAGE % ROW_PAGES;
}

/* Returns the end of the row that has the address, or `limit` if that comes first. */
static uint64_t row_end(uint64_t address, uint64_t limit)
{
    return MIN(limit, (address / ROW_BYTES + 1) * ROW_BYTES);
}

static struct page_row *find_row(const struct page_owners *owners, uint64_t address)
{
    return map_get_pointer(&owners->rows, row_key(address));
}

static struct page_row *find_or_add_row(struct page_owners *owners, uint64_t address)
{
    return find_or_add(&owners->rows, row_key(address), sizeof(struct page_row));
}

static void set_owner(struct page_row *row, size_t index, uint32_t stack)
{
    assert(index < ROW_PAGES);
    if (!row->stacks)
        row->stacks = must_alloc(ROW_PAGES * sizeof(*row->stacks));
    row->stacks[index] = stack;
}

/* What BPF reports. */

/* Gives marks and an owner to the pages from the address `first` up to and including `last`. The kernel's
 * pages may be larger than ours, and a fault brings in a whole one. */
static void mark_pages(struct page_owners *owners, uint64_t first, uint64_t last, uint8_t marks,
                       uint32_t stack)
{
    uint64_t first_byte = first - first % page_size();
    uint64_t last_byte = last | (page_size() - 1);
    if (last_byte - first >= LONGEST_RANGE)
        return;
    for (uint64_t at = first_byte; at <= last_byte; at += HW_PAGE) {
        struct page_row *row = find_or_add_row(owners, at);
        size_t index = index_in_row(at);
        /* A page that has grown, and is now copied after a fork, stays with its first owner. */
        if (row->marks[index] & HAS_GROWN && row->marks[index] & WAS_SHARED)
            continue;
        row->marks[index] |= marks;
        set_owner(row, index, stack);
    }
}

void page_owners_note_fault(struct page_owners *owners, uint32_t tid, uint64_t address, int32_t previous_run,
                            uint32_t stack)
{
    struct latest_fault *previous = find_or_add(&owners->latest_faults, tid, sizeof(*previous));
    uint64_t reached = previous->address + (uint64_t)(int64_t)previous_run * page_size();
    /* A run may go downwards, as on a stack. */
    if (previous->address && previous_run)
        mark_pages(owners, MIN(previous->address, reached), MAX(previous->address, reached), HAS_FAULTED,
                   previous->stack);
    mark_pages(owners, address, address, HAS_FAULTED, stack);
    *previous = (struct latest_fault){.address = address, .stack = stack};
}

uint32_t page_owners_nearby_stack(const struct page_owners *owners, uint32_t tid, uint64_t address)
{
    const struct latest_fault *previous = map_get_pointer(&owners->latest_faults, tid);
    bool is_near = previous && address - previous->address + ROW_BYTES <= 2 * ROW_BYTES;
    return is_near ? previous->stack : 0;
}

/* For a range whose old pages have gone. Those of the baseline keep their marks, so that memory which was
 * there from the start is no growth when it is mapped anew. */
static void forget_pages(struct page_owners *owners, uint64_t start, uint64_t end)
{
    for (uint64_t from = start; from < end; from = row_end(from, end)) {
        struct page_row *row = find_row(owners, from);
        if (!row)
            continue;
        for (uint64_t at = from; at < row_end(from, end); at += HW_PAGE)
            if (row->marks[index_in_row(at)] != WAS_RESIDENT)
                row->marks[index_in_row(at)] = 0;
    }
}

void page_owners_note_mapping(struct page_owners *owners, uint64_t start, uint64_t size, uint32_t stack)
{
    if (size <= LONGEST_RANGE)
        forget_pages(owners, start, start + size);
    if (stack && size)
        mark_pages(owners, start, start + size - 1, HAS_FAULTED | IS_POPULATING, stack);
}

static void move_page(struct page_owners *owners, uint64_t from, uint64_t to)
{
    struct page_row *old_row = find_row(owners, from);
    size_t old_index = index_in_row(from);
    if (!old_row || !old_row->marks[old_index])
        return;
    struct page_row *new_row = find_or_add_row(owners, to);
    new_row->marks[index_in_row(to)] = old_row->marks[old_index];
    if (old_row->stacks)
        set_owner(new_row, index_in_row(to), old_row->stacks[old_index]);
    old_row->marks[old_index] = 0;
}

void page_owners_note_move(struct page_owners *owners, uint64_t from, uint64_t to, uint64_t size)
{
    if (size > LONGEST_RANGE)
        return;
    for (uint64_t offset = 0; offset < size; offset += HW_PAGE)
        move_page(owners, from + offset, to + offset);
}

void page_owners_note_sharer_gone(struct page_owners *owners)
{
    /* The kernel may still be releasing that process's pages during the next sweep. */
    owners->unsure_sweeps = 2;
}

void page_owners_share_all(struct page_owners *owners)
{
    owners->has_forked = true;
    map_each(entry, &owners->rows) {
        struct page_row *row = entry->pointer;
        for (size_t i = 0; i < ROW_PAGES; i++)
            if (row->marks[i] & HAS_GROWN)
                row->marks[i] |= WAS_SHARED;
    }
}

/* The baseline. A `state` is made of the flags of enum page_state. */

static bool has_pages(const struct memory_area *area)
{
    return area->resident || area->swapped;
}

static uint8_t marks_of_state(uint8_t state)
{
    uint8_t marks = 0;
    if (state & (PAGE_RESIDENT | PAGE_SWAPPED))
        marks |= WAS_RESIDENT;
    if (state & PAGE_RESIDENT && !(state & (PAGE_UNSHARED | PAGE_OF_FILE)))
        marks |= WAS_SHARED;
    return marks;
}

/* The child has been running since the fork. A page that it has copied meanwhile is marked as it was at the
 * fork, and one that it has added is left out, so that the first sweep counts both. */
static uint8_t marks_at_fork(uint8_t state, uint8_t parents_state)
{
    uint8_t marks = marks_of_state(state);
    if (!marks || state & PAGE_OF_FILE)
        return marks;
    bool is_inherited = marks & WAS_SHARED || parents_state & PAGE_RESIDENT;
    return is_inherited ? WAS_RESIDENT | WAS_SHARED : 0;
}

/* For the pages from `start` up to `end`, which lie in one row. */
static void add_to_baseline(struct page_owners *owners, struct target *memory, struct target *parent,
                            uint64_t start, uint64_t end)
{
    size_t count = (end - start) / HW_PAGE;
    assert(index_in_row(start) + count <= ROW_PAGES);
    uint8_t states[ROW_PAGES], parents_states[ROW_PAGES];
    target_page_states(memory, start, count, states);
    if (parent)
        target_page_states(parent, start, count, parents_states);
    for (size_t i = 0; i < count; i++) {
        uint8_t marks = parent ? marks_at_fork(states[i], parents_states[i]) : marks_of_state(states[i]);
        if (marks)
            find_or_add_row(owners, start)->marks[index_in_row(start) + i] |= marks;
    }
}

void page_owners_begin(struct page_owners *owners, struct target *memory, struct target *parent)
{
    struct area_list list = target_measure_areas(memory);
    vec_each(area, &list.areas) {
        if (!has_pages(area))
            continue;
        for (uint64_t at = area->start; at < area->end; at = row_end(at, area->end))
            add_to_baseline(owners, memory, parent, at, row_end(at, area->end));
    }
    area_list_free(&list);
}

/* Sweeps. */

/* Goes upwards through the pages of one area. New pages that come before the area's first sample are
 * *pending*. They get that sample's stack or, if there turns out to be none, the owner of an older page of
 * the area. */
struct area_sweep {
    struct page_owners *owners;
    uint32_t latest_sample; /* its stack, or OWNER_PENDING before the first */
    uint64_t first_pending; /* the address of the first pending page, or 0 */
    uint32_t older_owner;   /* or 0 */
};

/* Gives the pending pages below `end` to a stack. */
static void settle_pending_pages(struct area_sweep *sweep, uint64_t end, uint32_t stack)
{
    if (!sweep->first_pending)
        return;
    for (uint64_t at = sweep->first_pending; at < end; at += HW_PAGE) {
        struct page_row *row = find_row(sweep->owners, at);
        if (row && row->stacks && row->stacks[index_in_row(at)] == OWNER_PENDING)
            row->stacks[index_in_row(at)] = stack;
    }
    sweep->first_pending = 0;
}

/* Returns the WAS_ marks that a page has now. */
static uint8_t present_marks(const struct area_sweep *sweep, uint8_t old_marks, uint8_t state)
{
    uint8_t marks = marks_of_state(state);
    /* A read of a page that was never written maps the kernel's one page of zeros. That is the only way in
     * which a new page can be shared without a fork, and it takes no memory. */
    bool is_zero_page = !(old_marks & WAS_RESIDENT) && marks & WAS_SHARED && !sweep->owners->has_forked;
    return is_zero_page ? 0 : marks;
}

/* Whether this process has copied a shared page of its baseline, by writing to it. A page also stops being
 * shared when the other process copies it or ends, so there must be a sample at it or below it. After such an
 * end only one at the page itself will do. */
static bool has_been_copied(const struct area_sweep *sweep, uint8_t old_marks, uint8_t marks)
{
    bool has_become_private = old_marks & WAS_SHARED && !(marks & WAS_SHARED);
    bool has_sample =
        sweep->owners->unsure_sweeps ? old_marks & HAS_FAULTED : sweep->latest_sample != OWNER_PENDING;
    return has_become_private && !(old_marks & HAS_GROWN) && has_sample;
}

static void sweep_page(struct area_sweep *sweep, struct page_row *row, uint64_t address, uint8_t state)
{
    size_t index = index_in_row(address);
    uint8_t old_marks = row->marks[index];
    bool has_sample = old_marks & (HAS_FAULTED | IS_POPULATING);
    if (has_sample) {
        sweep->latest_sample = row->stacks[index];
        settle_pending_pages(sweep, address, sweep->latest_sample);
    }

    uint8_t marks = present_marks(sweep, old_marks, state);
    if (!marks) {
        row->marks[index] = old_marks & IS_POPULATING;
        return;
    }
    bool is_copy = has_been_copied(sweep, old_marks, marks);
    bool has_just_grown = is_copy || !(old_marks & WAS_RESIDENT);
    marks |= old_marks & (HAS_GROWN | IS_COPY);
    if (has_just_grown)
        marks |= HAS_GROWN;
    if (is_copy)
        marks |= IS_COPY;
    row->marks[index] = marks;

    if (has_just_grown && !has_sample) {
        set_owner(row, index, sweep->latest_sample);
        if (sweep->latest_sample == OWNER_PENDING && !sweep->first_pending)
            sweep->first_pending = address;
    } else if (marks & HAS_GROWN) {
        sweep->older_owner = row->stacks[index];
    }
}

static void sweep_area(struct page_owners *owners, struct target *memory, const struct memory_area *area)
{
    static const uint8_t all_absent[ROW_PAGES];
    struct area_sweep sweep = {.owners = owners, .latest_sample = OWNER_PENDING};
    for (uint64_t start = area->start; start < area->end; start = row_end(start, area->end)) {
        size_t count = (row_end(start, area->end) - start) / HW_PAGE;
        uint8_t states[ROW_PAGES];
        target_page_states(memory, start, count, states);
        if (!find_row(owners, start) && memcmp(states, all_absent, count) == 0)
            continue;
        struct page_row *row = find_or_add_row(owners, start);
        for (size_t i = 0; i < count; i++) {
            /* The kernel shows its huge page of zeros as a page of a file. */
            bool is_huge_zero_page = states[i] & PAGE_OF_FILE && !area->inode;
            sweep_page(&sweep, row, start + i * HW_PAGE, is_huge_zero_page ? 0 : states[i]);
            row->marks[index_in_row(start) + i] |= IS_SWEPT;
        }
    }
    settle_pending_pages(&sweep, area->end, sweep.older_owner);
}

/* A page that the sweep has not visited is no longer mapped. But BPF reports a mapping just before the kernel
 * makes it, so one that is to be populated keeps its owner until the next sweep. */
static uint8_t marks_after_sweep(uint8_t marks)
{
    if (marks & IS_SWEPT)
        return marks & ~IS_SWEPT;
    return marks & HAS_FAULTED ? marks & IS_POPULATING : 0;
}

/* Returns whether any page is left in the row. */
static bool forget_unswept_pages(struct page_row *row)
{
    uint8_t all_marks = 0;
    for (size_t i = 0; i < ROW_PAGES; i++) {
        row->marks[i] = marks_after_sweep(row->marks[i]);
        all_marks |= row->marks[i];
    }
    return all_marks != 0;
}

static void finish_sweep(struct page_owners *owners)
{
    struct map kept = {0};
    map_each(entry, &owners->rows) {
        if (forget_unswept_pages(entry->pointer))
            map_put(&kept, entry->key)->pointer = entry->pointer;
        else
            row_free(entry->pointer);
    }
    map_free(&owners->rows);
    owners->rows = kept;
}

bool page_owners_sweep(struct page_owners *owners, struct target *memory)
{
    struct area_list list = target_measure_areas(memory);
    bool has_areas = list.areas.count > 0;
    vec_each(area, &list.areas)
        if (has_pages(area))
            sweep_area(owners, memory, area);
    area_list_free(&list);
    if (has_areas)
        finish_sweep(owners);
    owners->has_forked = false;
    if (owners->unsure_sweeps)
        owners->unsure_sweeps--;
    return has_areas && target_has_memory(memory);
}

/* Totals. */

static struct growth *total_of(struct map *totals, uint32_t stack)
{
    struct growth *total = find_or_add(totals, stack + 1ULL, sizeof(*total));
    total->stack = stack;
    return total;
}

static void add_row_to_totals(const struct page_row *row, struct map *totals)
{
    if (!row->stacks)
        return;
    struct growth *total = NULL;
    for (size_t i = 0; i < ROW_PAGES; i++) {
        if (!(row->marks[i] & HAS_GROWN))
            continue;
        /* Neighbours mostly have the same owner, which saves the lookup. */
        if (!total || total->stack != row->stacks[i])
            total = total_of(totals, row->stacks[i]);
        total->bytes += HW_PAGE;
        if (row->marks[i] & IS_COPY)
            total->copied += HW_PAGE;
    }
}

growth_vec page_owners_totals(const struct page_owners *owners)
{
    struct map by_stack = {0};
    map_each(entry, &owners->rows)
        add_row_to_totals(entry->pointer, &by_stack);
    growth_vec totals = {0};
    map_each(entry, &by_stack)
        vec_push(&totals, *(const struct growth *)entry->pointer);
    map_free_with_values(&by_stack);
    return totals;
}
