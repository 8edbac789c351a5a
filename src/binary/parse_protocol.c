#include "binary/parse_protocol.h"

#include "allocators/spare.h"

#include <stdio.h>
#include <string.h>

#define MAX_STRING (1 << 16)
#define MAX_ITEMS (1 << 22)
#define MAX_PLACES 255
#define MAX_FRAME_OFFSET (1 << 30)

/* Gives 0 for a number that is out of range, and marks the reader as broken. */
static uint64_t get_below(struct byte_reader *in, uint64_t limit)
{
    uint64_t value = varint_get(in);
    in->is_broken |= value >= limit;
    return value < limit ? value : 0;
}

static void put_string(byte_vec *out, const char *text)
{
    size_t length = text ? strnlen(text, MAX_STRING - 1) : 0;
    varint_put(out, length);
    if (length)
        bytes_append(out, text, length);
}

char *protocol_get_string(struct byte_reader *in)
{
    struct byte_reader bytes = byte_reader_take(in, get_below(in, MAX_STRING));
    int length = (int)(bytes.end - bytes.at);
    return length ? must_format("%.*s", length, (const char *)bytes.at) : NULL;
}

static char *get_string_or_empty(struct byte_reader *in)
{
    char *text = protocol_get_string(in);
    return text ? text : must_copy("");
}

static void put_allocator(byte_vec *out, const struct allocator_kind *kind)
{
    varint_put(out, allocator_kind_number(kind));
}

static const struct allocator_kind *get_allocator(struct byte_reader *in)
{
    return allocator_kind_by_number(get_below(in, allocator_kind_count() + 1));
}

/* Each list below names the numeric members of a struct, each with the value that it must stay below. A list
 * is expanded with PUT to write the members of `from`, and with GET to read them into `to`. So the two
 * directions cannot disagree on the order. */
#define PUT(member, limit) varint_put(out, from->member);
#define GET(member, limit) to->member = (__typeof__(to->member))get_below(in, limit);
#define ANY UINT64_MAX
#define BOOLEAN 2
#define BYTE 256

/* clang-format off */
#define FILE_NUMBERS(each) \
    each(start, ANY) \
    each(end, ANY) \
    each(has_build_id, BOOLEAN) \
    each(is_program, BOOLEAN) \
    each(has_symbol_table, BOOLEAN) \
    each(has_gpu_code, BOOLEAN)

#define SEGMENT_NUMBERS(each) \
    each(address, ANY) \
    each(offset, ANY) \
    each(size, ANY) \
    each(memory_size, ANY) \
    each(is_code, BOOLEAN) \
    each(is_writable, BOOLEAN)

#define BINARY_NUMBERS(each) \
    each(flags, ANY) \
    each(obstacle, SITE_OBSTACLES) \
    each(lacks_a_site, BOOLEAN) \
    each(has_unknown_malloc, BOOLEAN) \
    each(may_hide_new, BOOLEAN) \
    each(usable_size_function, ANY) \
    each(size_class_imports, ANY) \
    each(imports_dlsym, BOOLEAN) \
    each(imports_usable_size, BOOLEAN) \
    each(has_libc, BOOLEAN) \
    each(is_musl, BOOLEAN) \
    each(python_minor, BYTE) \
    each(is_free_threaded, BOOLEAN) \
    each(has_tail_call_loop, BOOLEAN)

#define MARK_NUMBERS(each) \
    each(start, ANY) \
    each(end, ANY) \
    each(roles, ANY) \
    each(once_register, BYTE)

#define SITE_NUMBERS(each) \
    each(address, ANY) \
    each(pool_row, ANY) \
    each(effect, UNSEEN_EFFECTS) \
    each(device_action, DEVICE_ACTIONS) \
    each(site.offset, ANY) \
    each(site.frame_size, ANY) \
    each(site.into_function, ANY) \
    each(site.flags, ANY) \
    each(site.role, HW_ROLES) \
    each(site.saved_fp, BYTE) \
    each(site.spare_rule, HW_SPARE_RULES) \
    each(site.pointer, BYTE) \
    each(site.size, BYTE) \
    each(site.count, BYTE) \
    each(site.alignment, BYTE) \
    each(site.is_of_heap, BOOLEAN) \
    each(site.logs_links, BOOLEAN) \
    each(site.condition, HW_ALWAYS + 1)

#define RULE_NUMBERS(each) \
    each(kind, UNWIND_END + 1) \
    each(base, HW_REGISTERS) \
    each(is_indirect, BOOLEAN) \
    each(is_guessed, BOOLEAN) \
    each(is_fp_at_fp, BOOLEAN)
/* clang-format on */

static void put_segment(byte_vec *out, const struct elf_segment *from)
{
    SEGMENT_NUMBERS(PUT)
}

static void get_segment(struct byte_reader *in, struct elf_file *file)
{
    struct elf_segment segment, *to = &segment;
    SEGMENT_NUMBERS(GET)
    vec_push(&file->segments, segment);
}

static void put_file(byte_vec *out, const struct elf_file *from)
{
    FILE_NUMBERS(PUT)
    put_string(out, from->identity);
    put_string(out, from->interpreter);
    put_string(out, from->soname);
    varint_put(out, from->needed.count);
    vec_each(name, &from->needed)
        put_string(out, *name);
    varint_put(out, from->segments.count);
    vec_each(segment, &from->segments)
        put_segment(out, segment);
}

static void get_file(struct byte_reader *in, struct elf_file *to)
{
    FILE_NUMBERS(GET)
    char *identity = get_string_or_empty(in);
    snprintf(to->identity, sizeof(to->identity), "%s", identity);
    free(identity);
    to->interpreter = protocol_get_string(in);
    to->soname = protocol_get_string(in);
    for (uint64_t left = get_below(in, MAX_ITEMS); left && !in->is_broken; left--)
        vec_push(&to->needed, get_string_or_empty(in));
    for (uint64_t left = get_below(in, MAX_ITEMS); left && !in->is_broken; left--)
        get_segment(in, to);
}

static void put_mark(byte_vec *out, const struct marked_range *from)
{
    MARK_NUMBERS(PUT)
}

static void get_mark(struct byte_reader *in, struct binary *binary)
{
    struct marked_range mark, *to = &mark;
    MARK_NUMBERS(GET)
    if (mark.once_register != HW_NO_REGISTER && !register_is_saved(mark.once_register))
        in->is_broken = true;
    vec_push(&binary->marks, mark);
}

static void put_site(byte_vec *out, const struct probe_site *from)
{
    SITE_NUMBERS(PUT)
    put_allocator(out, from->allocator);
    put_string(out, from->name);
}

/* The kernel writes a breakpoint at whatever offset it is given, so that must be the site's own, and
 * in code. */
static bool is_site_in_code(const struct elf_file *file, const struct probe_site *site)
{
    const struct elf_segment *segment = elf_file_segment_at(file, site->address);
    if (!segment || !segment->is_code)
        return false;
    return site->site.offset == segment->offset + (site->address - segment->address);
}

static void get_site(struct byte_reader *in, struct binary *binary)
{
    struct probe_site site = {0}, *to = &site;
    SITE_NUMBERS(GET)
    site.allocator = get_allocator(in);
    char *name = protocol_get_string(in);
    if (name)
        vec_push(&binary->site_names, name);
    site.name = name;
    if (!is_site_in_code(binary->file, &site))
        in->is_broken = true;
    vec_push(&binary->sites, site);
}

static void put_binary(byte_vec *out, const struct binary *from)
{
    BINARY_NUMBERS(PUT)
    put_allocator(out, from->allocator);
    put_allocator(out, from->hidden_allocator);
    varint_put(out, from->allocator_set);
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        varint_put(out, from->variables[i]);
    for (size_t i = 0; i < MAX_ALLOCATOR_KINDS; i++)
        varint_put(out, from->query_functions[i]);
    varint_put(out, from->marks.count);
    vec_each(mark, &from->marks)
        put_mark(out, mark);
    varint_put(out, from->sites.count);
    vec_each(site, &from->sites)
        put_site(out, site);
}

static void get_binary(struct byte_reader *in, struct binary *to)
{
    BINARY_NUMBERS(GET)
    to->allocator = get_allocator(in);
    to->hidden_allocator = get_allocator(in);
    to->allocator_set = (uint32_t)get_below(in, 1U << MAX_ALLOCATOR_KINDS);
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        to->variables[i] = varint_get(in);
    for (size_t i = 0; i < MAX_ALLOCATOR_KINDS; i++)
        to->query_functions[i] = varint_get(in);
    for (uint64_t left = get_below(in, MAX_ITEMS); left && !in->is_broken; left--)
        get_mark(in, to);
    for (uint64_t left = get_below(in, HW_MAX_SITES); left && !in->is_broken; left--)
        get_site(in, to);
}

void protocol_put_binary(byte_vec *out, const struct binary *binary)
{
    put_file(out, binary->file);
    put_binary(out, binary);
}

struct binary *protocol_get_binary(struct byte_reader *in, struct elf_file *file)
{
    struct binary *binary = must_alloc(sizeof(*binary));
    binary->file = file;
    get_file(in, file);
    get_binary(in, binary);
    return binary;
}

void protocol_put_rule(byte_vec *out, const struct unwind_rule *rule)
{
    /* The other members of an unknown rule may be half filled in, and out of range. */
    static const struct unwind_rule unknown = {.kind = UNWIND_UNKNOWN};
    const struct unwind_rule *from = rule->kind == UNWIND_UNKNOWN ? &unknown : rule;
    RULE_NUMBERS(PUT)
    varint_put(out, zigzag(from->offset));
    varint_put(out, zigzag(from->addend));
    varint_put(out, zigzag(from->return_at));
    for (size_t i = 0; i < processor->saved_count; i++)
        varint_put(out, zigzag(from->saved[i]));
}

/* One that no real frame could have becomes 0, so that sums of offsets cannot overflow. */
static int32_t get_offset(struct byte_reader *in)
{
    int64_t offset = unzigzag(varint_get(in));
    return offset > -MAX_FRAME_OFFSET && offset < MAX_FRAME_OFFSET ? (int32_t)offset : 0;
}

struct unwind_rule protocol_get_rule(struct byte_reader *in)
{
    struct unwind_rule rule = {0}, *to = &rule;
    RULE_NUMBERS(GET)
    rule.offset = get_offset(in);
    rule.addend = get_offset(in);
    rule.return_at = get_offset(in);
    for (size_t i = 0; i < processor->saved_count; i++)
        rule.saved[i] = get_offset(in);
    return rule;
}

enum call_target_bit {
    TARGET_IS_SIZED = 1 << 0,
    TARGET_ALLOCATES = 1 << 1,
    TARGET_RELEASES = 1 << 2,
    TARGET_IS_OWN_FREE = 1 << 3,
};

static uint64_t bit_if(bool is_set, enum call_target_bit bit)
{
    return is_set ? bit : 0;
}

void protocol_put_call_target(byte_vec *out, struct call_target target)
{
    varint_put(out, target.use.api);
    varint_put(out, bit_if(target.use.is_sized, TARGET_IS_SIZED) |
                        bit_if(target.use.allocates, TARGET_ALLOCATES) |
                        bit_if(target.use.releases, TARGET_RELEASES) |
                        bit_if(target.is_own_free, TARGET_IS_OWN_FREE));
}

struct call_target protocol_get_call_target(struct byte_reader *in)
{
    struct call_target target = {.use.api = (enum api)(varint_get(in) % API_COUNT)};
    uint64_t bits = varint_get(in);
    target.use.is_sized = bits & TARGET_IS_SIZED;
    target.use.allocates = bits & TARGET_ALLOCATES;
    target.use.releases = bits & TARGET_RELEASES;
    target.is_own_free = bits & TARGET_IS_OWN_FREE;
    return target;
}

/* Neighbouring calls mostly share an unwind rule. So a call comes with a rule only if it lies beyond the end
 * of the one that was sent last. */
void protocol_put_call_sites(byte_vec *out, const call_sites *calls, uint64_t start)
{
    uint64_t rule_end = 0;
    vec_each(call, calls) {
        varint_put(out, call->return_address - start);
        protocol_put_call_target(out, call->target);
        if (call->return_address > rule_end) {
            rule_end = call->rule_end;
            varint_put(out, rule_end);
            protocol_put_rule(out, &call->rule);
        }
    }
}

/* Keeps the calls up to the first that cannot be right. */
call_sites protocol_get_call_sites(struct byte_reader *in, uint64_t start)
{
    call_sites calls = {0};
    struct call_site call = {.return_address = start};
    while (in->at < in->end) {
        uint64_t into_area = varint_get(in);
        bool is_in_order = start + into_area > call.return_address;
        if (into_area > CALL_AREA_SIZE || !is_in_order)
            break;
        call.return_address = start + into_area;
        call.target = protocol_get_call_target(in);
        if (call.return_address > call.rule_end) {
            call.rule_end = varint_get(in);
            call.rule = protocol_get_rule(in);
        }
        if (in->is_broken || call.rule.kind != UNWIND_FRAME)
            break;
        vec_push(&calls, call);
    }
    return calls;
}

void protocol_put_places(byte_vec *out, const source_places *places)
{
    /* If there are too many, the innermost go. The outermost is the one that a symbol names. */
    size_t first = places->count - MIN(places->count, MAX_PLACES);
    varint_put(out, places->count - first);
    for (size_t i = first; i < places->count; i++) {
        put_string(out, places->items[i].function);
        put_string(out, places->items[i].file);
        varint_put(out, places->items[i].line);
    }
}

source_places protocol_get_places(struct byte_reader *in)
{
    source_places places = {0};
    for (uint64_t left = get_below(in, MAX_PLACES + 1); left && !in->is_broken; left--) {
        struct source_place place;
        place.function = protocol_get_string(in);
        place.file = protocol_get_string(in);
        place.line = (uint32_t)varint_get(in);
        vec_push(&places, place);
    }
    return places;
}
