#include "probe/short_pauses.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "target/processes.h"

#define MOVERS 2

struct mover {
    struct short_pauses *pauses;
    pthread_t thread;
    _Atomic pid_t tid;
};

struct short_pauses {
    const volatile struct hw_control *control;
    int ring_fd, stop_fd;
    struct ring_buffer *ring;
    pthread_mutex_t ring_lock;
    struct mover movers[MOVERS];
    size_t started_movers;
};

static bool is_mover(const struct short_pauses *pauses, uint32_t tid)
{
    for (size_t i = 0; i < MOVERS; i++)
        if (pauses->movers[i].tid == (pid_t)tid)
            return true;
    return false;
}

static void set_affinity_of_others(const struct short_pauses *pauses, const cpu_set_t *processors)
{
    u32_vec tids = process_thread_ids((uint32_t)getpid());
    vec_each(tid, &tids)
        if (!is_mover(pauses, *tid))
            sched_setaffinity((pid_t)*tid, sizeof(*processors), processors);
    vec_free(&tids);
}

static bool is_over(const struct short_pauses *pauses, const struct hw_short_pause *pause)
{
    if (!pauses->control->enabled || clock_now() > pause->deadline)
        return true;
    return pauses->control->resumes[pause->ticket % HW_TICKETS].ticket == pause->ticket;
}

static int avoid_processor_during_pause(void *context, void *data, size_t size)
{
    (void)size;
    const struct short_pauses *pauses = context;
    const struct hw_short_pause *pause = data;
    cpu_set_t usual;
    if (is_over(pauses, pause) || sched_getaffinity(getpid(), sizeof(usual), &usual))
        return 0;
    cpu_set_t others = usual;
    CPU_CLR(pause->processor, &others);
    /* This is repeated for the sake of a thread that was just being created. */
    while (!is_over(pauses, pause)) {
        set_affinity_of_others(pauses, &others);
        clock_sleep(MILLISECOND);
    }
    set_affinity_of_others(pauses, &usual);
    return 0;
}

static void *run_mover(void *context)
{
    struct mover *mover = context;
    struct short_pauses *pauses = mover->pauses;
    mover->tid = gettid();
    struct pollfd fds[] = {{.fd = pauses->stop_fd, .events = POLLIN},
                           {.fd = pauses->ring_fd, .events = POLLIN}};
    while (TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), -1)) > 0 && !fds[0].revents) {
        pthread_mutex_lock(&pauses->ring_lock);
        ring_buffer__consume(pauses->ring);
        pthread_mutex_unlock(&pauses->ring_lock);
    }
    return NULL;
}

static void start_mover(struct short_pauses *pauses, size_t processor)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(processor, &only);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof(only), &only);

    /* The thread inherits this mask, and so leaves all signals to the threads that expect them. */
    sigset_t all_signals, our_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &our_mask);
    struct mover *mover = &pauses->movers[pauses->started_movers];
    mover->pauses = pauses;
    if (!pthread_create(&mover->thread, &attributes, run_mover, mover))
        pauses->started_movers++;
    pthread_sigmask(SIG_SETMASK, &our_mask, NULL);
    pthread_attr_destroy(&attributes);
}

struct short_pauses *short_pauses_open(int ring_fd, const struct hw_control *control)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) < MOVERS)
        return NULL;
    struct short_pauses *pauses = must_alloc(sizeof(*pauses));
    pauses->control = control;
    pauses->ring_fd = ring_fd;
    pauses->stop_fd = eventfd(0, EFD_CLOEXEC);
    pauses->ring = ring_buffer__new(ring_fd, avoid_processor_during_pause, pauses, NULL);
    pthread_mutex_init(&pauses->ring_lock, NULL);
    if (pauses->stop_fd < 0 || !pauses->ring) {
        short_pauses_close(pauses);
        return NULL;
    }
    for (size_t processor = 0; processor < CPU_SETSIZE && pauses->started_movers < MOVERS; processor++)
        if (CPU_ISSET(processor, &allowed))
            start_mover(pauses, processor);
    return pauses;
}

void short_pauses_close(struct short_pauses *pauses)
{
    if (!pauses)
        return;
    eventfd_write(pauses->stop_fd, 1);
    for (size_t i = 0; i < pauses->started_movers; i++)
        pthread_join(pauses->movers[i].thread, NULL);
    pthread_mutex_destroy(&pauses->ring_lock);
    ring_buffer__free(pauses->ring);
    file_close(pauses->stop_fd);
    free(pauses);
}
