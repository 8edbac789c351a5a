#include <Python.h>

/* The caption is borrowed from the tuple, so each call takes away a reference that is somebody else's. */
static PyObject *select_field(PyObject *self, PyObject *field)
{
    PyObject *caption = PyTuple_GET_ITEM(field, 1);
    Py_ssize_t width = PyObject_Length(caption);
    Py_DECREF(caption);
    return PyLong_FromSsize_t(width);
}

static PyMethodDef methods[] = {{"select_field", select_field, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "records", NULL, 0, methods};
PyMODINIT_FUNC PyInit_records(void)
{
    return PyModule_Create(&module);
}
