/* Numbers from Python objects. Each `take_...` consumes the result of a call, which may have failed. */

#include "core.h"

int give_up(const char *why) {
    PyErr_SetString(PyExc_NotImplementedError, why);
    return -1;
}

/* Makes room for `needed` items in the array that `array` points to. New ones are zero. */
int grow(void *array, size_t *room, size_t needed, size_t item_bytes) {
    if (needed <= *room) return 0;
    size_t more = needed > 2 * *room ? needed : 2 * *room;
    char *items;
    memcpy(&items, array, sizeof items);
    if (!(items = realloc(items, more * item_bytes))) return PyErr_NoMemory(), -1;
    memset(items + *room * item_bytes, 0, (more - *room) * item_bytes);
    memcpy(array, &items, sizeof items);
    *room = more;
    return 0;
}

int discard(PyObject *result) {
    if (!result) return -1;
    Py_DECREF(result);
    return 0;
}

int take_int(PyObject *result, int64_t least, int64_t most, int64_t *out) {
    if (!result) return -1;
    *out = PyLong_AsLongLong(result);
    Py_DECREF(result);
    if (*out == -1 && PyErr_Occurred()) return -1;
    REQUIRE(least <= *out && *out <= most, "a number is out of range");
    return 0;
}

int take_count(PyObject *result, int32_t least, int32_t most, int32_t *out) {
    int64_t wide;
    TRY(take_int(result, least, most, &wide));
    *out = (int32_t)wide;
    return 0;
}

int take_double(PyObject *result, double *out) {
    if (!result) return -1;
    bool is_plain = PyFloat_Check(result) || PyIndex_Check(result); /* a narrower float would round otherwise */
    *out = is_plain ? PyFloat_AsDouble(result) : NAN;
    Py_DECREF(result);
    if (PyErr_Occurred()) return -1;
    REQUIRE(isfinite(*out), "a number is not a finite float or integer");
    return 0;
}

int take_truth(PyObject *result) {
    int truth = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    return truth;
}

int index_of(PyObject *text, const char *const *choices, int num_choices) {
    const char *name = PyUnicode_AsUTF8AndSize(text, NULL);
    if (!name) return -1;
    for (int i = 0; i < num_choices; i++)
        if (!strcmp(name, choices[i])) return i;
    return give_up("a name is unknown to the core");
}
