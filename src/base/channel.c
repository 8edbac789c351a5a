#include "base/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

union one_descriptor {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool channel_send(int socket, const void *bytes, size_t size, int fd)
{
    union one_descriptor space = {
        .header = {.cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&space.header), &fd, sizeof(fd));
    for (size_t done = 0; done < size;) {
        struct iovec data = {(char *)bytes + done, size - done};
        struct msghdr header = {.msg_iov = &data,
                                .msg_iovlen = 1,
                                .msg_control = &space,
                                .msg_controllen = fd < 0 || done ? 0 : sizeof(space)};
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL));
        if (sent <= 0)
            return false;
        done += (size_t)sent;
    }
    return true;
}

/* Not in recvmsg, which would also be woken each time that the other side reads. */
static bool await_bytes(int socket, uint64_t deadline)
{
    uint64_t now = clock_now();
    int limit = deadline == NO_DEADLINE ? -1 : (int)((deadline - MIN(now, deadline)) / MILLISECOND);
    int ready = (int)TEMP_FAILURE_RETRY(poll(&(struct pollfd){socket, POLLIN, 0}, 1, limit));
    errno = ready ? errno : ETIMEDOUT;
    return ready > 0;
}

bool channel_receive(int socket, void *bytes, size_t size, int *fd, uint64_t deadline)
{
    if (fd)
        *fd = -1;
    for (size_t done = 0; done < size;) {
        union one_descriptor space;
        struct iovec data = {(char *)bytes + done, size - done};
        struct msghdr header = {.msg_iov = &data,
                                .msg_iovlen = 1,
                                .msg_control = &space,
                                .msg_controllen = fd && !done ? sizeof(space) : 0};
        errno = EPIPE;
        ssize_t got = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
        if (got < 0 && errno == EAGAIN && await_bytes(socket, deadline))
            continue;
        if (got <= 0)
            return false;
        if (fd && CMSG_FIRSTHDR(&header))
            memcpy(fd, CMSG_DATA(&space.header), sizeof(*fd));
        done += (size_t)got;
    }
    return true;
}
