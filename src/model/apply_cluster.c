#include "model/apply_cluster.h"

#include "model/thread_details.h"

static struct located_process locate(const struct model *model, const struct process *process)
{
    return (struct located_process){model->host, process->pid, process_title(process)};
}

/* The events about a rank follow its EVENT_RANK. Returns NULL if the latest one is of another process. */
static struct job_rank *latest_rank_of(struct model *model, const struct process *process)
{
    struct cluster *cluster = &model->cluster;
    if (!cluster->ranks.count)
        return NULL;
    struct job_rank *latest = &cluster->ranks.items[cluster->ranks.count - 1];
    return latest->process.host == model->host && latest->process.pid == process->pid ? latest : NULL;
}

static void add_end(struct model *model, const struct process *process, const struct event *event)
{
    struct cluster *cluster = &model->cluster;
    if (!event->connection.key)
        return;
    bool is_rank = latest_rank_of(model, process) != NULL;
    vec_push(&cluster->ends,
             (struct connection_end){.process = locate(model, process),
                                     .other_end = event->connection.other_end,
                                     .peer = event->connection.peer,
                                     .rank_index = is_rank ? (uint32_t)cluster->ranks.count : 0});
    map_put(&cluster->end_numbers, event->connection.key)->value = cluster->ends.count;
}

void cluster_apply(struct model *model, const struct process *process, const struct event *event)
{
    if (event->type == EVENT_CONNECTION) {
        add_end(model, process, event);
    } else if (event->type == EVENT_RANK) {
        bool is_sound = event->rank.job && event->rank.id.number < event->rank.id.size &&
                        event->rank.id.size <= MAX_JOB_SIZE;
        if (is_sound)
            vec_push(&model->cluster.ranks, (struct job_rank){.process = locate(model, process),
                                                              .seen = *event,
                                                              .seen_at = model->started_at + event->time});
    } else if (latest_rank_of(model, process)) {
        latest_rank_of(model, process)->worker_pid = event->fork.child;
        latest_rank_of(model, process)->worker_stack = event->stack;
    }
}

static void keep_waits_of_thread(struct model *model, const struct process *process,
                                 const struct thread_view *thread)
{
    socket_view_vec sockets = thread_sockets(thread, &process->family_snapshot.links);
    vec_each(socket, &sockets) {
        if (strcmp(socket->protocol, "tcp") != 0 || !socket->local || !socket->peer)
            continue;
        uint64_t other_end = connection_key(catalog_text(model->catalog, socket->peer),
                                            catalog_text(model->catalog, socket->local));
        vec_push(&model->cluster.waits,
                 (struct connection_wait){locate(model, process), thread->stack, socket->peer, other_end});
    }
    vec_free(&sockets);
}

void cluster_keep_waits(struct model *model)
{
    map_each(entry, &model->processes) {
        const struct process *process = entry->pointer;
        vec_each(thread, &process->family_snapshot.threads)
            keep_waits_of_thread(model, process, thread);
    }
}
