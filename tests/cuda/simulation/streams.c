/* streams.c: streams, events and graphs. Work runs as late as it may, so a missing wait shows. */
#include "simulation.h"

#include <stdlib.h>

enum { FAILURE = 999, MOST_EDGES = 256 };

/* The nodes of a graph that some work follows. */
typedef struct edges {
    size_t count;
    void *nodes[MOST_EDGES];
} edges;

typedef struct work {
    struct work *next;
    void (*run)(void *argument);
    size_t size;
    edges *after; /* in a graph */
    bool is_placed;
    max_align_t argument[];
} work;

/* A stream, or a graph. */
typedef struct queue {
    struct queue *next_stream, *captured;
    work *first, *last;
    long given, done;
    bool blocks; /* the legacy stream */
    edges ends;  /* of a graph in capture: what its next work will follow */
} queue;
static queue legacy, *streams = &legacy;

static queue *queue_of(void *stream) { return stream == LEGACY_STREAM ? &legacy : stream; }

/* The simulation does not order it with the blocking streams, as a card does. */
static bool is_legacy_in_capture(const queue *q) {
    for (const queue *other = streams; q == &legacy && other; other = other->next_stream)
        if (other->blocks && other->captured) return true;
    return false;
}

typedef struct event {
    queue *stream;
    long place;
} event;

static void append(queue *q, void (*run)(void *), const void *argument, size_t size) {
    work *w = new_object(sizeof *w + size);
    w->run = run, w->size = size;
    memcpy(w->argument, argument, size);
    *(q->first ? &q->last->next : &q->first) = w;
    q->last = w;
    q->given++;
}

int enqueue(void *stream, void (*run)(void *), const void *argument, size_t size) {
    queue *q = queue_of(stream);
    REQUIRE(has_context() && q && !is_legacy_in_capture(q));
    append(q->captured ? q->captured : q, run, argument, size);
    if (!q->captured) return 0;
    work *node = q->captured->last;
    *(node->after = new_object(sizeof(edges))) = q->captured->ends;
    q->captured->ends = (edges){1, {node}};
    return 0;
}

static void finish_event(void *argument) {
    event e = *(event *)argument;
    const queue *alive = streams;
    while (alive && alive != e.stream) alive = alive->next_stream;
    while (alive && e.stream->done < e.place && e.stream->first) {
        work *w = e.stream->first;
        e.stream->first = w->next;
        e.stream->done++;
        if (!getenv("SIMULATED_CUDA_IS_IDLE")) w->run(w->argument);
        free_object(w);
    }
}

void finish_all_streams(void) {
    for (queue *q = streams; q; q = q->next_stream) finish_event(&(event){q, q->given});
}

static int free_queue(queue *q) {
    for (work *w = q->first, *next; w; w = next) {
        next = w->next;
        if (w->after) free_object(w->after);
        free_object(w);
    }
    return free_object(q);
}

int cuStreamCreate(void **stream, unsigned flags) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context() && flags <= CU_STREAM_NON_BLOCKING);
    queue *q = *stream = new_object(sizeof *q);
    q->blocks = flags != CU_STREAM_NON_BLOCKING;
    q->next_stream = streams;
    streams = q;
    return 0;
}

int cuStreamDestroy_v2(void *stream) {
    LOCKED;
    queue **link = &streams;
    finish_all_streams();
    while (*link != stream) link = &(*link)->next_stream;
    *link = (*link)->next_stream;
    if (queue_of(stream)->captured) free_queue(queue_of(stream)->captured);
    return free_queue(stream);
}

int cuStreamSynchronize(void *stream) {
    LOCKED;
    queue *q = queue_of(stream);
    REQUIRE(has_context() && !q->captured);
    simulated_cuda.host_waits++;
    finish_event(&(event){q, q->given});
    return ++simulated_cuda.calls == simulated_cuda.failing_call ? FAILURE : 0;
}

int cuEventCreate(void **made, unsigned flags) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context() && !flags);
    *made = new_object(sizeof(event));
    return 0;
}

int cuEventDestroy_v2(void *e) { return free_object(e); }

int cuEventRecord(void *e, void *stream) {
    MAY_FAIL(FAILURE);
    queue *q = queue_of(stream);
    REQUIRE(has_context() && !q->captured && !is_legacy_in_capture(q));
    *(event *)e = (event){q, q->given};
    return 0;
}

int cuStreamWaitEvent(void *stream, void *e, unsigned flags) {
    MAY_FAIL(FAILURE);
    REQUIRE(!flags && !queue_of(stream)->captured);
    return enqueue(stream, finish_event, e, sizeof(event));
}

int cuEventSynchronize(void *e) {
    MAY_FAIL(FAILURE);
    finish_event(e);
    return 0;
}

static bool has_happened(const event *e) { return !e->stream || e->stream->done >= e->place; }

/* Not the first time that it is asked. */
int cuEventQuery(void *e) {
    MAY_FAIL(FAILURE);
    bool had_happened = has_happened(e);
    finish_event(e);
    return had_happened ? 0 : CUDA_ERROR_NOT_READY;
}

/* Each piece of work takes a millisecond. */
int cuEventElapsedTime(float *ms, void *earlier, void *later) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_happened(earlier) && has_happened(later));
    *ms = (float)(((event *)later)->place - ((event *)earlier)->place);
    return 0;
}

/* ---- Graphs ---- */

int cuStreamIsCapturing(void *stream, int *state) {
    MAY_FAIL(FAILURE);
    if (is_legacy_in_capture(queue_of(stream))) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *state = queue_of(stream)->captured != NULL;
    return 0;
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
    MAY_FAIL(FAILURE);
    queue *q = queue_of(stream);
    REQUIRE(has_context() && q != &legacy && !q->captured &&
            mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    q->captured = new_object(sizeof *q);
    return 0;
}

int cuStreamGetCaptureInfo_v2(void *stream, int *state, uint64_t *id, void **graph,
                              void *const **nodes, size_t *count) {
    MAY_FAIL(FAILURE);
    const queue *captured = queue_of(stream)->captured;
    REQUIRE(has_context() && captured && !id && !graph);
    *state = 1, *nodes = captured->ends.nodes, *count = captured->ends.count;
    return 0;
}

int cuStreamUpdateCaptureDependencies(void *stream, void **nodes, size_t count, unsigned flags) {
    MAY_FAIL(FAILURE);
    queue *captured = queue_of(stream)->captured;
    REQUIRE(captured && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES && count <= MOST_EDGES);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++) REQUIRE(nodes[i] != nodes[j]);
        captured->ends.nodes[i] = nodes[i];
    }
    captured->ends.count = count;
    return 0;
}

/* Even a failure ends the capture. */
int cuStreamEndCapture(void *stream, void **graph) {
    LOCKED;
    queue *q = queue_of(stream);
    bool fails =
        ++simulated_cuda.calls == simulated_cuda.failing_call || simulated_cuda.spoils_captures;
    REQUIRE(q->captured);
    *graph = fails ? NULL : q->captured;
    if (fails) free_queue(q->captured);
    q->captured = NULL;
    return fails ? FAILURE : 0;
}

static void append_all(queue *to, const queue *from) {
    for (const work *w = from->first; w; w = w->next) append(to, w->run, w->argument, w->size);
}

static bool is_ready(const work *w) {
    for (size_t i = 0; i < w->after->count; i++)
        if (!((const work *)w->after->nodes[i])->is_placed) return false;
    return !w->is_placed;
}

/* Of the nodes that are ready, the last captured always goes first. So a missing edge shows. */
static void append_against_order(queue *to, queue *graph) {
    for (long left = graph->given; left; left--) {
        work *chosen = NULL;
        long ready = 0;
        for (work *w = graph->first; w; w = w->next)
            if (is_ready(w)) chosen = w, ready++;
        REQUIRE(chosen);
        simulated_cuda.branches += ready > 1;
        chosen->is_placed = true;
        append(to, chosen->run, chosen->argument, chosen->size);
    }
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context() && !flags);
    append_against_order(*executable = new_object(sizeof(queue)), graph);
    return 0;
}

int cuGraphLaunch(void *executable, void *stream) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context() && !queue_of(stream)->captured);
    simulated_cuda.graph_launches++;
    append_all(queue_of(stream), executable);
    return 0;
}

int cuGraphDestroy(void *graph) { return free_queue(graph); }
int cuGraphExecDestroy(void *executable) { return free_queue(executable); }
