// The Python interface. It trusts its commands, since lite_cpu records them from graphs whose shapes were checked.
#include "interrupts.h"  // first, since it includes Python.h

#include "byte_gemm.h"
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

// The arguments of `replay`, which _native.pyi describes.
typedef struct {
    PyObject *commands, *memories, *seconds, *quick_bytes, *flags;
    double seconds_left;
} Arguments;

// `addresses` has room for region 0, each memory and each flag.
static PyObject *replay_on(Call *call, Buffers *buffers, uintptr_t *addresses, const Arguments *given) {
    Py_buffer *commands = hold(buffers, given->commands, PyBUF_SIMPLE), *seconds = NULL, *quick = NULL;
    if (!commands) return NULL;
    if (given->seconds != Py_None && !(seconds = hold(buffers, given->seconds, PyBUF_WRITABLE))) return NULL;
    if (given->quick_bytes != Py_None && !(quick = hold(buffers, given->quick_bytes, PyBUF_WRITABLE))) return NULL;
    const Py_ssize_t count = PyTuple_Size(given->memories);
    Int bytes = 0;
    addresses[0] = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_buffer *memory = hold(buffers, PyTuple_GetItem(given->memories, i), PyBUF_SIMPLE);
        if (!memory) return NULL;
        addresses[i + 1] = (uintptr_t)memory->buf;
        bytes += i ? memory->len : 0;  // the arena may have grown for another call
    }
    Interrupts interrupts = {.flags = addresses + 1 + count,
                             .flag_count = given->flags ? PyTuple_Size(given->flags) : 0,
                             .seconds_left = given->seconds_left};
    for (Py_ssize_t i = 0; i < interrupts.flag_count; i++) {
        Py_buffer *flag = hold(buffers, PyTuple_GetItem(given->flags, i), PyBUF_SIMPLE);
        if (!flag) return NULL;
        addresses[1 + count + i] = (uintptr_t)flag->buf;
    }
    Fault fault = {0};
    call->regions = addresses;
    call->fault = &fault;
    Int *quick_bytes = quick ? quick->buf : NULL;
    if (!replay_interruptibly(&interrupts, quick_bytes && bytes > *quick_bytes, call, commands->buf,
                              commands->len / sizeof(Int), seconds ? seconds->buf : NULL))
        return NULL;
    if (fault.code)
        return Py_BuildValue("LLLL", (long long)fault.code, (long long)fault.command, (long long)fault.value,
                             (long long)fault.limit);
    if (quick_bytes && call->poll)
        *quick_bytes = interrupts.is_long ? min_int(*quick_bytes, bytes - 1) : max_int(*quick_bytes, 2 * bytes);
    return Py_NewRef(Py_None);  // the macro for this, from 3.12 on, omits the reference that 3.11 needs
}

static PyObject *replay_commands(PyObject *module, PyObject *arguments) {
    int set, extensions, threads;
    Arguments given = {.seconds_left = INFINITY};
    PyObject *scopes;
    if (!PyArg_ParseTuple(arguments, "iiiOO!OOO", &set, &extensions, &threads, &given.commands, &PyTuple_Type,
                          &given.memories, &given.seconds, &given.quick_bytes, &scopes))
        return NULL;
    if (scopes != Py_None && !PyArg_ParseTuple(scopes, "O!d", &PyTuple_Type, &given.flags, &given.seconds_left))
        return NULL;
    if (set < 0 || set >= supported_count || threads < 1)
        return PyErr_Format(PyExc_ValueError, "cannot run instruction set %d on %d threads", set, threads);
    Py_ssize_t count = PyTuple_Size(given.memories) + (given.flags ? PyTuple_Size(given.flags) : 0);
    Buffers buffers = {PyMem_Malloc((count + 3) * sizeof(Py_buffer))};
    uintptr_t *addresses = PyMem_Malloc((count + 1) * sizeof *addresses);
    Call call = {.instruction_set = supported[set], .extensions = extensions, .threads = threads};
    PyObject *result = buffers.views && addresses ? replay_on(&call, &buffers, addresses, &given) : PyErr_NoMemory();
    while (buffers.count) PyBuffer_Release(&buffers.views[--buffers.count]);
    PyMem_Free(buffers.views);
    PyMem_Free(addresses);
    return result;
}

static PyObject *list_instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *sets = PyList_New(supported_count);
    for (Int i = 0; sets && i < supported_count; i++) {
        const InstructionSet *set = supported[i];
        PyObject *entry =
            Py_BuildValue("siii", set->name, (int)(set->extensions & detected_extensions), (int)set->lanes,
                          (int)set->most_paired_columns);
        if (!entry || PyList_SetItem(sets, i, entry) < 0) Py_CLEAR(sets);
    }
    return sets;
}

static PyObject *list_byte_gemms(PyObject *module, PyObject *unused) {
    Int count = 0;
    while (BYTE_GEMMS[count]) count++;
    PyObject *gemms = PyList_New(count);
    for (Int i = 0; gemms && i < count; i++) {
        const ByteGemm *gemm = BYTE_GEMMS[i];
        PyObject *entry =
            Py_BuildValue("ssiiiii", gemm->name, gemm->instruction_set, (int)gemm->extensions, (int)gemm->panel_columns,
                          (int)gemm->column_granule, (int)gemm->depth_granule, (int)gemm->interleaved);
        if (!entry || PyList_SetItem(gemms, i, entry) < 0) Py_CLEAR(gemms);
    }
    return gemms;
}

static PyObject *pack_bytes(PyObject *module, PyObject *arguments) {
    int panel_columns, column_granule, interleaved;
    PyObject *source, *target, *summary;
    if (!PyArg_ParseTuple(arguments, "iiiOOO", &panel_columns, &column_granule, &interleaved, &source, &target,
                          &summary))
        return NULL;
    Py_buffer views[3], *from, *packed, *summed;
    Buffers buffers = {views};
    const bool holds_all = (from = hold(&buffers, source, PyBUF_STRIDES)) &&
                           (packed = hold(&buffers, target, PyBUF_WRITABLE)) &&
                           (summed = hold(&buffers, summary, PyBUF_WRITABLE));
    if (holds_all) {
        const ByteGemm layout = {.panel_columns = panel_columns,
                                 .column_granule = column_granule,
                                 .depth_granule = interleaved,
                                 .interleaved = interleaved};
        const ByteMatrix matrix = {from->buf, from->shape[1], from->shape[0], from->strides[1], from->strides[0]};
        pack_byte_matrix(&layout, packed->buf, &matrix);
        summarise_byte_matrix(&layout, summed->buf, packed->buf, matrix.depth, matrix.columns);
    }
    while (buffers.count) PyBuffer_Release(&views[--buffers.count]);
    return holds_all ? Py_NewRef(Py_None) : NULL;
}

static PyObject *ask_for_amx(PyObject *module, PyObject *unused) { return PyBool_FromLong(request_amx()); }

static PyObject *free_workspaces(PyObject *module, PyObject *unused) {
    workspace_free_all();
    return Py_NewRef(Py_None);
}

static PyObject *trim_the_heap(PyObject *module, PyObject *unused) {
    PyThreadState *state = PyEval_SaveThread();
    trim_heap();
    PyEval_RestoreThread(state);
    return Py_NewRef(Py_None);
}

static PyObject *list_cache_sizes(PyObject *module, PyObject *unused) {
    const CacheSizes sizes = read_cache_sizes();
    return Py_BuildValue("LL", (long long)sizes.level1, (long long)sizes.level2);
}

static PyMethodDef METHODS[] = {
    {"replay", replay_commands, METH_VARARGS, "Run a command buffer without the GIL. Returns None, or a fault."},
    {"free_workspaces", free_workspaces, METH_NOARGS, "Give every thread's workspace back to the system."},
    {"trim_heap", trim_the_heap, METH_NOARGS, "Give the pages of freed malloc blocks back to the system."},
    {"cache_sizes", list_cache_sizes, METH_NOARGS, "The bytes of a core's L1 and L2, as the system tells them."},
    {"instruction_sets", list_instruction_sets, METH_NOARGS, "Name, lanes and packing limits of each usable set."},
    {"byte_gemms", list_byte_gemms, METH_NOARGS, "Name, needs and packed layout of each byte GEMM."},
    {"pack_bytes", pack_bytes, METH_VARARGS, "Pack a matrix for a byte GEMM, and summarise it."},
    {"request_amx", ask_for_amx, METH_NOARGS, "Ask the system to let this process use AMX. Returns whether it may."},
    {NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "lite_cpu._native", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__native(void) {
    if (!interrupts_initialise()) return NULL;
    supported = detect_processor();
    while (supported[supported_count]) supported_count++;
    PyObject *module = PyModule_Create(&MODULE);
    if (module && PyModule_AddStringConstant(module, "DECLARATIONS", DECLARATIONS) < 0) Py_CLEAR(module);
    if (module && PyModule_AddStringConstant(module, "EXTENSION_NAMES", EXTENSION_NAMES) < 0) Py_CLEAR(module);
    return module;
}
