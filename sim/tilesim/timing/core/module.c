/* The `Engine` that Python sees. _core.pyi has its methods' signatures, and timing/driver.py what they mean. */

#include "core.h"

#include <stddef.h>
#include <structmember.h>

Names names;
static const char *const CAUSES[] = {"launch", "loads", "epilogue", "scheduler", "empty_tiles", "tail", "held"};

#define METHOD(name) static PyObject *engine_##name(Engine *e, PyObject *args)
#define ARGUMENTS(...) \
    if (!e->is_open) return give_up("the engine is not open"), NULL; \
    if (!PyArg_ParseTuple(args, __VA_ARGS__)) return NULL

static PyObject *none_unless(int status) { return status < 0 ? NULL : Py_NewRef(Py_None); }

static Sm *sm_at(Engine *e, Py_ssize_t idx) {
    return 0 <= idx && idx < e->num_sms ? &e->sms[idx] : (give_up("there is no such SM"), NULL);
}

/* The cluster of a barrier or a cell, and its place there. */
static Cluster *locate(Engine *e, PyObject *placed, bool is_barrier, Place *place) {
    int32_t rank;
    PyObject *cta = PyObject_GetAttr(placed, names.cta);
    Cluster *cluster = cta ? cluster_around(e, cta, &rank) : NULL;
    Py_XDECREF(cta);
    if (!cluster || place_of(e, cluster, placed, place) < 0) return NULL;
    return is_barrier == !place->ring->cells ? cluster : (give_up("a barrier is taken for a buffer"), NULL);
}

static Barrier *barrier_of(Engine *e, PyObject *object) {
    Place place;
    return locate(e, object, true, &place) ? barrier_at(&place, place.rank) : NULL;
}

/* The role of an actor, which is either that role or a job that Python finishes. */
static Role *actor_of(Engine *e, PyObject *actor, Waker *waker) {
    *waker = (PyObject *)Py_TYPE(actor) == e->hooks.Role ? BY_ROLE : BY_OTHER_JOB;
    PyObject *object = *waker == BY_ROLE ? Py_NewRef(actor) : PyObject_GetAttr(actor, names.role);
    Role *role = object ? role_of(e, object) : NULL;
    Py_XDECREF(object);
    return role;
}

METHOD(open) {
    PyObject *python, *sms, *grids;
    if (!PyArg_ParseTuple(args, "OO!O!", &python, &PyTuple_Type, &sms, &PyTuple_Type, &grids)) return NULL;
    return none_unless(open_engine(e, python, sms, grids));
}

METHOD(free) {
    if (!PyArg_ParseTuple(args, "")) return NULL;
    if (e->is_running) return none_unless(give_up("the engine is running"));
    close_engine(e);
    return none_unless(0);
}

METHOD(run_events) {
    ARGUMENTS("");
    if (e->is_running) return none_unless(give_up("the engine is running"));
    e->is_running = true;
    int status = run_events(e);
    e->is_running = false;
    e->is_open = !status;
    return none_unless(status);
}

METHOD(at) {
    double when;
    Op call = {.value = Py_None};
    ARGUMENTS("dO|O", &when, &call.source, &call.value);
    Job *job = new_job(e, NULL, &call);
    return none_unless(job ? schedule(e, when, CALL, &job->event) : -1);
}

METHOD(add_cluster) {
    PyObject *cluster, *sms;
    Py_ssize_t grid;
    double starts_at;
    ARGUMENTS("OnOd", &cluster, &grid, &sms, &starts_at);
    if (grid < 0 || grid >= e->num_grids) return none_unless(give_up("there is no such grid"));
    return none_unless(admit(e, cluster, &e->grids[grid], sms, starts_at));
}

METHOD(pause) {
    PyObject *object, *name;
    double until;
    ARGUMENTS("OdU", &object, &until, &name);
    int cause = index_of(name, CAUSES, SCHEDULER + 1);
    Role *role = cause < 0 ? NULL : role_of(e, object);
    return none_unless(role ? pause_role(e, role, until, (Cause)cause) : -1);
}

METHOD(wake) {
    PyObject *object, *actor;
    Waker waker;
    ARGUMENTS("OO", &object, &actor);
    Role *role = role_of(e, object), *by = role ? actor_of(e, actor, &waker) : NULL;
    return none_unless(by ? wake(e, role, by, waker) : -1);
}

METHOD(request) {
    double when, l2, dram, distinct;
    ARGUMENTS("dddd", &when, &l2, &dram, &distinct);
    return PyFloat_FromDouble(request(e, when, l2, dram, distinct));
}

METHOD(share_dram) {
    double share;
    ARGUMENTS("d", &share);
    request(e, e->now, 0.0, 0.0, 0.0);
    e->others = share;
    return none_unless(0);
}

METHOD(send) {
    Py_ssize_t idx;
    double nbytes, wait;
    ARGUMENTS("ndd", &idx, &nbytes, &wait);
    Sm *sm = sm_at(e, idx);
    return sm ? PyFloat_FromDouble(send_bytes(e, sm, nbytes, wait)) : NULL;
}

METHOD(charge) {
    Py_ssize_t idx;
    double until;
    PyObject *name;
    ARGUMENTS("ndU", &idx, &until, &name);
    int cause = index_of(name, CAUSES, NUM_CAUSES);
    Sm *sm = cause < 0 ? NULL : sm_at(e, idx);
    return none_unless(sm ? charge(e, sm, until, (Cause)cause) : -1);
}

METHOD(vacate) {
    PyObject *cta;
    int32_t rank;
    ARGUMENTS("O", &cta);
    Cluster *cluster = cluster_around(e, cta, &rank);
    return none_unless(cluster ? vacate(e, cluster, cluster->ctas[rank].sm) : -1);
}

METHOD(signal) {
    PyObject *actor, *object;
    int arrivals, expected, delivered;
    Waker waker;
    ARGUMENTS("OOiii", &actor, &object, &arrivals, &expected, &delivered);
    Barrier *barrier = barrier_of(e, object);
    Role *by = barrier ? actor_of(e, actor, &waker) : NULL;
    return none_unless(by ? signal_barrier(e, barrier, arrivals, (int64_t)expected - delivered, by, waker) : -1);
}

METHOD(set_count) {
    PyObject *object;
    int count;
    ARGUMENTS("Oi", &object, &count);
    Barrier *barrier = barrier_of(e, object);
    if (!barrier) return NULL;
    if (!barrier->count) barrier->pending = count;
    barrier->count = count;
    return none_unless(0);
}

METHOD(invalidate) {
    PyObject *role, *object;
    ARGUMENTS("OO", &role, &object);
    Barrier *barrier = barrier_of(e, object);
    if (!barrier) return NULL;
    if (barrier->first_waiter || barrier->tx || barrier->inbound) return none_unless(give_up("a barrier is in use"));
    *barrier = (Barrier){0};
    return none_unless(0);
}

METHOD(read) {
    PyObject *cell;
    Place place;
    ARGUMENTS("O", &cell);
    Cluster *cluster = locate(e, cell, false, &place);
    const Value *value = cluster ? read_cells(&place, place.rank) : NULL;
    return value ? pack_value(e, cluster->grid, value) : NULL;
}

METHOD(write) {
    PyObject *cell, *object;
    Place place;
    Value value;
    ARGUMENTS("OO", &cell, &object);
    Cluster *cluster = locate(e, cell, false, &place);
    if (!cluster || unpack_value(e, cluster->grid, object, &value) < 0) return NULL;
    write_cells(&place, place.rank, &value);
    return none_unless(0);
}

METHOD(unfinished) {
    PyObject *object, *name;
    uint8_t group;
    ARGUMENTS("OU", &object, &name);
    Role *role = take_group(Py_NewRef(name), &group) < 0 ? NULL : role_of(e, object);
    return role ? PyLong_FromLongLong(role->unfinished[group]) : NULL;
}

METHOD(account) {
    Py_ssize_t idx;
    ARGUMENTS("n", &idx);
    const Sm *sm = sm_at(e, idx);
    if (!sm) return NULL;
    const double *t = sm->idle;
    return Py_BuildValue("d(ddddddd)d", sm->busy, t[0], t[1], t[2], t[3], t[4], t[5], t[6], sm->written_at);
}

METHOD(counts) {
    if (!PyArg_ParseTuple(args, "")) return NULL;
    return Py_BuildValue("LLLddddddd", (long long)e->resumes, (long long)e->num_boxes, (long long)e->num_mainloops,
                         e->flops, e->bf16_flops, e->l2_bytes, e->dram_bytes, e->loaded_bytes, e->missed_bytes,
                         e->distinct_bytes);
}

/* `make(sm, kind, begin, end)` for each span, or `make(sm, kind, begin, end, describe(label), busy)`. */
METHOD(spans) {
    PyObject *make, *describe, *kinds;
    ARGUMENTS("OOO!", &make, &describe, &PyTuple_Type, &kinds);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < e->num_spans; i++) {
        Span s = e->spans[i];
        PyObject *kind = PyTuple_GetItem(kinds, s.kind), *span = NULL;
        if (kind && s.label) {
            PyObject *label = PyObject_CallFunctionObjArgs(describe, s.label, NULL);
            if (label) span = PyObject_CallFunction(make, "iOddNd", s.sm, kind, s.begin, s.end, label, s.busy);
        } else if (kind) {
            span = PyObject_CallFunction(make, "iOdd", s.sm, kind, s.begin, s.end);
        }
        if (!span || PyList_Append(list, span) < 0) Py_CLEAR(list);
        Py_XDECREF(span);
    }
    return list;
}

static void dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    close_engine((Engine *)self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

#define ENTRY(name) {#name, (PyCFunction)engine_##name, METH_VARARGS, NULL}
static PyMethodDef methods[] = {
    ENTRY(open), ENTRY(free), ENTRY(run_events), ENTRY(at), ENTRY(add_cluster), ENTRY(pause), ENTRY(wake),
    ENTRY(request), ENTRY(send), ENTRY(charge), ENTRY(vacate), ENTRY(signal), ENTRY(set_count),
    ENTRY(invalidate), ENTRY(read), ENTRY(write), ENTRY(unfinished), ENTRY(account), ENTRY(counts), ENTRY(spans),
    ENTRY(share_dram), {NULL, NULL, 0, NULL},
};
static PyMemberDef members[] = {{"now", T_DOUBLE, offsetof(Engine, now), READONLY, NULL}, {NULL, 0, 0, 0, NULL}};
static PyType_Slot type_slots[] = {
    {Py_tp_methods, methods}, {Py_tp_members, members}, {Py_tp_dealloc, (void *)dealloc}, {0, NULL},
};
static PyType_Spec spec = {
    "tilesim.timing.core._core.Engine", sizeof(Engine), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, type_slots,
};
static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void) {
#define INTERN(name) if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    PyObject *module = PyModule_Create(&definition), *type = module ? PyType_FromSpec(&spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Engine", type) < 0) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
