#include "examine/holders/python_paths.h"

#include <inttypes.h>

#define NAME_SIZE 128
/* A longer key is cut off. */
#define KEY_SIZE 64
/* An object that has more is not divided among them. */
#define MAX_STEPS 256

/* What the values of the dict that is being listed are to the user. */
enum dict_role {
    DICT_OF_ITEMS,
    DICT_OF_ATTRIBUTES,
    DICT_OF_THREADS, /* inside a threading.local, where each is the dict of one thread's attributes */
};

struct step_search {
    struct graph *graph;
    const struct ownership *ownership;
    struct node_filter filter;
    step_vec *steps;
    uint32_t from;
    enum dict_role role;
    uint64_t frame; /* whose variables are listed, or 0 */
    bool hides_private_names;
};

static void take_reference(void *context, struct python_reference reference);

static void list_references(struct step_search search)
{
    python_visit_references(&search.graph->python, graph_object(search.graph, search.from),
                            graph_type(search.graph, search.from),
                            (struct python_visitor){take_reference, &search});
}

static void look_through_dict(const struct step_search *search, uint32_t dict, enum dict_role role)
{
    if (graph_type(search->graph, dict)->family != PYTHON_DICT)
        return;
    struct step_search inner = *search;
    inner.from = dict;
    inner.role = role;
    list_references(inner);
}

/* Takes the text. An object may have several references to another, and the first gives the name. */
static void add_step(const struct step_search *search, uint32_t node, bool is_item, char *text)
{
    vec_each(step, search->steps) {
        if (step->node == node) {
            free(text);
            return;
        }
    }
    vec_push(search->steps, (struct step){.node = node, .is_item = is_item, .text = text});
}

static void add_attribute(const struct step_search *search, uint32_t node, const char *name)
{
    if (name[0] && !(search->hides_private_names && name[0] == '_' && name[1] != '_'))
        add_step(search, node, /*is_item=*/false, must_format(".%s", name));
}

static void add_attribute_named_by(const struct step_search *search, uint32_t node, uint64_t name_object)
{
    char name[NAME_SIZE];
    python_string_value(&search->graph->python, name_object, name, sizeof(name));
    add_attribute(search, node, name);
}

static void add_dict_item(const struct step_search *search, uint32_t node, uint64_t key)
{
    struct python_reader *python = &search->graph->python;
    char text[KEY_SIZE];
    int64_t number;
    if (python_int_value(python, key, &number))
        add_step(search, node, /*is_item=*/true, must_format("[%" PRId64 "]", number));
    else if (python_string_value(python, key, text, sizeof(text)))
        add_step(search, node, /*is_item=*/true,
                 must_format("['%s%s']", text, strlen(text) < python_length(python, key) ? "..." : ""));
}

static void add_value(const struct step_search *search, uint32_t node, uint64_t key)
{
    if (search->role == DICT_OF_THREADS)
        look_through_dict(search, node, DICT_OF_ATTRIBUTES);
    else if (search->role == DICT_OF_ATTRIBUTES)
        add_attribute_named_by(search, node, key);
    else
        add_dict_item(search, node, key);
}

static bool is_wanted_child(const struct step_search *search, uint32_t owner, uint32_t node)
{
    return node != NO_NODE && search->ownership->owner[node] == owner &&
           search->filter.accepts(search->filter.context, node);
}

/* The way from an object to the frame inside it. */
static const char *frame_attribute(const struct python_type *type)
{
    switch (type->family) {
    case PYTHON_GENERATOR:
        return ".gi_frame";
    case PYTHON_COROUTINE:
        return ".cr_frame";
    case PYTHON_ASYNC_GENERATOR:
        return ".ag_frame";
    default:
        return "";
    }
}

static void add_variable(const struct step_search *search, uint32_t node, uint64_t index)
{
    struct graph *graph = search->graph;
    struct python_reader *python = &graph->python;
    char name[NAME_SIZE];
    uint64_t code = python_frame_code(python, search->frame);
    if (!python_string_value(python, python_variable_name(python, code, index), name, sizeof(name)))
        return;
    /* A variable that an inner function uses lies in a cell. */
    if (graph_type(graph, node)->family == PYTHON_CELL) {
        uint64_t contents = graph_object(graph, node) + python_object_header(python->version);
        uint32_t inner = graph_find_object(graph, python_word(python, contents));
        if (is_wanted_child(search, node, inner))
            node = inner;
    }
    const struct python_type *type = graph_type(graph, search->from);
    add_step(search, node, /*is_item=*/false,
             type ? must_format("%s.f_locals['%s']", frame_attribute(type), name) : must_copy(name));
}

static void add_field(const struct step_search *search, uint32_t node, uint64_t offset)
{
    const struct python_type *type = graph_type(search->graph, search->from);
    char name[NAME_SIZE];
    if (python_field_name(&search->graph->python, type, offset, name, sizeof(name)))
        add_attribute(search, node, name);
    else if (type->family == PYTHON_THREAD_LOCAL)
        look_through_dict(search, node, DICT_OF_THREADS);
}

static void take_reference(void *context, struct python_reference reference)
{
    const struct step_search *search = context;
    uint32_t node = graph_find_object(search->graph, reference.target);
    if (search->steps->count > MAX_STEPS || !is_wanted_child(search, search->from, node))
        return;
    switch (reference.link) {
    case PYTHON_ITEM:
        add_step(search, node, /*is_item=*/true, must_format("[%" PRIu64 "]", reference.detail));
        break;
    case PYTHON_VALUE:
        add_value(search, node, reference.detail);
        break;
    case PYTHON_ATTRIBUTE:
        add_attribute_named_by(search, node, reference.detail);
        break;
    case PYTHON_OWN_DICT:
        look_through_dict(search, node, DICT_OF_ATTRIBUTES);
        break;
    case PYTHON_VARIABLE:
        add_variable(search, node, reference.detail);
        break;
    case PYTHON_FIELD:
        add_field(search, node, reference.detail);
        break;
    default:
        break;
    }
}

bool is_library_module(struct graph *graph, uint64_t dict)
{
    struct python_reader *python = &graph->python;
    char file[HW_PYTHON_LONGEST_NAME];
    if (python_string_equals(python, python_dict_get(python, dict, "__name__"), "__main__"))
        return false;
    if (!python_string_value(python, python_dict_get(python, dict, "__file__"), file, sizeof(file)))
        return true;
    return strstr(file, "/lib/python3") || strstr(file, "-packages/");
}

/* The insides of such a class mean nothing to the user, who knows a DataFrame but not its `_mgr.blocks`. */
static bool is_library_class(struct graph *graph, const struct python_type *type)
{
    struct python_reader *python = &graph->python;
    char name[NAME_SIZE];
    python_string_value(python, python_attribute(python, type->address, "__module__"), name, sizeof(name));
    uint64_t module = python_dict_get(python, graph->modules, name);
    const struct python_type *module_type = python_object_type(python, module);
    return !module_type || is_library_module(graph, python_word(python, module + module_type->dict_at));
}

static bool is_known_library_class(struct graph *graph, const struct python_type *type)
{
    struct map_entry *known = map_put(&graph->library_classes, type->address);
    if (!known->value)
        known->value = 1 + is_library_class(graph, type);
    return known->value > 1;
}

/* A look at the edges saves listing the references of a large container again. */
static bool owns_wanted_object(const struct step_search *search)
{
    graph_each_edge(edge, search->graph,
                    search->from) if (graph_type(search->graph, edge->target) &&
                                      is_wanted_child(search, search->from, edge->target)) return true;
    return false;
}

void step_vec_free(step_vec *steps)
{
    vec_each(step, steps)
        free(step->text);
    vec_free(steps);
}

step_vec steps_from_root(struct graph *graph, const struct ownership *ownership, const struct root *root,
                         struct node_filter filter)
{
    step_vec steps = {0};
    struct step_search search = {graph, ownership, filter, &steps, .from = root->node};
    if (root->kind == ROOT_MODULE) {
        look_through_dict(&search, root->node, DICT_OF_ATTRIBUTES);
    } else if (root->kind == ROOT_PYTHON_FRAME) {
        search.frame = root->address;
        python_visit_frame(&graph->python, root->address, (struct python_visitor){take_reference, &search});
    }
    return steps;
}

step_vec steps_from_object(struct graph *graph, const struct ownership *ownership, uint32_t node,
                           struct node_filter filter)
{
    step_vec steps = {0};
    struct step_search search = {graph, ownership, filter, &steps, .from = node};
    const struct python_type *type = graph_type(graph, node);
    if (!type || !owns_wanted_object(&search))
        return steps;
    search.frame = python_frame_of(&graph->python, graph_object(graph, node));
    bool is_namespace =
        type->family == PYTHON_TYPE || type->family == PYTHON_MODULE || type->family == PYTHON_FUNCTION;
    search.hides_private_names = !is_namespace && is_known_library_class(graph, type);
    list_references(search);
    if (steps.count > MAX_STEPS)
        step_vec_free(&steps);
    return steps;
}
