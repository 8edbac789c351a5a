#include "support.h"
#include "trace/processes/held_aborts.h"

enum {
    THREAD = 100,
    CALLER = 0x401000,
    OTHER_CODE = 0x402000,
    STACK = 0x7000
};

static const struct walked_frame in_libc = {.ip = 0x7f00, .roles = FRAME_LIBC};
static const struct walked_frame delivery = {.ip = 0x7f80, .roles = FRAME_LIBC | FRAME_SIGNAL};
static const struct walked_frame caller = {.ip = CALLER, .sp = STACK};
static const struct walked_frame other = {.ip = OTHER_CODE, .sp = STACK};

#define FRAMES(...)                                                                                          \
    (&(frame_vec){.items = (struct walked_frame[]){__VA_ARGS__},                                             \
                  .count = sizeof((struct walked_frame[]){__VA_ARGS__}) / sizeof(struct walked_frame)})

static bool continues_abort(uint32_t tid, const frame_vec *frames, bool is_signal)
{
    held_abort_vec held = {0};
    held_aborts_add(&held, THREAD, FRAMES(in_libc, caller), (event_vec){0});
    bool is_continued = held_aborts_find_continued(&held, tid, frames, is_signal) != NULL;
    held_aborts_free(&held);
    return is_continued;
}

TEST(an_aborts_own_signal_and_its_handler_continue_it)
{
    assert_true(continues_abort(THREAD, FRAMES(in_libc, in_libc, caller), /*is_signal=*/true));
    assert_true(continues_abort(THREAD, FRAMES(other, delivery, in_libc, caller), /*is_signal=*/false));
    /* Only the handler's own stack was copied. */
    assert_true(continues_abort(THREAD, FRAMES(other, delivery, in_libc), /*is_signal=*/true));
}

TEST(what_follows_a_survived_abort_is_a_death_of_its_own)
{
    assert_false(continues_abort(THREAD, FRAMES(in_libc, caller), /*is_signal=*/false));
    assert_false(continues_abort(THREAD, FRAMES(in_libc, other), /*is_signal=*/true));
    assert_false(continues_abort(THREAD, FRAMES(in_libc, delivery, other), /*is_signal=*/true));
    assert_false(continues_abort(THREAD + 1, FRAMES(in_libc, caller), /*is_signal=*/true));
}
