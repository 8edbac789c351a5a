/* Ends itself in the way that its argument names. "all" tries each way in a child, after a line of input. */
#include <assert.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <thread>

#define STEP __attribute__((noinline))

static volatile int rows = -3;

struct Located {
    virtual ~Located() = default;
    long line = 12;
};

/* Its std::exception is not its first base, and its text is in no member. */
struct ParseError : Located, virtual std::exception {
    const char *what() const noexcept override
    {
        static char text[32];
        snprintf(text, sizeof(text), "bad token in line %ld", line);
        return text;
    }
};

STEP static void check_rows()
{
    if (rows < 0)
        throw std::out_of_range("rows must not be negative");
}

STEP static void handle_one()
{
    try {
        throw std::logic_error("this one is handled");
    } catch (const std::exception &) {
    }
}

STEP static void uncaught()
{
    handle_one();
    check_rows();
}

STEP static void own_type()
{
    throw ParseError();
}

STEP static void literal()
{
    throw "no rows";
}

STEP static void integer()
{
    throw 7;
}

STEP static void on_thread()
{
    std::thread(check_rows).join();
}

STEP static void in_noexcept() noexcept
{
    std::string name(100, 'x');
    check_rows();
    puts(name.c_str());
}

STEP static void rethrown()
{
    std::exception_ptr kept;
    try {
        check_rows();
    } catch (...) {
        kept = std::current_exception();
    }
    std::rethrow_exception(kept);
}

STEP static void joinable()
{
    handle_one();
    std::thread worker(pause);
}

struct Shape {
    Shape()
    {
        describe();
    }
    STEP void describe()
    {
        printf("%d\n", corners());
    }
    virtual int corners() = 0;
};

struct Square : Shape {
    int corners() override
    {
        return 4;
    }
};

STEP static void pure_virtual()
{
    Square square;
}

STEP static void empty_rethrow()
{
    handle_one();
    throw;
}

STEP static void terminates()
{
    handle_one();
    std::terminate();
}

STEP static void assertion()
{
    assert(rows >= 0 && "no rows");
}

extern "C" char *__strcpy_chk(char *to, const char *from, size_t room);

STEP static void fortify()
{
    char name[4];
    puts(__strcpy_chk(name, "much too long", sizeof(name)));
}

/* It reaches the canary, and not the return address. */
STEP static void stack_check()
{
    char name[24];
    memset(name, 'x', sizeof(name) - rows);
    __asm__ volatile("" : : "r"(name) : "memory");
}

STEP static void plain()
{
    handle_one();
    abort();
}

STEP static void raises()
{
    raise(SIGABRT);
}

static void handle_on_own_stack(void (*handler)(int))
{
    static char room[1 << 16];
    stack_t stack = {.ss_sp = room, .ss_flags = 0, .ss_size = sizeof(room)};
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    sigaltstack(&stack, nullptr);
    sigaction(SIGABRT, &action, nullptr);
}

STEP static void handler_raises()
{
    handle_on_own_stack([](int number) {
        signal(number, SIG_DFL);
        raise(number);
    });
    assert(rows > 1);
}

STEP static void handler_returns()
{
    handle_on_own_stack([](int) {});
    assert(rows > 2);
}

STEP static void handler_exits()
{
    handle_on_own_stack([](int) { _exit(3); });
    assert(rows > 3);
}

/* As a test of a failing check does. It fails in the end, for a reason of its own. */
STEP static void survives()
{
    static sigjmp_buf back;
    handle_one();
    handle_on_own_stack([](int) { siglongjmp(back, 1); });
    if (!sigsetjmp(back, 1))
        assert(rows > 4);
    if (!sigsetjmp(back, 1))
        raise(SIGABRT);
    _exit(4);
}

/* As when a watchdog ends a program that prints its stack. */
STEP static void killed()
{
    handle_on_own_stack([](int number) {
        signal(number, SIG_DFL);
        raise(number);
    });
    if (fork() == 0)
        _exit(kill(getppid(), SIGABRT));
    for (;;)
        pause();
}

/* As `timeout` does, it dies of the signal that has ended its child. */
STEP static void launcher()
{
    pid_t child = fork();
    while (child == 0)
        pause();
    kill(child, SIGABRT);
    waitpid(child, nullptr, 0);
    raise(SIGABRT);
}

#define WAY(name) {#name, name}

static const struct {
    const char *name;
    void (*run)();
} ways[] = {WAY(uncaught),        WAY(own_type),      WAY(integer),   WAY(on_thread),
            WAY(in_noexcept),     WAY(rethrown),      WAY(joinable),  WAY(pure_virtual),
            WAY(empty_rethrow),   WAY(terminates),    WAY(assertion), WAY(fortify),
            WAY(stack_check),     WAY(plain),         WAY(raises),    WAY(handler_raises),
            WAY(handler_returns), WAY(handler_exits), WAY(survives),  WAY(killed),
            WAY(launcher),        WAY(literal)};

int main(int, char **argv)
{
    bool tries_all = strcmp(argv[1], "all") == 0;
    if (tries_all) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    for (const auto &way : ways) {
        if (tries_all ? fork() == 0 : strcmp(argv[1], way.name) == 0) {
            way.run();
            _exit(0);
        }
        int status;
        pid_t child = wait(&status);
        if (child > 0)
            printf("%s %d\n", way.name, child);
        fflush(stdout);
    }
}
