/* The agent's config file. */
#include "cli/options.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const struct command watch = {.name = "watch", .id = COMMAND_WATCH};
    struct input_file file = input_file_of(bytes, size);
    struct options options;
    if (options_parse(&options, &watch, (char *[]){"--config", file.path, NULL}) &&
        !(options.budget >= 0 && options.budget <= 1 && options.escalations >= 0 && options.hang_timeout))
        abort();
    options_free(&options);
    close(file.fd);
    return 0;
}
