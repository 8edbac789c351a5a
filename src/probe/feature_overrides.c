#include "probe/feature_overrides.h"

static bool is_listed(const char *list, const char *name)
{
    for (size_t length; list && *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && !strncmp(list, name, length))
            return true;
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
