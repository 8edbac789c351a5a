#include "probe/feature_overrides.h"

/* `list` is names with commas between them, or NULL. */
static bool is_listed(const char *list, const char *name)
{
    while (list && *list) {
        size_t length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
        list += length;
        if (*list == ',')
            list++;
    }
    return false;
}

bool feature_is_disabled(const char *name)
{
    return is_listed(getenv("HEAPWARDEN_WITHOUT"), name);
}

bool feature_is_forced(const char *name)
{
    return is_listed(getenv("HEAPWARDEN_WITH"), name);
}
