#include "examine/memory/page_owners.h"

#include "arch/processor.h"

#define ROW_PAGES 512
#define ROW_BYTES (ROW_PAGES * (uint64_t)HW_PAGE)
/* How far one thread's faults, one sample, or a mapping that was made, are followed. */
#define LONGEST_RUN (64ULL << 30)
#define NO_STACK UINT32_MAX

enum page_mark {
    WAS_RESIDENT = 1 << 0, /* at the last sweep */
    WAS_SHARED = 1 << 1,
    HAS_GROWN = 1 << 2,
    IS_COPY = 1 << 3,
    HAS_FAULTED = 1 << 4, /* since the last sweep */
    IS_SWEPT = 1 << 5,
    IS_COMING = 1 << 6, /* a mapping is being populated, which can outlast a sweep */
};

struct page_row {
    uint8_t marks[ROW_PAGES];
    uint32_t *stacks; /* NULL until a page has one */
};

struct latest_fault {
    uint64_t address;
    uint32_t stack;
};

struct page_owners {
    struct map rows;          /* by address / ROW_BYTES + 1 */
    struct map latest_faults; /* by tid */
    struct map told;          /* by stack + 1: a struct growth */
    bool has_forked;          /* since the last sweep */
};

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
    map_free_with_values(&owners->told);
    free(owners);
}

static struct page_row *find_row(const struct page_owners *owners, uint64_t address)
{
    return map_get_pointer(&owners->rows, address / ROW_BYTES + 1);
}

static struct page_row *row_of(struct page_owners *owners, uint64_t address)
{
    struct map_entry *entry = map_put(&owners->rows, address / ROW_BYTES + 1);
    return entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(struct page_row));
}

static size_t index_of(uint64_t address)
{
    return address / HW_PAGE % ROW_PAGES;
}

static void set_stack(struct page_row *row, size_t index, uint32_t stack)
{
    if (!row->stacks)
        row->stacks = must_alloc(ROW_PAGES * sizeof(*row->stacks));
    row->stacks[index] = stack;
}

/* A page that has grown and is then copied after a fork stays its first writer's. */
static void mark_pages(struct page_owners *owners, uint64_t first, uint64_t last, uint8_t marks,
                       uint32_t stack)
{
    last |= page_size() - 1;
    for (uint64_t at = first / page_size() * page_size(); at <= last && last - first < LONGEST_RUN;
         at += HW_PAGE) {
        struct page_row *row = row_of(owners, at);
        uint8_t *mark = &row->marks[index_of(at)];
        if ((*mark & (HAS_GROWN | WAS_SHARED)) == (HAS_GROWN | WAS_SHARED))
            continue;
        *mark |= marks;
        set_stack(row, index_of(at), stack);
    }
}

void page_owners_note_fault(struct page_owners *owners, uint32_t tid, uint64_t address, uint64_t reached,
                            uint32_t stack)
{
    struct map_entry *entry = map_put(&owners->latest_faults, tid);
    struct latest_fault *latest = entry->pointer =
        entry->pointer ? entry->pointer : must_alloc(sizeof(*latest));
    if (latest->address && reached && reached / HW_PAGE != latest->address / HW_PAGE)
        mark_pages(owners, MIN(latest->address, reached), MAX(latest->address, reached), HAS_FAULTED,
                   latest->stack);
    mark_pages(owners, address, address, HAS_FAULTED, stack);
    *latest = (struct latest_fault){address, stack};
}

/* What was there has gone. If it was there from the start, as much coming back is no growth. */
void page_owners_note_mapping(struct page_owners *owners, uint64_t start, uint64_t size, uint32_t stack)
{
    for (uint64_t at = start; size <= LONGEST_RUN && at < start + size;) {
        struct page_row *row = find_row(owners, at);
        for (uint64_t end = MIN(start + size, (at / ROW_BYTES + 1) * ROW_BYTES); at < end;
             at = row ? at + HW_PAGE : end)
            if (row && row->marks[index_of(at)] != WAS_RESIDENT)
                row->marks[index_of(at)] = 0;
    }
    if (stack && size)
        mark_pages(owners, start, start + size - 1, HAS_FAULTED | IS_COMING, stack);
}

void page_owners_note_move(struct page_owners *owners, uint64_t from, uint64_t to, uint64_t size)
{
    for (uint64_t done = 0; size <= LONGEST_RUN && done < size; done += HW_PAGE) {
        struct page_row *old = find_row(owners, from + done);
        size_t index = index_of(from + done);
        if (!old || !old->marks[index])
            continue;
        struct page_row *row = row_of(owners, to + done);
        row->marks[index_of(to + done)] = old->marks[index];
        if (old->stacks)
            set_stack(row, index_of(to + done), old->stacks[index]);
        old->marks[index] = 0;
    }
}

void page_owners_share_all(struct page_owners *owners)
{
    owners->has_forked = true;
    map_each(entry, &owners->rows) {
        struct page_row *row = entry->pointer;
        for (size_t i = 0; i < ROW_PAGES; i++)
            row->marks[i] |= row->marks[i] & HAS_GROWN ? WAS_SHARED : 0;
    }
}

static bool is_shared_anonymous(uint8_t state)
{
    return (state & (PAGE_RESIDENT | PAGE_UNSHARED | PAGE_OF_FILE)) == PAGE_RESIDENT;
}

static uint8_t state_marks(uint8_t state)
{
    return (state & (PAGE_RESIDENT | PAGE_SWAPPED) ? WAS_RESIDENT : 0) |
           (is_shared_anonymous(state) ? WAS_SHARED : 0);
}

static uint64_t row_end(uint64_t address, const struct memory_area *area)
{
    return MIN(area->end, (address / ROW_BYTES + 1) * ROW_BYTES);
}

void page_owners_begin(struct page_owners *owners, struct target *memory, struct target *parent)
{
    struct area_list list = target_measure_areas(memory);
    uint8_t states[ROW_PAGES], parents[ROW_PAGES];
    vec_each(area, &list.areas) {
        for (uint64_t at = area->start; area->resident + area->swapped && at < area->end;
             at = row_end(at, area)) {
            size_t count = (row_end(at, area) - at) / HW_PAGE;
            target_page_states(memory, at, count, states);
            if (parent)
                target_page_states(parent, at, count, parents);
            for (size_t i = 0; i < count; i++) {
                uint8_t marks = state_marks(states[i]);
                if (parent && !(states[i] & PAGE_OF_FILE))
                    marks = marks && (marks & WAS_SHARED || parents[i] & PAGE_RESIDENT)
                                ? WAS_RESIDENT | WAS_SHARED
                                : 0;
                if (marks)
                    row_of(owners, at)->marks[index_of(at) + i] |= marks;
            }
        }
    }
    area_list_free(&list);
}

/* The pages of one area, in order. */
struct area_sweep {
    struct page_owners *owners;
    uint32_t nearest;    /* the stack of the latest page that had a sample, or NO_STACK */
    uint64_t first_open; /* pages from here on have grown before any sample; or 0 */
    uint32_t fallback;   /* of a page that grew earlier */
};

static void settle_open_pages(struct area_sweep *sweep, uint64_t end, uint32_t stack)
{
    for (uint64_t at = sweep->first_open; at && at < end; at += HW_PAGE) {
        struct page_row *row = find_row(sweep->owners, at);
        if (row && row->stacks && row->stacks[index_of(at)] == NO_STACK)
            row->stacks[index_of(at)] = stack;
    }
    sweep->first_open = 0;
}

static void sweep_page(struct area_sweep *sweep, struct page_row *row, uint64_t address, uint8_t state)
{
    size_t index = index_of(address);
    uint8_t was = row->marks[index], now = state_marks(state);
    was |= was & IS_COMING ? HAS_FAULTED : 0;
    if (was & HAS_FAULTED)
        settle_open_pages(sweep, address, sweep->nearest = row->stacks[index]);
    /* A read of a page that was never written maps the one page of zeros, which looks shared. */
    if (!(was & WAS_RESIDENT) && now & WAS_SHARED && !sweep->owners->has_forked)
        now = 0;
    bool is_new = !(was & WAS_RESIDENT) && now;
    bool is_copy = was & WAS_SHARED && now == WAS_RESIDENT && !(was & HAS_GROWN) &&
                   (was & HAS_FAULTED || sweep->nearest != NO_STACK);
    row->marks[index] = now ? now | (was & (HAS_GROWN | IS_COPY)) | (is_new || is_copy ? HAS_GROWN : 0) |
                                  (is_copy ? IS_COPY : 0)
                            : was & IS_COMING;
    if ((is_new || is_copy) && !(was & HAS_FAULTED)) {
        set_stack(row, index, sweep->nearest);
        sweep->first_open = sweep->nearest == NO_STACK && !sweep->first_open ? address : sweep->first_open;
    } else if (row->marks[index] & HAS_GROWN) {
        sweep->fallback = row->stacks[index];
    }
}

static void sweep_area(struct page_owners *owners, struct target *memory, const struct memory_area *area)
{
    static const uint8_t nothing[ROW_PAGES];
    struct area_sweep sweep = {owners, .nearest = NO_STACK};
    uint8_t states[ROW_PAGES];
    for (uint64_t at = area->start; at < area->end; at = row_end(at, area)) {
        size_t count = (row_end(at, area) - at) / HW_PAGE;
        target_page_states(memory, at, count, states);
        if (!find_row(owners, at) && !memcmp(states, nothing, count))
            continue;
        struct page_row *row = row_of(owners, at);
        for (size_t i = 0; i < count; i++) {
            /* Where there is no file, that is the huge page of zeros. */
            sweep_page(&sweep, row, at + i * HW_PAGE,
                       states[i] & PAGE_OF_FILE && !area->inode ? 0 : states[i]);
            row->marks[index_of(at) + i] |= IS_SWEPT;
        }
    }
    settle_open_pages(&sweep, area->end, sweep.fallback);
}

/* What no area has reached is unmapped. */
static void drop_unswept(struct page_owners *owners)
{
    struct map kept = {0};
    map_each(entry, &owners->rows) {
        struct page_row *row = entry->pointer;
        uint8_t any = 0;
        for (size_t i = 0; i < ROW_PAGES; i++)
            any |= row->marks[i] = row->marks[i] & IS_SWEPT ? row->marks[i] & ~IS_SWEPT : 0;
        if (any)
            map_put(&kept, entry->key)->pointer = row;
        else
            row_free(row);
    }
    map_free(&owners->rows);
    owners->rows = kept;
}

bool page_owners_sweep(struct page_owners *owners, struct target *memory)
{
    struct area_list list = target_measure_areas(memory);
    bool is_alive = list.areas.count;
    vec_each(area, &list.areas)
        if (area->resident + area->swapped)
            sweep_area(owners, memory, area);
    area_list_free(&list);
    if (is_alive)
        drop_unswept(owners);
    owners->has_forked = false;
    return is_alive && target_page_states(memory, 0, 1, &(uint8_t){0});
}

static struct growth *growth_of(struct map *totals, uint32_t stack)
{
    struct map_entry *entry = map_put(totals, stack + 1ULL);
    struct growth *growth = entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(*growth));
    growth->stack = stack;
    return growth;
}

growth_vec page_owners_changes(struct page_owners *owners, bool counts_unswept)
{
    struct map totals = {0};
    growth_vec changes = {0};
    struct growth *sum = NULL;
    map_each(entry, &owners->rows) {
        const struct page_row *row = entry->pointer;
        for (size_t i = 0; row->stacks && i < ROW_PAGES; i++) {
            if (!(row->marks[i] & HAS_GROWN) &&
                !(counts_unswept && (row->marks[i] & (HAS_FAULTED | WAS_RESIDENT)) == HAS_FAULTED))
                continue;
            sum = sum && sum->stack == row->stacks[i] ? sum : growth_of(&totals, row->stacks[i]);
            sum->bytes += HW_PAGE;
            sum->copied += row->marks[i] & IS_COPY ? HW_PAGE : 0;
        }
    }
    map_each(entry, &owners->told)
        if (((const struct growth *)entry->pointer)->bytes)
            growth_of(&totals, (uint32_t)(entry->key - 1));
    map_each(entry, &totals) {
        const struct growth *now = entry->pointer, *before = map_get_pointer(&owners->told, entry->key);
        if (!before || before->bytes != now->bytes || before->copied != now->copied)
            vec_push(&changes, *now);
    }
    map_free_with_values(&owners->told);
    owners->told = totals;
    return changes;
}
