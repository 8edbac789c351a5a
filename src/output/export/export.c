#include "output/export/export.h"

const struct export_format *const export_formats[] = {
    &export_perfetto, &export_chrome,          &export_pprof, &export_folded,
    &export_jsonl,    &export_memory_snapshot, NULL};
