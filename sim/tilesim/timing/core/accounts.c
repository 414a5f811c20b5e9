/* The account of each tensor core's time, as in reference/sms.py. */

#include "core.h"

static int add_span(Engine *e, const Sm *sm, Cause kind, double begin, double end, PyObject *label) {
    TRY(grow(&e->spans, &e->spans_room, e->num_spans + 1, sizeof(Span)));
    e->spans[e->num_spans++] = (Span){sm->idx, kind, begin, end, 0.0, Py_XNewRef(label)};
    return 0;
}

int charge(Engine *e, Sm *sm, double until, Cause cause) {
    if (until <= sm->cursor) return 0;
    sm->idle[cause] += until - sm->cursor;
    if (e->records) TRY(add_span(e, sm, cause, sm->cursor, until, NULL));
    sm->cursor = until;
    return 0;
}

static int charge_waiting(Engine *e, const Cluster *cluster, Sm *sm, double until, Cause cause) {
    return charge(e, sm, until, cause == SCHEDULER && cluster->skipped_at >= sm->cursor ? EMPTY_TILES : cause);
}

/* Splits the gap before a tile's first MMA by what its role waited for, in turn, and lastly its operands. */
int begin_mainloop(Engine *e, Role *role, Mainloop *mainloop, PyObject *label) {
    Sm *sm = mainloop->sm;
    double begin = larger(e->now, sm->tensor_free);
    if (begin > sm->cursor) {
        Cause order[] = {EPILOGUE, LOADS, SCHEDULER}; /* by name, where the times are equal */
        for (int i = 1; i < 3; i++) {
            for (int j = i; j && role->waits[order[j]] < role->waits[order[j - 1]]; j--) {
                Cause later = order[j - 1];
                order[j - 1] = order[j];
                order[j] = later;
            }
        }
        TRY(charge(e, sm, role->cluster->started_at, LAUNCH));
        for (int i = 0; i < 3; i++)
            TRY(charge_waiting(e, role->cluster, sm, smaller(role->waits[order[i]], begin), order[i]));
        TRY(charge(e, sm, begin, LOADS));
    }
    if (!e->records) return 0;
    mainloop->span = (Py_ssize_t)e->num_spans;
    return add_span(e, sm, mainloop->is_real ? MAINLOOP : EMPTY_TILES, begin, begin, label);
}

/* Runs an MMA of that length once the tensor core is free. Gives the time it ends. */
HOT double occupy(Engine *e, const Mainloop *mainloop, double cycles) {
    Sm *sm = mainloop->sm;
    double begin = larger(e->now, sm->tensor_free), end = begin + cycles;
    if (begin > sm->cursor) sm->idle[LOADS] += begin - sm->cursor;
    sm->cursor = end;
    sm->tensor_free = end + cycles * e->stall;
    *(mainloop->is_real ? &sm->busy : &sm->idle[EMPTY_TILES]) += cycles;
    if (mainloop->span >= 0) {
        e->spans[mainloop->span].end = end;
        e->spans[mainloop->span].busy += cycles;
    }
    return end;
}

int vacate(Engine *e, Cluster *cluster, Sm *sm) {
    if (cluster->worked_until < 0 && cluster->skipped_at >= 0) return charge(e, sm, e->now, EMPTY_TILES);
    TRY(charge(e, sm, cluster->started_at, LAUNCH));
    TRY(charge(e, sm, smaller(e->now, cluster->worked_until), EPILOGUE));
    return charge_waiting(e, cluster, sm, e->now, SCHEDULER);
}
