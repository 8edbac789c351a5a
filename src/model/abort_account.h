/* Why a process has aborted, as put together from the events that come just before its EVENT_CRASH. */
#pragma once

#include "model/event.h"

struct openmp_copy {
    uint32_t module;
    uint32_t user; /* a text: the path of a module that is linked with it, or 0 */
};

/* Zeroed, it is empty. Texts, modules and the stack are ids in the catalog. */
struct abort_account {
    bool is_known; /* an EVENT_ABORT has come; recordings from before that type have none */
    enum abort_cause cause;
    uint16_t flags;
    uint32_t stack;
    uint32_t message;
    uint32_t exception_type;
    uint64_t exception;
    struct openmp_copy openmp_copies[2]; /* the one that has refused to start, and another */
};

static inline void abort_account_take(struct abort_account *account, const struct event *event)
{
    if (event->type == EVENT_EXCEPTION_TYPE) {
        account->exception_type = event->note.text;
    } else if (event->type == EVENT_OPENMP_COPY) {
        struct openmp_copy *copy = &account->openmp_copies[account->openmp_copies[0].module ? 1 : 0];
        *copy = (struct openmp_copy){event->openmp_copy.module, event->openmp_copy.user};
    } else {
        account->is_known = true;
        account->cause = event->abort.cause;
        account->flags = event->flags;
        account->stack = event->stack;
        account->message = event->abort.message;
        account->exception = event->abort.exception;
    }
}
