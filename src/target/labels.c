#include "target/labels.h"

#include <glob.h>
#include <string.h>

#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "target/processes.h"

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64
#define POD_ID_LENGTH 36
/* The node's own, also from a container that shares its processes. */
#define KUBELET_LOGS "/proc/1/root/var/log/"

/* Replaces an earlier value. */
static void set_label(string_vec *labels, const char *name, const char *value, size_t length)
{
    char *label = must_format("%s=%.*s", name, (int)MIN(length, 253), value);
    vec_each(known, labels) {
        if (!strncmp(*known, label, strlen(name) + 1)) {
            free(*known);
            *known = label;
            return;
        }
    }
    vec_push(labels, label);
}

/* Runtimes name a cgroup after the container's id, and the kubelet one after the pod's. */
static void read_cgroup_part(string_vec *labels, char *part)
{
    char *pod = NULL;
    for (char *at = part; (at = strstr(at, "pod")); at++)
        pod = strspn(at + 3, HEX_DIGITS "-_") == POD_ID_LENGTH ? at + 3 : pod;
    for (size_t i = 0; pod && i < POD_ID_LENGTH; i++)
        pod[i] = (char)(pod[i] == '_' ? '-' : pod[i]);
    if (pod)
        set_label(labels, "pod", pod, POD_ID_LENGTH);
    /* The monitor that podman and CRI-O put beside a container has its id too. */
    for (const char *at = strstr(part, "conmon-") ? "" : part; *at; at++) {
        if (strspn(at, HEX_DIGITS) == CONTAINER_ID_LENGTH) {
            set_label(labels, "container", at, CONTAINER_ID_LENGTH);
            return;
        }
    }
    if (text_ends_with(part, ".service") || text_ends_with(part, ".scope"))
        set_label(labels, "unit", part, strlen(part));
}

const char *labels_find(const string_vec *labels, const char *name)
{
    vec_each(label, labels)
        if (text_starts_with(*label, name) && (*label)[strlen(name)] == '=')
            return *label + strlen(name) + 1;
    return "";
}

const char *environment_find(const char *environment, size_t size, const char *name)
{
    size_t length = strlen(name);
    for (size_t at = 0, end; environment && (end = at + strnlen(environment + at, size - at)) < size;
         at = end + 1)
        if (!strncmp(environment + at, name, length) && environment[at + length] == '=')
            return environment + at + length + 1;
    return NULL;
}

/* Finds the file whose name is the labels' values, joined by `_`, and then `ending`. */
static bool read_file_name(string_vec *labels, const char *directory, const char *const *names, char *ending)
{
    char *pattern = must_format(KUBELET_LOGS "%s/*_*%s", directory, ending);
    glob_t found;
    bool is_found = !glob(pattern, 0, NULL, &found);
    char *rest = is_found ? strrchr(found.gl_pathv[0], '/') + 1 : NULL;
    if (rest)
        rest[strlen(rest) - strlen(ending)] = 0;
    for (const char *value; *names && (value = strsep(&rest, "_")); names++)
        set_label(labels, *names, value, SIZE_MAX);
    globfree(&found);
    free(pattern);
    free(ending);
    return is_found;
}

/* The kubelet names its logs after them, which spares us the API server and its credentials. */
static void add_pod_names(string_vec *labels)
{
    static const char *const of_container[] = {"pod_name", "namespace", "container_name", NULL},
                             *const of_pod[] = {"namespace", "pod_name", NULL};
    const char *container = labels_find(labels, "container"), *pod = labels_find(labels, "pod");
    if (!(*container &&
          read_file_name(labels, "containers", of_container, must_format("-%s.log", container))) &&
        *pod)
        read_file_name(labels, "pods", of_pod, must_format("_%s", pod));
}

static string_vec parse_cgroups(char *cgroups)
{
    string_vec labels = {0};
    for (char *part; (part = strsep(&cgroups, "/\n"));)
        read_cgroup_part(&labels, part);
    return labels;
}

string_vec labels_parse(char *cgroups, const char *environment, size_t size)
{
    string_vec labels = parse_cgroups(cgroups);
    add_pod_names(&labels);
    /* The framework's own rank wins over the scheduler's. */
    const char *rank = environment_find(environment, size, "RANK");
    if (rank || (rank = environment_find(environment, size, "SLURM_PROCID")))
        set_label(&labels, "rank", rank, SIZE_MAX);
    return labels;
}

string_vec labels_read(uint32_t pid)
{
    size_t size = 0;
    char *cgroups = proc_read(pid, "cgroup", NULL), *environment = proc_read(pid, "environ", &size);
    string_vec labels = labels_parse(cgroups, environment, size);
    free(environment);
    free(cgroups);
    return labels;
}

u32_vec processes_of_container(const char *id, size_t *count)
{
    u32_vec all = processes_all(), first = {0};
    struct map containers = {0}, members = {0};
    struct process_status status;
    vec_each(pid, &all) {
        char *cgroups = proc_read(*pid, "cgroup", NULL);
        string_vec labels = parse_cgroups(cgroups);
        const char *container = labels_find(&labels, "container");
        if (*container && !strncasecmp(container, id, strlen(id)))
            map_put(&members, *pid)->value = map_put(&containers, hash_string(container) | 1)->value = true;
        string_vec_free(&labels);
        free(cgroups);
    }
    vec_each(pid, &all)
        if (map_get(&members, *pid) && process_read_status(*pid, &status) && !status.is_zombie &&
            !map_get(&members, status.parent))
            vec_push(&first, *pid);
    *count = containers.count;
    map_free(&containers);
    map_free(&members);
    vec_free(&all);
    return first;
}
