/* capsules.c: DLPack's capsules. This is C because another library may let go of a tensor on any
 * thread, during an exception or after the interpreter has ended, where no Python code can run. */
#define Py_LIMITED_API 0x030a0000
#include <Python.h>
#include <scull/scull.h>

#define PLAIN "dltensor"
#define VERSIONED "dltensor_versioned"
enum { READ_ONLY = 1 };

typedef struct plain {
    scull_tensor tensor;
    PyObject *owner;
    void (*release)(struct plain *self);
} plain;

typedef struct versioned {
    uint32_t major, minor;
    PyObject *owner;
    void (*release)(struct versioned *self);
    uint64_t flags;
    scull_tensor tensor;
} versioned;

static void let_go(void *managed, PyObject *owner) {
    free(managed);
    if (!Py_IsInitialized()) return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(owner);
    PyGILState_Release(state);
}

static void release_plain(plain *self) { let_go(self, self->owner); }
static void release_versioned(versioned *self) { let_go(self, self->owner); }

/* Whoever takes a capsule renames it, and then releases the tensor. */
static void release_untaken(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, PLAIN))
        release_plain(PyCapsule_GetPointer(capsule, PLAIN));
    else if (PyCapsule_IsValid(capsule, VERSIONED))
        release_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
}

static PyObject *wrap(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *address, *owner;
    int has_version;
    if (!PyArg_ParseTuple(arguments, "OOp", &address, &owner, &has_version)) return NULL;
    const scull_tensor *tensor = PyLong_AsVoidPtr(address);
    if (!tensor) return NULL;
    void *managed = malloc(sizeof(versioned));
    if (!managed) return PyErr_NoMemory();
    if (has_version)
        *(versioned *)managed = (versioned){1, 0, owner, release_versioned, 0, *tensor};
    else
        *(plain *)managed = (plain){*tensor, owner, release_plain};
    Py_INCREF(owner);
    PyObject *capsule = PyCapsule_New(managed, has_version ? VERSIONED : PLAIN, release_untaken);
    if (!capsule) let_go(managed, owner);
    return capsule;
}

static PyObject *look(PyObject *module, PyObject *capsule) {
    (void)module;
    if (PyCapsule_IsValid(capsule, PLAIN))
        return Py_BuildValue("NO", PyLong_FromVoidPtr(PyCapsule_GetPointer(capsule, PLAIN)),
                             Py_False);
    versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    if (!managed) return NULL;
    if (managed->major != 1)
        return PyErr_Format(PyExc_BufferError, "DLPack %u is too new", managed->major);
    return Py_BuildValue("NO", PyLong_FromVoidPtr(&managed->tensor),
                         managed->flags & READ_ONLY ? Py_True : Py_False);
}

PyMODINIT_FUNC PyInit__capsules(void);
PyMODINIT_FUNC PyInit__capsules(void) {
    static PyMethodDef functions[] = {
        {"wrap", wrap, METH_VARARGS, NULL}, {"look", look, METH_O, NULL}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_capsules",
                                 .m_methods = functions};
    return PyModule_Create(&module);
}
