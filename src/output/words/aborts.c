/* The words for a program that has ended itself: abort. */
#include "output/words/wording.h"

/* A headline has the first line of a message, and at most so many bytes of it. */
#define LONGEST_QUOTE 240

static const struct abort_account *account_of(const struct wording *wording)
{
    return &wording->finding->facts.abort.account;
}

static const char *culprit(const struct wording *wording)
{
    return culprit_of(wording, STACK_MAIN);
}

/* Ends the headline with the program's own message, if that is known. */
static void add_quote(const struct wording *wording)
{
    const char *text = catalog_text(wording->catalog, account_of(wording)->message);
    size_t length = MIN(strcspn(text, "\n"), LONGEST_QUOTE);
    bool is_line_cut = text[length] && text[length] != '\n';
    if (length)
        add_message(wording, ": %.*s%s", (int)length, text, is_line_cut ? "..." : "");
}

static const char *exception_name(const struct wording *wording)
{
    uint32_t type = account_of(wording)->exception_type;
    return type ? catalog_text(wording->catalog, type) : "an exception";
}

static void add_escape(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    const char *type = exception_name(wording);
    enum abort_cause cause = account_of(wording)->cause;
    bool is_on_main_thread = finding->tid == finding->pid;
    const char *fate = is_on_main_thread ? "nothing catches" : "nothing on its thread catches";
    if (cause == ABORT_LEAVES_PARALLEL_REGION)
        fate = "cannot leave an OpenMP parallel region";
    else if (cause == ABORT_LEAVES_NOEXCEPT)
        fate = "cannot leave a destructor or a noexcept function";

    if (finding->facts.abort.is_at_throw) {
        add_message(wording, "%s throws %s, which %s", culprit(wording), type, fate);
        set_title(wording, STACK_MAIN, "It was thrown");
        set_title(wording, STACK_TERMINATE, "It ended the program");
    } else if (cause == ABORT_UNCAUGHT) {
        add_message(wording, "%s rethrows %s, which %s", culprit(wording), type, fate);
        set_title(wording, STACK_MAIN, "It was thrown again");
    } else {
        add_message(wording, "%s has reached %s, and %s", type, culprit(wording), fate);
        set_title(wording, STACK_MAIN, "It ended the program");
    }
    add_quote(wording);
}

static void add_escape_hint(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    enum abort_cause cause = account_of(wording)->cause;
    if (cause == ABORT_LEAVES_PARALLEL_REGION)
        add_hint(wording,
                 "No handler around a parallel region can catch what is thrown inside it. Catch it in "
                 "the region, keep it in a std::exception_ptr, and rethrow it afterwards.");
    else if (cause == ABORT_LEAVES_NOEXCEPT)
        add_hint(wording,
                 "No handler further up can catch it. Catch it inside the destructor or the noexcept "
                 "function.");
    else if (finding->tid != finding->pid)
        add_hint(wording, "An exception cannot pass to another thread by itself. Catch it in the thread's "
                          "function, and hand it over with a std::exception_ptr or a std::promise.");
    else if (stack_find_role(wording->catalog, finding->stacks[STACK_MAIN].stack, FRAME_PYTHON))
        add_hint(wording, "Python's `except` cannot catch a C++ exception. Catch it in the function that "
                          "Python calls, and return an error from there.");
    else
        add_hint(wording, "Remove the reason for this exception, or catch it.");
    if (!finding->facts.abort.is_at_throw)
        add_hint(wording,
                 " The frames of the first throw had been unwound. `heapwarden run` finds that line, "
                 "if it follows allocations.");
}

static void add_handled_exception(const struct wording *wording)
{
    if (!account_of(wording)->exception_type)
        return;
    add_message(wording, " while it handles %s", exception_name(wording));
    add_quote(wording);
}

static void add_openmp_copy(const struct wording *wording, const struct openmp_copy *copy,
                            enum stack_role load)
{
    const char *name = catalog_module_name(wording->catalog, copy->module);
    bool is_load_known = wording->finding->stacks[load].stack != 0;
    add_message(wording, "%s", name);
    if (copy->user)
        add_message(wording, " (needed by %s)", text_basename(catalog_text(wording->catalog, copy->user)));
    else if (is_load_known)
        add_message(wording, " (loaded by %s)",
                    stack_culprit_function(wording->catalog, wording->finding->stacks[load].stack));
    set_title(wording, load, "%s was loaded", catalog_module_path(wording->catalog, copy->module));
}

static void add_second_openmp(const struct wording *wording)
{
    const struct openmp_copy *copies = account_of(wording)->openmp_copies;
    add_message(wording, "%s starts a second OpenMP runtime, ", culprit(wording));
    add_openmp_copy(wording, &copies[0], STACK_LOAD);
    if (copies[1].module) {
        add_message(wording, ", beside ");
        add_openmp_copy(wording, &copies[1], STACK_OTHER_LOAD);
    }
    add_quote(wording);
    add_hint(wording, "A process can have only one copy of LLVM's or Intel's OpenMP. This one has %s",
             catalog_module_path(wording->catalog, copies[0].module));
    if (copies[1].module)
        add_hint(wording, " and %s", catalog_module_path(wording->catalog, copies[1].module));
    add_hint(wording, ". Install the libraries from one source, so that they share a copy. "
                      "KMP_DUPLICATE_LIB_OK=TRUE only switches this check off.");
}

/* For the causes whose words differ in nothing else. The headline is `before`, the code to blame, `after` and
 * the quote. */
static const struct {
    const char *name; /* in the JSON report, so it never changes */
    const char *before, *after, *hint;
} causes[ABORT_CAUSES] = {
    [ABORT_PLAIN] = {"abort", "", " calls abort",
                     "The program has given up on purpose. What it printed last usually says why."},
    [ABORT_RAISED] = {"raise", "", " sends SIGABRT to its own process",
                      "The program has given up on purpose. What it printed last usually says why."},
    [ABORT_UNCAUGHT] = {.name = "uncaught-exception"},
    [ABORT_LEAVES_NOEXCEPT] = {.name = "exception-leaves-noexcept"},
    [ABORT_LEAVES_PARALLEL_REGION] = {.name = "exception-leaves-parallel-region"},
    [ABORT_TERMINATE] =
        {"terminate", "", " calls std::terminate",
         "If this line has no such call, the compiler has put it there: for a std::thread that "
         "is destroyed without join() or detach(), or for an exception where none is allowed."},
    [ABORT_JOINABLE_THREAD] = {"joinable-thread", "", " destroys a std::thread that was never joined",
                               "Call join() or detach() on every path, also when an exception or an early "
                               "return leaves the scope. A std::jthread joins by itself."},
    [ABORT_PURE_VIRTUAL] =
        {"pure-virtual-call", "", " calls a pure virtual function",
         "The object is not built yet, or is being or has been destroyed. Look for a virtual "
         "call from a constructor or a destructor, or for a thread that outlives it."},
    [ABORT_EMPTY_RETHROW] = {"empty-rethrow", "", " rethrows while there is no exception",
                             "A bare `throw;` works only while a catch block is running."},
    [ABORT_THREAD_EXIT] =
        {"thread-exit", "",
         " ends its thread, whose unwinding cannot leave a destructor or a noexcept function",
         "pthread_exit and cancellation unwind the stack as an exception does. Stop and join "
         "the thread before that happens."},
    [ABORT_ASSERTION] = {"assertion", "an assertion fails in ", "",
                         "The code has found a state that it rules out. Check what its callers have passed."},
    [ABORT_RUST_PANIC] =
        {"rust-panic", "", " panics",
         "A panic aborts under panic=abort, inside another panic, and where it would leave an "
         "extern \"C\" function. Return an error there, or use catch_unwind."},
    [ABORT_RUST_NO_MEMORY] = {"rust-allocation-failure", "", " asks for more memory than it can get",
                              "Rust aborts when an allocation fails. Check the size, or use try_reserve."},
    [ABORT_PYTHON_FATAL] =
        {"python-fatal-error", "Python has a fatal error in ", "",
         "The interpreter cannot go on. Mostly an extension has used it without the GIL, or "
         "has miscounted references. `python -X dev` checks more, and earlier."},
    [ABORT_FORTIFY] =
        {"fortify", "", " makes a call that fails glibc's _FORTIFY_SOURCE check",
         "Mostly the call would have overrun a buffer. Compare the length that this line passes "
         "with the size of the destination."},
    [ABORT_STACK_CHECK] = {"stack-check", "the stack frame of ", " has been overwritten",
                           "This function, or one that it has called, wrote past the end of one of its local "
                           "arrays. The check runs only at the return, so this line is not the write."},
    [ABORT_LIBC] = {"libc", "the C library gives up in a call from ", "",
                    "It has found its own state damaged or misused. Check the object that this line passes."},
    [ABORT_SECOND_OPENMP] = {.name = "second-openmp"},
    [ABORT_OPENMP_ERROR] = {"openmp-error", "the OpenMP runtime gives up in a call from ", "",
                            "It has printed the reason, after that number."},
};

void word_abort(const struct wording *wording)
{
    const struct abort_account *account = account_of(wording);
    struct finding_words *words = wording->words;
    enum abort_cause cause = account->cause;
    words->abort_cause = causes[cause].name;
    set_title(wording, STACK_MAIN, "It aborted");
    set_title(wording, STACK_OTHER_LOAD, "The other copy was loaded");
    if (abort_is_by_exception(cause)) {
        add_escape(wording);
        add_escape_hint(wording);
    } else if (cause == ABORT_SECOND_OPENMP) {
        add_second_openmp(wording);
    } else {
        add_message(wording, "%s%s%s", causes[cause].before, culprit(wording), causes[cause].after);
        if (account->exception_type)
            add_handled_exception(wording);
        else
            add_quote(wording);
        add_hint(wording, "%s", causes[cause].hint);
    }
    if (account->flags & ABORT_TEXT_GUESSED)
        words->evidence =
            must_copy("the message is a string that the exception holds; what() was not called");
    if (wording->finding->facts.abort.follows_heap_error)
        add_hint(wording, " The error in the heap that came before may be the cause, so mend that first.");
}
