#include "cli/held_report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"

static bool open_output(struct held_output *output, const FILE *destination)
{
    if (!destination)
        return true;
    output->fd = memfd_create("report", MFD_CLOEXEC);
    return output->fd >= 0;
}

bool held_report_open(struct held_report *report, const struct report_streams *destinations)
{
    *report = (struct held_report){.text.fd = -1, .json.fd = -1, .sarif.fd = -1};
    bool is_open = open_output(&report->text, destinations->text) &&
                   open_output(&report->json, destinations->json) &&
                   open_output(&report->sarif, destinations->sarif);
    if (!is_open)
        log_error("cannot keep a run's report: %s; raise the limit on open files", strerror(errno));
    return is_open;
}

static FILE *stream_into(const struct held_output *output)
{
    if (output->fd < 0)
        return NULL;
    return fdopen(fcntl(output->fd, F_DUPFD_CLOEXEC, 0), "w");
}

struct report_streams held_report_streams(const struct held_report *report)
{
    return (struct report_streams){.text = stream_into(&report->text),
                                   .json = stream_into(&report->json),
                                   .sarif = stream_into(&report->sarif)};
}

static void release_output(struct held_output *output, FILE *destination)
{
    if (output->fd < 0)
        return;
    char bytes[BUFSIZ];
    for (ssize_t size; (size = pread(output->fd, bytes, sizeof(bytes), output->released)) > 0;) {
        fwrite(bytes, 1, (size_t)size, destination);
        output->released += size;
    }
    fflush(destination);
}

void held_report_release(struct held_report *report, const struct report_streams *destinations)
{
    release_output(&report->text, destinations->text);
    release_output(&report->json, destinations->json);
    release_output(&report->sarif, destinations->sarif);
}

void held_report_close(struct held_report *report)
{
    file_close(report->text.fd);
    file_close(report->json.fd);
    file_close(report->sarif.fd);
}
