#include "binary/lock_libraries.h"

#include "base/text.h"
#include "model/catalog.h"

/* Both of Rust's manglings write each part of a path as its length and its name. */
static uint32_t rust_roles(const char *name)
{
    static const struct {
        const char *part;
        uint32_t roles;
    } functions[] = {
        {"5Mutex14lock_contended", FRAME_MUTEX},
        {"6RwLock14read_contended", FRAME_RWLOCK},
        {"6RwLock15write_contended", FRAME_RWLOCK},
        {"7Condvar4wait", FRAME_CONDITION},
        {"7Condvar12wait_timeout", FRAME_CONDITION},
        {"7Condvar21wait_optional_timeout", FRAME_CONDITION},
        {"5futex10futex_wait", 0},
        /* The parking_lot crate. */
        {"8RawMutex9lock_slow", FRAME_MUTEX},
        {"9RawRwLock16lock_shared_slow", FRAME_RWLOCK},
        {"9RawRwLock19lock_exclusive_slow", FRAME_RWLOCK},
        {"9RawRwLock16wait_for_readers", FRAME_RWLOCK},
        {"7Condvar19wait_until_internal", FRAME_CONDITION},
    };
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (strstr(name, functions[i].part))
            return FRAME_LOCK_LIBRARY | functions[i].roles;
    return 0;
}

static bool may_be_of_rust_locks(const char *name)
{
    if (text_starts_with(name, "_R"))
        return strstr(name, "_3std3sys") || strstr(name, "11parking_lot");
    return text_starts_with(name, "_ZN3std3sys") || text_starts_with(name, "_ZN11parking_lot");
}

static bool starts_with_abseil_lock_scope(const char *scope)
{
    static const char *const scopes[] = {"5Mutex",   "7CondVar",          "12Notification",
                                         "7Barrier", "15BlockingCounter", "24synchronization_internal"};
    for (size_t i = 0; i < COUNT_OF(scopes); i++)
        if (text_starts_with(scope, scopes[i]))
            return true;
    return false;
}

/* `scope` follows "absl". A release puts its own inline namespace there, such as lts_20240722. */
static bool is_of_abseil_locks(const char *scope)
{
    char *name;
    size_t length = strtoul(scope, &name, 10);
    return starts_with_abseil_lock_scope(scope) ||
           (length < strlen(name) && starts_with_abseil_lock_scope(name + length));
}

uint32_t lock_library_roles(const char *name)
{
    static const char *const abseil_prefixes[] = {"_ZN4absl", "_ZNK4absl"};
    for (size_t i = 0; i < COUNT_OF(abseil_prefixes); i++)
        if (text_starts_with(name, abseil_prefixes[i]))
            return is_of_abseil_locks(name + strlen(abseil_prefixes[i])) ? FRAME_LOCK_LIBRARY : 0;
    if (text_starts_with(name, "AbslInternalPerThreadSemWait"))
        return FRAME_LOCK_LIBRARY;
    return may_be_of_rust_locks(name) ? rust_roles(name) : 0;
}
