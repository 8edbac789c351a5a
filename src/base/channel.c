#include "base/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

/* A control message that passes one descriptor. The union gives the bytes the alignment of a header. */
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
        struct iovec data = {.iov_base = (char *)bytes + done, .iov_len = size - done};
        struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
        /* The descriptor travels with the first byte. */
        if (fd >= 0 && done == 0) {
            header.msg_control = &space;
            header.msg_controllen = sizeof(space);
        }
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL));
        if (sent <= 0)
            return false;
        done += (size_t)sent;
    }
    return true;
}

/* Converts a deadline to a timeout for poll(). */
static int milliseconds_until(uint64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;
    uint64_t now = clock_now();
    return deadline > now ? (int)((deadline - now) / MILLISECOND) : 0;
}

/* We wait in poll, because a thread that waits in recvmsg is also woken each time that the other
 * side reads. */
static bool await_bytes(int socket, uint64_t deadline)
{
    struct pollfd readable = {.fd = socket, .events = POLLIN};
    int timeout = milliseconds_until(deadline);
    int ready = (int)TEMP_FAILURE_RETRY(poll(&readable, 1, timeout));
    if (ready == 0)
        errno = ETIMEDOUT;
    return ready > 0;
}

/* Takes what has arrived, without waiting, and returns what recvmsg does. */
static ssize_t receive_some(int socket, void *bytes, size_t size, int *fd)
{
    union one_descriptor space;
    struct iovec data = {.iov_base = bytes, .iov_len = size};
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = fd ? sizeof(space) : 0};
    ssize_t received = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (received > 0 && fd && CMSG_FIRSTHDR(&header))
        memcpy(fd, CMSG_DATA(&space.header), sizeof(*fd));
    return received;
}

bool channel_receive(int socket, void *bytes, size_t size, int *fd, uint64_t deadline)
{
    if (fd)
        *fd = -1;
    for (size_t done = 0; done < size;) {
        ssize_t received = receive_some(socket, (char *)bytes + done, size - done, done == 0 ? fd : NULL);
        if (received == 0) {
            errno = EPIPE;
            return false;
        }
        if (received > 0)
            done += (size_t)received;
        else if (errno != EAGAIN || !await_bytes(socket, deadline))
            return false;
    }
    return true;
}
