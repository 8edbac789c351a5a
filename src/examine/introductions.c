#include "examine/introductions.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "base/files.h"

/* A container has a host name of its own, but reports should name the node. If the container shares the
 * node's PID namespace, process 1 is the node's, so the name is read inside that process's UTS namespace. */
static void read_host_name(char name[HOST_NAME_MAX + 1])
{
    int own_namespace = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC);
    int node_namespace = open("/proc/1/ns/uts", O_RDONLY | O_CLOEXEC);
    bool has_entered = false;
    if (own_namespace >= 0 && node_namespace >= 0)
        has_entered = setns(node_namespace, CLONE_NEWUTS) == 0;
    gethostname(name, HOST_NAME_MAX + 1);
    if (has_entered)
        setns(own_namespace, CLONE_NEWUTS);
    file_close(own_namespace);
    file_close(node_namespace);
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
