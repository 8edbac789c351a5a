#include "fleet/courier.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "fleet/http_poster.h"

#define QUEUE_LIMIT (4 << 20)
#define TIME_TO_START (10 * SECOND)
#define TIME_TO_FINISH (2 * SECOND)
#define RESTART_INTERVAL (10 * SECOND)

struct courier {
    const char *kind;
    char *url;
    int pid, socket; /* the first is 0 if the child has died */
    uint64_t started_at;
    VEC(byte_vec) queue;
    size_t queued_bytes;
    bool is_first_under_way;
};

/* A file in memory goes through the socket at once, whatever its size. */
static bool hand_over(const struct courier *courier, const void *bytes, size_t size)
{
    int file = memfd_create("body", MFD_CLOEXEC);
    bool ok = file >= 0 && file_write_all(file, bytes, size) &&
              channel_send(courier->socket, &size, sizeof(size), file);
    file_close(file);
    return ok;
}

static void end_child(struct courier *courier)
{
    if (!courier->pid)
        return;
    kill(courier->pid, SIGKILL);
    waitpid(courier->pid, NULL, 0);
    file_close(courier->socket);
    courier->pid = 0;
    courier->is_first_under_way = false;
}

/* The URL may hold a secret, so it is no argument. */
static bool start_child(struct courier *courier)
{
    int ends[2] = {-1, -1};
    int pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
    if (!pid) {
        dup2(ends[1], STDIN_FILENO);
        execl("/proc/self/exe", "heapwarden", HTTP_POSTER_ARGUMENT, courier->kind, NULL);
        _exit(1);
    }
    if (pid < 0) {
        log_error("cannot start a process for %s: %s; raise the limits on processes and open files",
                  courier->kind, strerror(errno));
        file_close(ends[0]);
    }
    file_close(ends[1]);
    courier->pid = MAX(pid, 0);
    courier->socket = ends[0];
    courier->started_at = clock_now();
    bool is_ready = false;
    if (!courier->pid || !hand_over(courier, courier->url, strlen(courier->url)) ||
        !channel_receive(courier->socket, &is_ready, sizeof(is_ready), NULL, clock_now() + TIME_TO_START) ||
        !is_ready)
        end_child(courier);
    return courier->pid;
}

struct courier *courier_open(const char *kind, const char *url)
{
    struct courier *courier = must_alloc(sizeof(*courier));
    *courier = (struct courier){.kind = kind, .url = must_copy(url)};
    if (start_child(courier))
        return courier;
    courier_close(courier, &(struct deliveries){0});
    return NULL;
}

void courier_add(struct courier *courier, byte_vec body, struct deliveries *deliveries)
{
    if (courier->queued_bytes + body.count > QUEUE_LIMIT) {
        deliveries->dropped++;
        vec_free(&body);
        return;
    }
    courier->queued_bytes += body.count;
    vec_push(&courier->queue, body);
}

static void finish_first(struct courier *courier, bool is_sent, struct deliveries *deliveries)
{
    deliveries->sent += is_sent;
    deliveries->dropped += !is_sent;
    courier->queued_bytes -= courier->queue.items[0].count;
    vec_free(courier->queue.items);
    vec_remove_at(&courier->queue, 0);
    courier->is_first_under_way = false;
}

void courier_step(struct courier *courier, struct deliveries *deliveries)
{
    if (!courier || !courier->queue.count ||
        (!courier->pid && (clock_now() < courier->started_at + RESTART_INTERVAL || !start_child(courier))))
        return;
    bool is_sent;
    ssize_t got =
        courier->is_first_under_way ? recv(courier->socket, &is_sent, sizeof(is_sent), MSG_DONTWAIT) : 1;
    if (got > 0 && courier->is_first_under_way)
        finish_first(courier, is_sent, deliveries);
    if (got > 0 && courier->queue.count)
        got = courier->is_first_under_way =
            hand_over(courier, courier->queue.items[0].items, courier->queue.items[0].count);
    if (!got || (got < 0 && errno != EAGAIN))
        end_child(courier);
}

void courier_close(struct courier *courier, struct deliveries *deliveries)
{
    if (!courier)
        return;
    for (uint64_t end = clock_now() + TIME_TO_FINISH; courier->queue.count && clock_now() < end;
         clock_sleep(MILLISECOND))
        courier_step(courier, deliveries);
    while (courier->queue.count)
        finish_first(courier, false, deliveries);
    end_child(courier);
    vec_free(&courier->queue);
    free(courier->url);
    free(courier);
}

void courier_replace(struct courier **courier, struct courier *fresh, struct deliveries *deliveries)
{
    struct courier *old = *courier;
    if (old && fresh && old->pid && !strcmp(old->url, fresh->url)) {
        courier_close(fresh, deliveries);
        return;
    }
    if (old && fresh) {
        vec_append(&fresh->queue, &old->queue);
        fresh->queued_bytes = old->queued_bytes;
        old->queue.count = 0;
    }
    courier_close(old, deliveries);
    *courier = fresh;
}
