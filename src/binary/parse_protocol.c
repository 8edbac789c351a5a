#include "binary/parse_protocol.h"

#include <stdio.h>
#include <string.h>

#define MAX_STRING (1 << 16)
#define MAX_ITEMS (1 << 22)
#define MAX_PLACES 255
#define MAX_FRAME_OFFSET (1 << 30)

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
    return bytes.end > bytes.at ? must_format("%.*s", (int)(bytes.end - bytes.at), (const char *)bytes.at)
                                : NULL;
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

/* The numbers of a struct, each with its bound, so that both directions share one list. */
#define PUT(member, limit) varint_put(out, from->member);
#define GET(member, limit) to->member = (__typeof__(to->member))get_below(in, limit);
#define ANY UINT64_MAX
#define FILE_NUMBERS(each)                                                                                   \
    each(start, ANY) each(end, ANY) each(has_build_id, 2) each(is_program, 2) each(has_symbol_table, 2)      \
        each(has_gpu_code, 2)
#define SEGMENT_NUMBERS(each)                                                                                \
    each(address, ANY) each(offset, ANY) each(size, ANY) each(memory_size, ANY) each(is_code, 2)             \
        each(is_writable, 2)
#define BINARY_NUMBERS(each)                                                                                 \
    each(flags, ANY) each(has_unknown_malloc, 2) each(may_hide_new, 2) each(has_libc, 2) each(is_musl, 2)    \
        each(python_minor, 256) each(is_free_threaded, 2) each(has_tail_call_loop, 2)
#define MARK_NUMBERS(each) each(start, ANY) each(end, ANY) each(roles, ANY) each(once_register, 256)
#define SITE_NUMBERS(each)                                                                                   \
    each(address, ANY) each(pool_row, ANY) each(effect, UNSEEN_EFFECTS) each(site.offset, ANY)               \
        each(site.frame_size, ANY) each(site.into_function, ANY) each(site.flags, ANY)                       \
            each(site.role, HW_ROLES) each(site.saved_fp, 256) each(site.pointer, 256) each(site.size, 256)  \
                each(site.count, 256) each(site.alignment, 256) each(site.condition, HW_ALWAYS + 1)

static void put_file(byte_vec *out, const struct elf_file *file)
{
    {
        const struct elf_file *from = file;
        FILE_NUMBERS(PUT)
    }
    put_string(out, file->identity);
    put_string(out, file->interpreter);
    put_string(out, file->soname);
    varint_put(out, file->needed.count);
    vec_each(name, &file->needed)
        put_string(out, *name);
    varint_put(out, file->segments.count);
    vec_each(from, &file->segments) {
        SEGMENT_NUMBERS(PUT)
    }
}

static void get_file(struct byte_reader *in, struct elf_file *file)
{
    {
        struct elf_file *to = file;
        FILE_NUMBERS(GET)
    }
    char *identity = get_string_or_empty(in);
    snprintf(file->identity, sizeof(file->identity), "%s", identity);
    free(identity);
    file->interpreter = protocol_get_string(in);
    file->soname = protocol_get_string(in);
    for (uint64_t left = get_below(in, MAX_ITEMS); left && !in->is_broken; left--)
        vec_push(&file->needed, get_string_or_empty(in));
    for (uint64_t left = get_below(in, MAX_ITEMS); left && !in->is_broken; left--) {
        struct elf_segment segment, *to = &segment;
        SEGMENT_NUMBERS(GET)
        vec_push(&file->segments, segment);
    }
}

void protocol_put_binary(byte_vec *out, const struct binary *binary)
{
    put_file(out, binary->file);
    {
        const struct binary *from = binary;
        BINARY_NUMBERS(PUT)
    }
    put_allocator(out, binary->allocator);
    put_allocator(out, binary->hidden_allocator);
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        varint_put(out, binary->variables[i]);
    varint_put(out, binary->marks.count);
    vec_each(from, &binary->marks) {
        MARK_NUMBERS(PUT)
    }
    varint_put(out, binary->sites.count);
    vec_each(from, &binary->sites) {
        SITE_NUMBERS(PUT)
        put_allocator(out, from->allocator);
        put_string(out, from->name);
    }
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
    const struct elf_segment *segment = elf_file_segment_at(binary->file, site.address);
    in->is_broken |= !segment || !segment->is_code ||
                     site.address - segment->address + segment->offset != site.site.offset;
    vec_push(&binary->sites, site);
}

struct binary *protocol_get_binary(struct byte_reader *in, struct elf_file *file)
{
    struct binary *binary = must_alloc(sizeof(*binary));
    get_file(in, binary->file = file);
    {
        struct binary *to = binary;
        BINARY_NUMBERS(GET)
    }
    binary->allocator = get_allocator(in);
    binary->hidden_allocator = get_allocator(in);
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        binary->variables[i] = varint_get(in);
    for (uint64_t left = get_below(in, MAX_ITEMS); left && !in->is_broken; left--) {
        struct marked_range mark, *to = &mark;
        MARK_NUMBERS(GET)
        in->is_broken |= mark.once_register != HW_NO_REGISTER && !register_is_saved(mark.once_register);
        vec_push(&binary->marks, mark);
    }
    for (uint64_t left = get_below(in, HW_MAX_SITES); left && !in->is_broken; left--)
        get_site(in, binary);
    return binary;
}

#define RULE_NUMBERS(each)                                                                                   \
    each(kind, UNWIND_END + 1) each(base, HW_REGISTERS) each(is_indirect, 2) each(is_guessed, 2)             \
        each(is_fp_at_fp, 2)

void protocol_put_rule(byte_vec *out, const struct unwind_rule *rule)
{
    const struct unwind_rule *from = rule->kind == UNWIND_UNKNOWN ? &(const struct unwind_rule){0} : rule;
    RULE_NUMBERS(PUT)
    varint_put(out, zigzag(from->offset));
    varint_put(out, zigzag(from->addend));
    varint_put(out, zigzag(from->return_at));
    for (size_t i = 0; i < processor->saved; i++)
        varint_put(out, zigzag(from->saved[i]));
}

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
    for (size_t i = 0; i < processor->saved; i++)
        rule.saved[i] = get_offset(in);
    return rule;
}

void protocol_put_call_target(byte_vec *out, struct call_target target)
{
    varint_put(out, target.use.api);
    varint_put(out, (uint64_t)(target.use.is_sized | target.use.allocates << 1 | target.use.releases << 2 |
                               target.is_own_free << 3));
}

struct call_target protocol_get_call_target(struct byte_reader *in)
{
    enum api api = (enum api)(varint_get(in) % API_COUNT);
    uint64_t bits = varint_get(in);
    return (struct call_target){{api, bits & 1, bits & 2, bits & 4}, bits & 8};
}

/* A rule comes only where the one before has ended. */
void protocol_put_call_sites(byte_vec *out, const call_sites *calls, uint64_t start)
{
    uint64_t rule_end = 0;
    vec_each(call, calls) {
        varint_put(out, call->return_address - start);
        protocol_put_call_target(out, call->target);
        if (call->return_address > rule_end) {
            varint_put(out, rule_end = call->rule_end);
            protocol_put_rule(out, &call->rule);
        }
    }
}

call_sites protocol_get_call_sites(struct byte_reader *in, uint64_t start)
{
    call_sites calls = {0};
    struct call_site call = {.return_address = start};
    while (in->at < in->end) {
        uint64_t at = varint_get(in);
        if (at > CALL_AREA_SIZE || start + at <= call.return_address)
            break;
        call.return_address = start + at;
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
    /* The outermost is the one that a symbol names. */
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
