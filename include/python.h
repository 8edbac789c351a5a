/* CPython's frames, as BPF and userspace both read them from outside. */
#pragma once

#include <linux/types.h>

#define HW_PYTHON_FIRST_MINOR 9
#define HW_PYTHON_LAST_MINOR 15
/* A version is an index into the layouts. The free-threaded builds, from 3.13, come behind the others. */
#define HW_PYTHON_FIRST_FREE_THREADED_MINOR 13
#define HW_PYTHON_VERSIONS_WITH_GIL (HW_PYTHON_LAST_MINOR - HW_PYTHON_FIRST_MINOR + 1)
#define HW_PYTHON_VERSIONS                                                                                   \
    (HW_PYTHON_VERSIONS_WITH_GIL + HW_PYTHON_LAST_MINOR - HW_PYTHON_FIRST_FREE_THREADED_MINOR + 1)
#define HW_PYTHON_FRAMES 32
/* Every field that we read from a frame lies within this. */
#define HW_PYTHON_FRAME_SIZE 112
#define HW_PYTHON_WORD_MASK 120 /* shows that to the verifier */
/* The same for a code object, and for the head of a string or of bytes. */
#define HW_PYTHON_CODE_SIZE 160
#define HW_PYTHON_HEAD_SIZE 72
#define HW_PYTHON_LENGTH_AT 16
#define HW_PYTHON_LONGEST_NAME 512

/* Offsets, from each version's own headers. */
struct hw_python_layout {
    __u8 current_frame; /* in the thread state */
    __u8 in_cframe;     /* 3.11 and 3.12: that is a _PyCFrame, and the frame is at this offset less one */
    __u8 previous, code, globals, position, owner, is_entry;
    __u8 name, file, line_table; /* in a code object */
    __u8 longer_header;          /* what every object's header has more without the GIL */
};

static const struct hw_python_layout hw_python_layouts[HW_PYTHON_VERSIONS] = {
    {24, 0, 24, 32, 48, 104, 0, 0, 112, 104, 120, 0}, /* 3.9 */
    {24, 0, 24, 32, 48, 96, 0, 0, 112, 104, 120, 0},  /* 3.10 */
    {56, 9, 48, 32, 8, 56, 0, 68, 128, 112, 136, 0},  /* 3.11 */
    {56, 1, 8, 0, 24, 56, 70, 0, 128, 112, 136, 0},   /* 3.12 */
    {72, 0, 8, 0, 24, 56, 70, 0, 128, 112, 136, 0},   /* 3.13 */
    {72, 0, 8, 0, 24, 56, 74, 0, 128, 112, 136, 0},   /* 3.14 */
    {72, 0, 8, 0, 24, 56, 74, 0, 128, 112, 136, 0},   /* 3.15 */
    {72, 0, 8, 0, 24, 56, 70, 0, 144, 128, 152, 16},  /* 3.13t */
    {72, 0, 8, 0, 24, 56, 78, 0, 144, 128, 152, 16},  /* 3.14t */
    {72, 0, 8, 0, 24, 56, 78, 0, 144, 128, 152, 16},  /* 3.15t */
};

/* A process's interpreter, in one word. 0: it has none, or none that we can read. */
#define HW_PYTHON_PENDING 1U /* it has not started yet */

/* `slot` is where, from the thread pointer, a thread keeps its state. If that is empty, `other_slot` may have
 * it. */
static inline __u32 hw_python_setting(__u32 version, __s32 slot, __s32 other_slot)
{
    return (__u32)(slot / 8) << 16 | ((__u32)((other_slot - slot) / 8) & 0xff) << 8 | version;
}

static inline __s64 hw_python_slot(__u32 setting)
{
    return (__s64)(__s16)(setting >> 16) * 8;
}

static inline __s64 hw_python_other_slot(__u32 setting)
{
    return hw_python_slot(setting) + (__s64)(__s8)(setting >> 8) * 8;
}

struct hw_python_frame {
    /* A module's code is freed once it has run, and the address comes back. With the globals it is unique. */
    __u64 code, globals;
    __u32 position; /* the low half of the instruction's address, or before 3.11 its index */
    __u16 is_entry; /* the outermost frame of one call of the interpreter's loop */
    __u16 below;    /* BPF's: how far it lies below the innermost of its run */
};

/* From 3.12, each call of the loop starts with a frame that belongs to no function: it gets code 0.
 * Returns the address of the caller's frame. */
static inline __attribute__((always_inline)) __u64 hw_python_decode(const struct hw_python_layout *layout,
                                                                    const __u8 *bytes,
                                                                    struct hw_python_frame *frame)
{
    enum {
        FIELD_MASK = 127,
        FIRST_OWNER_WITHOUT_CODE = 3,
        REFERENCE_TAG = 3
    };
    int is_shim = layout->owner && bytes[layout->owner & FIELD_MASK] >= FIRST_OWNER_WITHOUT_CODE;
    frame->code =
        is_shim ? 0 : *(const __u64 *)&bytes[layout->code & HW_PYTHON_WORD_MASK] & ~(__u64)REFERENCE_TAG;
    frame->globals = is_shim ? 0 : *(const __u64 *)&bytes[layout->globals & HW_PYTHON_WORD_MASK];
    frame->position = is_shim ? 0 : *(const __u32 *)&bytes[layout->position & HW_PYTHON_WORD_MASK];
    frame->is_entry = layout->owner ? is_shim : !layout->is_entry || bytes[layout->is_entry & FIELD_MASK];
    return *(const __u64 *)&bytes[layout->previous & HW_PYTHON_WORD_MASK];
}
