#include "probe/kernel_types.h"

#include <bpf/btf.h>
#include <errno.h>

#include "base/files.h"
#include "base/map.h"

struct selection {
    const struct btf *kernel;
    struct btf *chosen;
    struct map numbers; /* from a type's number in `kernel` to its number in `chosen` */
    bool has_failed;
};

static bool can_start_relocation(const struct btf_type *type)
{
    return btf_is_composite(type) || btf_is_any_enum(type) || btf_is_typedef(type);
}

/* Returns a hash of the type's name, or 0 for a type that libbpf will not search for. Like libbpf, it ignores
 * what follows three underscores, which only tells versions of a type apart. */
static uint64_t name_key(const struct btf *btf, uint32_t number)
{
    const struct btf_type *type = btf__type_by_id(btf, number);
    if (!type->name_off || !can_start_relocation(type))
        return 0;
    const char *name = btf__name_by_offset(btf, type->name_off);
    const char *suffix = strstr(name, "___");
    size_t length = suffix ? (size_t)(suffix - name) : strlen(name);
    return hash_bytes(name, length, 0) | 1;
}

/* The result is good only until the next type is chosen. */
static struct btf_type *chosen_type(const struct selection *selection, uint32_t number)
{
    return (struct btf_type *)btf__type_by_id(selection->chosen, number);
}

static uint32_t choose(struct selection *selection, uint32_t number);

/* A fresh copy of a type still refers to others by the kernel's numbers. This chooses those too, and
 * renumbers. */
static void choose_parts(struct selection *selection, const struct btf_type *type, uint32_t copy)
{
    const uint32_t void_type = 0;
    if (btf_is_composite(type)) {
        for (int i = 0; i < btf_vlen(type); i++) {
            uint32_t member = choose(selection, btf_members(type)[i].type);
            btf_members(chosen_type(selection, copy))[i].type = member;
        }
    } else if (btf_is_array(type)) {
        struct btf_array array = *btf_array(type);
        array.type = choose(selection, array.type);
        array.index_type = choose(selection, array.index_type);
        *btf_array(chosen_type(selection, copy)) = array;
    } else if (btf_is_ptr(type)) {
        /* Following pointers would bring in most of the kernel. */
        chosen_type(selection, copy)->type = void_type;
    } else if (btf_is_mod(type) || btf_is_typedef(type)) {
        bool is_function = btf_is_func_proto(btf__type_by_id(selection->kernel, type->type));
        uint32_t inner = is_function ? void_type : choose(selection, type->type);
        chosen_type(selection, copy)->type = inner;
    }
}

/* Copies one of the kernel's types, with all that it holds by value, and returns the copy's number. */
static uint32_t choose(struct selection *selection, uint32_t number)
{
    if (number == 0)
        return 0; /* void */
    uint32_t copy = (uint32_t)map_get(&selection->numbers, number);
    if (copy)
        return copy;
    const struct btf_type *type = btf__type_by_id(selection->kernel, number);
    int added = btf__add_type(selection->chosen, selection->kernel, type);
    if (added < 0)
        selection->has_failed = true;
    if (selection->has_failed)
        return 0;
    copy = (uint32_t)added;
    map_put(&selection->numbers, number)->value = copy;
    choose_parts(selection, type, copy);
    return copy;
}

static bool write_types(int fd, const struct btf *types)
{
    uint32_t size;
    const void *bytes = btf__raw_data(types, &size);
    return bytes && file_write_all(fd, bytes, size);
}

static bool write_chosen(int fd, struct selection *selection, const struct btf *used)
{
    struct map names = {0};
    for (uint32_t number = 1; number < btf__type_cnt(used); number++) {
        uint64_t key = name_key(used, number);
        if (key)
            map_put(&names, key)->value = true;
    }
    uint32_t kernel_types = btf__type_cnt(selection->kernel);
    for (uint32_t number = 1; number < kernel_types; number++) {
        uint64_t key = name_key(selection->kernel, number);
        if (key && map_get(&names, key))
            choose(selection, number);
    }
    map_free(&names);
    return !selection->has_failed && write_types(fd, selection->chosen);
}

bool kernel_types_write(int fd, const struct btf *used)
{
    struct btf *kernel = btf__load_vmlinux_btf();
    struct selection selection = {.kernel = kernel, .chosen = kernel ? btf__new_empty() : NULL};
    bool is_written = selection.chosen && write_chosen(fd, &selection, used);
    int error = errno;
    map_free(&selection.numbers);
    btf__free(selection.chosen);
    btf__free(kernel);
    errno = error;
    return is_written;
}

bool kernel_types_write_none(int fd)
{
    struct btf *none = btf__new_empty();
    bool is_written = none && write_types(fd, none);
    btf__free(none);
    return is_written;
}
