#include "output/words/thread_label.h"

const char *thread_label(struct catalog *catalog, const struct thread_view *thread)
{
    const char *name = catalog_text(catalog, thread->name);
    /* That name tells no more than the id does, which is the process's. */
    bool is_telling = *name && strcmp(name, "MainThread") != 0;
    return catalog_keep_text(catalog, is_telling ? must_format("%u \"%s\"", thread->tid, name)
                                                 : must_format("%u", thread->tid));
}
