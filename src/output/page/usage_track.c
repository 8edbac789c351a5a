#include "output/page/usage_track.h"

struct usage_track *usage_track_new(uint64_t step, uint64_t time)
{
    struct usage_track *track = must_alloc(sizeof(*track));
    while (time / step >= USAGE_STEPS)
        step *= 2;
    track->step = step;
    track->first_step = time / step;
    track->last_step = track->first_step;
    track->time = time;
    track->slice_peak_time = time;
    return track;
}

void usage_track_free(struct usage_track *track)
{
    vec_each(slice, &track->slices)
        vec_free(&slice->changes);
    vec_free(&track->slices);
    vec_free(&track->cells);
    map_free(&track->cell_of_stack);
    vec_free(&track->changed_cells);
    free(track);
}

static int by_stack(const void *left, const void *right)
{
    const struct usage_change *a = left, *b = right;
    return COMPARE(a->stack, b->stack);
}

static void add_amounts(struct usage_change *sum, const struct usage_change *change)
{
    for (size_t i = 0; i < USAGE_AMOUNTS; i++)
        sum->amounts[i] += change->amounts[i];
}

void usage_changes_merge(usage_change_vec *changes)
{
    size_t kept = 0;
    vec_sort(changes, by_stack);
    vec_each(change, changes) {
        if (kept && changes->items[kept - 1].stack == change->stack)
            add_amounts(&changes->items[kept - 1], change);
        else
            changes->items[kept++] = *change;
    }
    changes->count = kept;
}

/* The peak of the two is the higher one, or of equal ones the earlier. Frees what `later` holds. */
static void join_slices(struct usage_slice *earlier, struct usage_slice *later)
{
    if (later->peak > earlier->peak) {
        earlier->peak = later->peak;
        earlier->peak_time = later->peak_time;
        vec_each(change, &earlier->changes)
            change->amounts[USAGE_AT_PEAK] = change->amounts[USAGE_LIVE];
    } else {
        vec_each(change, &later->changes)
            change->amounts[USAGE_AT_PEAK] = 0;
    }
    vec_append(&earlier->changes, &later->changes);
    vec_free(&later->changes);
    usage_changes_merge(&earlier->changes);
}

static void append_slice(struct usage_track *track, struct usage_slice slice)
{
    size_t count = track->slices.count;
    if (count && track->slices.items[count - 1].index == slice.index)
        join_slices(&track->slices.items[count - 1], &slice);
    else
        vec_push(&track->slices, slice);
}

/* A cell that has not changed since the latest peak still has what it had then. */
static void save_share_of_peak(const struct usage_track *track, struct usage_cell *cell)
{
    if (cell->peak_number != track->peak_number)
        cell->change.amounts[USAGE_AT_PEAK] = cell->change.amounts[USAGE_LIVE];
    cell->peak_number = track->peak_number;
}

/* The next one opens at the track's time. */
static void close_slice(struct usage_track *track)
{
    struct usage_slice slice = {.index = track->last_step / STEPS_PER_SLICE,
                                .peak = track->slice_peak,
                                .peak_time = track->slice_peak_time};
    vec_each(index, &track->changed_cells) {
        struct usage_cell *cell = &track->cells.items[*index];
        save_share_of_peak(track, cell);
        vec_push(&slice.changes, cell->change);
        cell->change = (struct usage_change){.stack = cell->change.stack};
        cell->is_changed = false;
    }
    if (slice.changes.count)
        append_slice(track, slice);
    track->changed_cells.count = 0;
    track->slice_peak = track->live;
    track->slice_peak_time = track->time;
}

/* Keeps the higher of each two points, which frees the second half. */
static void halve(uint64_t points[USAGE_STEPS])
{
    for (size_t i = 0; i < USAGE_STEPS / 2; i++)
        points[i] = MAX(points[2 * i], points[2 * i + 1]);
    for (size_t i = USAGE_STEPS / 2; i < USAGE_STEPS; i++)
        points[i] = 0;
}

static void double_step(struct usage_track *track)
{
    close_slice(track);
    halve(track->highest_live);
    halve(track->highest_resident);
    /* The joined slices are built at the front of the same array, over those that have been read. */
    size_t count = track->slices.count;
    track->slices.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct usage_slice slice = track->slices.items[i];
        slice.index /= 2;
        append_slice(track, slice);
    }
    track->first_step /= 2;
    track->last_step /= 2;
    track->step *= 2;
}

void usage_track_advance(struct usage_track *track, uint64_t time)
{
    if (time <= track->time)
        return;
    track->time = time;
    while (time / track->step >= USAGE_STEPS)
        double_step(track);
    size_t now = time / track->step;
    if (now / STEPS_PER_SLICE > track->last_step / STEPS_PER_SLICE)
        close_slice(track);
    while (track->last_step < now) {
        track->last_step++;
        track->highest_live[track->last_step] = track->live;
        track->highest_resident[track->last_step] = track->resident;
    }
}

static struct usage_cell *cell_to_change(struct usage_track *track, uint32_t stack)
{
    struct map_entry *known = map_put(&track->cell_of_stack, stack + 1ULL);
    if (!known->value) {
        vec_push(&track->cells, (struct usage_cell){.change.stack = stack});
        known->value = track->cells.count;
    }
    struct usage_cell *cell = &track->cells.items[known->value - 1];
    if (!cell->is_changed)
        vec_push(&track->changed_cells, (uint32_t)known->value - 1);
    cell->is_changed = true;
    save_share_of_peak(track, cell);
    return cell;
}

void usage_track_change(struct usage_track *track, const struct usage_change *change)
{
    struct usage_cell *cell = cell_to_change(track, change->stack);
    add_amounts(&cell->change, change);
    cell->live += change->amounts[USAGE_LIVE];
    cell->highest = MAX(cell->highest, cell->live);
    track->live += change->amounts[USAGE_LIVE];
}

void usage_track_measure(struct usage_track *track)
{
    track->highest_live[track->last_step] = MAX(track->highest_live[track->last_step], track->live);
    track->peak_live = MAX(track->peak_live, track->live);
    if (track->live > track->slice_peak) {
        track->slice_peak = track->live;
        track->slice_peak_time = track->time;
        track->peak_number++;
    }
}

void usage_track_set_resident(struct usage_track *track, uint64_t bytes)
{
    track->resident = bytes;
    track->highest_resident[track->last_step] = MAX(track->highest_resident[track->last_step], bytes);
    track->peak_resident = MAX(track->peak_resident, bytes);
}

uint64_t usage_track_live_bytes(const struct usage_track *track, uint32_t stack)
{
    uint64_t number = map_get(&track->cell_of_stack, stack + 1ULL);
    return number ? track->cells.items[number - 1].live : 0;
}

void usage_track_finish(struct usage_track *track, uint64_t step)
{
    close_slice(track);
    while (track->step < step)
        double_step(track);
}
