/* The programs are compiled twice: for Linux 6.1 and later, and with OLD_KERNEL for what 5.10 has. The
 * macros here hide the differences in how code must be written. Those in what it can call are in kernel/.
 *
 *     FIELD(p, a)            p->a, in a struct of the kernel's
 *     INNER_FIELD(p, a, b)   p->a->b
 *     SAVED(r->a)            a register in a struct pt_regs
 *     HANDLE(p)              passes the current thread or process to a global function,
 *     THREAD_FROM(h)         which gets the pointers back with these two; they may give NULL
 *     PROCESS_FROM(h, t)
 *     LOOP_BODY(name, T, v)  defines one round of a loop, with `index` and `struct T *v`
 *     LARGE_LOOP_BODY(...)   the same, for a round with loops of its own; it has no `index`
 *     REPEAT(name, v, n, m)  runs it n times; m is a constant that n never exceeds
 *
 * A global function is one that is __noinline and not static. The verifier goes through it once, and not
 * again at each call, which is why many functions here are global. */
#pragma once

/* What a LOOP_BODY returns. It may also return a condition, which stops the loop if it is true. */
#define LOOP_CONTINUE 0
#define LOOP_STOP 1

#if OLD_KERNEL

/* The verifier does not know the type of the task or of its registers. */
#define FIELD(pointer, field) BPF_CORE_READ(pointer, field)
#define INNER_FIELD(pointer, outer, field) BPF_CORE_READ(pointer, outer, field)
#define SAVED(place)                                                                                         \
    ({                                                                                                       \
        __u64 saved_value = 0;                                                                               \
        bpf_probe_read_kernel(&saved_value, sizeof(place), (const void *)&(place));                          \
        saved_value;                                                                                         \
    })

/* A global function can take no pointers here, so it looks the current thread and process up again. */
typedef int thread_handle, process_handle;
#define HANDLE(pointer) 0
/* The verifier wants every argument set, and the compiler would leave out one that is unused. */
#define USE(handle) ({ asm volatile("" : : "r"(handle)); })
#define THREAD_FROM(handle) (USE(handle), current_thread())
#define PROCESS_FROM(handle, thread)                                                                         \
    (USE(handle), (thread) ? bpf_map_lookup_elem(&processes, &(thread)->pid) : NULL)
#define GLOBAL_IF_POSSIBLE static __noinline

/* There is no bpf_loop(), and the verifier goes through every round of a plain loop. So the body is a global
 * function, which gets its context from current_T(). */
#define LOOP_BODY(name, type, context)                                                                       \
    static __always_inline long name##_body(__u32 index, struct type *context);                              \
    __noinline int name(__u32 index)                                                                         \
    {                                                                                                        \
        USE(index);                                                                                          \
        struct type *found = current_##type();                                                               \
        return !found || name##_body(index, found);                                                          \
    }                                                                                                        \
    static __always_inline long name##_body(__u32 index, struct type *context)
#define LARGE_LOOP_BODY LOOP_BODY
#define REPEAT(name, context, count, most)                                                                   \
    _Pragma("nounroll") for (__u64 round = 0; round < (most) && round < (count) && !name(round); round++)

#else

#define FIELD(pointer, field) ((pointer)->field)
#define INNER_FIELD(pointer, outer, field) ((pointer)->outer->field)
#define SAVED(place) (place)

typedef struct thread *thread_handle;
typedef struct hw_process *process_handle;
#define HANDLE(pointer) (pointer)
#define THREAD_FROM(handle) (handle)
#define PROCESS_FROM(handle, thread) (handle)
#define GLOBAL_IF_POSSIBLE __noinline

#define LOOP_BODY(name, type, context)                                                                       \
    static __always_inline long name##_body(__u32 index, struct type *context);                              \
    static long name(__u32 index, struct type **given)                                                       \
    {                                                                                                        \
        return name##_body(index, *given);                                                                   \
    }                                                                                                        \
    static __always_inline long name##_body(__u32 index, struct type *context)
/* The verifier goes through a callback again and again until its states repeat, and prunes fewer paths
 * meanwhile. With a large body Linux 6.18 runs into the limit of a million instructions that way. So the
 * callback only calls a global function. */
#define LARGE_LOOP_BODY(name, type, context)                                                                 \
    static __always_inline long name##_round_body(struct type *context);                                     \
    __noinline int name##_round(struct type *given)                                                          \
    {                                                                                                        \
        return !given || name##_round_body(given);                                                           \
    }                                                                                                        \
    LOOP_BODY(name, type, context)                                                                           \
    {                                                                                                        \
        return name##_round(context) ? LOOP_STOP : LOOP_CONTINUE;                                            \
    }                                                                                                        \
    static __always_inline long name##_round_body(struct type *context)
#define REPEAT(name, context, count, most) bpf_loop(count, name, &(typeof(context)){context}, 0)

#endif
