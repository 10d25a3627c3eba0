/* kernels.c: the speed of each core kernel, through its direct call, as a share of memcpy's.
 * Names, shapes and byte counts are those of bench/peers/torch_kernels.py. A kernel and the copy
 * take turns, so that whatever else the machine is doing slows both. */
#include "base/dtype.h"
#include "base/list.h"
#include "base/number.h"
#include "base/os.h"
#include "base/random.h"
#include "bench/bench.h"
#include "bench/peaks.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "runtime/async_copy.h"

#include <inttypes.h>
#include <math.h>

enum { PIECES = 512, ROW = 64, ELEMENTS_PER_ID = 256, FEWEST_ELEMENTS = 4096 };
enum { FEWEST_ROUNDS = 3, MOST_ROUNDS = 101, QUEUED_CALLS = 10 };
enum { X, Y, HALVES, IDS, RATE, SCALE, FLAG, TENSORS };

typedef struct bench {
    const sc_invocation *call;
    sc_pool *pool;
    int64_t elements, distinct_ids;
    scull_tensor *tensors[TENSORS];
    scull_tensor pieces[PIECES];
} bench;

typedef struct kernel {
    const char *name;
    scull_status (*run)(bench *b, const struct kernel *k);
    int bytes; /* that it must move for each element; 0 for the sparse one */
    scull_dtype dtype;
    int32_t rank, kept_axis; /* of a broadcast's gradient */
    int64_t shape[3];        /* -1 for as many as fit */
} kernel;

static scull_tensor view(const bench *b, int of, scull_dtype dtype, int32_t rank,
                         const int64_t *shape) {
    scull_tensor t = *b->tensors[of];
    t.dtype = dtype;
    t.rank = rank;
    t.shape = shape;
    return t;
}

static scull_status dropout(bench *b, const kernel *k) {
    scull_tensor x = view(b, k->dtype == SCULL_F32 ? X : HALVES, k->dtype, 1, &b->elements);
    scull_tensor y = view(b, Y, k->dtype, 1, &b->elements);
    scull_dropout_call options = {sizeof options, .p = 0.1, .seed = &(uint64_t){1}};
    return scull_tensor_dropout(b->call->context, &y, &x, &options);
}

static scull_status dense_sgd(bench *b, const kernel *k) {
    (void)k;
    scull_sgd_call options = {sizeof options, .parameter = b->tensors[Y], .gradient = b->tensors[X],
                              .rate = b->tensors[RATE]};
    return scull_tensor_sgd(b->call->context, &options);
}

static scull_status check_and_scale(bench *b, const kernel *k) {
    (void)k;
    return scull_tensor_check_and_scale(b->call->context, PIECES, b->pieces, PIECES, b->pieces,
                                        b->tensors[SCALE], b->tensors[FLAG]);
}

static scull_status broadcast_gradient(bench *b, const kernel *k) {
    int64_t block = 1, from[3], to[3];
    for (int32_t i = 0; i < k->rank; i++) block *= sc_max(k->shape[i], 1);
    for (int32_t i = 0; i < k->rank; i++) {
        from[i] = k->shape[i] < 0 ? b->elements / block : k->shape[i];
        to[i] = i == k->kept_axis ? from[i] : 1;
    }
    scull_tensor dy = view(b, X, k->dtype, k->rank, from), dx = view(b, Y, k->dtype, k->rank, to);
    return scull_tensor_broadcast_gradient(b->call->context, 1, &dy, 1, &dx);
}

static scull_status sparse_sgd(bench *b, const kernel *k) {
    int64_t table_shape[] = {b->elements / ROW, ROW};
    int64_t rows_shape[] = {b->tensors[IDS]->shape[0], ROW};
    scull_tensor table = view(b, Y, k->dtype, 2, table_shape);
    scull_tensor rows = view(b, X, k->dtype, 2, rows_shape);
    scull_sgd_call options = {sizeof options,         .parameter = &table,
                              .gradient = &rows,      .rate = b->tensors[RATE],
                              .ids = b->tensors[IDS], .height = table_shape[0]};
    return scull_tensor_sparse_sgd(b->call->context, &options);
}

static const kernel kernels[] = {
    {"dropout f32", dropout, 8, .dtype = SCULL_F32},
    {"dropout f16", dropout, 4, .dtype = SCULL_F16},
    {"dropout bf16", dropout, 4, .dtype = SCULL_BF16},
    {"sgd dense f32", dense_sgd, 12, .dtype = SCULL_F32},
    {"check finite + scale, 512 tensors", check_and_scale, 8, .dtype = SCULL_F32},
    {"broadcast grad (-1, 1024)", broadcast_gradient, 4, SCULL_F32, 2, 1, {-1, 1024}},
    {"broadcast grad (1024, -1)", broadcast_gradient, 4, SCULL_F32, 2, 0, {1024, -1}},
    {"broadcast grad (-1, 64, 49)", broadcast_gradient, 4, SCULL_F32, 3, 1, {-1, 64, 49}},
    {"broadcast grad (-1, 3)", broadcast_gradient, 4, SCULL_F32, 2, 1, {-1, 3}},
    {"sgd sparse, skewed rows", sparse_sgd, 0, .dtype = SCULL_F32},
};

static int64_t bytes_of(const bench *b, const kernel *k) {
    if (k->bytes) return k->bytes * b->elements;
    return ROW * (int64_t)sizeof(float) * (b->tensors[IDS]->shape[0] + 2 * b->distinct_ids);
}

static scull_status report(bench *b, const kernel *k, double seconds, double copy_seconds,
                           json_t *rows) {
    double ms = 1e3 * seconds, speed = (double)bytes_of(b, k) / seconds / 1e9;
    double copy_speed = 8 * (double)b->elements / copy_seconds / 1e9;
    sc_text_add(&b->call->results->text, "%-34s %9s %9s %9s %7.0f%%\n", k->name,
                sc_rounded_text(ms, 4).chars, sc_rounded_text(speed, 3).chars,
                sc_rounded_text(copy_speed, 3).chars, 100 * speed / copy_speed);
    json_t *row =
        json_pack("{s:s, s:o, s:o, s:o, s:o}", "name", k->name, "ms", sc_json_of_real(ms), "gb_s",
                  sc_json_of_real(speed), "copy_gb_s", sc_json_of_real(copy_speed), "share",
                  sc_json_of_real(speed / copy_speed));
    return json_array_append_new(rows, row) ? sc_json_out_of_memory(b->call->host) : SCULL_OK;
}

/* On a device with streams several follow one another, as the peer's do, so that the host's time to
 * start one is hidden. */
static scull_status time_calls(bench *b, const kernel *k, double *seconds) {
    int calls = sc_has_streams(b->call->context) ? QUEUED_CALLS : 1;
    double start = sc_seconds();
    for (int i = 0; i < calls; i++) SC_TRY(k->run(b, k));
    SC_TRY(scull_wait(b->call->context));
    *seconds = (sc_seconds() - start) / calls;
    return SCULL_OK;
}

static scull_status copy(bench *b, const kernel *k) {
    (void)k;
    return scull_tensor_copy(b->call->context, b->tensors[Y], b->tensors[X]);
}

/* By memcpy, or on a device with memory of its own, by its own copy. */
static scull_status time_copy(bench *b, double *seconds) {
    const scull_tensor *x = b->tensors[X], *y = b->tensors[Y];
    if (!sc_is_on_host(x)) return time_calls(b, &(kernel){.run = copy}, seconds);
    *seconds = sc_seconds_to_copy(b->pool, y->data, x->data, b->elements * (int64_t)sizeof(float));
    return SCULL_OK;
}

static scull_status measure(bench *b, const kernel *k, json_t *rows) {
    const sc_invocation *call = b->call;
    if (sc_is_half(k->dtype)) {
        scull_tensor halves = view(b, HALVES, k->dtype, 1, &b->elements);
        SC_TRY(scull_tensor_copy(call->context, &halves, b->tensors[X]));
    }
    SC_TRY(k->run(b, k)); /* makes the plan */
    double times[MOST_ROUNDS], copy_times[MOST_ROUNDS];
    double end = sc_seconds() + sc_seconds_to_time(call->given, 8) / SC_COUNT(kernels);
    int rounds = 0;
    for (; rounds < FEWEST_ROUNDS || (rounds < MOST_ROUNDS && sc_seconds() < end); rounds++) {
        SC_TRY(sc_call_back(call, (scull_progress){.phase = "bench", .loss = NAN}));
        SC_TRY(time_copy(b, &copy_times[rounds]));
        SC_TRY(k->run(b, k)); /* so that it follows itself, as the peer's do, not the copy */
        SC_TRY(scull_wait(call->context));
        SC_TRY(time_calls(b, k, &times[rounds]));
    }
    return report(b, k, sc_median(times, rounds), sc_median(copy_times, rounds), rows);
}

static scull_status fill(bench *b, int which, void *values) {
    const scull_tensor *to = b->tensors[which];
    scull_tensor from = {values, .rank = 1, .dtype = to->dtype, .shape = to->shape};
    return scull_tensor_copy(b->call->context, to, &from);
}

/* The first rows are by far the most used. staging: zeros, for the ids and a mark for each row. */
static scull_status fill_ids(bench *b, void *staging) {
    int64_t *ids = staging, count = b->tensors[IDS]->shape[0], height = b->elements / ROW;
    bool *is_seen = (bool *)(ids + count);
    for (int64_t i = 0; i < count; i++) {
        double exponent = sc_philox(0, (uint64_t)i, 0, 0).word[0] * 0x1p-32;
        ids[i] = (int64_t)pow((double)height, exponent) - 1;
        b->distinct_ids += !is_seen[ids[i]];
        is_seen[ids[i]] = true;
    }
    return fill(b, IDS, ids);
}

static scull_status fill_all(bench *b, float *staging) {
    SC_TRY(fill_ids(b, staging));
    for (int64_t i = 0; i < b->elements; i++)
        staging[i] = (float)(int32_t)sc_hash_mix(1, (uint64_t)i) * 0x1p-30f;
    SC_TRY(fill(b, X, staging));
    SC_TRY(fill(b, Y, staging));
    SC_TRY(fill(b, RATE, &(float){1e-3f}));
    return fill(b, SCALE, &(float){0.999f});
}

static scull_status make_tensors(bench *b, const int64_t *piece_shape) {
    static const scull_dtype dtypes[TENSORS] = {SCULL_F32, SCULL_F32, SCULL_F16, SCULL_I64,
                                                SCULL_F32, SCULL_F32, SCULL_BOOL};
    int64_t n = b->elements, sizes[TENSORS] = {n, n, n, n / ELEMENTS_PER_ID, 1, 1, 1};
    for (int i = 0; i < TENSORS; i++)
        SC_TRY(scull_tensor_new(b->call->context, dtypes[i], 1, &sizes[i], &b->tensors[i]));
    for (int64_t i = 0; i < PIECES; i++) {
        b->pieces[i] = view(b, X, SCULL_F32, 1, piece_shape);
        b->pieces[i].byte_offset = (uint64_t)(i * *piece_shape) * sizeof(float);
    }
    float *staging = sc_alloc(b->call->host, (size_t)n, sizeof *staging);
    scull_status status = staging ? fill_all(b, staging) : SCULL_ERR_MEMORY;
    sc_free(b->call->host, staging);
    return status;
}

static scull_status parse_sizes(const scull_host *host, const char *sizes, int64_t *elements) {
    const char *value;
    for (sc_entry size; sc_next_pair(&sizes, &size, &value);)
        if (strcmp(size.chars, "elements") != 0 || !sc_parse_integer(value, elements) ||
            *elements < 1 || *elements % FEWEST_ELEMENTS)
            return sc_fail(host, SCULL_ERR_USAGE,
                           "kernels: '%s' does not fit; its one size is elements=N, for a "
                           "multiple of %d",
                           sc_printable_of(size.chars).chars, FEWEST_ELEMENTS);
    return SCULL_OK;
}

static scull_status measure_all(bench *b, json_t *rows) {
    const sc_invocation *call = b->call;
    const char *device = scull_device_description(call->context);
    int64_t piece_shape[] = {b->elements / PIECES};
    SC_TRY(make_tensors(b, piece_shape));
    sc_add_result(call->results, "workload", json_string(call->given->model.name));
    sc_add_result(call->results, "elements", json_integer(b->elements));
    sc_add_result(call->results, "device", json_string(device));
    sc_add_result(call->results, "kernels", json_incref(rows));
    sc_text_add(&call->results->text,
                "kernels on %" PRId64 " elements (%s)\n%-34s %9s %9s %9s %8s\n", b->elements,
                device, "", "ms", "GB/s", "memcpy", "share");
    for (int i = 0; i < SC_COUNT(kernels); i++) SC_TRY(measure(b, &kernels[i], rows));
    return SCULL_OK;
}

scull_status sc_bench_kernels(const sc_invocation *call, const char *sizes) {
    bench b = {.call = call, .elements = 1 << 26};
    SC_TRY(parse_sizes(call->host, sizes, &b.elements));

    b.pool = sc_pool_like(call->context);
    if (!b.pool) return SCULL_ERR_MEMORY;
    json_t *rows = json_array();
    scull_status status = measure_all(&b, rows);
    json_decref(rows);
    for (int i = 0; i < TENSORS; i++) scull_tensor_free(call->context, b.tensors[i]);
    sc_pool_free(b.pool);
    return status;
}
