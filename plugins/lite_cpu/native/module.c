// The Python interface. It trusts its commands, since lite_cpu records them from graphs whose shapes were checked.
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "instruction_sets.h"

#undef RECORD
#undef CONSTANTS
#define RECORD(name, ...) #name ": " #__VA_ARGS__ "\n"
#define CONSTANTS(...) "constants: " #__VA_ARGS__ "\n"
static const char DECLARATIONS[] =
#include "records.h"
    ;

static const InstructionSet *const *supported;
static Int supported_count;

// The buffers that a call holds on to.
typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Buffers;

static Py_buffer *hold(Buffers *buffers, PyObject *object, int flags) {
    if (PyObject_GetBuffer(object, &buffers->views[buffers->count], flags) < 0) return NULL;
    return &buffers->views[buffers->count++];
}

static PyObject *replay_on(Call *call, Buffers *buffers, uintptr_t *regions, PyObject *commands_object,
                           PyObject *memories, PyObject *seconds_object) {
    Py_buffer *commands = hold(buffers, commands_object, PyBUF_SIMPLE), *seconds = NULL;
    if (!commands) return NULL;
    if (seconds_object != Py_None && !(seconds = hold(buffers, seconds_object, PyBUF_WRITABLE))) return NULL;
    regions[0] = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(memories); i++) {
        Py_buffer *memory = hold(buffers, PyTuple_GetItem(memories, i), PyBUF_SIMPLE);
        if (!memory) return NULL;
        regions[i + 1] = (uintptr_t)memory->buf;
    }
    Fault fault = {0};
    call->regions = regions;
    call->fault = &fault;
    PyThreadState *state = PyEval_SaveThread();
    replay(call, commands->buf, commands->len / sizeof(Int), seconds ? seconds->buf : NULL);
    PyEval_RestoreThread(state);
    if (!fault.code)
        return Py_NewRef(Py_None);  // the macro for this, from 3.12 on, omits the reference that 3.11 needs
    return Py_BuildValue("LLLL", (long long)fault.code, (long long)fault.command, (long long)fault.value,
                         (long long)fault.limit);
}

static PyObject *replay_commands(PyObject *module, PyObject *arguments) {
    int set, threads;
    PyObject *commands, *memories, *seconds;
    if (!PyArg_ParseTuple(arguments, "iiOO!O", &set, &threads, &commands, &PyTuple_Type, &memories, &seconds))
        return NULL;
    if (set < 0 || set >= supported_count || threads < 1)
        return PyErr_Format(PyExc_ValueError, "cannot run instruction set %d on %d threads", set, threads);
    Py_ssize_t count = PyTuple_Size(memories);
    Buffers buffers = {PyMem_Malloc((count + 2) * sizeof(Py_buffer))};
    uintptr_t *regions = PyMem_Malloc((count + 1) * sizeof *regions);
    Call call = {.instruction_set = supported[set], .threads = threads};
    PyObject *result =
        buffers.views && regions ? replay_on(&call, &buffers, regions, commands, memories, seconds) : PyErr_NoMemory();
    while (buffers.count) PyBuffer_Release(&buffers.views[--buffers.count]);
    PyMem_Free(buffers.views);
    PyMem_Free(regions);
    return result;
}

static PyObject *list_instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *sets = PyList_New(supported_count);
    for (Int i = 0; sets && i < supported_count; i++) {
        const InstructionSet *set = supported[i];
        PyObject *entry = Py_BuildValue("siii", set->name, (int)set->lanes, (int)set->most_paired_columns,
                                        (int)set->most_integers_per_word());
        if (!entry || PyList_SetItem(sets, i, entry) < 0) Py_CLEAR(sets);
    }
    return sets;
}

static PyObject *free_workspaces(PyObject *module, PyObject *unused) {
    workspace_free_all();
    return Py_NewRef(Py_None);
}

// Once glibc has freed a large block, it serves blocks up to that size from its heaps, and keeps their pages.
static PyObject *trim_heap(PyObject *module, PyObject *unused) {
#ifdef __GLIBC__
    PyThreadState *state = PyEval_SaveThread();
    malloc_trim(0);
    PyEval_RestoreThread(state);
#endif
    return Py_NewRef(Py_None);
}

static PyMethodDef METHODS[] = {
    {"replay", replay_commands, METH_VARARGS, "Run a command buffer without the GIL. Returns None, or a fault."},
    {"free_workspaces", free_workspaces, METH_NOARGS, "Give every thread's workspace back to the system."},
    {"trim_heap", trim_heap, METH_NOARGS, "Give the pages of freed malloc blocks back to the system."},
    {"instruction_sets", list_instruction_sets, METH_NOARGS, "Name, lanes and packing limits of each usable set."},
    {NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "lite_cpu._native", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__native(void) {
    supported = detect_processor();
    while (supported[supported_count]) supported_count++;
    PyObject *module = PyModule_Create(&MODULE);
    if (module && PyModule_AddStringConstant(module, "DECLARATIONS", DECLARATIONS) < 0) Py_CLEAR(module);
    return module;
}
