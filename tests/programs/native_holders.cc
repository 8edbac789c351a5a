// Keeps memory in each kind of native variable. The sizes, in MB, are what the tests expect.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <memory>
#include <string>
#include <thread>
#include <unistd.h>
#include <unordered_map>
#include <vector>

constexpr size_t MB = 1000 * 1000;

namespace shop
{
std::unordered_map<int, std::shared_ptr<std::string>> orders; // 24
}
char *slots[4000];                      // 20
thread_local std::vector<char> scratch; // 8
char *untouched;

static char *filled(size_t size)
{
    return static_cast<char *>(memset(malloc(size), 1, size));
}

extern "C" __attribute__((noinline)) void serve(int done)
{
    std::list<std::vector<char>> pending; // 16
    for (int i = 0; i < 160; i++)
        pending.emplace_back(MB / 10, 1);
    write(done, "", 1);
    pause();
}

int main()
{
    int ends[2];
    char byte;
    pipe(ends);
    std::thread(serve, ends[1]).detach();
    read(ends[0], &byte, 1);
    for (int i = 0; i < 6000; i++)
        shop::orders[i] = std::make_shared<std::string>(3900, 'x');
    for (char *&slot : slots)
        slot = filled(5000);
    for (int i = 0; i < 1200; i++) // 12, lost
        filled(10000);
    scratch.assign(8 * MB, 1);
    untouched = static_cast<char *>(malloc(100 * MB));
    puts("ready");
    fflush(stdout);
    getchar();
    _exit(0);
}
