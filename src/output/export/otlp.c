/* A request nests three deep: the resource is the process that has the finding, the scope is heapwarden, and
 * the record is the finding. Attributes are named by OpenTelemetry's semantic conventions. */
#include "output/export/otlp.h"

#include "base/text.h"
#include "output/export/protobuf.h"

/* The field numbers and values of logs.proto and common.proto, by message. */
enum request_field {
    REQUEST_RESOURCE_LOGS = 1,
};
enum resource_logs_field {
    RESOURCE_LOGS_RESOURCE = 1,
    RESOURCE_LOGS_SCOPE_LOGS = 2,
};
enum scope_logs_field {
    SCOPE_LOGS_SCOPE = 1,
    SCOPE_LOGS_RECORD = 2,
};
enum resource_field {
    RESOURCE_ATTRIBUTE = 1,
};
enum scope_field {
    SCOPE_NAME = 1,
    SCOPE_VERSION = 2,
};
enum log_record_field {
    RECORD_TIME = 1,
    RECORD_SEVERITY = 2,
    RECORD_SEVERITY_TEXT = 3,
    RECORD_BODY = 5,
    RECORD_ATTRIBUTE = 6,
    RECORD_OBSERVED_TIME = 11,
    RECORD_EVENT_NAME = 12,
};
enum severity_number {
    SEVERITY_WARN = 13,
    SEVERITY_ERROR = 17,
};
enum key_value_field {
    PAIR_KEY = 1,
    PAIR_VALUE = 2,
};
enum any_value_field {
    VALUE_STRING = 1,
    VALUE_INTEGER = 3,
};

/* A field of our JSON, and the attribute that it becomes. A list of them ends with a zeroed one. */
struct renaming {
    const char *field, *attribute;
};

static const struct renaming of_finding[] = {
    {"kind", "exception.type"},  {"message", "exception.message"},
    {"tid", "thread.id"},        {"fingerprint", "heapwarden.fingerprint"},
    {"hint", "heapwarden.hint"}, {0},
};
static const struct renaming of_origin[] = {
    {"function", "code.function.name"},
    {"file", "code.file.path"},
    {"line", "code.line.number"},
    {0},
};
static const struct renaming of_resource[] = {
    {"host", "host.name"},
    {"pid", "process.pid"},
    {"process", "process.executable.name"},
    {"container", "container.id"},
    {"pod", "k8s.pod.uid"},
    {"pod_name", "k8s.pod.name"},
    {"namespace", "k8s.namespace.name"},
    {"container_name", "k8s.container.name"},
    {"unit", "systemd.unit.name"},
    {"rank", "heapwarden.rank"},
    {0},
};

/* Not protobuf_put_text(), which would escape a stack's line ends. Texts from our JSON are valid UTF-8
 * already. */
static void put_string_value(byte_vec *out, unsigned field, const char *text)
{
    byte_vec value = {0}, bytes = {0};
    bytes_append(&bytes, text, strlen(text));
    protobuf_put_nested(&value, VALUE_STRING, &bytes);
    protobuf_put_nested(out, field, &value);
}

static void put_text_attribute(byte_vec *out, unsigned field, const char *key, const char *text)
{
    byte_vec pair = {0};
    protobuf_put_text(&pair, PAIR_KEY, key);
    put_string_value(&pair, PAIR_VALUE, text);
    protobuf_put_nested(out, field, &pair);
}

static void put_number_attribute(byte_vec *out, unsigned field, const char *key, uint64_t number)
{
    byte_vec pair = {0}, value = {0};
    protobuf_put_text(&pair, PAIR_KEY, key);
    protobuf_put_number(&value, VALUE_INTEGER, number);
    protobuf_put_nested(&pair, PAIR_VALUE, &value);
    protobuf_put_nested(out, field, &pair);
}

static void put_renamed_fields(byte_vec *out, unsigned field, json_object *object,
                               const struct renaming *names)
{
    for (; names->field; names++) {
        json_object *value = json_object_object_get(object, names->field);
        if (json_object_is_type(value, json_type_int))
            put_number_attribute(out, field, names->attribute, json_object_get_uint64(value));
        else if (value)
            put_text_attribute(out, field, names->attribute, json_object_get_string(value));
    }
}

static void put_stack(byte_vec *record, json_object *stack)
{
    char *text = NULL;
    for (size_t i = 0; stack && i < json_object_array_length(stack); i++) {
        json_object *frame = json_object_array_get_idx(stack, i);
        text_append(&text, "%s", json_field(frame, "function"));
        if (*json_field(frame, "file"))
            text_append(&text, " at %s:%s\n", json_field(frame, "file"), json_field(frame, "line"));
        else
            text_append(&text, " in %s\n", json_field(frame, "module"));
    }
    if (text)
        put_text_attribute(record, RECORD_ATTRIBUTE, "exception.stacktrace", text);
    free(text);
}

static byte_vec log_record(json_object *finding, uint64_t time)
{
    bool is_error = !strcmp(json_field(finding, "severity"), "error");
    byte_vec record = {0};
    protobuf_put_fixed64(&record, RECORD_TIME, time);
    protobuf_put_fixed64(&record, RECORD_OBSERVED_TIME, time);
    protobuf_put_number(&record, RECORD_SEVERITY, is_error ? SEVERITY_ERROR : SEVERITY_WARN);
    protobuf_put_text(&record, RECORD_SEVERITY_TEXT, is_error ? "ERROR" : "WARN");
    protobuf_put_text(&record, RECORD_EVENT_NAME, "heapwarden.finding");
    put_string_value(&record, RECORD_BODY, json_field(finding, "message"));
    put_renamed_fields(&record, RECORD_ATTRIBUTE, finding, of_finding);
    put_renamed_fields(&record, RECORD_ATTRIBUTE, json_object_object_get(finding, "origin"), of_origin);
    put_stack(&record, json_object_object_get(finding, "stack"));
    put_text_attribute(&record, RECORD_ATTRIBUTE, "heapwarden.finding", json_compact(finding));
    return record;
}

static byte_vec scope_logs_of(json_object *finding, uint64_t time)
{
    byte_vec scope_logs = {0}, scope = {0}, record = log_record(finding, time);
    protobuf_put_text(&scope, SCOPE_NAME, "heapwarden");
    protobuf_put_text(&scope, SCOPE_VERSION, HEAPWARDEN_VERSION);
    protobuf_put_nested(&scope_logs, SCOPE_LOGS_SCOPE, &scope);
    protobuf_put_nested(&scope_logs, SCOPE_LOGS_RECORD, &record);
    return scope_logs;
}

byte_vec otlp_logs_request(json_object *finding, uint64_t time)
{
    byte_vec request = {0}, resource_logs = {0}, resource = {0}, scope_logs = scope_logs_of(finding, time);
    put_text_attribute(&resource, RESOURCE_ATTRIBUTE, "service.name", "heapwarden");
    put_renamed_fields(&resource, RESOURCE_ATTRIBUTE, finding, of_resource);
    protobuf_put_nested(&resource_logs, RESOURCE_LOGS_RESOURCE, &resource);
    protobuf_put_nested(&resource_logs, RESOURCE_LOGS_SCOPE_LOGS, &scope_logs);
    protobuf_put_nested(&request, REQUEST_RESOURCE_LOGS, &resource_logs);
    return request;
}
