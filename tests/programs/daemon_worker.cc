// Native code for a daemon thread of Python's. It gives the GIL up, and takes it back in a destructor, as
// pybind11's gil_scoped_release does.
#include <unistd.h>

extern "C" {
void *PyEval_SaveThread();
void PyEval_RestoreThread(void *state);
}

struct WithoutGil {
    void *state = PyEval_SaveThread();
    ~WithoutGil()
    {
        PyEval_RestoreThread(state);
    }
};

static void take_turn(int started, int go)
{
    char byte = 0;
    if (write(started, &byte, 1) != 1 || read(go, &byte, 1) != 1)
        _exit(99);
}

extern "C" void encode(int started, int go, const int *volatile table)
{
    WithoutGil unlocked;
    take_turn(started, go);
    if (*table)
        _exit(98);
}
