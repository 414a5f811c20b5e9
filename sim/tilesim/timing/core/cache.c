/* What hits L2, as in reference/cache.py. */

#include "core.h"

static const uint64_t BOX_TAG = UINT64_MAX;

static Entry *probe(const Table *table, const uint64_t key[3]) {
    uint64_t hash = 0;
    for (int i = 0; i < 3; i++) hash = ((hash ^ hash >> 29) + key[i]) * 0x9E3779B97F4A7C15u;
    for (size_t at = (size_t)(hash >> 24);; at++) {
        Entry *entry = &table->entries[at & (table->room - 1)];
        if (!entry->is_used || !memcmp(entry->key, key, sizeof entry->key)) return entry;
    }
}

static int rehash(Table *table) {
    Table roomier = {NULL, table->size, table->room ? 2 * table->room : 256};
    if (!(roomier.entries = calloc(roomier.room, sizeof(Entry)))) return PyErr_NoMemory(), -1;
    for (size_t i = 0; i < table->room; i++)
        if (table->entries[i].is_used) *probe(&roomier, table->entries[i].key) = table->entries[i];
    free(table->entries);
    *table = roomier;
    return 0;
}

/* If it `adds`, NULL means an error. Otherwise it means that there is no such entry. */
Entry *find_entry(Table *table, uint64_t tag, uint64_t first, uint64_t second, bool adds) {
    const uint64_t key[3] = {tag, first, second};
    if (adds && 3 * table->size >= 2 * table->room && rehash(table) < 0) return NULL;
    Entry *entry = table->room ? probe(table, key) : NULL;
    if (!entry || entry->is_used) return entry;
    if (!adds) return NULL;
    *entry = (Entry){{tag, first, second}, NULL, true};
    table->size++;
    return entry;
}

void free_table(Table *table) {
    for (size_t i = 0; i < table->room; i++) {
        Region *region = table->entries[i].region;
        if (!region) continue;
        free(region->touched);
        free(region->passes);
        free(region);
    }
    free(table->entries);
    *table = (Table){NULL, 0, 0};
}

static Region *new_region(Entry *entry, double inside, double first_miss) {
    if (!(entry->region = malloc(sizeof(Region)))) return PyErr_NoMemory(), NULL;
    *entry->region = (Region){.inside = inside, .first_miss = first_miss, .missed_at = -INFINITY};
    return entry->region;
}

static inline bool is_touched(const Region *region, int32_t k) {
    return (size_t)k / 64 < region->num_words && region->touched[k / 64] >> k % 64 & 1;
}

static int touch(Region *region, int32_t k) {
    TRY(grow(&region->touched, &region->num_words, (size_t)k / 64 + 1, sizeof(uint64_t)));
    region->touched[k / 64] |= (uint64_t)1 << k % 64;
    return 0;
}

static double miss_rate(const Engine *e, double distance) {
    return smaller(1.0, larger(0.0, (distance / 1e6 - e->l2_hit_mb) / (e->l2_miss_mb - e->l2_hit_mb)));
}

/* Notes that a pass begins at `k`, and gives its reuse distance. */
static int note_pass(const Engine *e, Region *region, int32_t k, double step_bytes, double *distance) {
    double touched = e->distinct_bytes;
    *distance = region->num_passes ? INFINITY : 0.0;
    for (size_t i = 0; i < region->num_passes; i++) {
        PassStart *pass = &region->passes[i];
        if (pass->k == k) {
            *distance = touched - pass->touched;
            pass->touched = touched;
            return 0;
        }
        *distance = smaller(*distance, fabs(touched - pass->touched - (k - pass->k) * step_bytes));
    }
    TRY(grow(&region->passes, &region->passes_room, region->num_passes + 1, sizeof(PassStart)));
    region->passes[region->num_passes++] = (PassStart){k, touched};
    return 0;
}

static int begin_pass(Engine *e, const Sm *sm, Region *region, int32_t k, double step_bytes, Pass *pass) {
    double distance;
    request(e, e->now, 0.0, 0.0, 0.0);
    TRY(note_pass(e, region, k, step_bytes, &distance));
    double miss = miss_rate(e, distance), missing = is_touched(region, k) ? miss : region->first_miss;
    if (e->now - region->missed_at < 2 * (sm->load_latency_cycles + sm->dram_extra_cycles)) {
        missing = larger(missing, region->missing);
    } else if (missing != 0) {
        region->missed_at = e->now;
        region->missing = missing;
    }
    double slowed = missing == 0 || missing == 1 ? missing : 1 - power(1 - missing, e->pieces_of_a_load);
    pass->region = region;
    pass->next_k = k;
    pass->miss = miss;
    pass->weight = smaller(1.0, distance / (e->l2_hit_mb * 1e6));
    pass->slowed = nearbyint(slowed * e->latency_levels) / e->latency_levels;
    return 0;
}

static HOT int read_step(Engine *e, Pass *pass, int64_t step_bytes, Reading *out) {
    Region *region = pass->region;
    int32_t k = pass->next_k++;
    double nbytes = (double)step_bytes * region->inside;
    double extra = e->dram_extra_cycles + e->dram_load * e->dram_queue_cycles;
    double latency = e->load_latency_cycles + pass->slowed * extra;
    if (is_touched(region, k)) {
        *out = (Reading){nbytes, nbytes * pass->miss, nbytes * pass->weight, latency};
    } else {
        TRY(touch(region, k));
        *out = (Reading){nbytes, nbytes * region->first_miss, nbytes, latency};
    }
    e->loaded_bytes += nbytes;
    e->missed_bytes += out->dram;
    if (e->distinct_bytes < e->dirty_bytes) out->dram *= 2;
    return 0;
}

static Region *panel_of(Engine *e, const Role *role, const Op *op) {
    const Grid *grid = role->cluster->grid;
    const Block *block = &op->block;
    uint64_t half = op->pair && block->operand == 1 ? (uint64_t)(role->rank & 1) : 0;
    uint64_t tag = (uint64_t)(op->a.part + 1) << 8 | half << 4 | (uint64_t)block->operand;
    Entry *entry = find_entry(&e->regions, tag, (uint32_t)block->group, (uint32_t)block->idx, true);
    if (!entry || entry->region) return entry ? entry->region : NULL;
    Region *region = new_region(entry, 0.0, grid->first_miss[block->operand]);
    if (!region) return NULL;
    PyObject *operand = PyTuple_GetItem(grid->operands, block->operand);
    PyObject *inside = PyObject_CallFunction(grid->share_inside, "Oii", operand, block->group, block->idx);
    return take_double(inside, &region->inside) < 0 ? NULL : region;
}

static COLD int begin_panel(Engine *e, Role *role, const Op *op, Pass *pass) {
    Region *region = panel_of(e, role, op);
    pass->group = op->block.group;
    pass->idx = op->block.idx;
    role->is_loader = true;
    return region ? begin_pass(e, role->sm, region, op->block.k, role->cluster->grid->step_bytes, pass) : -1;
}

HOT int read_panel(Engine *e, Role *role, const Op *op, Reading *out) {
    const Block *block = &op->block;
    Pass *pass = &role->passes[block->operand];
    if (!pass->region || pass->next_k != block->k || pass->group != block->group || pass->idx != block->idx)
        TRY(begin_panel(e, role, op, pass));
    return read_step(e, pass, op->tx, out);
}

/* For a read of what an earlier kernel stored. */
static int find_carried(const Grid *grid, uint64_t address, double *miss) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(grid->carried); i++) {
        unsigned long long start, end;
        double own;
        if (!PyArg_ParseTuple(PyTuple_GetItem(grid->carried, i), "KKd", &start, &end, &own)) return -1;
        if (start <= address && address < end) return *miss = own, 0;
    }
    return 0;
}

static Region *region_of(Engine *e, const Role *role, const Box *box, bool reads) {
    Entry *entry = find_entry(&e->regions, BOX_TAG, box->address, box->span, true);
    if (!entry || entry->region) return entry ? entry->region : NULL;
    double miss = role->cluster->grid->output_miss;
    if (reads && find_carried(role->cluster->grid, box->address, &miss) < 0) return NULL;
    e->num_boxes++;
    return new_region(entry, 1.0, miss);
}

int read_box(Engine *e, Role *role, const Box *box, Reading *out) {
    *out = (Reading){0.0, 0.0, 0.0, role->sm->load_latency_cycles};
    if (!box->nbytes) return 0;
    Pass pass;
    Region *region = region_of(e, role, box, true);
    if (!region) return -1;
    TRY(begin_pass(e, role->sm, region, 0, 0.0, &pass));
    return read_step(e, &pass, box->nbytes, out);
}

/* Gives the share of it that misses. */
int write_box(Engine *e, Role *role, const Box *box, double *miss) {
    double distance;
    Region *region = region_of(e, role, box, false);
    if (!region) return -1;
    TRY(note_pass(e, region, 0, 0.0, &distance));
    *miss = is_touched(region, 0) ? miss_rate(e, distance) : region->first_miss;
    region->missed_at = -INFINITY;
    return touch(region, 0);
}
