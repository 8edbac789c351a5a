#include "examine/sources/source_files.h"

#include <assert.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/caller.h"
#include "examine/sources/source_access.h"
#include "target/processes.h"

/* Python's frames have no module. */
#define PYTHON_CODE 0
#define MAX_FORK_DEPTH 64

/* How some processes see the file system. Views are shared, and last as long as the session. So they keep no
 * descriptor of their root, which would keep its file system from being unmounted. */
struct view {
    struct credentials user;
    uint64_t root;        /* its root_identity(), or UNKNOWN_ROOT */
    struct map loaded_at; /* by module + 1: the earliest `started_at` of a process that has run it */
};

struct known_process {
    struct view *view;
    uint64_t start_time; /* as /proc gives it, to notice that the pid has been reused; 0 until it is read */
    uint64_t started_at; /* by the wall clock: none of its code was loaded earlier. 0 if that is unknown */
    bool is_user_known;  /* if not, the view has nobody's credentials */
    bool is_user_final;  /* it has ended, and the view has the credentials that it had then */
};

struct source_files {
    struct catalog *catalog;
    const struct modules *modules; /* may be NULL */
    bool is_live;
    uint64_t session_start; /* by the wall clock, as all times here are; of the latest session */

    /* Of live processes. */
    VEC(struct view *) views;
    struct map processes;    /* struct known_process, by pid */
    uint32_t refreshed_pid;  /* so that a list of modules costs one look into /proc */
    uint64_t refreshed_time; /* the time of that event */

    /* Of recordings and core files. */
    int sysroot;
    uint64_t earliest, latest; /* the time that they cover */
};

static int open_our_root(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

/* Returns the descriptor if it is of the view's root. Otherwise it closes that, and returns -1. */
static int keep_if_root_of(const struct view *view, int root)
{
    if (root_identity(root) == view->root)
        return root;
    file_close(root);
    return -1;
}

/* Returns a copy of the descriptor that the modules keep of the view's root, or -1. */
static int open_kept_root(const struct source_files *sources, const struct view *view)
{
    int kept = sources->modules ? modules_find_root(sources->modules, view->root) : -1;
    return kept < 0 ? -1 : fcntl(kept, F_DUPFD_CLOEXEC, 0);
}

static void note_loaded(struct view *view, uint32_t module, uint64_t time)
{
    struct map_entry *entry = map_put(&view->loaded_at, module + 1ULL);
    time = MAX(time, 1); /* A map cannot hold a 0. */
    if (!entry->value || time < entry->value)
        entry->value = time;
}

static struct view *find_or_add_view(struct source_files *sources, const struct credentials *user,
                                     uint64_t root)
{
    vec_each(view, &sources->views)
        if ((*view)->root == root && credentials_equal(&(*view)->user, user))
            return *view;
    struct view *view = must_alloc(sizeof(*view));
    *view = (struct view){.user = credentials_copy(user), .root = root};
    vec_push(&sources->views, view);
    return view;
}

/* The process takes its code along. We do not know which modules are its own, so it takes all of
 * the view's. */
static void change_view(struct source_files *sources, struct known_process *process,
                        const struct credentials *user, uint64_t root)
{
    struct view *earlier = process->view;
    process->view = find_or_add_view(sources, user, root);
    if (!earlier || earlier == process->view)
        return;
    map_each(entry, &earlier->loaded_at)
        note_loaded(process->view, (uint32_t)(entry->key - 1), entry->value);
}

/* Replaces what was known of an earlier process with this pid. */
static struct known_process *add_process(struct source_files *sources, uint32_t pid)
{
    assert(pid);
    struct map_entry *entry = map_put(&sources->processes, pid);
    free(entry->pointer);
    struct known_process *process = must_alloc(sizeof(*process));
    entry->pointer = process;
    change_view(sources, process, &credentials_of_nobody, UNKNOWN_ROOT);
    return process;
}

static struct known_process *find_or_add_process(struct source_files *sources, uint32_t pid)
{
    struct known_process *process = map_get_pointer(&sources->processes, pid);
    return process ? process : add_process(sources, pid);
}

static uint64_t to_wall_clock(clockid_t clock, uint64_t time)
{
    return clock_read(CLOCK_REALTIME) - clock_read(clock) + time;
}

/* A process that has not called exec since its fork runs code that an ancestor has loaded. */
static uint64_t start_of_program(struct process_status status)
{
    struct process_status parent;
    for (int depth = 0; depth < MAX_FORK_DEPTH && status.is_forked; depth++) {
        if (!process_read_status(status.parent, &parent) || strcmp(parent.name, status.name) != 0)
            break;
        status = parent;
    }
    /* /proc rounds down to a tick. */
    uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    return to_wall_clock(CLOCK_BOOTTIME, (status.start_time + 1) * tick);
}

/* Only root's credentials are ever replaced. A user's process that goes on to run su or sudo may have
 * prepared its paths before. */
static bool may_change_user(const struct known_process *process)
{
    return !process->is_user_known || process->view->user.uid == 0;
}

/* Looks the process up in /proc. Returns false if it is gone. */
static bool refresh(struct source_files *sources, struct known_process *process, uint32_t pid)
{
    struct process_status status;
    struct credentials user;
    if (!process_read_status(pid, &status))
        return false;
    bool is_pid_reused = process->start_time && process->start_time != status.start_time;
    if (is_pid_reused || !credentials_of_process(pid, &user))
        return false;
    process->start_time = status.start_time;
    if (!process->started_at)
        process->started_at = start_of_program(status);
    /* A zombie has no root any more. */
    int root = process_open_root(pid);
    uint64_t root_now = root < 0 ? process->view->root : root_identity(root);
    const struct credentials *user_now = may_change_user(process) ? &user : &process->view->user;
    change_view(sources, process, user_now, root_now);
    process->is_user_known = true;
    file_close(root);
    credentials_free(&user);
    return true;
}

/* To be called before a view is used. A process that has gone unnoticed may have given up root's rights. */
static void confirm_user(struct source_files *sources, struct known_process *process, uint32_t pid)
{
    if (refresh(sources, process, pid) || process->is_user_final)
        return;
    if (may_change_user(process))
        change_view(sources, process, &credentials_of_nobody, process->view->root);
    process->is_user_final = true;
}

static void take_fork(struct source_files *sources, const struct event *event)
{
    struct known_process parent = *find_or_add_process(sources, event->pid);
    *add_process(sources, event->fork.child) = (struct known_process){
        .view = parent.view, .started_at = parent.started_at, .is_user_known = parent.is_user_known};
}

static void take_map(struct source_files *sources, const struct event *event)
{
    struct known_process *process = find_or_add_process(sources, event->pid);
    if (sources->refreshed_pid != event->pid || sources->refreshed_time != event->time)
        refresh(sources, process, event->pid);
    sources->refreshed_pid = event->pid;
    sources->refreshed_time = event->time;
    note_loaded(process->view, event->map.module, process->started_at);
    if (catalog_module(sources->catalog, event->map.module)->flags & MODULE_INTERPRETER)
        note_loaded(process->view, PYTHON_CODE, process->started_at);
}

static void take_live_event(struct source_files *sources, const struct event *event)
{
    if (event->type == EVENT_PROCESS) {
        refresh(sources, add_process(sources, event->pid), event->pid);
    } else if (event->type == EVENT_FORK) {
        take_fork(sources, event);
    } else if (event->type == EVENT_EXEC) {
        find_or_add_process(sources, event->pid)->started_at = sources->session_start + event->time + TICK;
        sources->refreshed_pid = 0;
    } else if (event->type == EVENT_MAP) {
        take_map(sources, event);
    }
}

void source_files_take(struct source_files *sources, const struct event *event)
{
    /* A core's session has no start. */
    if (event->type == EVENT_SESSION && event->session.started_at) {
        sources->session_start = event->session.started_at;
        if (!sources->earliest || sources->session_start < sources->earliest)
            sources->earliest = sources->session_start;
    }
    if (sources->is_live && event->pid)
        take_live_event(sources, event);
    else
        sources->latest = MAX(sources->latest, sources->session_start + event->time);
}

/* 0 if the module's file is not open. */
static uint64_t build_time_of(const struct source_files *sources, uint32_t module)
{
    if (!sources->modules)
        return 0;
    const struct module_file *file = map_get_pointer(&sources->modules->by_id, module);
    return file ? timespec_nanoseconds(file->status.st_mtim) : 0;
}

static struct source_request request_for(const struct source_files *sources, uint32_t module,
                                         const char *path)
{
    struct source_request request = {.path = path, .built_at = build_time_of(sources, module)};
    if (module != PYTHON_CODE)
        request.module_path = catalog_module_path(sources->catalog, module);
    return request;
}

/* The read_ functions return the file's text, which the caller frees, or NULL. */

/* `pid` is a process that may still have the view, or 0. */
static char *read_in_view(const struct source_files *sources, const struct view *view, uint32_t pid,
                          struct source_request request)
{
    if (view->root == UNKNOWN_ROOT)
        return NULL;
    request.user = &view->user;
    request.root = keep_if_root_of(view, open_our_root());
    request.is_our_root = request.root >= 0;
    if (request.root < 0 && pid)
        request.root = keep_if_root_of(view, process_open_root(pid));
    if (request.root < 0)
        request.root = open_kept_root(sources, view);
    request.last_run_at = request.loaded_at;
    char *text = request.root < 0 ? NULL : source_access_read(&request);
    file_close(request.root);
    return text;
}

static char *read_for_process(struct source_files *sources, uint32_t pid, struct source_request request)
{
    struct known_process *process = find_or_add_process(sources, pid);
    confirm_user(sources, process, pid);
    request.loaded_at = process->started_at;
    return read_in_view(sources, process->view, pid, request);
}

/* A profile adds up several processes, and does not say which of them had a frame. So each view that has run
 * the module must be able to read the file, and must find the same text. */
static char *read_for_all(struct source_files *sources, uint32_t module, struct source_request request)
{
    map_each(entry, &sources->processes) {
        struct known_process *process = entry->pointer;
        if (!process->is_user_final && may_change_user(process))
            confirm_user(sources, process, (uint32_t)entry->key);
    }
    char *agreed = NULL;
    vec_each(view, &sources->views) {
        request.loaded_at = map_get(&(*view)->loaded_at, module + 1ULL);
        if (!request.loaded_at)
            continue;
        char *text = read_in_view(sources, *view, 0, request);
        bool agrees = text && (!agreed || !strcmp(text, agreed));
        free(agreed);
        agreed = text;
        if (!agrees) {
            free(text);
            return NULL;
        }
    }
    return agreed;
}

static char *read_without_process(const struct source_files *sources, struct source_request request)
{
    char *text = NULL;
    request.user = caller_reader();
    request.loaded_at = sources->earliest;
    request.last_run_at = sources->latest;
    request.root = sources->sysroot;
    if (request.root >= 0)
        text = source_access_read(&request);
    if (text)
        return text;
    request.root = open_our_root();
    request.is_our_root = true;
    if (request.root >= 0)
        text = source_access_read(&request);
    file_close(request.root);
    return text;
}

static char *read_source(struct source_files *sources, uint32_t pid, uint32_t module, const char *path)
{
    struct source_request request = request_for(sources, module, path);
    if (!sources->is_live)
        return read_without_process(sources, request);
    return pid ? read_for_process(sources, pid, request) : read_for_all(sources, module, request);
}

struct source_files *source_files_of_recordings(struct catalog *catalog)
{
    struct source_files *sources = must_alloc(sizeof(*sources));
    *sources = (struct source_files){.catalog = catalog, .sysroot = -1};
    assert(!catalog->sources);
    catalog->sources = sources;
    catalog->read_source = read_source;
    return sources;
}

struct source_files *source_files_of_processes(struct catalog *catalog)
{
    struct source_files *sources = source_files_of_recordings(catalog);
    sources->is_live = true;
    return sources;
}

struct source_files *source_files_of_core(struct catalog *catalog, const char *core, const char *sysroot)
{
    struct source_files *sources = source_files_of_recordings(catalog);
    struct stat status;
    if (!stat(core, &status))
        sources->earliest = sources->latest = timespec_nanoseconds(status.st_mtim);
    if (sysroot)
        sources->sysroot = open(sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return sources;
}

void source_files_close(struct source_files *sources)
{
    if (!sources)
        return;
    sources->catalog->sources = NULL;
    vec_each(view, &sources->views) {
        credentials_free(&(*view)->user);
        map_free(&(*view)->loaded_at);
        free(*view);
    }
    vec_free(&sources->views);
    map_free_with_values(&sources->processes);
    file_close(sources->sysroot);
    free(sources);
}

void source_files_use_modules(struct catalog *catalog, const struct modules *modules)
{
    if (catalog->sources)
        catalog->sources->modules = modules;
}

void source_files_note_last_user(struct catalog *catalog, uint32_t pid, uint64_t ids)
{
    if (!catalog->sources || !pid)
        return;
    struct known_process *process = find_or_add_process(catalog->sources, pid);
    struct credentials user = {.uid = (uint32_t)ids, .gid = (uint32_t)(ids >> 32)};
    bool is_another_user = !process->is_user_known || process->view->user.uid != user.uid;
    if (is_another_user && may_change_user(process))
        change_view(catalog->sources, process, &user, process->view->root);
    process->is_user_known = process->is_user_final = true;
}

void source_files_note_death(struct catalog *catalog, const struct dead_process *dead)
{
    if (!catalog->sources)
        return;
    struct known_process *process = find_or_add_process(catalog->sources, dead->pid);
    if (process->view->root == UNKNOWN_ROOT)
        change_view(catalog->sources, process, &process->view->user, dead->root);
    if (process->started_at)
        return;
    /* It is too late to ask whether it was a forked worker, but such a one has its parent's name. */
    struct process_status parent;
    bool may_be_forked = process_read_status(dead->parent, &parent) && !strcmp(parent.name, dead->name);
    process->started_at =
        may_be_forked ? start_of_program(parent) : to_wall_clock(CLOCK_MONOTONIC, dead->started_at);
}
