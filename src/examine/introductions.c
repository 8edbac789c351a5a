#include "examine/introductions.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "base/files.h"

/* In a container that shares the node's processes, the first of those has the node's name. */
static void read_host_name(char name[HOST_NAME_MAX + 1])
{
    int ours = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC),
        nodes = open("/proc/1/ns/uts", O_RDONLY | O_CLOEXEC);
    bool has_entered = ours >= 0 && nodes >= 0 && !setns(nodes, CLONE_NEWUTS);
    gethostname(name, HOST_NAME_MAX + 1);
    if (has_entered)
        setns(ours, CLONE_NEWUTS);
    file_close(ours);
    file_close(nodes);
}

void emit_session_here(struct emitter *emitter, struct event session, uint64_t started_at)
{
    char host[HOST_NAME_MAX + 1] = "";
    read_host_name(host);
    session.session.host = catalog_add_text(emitter->catalog, host);
    session.session.started_at = started_at;
    emit(emitter, session);
}

void emit_process(struct emitter *emitter, uint32_t pid, const char *name, uint32_t parent)
{
    emit(emitter, (struct event){.type = EVENT_PROCESS,
                                 .pid = pid,
                                 .tid = pid,
                                 .process = {catalog_add_text(emitter->catalog, name), parent}});
}
