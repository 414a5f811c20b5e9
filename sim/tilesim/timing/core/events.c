/* The event queue, the roles that are ready, and the loop that runs both. */

#include "core.h"

enum { ACTION_BITS = 3 };
static const double LAST_CYCLE = 0x1p49; /* eighths of a cycle add up exactly until here */

static inline bool is_before(const Event *a, const Event *b) {
    return (a->eighths < b->eighths) | ((a->eighths == b->eighths) & (a->order < b->order));
}

static inline void sift_up(Event *heap, size_t at, Event event) {
    for (; at && is_before(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = event;
}

/* Times are rounded up to eighths of a cycle. Events at equal times keep their order. */
int schedule(Engine *e, double when, Action action, void *subject) {
    REQUIRE(when < LAST_CYCLE, "the run lasts too many cycles");
    if (e->num_events == e->events_room) TRY(grow(&e->events, &e->events_room, e->num_events + 1, sizeof(Event)));
    double eighths = 8 * larger(e->now, when);
    int64_t whole = (int64_t)eighths;
    Event event = {(uint64_t)(whole + ((double)whole < eighths)), e->events_made++ << ACTION_BITS | action, subject};
    sift_up(e->events, e->num_events++, event);
    return 0;
}

/* The hole goes down to a leaf first, since the last event nearly always belongs there. */
static Event pop(Engine *e) {
    Event *heap = e->events, first = heap[0];
    size_t size = --e->num_events, at = 0;
    for (size_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += is_before(&heap[child + 1], &heap[child]);
        if (child == size) break;
        heap[at] = heap[child];
    }
    sift_up(heap, at, heap[size]);
    return first;
}

static int append_ready(Engine *e, Role *role) {
    if (e->ready_end == e->ready_room) TRY(grow(&e->ready, &e->ready_room, e->ready_end + 1, sizeof(Role *)));
    e->ready[e->ready_end++] = role;
    return 0;
}

/* A role is in the queues at most once and cannot exit meanwhile, so they never outlive it. */
static int claim(Role *role) {
    REQUIRE(!role->is_scheduled && !role->is_waiting && !role->has_exited, "a role is woken twice");
    role->is_scheduled = true;
    return 0;
}

int make_ready(Engine *e, Role *role) {
    TRY(claim(role));
    return append_ready(e, role);
}

int resume_at(Engine *e, Role *role, double when) {
    TRY(claim(role));
    return schedule(e, when, RESUME, role);
}

/* A job keeps its role's cluster. One with no role is a call of its op's `source` with its `value`. */
Job *new_job(Engine *e, Role *role, const Op *op) {
    if (!e->free_jobs) {
        JobChunk *chunk = calloc(1, sizeof *chunk);
        if (!chunk) return PyErr_NoMemory(), NULL;
        chunk->next = e->chunks;
        e->chunks = chunk;
        for (size_t i = 1; i < sizeof chunk->jobs / sizeof(Job); i++) chunk->jobs[i - 1].next = &chunk->jobs[i];
        e->free_jobs = chunk->jobs;
    }
    Job *job = e->free_jobs;
    e->free_jobs = job->next;
    job->next = NULL;
    job->role = role;
    job->issued_at = e->now;
    job->op = *op;
    Py_XINCREF(op->source);
    Py_XINCREF(op->value);
    if (role) role->cluster->users++;
    return job;
}

void free_job(Engine *e, Job *job) {
    Py_CLEAR(job->op.source);
    Py_CLEAR(job->op.value);
    if (job->role) release_cluster(e, job->role->cluster);
    job->next = e->free_jobs;
    e->free_jobs = job;
}

static int call_python(Engine *e, Job *job) {
    TRY(discard(PyObject_CallFunctionObjArgs(job->op.source, job->op.value, NULL)));
    free_job(e, job);
    return 0;
}

static int start_roles(Engine *e, Cluster *cluster) {
    for (int i = 0; i < cluster->num_roles; i++) TRY(append_ready(e, &cluster->roles[i]));
    return 0;
}

static int fire(Engine *e, Action action, void *subject) {
    switch (action) {
    case RESUME: return append_ready(e, subject);
    case START: return start_roles(e, subject);
    case FINISH: return finish_jobs(e, subject);
    case DISPATCH: return dispatch_loads(e, subject, 0.0);
    case FOLLOW: return follow_copies(e, subject);
    case CALL: return call_python(e, subject);
    }
    return 0;
}

int run_events(Engine *e) {
    int64_t watch_at = e->resumes + (int64_t)e->watch_resumes;
    while (e->num_events) {
        Event event = pop(e);
        e->now = (double)(int64_t)event.eighths * 0.125;
        TRY(fire(e, (Action)(event.order & ((1 << ACTION_BITS) - 1)), event.subject));
        while (e->ready_first < e->ready_end) {
            Role *role = e->ready[e->ready_first++];
            if (e->ready_first == e->ready_end) e->ready_first = e->ready_end = 0;
            e->resumes++;
            TRY(run_role(e, role));
            if (e->batch) TRY(flush_loads(e));
            if (e->resumes == watch_at) {
                watch_at += (int64_t)e->watch_resumes;
                TRY(discard(PyObject_CallNoArgs(e->hooks.watch)));
            }
        }
    }
    return 0;
}
