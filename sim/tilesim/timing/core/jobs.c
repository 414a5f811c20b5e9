/* mbarriers, and the start and end of async ops. */

#include "core.h"

/* `tx` is the bytes expected, less those delivered. */
HOT int signal_barrier(Engine *e, Barrier *barrier, int32_t arrivals, int64_t tx, const Role *by, Waker waker) {
    REQUIRE(0 <= arrivals && arrivals <= barrier->pending && barrier->count, "a barrier does not expect an arrival");
    barrier->pending -= arrivals;
    barrier->tx += tx;
    REQUIRE(-MAX_COUNT <= barrier->tx && barrier->tx <= MAX_COUNT, "a barrier's byte count overflows");
    if (barrier->pending || barrier->tx) return DONE;
    barrier->pending = barrier->count;
    barrier->parity ^= 1;
    for (Role *waiter; (waiter = barrier->first_waiter);) {
        barrier->first_waiter = waiter->next_waiter;
        waiter->is_waiting = false;
        TRY(wake(e, waiter, by, waker));
    }
    return DONE;
}

static inline bool arrives(const Op *op) { return op->num_ranks && op->kind != LOAD && op->kind != BOX_LOAD; }

/* As many as the machine has for the op. */
static inline int count_jobs(const Op *op) { return op->num_ranks && op->kind != ORDERED_COMMIT ? op->num_ranks : 1; }

HOT Job *start_job(Engine *e, Role *role, const Op *op) {
    if ((double)(e->num_jobs += count_jobs(op)) > e->max_jobs) return give_up("too many ops are in flight"), NULL;
    role->unfinished[op->group] += count_jobs(op);
    for (int i = 0; arrives(op) && i < op->num_ranks; i++) barrier_at(&op->barrier, rank_at(op, i))->inbound++;
    return new_job(e, role, op);
}

int start_until(Engine *e, Role *role, const Op *op, double finishes_at) {
    Job *job = start_job(e, role, op);
    return job ? schedule(e, finishes_at, FINISH, &job->event) : -1;
}

/* Python decides what the response is, and when it comes. */
int issue_cancel(Engine *e, Role *role, Op *op) {
    PyObject *answer = PyObject_CallFunctionObjArgs(e->hooks.cancel, role->object, NULL), *response;
    double when;
    int is_parsed = answer && PyArg_ParseTuple(answer, "Od", &response, &when);
    if (is_parsed) op->value = Py_NewRef(response);
    Py_XDECREF(answer);
    return is_parsed ? start_until(e, role, op, when) : -1;
}

/* Tells the timeline of an op in the cluster that it shows close up. */
HOT int report_use(Engine *e, const Role *role, const Op *op, const Sm *sm, double begin, double end) {
    if (!role->cluster->is_traced) return 0;
    return discard(PyObject_CallFunction(e->hooks.used, "Oidd", op->source, sm->idx, begin, end));
}

static inline int reach(const Cluster *cluster, int rank) {
    REQUIRE(cluster->ctas[rank].live_roles, "an op reaches a CTA that has exited");
    return 0;
}

static int land(Engine *e, Role *role, const Op *op, int rank) {
    if (op->kind == LOAD) write_cells(&op->a, rank, &(Value){.kind = A_BLOCK, .block = op->block});
    else write_cells(&op->a, rank, &(Value){.kind = AN_OBJECT, .stamp = op->box.stamp, .object = op->value});
    if (!op->barrier.ring) return 0;
    int leader = rank & ~op->sharers;
    TRY(reach(role->cluster, leader));
    return signal_barrier(e, barrier_at(&op->barrier, leader), 0, -op->tx, role, BY_OPERANDS);
}

static int arrive(Engine *e, Role *role, const Op *op, int rank, int32_t arrivals, int64_t tx, Waker waker) {
    Barrier *barrier = barrier_at(&op->barrier, rank);
    barrier->inbound--;
    TRY(reach(role->cluster, rank));
    return signal_barrier(e, barrier, arrivals, tx, role, waker);
}

static int take_effect(Engine *e, Role *role, const Op *op, int rank) {
    switch (op->kind) {
    case LOAD:
    case BOX_LOAD: return land(e, role, op, rank);
    case MMA:
    case MULTIPLY:
        if (op->pair) TRY(reach(role->cluster, rank ^ 1));
        return op->kind == MMA ? finish_mma(e, role, op) : 0;
    case ARRIVE: return arrive(e, role, op, rank, op->count, op->tx, BY_OTHER_JOB);
    case COPY_ARRIVE: return arrive(e, role, op, rank, op->count, -!op->count, BY_OPERANDS);
    case TRY_CANCEL:
        write_cells(&op->a, rank, &(Value){.kind = AN_OBJECT, .object = op->value});
        return arrive(e, role, op, rank, 0, -RESPONSE_BYTES, BY_OTHER_JOB);
    case COMMIT: return arrive(e, role, op, rank, 1, 0, BY_RESULT);
    case ORDERED_COMMIT:
        for (int i = 0; i < op->num_ranks; i++) TRY(arrive(e, role, op, rank_at(op, i), 1, 0, BY_RESULT));
        return 0;
    case STORE: {
        const Value *value = read_cells(&op->a, rank);
        return value ? store_subtile(e, role, value, op->tile, op->part, op->parts) : -1;
    }
    default: return 0;
    }
}

static int finish(Engine *e, Role *role, const Op *op, int rank) {
    static const Waker WAKERS[NUM_GROUPS] = {[MMAS] = BY_OPERANDS, [STORES] = BY_RESULT,  [COPIES] = BY_OPERANDS,
                                             [TMA_LOADS] = BY_OPERANDS, [COMMITS] = BY_RESULT, [REMOTE] = BY_OTHER_JOB};
    const Cluster *cluster = role->cluster;
    TRY(reach(cluster, rank));
    if (op->moves) {
        PyObject *cta = cluster->ctas[rank].object;
        TRY(discard(PyObject_CallFunctionObjArgs(cluster->grid->move, op->source, role->object, cta, NULL)));
    }
    TRY(take_effect(e, role, op, rank));
    int64_t left = --role->unfinished[op->group];
    bool is_awaited = op->group && role->awaited == op->group && role->allowed == left;
    return is_awaited ? wake(e, role, role, WAKERS[op->group]) : 0;
}

int finish_jobs(Engine *e, Job *job) {
    for (Job *next; job; job = next) {
        const Op *op = &job->op;
        bool stays = !op->num_ranks || op->kind == ORDERED_COMMIT;
        for (int i = 0; i < count_jobs(op); i++) TRY(finish(e, job->role, op, stays ? job->role->rank : rank_at(op, i)));
        e->num_jobs -= count_jobs(op);
        next = job->next;
        free_job(e, job);
    }
    return 0;
}
