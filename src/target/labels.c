#include "target/labels.h"

#include <glob.h>
#include <string.h>

#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "target/job_membership.h"
#include "target/processes.h"

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64
#define POD_ID_LENGTH 36
#define MAX_VALUE_LENGTH 253 /* that of a name in Kubernetes */
/* Going through process 1 reaches the node's own logs, also from a container that shares its processes. */
#define KUBELET_LOGS "/proc/1/root/var/log/"

/* Returns the value if `pair` is "name=value", and otherwise NULL. */
static const char *value_if_named(const char *pair, const char *name)
{
    size_t length = strlen(name);
    return !strncmp(pair, name, length) && pair[length] == '=' ? pair + length + 1 : NULL;
}

/* Takes up to `length` bytes of the value. It replaces any earlier one. */
static void set_label(string_vec *labels, const char *name, const char *value, size_t length)
{
    char *label = must_format("%s=%.*s", name, (int)MIN(length, MAX_VALUE_LENGTH), value);
    vec_each(known, labels) {
        if (value_if_named(*known, name)) {
            free(*known);
            *known = label;
            return;
        }
    }
    vec_push(labels, label);
}

const char *labels_find(const string_vec *labels, const char *name)
{
    vec_each(label, labels) {
        const char *value = value_if_named(*label, name);
        if (value)
            return value;
    }
    return "";
}

/* The kubelet names a pod's cgroup "pod" and its id. Returns the last such id, or NULL. systemd's names have
 * underscores for its dashes, and this changes them back in place. */
static const char *extract_pod_id(char *cgroup_name)
{
    char *id = NULL;
    for (char *word = strstr(cgroup_name, "pod"); word; word = strstr(word + 1, "pod")) {
        char *candidate = word + strlen("pod");
        if (strspn(candidate, HEX_DIGITS "-_") == POD_ID_LENGTH)
            id = candidate;
    }
    if (!id)
        return NULL;
    for (size_t i = 0; i < POD_ID_LENGTH; i++)
        if (id[i] == '_')
            id[i] = '-';
    return id;
}

/* Every runtime puts a container's id somewhere into the name of its cgroup. Returns that, or NULL. */
static const char *find_container_id(const char *cgroup_name)
{
    /* The monitor that podman and CRI-O put beside a container has its id too. */
    if (strstr(cgroup_name, "conmon-"))
        return NULL;
    for (const char *at = cgroup_name; *at; at++)
        if (strspn(at, HEX_DIGITS) == CONTAINER_ID_LENGTH)
            return at;
    return NULL;
}

/* `cgroup_name` is one component of a cgroup's path. */
static void add_labels_of_cgroup(string_vec *labels, char *cgroup_name)
{
    const char *pod = extract_pod_id(cgroup_name);
    if (pod)
        set_label(labels, "pod", pod, POD_ID_LENGTH);
    const char *container = find_container_id(cgroup_name);
    if (container)
        set_label(labels, "container", container, CONTAINER_ID_LENGTH);
    else if (text_ends_with(cgroup_name, ".service") || text_ends_with(cgroup_name, ".scope"))
        set_label(labels, "unit", cgroup_name, MAX_VALUE_LENGTH);
}

/* An inner cgroup comes later in the text, so its labels win. */
static string_vec parse_cgroups(char *cgroups)
{
    string_vec labels = {0};
    while (cgroups)
        add_labels_of_cgroup(&labels, strsep(&cgroups, "/\n"));
    return labels;
}

/* The kubelet names its logs after pods and containers, which spares us the API server and its credentials.
 * Such a name is some values joined by `_`, and then an id between two fixed strings. */
struct log_naming {
    const char *directory;
    const char *id_label; /* the label that has the id */
    const char *before_id, *after_id;
    const char *labels[4]; /* what the values are, ended by NULL */
};

/* containers/POD_NAMESPACE_CONTAINER-ID.log */
static const struct log_naming container_logs = {
    "containers", "container", "-", ".log", {"pod_name", "namespace", "container_name"}};
/* pods/NAMESPACE_POD_ID */
static const struct log_naming pod_logs = {"pods", "pod", "_", "", {"namespace", "pod_name"}};

/* Returns false if the labels lack the id, or if there is no log for it. */
static bool add_labels_of_log(string_vec *labels, const struct log_naming *naming)
{
    const char *id = labels_find(labels, naming->id_label);
    if (!*id)
        return false;
    char *ending = must_format("%s%s%s", naming->before_id, id, naming->after_id);
    char *pattern = must_format(KUBELET_LOGS "%s/*_*%s", naming->directory, ending);
    glob_t found;
    bool is_found = glob(pattern, 0, NULL, &found) == 0;
    if (is_found) {
        char *values = strrchr(found.gl_pathv[0], '/') + 1;
        values[strlen(values) - strlen(ending)] = '\0';
        for (const char *const *name = naming->labels; *name && values; name++)
            set_label(labels, *name, strsep(&values, "_"), MAX_VALUE_LENGTH);
    }
    globfree(&found);
    free(pattern);
    free(ending);
    return is_found;
}

string_vec labels_parse(char *cgroups, const char *environment, size_t size)
{
    string_vec labels = parse_cgroups(cgroups);
    if (!add_labels_of_log(&labels, &container_logs))
        add_labels_of_log(&labels, &pod_logs);
    const char *rank = job_rank_text(environment, size);
    if (rank)
        set_label(&labels, "rank", rank, MAX_VALUE_LENGTH);
    return labels;
}

string_vec labels_read(uint32_t pid)
{
    size_t size = 0;
    char *cgroups = proc_read(pid, "cgroup", NULL);
    char *environment = proc_read(pid, "environ", &size);
    string_vec labels = labels_parse(cgroups, environment, size);
    free(environment);
    free(cgroups);
    return labels;
}

/* If the process is in a container whose id starts so, returns a hash of the whole id. Otherwise
 * returns 0. */
static uint64_t matching_container(uint32_t pid, const char *start_of_id)
{
    char *cgroups = proc_read(pid, "cgroup", NULL);
    string_vec labels = parse_cgroups(cgroups);
    const char *container = labels_find(&labels, "container");
    bool matches = *container && !strncasecmp(container, start_of_id, strlen(start_of_id));
    uint64_t key = matches ? hash_string(container) | 1 : 0;
    string_vec_free(&labels);
    free(cgroups);
    return key;
}

u32_vec processes_of_container(const char *id, size_t *count)
{
    u32_vec all = processes_all();
    struct map containers = {0};
    struct map members = {0};
    vec_each(pid, &all) {
        uint64_t container = matching_container(*pid, id);
        if (container) {
            map_put(&containers, container)->value = true;
            map_put(&members, *pid)->value = true;
        }
    }

    u32_vec first = {0};
    vec_each(pid, &all) {
        struct process_status status;
        if (!map_get(&members, *pid) || !process_read_status(*pid, &status))
            continue;
        if (!status.is_zombie && !map_get(&members, status.parent))
            vec_push(&first, *pid);
    }
    *count = containers.count;
    map_free(&containers);
    map_free(&members);
    vec_free(&all);
    return first;
}
