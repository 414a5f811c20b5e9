/* The core: an engine that gives the cycles of timing/reference/ to the last bit. It holds no policy and no cost.
 *
 * It explains nothing. Wherever the machine would raise, or an op is not of the plain kind that the core expects, it
 * gives up, and the run is repeated on SimPy. A function that returns an int gives -1 with a Python exception set.
 * After that the engine is only closed, which frees everything in whatever state it is.
 */
#ifndef TILESIM_CORE_H
#define TILESIM_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* For the few functions that every k-step calls. */
#ifdef __GNUC__
#define HOT inline __attribute__((always_inline))
#define COLD __attribute__((cold, noinline))
#else
#define HOT
#define COLD
#endif

#define TRY(call) do { if ((call) < 0) return -1; } while (0)
#define TAKE_BOOL(result, out) do { int truth = take_truth(result); TRY(truth); (out) = truth; } while (0)
#define REQUIRE(holds, why) do { if (!(holds)) return give_up(why); } while (0)

enum { MAX_RANKS = 16, MAX_OPERANDS = 4, MAX_COPY_GROUPS = 64, MAX_K = 1 << 24, MAX_COUNT = (1 << 20) - 1 };
enum { RESPONSE_BYTES = 16 };
enum { DONE, BLOCKED }; /* what a step gives, unless it fails */

/* In the order of IDLE_CAUSES, and then what a span of the timeline may be besides. */
typedef enum { LAUNCH, LOADS, EPILOGUE, SCHEDULER, EMPTY_TILES, TAIL, HELD, NUM_CAUSES, MAINLOOP = NUM_CAUSES } Cause;
typedef enum { NO_GROUP, MMAS, STORES, COPIES, TMA_LOADS, COMMITS, REMOTE, NUM_GROUPS } Group;

/* The classes of op that the core runs itself. Python runs a PYTHON op, and a BOX is one part of the next FETCH. */
#define KINDS(X) \
    X(WAIT, "Wait") X(ARRIVE, "Arrive") X(AWAIT, "Await") X(MMA_WAIT, "MmaWait") X(COPY_WAIT, "CopyWait") \
    X(COMMIT_COPIES, "CommitCopies") X(FENCE, "Fence") X(COMPUTE, "Compute") X(READ, "Read") X(WRITE, "Write") \
    X(LOAD, "Load") X(BOX_LOAD, "BoxLoad") X(COPY_ARRIVE, "CopyArrive") X(FETCH, "Fetch") X(MMA, "Mma") \
    X(MULTIPLY, "Multiply") X(COMMIT, "Commit") X(ORDERED_COMMIT, "OrderedCommit") X(READ_ACC, "ReadAcc") \
    X(DRAIN, "Drain") X(STORE, "Store") X(STORE_DIRECT, "StoreDirect") X(BOX_STORE, "BoxStore") X(PUT, "Put") \
    X(TENSOR_COPY, "TensorCopy") X(TRY_CANCEL, "TryCancel") X(SKIP, "Skip") X(REPEAT, "Repeat") \
    X(ISSUE, "Issue") X(ARRIVE_AND_WAIT, "ArriveAndWait") X(PYTHON, "Op") X(BOX, "")
#define AS_ENUM(name, text) name,
typedef enum { KINDS(AS_ENUM) NUM_KINDS } Kind;

/* The attributes that are read often, as interned strings. */
#define NAMES(X) \
    X(a) X(acc) X(accumulate) X(b) X(barrier) X(barriers) X(begins_tile) X(block) X(bounds) X(box) X(boxes) X(buffer) \
    X(cluster) X(count) X(cta) X(ctas) X(cycles) X(elements) X(group) X(idx) X(is_multicast) X(is_tensor) X(k) X(lap) \
    X(moves) X(multicast) X(nbytes) X(pair) X(parity) X(part) X(parts) X(pending) X(ranks) X(reduces) X(role) \
    X(roles) X(rows) X(saw_failure) X(send) X(shape) X(shared) X(sharers) X(slots) X(tile) X(tx) X(useful) \
    X(value) X(instructions) X(is_epilogue) X(by_tma) X(descriptor) X(_cluster_idx) X(__self__) X(scales)
#define AS_FIELD(name) PyObject *name;
typedef struct { NAMES(AS_FIELD) } Names;
extern Names names;

/* What the engine needs of Python, as the attributes that engine.py gives it. */
#define HOOKS(X) \
    X(Accumulator) X(Barrier) X(Block) X(Buffer) X(Generator) X(ReadAcc) X(Response) X(Role) X(Sum) X(Tile) \
    X(blocked) X(unwritten) X(kind_of) X(ring_of) X(make_sum) X(multiply_add) X(watch) X(breathe) X(used) \
    X(cancel) X(skipped)
typedef struct { HOOKS(AS_FIELD) } Hooks;

#define GRID_HOOKS(X) \
    X(execute) X(exit) X(store) X(move) X(empty_ids) X(is_real) X(share_inside) X(stored_bytes) X(mma) X(operands) \
    X(rows) X(use_cta_group) X(carried)
typedef struct {
    GRID_HOOKS(AS_FIELD)
    double mma_elements, roles_per_sm, step_bytes, output_miss, first_miss[MAX_OPERANDS];
    bool accumulates, is_blackwell, has_mma[2]; /* without `pair`, and with it */
} Grid;

typedef struct { int32_t group, m, n; } Tile;
typedef struct { int32_t operand, group, idx, k; } Block;
typedef struct { Tile tile; int32_t k_begin, k_end, part, parts; } Sum;
typedef struct { uint64_t address, span, stride; int32_t nbytes, stamp; } Box; /* equal stamps mean equal bounds */

/* What a cell holds. A `Sum` of one range of k-steps and a `Block` are unpacked, and all else stays an object. */
typedef struct {
    enum { UNWRITTEN, A_BLOCK, A_SUM, AN_OBJECT } kind;
    union { Block block; Sum sum; int32_t stamp; };
    PyObject *object;
} Value;

/* A role, a job or a cluster has at most one event pending, which is its first member. */
typedef enum { RESUME, START, FINISH, DISPATCH, FOLLOW, CALL } Action;
typedef struct Event { struct Event *next; int64_t eighths; Action action; } Event;

typedef struct Role Role;
typedef struct Cluster Cluster;

typedef struct {
    int64_t tx;
    int32_t count, pending;
    int32_t parity, inbound; /* arrivals on their way to it */
    Role *first_waiter, *last_waiter;
} Barrier;

/* One declaration in all CTAs of a cluster: barriers by rank and slot, or cells by rank, slot and part. */
typedef struct Ring {
    struct Ring *next;
    PyObject *shared;
    int32_t stages, parts;
    int64_t nbytes;
    size_t size;
    Barrier *barriers;
    Value *cells;
} Ring;

enum { WHOLE = -1 };
typedef struct { Ring *ring; int32_t slot; int16_t rank, part; } Place;

/* An op as it is in the running lap. Its kind says which fields count. A run is as fast as these are small. */
typedef struct {
    uint8_t kind, group, num_ranks, sharers;
    bool pair : 1, accumulate : 1, begins_tile : 1, moves : 1, takes_sum : 1, reduces : 1, is_remote : 1;
    bool is_tensor : 1, blocks : 1, is_epilogue : 1, by_tma : 1;
    uint64_t ranks;    /* four bits for each */
    int32_t count, tx; /* arrivals and bytes; or a parity, pending jobs, a FETCH's boxes, a MULTIPLY's bits and size */
    union { Place barrier, acc; };
    Place a, b; /* a load's or a store's buffer is `a` */
    double cycles;
    union {
        Block block;
        Box box;
        struct { Tile tile; int32_t part, parts; double nbytes; };
        struct {
            double latency;
            union {
                struct { double useful; int32_t seen[4]; };
                Ring *scales[2]; /* of an MMA's `a` and `b`, in the same slots as those */
            };
        };
    };
    PyObject *source, *value;
} Op;

/* An async op on its way. Loads that travel together are chained. */
typedef struct Job {
    Event event;
    struct Job *next;
    Role *role;
    double issued_at;
    Op op;
} Job;

typedef struct JobChunk { struct JobChunk *next; Job jobs[64]; } JobChunk;

typedef struct { int32_t k; double touched; } PassStart;
typedef struct {
    double inside, first_miss, missed_at, missing;
    uint64_t *touched;
    PassStart *passes;
    size_t num_words, num_passes, passes_room;
} Region;

typedef struct { Region *region; int32_t group, idx, next_k; double miss, weight, slowed; } Pass;
typedef struct { double l2, dram, distinct, latency; } Reading;

typedef struct { uint64_t key[3]; Region *region; bool is_used; } Entry;
typedef struct { Entry *entries; size_t size, room; } Table;

typedef struct { PyObject *rows; int32_t nbytes, receivers; bool by_tma; double cycles; } LoadCost;

#define SM_FIGURES(X) \
    X(barrier_cycles) X(remote_cycles) X(load_latency_cycles) X(dram_extra_cycles) \
    X(store_bytes_per_cycle) X(drain_elements_per_cycle) X(smem_bytes_per_cycle)
#define AS_FIGURE(name) double name;
typedef struct {
    int32_t idx;
    SM_FIGURES(AS_FIGURE)
    PyObject *multiply, *load, *issue;
    LoadCost load_costs[MAX_OPERANDS]; /* the latest answers of `load` and of `multiply` */
    PyObject *shape;
    double mma_cycles, mma_latency;
    double load_free, store_free, tensor_free, drain_free, issue_free, written_at, cursor, busy, idle[NUM_CAUSES];
} Sm;

typedef struct { int32_t sm; Cause kind; double begin, end, busy; PyObject *label; } Span;
typedef struct { Sm *sm; bool is_real; Py_ssize_t span; } Mainloop;

struct Role {
    Event event;
    Cluster *cluster;
    Sm *sm;
    int32_t rank;
    PyObject *object, *program, *expansion; /* the last gives the ops of a `Repeat` that the core cannot run whole */
    PyObject *python_op;                    /* that it is blocked on */

    Op *lap;
    size_t lap_size, lap_room, pc;
    int64_t laps_left;
    int32_t slots, k;
    Value last_read;
    bool gives_value, is_held, is_scheduled, is_waiting, has_exited, drains, is_loader;
    Role *next_waiter;

    uint8_t awaited;
    int64_t allowed, unfinished[NUM_GROUPS], copies_issued, num_copy_groups, *copy_groups;
    double waits[SCHEDULER + 1], woken_at, mmas_done_at, multicast_done_at, copies_done_at, stores_done_at;
    Mainloop mainloops[2];
    int32_t num_mainloops;
    Pass passes[MAX_OPERANDS];
    Sum stored; /* subtiles up to `part` that the output has not been told of */
};

typedef struct { PyObject *object; Sm *sm; int32_t live_roles; } Cta;

enum { KNOWN_PLACES = 64 };
typedef struct { PyObject *object; Place place; } KnownPlace;

struct Cluster {
    Event event;
    Cluster *previous, *next;
    PyObject *object;
    Grid *grid;
    Ring *rings;
    int64_t users; /* its live roles and their jobs */
    int32_t size, num_roles, live_roles;
    bool is_traced;
    double started_at, skipped_at, worked_until;
    Cta ctas[MAX_RANKS];
    KnownPlace *known; /* by a hash of the object's address */
    Role roles[];
};

enum { WHEEL_CYCLES = 1 << 13 };
typedef struct { int64_t eighths, order; Event *event; } FarEvent;
typedef struct {
    int64_t cycle, num_near, num_pushed;
    FarEvent *heap;
    size_t heap_size, heap_room;
    uint64_t is_taken[WHEEL_CYCLES / 64];
    Event *wheel[WHEEL_CYCLES];
} Queue;

#define CHIP_FIGURES(X) \
    X(l2_bytes_per_cycle) X(dram_bytes_per_cycle) X(dram_stall) X(l2_hit_mb) X(l2_miss_mb) X(l2_write_cost) \
    X(window_cycles) X(recent_cycles) X(pieces_of_a_load) X(latency_levels) X(line_bytes) X(l1_hit_cycles) \
    X(load_latency_cycles) X(dram_extra_cycles) X(dram_queue_cycles) X(dirty_bytes) X(l2_multicast_cost) \
    X(max_jobs) X(watch_resumes) X(zoom_sm)

typedef struct {
    PyObject_HEAD
    double now;
    bool was_opened, is_open, is_running, records;
    Hooks hooks;
    CHIP_FIGURES(AS_FIGURE)
    PyObject *kinds, *declarations, *by_object; /* dicts: a class's kind, a `Shared`'s sizes, a cluster's address */

    Role **ready;
    size_t ready_first, ready_end, ready_room;
    int64_t resumes, steps, num_jobs;
    int32_t stamps;

    Sm *sms;
    Grid *grids;
    Py_ssize_t num_sms, num_grids;
    Cluster *clusters;
    JobChunk *chunks;
    Job *free_jobs, *batch, *batch_end;
    Span *spans;
    size_t num_spans, spans_room;

    double l2_bytes, dram_bytes, distinct_bytes, l2_wait, dram_wait, memory_time;
    double stall, others, dram_load, served_cycles, window_began, window_ends;
    Table regions, in_l1;
    double loaded_bytes, missed_bytes, flops, bf16_flops;
    int64_t num_boxes, num_mainloops;
    Queue queue;
} Engine;

/* Who wakes a role: another role, or a job that brings operands, one that is part of a result, or any other. */
typedef enum { BY_ROLE, BY_OPERANDS, BY_RESULT, BY_OTHER_JOB } Waker;

static inline double larger(double a, double b) { return b > a ? b : a; }
static inline double smaller(double a, double b) { return b < a ? b : a; }

static inline int rank_at(const Op *op, int i) { return (int)(op->ranks >> 4 * i & 15); }
static inline void add_rank(Op *op, int64_t rank) { op->ranks |= (uint64_t)rank << 4 * op->num_ranks++; }

static inline Barrier *barrier_at(const Place *place, int rank) {
    return &place->ring->barriers[(size_t)rank * (size_t)place->ring->stages + (size_t)place->slot];
}

/* The first of the place's cells. */
static inline Value *cell_at(const Place *place, int rank) {
    size_t slot = (size_t)rank * (size_t)place->ring->stages + (size_t)place->slot;
    return &place->ring->cells[slot * (size_t)place->ring->parts + (size_t)(place->part == WHOLE ? 0 : place->part)];
}

/* python.c */
COLD int give_up(const char *why);
int grow(void *array, size_t *room, size_t needed, size_t item_bytes);
int discard(PyObject *result);
int take_int(PyObject *result, int64_t least, int64_t most, int64_t *out);
int take_count(PyObject *result, int32_t least, int32_t most, int32_t *out);
int take_double(PyObject *result, double *out);
int take_truth(PyObject *result);
int index_of(PyObject *text, const char *const *choices, int num_choices);

/* lifetime.c */
int open_engine(Engine *e, PyObject *python, PyObject *sms, PyObject *grids);
void close_engine(Engine *e);

/* queue.c */
int schedule(Engine *e, double when, Action action, Event *event);
Event *next_event(Queue *queue);

/* events.c */
int make_ready(Engine *e, Role *role);
int resume_at(Engine *e, Role *role, double when);
Job *new_job(Engine *e, Role *role, const Op *op);
void free_job(Engine *e, Job *job);
int run_events(Engine *e);

/* clusters.c */
int admit(Engine *e, PyObject *object, Grid *grid, PyObject *sms, double starts_at);
void release_cluster(Engine *e, Cluster *cluster);
void free_cluster(Engine *e, Cluster *cluster);
Cluster *cluster_of(Engine *e, PyObject *object);
Cluster *cluster_around(Engine *e, PyObject *cta, int32_t *rank);
Role *role_of(Engine *e, PyObject *object);
int place_of(Engine *e, Cluster *cluster, PyObject *placed, Place *out);
int address_of(Engine *e, Role *role, PyObject *address, Place *out);

/* cells.c */
void set_value(Value *cell, const Value *value);
void write_cells(const Place *place, int rank, const Value *value);
const Value *read_cells(const Place *place, int rank);
int block_of(const Grid *grid, PyObject *object, Block *out);
int unpack_value(Engine *e, const Grid *grid, PyObject *object, Value *out);
PyObject *pack_value(Engine *e, const Grid *grid, const Value *value);

/* decode.c */
int take_group(PyObject *name, uint8_t *out);
int kind_of(Engine *e, PyObject *op);
int decode(Engine *e, Role *role, PyObject *op, Kind kind);
void clear_lap(Role *role);

/* roles.c */
int run_role(Engine *e, Role *role);
int pause_role(Engine *e, Role *role, double until, Cause cause);
int wake(Engine *e, Role *role, const Role *by, Waker waker);

/* jobs.c */
int signal_barrier(Engine *e, Barrier *barrier, int32_t arrivals, int64_t tx, const Role *by, Waker waker);
Job *start_job(Engine *e, Role *role, const Op *op);
int start_until(Engine *e, Role *role, const Op *op, double finishes_at);
int issue_cancel(Engine *e, Role *role, Op *op);
int finish_jobs(Engine *e, Job *job);
int report_use(Engine *e, const Role *role, const Op *op, const Sm *sm, double begin, double end);

/* tensor.c */
int issue_mma(Engine *e, Role *role, Op *op);
int issue_multiply(Engine *e, Role *role, Op *op);
int issue_commit(Engine *e, Role *role, Op *op);
int finish_mma(Engine *e, Role *role, const Op *op);
int read_accumulator(Role *role, const Op *op);

/* transfers.c */
int issue_load(Engine *e, Role *role, Op *op);
int flush_loads(Engine *e);
int dispatch_loads(Engine *e, Job *batch, double lag);
int issue_copy_arrive(Engine *e, Role *role, Op *op);
int follow_copies(Engine *e, Job *job);
int fetch_boxes(Engine *e, Role *role, Op *op);
int issue_store(Engine *e, Role *role, Op *op);

/* output.c */
int subtile_of(Engine *e, const Value *value, int32_t *part, int32_t *parts);
int store_subtile(Engine *e, Role *role, const Value *value, Tile tile, int32_t part, int32_t parts);
int report_stored(Engine *e, Role *role);

/* memory.c */
double power(double base, double exponent);
double request(Engine *e, double now, double l2, double dram, double distinct);
double send_bytes(Engine *e, Sm *sm, double nbytes, double wait);

/* cache.c */
Entry *find_entry(Table *table, uint64_t tag, uint64_t first, uint64_t second, bool adds);
void free_table(Table *table);
int read_panel(Engine *e, Role *role, const Op *op, Reading *out);
int read_box(Engine *e, Role *role, const Box *box, Reading *out);
int write_box(Engine *e, Role *role, const Box *box, double *miss);

/* accounts.c */
int charge(Engine *e, Sm *sm, double until, Cause cause);
int begin_mainloop(Engine *e, Role *role, Mainloop *mainloop, PyObject *label);
double occupy(Engine *e, const Mainloop *mainloop, double cycles);
int vacate(Engine *e, Cluster *cluster, Sm *sm);

#endif
