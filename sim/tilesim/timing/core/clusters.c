/* The core's own copy of each running cluster, and the way from a Python object to its place there. */

#include "core.h"

enum { MAX_STAGES = 1 << 18, MAX_PARTS = 256 };

/* Attribute `name` of an object, which must be a list. */
static PyObject *list_at(PyObject *object, PyObject *name) {
    PyObject *list = PyObject_GetAttr(object, name);
    if (list && !PyList_CheckExact(list)) {
        Py_CLEAR(list);
        give_up("a cluster is not as the machine made it");
    }
    return list;
}

static int add_role(Engine *e, Cluster *cluster, int rank, PyObject *object) {
    Role *role = &cluster->roles[cluster->num_roles++];
    role->cluster = cluster;
    role->sm = cluster->ctas[rank].sm;
    role->rank = rank;
    role->object = Py_NewRef(object);
    role->is_scheduled = true;
    role->woken_at = role->waits[LOADS] = role->waits[EPILOGUE] = role->waits[SCHEDULER] = -1.0;
    cluster->ctas[rank].live_roles++;
    PyObject *send = PyObject_GetAttr(object, names.send);
    role->program = send ? PyObject_GetAttr(send, names.__self__) : NULL;
    Py_XDECREF(send);
    if (!role->program) return -1;
    REQUIRE((PyObject *)Py_TYPE(role->program) == e->hooks.Generator, "a role's program is not a generator");
    return 0;
}

static int add_ctas(Engine *e, Cluster *cluster, PyObject *ctas, PyObject *const *roles, PyObject *sms) {
    for (int rank = 0; rank < cluster->size; rank++) {
        int64_t sm;
        TRY(take_int(PySequence_GetItem(sms, rank), 0, e->num_sms - 1, &sm));
        if (!(cluster->ctas[rank].object = Py_XNewRef(PyList_GetItem(ctas, rank)))) return -1;
        cluster->ctas[rank].sm = &e->sms[sm];
        cluster->is_traced |= (double)sm == e->zoom_sm;
        for (Py_ssize_t i = 0; i < PyList_Size(roles[rank]); i++)
            TRY(add_role(e, cluster, rank, PyList_GetItem(roles[rank], i)));
    }
    cluster->users = cluster->live_roles = cluster->num_roles;
    PyObject *address = PyLong_FromVoidPtr(cluster);
    int status = address ? PyDict_SetItem(e->by_object, cluster->object, address) : -1;
    Py_XDECREF(address);
    return status < 0 ? -1 : schedule(e, cluster->started_at, START, &cluster->event);
}

int admit(Engine *e, PyObject *object, Grid *grid, PyObject *sms, double starts_at) {
    PyObject *ctas = list_at(object, names.ctas), *roles[MAX_RANKS] = {NULL};
    if (!ctas) return -1;
    Py_ssize_t size = PyList_Size(ctas), num_roles = 0;
    int status = size <= MAX_RANKS ? 0 : give_up("a cluster is too large");
    for (Py_ssize_t rank = 0; !status && rank < size; rank++) {
        if ((roles[rank] = list_at(PyList_GetItem(ctas, rank), names.roles))) num_roles += PyList_Size(roles[rank]);
        else status = -1;
    }
    Cluster *cluster = status ? NULL : calloc(1, sizeof(Cluster) + (size_t)num_roles * sizeof(Role));
    if (cluster) {
        if ((cluster->next = e->clusters)) cluster->next->previous = cluster;
        e->clusters = cluster;
        cluster->object = Py_NewRef(object);
        cluster->grid = grid;
        cluster->size = (int32_t)size;
        cluster->started_at = starts_at;
        cluster->skipped_at = cluster->worked_until = -1.0;
        status = add_ctas(e, cluster, ctas, roles, sms);
    } else if (!status) {
        status = (PyErr_NoMemory(), -1);
    }
    for (int rank = 0; rank < MAX_RANKS; rank++) Py_XDECREF(roles[rank]);
    Py_DECREF(ctas);
    return status;
}

void release_cluster(Engine *e, Cluster *cluster) {
    if (!--cluster->users) free_cluster(e, cluster);
}

void free_cluster(Engine *e, Cluster *cluster) {
    *(cluster->previous ? &cluster->previous->next : &e->clusters) = cluster->next;
    if (cluster->next) cluster->next->previous = cluster->previous;
    for (Role *role = cluster->roles; role < cluster->roles + cluster->num_roles; role++) {
        clear_lap(role);
        free(role->lap);
        free(role->copy_groups);
        Py_XDECREF(role->object);
        Py_XDECREF(role->program);
        Py_XDECREF(role->expansion);
        Py_XDECREF(role->python_op);
    }
    for (Ring *ring = cluster->rings, *next; ring; ring = next) {
        next = ring->next;
        for (size_t i = 0; ring->cells && i < ring->size; i++) Py_XDECREF(ring->cells[i].object);
        Py_DECREF(ring->shared);
        free(ring);
    }
    for (int rank = 0; rank < cluster->size; rank++) Py_XDECREF(cluster->ctas[rank].object);
    for (int i = 0; cluster->known && i < KNOWN_PLACES; i++) Py_XDECREF(cluster->known[i].object);
    free(cluster->known);
    Py_DECREF(cluster->object);
    free(cluster);
}

Cluster *cluster_of(Engine *e, PyObject *object) {
    PyObject *address = PyDict_GetItemWithError(e->by_object, object);
    if (!address && !PyErr_Occurred()) give_up("a cluster has exited");
    return address ? PyLong_AsVoidPtr(address) : NULL;
}

static int rank_of(const Cluster *cluster, const PyObject *cta) {
    for (int rank = 0; rank < cluster->size; rank++)
        if (cluster->ctas[rank].object == cta) return rank;
    return give_up("an op names something in another cluster");
}

Cluster *cluster_around(Engine *e, PyObject *cta, int32_t *rank) {
    PyObject *object = PyObject_GetAttr(cta, names.cluster);
    Cluster *cluster = object ? cluster_of(e, object) : NULL;
    Py_XDECREF(object);
    return cluster && (*rank = rank_of(cluster, cta)) >= 0 ? cluster : NULL;
}

Role *role_of(Engine *e, PyObject *object) {
    int32_t rank;
    PyObject *cta = PyObject_GetAttr(object, names.cta);
    Cluster *cluster = cta ? cluster_around(e, cta, &rank) : NULL;
    Py_XDECREF(cta);
    for (int i = 0; cluster && i < cluster->num_roles; i++)
        if (cluster->roles[i].object == object) return &cluster->roles[i];
    if (cluster) give_up("a role is not its cluster's");
    return NULL;
}

/* `ring_of` gives a declaration's stages, its parts or 0 for barriers, and its bytes or its count of arrivals. */
static Ring *new_ring(Engine *e, Cluster *cluster, PyObject *shared, PyObject *member) {
    PyObject *sizes = PyDict_GetItemWithError(e->declarations, shared);
    if (!sizes) {
        if (PyErr_Occurred() || !(sizes = PyObject_CallFunctionObjArgs(e->hooks.ring_of, member, NULL))) return NULL;
        int status = PyDict_SetItem(e->declarations, shared, sizes);
        Py_DECREF(sizes);
        if (status < 0) return NULL;
    }
    int stages, parts;
    long long amount;
    if (!PyArg_ParseTuple(sizes, "iiL", &stages, &parts, &amount)) return NULL;
    if (stages < 1 || parts < 0 || parts > MAX_PARTS || stages > MAX_STAGES || amount < 0 || amount > INT32_MAX)
        return give_up("a ring is too large"), NULL;
    size_t size = (size_t)cluster->size * (size_t)stages * (size_t)(parts ? parts : 1);
    Ring *ring = calloc(1, sizeof(Ring) + size * (parts ? sizeof(Value) : sizeof(Barrier)));
    if (!ring) return PyErr_NoMemory(), NULL;
    *ring = (Ring){cluster->rings, Py_NewRef(shared), stages, parts, amount, size, NULL, NULL};
    if (parts) ring->cells = (Value *)(ring + 1);
    else ring->barriers = (Barrier *)(ring + 1);
    for (size_t i = 0; !parts && i < size; i++) ring->barriers[i].count = ring->barriers[i].pending = (int32_t)amount;
    return cluster->rings = ring;
}

/* An attribute that is an index below `size`, or `None`. */
static int index_at(PyObject *object, PyObject *name, int32_t size, int32_t if_none, int32_t *out) {
    PyObject *found = PyObject_GetAttr(object, name);
    int64_t idx = if_none;
    if (found == Py_None) Py_DECREF(found);
    else TRY(take_int(found, 0, size - 1, &idx));
    *out = (int32_t)idx;
    return 0;
}

static int find_slot(Engine *e, Cluster *cluster, PyObject *member, bool is_barrier, Place *out) {
    PyObject *shared = PyObject_GetAttr(member, names.shared);
    if (!shared) return -1;
    Ring *ring = cluster->rings;
    while (ring && ring->shared != shared) ring = ring->next;
    out->ring = ring ? ring : new_ring(e, cluster, shared, member);
    Py_DECREF(shared);
    if (!out->ring) return -1;
    REQUIRE(is_barrier == !out->ring->cells, "a declaration holds both barriers and buffers");
    out->part = WHOLE;
    return index_at(member, names.idx, out->ring->stages, 0, &out->slot);
}

static int find_place(Engine *e, Cluster *cluster, PyObject *placed, Place *out) {
    PyObject *type = (PyObject *)Py_TYPE(placed), *cta = PyObject_GetAttr(placed, names.cta);
    if (!cta) return -1;
    int32_t rank = rank_of(cluster, cta), part = WHOLE;
    Py_DECREF(cta);
    TRY(rank);
    TRY(find_slot(e, cluster, placed, type == e->hooks.Barrier, out));
    if (type == e->hooks.Buffer && out->ring->parts > 1)
        TRY(index_at(placed, names.part, out->ring->parts, WHOLE, &part));
    out->rank = (int16_t)rank;
    out->part = (int16_t)part;
    return 0;
}

/* For a barrier, a buffer or an accumulator. Reading its attributes is slow, so the answer is kept. */
int place_of(Engine *e, Cluster *cluster, PyObject *placed, Place *out) {
    if (!cluster->known && !(cluster->known = calloc(KNOWN_PLACES, sizeof(KnownPlace)))) return PyErr_NoMemory(), -1;
    KnownPlace *known = &cluster->known[((uint64_t)(uintptr_t)placed * 0x9E3779B97F4A7C15u >> 40) % KNOWN_PLACES];
    if (known->object == placed) return *out = known->place, 0;
    TRY(find_place(e, cluster, placed, out));
    PyObject *evicted = known->object;
    *known = (KnownPlace){Py_NewRef(placed), *out};
    Py_XDECREF(evicted);
    return 0;
}

/* For the `Address` of a barrier. */
int address_of(Engine *e, Role *role, PyObject *address, Place *out) {
    out->rank = (int16_t)role->rank;
    return find_slot(e, role->cluster, address, true, out);
}
