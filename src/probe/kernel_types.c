#include "probe/kernel_types.h"

#include <bpf/btf.h>
#include <errno.h>

#include "base/files.h"
#include "base/map.h"

struct selection {
    const struct btf *kernel;
    struct btf *chosen;
    struct map numbers; /* from the kernel's to the chosen one's */
    bool has_failed;
};

/* 0 for a type that no relocation can start from. What follows three underscores tells versions apart. */
static uint64_t name_key(const struct btf *btf, uint32_t number)
{
    const struct btf_type *type = btf__type_by_id(btf, number);
    if (!type->name_off || !(btf_is_composite(type) || btf_is_any_enum(type) || btf_is_typedef(type)))
        return 0;
    const char *name = btf__name_by_offset(btf, type->name_off), *suffix = strstr(name, "___");
    return hash_bytes(name, suffix ? (size_t)(suffix - name) : strlen(name), 0) | 1;
}

/* Good until the next is added. */
static struct btf_type *chosen_type(const struct selection *selection, uint32_t number)
{
    return (struct btf_type *)btf__type_by_id(selection->chosen, number);
}

/* With all that it holds by value. */
static uint32_t choose(struct selection *selection, uint32_t number)
{
    if (!number || map_get(&selection->numbers, number))
        return (uint32_t)map_get(&selection->numbers, number);
    const struct btf_type *type = btf__type_by_id(selection->kernel, number);
    int added = btf__add_type(selection->chosen, selection->kernel, type);
    if ((selection->has_failed |= added < 0))
        return 0;
    uint32_t copy = (uint32_t)(map_put(&selection->numbers, number)->value = (uint64_t)added);
    if (btf_is_composite(type)) {
        for (int i = 0; i < btf_vlen(type); i++) {
            uint32_t member = choose(selection, btf_members(type)[i].type);
            btf_members(chosen_type(selection, copy))[i].type = member;
        }
    } else if (btf_is_array(type)) {
        uint32_t item = choose(selection, btf_array(type)->type),
                 index = choose(selection, btf_array(type)->index_type);
        *btf_array(chosen_type(selection, copy)) = (struct btf_array){item, index, btf_array(type)->nelems};
    } else if (btf_is_ptr(type) || btf_is_mod(type) || btf_is_typedef(type)) {
        bool leads_on =
            !btf_is_ptr(type) && !btf_is_func_proto(btf__type_by_id(selection->kernel, type->type));
        uint32_t inner = leads_on ? choose(selection, type->type) : 0;
        chosen_type(selection, copy)->type = inner;
    }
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
    for (uint32_t number = 1; number < btf__type_cnt(used); number++)
        if (name_key(used, number))
            map_put(&names, name_key(used, number))->value = true;
    for (uint32_t number = 1, count = btf__type_cnt(selection->kernel); number < count; number++) {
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
