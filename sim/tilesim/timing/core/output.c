/* Tells the machine's output what is stored. A tile whose subtiles one role stores in order is told of once. */

#include "core.h"

int subtile_of(Engine *e, const Value *value, int32_t *part, int32_t *parts) {
    if (value->kind == A_SUM) {
        *part = value->sum.part;
        *parts = value->sum.parts;
        return 0;
    }
    REQUIRE(value->kind == AN_OBJECT && (PyObject *)Py_TYPE(value->object) == e->hooks.Sum, "no sum is stored");
    TRY(take_count(PyObject_GetAttr(value->object, names.parts), 1, MAX_K, parts));
    return take_count(PyObject_GetAttr(value->object, names.part), 0, *parts - 1, part);
}

static int report(Engine *e, Role *role, const Value *value, Tile tile, int32_t part, int32_t parts) {
    const Grid *grid = role->cluster->grid;
    PyObject *object = pack_value(e, grid, value);
    if (!object) return -1;
    return discard(
        PyObject_CallFunction(grid->store, "ON(iii)ii", role->object, object, tile.group, tile.m, tile.n, part, parts));
}

/* The subtiles that have been held back, one by one. */
int report_stored(Engine *e, Role *role) {
    Value value = {.kind = A_SUM, .sum = role->stored};
    int32_t count = role->stored.part;
    role->stored.part = 0;
    for (value.sum.part = 0; value.sum.part < count; value.sum.part++)
        TRY(report(e, role, &value, value.sum.tile, value.sum.part, value.sum.parts));
    return 0;
}

int store_subtile(Engine *e, Role *role, const Value *value, Tile tile, int32_t part, int32_t parts) {
    const Sum *sum = &value->sum;
    bool is_plain = value->kind == A_SUM && sum->part == part && sum->parts == parts && !role->has_exited &&
                    !memcmp(&sum->tile, &tile, sizeof tile);
    if (!is_plain) return report(e, role, value, tile, part, parts);
    if (part == 0) {
        TRY(report_stored(e, role));
        role->stored = *sum;
    } else if (memcmp(&role->stored, sum, sizeof(Sum))) {
        return report(e, role, value, tile, part, parts);
    }
    if (++role->stored.part < parts) return 0;
    role->stored.part = 0;
    return report(e, role, &(Value){.kind = A_SUM, .sum = {tile, sum->k_begin, sum->k_end, 0, 1}}, tile, 0, 1);
}
