/* Files of lines, suppressions, patterns, names from a target, and Python's line tables. */
#include "base/text.h"
#include "binary/demangle.h"
#include "binary/line_table.h"
#include "binary/symbolizer.h"
#include "fuzz.h"
#include "output/suppressions.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    char *text = must_format("%.*s", (int)size, (const char *)bytes), *name = demangle(text);
    suppression_vec suppressions = {0};
    uint64_t number;
    for (unsigned minor = 9; minor <= 11; minor++)
        line_table_lookup(minor, bytes, size, 1, (int64_t)size);
    text_parse_duration(text, &number);
    free(text_printable(name));
    free(text_shorten_templates(name, 0));
    text_read_lines("input", text, size, suppressions_take_line, &suppressions);
    vec_each(suppression, &suppressions)
        text_matches(name, suppression->pattern);
    suppressions_free(&suppressions);
    free(name);
    free(text);
    return 0;
}
