#include "output/words/holder_words.h"

#include <inttypes.h>

#include "base/text.h"

#define CONTENTS_SHOWN 3
#define LONGEST_TYPE 40
#define LEAST_CONTENT_SHARE 50 /* one part in so many of the holder */
#define BLOCK_PREFIX "block of "

static bool has_type(const struct catalog *catalog, const struct memory_holder *holder, const char *type)
{
    return !strcmp(catalog_text(catalog, holder->type), type);
}

static bool is_function_cache(const struct catalog *catalog, const struct memory_holder *holder)
{
    return has_type(catalog, holder, "functools._lru_cache_wrapper");
}

/* Appends such as ", a list of 512 Tensor objects". */
static void append_python_type(char **text, const struct catalog *catalog, const struct memory_holder *holder)
{
    const char *type = catalog_text(catalog, holder->type);
    if (is_function_cache(catalog, holder)) {
        text_append(text, ", a function with an lru_cache");
        return;
    }
    if (has_type(catalog, holder, "frame"))
        return;
    bool is_buffer = has_type(catalog, holder, "bytes") || has_type(catalog, holder, "bytearray") ||
                     has_type(catalog, holder, "str");
    text_append(text, ", %s %s%s", *type && strchr("aeioAEIO", *type) ? "an" : "a", type,
                has_type(catalog, holder, "bytes") ? " object" : "");
    if (!holder->length || is_buffer)
        return;
    text_append(text, " of %" PRIu64 " ", holder->length);
    if (holder->item_type)
        text_append(text, "%s object%s", catalog_text(catalog, holder->item_type),
                    text_plural(holder->length));
    else
        text_append(text, "item%s", text_plural(holder->length));
}

/* A path in code goes in backquotes, and the words about where it lies do not. */
static char *quote_path(const char *path)
{
    bool is_description = text_starts_with(path, "a ") || text_starts_with(path, "the ");
    if (is_description)
        return must_copy(path);
    const char *place = NULL;
    for (const char *found = path; (found = strstr(found, " in ")); found++)
        place = found;
    if (!place || strchr(place, ']'))
        return must_format("`%s`", path);
    return must_format("`%.*s`%s", (int)(place - path), path, place);
}

static bool is_group(const struct catalog *catalog, const struct memory_holder *holder)
{
    return holder->kind == HOLDER_UNREACHED ||
           (holder->kind == HOLDER_OUTSIDE_PYTHON && has_type(catalog, holder, "objects"));
}

char *holder_title(const struct catalog *catalog, const struct memory_holder *holder)
{
    const char *path = catalog_text(catalog, holder->path);
    if (holder->kind == HOLDER_GARBAGE)
        return must_format("garbage that Python has not collected yet (%s)", path);
    if (is_group(catalog, holder))
        return must_copy(path);
    char *title = quote_path(path);
    if (holder->kind == HOLDER_PYTHON)
        append_python_type(&title, catalog, holder);
    else if (has_type(catalog, holder, "interpreter"))
        text_append(&title, ", a variable of Python's interpreter");
    else if (has_type(catalog, holder, "global"))
        text_append(&title, ", a global variable%s", holder->kind == HOLDER_NATIVE ? "" : " of native code");
    return title;
}

char *holder_sentence(const struct catalog *catalog, const struct memory_holder *holder)
{
    char *sentence = holder_title(catalog, holder);
    bool is_described = holder->kind == HOLDER_GARBAGE || holder->kind == HOLDER_UNREACHED ||
                        text_starts_with(sentence, "a ") || text_starts_with(sentence, "the ");
    if (is_described && sentence[0] >= 'a' && sentence[0] <= 'z')
        sentence[0] = (char)(sentence[0] - 'a' + 'A');
    bool ends_in_apposition = holder->kind != HOLDER_GARBAGE && strstr(sentence, ", a");
    text_append(&sentence, "%s %s %s", ends_in_apposition ? "," : "",
                is_group(catalog, holder) ? "keep" : "keeps", text_bytes(holder->bytes).text);
    if (holder->grown)
        text_append(&sentence, ", %s more than at the start", text_bytes(holder->grown).text);
    text_append(&sentence, ".");
    return sentence;
}

static void append_content(char **text, const struct catalog *catalog, const struct holder_content *content)
{
    const char *type = catalog_text(catalog, content->type);
    text_append(text, "%s%s in %" PRIu64 " ", *text ? ", " : "", text_bytes(content->bytes).text,
                content->count);
    if (text_starts_with(type, BLOCK_PREFIX))
        text_append(text, "block%s of %s", text_plural(content->count), type + strlen(BLOCK_PREFIX));
    else
        text_append(text, "%.*s%s", LONGEST_TYPE, type, strlen(type) > LONGEST_TYPE ? "..." : "");
}

char *holder_contents(const struct catalog *catalog, const struct memory_holder *holder)
{
    char *text = NULL;
    /* The title has said it all if the items are the only content. */
    const struct holder_content *largest = &holder->contents[0];
    bool has_only_items = holder->item_type && largest->type == holder->item_type &&
                          largest->count == holder->length &&
                          largest->bytes >= holder->bytes - holder->bytes / LEAST_CONTENT_SHARE;
    for (size_t i = 0; !has_only_items && i < MIN(holder->content_count, CONTENTS_SHOWN); i++)
        if (holder->contents[i].bytes >= holder->bytes / LEAST_CONTENT_SHARE)
            append_content(&text, catalog, &holder->contents[i]);
    if (!holder->shared)
        return text;
    text_append(&text, "%s%s of it is shared", text ? "; " : "", text_bytes(holder->shared).text);
    if (holder->shared_with) {
        char *other = quote_path(catalog_text(catalog, holder->shared_with));
        text_append(&text, " with %s", other);
        free(other);
    }
    return text;
}

static bool mostly_contains(const struct catalog *catalog, const struct memory_holder *holder,
                            const char *type)
{
    return holder->content_count && holder->contents[0].bytes > holder->bytes / 2 &&
           strstr(catalog_text(catalog, holder->contents[0].type), type);
}

static bool contains(const struct catalog *catalog, const struct memory_holder *holder, const char *type)
{
    for (size_t i = 0; i < holder->content_count; i++)
        if (!strcmp(catalog_text(catalog, holder->contents[i].type), type))
            return true;
    return false;
}

static const char *remedy_in_python(const struct catalog *catalog, const struct memory_holder *holder)
{
    if (holder->shared)
        return "That is released only when the others let go of it too.";
    if (is_function_cache(catalog, holder))
        return "A cache keeps each argument, `self` too, and each result. Give it a maxsize, or keep the "
               "results on the instance.";
    if (contains(catalog, holder, "frame") || strstr(catalog_text(catalog, holder->path), ".__traceback__"))
        return "An exception keeps the variables of every frame that it passed. Keep its text instead, or "
               "call traceback.clear_frames().";
    if (mostly_contains(catalog, holder, "Tensor") && holder->length)
        return "A tensor also keeps the graph that made it, and a view keeps its whole base. If you need "
               "less, store .item() or .detach().clone().";
    bool may_be_views = mostly_contains(catalog, holder, "ndarray") ||
                        mostly_contains(catalog, holder, "pyarrow") ||
                        contains(catalog, holder, "memoryview");
    if (may_be_views && holder->length)
        return "A slice keeps all of the buffer that it was cut from. If that is more than you need, store a "
               "copy, or keep fewer.";
    return "If that is more than you meant to keep, limit it, or drop what you no longer need.";
}

const char *holder_remedy(const struct catalog *catalog, const struct memory_holder *holder)
{
    if (has_type(catalog, holder, "interpreter"))
        return "That is where Python keeps interned strings, and callbacks such as those of "
               "atexit.register(). "
               "A method that is a callback keeps its instance until it is unregistered.";
    switch (holder->kind) {
    case HOLDER_PYTHON:
        return remedy_in_python(catalog, holder);
    case HOLDER_GARBAGE:
        return "gc.collect() would release it. Python collects by the number of objects and not by their "
               "size, so break the cycle: delete the variable that closes it, or use a weakref.";
    case HOLDER_OUTSIDE_PYTHON:
        return "Only native code has these Python objects. If they pile up, an extension keeps them or has "
               "missed a Py_DECREF.";
    case HOLDER_UNREACHED:
        return "They are lost, or a running call or a runtime of its own has the pointers. `heapwarden "
               "attach --leaks=unreachable PID` tells whether more get lost, and where.";
    default:
        return "If that is more than you meant to keep, limit it. `heapwarden attach --top 10 PID` shows "
               "which lines allocate it.";
    }
}
