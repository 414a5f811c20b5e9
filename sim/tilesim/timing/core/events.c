/* The roles that are ready, the jobs that are pending, and the loop that runs both. */

#include "core.h"

static HOT int append_ready(Engine *e, Role *role) {
    if (e->ready_end == e->ready_room) TRY(grow(&e->ready, &e->ready_room, e->ready_end + 1, sizeof(Role *)));
    e->ready[e->ready_end++] = role;
    return 0;
}

/* A role is in the queues at most once and cannot exit meanwhile, so they never outlive it. */
static HOT int claim(Role *role) {
    REQUIRE(!role->is_scheduled && !role->is_waiting && !role->has_exited, "a role is woken twice");
    role->is_scheduled = true;
    return 0;
}

HOT int make_ready(Engine *e, Role *role) {
    TRY(claim(role));
    return append_ready(e, role);
}

int resume_at(Engine *e, Role *role, double when) {
    TRY(claim(role));
    return schedule(e, when, RESUME, &role->event);
}

static COLD int add_jobs(Engine *e) {
    JobChunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk) return PyErr_NoMemory(), -1;
    chunk->next = e->chunks;
    e->chunks = chunk;
    for (size_t i = 1; i < sizeof chunk->jobs / sizeof(Job); i++) chunk->jobs[i - 1].next = &chunk->jobs[i];
    e->free_jobs = chunk->jobs;
    return 0;
}

/* A job keeps its role's cluster. One with no role is a call of its op's `source` with its `value`. */
HOT Job *new_job(Engine *e, Role *role, const Op *op) {
    if (!e->free_jobs && add_jobs(e) < 0) return NULL;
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

HOT void free_job(Engine *e, Job *job) {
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
    for (Event *event; (event = next_event(&e->queue));) {
        e->now = (double)event->eighths * 0.125;
        TRY(fire(e, event->action, event));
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
