// bugs NAME: makes the mistake of that name. Build it with: g++ -g -w -pthread bugs.cc -o bugs
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

struct Node {
    long value;
    long spare[3];
    Node *next;
};

static void free_inside()
{
    char *line = strdup("key=value");
    free(strchr(line, '=') + 1);
}

static void copy_too_much()
{
    char *name = (char *)malloc(24), *other = (char *)malloc(24);
    strcpy(name, "a name that is far too long for it");
    free(other);
    free(name);
}

static void write_after_delete()
{
    Node *node = new Node();
    delete node;
    node->next = node;
}

static void follow_null()
{
    Node *node = new Node();
    node->next->value = 1;
}

static void free_an_array()
{
    free(new int[10]);
}

static void lose_a_list()
{
    Node *head = nullptr;
    for (int i = 0; i < 100; i++)
        head = new Node{i, {}, head};
    head = nullptr;
}

static void free_again_later()
{
    void *block = malloc(100);
    free(block);
    sleep(3);
    free(block);
}

static void detect_devices()
{
    if (!fork())
        _exit(0);
    wait(nullptr);
}

static void fork_in_call_once()
{
    static std::once_flag once;
    std::thread(pause).detach();
    std::call_once(once, detect_devices);
}

int main(int count, char **arguments)
{
    const std::map<std::string, void (*)()> mistakes = {
        {"inside", free_inside},     {"overflow", copy_too_much}, {"stale", write_after_delete},
        {"null", follow_null},       {"array", free_an_array},    {"leak", lose_a_list},
        {"later", free_again_later}, {"once", fork_in_call_once}};
    if (count != 2 || !mistakes.count(arguments[1]))
        return 2;
    mistakes.at(arguments[1])();
}
