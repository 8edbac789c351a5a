#include "probe/cleanup_helper.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "probe/cleanup_service.h"

#define ANSWER_TIMEOUT_MS 10000
/* The helper has our limit on open files, and needs this many of them for itself. */
#define HELPERS_OWN_DESCRIPTORS 16

bool cleanup_helper_start(struct cleanup_helper *cleanup_helper, int tracefs)
{
    int ends[2];
    *cleanup_helper = (struct cleanup_helper){.pid = -1, .socket = -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    cleanup_helper->socket = ends[0];
    cleanup_helper->pid = fork();
    if (cleanup_helper->pid == 0)
        cleanup_serve(ends[1], tracefs);
    file_close(ends[1]);
    return cleanup_helper->pid > 0;
}

static bool send_request(const struct cleanup_helper *cleanup_helper, const char *group,
                         struct cleanup_request request, const int *fds, size_t count)
{
    assert(count <= MAX_FDS_IN_REQUEST);
    snprintf(request.group, sizeof(request.group), "%s", group);
    struct iovec data = {&request, sizeof(request)};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    size_t size = count * sizeof(int);
    union descriptor_space space = {
        .header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    if (count) {
        memcpy(CMSG_DATA(&space.header), fds, size);
        header.msg_control = &space;
        header.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(cleanup_helper->socket, &header, MSG_NOSIGNAL) > 0;
}

void cleanup_helper_add_group(const struct cleanup_helper *cleanup_helper, const char *group)
{
    send_request(cleanup_helper, group, (struct cleanup_request){.operation = CLEANUP_ADD_GROUP}, NULL, 0);
}

bool cleanup_helper_keep(struct cleanup_helper *cleanup_helper, const char *group, enum kept_descriptor kind,
                         const int *fds, size_t count)
{
    if (cleanup_helper->held + count + HELPERS_OWN_DESCRIPTORS > descriptor_limit()) {
        /* This counts as a shortage of our own, so that the user is told to raise the limit. */
        errno = EMFILE;
        descriptor_checked(-1);
        return false;
    }
    struct cleanup_request request = {.operation = CLEANUP_KEEP, .kind = kind};
    for (size_t sent = 0; sent < count;) {
        size_t part = MIN(count - sent, MAX_FDS_IN_REQUEST);
        if (!send_request(cleanup_helper, group, request, fds + sent, part))
            return false;
        sent += part;
        cleanup_helper->held += part;
    }
    return true;
}

/* Answers to earlier requests, for which we had given up waiting, may come first. */
static void wait_for_answer(const struct cleanup_helper *cleanup_helper, uint32_t number)
{
    struct pollfd readable = {.fd = cleanup_helper->socket, .events = POLLIN};
    uint32_t answered = 0;
    while (answered != number) {
        if (poll(&readable, 1, ANSWER_TIMEOUT_MS) <= 0)
            return;
        if (recv(cleanup_helper->socket, &answered, sizeof(answered), 0) <= 0)
            return;
    }
}

void cleanup_helper_close_coverage(struct cleanup_helper *cleanup_helper, const char *group, size_t count)
{
    if (!count)
        return;
    cleanup_helper->last_request++;
    struct cleanup_request request = {.operation = CLEANUP_CLOSE_COVERAGE,
                                      .count = (uint32_t)count,
                                      .number = cleanup_helper->last_request};
    if (!send_request(cleanup_helper, group, request, NULL, 0))
        return;
    cleanup_helper->held -= MIN(count, cleanup_helper->held);
    wait_for_answer(cleanup_helper, request.number);
}

void cleanup_helper_remove_group(struct cleanup_helper *cleanup_helper, const char *group, size_t links)
{
    cleanup_helper->held -= MIN(links, cleanup_helper->held);
    send_request(cleanup_helper, group, (struct cleanup_request){.operation = CLEANUP_REMOVE_GROUP}, NULL, 0);
}

void cleanup_helper_disconnect(struct cleanup_helper *cleanup_helper)
{
    file_close(cleanup_helper->socket);
    cleanup_helper->socket = -1;
}
