/* What buffers and accumulators hold, and its way to and from Python. */

#include "core.h"

HOT void set_value(Value *cell, const Value *value) {
    PyObject *old = cell->object;
    Py_XINCREF(value->object);
    *cell = *value;
    Py_XDECREF(old);
}

static inline int num_cells(const Place *place) { return place->part == WHOLE ? place->ring->parts : 1; }

HOT void write_cells(const Place *place, int rank, const Value *value) {
    Value *cells = cell_at(place, rank);
    for (int i = num_cells(place); i--;) set_value(&cells[i], value);
}

/* NULL, with an exception, unless the place has been written and its parts agree. */
HOT const Value *read_cells(const Place *place, int rank) {
    const Value *cells = cell_at(place, rank);
    bool is_sound = cells->kind != UNWRITTEN;
    for (int i = num_cells(place); --i;) {
        is_sound &= cells[i].kind == cells->kind && cells->kind != A_SUM && cells[i].object == cells->object;
        is_sound &= cells->kind != A_BLOCK || !memcmp(&cells[i].block, &cells->block, sizeof(Block));
    }
    return is_sound ? cells : (give_up("a buffer is read that is unwritten or whose parts differ"), NULL);
}

int block_of(const Grid *grid, PyObject *object, Block *out) {
    REQUIRE(PyTuple_Check(object) && PyTuple_Size(object) == 4, "a block is not four values");
    Py_ssize_t operand = PySequence_Index(grid->operands, PyTuple_GetItem(object, 0));
    TRY(operand);
    out->operand = (int32_t)operand;
    TRY(take_count(Py_NewRef(PyTuple_GetItem(object, 1)), INT32_MIN, INT32_MAX, &out->group));
    TRY(take_count(Py_NewRef(PyTuple_GetItem(object, 2)), INT32_MIN, INT32_MAX, &out->idx));
    return take_count(Py_NewRef(PyTuple_GetItem(object, 3)), 0, MAX_K, &out->k);
}

/* The value borrows the object. */
int unpack_value(Engine *e, const Grid *grid, PyObject *object, Value *out) {
    *out = (Value){.kind = UNWRITTEN};
    if ((PyObject *)Py_TYPE(object) == e->hooks.Block) {
        out->kind = A_BLOCK;
        return block_of(grid, object, &out->block);
    }
    if (object != e->hooks.unwritten) *out = (Value){.kind = AN_OBJECT, .object = object};
    return 0;
}

PyObject *pack_value(Engine *e, const Grid *grid, const Value *value) {
    if (value->kind == A_BLOCK) {
        const Block *block = &value->block;
        PyObject *operand = PyTuple_GetItem(grid->operands, block->operand);
        return PyObject_CallFunction(e->hooks.Block, "Oiii", operand, block->group, block->idx, block->k);
    }
    if (value->kind == A_SUM) {
        const Sum *s = &value->sum;
        return PyObject_CallFunction(e->hooks.make_sum, "(iii)iiii", s->tile.group, s->tile.m, s->tile.n, s->k_begin,
                                     s->k_end, s->part, s->parts);
    }
    return Py_NewRef(value->kind == AN_OBJECT ? value->object : e->hooks.unwritten);
}
