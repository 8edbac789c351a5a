/* Sends findings to the URL of --otlp or --webhook.
 *
 * A sender keeps a queue of request bodies, and gives one at a time to its *poster*: a child process that
 * does the HTTP and the waiting (fleet/http_poster.h). So a slow receiver never delays the agent. A poster
 * that has died is started again. */
#pragma once

#include "base/memory.h"

/* Counts of bodies. The functions here add to them. */
struct deliveries {
    uint64_t sent;
    uint64_t dropped; /* refused by the receiver, given up on, or too many for the queue */
};

struct sender;

/* `option` is HTTP_POSTER_OTLP or HTTP_POSTER_WEBHOOK. It does not connect yet. Logs what is wrong with the
 * URL, and then returns NULL. */
struct sender *sender_open(const char *option, const char *url);
/* Takes the body. */
void sender_enqueue(struct sender *sender, byte_vec body, struct deliveries *deliveries);
/* Takes the poster's answer if it has come, and gives it the next body. It never waits for the receiver.
 * Accepts NULL. */
void sender_step(struct sender *sender, struct deliveries *deliveries);
/* Waits a moment for the queue to empty, and drops what is left. Accepts NULL. */
void sender_close(struct sender *sender, struct deliveries *deliveries);
/* For a reload: `*sender` becomes one for the URL of `fresh`, with the old one's queue, and the other of the
 * two is closed. Either may be NULL. */
void sender_replace(struct sender **sender, struct sender *fresh, struct deliveries *deliveries);
