#include "cli/signal_relay.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/job_control.h"
#include "target/processes.h"

/* A service manager signals the processes of a cgroup one by one, so a twin may come this much later. */
#define TWIN_WAIT (100 * MILLISECOND)
/* On a busy host the sender can lose its processor between the two. While it is runnable, we wait longer. */
#define LONGEST_TWIN_WAIT SECOND
/* A profiler or a CPU limiter stops the command for shorter moments, of which the shell need not hear. */
#define LEAST_STOP (50 * MILLISECOND)
#define WAITING_POLL_MS 10
/* The kernel queues each signal from this number on. A lower one merges with one that is pending. */
#define FIRST_QUEUED_SIGNAL 32

/* A signal that we have received, and that waits for its twin. */
struct received_signal {
    struct signalfd_siginfo info;
    uint64_t sent_at;
};

typedef VEC(struct hw_sent_signal) sent_signal_vec;

struct signal_relay {
    pid_t command;
    struct signal_log log;
    int signal_fd, end_fd;
    pthread_t thread;

    /* Only the relay's thread uses the rest. Each list has its oldest entry first. */
    sent_signal_vec sent_to_us, sent_to_command; /* entries of the log that have not been matched yet */
    VEC(struct received_signal) waiting;
    int stop_signal; /* what has stopped the command, until we have stopped too; otherwise 0 */
    uint64_t stopped_at;
    pid_t stop_helper; /* of our latest stop */
    bool was_asked_to_end;
};

static void read_log(struct signal_relay *relay)
{
    struct hw_sent_signal entry;
    while (signal_log_next(&relay->log, &entry)) {
        sent_signal_vec *list = entry.is_for_command ? &relay->sent_to_command : &relay->sent_to_us;
        vec_push(list, entry);
    }
}

static void forget_before(sent_signal_vec *list, uint64_t time)
{
    size_t kept = 0;
    vec_each(entry, list)
        if (entry->time >= time)
            list->items[kept++] = *entry;
    list->count = kept;
}

static bool is_same_signal(const struct hw_sent_signal *entry, const struct signalfd_siginfo *info)
{
    return entry->number == info->ssi_signo && entry->sender == info->ssi_pid;
}

/* When a signal that we have just read was sent, which is long ago if we were stopped meanwhile. Of several
 * that have merged into one, the last counts. */
static uint64_t take_send_time(struct signal_relay *relay, const struct signalfd_siginfo *info)
{
    uint64_t sent_at = clock_now();
    for (size_t i = 0; i < relay->sent_to_us.count;) {
        if (!is_same_signal(&relay->sent_to_us.items[i], info)) {
            i++;
            continue;
        }
        sent_at = relay->sent_to_us.items[i].time;
        vec_remove_at(&relay->sent_to_us, i);
        if (info->ssi_signo >= FIRST_QUEUED_SIGNAL)
            break;
    }
    return sent_at;
}

/* Returns whether the signal has a twin, which then cannot serve as another's. */
static bool take_twin(struct signal_relay *relay, const struct received_signal *received)
{
    for (size_t i = 0; i < relay->sent_to_command.count; i++) {
        const struct hw_sent_signal *entry = &relay->sent_to_command.items[i];
        if (is_same_signal(entry, &received->info) && entry->time + LONGEST_TWIN_WAIT >= received->sent_at) {
            vec_remove_at(&relay->sent_to_command, i);
            return true;
        }
    }
    return false;
}

/* The kernel sends these for the CPU time and the files of the process that gets them. */
static bool is_about_own_resources(uint32_t number)
{
    return number == SIGXCPU || number == SIGPROF || number == SIGVTALRM || number == SIGIO;
}

static bool is_meant_for_command(const struct signal_relay *relay, const struct signalfd_siginfo *info)
{
    /* The terminal's signals come from the kernel, and so does an alarm that was set before we started. */
    if (info->ssi_code == SI_KERNEL)
        return !is_about_own_resources(info->ssi_signo);
    /* Any other positive code tells of one of our own children or files. */
    if (info->ssi_code > 0)
        return false;
    pid_t sender = (pid_t)info->ssi_pid;
    return sender != getpid() && sender != relay->command && sender != relay->stop_helper;
}

static bool is_stop_signal(uint32_t number)
{
    return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

/* In the kernel, SIGCONT discards a pending stop signal and a stop signal discards a pending SIGCONT. So it
 * must be here, or one that has waited could undo a later one that reached the command directly. */
static void discard_opposites(struct signal_relay *relay, uint32_t number)
{
    size_t kept = 0;
    vec_each(earlier, &relay->waiting) {
        bool is_cancelled_stop = number == SIGCONT && is_stop_signal(earlier->info.ssi_signo);
        bool is_cancelled_continue = is_stop_signal(number) && earlier->info.ssi_signo == SIGCONT;
        if (!is_cancelled_stop && !is_cancelled_continue)
            relay->waiting.items[kept++] = *earlier;
    }
    relay->waiting.count = kept;
}

bool signal_ends_job(int number)
{
    return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

static void receive_signals(struct signal_relay *relay)
{
    uint64_t started = clock_now();
    struct signalfd_siginfo info;
    while (read(relay->signal_fd, &info, sizeof(info)) == sizeof(info)) {
        if (!is_meant_for_command(relay, &info))
            continue;
        if (signal_ends_job((int)info.ssi_signo))
            relay->was_asked_to_end = true;
        /* The kernel logs a signal before it lets anybody read it. */
        read_log(relay);
        discard_opposites(relay, info.ssi_signo);
        struct received_signal received = {.info = info, .sent_at = take_send_time(relay, &info)};
        vec_push(&relay->waiting, received);
    }
    /* Whatever was sent before this round has been read by now, or will never be. */
    forget_before(&relay->sent_to_us, started);
}

static bool may_yet_get_twin(const struct received_signal *received)
{
    uint64_t waited = clock_now() - received->sent_at;
    if (waited < TWIN_WAIT)
        return true;
    struct process_status sender;
    return waited < LONGEST_TWIN_WAIT && process_read_status(received->info.ssi_pid, &sender) &&
           sender.is_runnable;
}

static void pass_on(pid_t command, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    if (info->ssi_code != SI_QUEUE) {
        kill(command, number);
        return;
    }
    /* Unlike sigqueue(), the system call lets the signal keep its sender as well as its value. */
    siginfo_t queued = {.si_signo = number, .si_code = SI_QUEUE};
    queued.si_pid = (pid_t)info->ssi_pid;
    queued.si_uid = info->ssi_uid;
    queued.si_value.sival_ptr = (void *)(uintptr_t)info->ssi_ptr;
    syscall(SYS_rt_sigqueueinfo, command, number, &queued);
}

/* Drops or passes on the waiting signals, in their order, up to the first that must wait longer. */
static void settle_waiting_signals(struct signal_relay *relay)
{
    while (relay->waiting.count) {
        const struct received_signal *oldest = &relay->waiting.items[0];
        /* This is asked first, so that a sender that is done has its twin in the log. */
        bool may_wait = may_yet_get_twin(oldest);
        read_log(relay);
        bool has_twin = take_twin(relay, oldest);
        if (!has_twin && may_wait)
            return;
        if (!has_twin)
            pass_on(relay->command, &oldest->info);
        uint64_t sent_at = oldest->sent_at;
        vec_remove_at(&relay->waiting, 0);
        if (!relay->waiting.count && !relay->sent_to_us.count)
            forget_before(&relay->sent_to_command, sent_at - MIN(sent_at, LONGEST_TWIN_WAIT));
    }
}

/* The command is left a zombie, so that its PID is not used again while the tracer still works with it. */
static bool has_command_ended(const struct signal_relay *relay)
{
    siginfo_t change = {0};
    int result = waitid(P_PID, (id_t)relay->command, &change, WEXITED | WNOHANG | WNOWAIT);
    return result < 0 || change.si_pid == relay->command;
}

static void follow_stops(struct signal_relay *relay)
{
    siginfo_t change = {0};
    waitid(P_PID, (id_t)relay->command, &change, WSTOPPED | WCONTINUED | WNOHANG);
    if (change.si_pid == relay->command) {
        relay->stop_signal = change.si_code == CLD_STOPPED ? change.si_status : 0;
        relay->stopped_at = clock_now();
    }
    /* A signal that is still waiting may be the SIGCONT. */
    if (!relay->stop_signal || relay->waiting.count || clock_now() < relay->stopped_at + LEAST_STOP)
        return;
    if (*relay->log.stopped_processes)
        return;
    relay->stop_helper = job_stop_with_command(relay->command, relay->stop_signal);
    relay->stop_signal = 0;
}

static void *relay_until_command_ends(void *context)
{
    struct signal_relay *relay = context;
    while (!has_command_ended(relay)) {
        /* Each change in the command's state sends us a SIGCHLD, which ends this wait too. */
        bool has_timed_work = relay->waiting.count || relay->stop_signal;
        poll(&(struct pollfd){.fd = relay->signal_fd, .events = POLLIN}, 1,
             has_timed_work ? WAITING_POLL_MS : -1);
        receive_signals(relay);
        settle_waiting_signals(relay);
        follow_stops(relay);
    }
    eventfd_write(relay->end_fd, 1);
    return NULL;
}

static void free_relay(struct signal_relay *relay)
{
    file_close(relay->signal_fd);
    file_close(relay->end_fd);
    vec_free(&relay->sent_to_us);
    vec_free(&relay->sent_to_command);
    vec_free(&relay->waiting);
    free(relay);
}

struct signal_relay *signal_relay_start(pid_t command, struct signal_log log)
{
    sigset_t all;
    sigfillset(&all);
    struct signal_relay *relay = must_alloc(sizeof(*relay));
    *relay = (struct signal_relay){.command = command,
                                   .log = log,
                                   .signal_fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK),
                                   .end_fd = eventfd(0, EFD_CLOEXEC),
                                   .stop_helper = -1};
    int error = errno;
    if (relay->signal_fd >= 0 && relay->end_fd >= 0)
        error = pthread_create(&relay->thread, NULL, relay_until_command_ends, relay);
    if (!error)
        return relay;
    log_error("cannot pass signals on to the command: %s; raise the limits on processes and open files",
              strerror(error));
    free_relay(relay);
    return NULL;
}

int signal_relay_end_fd(const struct signal_relay *relay)
{
    return relay->end_fd;
}

struct command_end signal_relay_finish(struct signal_relay *relay)
{
    pthread_join(relay->thread, NULL);
    struct command_end end = {.was_asked_to_end = relay->was_asked_to_end};
    waitpid(relay->command, &end.wait_status, 0);
    free_relay(relay);
    return end;
}
