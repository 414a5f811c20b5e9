/* The queues of L2 and DRAM, as in reference/memory.py. */

#include "core.h"

/* The library's own, as Python calls it. A compiler would turn some powers into products, which round otherwise. */
double power(double base, double exponent) {
    static double (*volatile function)(double, double) = pow;
    return function(base, exponent);
}

static COLD void end_window(Engine *e, double now) {
    double served = e->dram_bytes / e->dram_bytes_per_cycle - e->dram_wait, elapsed = now - e->window_began;
    double load = smaller(1.0, (served - e->served_cycles) / elapsed + e->others);
    e->dram_load = load + (e->dram_load - load) * exp(-elapsed / e->recent_cycles);
    e->stall = power(1 - e->dram_stall * power(e->dram_load, 2), -0.5) - 1;
    e->served_cycles = served;
    e->window_began = now;
    e->window_ends = now + e->window_cycles;
}

HOT double request(Engine *e, double now, double l2, double dram, double distinct) {
    double elapsed = now - e->memory_time;
    e->memory_time = now;
    e->l2_bytes += l2;
    e->dram_bytes += dram;
    e->distinct_bytes += distinct;
    e->l2_wait = larger(0.0, e->l2_wait - elapsed) + l2 / e->l2_bytes_per_cycle;
    e->dram_wait = larger(0.0, e->dram_wait - elapsed * (1 - e->others)) + dram / e->dram_bytes_per_cycle;
    if (now > e->window_ends) end_window(e, now);
    return larger(e->l2_wait, e->dram_wait);
}

double send_bytes(Engine *e, Sm *sm, double nbytes, double wait) {
    sm->store_free = larger(sm->store_free, e->now) + nbytes / sm->store_bytes_per_cycle;
    return larger(sm->store_free, e->now + wait);
}
