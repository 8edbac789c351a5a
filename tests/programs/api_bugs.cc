// Blocks released through the wrong form, and the right pairs.
#include <new>

#include "common.h"

struct Base {
    long id;
};
struct Derived : Base {
    char more[8];
};
template <class T> KEEP static T *hide(T *pointer)
{
    return pointer;
}

static void array_with_free()
{
    free(hide(new char[40]));
}
static void malloc_with_delete()
{
    operator delete(hide(malloc(40)));
}
static void array_with_delete()
{
    operator delete(hide(new char[40]));
}
static void new_with_array_delete()
{
    delete[] hide(new char);
}
static void wrong_size()
{
    delete hide<Base>(new Derived);
    _exit(0);
}
static void wrong_alignment()
{
    operator delete(hide(operator new(512, std::align_val_t{256})), std::align_val_t{128});
    _exit(0);
}
static void wrong_alignment_sized()
{
    operator delete(hide(operator new(512, std::align_val_t{256})), 512, std::align_val_t{128});
    _exit(0);
}
static void repeated()
{
    for (volatile int i = 0; i < 5; i++)
        array_with_free();
}
static void twice()
{
    long *block = hide(new long);
    delete hide(block);
    delete hide(block);
    _exit(0);
}

static void correct()
{
    for (size_t size = 0; size < 300000; size = size * 3 + 1) {
        std::align_val_t wide{128};
        operator delete(hide(operator new(size)), size);
        operator delete[](hide(operator new[](size)), size);
        operator delete(hide(operator new(size, std::nothrow)), std::nothrow);
        operator delete[](hide(operator new[](size, std::nothrow)));
        operator delete(hide(operator new(size, wide)), wide);
        operator delete(hide(operator new(size, wide)), size, wide);
        operator delete(hide(operator new(size, std::align_val_t{2})), std::align_val_t{2});
        operator delete[](hide(operator new[](size, wide, std::nothrow)), wide);
        void *block;
        CHECK(!posix_memalign(&block, 256, size + 1));
        CHECK(!realloc(block, hide(&size)[0] | 1UL << 62));
        block = realloc(block, 2 * size + 1);
#if __GLIBC_PREREQ(2, 26)
        block = reallocarray(block, 3, size + 1);
#endif
        free(block);
        free(hide(calloc(size, 2)));
        free(hide(aligned_alloc(4096, 4096)));
    }
}

int main(int, char **arguments)
{
    static const scenario scenarios[] = {SCENARIO(array_with_free),
                                         SCENARIO(malloc_with_delete),
                                         SCENARIO(array_with_delete),
                                         SCENARIO(new_with_array_delete),
                                         SCENARIO(wrong_size),
                                         SCENARIO(wrong_alignment),
                                         SCENARIO(wrong_alignment_sized),
                                         SCENARIO(repeated),
                                         SCENARIO(twice),
                                         SCENARIO(correct),
                                         {}};
    return run_scenario(scenarios, arguments[1]);
}
