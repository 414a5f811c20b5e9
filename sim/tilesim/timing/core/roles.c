/* Runs a role: the ops of its lap here, and its program and the rare ops in Python. */

#include "core.h"

enum { STEPS_PER_BREATH = 1 << 18 }; /* between calls of Python, in which signals and other threads get their turn */

int pause_role(Engine *e, Role *role, double until, Cause cause) {
    role->waits[cause] = until;
    if (cause == EPILOGUE) role->cluster->worked_until = until;
    return resume_at(e, role, until) < 0 ? -1 : BLOCKED;
}

HOT int wake(Engine *e, Role *role, const Role *by, Waker waker) {
    Cause cause = waker == BY_RESULT || by->drains ? EPILOGUE : SCHEDULER;
    if (waker != BY_ROLE) {
        if (waker != BY_OPERANDS) role->waits[cause] = e->now;
        return make_ready(e, role);
    }
    if (role->is_loader) {
        role->woken_at = e->now;
        return make_ready(e, role);
    }
    role->waits[cause] = e->now + role->sm->barrier_cycles;
    return resume_at(e, role, role->waits[cause]);
}

static inline int wait_on(Role *role, const Op *op, int32_t parity) {
    Barrier *barrier = barrier_at(&op->barrier, role->rank);
    REQUIRE(barrier->count, "a barrier is not initialised");
    if (barrier->parity != parity) return DONE;
    *(barrier->first_waiter ? &barrier->last_waiter->next_waiter : &barrier->first_waiter) = role;
    barrier->last_waiter = role;
    role->next_waiter = NULL;
    role->is_waiting = true;
    return BLOCKED;
}

static int await_group(Role *role, const Op *op) {
    int64_t allowed = op->count;
    if (op->kind == COPY_WAIT) {
        bool is_known = op->count < role->num_copy_groups && op->count < MAX_COPY_GROUPS;
        int64_t group = (role->num_copy_groups - 1 - op->count) % MAX_COPY_GROUPS;
        allowed = role->copies_issued - (is_known ? role->copy_groups[group] : 0);
    }
    if (role->unfinished[op->group] <= allowed) return DONE;
    role->awaited = op->group;
    role->allowed = allowed;
    return BLOCKED;
}

static int commit_copies(Role *role) {
    if (!role->copy_groups && !(role->copy_groups = malloc(MAX_COPY_GROUPS * sizeof(int64_t))))
        return PyErr_NoMemory(), -1;
    role->copy_groups[role->num_copy_groups++ % MAX_COPY_GROUPS] = role->copies_issued;
    return DONE;
}

static int skip(Engine *e, Role *role, PyObject *idx) {
    int is_known = PySet_Contains(role->cluster->grid->empty_ids, idx);
    if (is_known) return is_known < 0 ? -1 : DONE;
    TRY(PySet_Add(role->cluster->grid->empty_ids, idx));
    role->cluster->skipped_at = e->now;
    return e->records ? discard(PyObject_CallFunctionObjArgs(e->hooks.skipped, role->object, idx, NULL)) : DONE;
}

/* What a `Write` or a `StoreDirect` takes. */
static int value_of(Engine *e, Role *role, const Op *op, Value *out) {
    if (!op->takes_sum) return unpack_value(e, role->cluster->grid, op->value, out);
    REQUIRE(role->last_read.kind != UNWRITTEN, "no sum has been read");
    *out = role->last_read;
    return 0;
}

/* For an op that holds its role, and then takes effect in `end_held`. */
static int holding(Role *role, int status) {
    role->is_held = status == BLOCKED;
    return status;
}

static int step(Engine *e, Role *role, Op *op) {
    Sm *sm = role->sm;
    Value value;
    switch (op->kind) {
    case WAIT: return wait_on(role, op, op->count);
    case ARRIVE_AND_WAIT: {
        Barrier *barrier = barrier_at(&op->barrier, role->rank);
        int32_t parity = barrier->parity;
        TRY(signal_barrier(e, barrier, 1, 0, role, BY_ROLE));
        return holding(role, wait_on(role, op, parity));
    }
    case ARRIVE:
        if (op->is_remote) return start_until(e, role, op, e->now + sm->remote_cycles);
        return signal_barrier(e, barrier_at(&op->barrier, role->rank), op->count, op->tx, role, BY_ROLE);
    case AWAIT:
    case MMA_WAIT:
    case COPY_WAIT: return await_group(role, op);
    case COMMIT_COPIES: return commit_copies(role);
    case COMPUTE: return op->cycles == 0 ? DONE : holding(role, pause_role(e, role, e->now + op->cycles, SCHEDULER));
    case ISSUE: {
        sm->issue_free = larger(sm->issue_free, e->now) + op->cycles;
        double until = smaller(sm->issue_free, e->now + op->cycles * role->cluster->grid->roles_per_sm) + op->latency;
        return holding(role, pause_role(e, role, until, op->is_epilogue ? EPILOGUE : LOADS));
    }
    case READ: {
        const Value *held = read_cells(&op->a, role->rank);
        if (held) set_value(&role->last_read, held);
        return held ? DONE : -1;
    }
    case WRITE:
        TRY(value_of(e, role, op, &value));
        write_cells(&op->a, role->rank, &value);
        return DONE;
    case LOAD:
    case BOX_LOAD: return issue_load(e, role, op);
    case COPY_ARRIVE: return issue_copy_arrive(e, role, op);
    case FETCH: return holding(role, fetch_boxes(e, role, op));
    case MMA: return issue_mma(e, role, op);
    case MULTIPLY: return holding(role, issue_multiply(e, role, op));
    case TENSOR_COPY:
        role->mmas_done_at =
            larger(role->mmas_done_at, larger(e->now, sm->tensor_free) + (double)op->tx / sm->smem_bytes_per_cycle);
        return start_until(e, role, op, role->mmas_done_at);
    case COMMIT:
    case ORDERED_COMMIT: return issue_commit(e, role, op);
    case TRY_CANCEL: return issue_cancel(e, role, op);
    case SKIP: return skip(e, role, op->value);
    case READ_ACC: {
        REQUIRE(op->part < op->parts, "there is no such subtile");
        double cycles = role->cluster->grid->mma_elements / sm->drain_elements_per_cycle / op->parts;
        role->drains = true;
        return holding(role, pause_role(e, role, e->now + cycles, EPILOGUE));
    }
    case DRAIN:
        role->drains = true;
        sm->drain_free = larger(e->now, sm->drain_free) + (double)op->count / sm->drain_elements_per_cycle;
        return holding(role, pause_role(e, role, sm->drain_free, EPILOGUE));
    case STORE_DIRECT:
        TRY(value_of(e, role, op, &value));
        TRY(subtile_of(e, &value, &op->part, &op->parts));
        return holding(role, issue_store(e, role, op));
    case STORE:
    case BOX_STORE:
    case PUT: return holding(role, issue_store(e, role, op));
    default: return DONE;
    }
}

static int end_held(Engine *e, Role *role, const Op *op) {
    Value value;
    if (op->kind == READ_ACC) return read_accumulator(role, op);
    if (op->kind != STORE_DIRECT) return 0;
    TRY(value_of(e, role, op, &value));
    return store_subtile(e, role, &value, op->tile, op->part, op->parts);
}

/* Gives whether the ring wrapped an odd number of times. */
static HOT int32_t advance_place(Place *place, int32_t slots) {
    int32_t slot = place->slot + slots, stages = place->ring->stages;
    if (slot < stages) return place->slot = slot, 0;
    int32_t wraps = slot == stages ? 1 : slot / stages;
    place->slot = slot - wraps * stages;
    return wraps & 1;
}

static int advance_lap(Role *role) {
    int32_t slots = role->slots;
    for (Op *op = role->lap, *end = op + role->lap_size; op < end; op++) {
        if (op->a.ring) advance_place(&op->a, slots);
        switch (op->kind) {
        case WAIT: op->count ^= advance_place(&op->barrier, slots); break;
        case LOAD:
            advance_place(&op->barrier, slots);
            op->block.k += role->k;
            REQUIRE(0 <= op->block.k && op->block.k <= MAX_K, "a k-step is out of range");
            break;
        case MMA:
        case MULTIPLY:
            if (op->b.ring) advance_place(&op->b, slots);
            op->accumulate = true;
            op->begins_tile = false;
            break;
        case READ_ACC:
        case STORE: op->part++; break;
        case BOX:
        case BOX_LOAD: op->box.address += op->box.stride; /* falls through */
        default:
            if (op->barrier.ring) advance_place(&op->barrier, slots);
        }
    }
    return 0;
}

static int run_laps(Engine *e, Role *role) {
    if (role->is_held) {
        role->is_held = false;
        TRY(end_held(e, role, &role->lap[role->pc++]));
    }
    for (;; role->pc = 0) {
        for (Op *op = role->lap + role->pc, *end = role->lap + role->lap_size; op < end; op++) {
            int status = step(e, role, op);
            if (status) return role->pc = (size_t)(op - role->lap), status;
        }
        if (!--role->laps_left) return DONE;
        TRY(advance_lap(role));
        if ((e->steps += (int64_t)role->lap_size) > STEPS_PER_BREATH) {
            e->steps = 0;
            TRY(discard(PyObject_CallNoArgs(e->hooks.breathe)));
        }
    }
}

static int exit_role(Engine *e, Role *role) {
    Cluster *cluster = role->cluster;
    REQUIRE(!role->is_scheduled, "a role exits that has been woken");
    role->has_exited = true;
    cluster->ctas[role->rank].live_roles--;
    TRY(report_stored(e, role));
    TRY(discard(PyObject_CallFunctionObjArgs(cluster->grid->exit, role->object, NULL)));
    if (!--cluster->live_roles) TRY(PyDict_DelItem(e->by_object, cluster->object));
    release_cluster(e, cluster);
    return 0;
}

/* Goes on with the op that the role has. Unless it blocks, `value` is then what its `yield` gives. */
static int run_op(Engine *e, Role *role, PyObject **value) {
    if (role->python_op) {
        *value = PyObject_CallFunctionObjArgs(role->cluster->grid->execute, role->object, role->python_op, NULL);
        if (*value == e->hooks.blocked) return discard(*value), BLOCKED;
        Py_CLEAR(role->python_op);
    } else if (role->laps_left) {
        int status = run_laps(e, role);
        if (status) return status;
        *value = role->gives_value ? pack_value(e, role->cluster->grid, &role->last_read) : Py_NewRef(Py_None);
        clear_lap(role);
    } else {
        *value = Py_NewRef(Py_None);
    }
    return *value ? DONE : -1;
}

static int take_op(Engine *e, Role *role, PyObject *op) {
    int kind = kind_of(e, op), is_native = kind < 0 ? -1 : decode(e, role, op, (Kind)kind);
    if (is_native) return is_native;
    if (kind != REPEAT) return role->python_op = Py_NewRef(op), 0;
    REQUIRE(!role->expansion, "a Repeat is inside another");
    return (role->expansion = PyObject_CallMethod(op, "expand", NULL)) ? 0 : -1;
}

int run_role(Engine *e, Role *role) {
    role->is_scheduled = false;
    role->awaited = NO_GROUP;
    for (;;) {
        PyObject *value, *op;
        int status = run_op(e, role, &value);
        if (status) return status < 0 ? -1 : 0;
        REQUIRE(!role->is_scheduled, "a role runs on that has been woken");
        PySendResult sent = PyIter_Send(role->expansion ? role->expansion : role->program, value, &op);
        Py_DECREF(value);
        if (sent == PYGEN_ERROR) return -1;
        status = sent == PYGEN_NEXT ? take_op(e, role, op) : 0;
        Py_DECREF(op);
        TRY(status);
        if (sent == PYGEN_RETURN && !role->expansion) return exit_role(e, role);
        if (sent == PYGEN_RETURN) Py_CLEAR(role->expansion);
    }
}
