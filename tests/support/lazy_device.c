#include "support/lazy_device.h"

#include "base/list.h"
#include "base/os.h"
#include "base/shape.h"
#include "check/rng.h"
#include "devices/devices.h"

#include <stdlib.h>
#include <string.h>

enum { STREAMS = 3, ALIGNMENT = 256, MOST_ROWS = 64 };
#define TICK 0x1p-10 /* seconds that each kernel takes on its clock */

lazy_device lazy;

typedef struct buffer {
    char *bytes;
    int64_t size;
} buffer;

/* The end of a stream's first `count` pieces of work. */
typedef struct event {
    bool is_marked;
    int stream;
    long count;
    double time;
} event;

typedef struct prepared {
    const scull_kernel_entry *entry; /* the CPU's */
    void *own;
    long compilation; /* the first that covers it */
} prepared;

typedef struct work {
    event awaited; /* if marked */
    event *timed;
    void *to;
    const void *from;
    int64_t bytes;
    void *kept; /* a copy of the host's bytes */
    const scull_kernel *kernel;
    prepared *prepared;
    scull_memory operands[SCULL_MAX_OPERANDS], workspace;
} work;

typedef struct queue {
    work *items; /* those from number `first` on */
    long first, done, count;
} queue;

typedef struct card {
    const scull_host *host;
    void *cpu;
    int temper;
    sc_rng rng;
    queue streams[STREAMS], *recording;
    long compilations;
    double clock;
} card;

static void need(bool holds, const char *rule) {
    if (!holds && !lazy.broken_rule) lazy.broken_rule = rule;
}

static scull_status chance(const scull_host *host) {
    if (++lazy.calls != lazy.failing_call) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DEVICE, "a planted failure");
}
#define MAY_FAIL(device) SC_TRY(chance(((card *)(device))->host))

static void *made(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) abort();
    lazy.live++;
    return memset(memory, 0xff, bytes);
}

/* ---- Streams ------------------------------------------------------------------------------- */

static bool has_passed(const card *c, event e) {
    return !e.is_marked || c->streams[e.stream].done >= e.count;
}

static void run_until(card *c, event e);

static void run_next(card *c, queue *q) {
    const work *w = &q->items[q->done - q->first];
    run_until(c, w->awaited);
    if (w->bytes) memcpy(w->to, w->from, (size_t)w->bytes);
    free(w->kept);
    if (w->kernel) {
        uint64_t mode = sc_float_mode_enter();
        need(!w->prepared->entry->launch(c->cpu, w->kernel, w->prepared->own, w->operands,
                                         w->workspace),
             "the CPU failed");
        sc_float_mode_leave(mode);
        c->clock += TICK;
    }
    if (w->timed) w->timed->time = c->clock;
    if (++q->done == q->count) q->first = q->count;
}

static void run_until(card *c, event e) {
    while (!has_passed(c, e)) run_next(c, &c->streams[e.stream]);
}

static event end_of(const card *c, int stream) {
    return (event){true, stream, c->streams[stream].count, 0};
}

static void run_ahead(card *c) {
    for (int s = 0; s < STREAMS; s++) {
        queue *q = &c->streams[s];
        while (q->done < q->count && has_passed(c, q->items[q->done - q->first].awaited) &&
               (c->temper == AT_RANDOM ? sc_rng_one_in(&c->rng, 3)
                                       : c->temper == (s ? TRANSFERS_EARLY : KERNELS_EARLY)))
            run_next(c, q);
    }
}

static void append(queue *q, const work *w) {
    long held = q->count++ - q->first;
    if (!(held & (held - 1))) q->items = realloc(q->items, (size_t)(2 * held + 1) * sizeof *w);
    if (!q->items) abort();
    q->items[held] = *w;
}

static scull_status submit(card *c, int stream, const work *w) {
    need(!c->recording || w->kernel, "only launches are recorded");
    append(c->recording ? c->recording : &c->streams[stream], w);
    run_ahead(c);
    return SCULL_OK;
}

static scull_status wait_for_all(void *device) {
    card *c = device;
    int first = sc_rng_below(&c->rng, STREAMS);
    lazy.stalls++;
    for (int s = 0; s < STREAMS; s++) run_until(c, end_of(c, (first + s) % STREAMS));
    return chance(c->host);
}

static void release_thing(void *device, void *thing) {
    for (int s = 0; s < STREAMS; s++)
        need(has_passed(device, end_of(device, s)), "a release follows a wait");
    lazy.live--;
    free(thing);
}

static scull_status new_event(void *device, void **result) {
    MAY_FAIL(device);
    *result = memset(made(sizeof(event)), 0, sizeof(event));
    return SCULL_OK;
}

static scull_status mark(void *device, scull_stream stream, void *e) {
    MAY_FAIL(device);
    *(event *)e = end_of(device, (int)stream);
    ((event *)e)->count++;
    return submit(device, (int)stream, &(work){.timed = e});
}

static scull_status stream_wait(void *device, scull_stream stream, void *e) {
    MAY_FAIL(device);
    need(((event *)e)->is_marked, "an event is marked before it is waited for");
    if (lazy.ignores_waits[stream]) return SCULL_OK;
    return submit(device, (int)stream, &(work){.awaited = *(event *)e});
}

static scull_status host_wait(void *device, void *e) {
    MAY_FAIL(device);
    need(((event *)e)->is_marked, "an event is marked before it is waited for");
    if (!lazy.ignores_host_waits) run_until(device, *(event *)e);
    return SCULL_OK;
}

static scull_status seconds_between(void *device, void *earlier, void *later, double *seconds) {
    MAY_FAIL(device);
    need(has_passed(device, *(event *)later), "only finished events are timed");
    *seconds = ((event *)later)->time - ((event *)earlier)->time;
    return SCULL_OK;
}

static scull_status use_stream(void *device, void *stream) {
    MAY_FAIL(device);
    lazy.callers_stream = stream;
    return SCULL_OK;
}

/* ---- Memory -------------------------------------------------------------------------------- */

static char *address(scull_memory memory, int64_t bytes) {
    const buffer *b = memory.buffer;
    if (!b) return NULL;
    need(!bytes || (memory.offset >= 0 && memory.offset + bytes <= b->size),
         "memory lies within its buffer");
    return b->bytes + memory.offset;
}

static scull_status allocate(void *device, int64_t bytes, void **result) {
    MAY_FAIL(device);
    need(bytes > 0 && (!lazy.largest_buffer || bytes <= lazy.largest_buffer),
         "a buffer is within the limit");
    buffer *b = *result = made(sizeof *b + (size_t)bytes);
    *b = (buffer){(char *)(b + 1), bytes};
    lazy.buffers++;
    return SCULL_OK;
}

static scull_status allocate_pinned(void *device, int64_t bytes, void **memory) {
    MAY_FAIL(device);
    *memory = made((size_t)bytes);
    return SCULL_OK;
}

static scull_status start_upload(void *device, scull_stream stream, scull_memory to,
                                 const void *from, int64_t bytes) {
    MAY_FAIL(device);
    lazy.transfers += stream == SCULL_STREAM_TRANSFER;
    return submit(device, (int)stream,
                  &(work){.to = address(to, bytes), .from = from, .bytes = bytes});
}

static scull_status start_download(void *device, scull_stream stream, void *to, scull_memory from,
                                   int64_t bytes) {
    MAY_FAIL(device);
    return submit(device, (int)stream,
                  &(work){.to = to, .from = address(from, bytes), .bytes = bytes});
}

static scull_status upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    MAY_FAIL(device);
    void *kept = malloc((size_t)bytes);
    if (!kept) abort();
    memcpy(kept, from, (size_t)bytes);
    lazy.bytes_up += bytes;
    return submit(device, SCULL_STREAM_COMPUTE,
                  &(work){.to = address(to, bytes), .from = kept, .bytes = bytes, .kept = kept});
}

static scull_status download(void *device, void *to, scull_memory from, int64_t bytes) {
    SC_TRY(start_download(device, SCULL_STREAM_COMPUTE, to, from, bytes));
    lazy.stalls++;
    lazy.bytes_down += bytes;
    run_until(device, end_of(device, SCULL_STREAM_COMPUTE));
    return SCULL_OK;
}

static scull_status copy(void *device, scull_memory to, scull_memory from, int64_t bytes) {
    return start_download(device, SCULL_STREAM_COMPUTE, address(to, bytes), from, bytes);
}

/* ---- Kernels ------------------------------------------------------------------------------- */

static const scull_kernel_entry *cpu_entry(const scull_kernel *kernel) {
    const scull_kernel_entry *const *row = sc_cpu_device.kernels;
    while (strcmp((*row)->op, kernel->op) != 0 ||
           ((*row)->dtype && (*row)->dtype != kernel->space.dtype))
        row++;
    return *row;
}

static bool accepts(void *device, const scull_kernel *kernel) {
    for (int32_t i = 0; i < kernel->operand_count; i++) {
        const scull_operand *t = &kernel->operands[i];
        if (lazy.declines_halves && (t->dtype == SCULL_F16 || t->dtype == SCULL_BF16)) return false;
        if (lazy.declines_strides && i < kernel->input_count && !sc_is_dense(t)) return false;
    }
    const scull_kernel_entry *entry = cpu_entry(kernel);
    return !entry->accepts || entry->accepts(((card *)device)->cpu, kernel);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **result,
                            int64_t *workspace_bytes) {
    MAY_FAIL(device);
    card *c = device;
    prepared p = {cpu_entry(kernel), NULL, c->compilations + 1};
    if (p.entry->prepare) SC_TRY(p.entry->prepare(c->cpu, kernel, &p.own, workspace_bytes));
    *result = memcpy(made(sizeof p), &p, sizeof p);
    return SCULL_OK;
}

static scull_status compile(void *device) {
    MAY_FAIL(device);
    ((card *)device)->compilations++;
    return SCULL_OK;
}

static void release_kernel(void *device, void *kernel) {
    prepared *p = kernel;
    if (p->entry->release) p->entry->release(((card *)device)->cpu, p->own);
    release_thing(device, p);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *p,
                           const scull_memory *operands, scull_memory workspace) {
    MAY_FAIL(device);
    work w = {.kernel = kernel, .prepared = p, .workspace = {address(workspace, 0), 0}};
    need(w.prepared->compilation <= ((card *)device)->compilations, "`compile` precedes a launch");
    need(workspace.offset % ALIGNMENT == 0, "a workspace is aligned");
    for (int32_t i = 0; i < kernel->operand_count; i++) {
        const scull_operand *t = &kernel->operands[i];
        w.operands[i].buffer = address(operands[i], sc_is_dense(t) ? sc_bytes(t) : 0);
    }
    lazy.launches++;
    return submit(device, SCULL_STREAM_COMPUTE, &w);
}

static scull_status begin_recording(void *device) {
    MAY_FAIL(device);
    need(!((card *)device)->recording, "each recording is ended");
    ((card *)device)->recording = memset(made(sizeof(queue)), 0, sizeof(queue));
    return SCULL_OK;
}

static void release_recording(void *device, void *recording) {
    free(((queue *)recording)->items);
    release_thing(device, recording);
}

static scull_status end_recording(void *device, void **recording) {
    card *c = device;
    *recording = c->recording;
    c->recording = NULL;
    scull_status status = chance(c->host);
    if (status && !wait_for_all(c)) release_recording(c, *recording);
    lazy.recordings++;
    return status;
}

static scull_status replay(void *device, void *recording) {
    MAY_FAIL(device);
    const queue *q = recording;
    lazy.replays++;
    for (long i = 0; i < q->count; i++) submit(device, SCULL_STREAM_COMPUTE, &q->items[i]);
    return SCULL_OK;
}

/* ---- The table ----------------------------------------------------------------------------- */

static scull_status count(const scull_host *host, int32_t *result) {
    *result = TEMPERS;
    return chance(host);
}

static scull_status open_card(const scull_host *host, const scull_options *options, int32_t ordinal,
                              void **device) {
    card c = {.host = host, .temper = ordinal};
    SC_TRY(chance(host));
    SC_TRY(sc_cpu_device.open(host, options, 0, &c.cpu));
    *device = memcpy(made(sizeof c), &c, sizeof c);
    return SCULL_OK;
}

static void close_card(void *device) {
    card *c = device;
    sc_cpu_device.close(c->cpu);
    for (int s = 0; s < STREAMS; s++) free(c->streams[s].items);
    release_thing(c, c);
}

static const char *describe(void *device) {
    (void)device;
    return "a test device";
}

static void get_facts(void *device, scull_device_facts *facts) {
    (void)device;
    facts->alignment = ALIGNMENT;
    if (lazy.largest_buffer) facts->largest_buffer = lazy.largest_buffer;
}

const scull_device *lazy_table(void) {
    static scull_kernel_entry entries[MOST_ROWS];
    static const scull_kernel_entry *rows[MOST_ROWS + 1];
    static const scull_device table = {.size = sizeof table,
                                       .version = SCULL_DEVICE_VERSION,
                                       .name = "lazy",
                                       .kernels = rows,
                                       .open = open_card,
                                       .close = close_card,
                                       .describe = describe,
                                       .allocate = allocate,
                                       .release = release_thing,
                                       .upload = upload,
                                       .download = download,
                                       .wait = wait_for_all,
                                       .count = count,
                                       .get_facts = get_facts,
                                       .compile = compile,
                                       .copy = copy,
                                       .start_upload = start_upload,
                                       .start_download = start_download,
                                       .new_event = new_event,
                                       .release_event = release_thing,
                                       .mark = mark,
                                       .stream_wait = stream_wait,
                                       .host_wait = host_wait,
                                       .seconds_between = seconds_between,
                                       .allocate_pinned = allocate_pinned,
                                       .release_pinned = release_thing,
                                       .begin_recording = begin_recording,
                                       .end_recording = end_recording,
                                       .replay = replay,
                                       .release_recording = release_recording,
                                       .use_stream = use_stream};
    int n = 0;
    for (const scull_kernel_entry *const *row = sc_cpu_device.kernels; *row; row++) {
        if (lazy.lacks && sc_index_in(lazy.lacks, (*row)->op) >= 0) continue;
        entries[n] =
            (scull_kernel_entry){(*row)->op, (*row)->dtype, (*row)->layout, (*row)->takes_program,
                                 accepts,    prepare,       launch,         release_kernel,
                                 NULL};
        rows[n] = &entries[n];
        n++;
    }
    rows[n] = NULL;
    return &table;
}

const scull_device *scull_plugin(void) { return lazy_table(); }
