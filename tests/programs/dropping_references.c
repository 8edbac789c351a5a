/* A Python extension with the usual mistakes that take away one reference too many. */
#include <Python.h>

static PyObject *drop_item(PyObject *self, PyObject *list)
{
    Py_DECREF(PyList_GetItem(list, 0));
    Py_RETURN_NONE;
}

static PyObject *drop_value(PyObject *self, PyObject *dict)
{
    Py_DECREF(PyDict_GetItemString(dict, "key"));
    Py_RETURN_NONE;
}

static PyObject *drop_attribute(PyObject *self, PyObject *object)
{
    PyObject *value = PyObject_GetAttrString(object, "value");
    Py_DECREF(value);
    Py_DECREF(value);
    Py_RETURN_NONE;
}

/* PyList_SetItem() has taken the reference over. */
static PyObject *drop_stolen(PyObject *self, PyObject *size)
{
    PyObject *list = PyList_New(1), *item = PyBytes_FromStringAndSize(NULL, PyLong_AsSsize_t(size));
    PyList_SetItem(list, 0, item);
    Py_DECREF(item);
    return list;
}

/* The caller will drop a reference that it was never given. */
static PyObject *return_borrowed(PyObject *self, PyObject *list)
{
    return PyList_GetItem(list, 0);
}

/* This one is correct. */
static PyObject *clear_item(PyObject *self, PyObject *list)
{
    Py_INCREF(Py_None);
    PyList_SetItem(list, 0, Py_None);
    Py_RETURN_NONE;
}

static PyObject *read_null(PyObject *self, PyObject *unused)
{
    long *volatile nowhere = NULL;
    return PyLong_FromLong(*nowhere);
}

static PyMethodDef methods[] = {{"drop_item", drop_item, METH_O},
                                {"drop_value", drop_value, METH_O},
                                {"drop_attribute", drop_attribute, METH_O},
                                {"drop_stolen", drop_stolen, METH_O},
                                {"return_borrowed", return_borrowed, METH_O},
                                {"clear_item", clear_item, METH_O},
                                {"read_null", read_null, METH_O},
                                {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "dropping", NULL, 0, methods};

PyMODINIT_FUNC PyInit_dropping(void)
{
    return PyModule_Create(&module);
}
