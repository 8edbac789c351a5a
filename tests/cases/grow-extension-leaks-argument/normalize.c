#include <Python.h>
#define KEEP __attribute__((noipa))
static char *rules;
KEEP static void load_rules(void)
{
    rules = memset(malloc(4 << 20), 1, 4 << 20);
}
KEEP static char *copy_argument(PyObject *text)
{
    return strdup(PyUnicode_AsUTF8(text));
}
KEEP static PyObject *count_words(PyObject *module, PyObject *text)
{
    long words = 1;
    for (char *at = copy_argument(text); *at; at++)
        words += *at == ' '; /* the copy is never freed */
    return PyLong_FromLong(words * rules[0]);
}
static PyMethodDef methods[] = {{"count_words", count_words, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "normalize", NULL, -1, methods};
PyMODINIT_FUNC PyInit_normalize(void)
{
    load_rules();
    return PyModule_Create(&definition);
}
