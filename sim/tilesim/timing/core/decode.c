/* From a Python op to the role's lap. Everything that later steps rely on is checked here. */

#include "core.h"

#define FIELD(name) PyObject_GetAttr(source, names.name)
#define AS_TEXT(name, text) text,

enum { NOT_NATIVE = 1, MAX_LAP = 4096 };
static const int64_t HUGE_COUNT = 1LL << 48;
static const char *const KIND_NAMES[] = {KINDS(AS_TEXT)};
static const char *const GROUP_NAMES[] = {"", "mmas", "stores", "copies", "loads", "commits", "remote"};

int kind_of(Engine *e, PyObject *op) {
    PyObject *type = (PyObject *)Py_TYPE(op), *known = PyDict_GetItemWithError(e->kinds, type);
    if (known) return (int)PyLong_AsLong(known);
    PyObject *name = PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(e->hooks.kind_of, type, NULL);
    int kind = name ? index_of(name, KIND_NAMES, BOX) : -1;
    Py_XDECREF(name);
    if (kind < 0 || !(known = PyLong_FromLong(kind))) return -1;
    if (PyDict_SetItem(e->kinds, type, known) < 0) kind = -1;
    Py_DECREF(known);
    return kind;
}

void clear_lap(Role *role) {
    while (role->lap_size) {
        Op *op = &role->lap[--role->lap_size];
        Py_CLEAR(op->source);
        Py_CLEAR(op->value);
    }
    set_value(&role->last_read, &(Value){.kind = UNWRITTEN});
    role->pc = 0;
    role->laps_left = 0;
}

static Op *append(Role *role, Kind kind) {
    if (grow(&role->lap, &role->lap_room, role->lap_size + 1, sizeof(Op)) < 0) return NULL;
    Op *op = memset(&role->lap[role->lap_size++], 0, sizeof(Op));
    op->kind = (uint8_t)kind;
    return op;
}

static inline bool is_a(PyObject *object, PyObject *type) { return (PyObject *)Py_TYPE(object) == type; }

/* Like those in python.c, each `take_...` consumes its object. */

static int take_place(Engine *e, Role *role, PyObject *placed, PyObject *type, Place *out) {
    if (!placed) return -1;
    int status = is_a(placed, type) ? place_of(e, role->cluster, placed, out) : give_up("an op's operand is mistyped");
    Py_DECREF(placed);
    return status;
}

static int take_own(Engine *e, Role *role, PyObject *placed, PyObject *type, Place *out) {
    TRY(take_place(e, role, placed, type, out));
    REQUIRE(out->rank == role->rank, "an op names what is another CTA's");
    return 0;
}

static int take_own_or_none(Engine *e, Role *role, PyObject *buffer, Place *out) {
    return buffer == Py_None ? discard(buffer) : take_own(e, role, buffer, e->hooks.Buffer, out);
}

int take_group(PyObject *name, uint8_t *out) {
    int group = !name ? -1 : name == Py_None ? NO_GROUP : index_of(name, GROUP_NAMES, NUM_GROUPS);
    Py_XDECREF(name);
    *out = (uint8_t)(group < 0 ? NO_GROUP : group);
    return group;
}

/* None, or an empty sequence, gives no rank. */
static int take_ranks(Role *role, PyObject *ranks, Op *op) {
    if (!ranks) return -1;
    bool is_plain = PyList_CheckExact(ranks) || PyTuple_CheckExact(ranks) || Py_IS_TYPE(ranks, &PyRange_Type);
    Py_ssize_t size = ranks == Py_None ? 0 : is_plain ? PySequence_Size(ranks) : MAX_RANKS + 1;
    int status = size < 0 ? -1 : size > MAX_RANKS ? give_up("an op's ranks are not a short list") : 0;
    for (int64_t rank = 0; !status && op->num_ranks < size; add_rank(op, status ? 0 : rank))
        status = take_int(PySequence_GetItem(ranks, op->num_ranks), 0, role->cluster->size - 1, &rank);
    Py_DECREF(ranks);
    return status;
}

static int take_ranks_or(Role *role, PyObject *ranks, int otherwise, Op *op) {
    TRY(take_ranks(role, ranks, op));
    if (!op->num_ranks) add_rank(op, otherwise);
    for (int i = 0, mask = 0; i < op->num_ranks; mask |= 1 << rank_at(op, i++))
        REQUIRE(!(mask >> rank_at(op, i) & 1), "a multicast names a rank twice");
    return 0;
}

static int take_no_descriptor(PyObject *descriptor) {
    bool is_none = descriptor == Py_None;
    TRY(discard(descriptor));
    REQUIRE(is_none, "a copy goes through a TMA descriptor");
    return 0;
}

static int take_box(PyObject *object, Box *box) {
    if (!object) return -1;
    unsigned long long address, span, stride;
    long long nbytes;
    int is_parsed = PyArg_ParseTuple(object, "KKLK", &address, &span, &nbytes, &stride);
    Py_DECREF(object);
    if (!is_parsed) return -1;
    REQUIRE(0 <= nbytes && nbytes <= INT32_MAX, "a box is too large");
    *box = (Box){address, span, stride, (int32_t)nbytes, 0};
    return 0;
}

static int take_pair(Role *role, PyObject *flag, Op *op) {
    TAKE_BOOL(flag, op->pair);
    REQUIRE(!op->pair || (role->rank ^ 1) < role->cluster->size, "a CTA has no pair");
    REQUIRE(!op->pair || role->cluster->grid->is_blackwell, "a pair needs Blackwell");
    return 0;
}

static int take_tile(Engine *e, Role *role, PyObject *tile, Op *op) {
    if (!tile) return -1;
    Tile *out = &op->tile;
    bool is_parsed = is_a(tile, e->hooks.Tile) ? PyArg_ParseTuple(tile, "iii", &out->group, &out->m, &out->n)
                                               : !give_up("a store's tile is mistyped");
    PyObject *nbytes = is_parsed ? PyObject_CallFunctionObjArgs(role->cluster->grid->stored_bytes, tile, NULL) : NULL;
    Py_DECREF(tile);
    return take_double(nbytes, &op->nbytes);
}

static int read_subtile(PyObject *source, Op *op) {
    TRY(take_count(FIELD(parts), 1, MAX_K, &op->parts));
    return take_count(FIELD(part), 0, op->parts - 1, &op->part);
}

/* In a `Repeat`, a `ReadAcc` stands for the sum that was last read. */
static int read_value(Engine *e, PyObject *source, bool is_repeated, Op *op) {
    if (!(op->value = FIELD(value))) return -1;
    int takes_sum = is_repeated ? PyObject_IsInstance(op->value, e->hooks.ReadAcc) : 0;
    op->takes_sum = takes_sum > 0;
    return takes_sum;
}

static int cost_multiply(Sm *sm, PyObject *shape, Op *op) {
    if (sm->shape != shape) {
        Py_CLEAR(sm->shape);
        PyObject *costs = PyObject_CallFunctionObjArgs(sm->multiply, shape, NULL);
        int is_parsed = costs && PyArg_ParseTuple(costs, "dd", &sm->mma_cycles, &sm->mma_latency);
        Py_XDECREF(costs);
        if (!is_parsed) return -1;
        sm->shape = Py_NewRef(shape);
    }
    op->cycles = sm->mma_cycles;
    op->latency = sm->mma_latency;
    return 0;
}

/* Takes `rows`. */
static int cost_load(Sm *sm, int32_t nbytes, PyObject *rows, int receivers, Op *op) {
    if (!rows) return -1;
    LoadCost *costs = sm->load_costs, asked = {rows, nbytes, receivers, false, 0.0};
    int i = 0;
    while (i < MAX_OPERANDS && (costs[i].rows != rows || costs[i].nbytes != nbytes || costs[i].receivers != receivers))
        i++;
    if (i == MAX_OPERANDS) {
        int by_tma = take_truth(PyObject_GetAttr(rows, names.by_tma));
        PyObject *cycles = by_tma < 0 ? NULL : PyObject_CallFunction(sm->load, "iOi", nbytes, rows, receivers);
        if (take_double(cycles, &asked.cycles) < 0) return discard(rows), -1;
        asked.by_tma = by_tma;
        rows = costs[MAX_OPERANDS - 1].rows;
        memmove(costs + 1, costs, (MAX_OPERANDS - 1) * sizeof asked);
        costs[i = 0] = asked;
    }
    op->cycles = costs[i].cycles;
    op->by_tma = costs[i].by_tma;
    Py_XDECREF(rows);
    return 0;
}

static int decode_issue(Sm *sm, PyObject *source, Op *op) {
    TAKE_BOOL(FIELD(is_epilogue), op->is_epilogue);
    PyObject *instructions = FIELD(instructions);
    PyObject *costs = instructions ? PyObject_CallFunctionObjArgs(sm->issue, instructions, NULL) : NULL;
    int is_parsed = costs && PyArg_ParseTuple(costs, "dd", &op->cycles, &op->latency);
    Py_XDECREF(instructions);
    Py_XDECREF(costs);
    return is_parsed ? 0 : -1;
}

static int32_t bytes_at(const Place *place) {
    return (int32_t)(place->ring->nbytes / (place->part == WHOLE ? 1 : place->ring->parts));
}

static int decode_load(Engine *e, Role *role, PyObject *source, Op *op) {
    const Grid *grid = role->cluster->grid;
    TRY(take_own(e, role, FIELD(buffer), e->hooks.Buffer, &op->a));
    TRY(take_own(e, role, FIELD(barrier), e->hooks.Barrier, &op->barrier));
    TRY(take_ranks_or(role, FIELD(multicast), role->rank, op));
    TRY(take_pair(role, FIELD(pair), op));
    TRY(take_no_descriptor(FIELD(descriptor)));
    PyObject *block = FIELD(block);
    int status = !block ? -1 : is_a(block, e->hooks.Block) ? block_of(grid, block, &op->block) : give_up("not a block");
    Py_XDECREF(block);
    TRY(status);
    op->sharers = op->pair;
    op->tx = bytes_at(&op->a);
    return cost_load(role->sm, op->tx, Py_XNewRef(PyTuple_GetItem(grid->rows, op->block.operand)), op->num_ranks, op);
}

static int decode_box_load(Engine *e, Role *role, PyObject *source, Op *op) {
    int64_t sharers;
    TRY(take_own(e, role, FIELD(buffer), e->hooks.Buffer, &op->a));
    TRY(take_box(FIELD(box), &op->box));
    TRY(take_ranks(role, FIELD(ranks), op));
    TRY(take_group(FIELD(group), &op->group));
    TAKE_BOOL(FIELD(moves), op->moves);
    TRY(take_count(FIELD(nbytes), 0, INT32_MAX, &op->tx));
    TRY(take_int(FIELD(sharers), 0, MAX_RANKS - 1, &sharers));
    op->sharers = (uint8_t)sharers;
    PyObject *address = FIELD(barrier);
    int status = !address ? -1 : address == Py_None ? 0 : address_of(e, role, address, &op->barrier);
    Py_XDECREF(address);
    if (status < 0 || !(op->value = FIELD(bounds))) return -1;
    REQUIRE(e->stamps < INT32_MAX, "there are too many ragged loads");
    op->box.stamp = op->value == Py_None ? 0 : ++e->stamps;
    TRY(cost_load(role->sm, op->tx, FIELD(rows), 1, op));
    return op->by_tma || op->box.nbytes == op->tx ? 0 : cost_load(role->sm, op->box.nbytes, FIELD(rows), 1, op);
}

static int take_scales(Engine *e, Role *role, PyObject *scales, Op *op) {
    Py_ssize_t size = scales ? PySequence_Size(scales) : -1;
    int status = size < 0 ? -1 : size > 2 ? give_up("an MMA has too many scales") : 0;
    for (Py_ssize_t i = 0; !status && i < size; i++) {
        const Place *data = i ? &op->b : &op->a;
        Place place = {NULL, 0, 0, 0};
        status = take_own_or_none(e, role, PySequence_GetItem(scales, i), &place);
        if (status || !(op->scales[i] = place.ring)) continue;
        if (place.ring->stages != data->ring->stages || place.slot != data->slot || place.part != WHOLE)
            status = give_up("an MMA's scales are not in its operand's slot");
    }
    Py_XDECREF(scales);
    return status;
}

static int decode_mma(Engine *e, Role *role, PyObject *source, Op *op) {
    TRY(take_own(e, role, FIELD(a), e->hooks.Buffer, &op->a));
    TRY(take_own(e, role, FIELD(b), e->hooks.Buffer, &op->b));
    TRY(take_own(e, role, FIELD(acc), e->hooks.Accumulator, &op->acc));
    TRY(take_scales(e, role, FIELD(scales), op));
    TAKE_BOOL(FIELD(accumulate), op->accumulate);
    TRY(take_pair(role, FIELD(pair), op));
    Grid *grid = role->cluster->grid;
    if (!grid->has_mma[op->pair]) {
        PyObject *pair = op->pair ? Py_True : Py_False;
        TRY(discard(PyObject_CallFunctionObjArgs(grid->use_cta_group, role->object, source, pair, NULL)));
        grid->has_mma[op->pair] = true;
    }
    op->group = MMAS;
    return cost_multiply(role->sm, grid->mma, op);
}

static int decode_multiply(Engine *e, Role *role, PyObject *source, Op *op) {
    TRY(take_own_or_none(e, role, FIELD(a), &op->a));
    TRY(take_own_or_none(e, role, FIELD(b), &op->b));
    TAKE_BOOL(FIELD(begins_tile), op->begins_tile);
    TAKE_BOOL(FIELD(moves), op->moves);
    TRY(take_pair(role, FIELD(pair), op));
    PyObject *shape = (op->value = FIELD(useful)) ? FIELD(shape) : NULL;
    int m, n, k, pair, warps, b_readers, rest_n;
    const char *unit;
    bool is_parsed =
        shape && PyArg_ParseTuple(shape, "iiiipsiii", &m, &n, &k, &op->count, &pair, &unit, &warps, &b_readers, &rest_n);
    int status = is_parsed ? cost_multiply(role->sm, shape, op) : -1;
    if (!status && fabs(1.0 * m * n * k) > INT32_MAX) status = give_up("a multiply is too large");
    if (!status) {
        op->blocks = strcmp(unit, "async");
        op->tx = (int32_t)(1.0 * m * n * k);
    }
    Py_XDECREF(shape);
    op->group = MMAS;
    op->seen[0] = -1;
    return status;
}

static int decode_ordered_commit(Engine *e, Role *role, PyObject *source, Op *op) {
    TAKE_BOOL(FIELD(is_multicast), op->is_remote);
    PyObject *barriers = FIELD(barriers);
    Py_ssize_t size = barriers ? PySequence_Size(barriers) : -1;
    int status = size < 0 ? -1 : size < 1 || size > MAX_RANKS ? give_up("a commit has too many barriers") : 0;
    for (Py_ssize_t i = 0; !status && i < size; i++) {
        Place place = {NULL, 0, 0, 0};
        status = take_place(e, role, PySequence_GetItem(barriers, i), e->hooks.Barrier, &place);
        if (!status && i && (place.ring != op->barrier.ring || place.slot != op->barrier.slot))
            status = give_up("a commit's barriers lie at different addresses");
        op->barrier = place;
        add_rank(op, place.rank);
    }
    Py_XDECREF(barriers);
    op->group = COMMITS;
    return status;
}

/* Python runs an access to anything but the CTA's own shared memory, and the reading of a failed cancel. */
static int decode_access(Engine *e, Role *role, PyObject *source, bool is_repeated, Op *op) {
    PyObject *buffer = FIELD(buffer);
    if (buffer && !is_a(buffer, e->hooks.Buffer)) return discard(buffer), NOT_NATIVE;
    TRY(take_place(e, role, buffer, e->hooks.Buffer, &op->a));
    if (op->a.rank != role->rank) return NOT_NATIVE;
    if (op->kind == WRITE) return read_value(e, source, is_repeated, op) < 0 ? -1 : 0;
    PyObject *held = cell_at(&op->a, role->rank)->object;
    if (is_repeated || !held || !is_a(held, e->hooks.Response)) return is_repeated ? NOT_NATIVE : 0;
    PyObject *granted = PyObject_GetAttr(held, names._cluster_idx);
    bool has_failed = granted == Py_None;
    return discard(granted) < 0 ? -1 : has_failed ? NOT_NATIVE : 0;
}

static int decode_cancel(Engine *e, Role *role, PyObject *source, Op *op) {
    bool is_multicast, saw_failure;
    TRY(take_own(e, role, FIELD(buffer), e->hooks.Buffer, &op->a));
    TRY(take_own(e, role, FIELD(barrier), e->hooks.Barrier, &op->barrier));
    TAKE_BOOL(FIELD(multicast), is_multicast);
    TAKE_BOOL(PyObject_GetAttr(role->cluster->ctas[role->rank].object, names.saw_failure), saw_failure);
    REQUIRE(role->cluster->grid->is_blackwell && !saw_failure, "a try_cancel is not allowed here");
    REQUIRE(bytes_at(&op->a) >= RESPONSE_BYTES, "a response does not fit its buffer");
    for (int rank = 0; rank < role->cluster->size; rank++)
        if (is_multicast || rank == role->rank) add_rank(op, rank);
    return 0;
}

/* Its boxes come before it in the lap. */
static int decode_fetch(Role *role, PyObject *source) {
    PyObject *boxes = FIELD(boxes), *rows = boxes ? FIELD(rows) : NULL;
    Py_ssize_t size = rows ? PySequence_Size(boxes) : -1;
    Op *op = NULL;
    int status = size < 0 ? -1 : size > MAX_K ? give_up("a role waits for too many loads") : 0;
    for (Py_ssize_t i = 0; !status && i < size; i++) {
        status = (op = append(role, BOX)) ? take_box(PySequence_GetItem(boxes, i), &op->box) : -1;
        if (!status) status = cost_load(role->sm, op->box.nbytes, PySequence_GetItem(rows, i), 1, op);
    }
    Py_XDECREF(boxes);
    Py_XDECREF(rows);
    if (status < 0 || !(op = append(role, FETCH))) return -1;
    op->count = (int32_t)size;
    TAKE_BOOL(FIELD(is_tensor), op->is_tensor);
    return 0;
}

static int decode_fields(Engine *e, Role *role, PyObject *source, bool is_repeated, Op *op) {
    const Hooks *hooks = &e->hooks;
    bool is_blackwell = role->cluster->grid->is_blackwell;
    switch (op->kind) {
    case WAIT:
        TRY(take_own(e, role, FIELD(barrier), hooks->Barrier, &op->barrier));
        return take_count(FIELD(parity), 0, 1, &op->count);
    case ARRIVE_AND_WAIT: return take_own(e, role, FIELD(barrier), hooks->Barrier, &op->barrier);
    case ARRIVE:
        TRY(take_place(e, role, FIELD(barrier), hooks->Barrier, &op->barrier));
        op->is_remote = op->barrier.rank != role->rank;
        add_rank(op, op->barrier.rank);
        if (op->is_remote) TRY(take_group(FIELD(group), &op->group));
        TRY(take_count(FIELD(count), 0, MAX_COUNT, &op->count));
        return take_count(FIELD(tx), 0, INT32_MAX, &op->tx);
    case MMA_WAIT:
    case AWAIT:
    case COPY_WAIT:
        REQUIRE(op->kind != MMA_WAIT || !is_blackwell, "MmaWait is Hopper's");
        TRY(take_group(FIELD(group), &op->group));
        REQUIRE(op->group, "a wait names no group");
        return take_count(FIELD(pending), 0, INT32_MAX, &op->count);
    case COMPUTE: return take_double(FIELD(cycles), &op->cycles);
    case ISSUE: return decode_issue(role->sm, source, op);
    case READ:
    case WRITE: return decode_access(e, role, source, is_repeated, op);
    case LOAD: return decode_load(e, role, source, op);
    case BOX_LOAD: return decode_box_load(e, role, source, op);
    case COPY_ARRIVE:
        op->group = COPIES;
        add_rank(op, role->rank);
        TRY(take_own(e, role, FIELD(barrier), hooks->Barrier, &op->barrier));
        return take_count(FIELD(count), 0, MAX_COUNT, &op->count);
    case MMA: return decode_mma(e, role, source, op);
    case MULTIPLY: return decode_multiply(e, role, source, op);
    case COMMIT:
        REQUIRE(is_blackwell, "Commit needs Blackwell");
        TRY(take_place(e, role, FIELD(barrier), hooks->Barrier, &op->barrier));
        TRY(take_ranks_or(role, FIELD(multicast), op->barrier.rank, op));
        op->is_remote = op->num_ranks > 1 || rank_at(op, 0) != role->rank;
        return 0;
    case ORDERED_COMMIT: return decode_ordered_commit(e, role, source, op);
    case READ_ACC:
        TRY(take_own(e, role, FIELD(acc), hooks->Accumulator, &op->acc));
        return read_subtile(source, op);
    case DRAIN: return take_count(FIELD(elements), 0, INT32_MAX, &op->count);
    case STORE:
        op->group = STORES;
        TRY(take_own(e, role, FIELD(buffer), hooks->Buffer, &op->a));
        TRY(take_no_descriptor(FIELD(descriptor)));
        TRY(take_tile(e, role, FIELD(tile), op));
        return read_subtile(source, op);
    case STORE_DIRECT:
        TRY(read_value(e, source, is_repeated, op));
        return take_tile(e, role, FIELD(tile), op);
    case BOX_STORE:
    case PUT:
        op->group = STORES;
        if (op->kind == BOX_STORE) TAKE_BOOL(FIELD(moves), op->moves);
        TAKE_BOOL(FIELD(reduces), op->reduces);
        TRY(take_box(FIELD(box), &op->box));
        return is_repeated ? NOT_NATIVE : 0;
    case TENSOR_COPY:
        op->group = MMAS;
        TAKE_BOOL(FIELD(moves), op->moves);
        return take_count(FIELD(nbytes), 0, INT32_MAX, &op->tx);
    case TRY_CANCEL: return is_repeated ? NOT_NATIVE : decode_cancel(e, role, source, op);
    case SKIP: return is_repeated ? NOT_NATIVE : (op->value = FIELD(idx)) ? 0 : -1;
    case FENCE:
    case COMMIT_COPIES: return 0;
    default: return NOT_NATIVE;
    }
}

static int decode_one(Engine *e, Role *role, PyObject *source, Kind kind, bool is_repeated) {
    if (kind == FETCH) return decode_fetch(role, source);
    Op *op = append(role, kind);
    int status = op ? decode_fields(e, role, source, is_repeated, op) : -1;
    if (status) return status;
    if (op->moves && is_repeated) return NOT_NATIVE;
    if (op->moves || role->cluster->is_traced) op->source = Py_NewRef(source);
    return 0;
}

static int decode_repeat(Engine *e, Role *role, PyObject *source) {
    TRY(take_int(FIELD(count), 0, HUGE_COUNT, &role->laps_left));
    TRY(take_count(FIELD(slots), 0, MAX_K, &role->slots));
    TRY(take_count(FIELD(k), -MAX_K, MAX_K, &role->k));
    PyObject *lap = FIELD(lap);
    if (!lap) return -1;
    Py_ssize_t size = PyList_CheckExact(lap) || PyTuple_CheckExact(lap) ? PySequence_Size(lap) : 0;
    int status = size && size <= MAX_LAP && role->laps_left ? 0 : NOT_NATIVE;
    for (Py_ssize_t i = 0; !status && i < size; i++) {
        PyObject *op = PySequence_GetItem(lap, i);
        int kind = op ? kind_of(e, op) : -1;
        status = kind < 0 ? -1 : decode_one(e, role, op, (Kind)kind, true);
        Py_XDECREF(op);
    }
    Py_DECREF(lap);
    return status;
}

/* Gives 1 if the op is now the role's lap, and 0 if Python has to run it or to expand it. */
int decode(Engine *e, Role *role, PyObject *op, Kind kind) {
    if (kind == PYTHON) return 0;
    role->laps_left = 1;
    role->gives_value = kind == READ_ACC || kind == READ;
    int status = kind == REPEAT ? decode_repeat(e, role, op) : decode_one(e, role, op, kind, false);
    if (status) clear_lap(role);
    return status < 0 ? -1 : !status;
}
