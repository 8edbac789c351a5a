/* CPython's frames, as BPF and userspace both read them from outside the process.
 *
 *     thread-local slot -> PyThreadState -> (_PyCFrame ->) innermost frame -> its caller's -> ...
 *                                                             |
 *                                                             +-> code object -> name, file, line table
 *
 * One native call of the interpreter's loop, _PyEval_EvalFrameDefault, can run many Python frames. The
 * outermost of those is its entry frame, which tells where they belong among the native frames. From 3.12 the
 * entry frame is a shim: it belongs to no function, and lies on the C stack.
 *
 * A version is an index into hw_python_layouts. A setting is one word that tells BPF a process's version, and
 * where its threads keep their state. */
#pragma once

#include <linux/types.h>

#define HW_PYTHON_FIRST_MINOR 9
#define HW_PYTHON_LAST_MINOR 15
#define HW_PYTHON_FIRST_FREE_THREADED_MINOR 13
/* The versions of the free-threaded builds come behind those with the GIL. */
#define HW_PYTHON_VERSIONS_WITH_GIL (HW_PYTHON_LAST_MINOR - HW_PYTHON_FIRST_MINOR + 1)
#define HW_PYTHON_VERSIONS_WITHOUT_GIL (HW_PYTHON_LAST_MINOR - HW_PYTHON_FIRST_FREE_THREADED_MINOR + 1)
#define HW_PYTHON_VERSIONS (HW_PYTHON_VERSIONS_WITH_GIL + HW_PYTHON_VERSIONS_WITHOUT_GIL)

/* The most frames that BPF takes of one stack. */
#define HW_PYTHON_FRAMES 32

/* Every field that we read lies within so many bytes of the start of a frame, of a code object, and of a str
 * or bytes object. */
#define HW_PYTHON_FRAME_SIZE 112
#define HW_PYTHON_CODE_SIZE 160
#define HW_PYTHON_HEAD_SIZE 72
/* These change no offset into a frame. They show the verifier that it is small and, for a word, aligned. */
#define HW_PYTHON_BYTE_MASK 127
#define HW_PYTHON_WORD_MASK 120

/* Where a str or bytes object has its length, in a build with the GIL. */
#define HW_PYTHON_LENGTH_AT 16
#define HW_PYTHON_LONGEST_NAME 512

/* Offsets of fields, from each version's own headers. */
struct hw_python_layout {
    /* In the thread state. */
    __u8 current_frame;
    /* In 3.11 and 3.12 that field points at a _PyCFrame, and this is the frame's offset there, plus one.
     * Otherwise it is 0. */
    __u8 in_cframe;

    /* In a frame. */
    __u8 previous, code, globals, position;
    __u8 owner;    /* from 3.12, where it marks a shim; otherwise 0 */
    __u8 is_entry; /* in 3.11; otherwise 0 */

    /* In a code object. */
    __u8 name, file, line_table;

    /* Without the GIL, every object's header is so many bytes longer. */
    __u8 longer_header;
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

/* A setting:
 *
 *     31          16 15                       8 7        0
 *     | slot / 8    | (other_slot - slot) / 8  | version |
 *
 * `slot` is where, from the thread pointer, a thread keeps the address of its state. If that word is 0,
 * `other_slot` may have it. Both may be negative. A setting of 0 means that the process has no interpreter
 * that we can read. */
#define HW_PYTHON_SLOT_SHIFT 16
#define HW_PYTHON_OTHER_SLOT_SHIFT 8
/* The setting of a process whose interpreter has not started yet. It has no slot. */
#define HW_PYTHON_PENDING 1U

static inline __u32 hw_python_setting(__u32 version, __s32 slot, __s32 other_slot)
{
    __u32 slot_field = (__u16)(slot / 8);
    __u32 other_slot_field = (__u8)((other_slot - slot) / 8);
    return slot_field << HW_PYTHON_SLOT_SHIFT | other_slot_field << HW_PYTHON_OTHER_SLOT_SHIFT | version;
}

static inline __u32 hw_python_version(__u32 setting)
{
    return setting & 0xff;
}

static inline __s64 hw_python_slot(__u32 setting)
{
    __s16 words = (__s16)(setting >> HW_PYTHON_SLOT_SHIFT);
    return (__s64)words * 8;
}

static inline __s64 hw_python_other_slot(__u32 setting)
{
    __s8 words_from_slot = (__s8)(setting >> HW_PYTHON_OTHER_SLOT_SHIFT);
    return hw_python_slot(setting) + (__s64)words_from_slot * 8;
}

/* What we keep of a frame. In a shim the first three are 0. */
struct hw_python_frame {
    /* A module's code is freed once it has run, and its address is used again. Together with the globals, the
     * address identifies the code. */
    __u64 code, globals;
    __u32 position; /* the low half of the instruction's address, or before 3.11 its index */
    __u16 is_entry;
    __u16 below; /* for BPF alone: how far the frame lies below the innermost of its run (python.bpf.h) */
};

/* A frame with this `owner` or a higher one is a shim. */
#define HW_PYTHON_FIRST_SHIM_OWNER 3
/* From 3.14 a frame's reference to its code has flags in these bits. */
#define HW_PYTHON_REFERENCE_TAGS 3ULL

static inline __attribute__((always_inline)) __u64 hw_python_word(const __u8 *frame_bytes, __u8 offset)
{
    return *(const __u64 *)&frame_bytes[offset & HW_PYTHON_WORD_MASK];
}

/* Fills in `frame` from a copy of a frame's bytes. Returns the address of its caller's frame, or 0. */
static inline __attribute__((always_inline)) __u64 hw_python_decode(const struct hw_python_layout *layout,
                                                                    const __u8 *bytes,
                                                                    struct hw_python_frame *frame)
{
    int is_shim = layout->owner && bytes[layout->owner & HW_PYTHON_BYTE_MASK] >= HW_PYTHON_FIRST_SHIM_OWNER;
    frame->code = is_shim ? 0 : hw_python_word(bytes, layout->code) & ~HW_PYTHON_REFERENCE_TAGS;
    frame->globals = is_shim ? 0 : hw_python_word(bytes, layout->globals);
    frame->position = is_shim ? 0 : *(const __u32 *)&bytes[layout->position & HW_PYTHON_WORD_MASK];
    /* Before 3.11 there is neither field, and each frame has a call of the loop to itself. */
    frame->is_entry =
        layout->owner ? is_shim : !layout->is_entry || bytes[layout->is_entry & HW_PYTHON_BYTE_MASK];
    return hw_python_word(bytes, layout->previous);
}
