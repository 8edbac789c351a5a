/* The numbers are those of OpenTelemetry's logs.proto and common.proto, the names its semantic conventions'.
 */
#include "output/otlp.h"

#include "base/text.h"
#include "output/protobuf.h"

enum {
    REQUEST_RESOURCE_LOGS = 1
};
enum {
    LOGS_OWNER = 1, /* the resource, or the scope */
    LOGS_LIST
};
enum {
    RESOURCE_ATTRIBUTE = 1
};
enum {
    SCOPE_NAME = 1,
    SCOPE_VERSION
};
enum {
    RECORD_TIME = 1,
    RECORD_SEVERITY,
    RECORD_SEVERITY_TEXT,
    RECORD_BODY = 5,
    RECORD_ATTRIBUTE,
    RECORD_OBSERVED_TIME = 11,
    RECORD_EVENT_NAME
};
enum {
    SEVERITY_WARN = 13,
    SEVERITY_ERROR = 17
};
enum {
    PAIR_KEY = 1,
    PAIR_VALUE
};
enum {
    VALUE_STRING = 1,
    VALUE_INTEGER = 3
};

struct renaming {
    const char *field, *attribute;
};

/* JSON's texts are valid UTF-8 already, and a stack's must keep its line ends. */
static void put_string_value(byte_vec *out, unsigned field, const char *text)
{
    byte_vec value = {0}, bytes = {0};
    bytes_append(&bytes, text, strlen(text));
    protobuf_put_nested(&value, VALUE_STRING, &bytes);
    protobuf_put_nested(out, field, &value);
}

static void put_text(byte_vec *out, unsigned field, const char *key, const char *text)
{
    byte_vec pair = {0};
    protobuf_put_text(&pair, PAIR_KEY, key);
    put_string_value(&pair, PAIR_VALUE, text);
    protobuf_put_nested(out, field, &pair);
}

static void put_number(byte_vec *out, unsigned field, const char *key, uint64_t number)
{
    byte_vec pair = {0}, value = {0};
    protobuf_put_text(&pair, PAIR_KEY, key);
    protobuf_put_number(&value, VALUE_INTEGER, number);
    protobuf_put_nested(&pair, PAIR_VALUE, &value);
    protobuf_put_nested(out, field, &pair);
}

static void put_fields(byte_vec *out, unsigned field, json_object *object, const struct renaming *names)
{
    for (; names->field; names++) {
        json_object *value = json_object_object_get(object, names->field);
        if (json_object_is_type(value, json_type_int))
            put_number(out, field, names->attribute, json_object_get_uint64(value));
        else if (value)
            put_text(out, field, names->attribute, json_object_get_string(value));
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
        put_text(record, RECORD_ATTRIBUTE, "exception.stacktrace", text);
    free(text);
}

static byte_vec log_record(json_object *finding, uint64_t time)
{
    static const struct renaming of_finding[] = {{"kind", "exception.type"},
                                                 {"message", "exception.message"},
                                                 {"tid", "thread.id"},
                                                 {"fingerprint", "heapwarden.fingerprint"},
                                                 {"hint", "heapwarden.hint"},
                                                 {0}},
                                 of_origin[] = {{"function", "code.function.name"},
                                                {"file", "code.file.path"},
                                                {"line", "code.line.number"},
                                                {0}};
    bool is_error = !strcmp(json_field(finding, "severity"), "error");
    byte_vec record = {0};
    protobuf_put_fixed64(&record, RECORD_TIME, time);
    protobuf_put_fixed64(&record, RECORD_OBSERVED_TIME, time);
    protobuf_put_number(&record, RECORD_SEVERITY, is_error ? SEVERITY_ERROR : SEVERITY_WARN);
    protobuf_put_text(&record, RECORD_SEVERITY_TEXT, is_error ? "ERROR" : "WARN");
    protobuf_put_text(&record, RECORD_EVENT_NAME, "heapwarden.finding");
    put_string_value(&record, RECORD_BODY, json_field(finding, "message"));
    put_fields(&record, RECORD_ATTRIBUTE, finding, of_finding);
    put_fields(&record, RECORD_ATTRIBUTE, json_object_object_get(finding, "origin"), of_origin);
    put_stack(&record, json_object_object_get(finding, "stack"));
    put_text(&record, RECORD_ATTRIBUTE, "heapwarden.finding", json_compact(finding));
    return record;
}

byte_vec otlp_logs_request(json_object *finding, uint64_t time)
{
    static const struct renaming of_resource[] = {{"host", "host.name"},
                                                  {"pid", "process.pid"},
                                                  {"process", "process.executable.name"},
                                                  {"container", "container.id"},
                                                  {"pod", "k8s.pod.uid"},
                                                  {"pod_name", "k8s.pod.name"},
                                                  {"namespace", "k8s.namespace.name"},
                                                  {"container_name", "k8s.container.name"},
                                                  {"unit", "systemd.unit.name"},
                                                  {"rank", "heapwarden.rank"},
                                                  {0}};
    byte_vec request = {0}, resource_logs = {0}, scope_logs = {0}, owner = {0},
             record = log_record(finding, time);
    protobuf_put_text(&owner, SCOPE_NAME, "heapwarden");
    protobuf_put_text(&owner, SCOPE_VERSION, HEAPWARDEN_VERSION);
    protobuf_put_nested(&scope_logs, LOGS_OWNER, &owner);
    protobuf_put_nested(&scope_logs, LOGS_LIST, &record);
    put_text(&owner, RESOURCE_ATTRIBUTE, "service.name", "heapwarden");
    put_fields(&owner, RESOURCE_ATTRIBUTE, finding, of_resource);
    protobuf_put_nested(&resource_logs, LOGS_OWNER, &owner);
    protobuf_put_nested(&resource_logs, LOGS_LIST, &scope_logs);
    protobuf_put_nested(&request, REQUEST_RESOURCE_LOGS, &resource_logs);
    return request;
}
