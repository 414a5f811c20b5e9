/* The event queue: a wheel with a sorted list for each of the next cycles, and a heap for what lies beyond those.
 *
 * Times are rounded up to eighths of a cycle. Events at equal times keep the order in which they were scheduled.
 */

#include "core.h"

static const double LAST_CYCLE = 0x1p49; /* eighths of a cycle add up exactly until here */

static inline bool is_before(const FarEvent *a, const FarEvent *b) {
    return a->eighths < b->eighths || (a->eighths == b->eighths && a->order < b->order);
}

static void sift_up(FarEvent *heap, size_t at, FarEvent far) {
    for (; at && is_before(&far, &heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = far;
}

static int push_far(Queue *queue, Event *event) {
    TRY(grow(&queue->heap, &queue->heap_room, queue->heap_size + 1, sizeof(FarEvent)));
    sift_up(queue->heap, queue->heap_size++, (FarEvent){event->eighths, queue->num_pushed++, event});
    return 0;
}

/* The hole goes down to a leaf first, since the last event nearly always belongs there. */
static Event *pop_far(Queue *queue) {
    FarEvent *heap = queue->heap;
    Event *first = heap->event;
    size_t size = --queue->heap_size, at = 0;
    for (size_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && is_before(&heap[child + 1], &heap[child]);
        heap[at] = heap[child];
    }
    sift_up(heap, at, heap[size]);
    return first;
}

/* Each list is a circle, of which the wheel holds the last event. */
HOT int schedule(Engine *e, double when, Action action, Event *event) {
    Queue *queue = &e->queue;
    REQUIRE(when < LAST_CYCLE, "the run lasts too many cycles");
    double exact = 8 * larger(e->now, when);
    int64_t eighths = (int64_t)exact;
    event->eighths = eighths += (double)eighths < exact;
    event->action = action;
    if ((eighths >> 3) - queue->cycle >= WHEEL_CYCLES) return push_far(queue, event);
    size_t spoke = (size_t)(eighths >> 3) % WHEEL_CYCLES;
    Event *before = queue->wheel[spoke];
    queue->num_near++;
    if (!before) {
        queue->is_taken[spoke / 64] |= (uint64_t)1 << spoke % 64;
        queue->wheel[spoke] = event->next = event;
        return 0;
    }
    if (before->eighths <= eighths) queue->wheel[spoke] = event;
    else while (before->next->eighths <= eighths) before = before->next;
    event->next = before->next;
    before->next = event;
    return 0;
}

static inline size_t lowest_bit(uint64_t bits) {
#ifdef __GNUC__
    return (size_t)__builtin_ctzll(bits);
#else
    size_t bit = 0;
    while (!(bits >> bit & 1)) bit++;
    return bit;
#endif
}

static inline size_t next_spoke(const Queue *queue) {
    size_t spoke = (size_t)queue->cycle % WHEEL_CYCLES;
    uint64_t bits;
    while (!(bits = queue->is_taken[spoke / 64] >> spoke % 64)) spoke = ((spoke | 63) + 1) % WHEEL_CYCLES;
    return spoke + lowest_bit(bits);
}

/* NULL if none is left. At equal times a far event is the older, since it was far when it was scheduled. */
HOT Event *next_event(Queue *queue) {
    size_t spoke = queue->num_near ? next_spoke(queue) : 0;
    Event *last = queue->wheel[spoke], *first = last ? last->next : NULL;
    if (queue->heap_size && (!first || queue->heap->eighths <= first->eighths)) {
        first = pop_far(queue);
    } else if (!first) {
        return NULL;
    } else {
        queue->num_near--;
        last->next = first->next;
        if (first == last) {
            queue->wheel[spoke] = NULL;
            queue->is_taken[spoke / 64] &= ~((uint64_t)1 << spoke % 64);
        }
    }
    queue->cycle = first->eighths >> 3;
    return first;
}
