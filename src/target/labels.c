#include "target/labels.h"

#include <string.h>

#include "base/files.h"
#include "base/text.h"

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64
#define POD_ID_LENGTH 36

/* Replaces an earlier value. */
static void set_label(string_vec *labels, const char *name, const char *value, size_t length)
{
    char *label = must_format("%s=%.*s", name, (int)MIN(length, 128), value);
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
    for (const char *at = part; *at; at++) {
        if (strspn(at, HEX_DIGITS) == CONTAINER_ID_LENGTH) {
            set_label(labels, "container", at, CONTAINER_ID_LENGTH);
            return;
        }
    }
    if (text_ends_with(part, ".service") || text_ends_with(part, ".scope"))
        set_label(labels, "unit", part, strlen(part));
}

string_vec labels_read(uint32_t pid)
{
    string_vec labels = {0};
    size_t size = 0;
    char *cgroups = proc_read(pid, "cgroup", NULL), *environment = proc_read(pid, "environ", &size),
         *rest = cgroups;
    for (char *part; (part = strsep(&rest, "/\n"));)
        read_cgroup_part(&labels, part);
    /* The framework's own rank wins over the scheduler's. */
    static const char *const variables[] = {"SLURM_PROCID=", "RANK="};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        for (size_t at = 0; environment && at < size; at += strlen(environment + at) + 1)
            if (text_starts_with(environment + at, variables[i]))
                set_label(&labels, "rank", environment + at + strlen(variables[i]), SIZE_MAX);
    free(environment);
    free(cgroups);
    return labels;
}
