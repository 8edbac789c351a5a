/* A recording's chunk, past its checksum, through the model and the detectors. */
#include "detect/dispatch.h"
#include "fuzz.h"
#include "output/json/json_report.h"
#include "recording/decoder.h"

static void take(void *analysis, const struct event *event)
{
    analysis_take(analysis, event);
}

static void render(void *catalog, struct finding *finding)
{
    json_object_put(json_finding(catalog, finding));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct catalog *catalog = catalog_new();
    struct analysis *analysis =
        analysis_new(catalog, (struct analysis_listener){.found = render, .context = catalog});
    struct decoder *decoder = decoder_new(catalog, (struct event_sink){take, analysis});
    decoder_start_segment(decoder);
    decoder_take(decoder, bytes, size);
    analysis_end_session(analysis);
    analysis_report_leaks(analysis, false);
    decoder_free(decoder);
    analysis_free(analysis);
    catalog_free(catalog);
    return 0;
}
