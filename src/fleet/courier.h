/* Posts findings to a URL. A child process does the waiting, so a slow receiver never delays the agent. */
#pragma once

#include "base/memory.h"

/* Also the option's name, and the child's argument. */
#define COURIER_OTLP "--otlp"
#define COURIER_WEBHOOK "--webhook"

struct deliveries {
    uint64_t sent, dropped;
};

struct courier;

/* Logs what is wrong with the URL. It does not connect yet. */
struct courier *courier_open(const char *kind, const char *url);
/* Takes the body. */
void courier_add(struct courier *courier, byte_vec body, struct deliveries *deliveries);
/* These accept NULL. A step never waits; closing waits a moment for the queue to empty. */
void courier_step(struct courier *courier, struct deliveries *deliveries);
void courier_close(struct courier *courier, struct deliveries *deliveries);
/* The new one gets the queue. */
void courier_replace(struct courier **courier, struct courier *fresh, struct deliveries *deliveries);
