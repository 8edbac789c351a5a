#include "trace/hangs/rank_trees.h"

#include "base/map.h"
#include "target/processes.h"

struct member {
    uint32_t pid;
    struct process_status status;
    struct job_membership membership;
    size_t tree_number; /* an index in the trees, plus one */
};

typedef VEC(struct member) member_vec;

/* A parent has started no later than its child, and most often has the lower pid. */
static int oldest_first(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    if (a->status.start_time != b->status.start_time)
        return COMPARE(a->status.start_time, b->status.start_time);
    return COMPARE(a->pid, b->pid);
}

static member_vec list_members(const u32_vec *pids)
{
    member_vec members = {0};
    vec_each(pid, pids) {
        struct member member = {.pid = *pid, .membership = job_membership_read(*pid)};
        if (member.membership.job && process_read_status(*pid, &member.status))
            vec_push(&members, member);
    }
    vec_sort(&members, oldest_first);
    return members;
}

/* Only an exec changes the environment that /proc shows. So a process that has made none has its rank from
 * its parent, and if its present parent has another, the one that forked it has ended. */
static bool is_orphan(const struct member *member)
{
    struct job_membership of_parent = job_membership_read(member->status.parent);
    return member->status.is_forked && !is_same_rank(&member->membership, &of_parent);
}

rank_tree_vec rank_trees_find(const u32_vec *pids)
{
    member_vec members = list_members(pids);
    rank_tree_vec trees = {0};
    struct map by_pid = {0}, launchers = {0};
    vec_each(member, &members) {
        const struct member *parent =
            member->status.parent ? map_get_pointer(&by_pid, member->status.parent) : NULL;
        map_put(&by_pid, member->pid)->pointer = member;
        if (parent && is_same_rank(&parent->membership, &member->membership)) {
            member->tree_number = parent->tree_number;
        } else {
            if (parent && member->membership.launcher < parent->membership.launcher)
                map_put(&launchers, parent->tree_number)->value = true;
            vec_push(&trees, (struct rank_tree){member->membership, .is_orphan = is_orphan(member)});
            member->tree_number = trees.count;
        }
        vec_push(&trees.items[member->tree_number - 1].pids, member->pid);
    }

    rank_tree_vec ranks = {0};
    for (size_t i = 0; i < trees.count; i++) {
        if (map_get(&launchers, i + 1))
            vec_free(&trees.items[i].pids);
        else
            vec_push(&ranks, trees.items[i]);
    }
    vec_free(&trees);
    map_free(&by_pid);
    map_free(&launchers);
    vec_free(&members);
    return ranks;
}
