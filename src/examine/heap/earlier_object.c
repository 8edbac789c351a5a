#include "examine/heap/earlier_object.h"

#include "examine/heap/stale_references.h"
#include "examine/python/python_runtime.h"
#include "model/stack.h"

/* Code that has freed more objects than this, and left no stale reference to them, is taken to be correct. */
#define MOST_HARMLESS_FREES 8
#define LARGEST_COUNT_CHANGE 16
#define LEAST_TIME_FOR_HOLDERS (SECOND / 2)

struct inquiry {
    struct heap_exam *exam;
    struct python_reader reader;
    const uint64_t *freed_bytes;
    bool has_count_changed;    /* the damage is known to be just that */
    u64_vec clues;             /* the addresses that the crash or the damage has come through */
    stale_reference_vec stale; /* empty unless they were searched for */
    uint64_t holders;          /* of all those together */
    struct map frees_by_path;  /* by freeing_path(); filled at its first use */
};

/* What the history says of one address. */
struct candidates {
    const struct lifetime *latest;
    const struct lifetime *dropped; /* the earliest, since the stale pointer may have caused later frees */
    bool has_rival_drop;            /* other code has dropped another */
    bool has_older_drop;            /* one that was freed before the holders were made */
    bool are_alike;                 /* all are known, and come from one stack and were freed by one */
    uint64_t clue;                  /* one that lies in a candidate, or 0 */
};

/* Stacks. */

/* The standard library's native modules are none, but a call through ctypes has a frame in libffi. A frame
 * without a module is the target of a wild jump, or the interpreter's compiled code. */
static bool is_extension_frame(const struct catalog *catalog, uint32_t stack)
{
    uint32_t module = stack_frame(catalog, stack)->module;
    if (!module || stack_module_flags(catalog, stack) & (MODULE_INTERPRETER | MODULE_PROGRAM))
        return false;
    return !strstr(catalog_module_path(catalog, module), "/lib-dynload/");
}

static uint32_t next_frame(const struct catalog *catalog, uint32_t stack)
{
    return stack_skip_runtime(catalog, stack_caller(catalog, stack));
}

static bool is_from_interpreter(const struct catalog *catalog, const struct block *block)
{
    return stack_module_flags(catalog, stack_skip_runtime(catalog, block->stack)) & MODULE_INTERPRETER;
}

/* The outermost frame of an extension between the call and the innermost Python frame, or 0. A stack that
 * does not reach a Python frame has its innermost. */
static uint32_t find_extension(const struct catalog *catalog, uint32_t stack)
{
    uint32_t innermost = 0, outermost = 0;
    for (uint32_t at = stack_skip_runtime(catalog, stack); at; at = next_frame(catalog, at)) {
        if (stack_frame(catalog, at)->roles & FRAME_PYTHON)
            return outermost;
        if (!is_extension_frame(catalog, at))
            continue;
        outermost = at;
        if (!innermost)
            innermost = at;
    }
    return innermost;
}

static bool passes_through_module(const struct catalog *catalog, uint32_t stack, uint32_t module)
{
    for (uint32_t at = stack; at; at = stack_caller(catalog, at))
        if (stack_frame(catalog, at)->module == module)
            return true;
    return false;
}

/* Whether both stacks go through an extension that one place has called. */
static bool are_in_one_call(const struct catalog *catalog, uint32_t stack, uint32_t other_stack)
{
    uint32_t extension = find_extension(catalog, stack), other = find_extension(catalog, other_stack);
    return extension && other && stack_caller(catalog, extension) == stack_caller(catalog, other);
}

/* The candidates. */

static bool was_dropped(const struct catalog *catalog, const struct lifetime *past, uint32_t holder_stack)
{
    uint32_t extension = find_extension(catalog, past->free_stack);
    if (!extension)
        return false;
    if (!passes_through_module(catalog, past->block.stack, stack_frame(catalog, extension)->module))
        return true;
    /* As after PyList_SetItem(), which takes the reference over. */
    return are_in_one_call(catalog, holder_stack, past->free_stack);
}

/* A hash of the frames from the free up to the extension. Its callers vary as the interpreter warms up. */
static uint64_t freeing_path(const struct catalog *catalog, uint32_t stack)
{
    uint32_t end = stack_caller(catalog, find_extension(catalog, stack));
    uint64_t hash = 0;
    for (uint32_t at = stack; at && at != end; at = stack_caller(catalog, at))
        hash = hash_combine(hash, stack_frame_id(catalog, at));
    return hash | 1;
}

static void count_frees(struct inquiry *inquiry)
{
    const struct heap_exam *exam = inquiry->exam;
    struct map by_stack = {0};
    for (const struct lifetime *past = NULL; (past = heap_exam_older_lifetime(exam, past));)
        map_put(&by_stack, past->free_stack + 1ULL)->value++;
    map_each(frees, &by_stack)
        map_put(&inquiry->frees_by_path, freeing_path(exam->catalog, (uint32_t)(frees->key - 1)))->value +=
            frees->value;
    map_free(&by_stack);
}

/* Correct code frees the interpreter's objects too, and code that does so often has used most addresses. */
static bool is_mostly_harmless(struct inquiry *inquiry, const struct lifetime *past)
{
    if (!inquiry->frees_by_path.count)
        count_frees(inquiry);
    uint64_t frees = map_get(&inquiry->frees_by_path, freeing_path(inquiry->exam->catalog, past->free_stack));
    return frees > MOST_HARMLESS_FREES + 2 * inquiry->holders;
}

/* Within one tick, the history's ring of allocations tells the order. */
static bool was_freed_before(const struct heap_history *history, const struct lifetime *past,
                             struct located_block live)
{
    if (past->free_tick != live.block->tick)
        return counter_is_after(live.block->tick, past->free_tick);
    uint32_t since = (uint32_t)history->allocation_count - past->allocations_before_free;
    for (uint64_t back = 1; back <= MIN(since, ALLOCATIONS_KEPT); back++) {
        const struct past_allocation *allocation =
            &history->allocations[(history->allocation_count - back) % ALLOCATIONS_KEPT];
        if (allocation->stack == live.block->stack &&
            allocation->key == past_allocation_key(live.address, live.block))
            return true;
    }
    return false;
}

/* Whether it may have been live when the holder got its storage, and so be what was put there. */
static bool may_have_been_stored(const struct lifetime *past, const struct block *storage)
{
    return storage && !counter_is_after(past->block.tick, storage->tick) &&
           !counter_is_after(storage->tick, past->free_tick);
}

static uint64_t find_clue_in(const struct inquiry *inquiry, uint64_t start, uint64_t size)
{
    vec_each(clue, &inquiry->clues)
        if (*clue - start < size)
            return *clue;
    return 0;
}

static void add_drop(const struct catalog *catalog, struct candidates *all, const struct lifetime *past)
{
    if (all->dropped) {
        uint32_t code = stack_frame_id(catalog, find_extension(catalog, past->free_stack));
        if (code != stack_frame_id(catalog, find_extension(catalog, all->dropped->free_stack)))
            all->has_rival_drop = true;
    }
    if (!all->dropped || counter_is_after(all->dropped->number, past->number))
        all->dropped = past;
}

static void add_candidate(const struct inquiry *inquiry, struct candidates *all, const struct lifetime *past)
{
    const struct lifetime *latest = all->latest;
    if (latest && (past->block.stack != latest->block.stack || past->free_stack != latest->free_stack))
        all->are_alike = false;
    if (!latest || counter_is_after(past->number, latest->number))
        all->latest = past;
    if (!all->clue)
        all->clue = find_clue_in(inquiry, past->address, past->block.size);
}

/* Adds the blocks that have begun at `start`, and had `object` inside them. */
static void add_candidates_at(struct inquiry *inquiry, struct candidates *all, uint64_t start,
                              const struct stale_reference *stale)
{
    const struct heap_exam *exam = inquiry->exam;
    const struct block *block = ledger_find(exam->ledger, start), *holder = stale->oldest_holder;
    const struct block *storage = stale->storage.block;
    bool has_stored_successor = false;
    uint32_t next_stack = block && !block->is_freed ? block->stack : 0;
    for (uint32_t number = block ? block->lifetime : 0; number;) {
        const struct lifetime *past = heap_find_lifetime(exam->history, number);
        if (!past) {
            all->are_alike = false;
            return;
        }
        number = past->block.lifetime;
        bool was_only_resized = past->free_stack == next_stack;
        next_stack = past->block.stack;
        if (was_only_resized || stale->object - start >= past->block.size ||
            !is_from_interpreter(exam->catalog, &past->block))
            continue;
        bool is_drop = was_dropped(exam->catalog, past, storage ? storage->stack : 0) &&
                       !is_mostly_harmless(inquiry, past);
        /* The holders cannot refer to an object that was gone before the oldest of them was made. */
        bool ended_before_holders = holder && counter_is_after(holder->tick, past->free_tick);
        /* Nor is a dropped one meant if it was gone before their storage, and a later one fits there. */
        bool has_better_successor = is_drop && has_stored_successor;
        if (ended_before_holders ||
            (has_better_successor && was_freed_before(exam->history, past, stale->storage))) {
            all->has_older_drop |= is_drop;
            continue;
        }
        has_stored_successor |= may_have_been_stored(past, storage);
        add_candidate(inquiry, all, past);
        if (is_drop)
            add_drop(exam->catalog, all, past);
    }
}

static struct candidates find_candidates(struct inquiry *inquiry, const struct stale_reference *stale)
{
    struct candidates all = {.are_alike = true};
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX; prefix += PYTHON_OBJECT_ALIGNMENT)
        add_candidates_at(inquiry, &all, stale->object - prefix, stale);
    if (!all.clue)
        all.clue = find_clue_in(inquiry, stale->object, python_object_header(inquiry->reader.version));
    return all;
}

/* The verdict. */

static const struct lifetime *sole_drop(const struct candidates *all)
{
    return all->has_rival_drop ? NULL : all->dropped;
}

/* The type of the object that the damage's block had at its free, or NULL. */
static const struct python_type *type_of_freed(struct inquiry *inquiry)
{
    const struct lifetime *victim =
        heap_find_lifetime(inquiry->exam->history, inquiry->exam->damage.lifetime);
    if (!victim || !inquiry->freed_bytes)
        return NULL;
    uint64_t size = MIN((uint64_t)victim->block.size, HW_COPIED_BYTES);
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX; prefix += PYTHON_OBJECT_ALIGNMENT) {
        uint64_t type_at = prefix + inquiry->reader.longer_header + PYTHON_TYPE_FIELD;
        if (type_at + HW_WORD > size)
            break;
        const struct python_type *type =
            python_type_at(&inquiry->reader, inquiry->freed_bytes[type_at / HW_WORD]);
        if (type && type->prefix == prefix)
            return type;
    }
    return NULL;
}

/* The interpreter keeps dead objects of these types for reuse. So one block serves many of them, and neither
 * of its stacks need be that of the object that was meant. */
static bool has_free_list(const struct python_type *type)
{
    enum python_family family = type->family;
    bool is_kept =
        family == PYTHON_LIST || family == PYTHON_TUPLE || family == PYTHON_DICT || family == PYTHON_FLOAT;
    return is_kept && !(type->flags & PYTHON_IS_HEAP_TYPE);
}

/* Whether the block that the damage names can stand, although nothing shows that it was dropped. */
static bool has_no_rival(struct inquiry *inquiry, const struct candidates *all)
{
    const struct heap_exam *exam = inquiry->exam;
    if (!all->latest || all->latest->number != exam->damage.lifetime || !all->are_alike ||
        all->has_older_drop)
        return false;
    const struct python_type *type = type_of_freed(inquiry);
    return !type || !has_free_list(type) || find_extension(exam->catalog, all->latest->free_stack);
}

/* `meant` is NULL to name no block. */
static void redirect_damage(struct heap_exam *exam, const struct lifetime *meant)
{
    struct damage *damage = &exam->damage;
    damage->block = meant ? meant->address : 0;
    damage->lifetime = meant ? meant->number : 0;
    damage->other_block = 0;
    damage->is_undecided = false;
    damage->is_python_object = true;
}

static void blame_reference(struct heap_exam *exam, uint64_t object, const struct lifetime *meant)
{
    exam->damage = (struct damage){
        .address = object, .cause = CAUSE_USE_AFTER_FREE, .evidence = EVIDENCE_STALE_REFERENCE};
    redirect_damage(exam, meant);
}

static bool blames_edge(const struct damage *damage)
{
    return damage->address && (damage->cause == CAUSE_OVERFLOW || damage->cause == CAUSE_UNDERFLOW);
}

static const struct lifetime *blamed_object(const struct heap_exam *exam)
{
    const struct lifetime *blamed = heap_find_lifetime(exam->history, exam->damage.lifetime);
    return blamed && !blames_edge(&exam->damage) && is_from_interpreter(exam->catalog, &blamed->block)
               ? blamed
               : NULL;
}

/* A stale reference that is not known to have caused the crash may explain only one that the interpreter has
 * had on its own. */
static bool is_interpreters_crash(const struct heap_exam *exam)
{
    const struct block *suspect = ledger_find(exam->ledger, exam->damage.block);
    if (blamed_object(exam))
        return true;
    if (suspect && !is_from_interpreter(exam->catalog, suspect))
        return false;
    return !find_extension(exam->catalog, exam->crash_stack);
}

/* A dropped object that the crash has come through goes first, and then the one that was dropped first. */
static bool is_better_drop(const struct candidates *one, const struct candidates *best)
{
    if (!best->dropped)
        return true;
    if (!one->clue != !best->clue)
        return one->clue;
    return counter_is_after(best->dropped->number, one->dropped->number);
}

/* Returns whether a stale reference has settled the matter. */
static bool blame_by_holders(struct inquiry *inquiry)
{
    struct heap_exam *exam = inquiry->exam;
    bool needs_clue = !is_interpreters_crash(exam);
    struct candidates best = {0}, used = {0};
    uint64_t best_object = 0, used_object = 0;
    vec_each(stale, &inquiry->stale) {
        if (stale->may_be_overwritten && blames_edge(&exam->damage))
            continue;
        struct candidates all = find_candidates(inquiry, stale);
        if (sole_drop(&all) && (all.clue || !needs_clue) && is_better_drop(&all, &best)) {
            best = all;
            best_object = stale->object;
        }
        bool is_gone = stale->is_dead && !stale->may_be_overwritten && !blames_edge(&exam->damage);
        if (all.clue && !used_object && (is_gone || blamed_object(exam))) {
            used = all;
            used_object = stale->object;
        }
    }
    if (best_object && best.dropped->number == exam->damage.lifetime)
        redirect_damage(exam, best.dropped);
    else if (best_object)
        blame_reference(exam, best_object, best.dropped);
    else if (used_object && has_no_rival(inquiry, &used))
        redirect_damage(exam, used.latest);
    else if (used_object)
        blame_reference(exam, used_object, NULL);
    return best_object || used_object;
}

static struct candidates find_candidates_around(struct inquiry *inquiry, uint64_t address)
{
    struct stale_reference unheld = {.object = address - address % PYTHON_OBJECT_ALIGNMENT};
    return find_candidates(inquiry, &unheld);
}

/* Whether the damage is of a kind that the interpreter does through a stale reference. An extension's own
 * stale pointer, as to a buffer, is more likely meant for the latest block. */
static bool is_interpreters_access(struct inquiry *inquiry)
{
    const struct heap_exam *exam = inquiry->exam;
    if (exam->damage.cause == CAUSE_USE_AFTER_FREE)
        return !find_extension(exam->catalog, exam->crash_stack);
    if (inquiry->has_count_changed)
        return true;
    const struct python_type *type = type_of_freed(inquiry);
    uint64_t offset = exam->damage.address - exam->damage.block;
    return type && offset <= type->prefix && offset % PYTHON_OBJECT_ALIGNMENT == 0;
}

/* For damage that names one of the interpreter's freed blocks, when no holder is left. */
static void blame_by_history(struct inquiry *inquiry, const struct lifetime *blamed)
{
    struct heap_exam *exam = inquiry->exam;
    if (!is_interpreters_access(inquiry))
        return;
    struct candidates all = find_candidates_around(inquiry, exam->damage.address);
    /* Far into a block, no other is known to have begun. */
    if (!all.latest)
        all = find_candidates_around(inquiry, blamed->address);
    if (was_dropped(exam->catalog, blamed, /*holder_stack=*/0)) {
        redirect_damage(exam, blamed);
    } else if (!has_no_rival(inquiry, &all)) {
        /* Without a holder, nothing shows that the drop was a mistake. */
        redirect_damage(exam, sole_drop(&all));
        exam->damage.is_undecided = exam->damage.block != 0;
    }
}

static struct inquiry begin_inquiry(struct heap_exam *exam, const uint64_t *freed_bytes)
{
    struct inquiry inquiry = {.exam = exam, .freed_bytes = freed_bytes};
    inquiry.reader = python_reader_of(exam->memory, python_version(&exam->process->python));
    if (exam->damage.address)
        vec_push(&inquiry.clues, exam->damage.address);
    return inquiry;
}

static void end_inquiry(struct inquiry *inquiry)
{
    python_reader_free(&inquiry->reader);
    vec_free(&inquiry->clues);
    vec_free(&inquiry->stale);
    map_free(&inquiry->frees_by_path);
}

/* In a partial copy a live object may look dead. The search also takes a while, so it is left out where its
 * result could not be used. */
static bool should_search_for_holders(struct inquiry *inquiry)
{
    const struct heap_exam *exam = inquiry->exam;
    if (!exam->memory->is_whole || !python_has_interpreter(&exam->process->python))
        return false;
    if (is_interpreters_crash(exam))
        return true;
    vec_each(clue, &inquiry->clues)
        if (find_candidates_around(inquiry, *clue).latest)
            return true;
    return false;
}

static void search_for_holders(struct inquiry *inquiry)
{
    struct heap_exam *exam = inquiry->exam;
    exam->deadline = MAX(exam->deadline, clock_now() + LEAST_TIME_FOR_HOLDERS);
    inquiry->stale = stale_references_find(exam, &inquiry->reader);
    vec_each(stale, &inquiry->stale)
        inquiry->holders += stale->holders;
}

void earlier_object_blame_crash(struct heap_exam *exam, const struct pointer_trail *trail,
                                const uint64_t *freed_bytes)
{
    struct inquiry inquiry = begin_inquiry(exam, freed_bytes);
    for (size_t i = 0; trail && i < trail->count; i++)
        vec_push(&inquiry.clues, trail->loaded_from[i]);
    if (should_search_for_holders(&inquiry))
        search_for_holders(&inquiry);
    if (!blame_by_holders(&inquiry) && blamed_object(exam))
        blame_by_history(&inquiry, blamed_object(exam));
    end_inquiry(&inquiry);
}

/* Whether the damaged word has been treated as a count. It lies where one could, and has gone up or down a
 * little. And it was an object's count, a built-in object's field, or a pointer: nothing else counts with
 * those. */
static bool has_count_changed(struct inquiry *inquiry, const struct freed_change *change)
{
    const struct heap_exam *exam = inquiry->exam;
    uint64_t offset = exam->damage.address - change->address;
    if (offset > PYTHON_LONGEST_PREFIX || offset % PYTHON_OBJECT_ALIGNMENT ||
        offset + 2 * HW_WORD > change->size)
        return false;
    size_t count = offset / HW_WORD, type = count + 1;
    uint32_t shifted = (uint32_t)(change->now[count] - change->copy[count]) + LARGEST_COUNT_CHANGE;
    if (shifted > 2 * LARGEST_COUNT_CHANGE || change->now[type] != change->copy[type])
        return false;
    /* An extension may write to its own type's fields, and to the contents of a `bytes`. */
    const struct python_type *freed = type_of_freed(inquiry);
    if (freed && freed->family != PYTHON_OTHER && freed->family != PYTHON_BYTES)
        return true;
    /* By the exit a class has been freed too. */
    bool may_have_had_class = !change->copy[count] && may_have_had_object(exam->ledger, change->copy[type]);
    bool was_object = may_have_had_class || python_type_at(&inquiry->reader, change->copy[type]);
    return was_object || may_have_had_object(exam->ledger, change->copy[count]);
}

void earlier_object_blame_change(struct heap_exam *exam, const struct freed_change *change)
{
    if (!is_from_interpreter(exam->catalog, change->block))
        return;
    struct inquiry inquiry = begin_inquiry(exam, change->copy);
    inquiry.has_count_changed = has_count_changed(&inquiry, change);
    /* Inside a larger free chunk, a count just behind another block can look like an overflow of that one. */
    if (blames_edge(&exam->damage) && inquiry.has_count_changed)
        exam->damage = (struct damage){.address = exam->damage.address,
                                       .block = change->address,
                                       .lifetime = change->block->lifetime,
                                       .cause = CAUSE_WRITE_AFTER_FREE,
                                       .evidence = exam->damage.evidence};
    const struct lifetime *blamed = blamed_object(exam);
    if (blamed && blamed->number == change->block->lifetime)
        blame_by_history(&inquiry, blamed);
    end_inquiry(&inquiry);
}

void earlier_object_settle(struct heap_exam *exam)
{
    if (!exam->memory->is_whole || !python_has_interpreter(&exam->process->python))
        return;
    struct inquiry inquiry = begin_inquiry(exam, NULL);
    search_for_holders(&inquiry);
    vec_each(stale, &inquiry.stale) {
        struct candidates all = find_candidates(&inquiry, stale);
        if (all.clue && sole_drop(&all)) {
            redirect_damage(exam, all.dropped);
            break;
        }
    }
    end_inquiry(&inquiry);
}
