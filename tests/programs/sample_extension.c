/* A Python extension with one bug to a function, for the tests of the pytest plugin. */
#include <Python.h>
#include <malloc.h>
#include <pthread.h>

static PyObject *correct(PyObject *self, PyObject *unused)
{
    free(malloc(100));
    Py_RETURN_NONE;
}

/* glibc lets this pass. */
static PyObject *overflow(PyObject *self, PyObject *unused)
{
    char *name = malloc(13);
    strcpy(name, "thirteen char!");
    free(name);
    Py_RETURN_NONE;
}

static PyObject *free_twice(PyObject *self, PyObject *unused)
{
    void *block = malloc(200);
    free(block);
    free(block);
    Py_RETURN_NONE;
}

static PyObject *free_twice_at_exit(PyObject *self, PyObject *unused)
{
    atexit((void (*)(void))free_twice);
    Py_RETURN_NONE;
}

static PyObject *read_null(PyObject *self, PyObject *unused)
{
    return PyLong_FromLong(*(volatile long *)8);
}

/* The interpreter takes objects of this size from its own pools, and seldom from malloc. So the block stays
 * free until reuse() asks for it, and few other frees compete for the slot of its copy. */
#define RARE_SIZE 248
/* glibc's thread cache keeps at most this many blocks of one size. */
#define THREAD_CACHE_BLOCKS 7

/* Leaves a block at the front of the thread cache, whatever the heap was like. The block below it stays
 * live and is ours, because a write is not reported once realloc has grown a block up to the freed one. */
static void put_block_into_thread_cache(void)
{
    char *block = malloc(RARE_SIZE), *previous;
    do {
        previous = block;
        block = malloc(RARE_SIZE);
    } while (block != previous + RARE_SIZE + sizeof(size_t) || malloc_usable_size(block) != RARE_SIZE);
    free(block);
}

static PyObject *write_after_free(PyObject *self, PyObject *unused)
{
    put_block_into_thread_cache();
    volatile long *block = malloc(RARE_SIZE);
    free((void *)block);
    block[3] = 0x1122334455;
    Py_RETURN_NONE;
}

/* The interpreter may have freed blocks of this size since, and the thread cache hands those out first. */
static PyObject *reuse(PyObject *self, PyObject *unused)
{
    void *blocks[THREAD_CACHE_BLOCKS];
    for (int i = 0; i < THREAD_CACHE_BLOCKS; i++)
        blocks[i] = malloc(RARE_SIZE);
    for (int i = 0; i < THREAD_CACHE_BLOCKS; i++)
        free(blocks[i]);
    Py_RETURN_NONE;
}

static PyObject *lose_blocks(PyObject *self, PyObject *unused)
{
    for (int i = 0; i < 50; i++)
        memset(malloc(300), 0, 300);
    Py_RETURN_NONE;
}

static PyObject *keep_block(PyObject *self, PyObject *unused)
{
    static void *volatile kept;
    if (!kept)
        kept = malloc(300);
    Py_RETURN_NONE;
}

static PyObject *forget_reference(PyObject *self, PyObject *unused)
{
    PySet_New(NULL);
    Py_RETURN_NONE;
}

static PyObject *lock_twice(PyObject *self, PyObject *unused)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    pthread_mutex_lock(&lock);
    Py_RETURN_NONE;
}

#define METHOD(name) {#name, name, METH_NOARGS}
static PyMethodDef methods[] = {
    METHOD(correct),    METHOD(overflow),         METHOD(free_twice), METHOD(free_twice_at_exit),
    METHOD(read_null),  METHOD(write_after_free), METHOD(reuse),      METHOD(lose_blocks),
    METHOD(keep_block), METHOD(forget_reference), METHOD(lock_twice), {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "sample_extension", NULL, -1, methods};

PyMODINIT_FUNC PyInit_sample_extension(void)
{
    return PyModule_Create(&module);
}
