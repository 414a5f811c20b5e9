/* Opens an engine from Python's description of the run, and closes it. */

#include "core.h"

#define ATTRIBUTE(object, name) PyObject_GetAttrString(object, #name)

static int read_sm(PyObject *costs, Sm *sm) {
    if (!(sm->multiply = ATTRIBUTE(costs, multiply)) || !(sm->load = ATTRIBUTE(costs, load))) return -1;
    if (!(sm->issue = ATTRIBUTE(costs, issue))) return -1;
    PyObject *gpu = ATTRIBUTE(costs, gpu);
    bool failed = !gpu;
#define READ(name) failed = failed || take_double(ATTRIBUTE(gpu, name), &sm->name) < 0;
    SM_FIGURES(READ)
#undef READ
    Py_XDECREF(gpu);
    return -failed;
}

static int read_grid(PyObject *source, Grid *grid) {
#define READ(name) if (!(grid->name = ATTRIBUTE(source, name))) return -1;
    GRID_HOOKS(READ)
#undef READ
    TRY(take_double(ATTRIBUTE(source, mma_elements), &grid->mma_elements));
    TRY(take_double(ATTRIBUTE(source, roles_per_sm), &grid->roles_per_sm));
    TRY(take_double(ATTRIBUTE(source, step_bytes), &grid->step_bytes));
    TAKE_BOOL(ATTRIBUTE(source, accumulates), grid->accumulates);
    TAKE_BOOL(ATTRIBUTE(source, is_blackwell), grid->is_blackwell);
    REQUIRE(PyTuple_Check(grid->operands) && PyTuple_Size(grid->operands) <= MAX_OPERANDS, "too many operands");
    REQUIRE(PyTuple_Check(grid->rows) && PyTuple_Size(grid->rows) == PyTuple_Size(grid->operands), "rows are missing");
    REQUIRE(PyTuple_Check(grid->carried), "what is carried is not a tuple");
    PyObject *misses = ATTRIBUTE(source, first_miss);
    int status = misses ? take_double(PyMapping_GetItemString(misses, "C"), &grid->output_miss) : -1;
    for (Py_ssize_t i = 0; !status && i < PyTuple_Size(grid->operands); i++)
        status = take_double(PyObject_GetItem(misses, PyTuple_GetItem(grid->operands, i)), &grid->first_miss[i]);
    Py_XDECREF(misses);
    return status;
}

/* `sms` and `grids` are tuples. */
int open_engine(Engine *e, PyObject *python, PyObject *sms, PyObject *grids) {
    REQUIRE(!e->was_opened, "an engine runs once");
    e->was_opened = true;
#define READ(name) if (!(e->hooks.name = ATTRIBUTE(python, name))) return -1;
    HOOKS(READ)
#undef READ
#define READ(name) TRY(take_double(ATTRIBUTE(python, name), &e->name));
    CHIP_FIGURES(READ)
#undef READ
    TAKE_BOOL(ATTRIBUTE(python, records), e->records);
    e->window_ends = e->dram_stall != 0 || e->dram_queue_cycles != 0 ? e->window_cycles : INFINITY;
    if (!(e->kinds = PyDict_New()) || !(e->declarations = PyDict_New()) || !(e->by_object = PyDict_New())) return -1;
    e->sms = calloc((size_t)PyTuple_Size(sms) + 1, sizeof(Sm));
    e->grids = calloc((size_t)PyTuple_Size(grids) + 1, sizeof(Grid));
    if (!e->sms || !e->grids) return PyErr_NoMemory(), -1;
    while (e->num_sms < PyTuple_Size(sms)) {
        Py_ssize_t idx = e->num_sms++;
        e->sms[idx].idx = (int32_t)idx;
        TRY(read_sm(PyTuple_GetItem(sms, idx), &e->sms[idx]));
    }
    while (e->num_grids < PyTuple_Size(grids)) {
        Py_ssize_t idx = e->num_grids++;
        TRY(read_grid(PyTuple_GetItem(grids, idx), &e->grids[idx]));
    }
    e->is_open = true;
    return 0;
}

/* Frees all that it holds. It may be half opened, or closed already. */
void close_engine(Engine *e) {
    e->is_open = false;
    while (e->clusters) free_cluster(e, e->clusters);
    for (JobChunk *chunk; (chunk = e->chunks); free(chunk)) {
        e->chunks = chunk->next;
        for (size_t i = 0; i < sizeof chunk->jobs / sizeof(Job); i++) {
            Py_XDECREF(chunk->jobs[i].op.source);
            Py_XDECREF(chunk->jobs[i].op.value);
        }
    }
    while (e->num_spans) Py_XDECREF(e->spans[--e->num_spans].label);
    while (e->num_sms) {
        Sm *sm = &e->sms[--e->num_sms];
        Py_XDECREF(sm->multiply);
        Py_XDECREF(sm->load);
        Py_XDECREF(sm->issue);
        Py_XDECREF(sm->shape);
        for (int i = 0; i < MAX_OPERANDS; i++) Py_XDECREF(sm->load_costs[i].rows);
    }
    while (e->num_grids) {
        Grid *grid = &e->grids[--e->num_grids];
#define CLEAR(name) Py_XDECREF(grid->name);
        GRID_HOOKS(CLEAR)
#undef CLEAR
    }
#define CLEAR(name) Py_CLEAR(e->hooks.name);
    HOOKS(CLEAR)
#undef CLEAR
    Py_CLEAR(e->kinds);
    Py_CLEAR(e->declarations);
    Py_CLEAR(e->by_object);
    free_table(&e->regions);
    free_table(&e->in_l1);
#define FREE(array) free(e->array), e->array = NULL
    FREE(queue.heap), FREE(ready), FREE(spans), FREE(sms), FREE(grids);
#undef FREE
}
