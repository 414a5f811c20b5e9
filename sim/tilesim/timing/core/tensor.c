/* The tensor core: when multiplies and commits end, and which k-steps an accumulator holds. */

#include "core.h"

static inline bool belong_together(const Value *a, const Value *b) {
    return a->kind == A_BLOCK && b->kind == A_BLOCK && a->block.operand == 0 && b->block.operand == 1 &&
           a->block.group == b->block.group && a->block.k == b->block.k;
}

static inline Tile tile_of(const Value *a, const Value *b) {
    return belong_together(a, b) ? (Tile){a->block.group, a->block.idx, b->block.idx} : (Tile){-1, -1, -1};
}

/* One for the role's SM, and one for its pair's. */
static COLD int begin_mainloops(Engine *e, Role *role, const Op *op) {
    Cluster *cluster = role->cluster;
    cluster->worked_until = larger(cluster->worked_until, 0.0);
    role->num_mainloops = 1 + op->pair;
    for (int i = 0; i < role->num_mainloops; i++) {
        Mainloop *mainloop = &role->mainloops[i];
        *mainloop = (Mainloop){cluster->ctas[role->rank ^ i].sm, true, -1};
        if (op->kind == MULTIPLY) {
            TRY(begin_mainloop(e, role, mainloop, role->object));
            continue;
        }
        Tile tile = tile_of(cell_at(&op->a, role->rank ^ i), cell_at(&op->b, role->rank));
        PyObject *label = Py_BuildValue("(iii)", tile.group, tile.m, tile.n);
        PyObject *is_real = label ? PyObject_CallFunctionObjArgs(cluster->grid->is_real, label, NULL) : NULL;
        int status = take_truth(is_real);
        mainloop->is_real = status;
        if (status >= 0) status = begin_mainloop(e, role, mainloop, label);
        Py_XDECREF(label);
        TRY(status);
    }
    return 0;
}

/* Gives the tensor cores the op, and holds its role or starts its job. */
static int run_on_tensor_cores(Engine *e, Role *role, const Op *op) {
    double done = 0.0;
    for (int i = 0; i < role->num_mainloops; i++) {
        double end = occupy(e, &role->mainloops[i], op->cycles);
        done = larger(done, end);
        TRY(report_use(e, role, op, role->mainloops[i].sm, end - op->cycles, end));
    }
    if (op->blocks) return resume_at(e, role, done + op->latency) < 0 ? -1 : BLOCKED;
    role->mmas_done_at = larger(role->mmas_done_at, done + op->latency);
    return start_until(e, role, op, role->mmas_done_at);
}

int issue_mma(Engine *e, Role *role, Op *op) {
    if (!op->accumulate || !role->num_mainloops) TRY(begin_mainloops(e, role, op));
    return run_on_tensor_cores(e, role, op);
}

/* Asks Python for the share that lies inside the matrices, unless the buffers hold the same bounds as last time. */
static int find_useful(Role *role, Op *op) {
    PyObject *bounds[4] = {NULL};
    bool is_known = true;
    for (int i = 0; i < 2 + 2 * op->pair; i++) {
        const Place *place = i & 1 ? &op->b : &op->a;
        const Value *value = place->ring ? cell_at(place, role->rank ^ (i >> 1)) : NULL;
        bool has_bounds = value && value->kind == AN_OBJECT;
        int32_t stamp = has_bounds ? value->stamp : 0;
        bounds[i] = has_bounds ? value->object : Py_None;
        is_known &= op->seen[i] == stamp;
        op->seen[i] = stamp;
    }
    if (is_known) return 0;
    PyObject *useful = PyObject_CallFunctionObjArgs(op->value, bounds[0], bounds[1], bounds[2], bounds[3], NULL);
    return take_double(useful, &op->useful);
}

int issue_multiply(Engine *e, Role *role, Op *op) {
    if (op->begins_tile || !role->num_mainloops) {
        TRY(begin_mainloops(e, role, op));
        e->num_mainloops += role->num_mainloops;
    }
    TRY(find_useful(role, op));
    double flops = 2.0 * op->tx * role->num_mainloops * op->useful;
    e->flops += flops;
    e->bf16_flops += flops * op->count / 16;
    return run_on_tensor_cores(e, role, op);
}

int issue_commit(Engine *e, Role *role, Op *op) {
    double done = larger(role->mmas_done_at, e->now + role->sm->barrier_cycles);
    if (op->kind == COMMIT) return start_until(e, role, op, op->is_remote ? done + role->sm->remote_cycles : done);
    if (op->is_remote) role->multicast_done_at = done + role->sm->remote_cycles;
    return start_until(e, role, op, larger(done, role->multicast_done_at));
}

/* For k-steps in any other order than one range, and for sums that have gone wrong. */
static COLD int add_in_python(Engine *e, const Grid *grid, Value *acc, const Value *a, const Value *b) {
    PyObject *total = pack_value(e, grid, acc), *left = total ? pack_value(e, grid, a) : NULL;
    PyObject *right = left ? pack_value(e, grid, b) : NULL;
    PyObject *sum = right ? PyObject_CallFunctionObjArgs(e->hooks.multiply_add, total, left, right, NULL) : NULL;
    Py_XDECREF(total);
    Py_XDECREF(left);
    Py_XDECREF(right);
    if (sum) set_value(acc, &(Value){.kind = AN_OBJECT, .object = sum});
    return discard(sum);
}

/* Scales follow A and B among the operands: both in that order, or only one. */
static int check_scales(const Grid *grid, Ring *ring, const Place *slot, int rank, Block data) {
    const Value *scales = read_cells(&(Place){ring, slot->slot, 0, WHOLE}, rank);
    if (!scales) return -1;
    data.operand = PyTuple_Size(grid->operands) == MAX_OPERANDS ? data.operand + 2 : 2;
    REQUIRE(scales->kind == A_BLOCK && !memcmp(&scales->block, &data, sizeof data), "an MMA has the wrong scales");
    return 0;
}

static HOT int multiply_add(Engine *e, Role *role, const Op *op, int rank, const Value *b) {
    const Value *a = read_cells(&op->a, rank);
    if (!a) return -1;
    REQUIRE(belong_together(a, b), "an MMA's operands do not belong together");
    if (op->scales[0]) TRY(check_scales(role->cluster->grid, op->scales[0], &op->a, rank, a->block));
    if (op->scales[1]) TRY(check_scales(role->cluster->grid, op->scales[1], &op->b, rank, b->block));
    Value *acc = cell_at(&op->acc, rank);
    Tile tile = tile_of(a, b);
    int32_t k = a->block.k;
    if (!op->accumulate) {
        set_value(acc, &(Value){.kind = A_SUM, .sum = {tile, k, k + 1, 0, 1}});
        return 0;
    }
    REQUIRE(acc->kind != UNWRITTEN, "an MMA adds to an unwritten accumulator");
    bool is_same_tile = acc->kind == A_SUM && !memcmp(&acc->sum.tile, &tile, sizeof tile);
    if (is_same_tile && k == acc->sum.k_end) acc->sum.k_end++;
    else if (is_same_tile && k == acc->sum.k_begin - 1) acc->sum.k_begin--;
    else return add_in_python(e, role->cluster->grid, acc, a, b);
    return 0;
}

int finish_mma(Engine *e, Role *role, const Op *op) {
    const Value *b = read_cells(&op->b, role->rank);
    if (!b) return -1;
    if (op->pair) {
        const Value *other_half = read_cells(&op->b, role->rank ^ 1);
        if (!other_half) return -1;
        bool is_same = b->kind == A_BLOCK && other_half->kind == A_BLOCK;
        REQUIRE(is_same && !memcmp(&other_half->block, &b->block, sizeof(Block)), "the halves of B differ");
        TRY(multiply_add(e, role, op, role->rank ^ 1, b));
    }
    return multiply_add(e, role, op, role->rank, b);
}

int read_accumulator(Role *role, const Op *op) {
    const Value *acc = read_cells(&op->acc, role->rank);
    if (!acc) return -1;
    if (acc->kind == A_SUM) {
        set_value(&role->last_read, acc);
        role->last_read.sum.part = op->part;
        role->last_read.sum.parts = op->parts;
        return 0;
    }
    REQUIRE(acc->kind == AN_OBJECT, "an accumulator holds no sum");
    PyObject *subtile = PyObject_CallMethod(acc->object, "subtile", "ii", op->part, op->parts);
    if (subtile) set_value(&role->last_read, &(Value){.kind = AN_OBJECT, .object = subtile});
    return discard(subtile);
}
