/* A recording's headers and compression. chunk.c goes past their checksums. */
#include "fuzz.h"
#include "recording/reader.h"

static void ignore(void *context, const struct event *event)
{
    (void)context, (void)event;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input_file file = input_file_of(bytes, size);
    struct reader *reader = reader_open(file.path);
    struct catalog *catalog = catalog_new();
    if (reader)
        reader_replay(reader, catalog, (struct event_sink){ignore, NULL}, NULL);
    reader_close(reader);
    catalog_free(catalog);
    close(file.fd);
    return 0;
}
