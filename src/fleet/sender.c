#include "fleet/sender.h"

#include <assert.h>
#include <errno.h>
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

#define MAX_QUEUED_BYTES (4 << 20)
#define POSTER_START_TIMEOUT (10 * SECOND)
#define POSTER_RESTART_INTERVAL (10 * SECOND)
#define CLOSE_TIMEOUT (2 * SECOND)

struct sender {
    const char *option;
    char *url;
    int poster_pid; /* 0 while there is no poster */
    int socket;     /* to the poster */
    uint64_t poster_started_at;
    VEC(byte_vec) queue; /* oldest first */
    size_t queued_bytes;
    bool is_posting; /* the poster has the first body of the queue, and has not answered yet */
};

/* The bytes go as a file in memory, which the socket takes at once whatever its size. */
static bool send_to_poster(const struct sender *sender, const void *bytes, size_t size)
{
    int file = memfd_create("body", MFD_CLOEXEC);
    bool is_sent = file >= 0 && file_write_all(file, bytes, size) &&
                   channel_send(sender->socket, &size, sizeof(size), file);
    file_close(file);
    return is_sent;
}

/* A body that it was posting stays in the queue. */
static void stop_poster(struct sender *sender)
{
    if (!sender->poster_pid)
        return;
    kill(sender->poster_pid, SIGKILL);
    waitpid(sender->poster_pid, NULL, 0);
    file_close(sender->socket);
    sender->poster_pid = 0;
    sender->is_posting = false;
}

static bool fork_poster(struct sender *sender)
{
    int ends[2] = {-1, -1};
    bool has_socket = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
    int our_end = ends[0], poster_end = ends[1];
    int pid = has_socket ? fork() : -1;
    if (pid == 0) {
        dup2(poster_end, STDIN_FILENO);
        execl("/proc/self/exe", "heapwarden", HTTP_POSTER_ARGUMENT, sender->option, NULL);
        _exit(1);
    }
    if (pid < 0) {
        log_error("cannot start a process for %s: %s; raise the limits on processes and open files",
                  sender->option, strerror(errno));
        file_close(our_end);
        file_close(poster_end);
        return false;
    }
    close(poster_end);
    sender->poster_pid = pid;
    sender->socket = our_end;
    return true;
}

/* The URL may hold a secret, so it goes through the socket and not on the command line. */
static bool give_url_to_poster(const struct sender *sender)
{
    bool is_accepted = false;
    if (!send_to_poster(sender, sender->url, strlen(sender->url)))
        return false;
    uint64_t deadline = clock_now() + POSTER_START_TIMEOUT;
    return channel_receive(sender->socket, &is_accepted, sizeof(is_accepted), NULL, deadline) && is_accepted;
}

static bool start_poster(struct sender *sender)
{
    assert(!sender->poster_pid);
    sender->poster_started_at = clock_now();
    if (fork_poster(sender) && give_url_to_poster(sender))
        return true;
    stop_poster(sender);
    return false;
}

struct sender *sender_open(const char *option, const char *url)
{
    struct sender *sender = must_alloc(sizeof(*sender));
    *sender = (struct sender){.option = option, .url = must_copy(url)};
    if (start_poster(sender))
        return sender;
    sender_close(sender, &(struct deliveries){0});
    return NULL;
}

void sender_enqueue(struct sender *sender, byte_vec body, struct deliveries *deliveries)
{
    if (sender->queued_bytes + body.count > MAX_QUEUED_BYTES) {
        deliveries->dropped++;
        vec_free(&body);
        return;
    }
    sender->queued_bytes += body.count;
    vec_push(&sender->queue, body);
}

/* Removes the first body, and counts it. */
static void dequeue(struct sender *sender, bool is_sent, struct deliveries *deliveries)
{
    assert(sender->queue.count > 0);
    byte_vec *body = &sender->queue.items[0];
    if (is_sent)
        deliveries->sent++;
    else
        deliveries->dropped++;
    assert(sender->queued_bytes >= body->count);
    sender->queued_bytes -= body->count;
    vec_free(body);
    vec_remove_at(&sender->queue, 0);
    sender->is_posting = false;
}

/* Returns whether there is a poster now. */
static bool restart_poster_if_due(struct sender *sender)
{
    if (sender->poster_pid)
        return true;
    return clock_now() >= sender->poster_started_at + POSTER_RESTART_INTERVAL && start_poster(sender);
}

static void take_answer(struct sender *sender, struct deliveries *deliveries)
{
    bool is_sent;
    ssize_t got = recv(sender->socket, &is_sent, sizeof(is_sent), MSG_DONTWAIT);
    bool is_still_posting = got < 0 && errno == EAGAIN;
    if (got > 0)
        dequeue(sender, is_sent, deliveries);
    else if (!is_still_posting)
        stop_poster(sender);
}

static void post_first_body(struct sender *sender)
{
    const byte_vec *body = &sender->queue.items[0];
    sender->is_posting = send_to_poster(sender, body->items, body->count);
    if (!sender->is_posting)
        stop_poster(sender);
}

void sender_step(struct sender *sender, struct deliveries *deliveries)
{
    if (!sender || !sender->queue.count || !restart_poster_if_due(sender))
        return;
    if (sender->is_posting)
        take_answer(sender, deliveries);
    bool is_poster_idle = sender->poster_pid && !sender->is_posting;
    if (is_poster_idle && sender->queue.count)
        post_first_body(sender);
}

void sender_close(struct sender *sender, struct deliveries *deliveries)
{
    if (!sender)
        return;
    uint64_t deadline = clock_now() + CLOSE_TIMEOUT;
    while (sender->queue.count && clock_now() < deadline) {
        sender_step(sender, deliveries);
        clock_sleep(MILLISECOND);
    }
    while (sender->queue.count)
        dequeue(sender, /*is_sent=*/false, deliveries);
    stop_poster(sender);
    vec_free(&sender->queue);
    free(sender->url);
    free(sender);
}

static void move_queue(struct sender *to, struct sender *from)
{
    assert(to->queue.count == 0);
    vec_append(&to->queue, &from->queue);
    to->queued_bytes = from->queued_bytes;
    from->queue.count = 0;
    from->queued_bytes = 0;
}

void sender_replace(struct sender **sender, struct sender *fresh, struct deliveries *deliveries)
{
    struct sender *old = *sender;
    if (old && fresh) {
        /* Keeping the old poster means that the body which it is posting is not sent twice. */
        if (old->poster_pid && !strcmp(old->url, fresh->url)) {
            sender_close(fresh, deliveries);
            return;
        }
        move_queue(fresh, old);
    }
    sender_close(old, deliveries);
    *sender = fresh;
}
