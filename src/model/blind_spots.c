#include "model/blind_spots.h"

#include <assert.h>

#define MAX_BLIND_SPOTS 100
#define FIRST_CODE_OF_ANALYSIS BLIND_SPOT_MORE

static bool has_same(const blind_spot_vec *spots, const struct blind_spot *spot)
{
    vec_each(known, spots)
        if (known->code == spot->code && known->text == spot->text && known->module == spot->module)
            return true;
    return false;
}

void blind_spots_add(blind_spot_vec *spots, struct blind_spot spot)
{
    if (has_same(spots, &spot))
        return;
    if (spots->count < MAX_BLIND_SPOTS)
        vec_push(spots, spot);
    else if (spots->count == MAX_BLIND_SPOTS)
        vec_push(spots, (struct blind_spot){.code = BLIND_SPOT_MORE});
}

bool blind_spots_have(const blind_spot_vec *spots, enum blind_spot_code code)
{
    vec_each(spot, spots)
        if (spot->code == code)
            return true;
    return false;
}

struct blind_spot blind_spot_of_event(const struct event *event)
{
    unsigned code = (event->flags & ~EVENT_RESTATED) >> BLIND_SPOT_CODE_SHIFT;
    return (struct blind_spot){.code = code < FIRST_CODE_OF_ANALYSIS ? code : BLIND_SPOT_OTHER,
                               .is_expected = event->flags & BLIND_SPOT_EXPECTED,
                               .text = event->note.text};
}

bool blind_spot_is_from_event(const struct blind_spot *spot)
{
    return spot->code < FIRST_CODE_OF_ANALYSIS;
}

struct event blind_spot_to_event(const struct blind_spot *spot)
{
    assert(blind_spot_is_from_event(spot));
    struct event event = {
        .type = EVENT_BLIND_SPOT, .flags = spot->code << BLIND_SPOT_CODE_SHIFT, .note.text = spot->text};
    if (spot->is_expected)
        event.flags |= BLIND_SPOT_EXPECTED;
    return event;
}
