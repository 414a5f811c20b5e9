/* How long data takes between an SM and memory, as in reference/transfers.py. */

#include "core.h"

/* Loads that follow each other through an SM's port. */
typedef struct { double l2, dram, distinct, transfer, unqueued, beyond_queue; } Burst;

static inline void add_load(Burst *burst, const Reading *reading, double port) {
    burst->l2 += reading->l2;
    burst->dram += reading->dram;
    burst->distinct += reading->distinct;
    burst->beyond_queue = larger(burst->beyond_queue, burst->transfer + reading->latency);
    burst->transfer += port;
    burst->unqueued = larger(burst->unqueued, burst->transfer + reading->latency);
}

static HOT double latency_of(Engine *e, const Burst *burst) {
    return larger(burst->unqueued, request(e, e->now, burst->l2, burst->dram, burst->distinct) + burst->beyond_queue);
}

static inline double port_cycles(const Engine *e, const Op *op) {
    return op->by_tma ? op->cycles : op->cycles * (1 + e->stall);
}

HOT int issue_load(Engine *e, Role *role, Op *op) {
    role->copies_issued += op->group == COPIES;
    if (!op->num_ranks) return DONE;
    const Op *first = e->batch ? &e->batch->op : NULL;
    bool is_other = first && (first->barrier.ring != op->barrier.ring || first->barrier.slot != op->barrier.slot);
    if (is_other || (first && !op->barrier.ring && first->a.ring == op->a.ring)) TRY(flush_loads(e));
    Job *job = start_job(e, role, op);
    if (!job) return -1;
    job->op.cycles = port_cycles(e, op);
    *(e->batch ? &e->batch_end->next : &e->batch) = job;
    e->batch_end = job;
    return DONE;
}

int flush_loads(Engine *e) {
    Job *batch = e->batch;
    Sm *sm = batch->role->sm;
    double lag = batch->role->woken_at == e->now ? sm->barrier_cycles : 0.0, ports = 0.0;
    e->batch = NULL;
    for (const Job *job = batch; job; job = job->next) ports += job->op.cycles;
    if (sm->load_free > e->now + lag) {
        TRY(schedule(e, sm->load_free, DISPATCH, &batch->event));
        sm->load_free += ports;
        return 0;
    }
    sm->load_free = e->now + lag + ports;
    return dispatch_loads(e, batch, lag);
}

int dispatch_loads(Engine *e, Job *batch, double lag) {
    Role *role = batch->role;
    const Cluster *cluster = role->cluster;
    Burst burst = {0};
    bool is_masked = true;
    for (const Job *job = batch; job; job = job->next) {
        const Op *op = &job->op;
        Reading reading;
        TRY(op->kind == LOAD ? read_panel(e, role, op, &reading) : read_box(e, role, &op->box, &reading));
        is_masked &= op->group == COPIES && !op->box.nbytes;
        reading.l2 *= 1 + e->l2_multicast_cost * (op->num_ranks - 1);
        add_load(&burst, &reading, op->cycles);
    }
    double landed_at = e->now + lag + (is_masked ? 0.0 : latency_of(e, &burst));
    if (batch->op.group == COPIES) landed_at = role->copies_done_at = larger(landed_at, role->copies_done_at);
    TRY(schedule(e, landed_at, FINISH, &batch->event));
    for (const Job *job = batch; job && cluster->is_traced; job = job->next)
        for (int i = 0; i < job->op.num_ranks; i++)
            TRY(report_use(e, role, &job->op, cluster->ctas[rank_at(&job->op, i)].sm, job->issued_at + lag, landed_at));
    return 0;
}

int issue_copy_arrive(Engine *e, Role *role, Op *op) {
    if (!op->count) TRY(signal_barrier(e, barrier_at(&op->barrier, role->rank), 0, 1, role, BY_ROLE));
    role->copies_issued++;
    if (e->batch) TRY(flush_loads(e));
    Job *job = start_job(e, role, op);
    if (!job) return -1;
    job->issued_at = larger(e->now, role->sm->load_free);
    return schedule(e, job->issued_at, FOLLOW, &job->event);
}

int follow_copies(Engine *e, Job *job) {
    job->role->copies_done_at = larger(job->issued_at, job->role->copies_done_at);
    return schedule(e, job->role->copies_done_at, FINISH, &job->event);
}

static int fetched_at(Engine *e, Role *role, Op *first, const Op *end, double *out) {
    Sm *sm = role->sm;
    double nbytes = 0.0, ports = 0.0, slowdown = 1 + e->stall;
    for (Op *op = first; op < end; op++) {
        const Box *box = &op->box;
        bool is_small = (double)box->nbytes <= e->line_bytes;
        bool is_in_l1 = is_small && find_entry(&e->in_l1, (uint64_t)sm->idx, box->address, box->span, false);
        op->is_remote = box->nbytes && !is_in_l1;
        if (!op->is_remote) continue;
        nbytes += (double)box->nbytes;
        ports += op->cycles * slowdown;
    }
    *out = e->now + e->l1_hit_cycles;
    if (nbytes == 0) return 0;
    double wait = nbytes > e->line_bytes ? larger(0.0, sm->load_free - e->now) : 0.0;
    sm->load_free = larger(sm->load_free, e->now) + ports;
    Burst burst = {0};
    for (const Op *op = first; op < end; op++) {
        const Box *box = &op->box;
        Reading reading;
        if (!op->is_remote) continue;
        bool is_small = (double)box->nbytes <= e->line_bytes;
        if (is_small && !find_entry(&e->in_l1, (uint64_t)sm->idx, box->address, box->span, true)) return -1;
        TRY(read_box(e, role, box, &reading));
        add_load(&burst, &reading, op->cycles * slowdown);
    }
    *out = e->now + larger(latency_of(e, &burst), wait + ports + sm->load_latency_cycles);
    return 0;
}

int fetch_boxes(Engine *e, Role *role, Op *op) {
    double until;
    Cause cause = op->is_tensor ? LOADS : SCHEDULER;
    TRY(fetched_at(e, role, op - op->count, op, &until));
    if (role->cluster->grid->mma == Py_None) {
        TRY(charge(e, role->sm, role->cluster->started_at, LAUNCH));
        TRY(charge(e, role->sm, until, cause));
    }
    return pause_role(e, role, until, cause);
}

/* When a store has left the SM. The kernel lasts until it has arrived. */
static double sent_at(Engine *e, Sm *sm, double nbytes, double miss, bool reduces) {
    double moved = reduces ? 2 * nbytes : nbytes;
    double wait = request(e, e->now, moved + nbytes * (e->l2_write_cost - 1), moved * miss, nbytes);
    double sent = send_bytes(e, sm, nbytes, wait);
    sm->written_at = larger(sm->written_at, sent + sm->load_latency_cycles);
    return sent;
}

/* A store from registers holds its role, and one by TMA is a job. */
int issue_store(Engine *e, Role *role, Op *op) {
    const Grid *grid = role->cluster->grid;
    double sent = e->now, miss;
    if (op->kind == STORE || op->kind == STORE_DIRECT) {
        REQUIRE(op->part < op->parts, "there is no such subtile");
        sent = sent_at(e, role->sm, op->nbytes / op->parts, grid->output_miss, grid->accumulates);
    } else if (op->box.nbytes) {
        TRY(write_box(e, role, &op->box, &miss));
        sent = sent_at(e, role->sm, (double)op->box.nbytes, miss, op->reduces);
    }
    if (op->kind == STORE_DIRECT || op->kind == PUT) return pause_role(e, role, sent, EPILOGUE);
    role->cluster->worked_until = role->stores_done_at = larger(role->stores_done_at, sent);
    TRY(start_until(e, role, op, role->stores_done_at));
    return report_use(e, role, op, role->sm, e->now, role->stores_done_at);
}
