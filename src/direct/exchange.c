/* exchange.c: the sum over replicas, and the exchange of rows. */
#include "graph/ops/exchange.h"
#include "base/random.h"
#include "direct/call.h"
#include "plan/collectives.h"

#include <inttypes.h>

/* What each replica says of its call before it runs. */
typedef struct summary {
    uint64_t types; /* a hash of what must be equal */
    int64_t rows, result_rows;
    int64_t status; /* of its own checks */
} summary;

enum { REPLICAS, BUCKET_BYTES, CAPACITY }; /* the call's ints */

static uint64_t hash_of_type(uint64_t hash, const scull_tensor *t, int32_t first_axis) {
    for (int32_t i = first_axis; i < t->rank; i++) hash = sc_hash_mix(hash, (uint64_t)t->shape[i]);
    return sc_hash_mix(hash, (uint64_t)t->dtype << 8 | (uint64_t)t->rank);
}

/* Sets the call's capacity, and gives the rows of all replicas. all: [count]. */
static int64_t compare(sc_call *call, const summary *all, int64_t count) {
    int64_t *capacity = &call->attrs.ints[CAPACITY], total = 0;
    for (int64_t i = 0; i < count; i++) {
        total += all[i].rows;
        *capacity = sc_max(*capacity, all[i].rows);
        if (all[i].status)
            sc_call_refuse(call, (scull_status)all[i].status,
                           "replica %" PRId64 " has refused the call; its own error says why", i);
    }
    for (int64_t i = 0; i < count; i++) {
        if (all[i].types != all->types)
            sc_call_refuse(call, SCULL_ERR_SHAPE,
                           "replica %" PRId64 " has other types or shapes than replica 0", i);
        if (all[i].result_rows < total)
            sc_call_refuse(call, SCULL_ERR_SHAPE,
                           "the replicas have %" PRId64 " rows, but replica %" PRId64
                           " has room for %" PRId64,
                           total, i, all[i].result_rows);
    }
    return total;
}

/* Each replica first checks its call as if it were alone. What one refuses, all do: else its next
 * call would meet the others' present one. *rows: those of all replicas. */
static scull_status run(sc_call *call, summary own, int64_t *rows) {
    call->attrs.ints[CAPACITY] = own.rows;
    sc_call_plan(call);
    sc_comm *comm = call->context && call->context->device ? call->context->comm : NULL;
    if (!comm) {
        *rows = compare(call, &own, 1);
        return sc_call_run(call);
    }
    own.status = call->status;
    summary *all = sc_comm_buffer(comm, sizeof own);
    SC_TRY(all ? sc_comm_gather(comm, &own, all, sizeof own)
               : sc_comm_break(comm, SCULL_ERR_MEMORY));
    *rows = compare(call, all, comm->count);
    SC_TRY(call->status);
    SC_TRY(sc_comm_get_ready(comm));
    call->attrs.ints[REPLICAS] = comm->count;
    call->attrs.ints[BUCKET_BYTES] = comm->bucket_bytes;
    call->exchanges = true;
    return sc_comm_break(comm, sc_call_run(call));
}

static sc_exchange begin(scull_graph *g, const sc_call *call) {
    return sc_exchange_begin(g, call->attrs.ints[REPLICAS], call->attrs.ints[BUCKET_BYTES],
                             call->count);
}

static void build_all_reduce(scull_graph *g, const sc_call *call, sc_node **inputs) {
    int64_t count = call->count / 2;
    sc_node **outputs = inputs + count;
    sc_exchange e = begin(g, call);
    for (int64_t i = 0; i < count; i++) {
        scull_dtype dtype = inputs[i]->type.dtype;
        sc_call_need(g, call, dtype != SCULL_BOOL, SCULL_ERR_TYPE, inputs[i], "of numbers");
        sc_call_need_like(g, call, outputs[i], &inputs[i]->type);
        inputs[i] = scull_cast(g, inputs[i], sc_wide(dtype));
        if (e.replicas) sc_exchange_sum(&e, &inputs[i]);
    }
    sc_exchange_await(&e);
    for (int64_t i = 0; i < count; i++)
        sc_assign(g, outputs[i], scull_cast(g, inputs[i], outputs[i]->type.dtype));
}

scull_status scull_tensor_all_reduce(scull_context *context, int64_t input_count,
                                     const scull_tensor *inputs, int64_t output_count,
                                     const scull_tensor *outputs) {
    sc_call call = sc_call_begin(context, "all_reduce", build_all_reduce);
    summary own = {0};
    sc_call_add_lists(&call, input_count, inputs, output_count, outputs);
    for (int64_t i = 0; i < input_count && !call.status; i++)
        own.types = hash_of_type(own.types, &inputs[i], 0);
    return run(&call, own, &(int64_t){0});
}

enum { IDS, VALUES, ALL_IDS, ALL_VALUES };

/* For each of `result_rows` places, where its row is among the padded ones: past each replica whose
 * rows end before it, it skips that one's holes. counts: [replicas]. */
static sc_node *padded_places(scull_graph *g, sc_node *counts, int64_t capacity,
                              int64_t result_rows) {
    sc_node *places = scull_iota(g, result_rows),
            *holes = scull_sub(g, sc_integer(g, capacity), counts);
    sc_node *is_past =
        scull_less_equal(g, scull_cumsum(g, counts, 0), sc_reshape(g, places, result_rows, 1));
    sc_node *skipped = scull_sum(g, sc_zero_unless(g, is_past, holes), 1, (int32_t[]){1}, false);
    return scull_add(g, places, skipped);
}

static void build_rows(scull_graph *g, const sc_call *call, sc_node **tensors) {
    sc_node *ids = tensors[IDS], *all_ids = tensors[ALL_IDS];
    scull_operand wanted = tensors[VALUES]->type;
    sc_call_need(g, call, sc_is_integer(ids->type.dtype) && ids->type.rank == 1, SCULL_ERR_TYPE,
                 ids, "a list of integers");
    sc_call_need(g, call, all_ids->type.dtype == ids->type.dtype && all_ids->type.rank == 1,
                 SCULL_ERR_TYPE, all_ids, "a list of the ids' type");
    sc_call_need(g, call, wanted.rank && wanted.shape[0] == ids->type.shape[0], SCULL_ERR_SHAPE,
                 tensors[VALUES], "one row for each id");
    wanted.shape[0] = all_ids->type.shape[0];
    sc_call_need_like(g, call, tensors[ALL_VALUES], &wanted);

    int64_t capacity = call->attrs.ints[CAPACITY];
    sc_rows rows = {scull_cast(g, ids, SCULL_I64), tensors[VALUES]};
    sc_node *counts = sc_reshape(g, sc_integer(g, ids->type.shape[0]), 1);
    sc_exchange e = begin(g, call);
    if (e.replicas) sc_exchange_gather(&e, &counts);
    if (e.replicas) sc_exchange_rows(&e, &rows, capacity);
    sc_exchange_await(&e);
    sc_node *places = padded_places(g, counts, capacity, wanted.shape[0]);
    sc_assign(g, all_ids, scull_cast(g, sc_gather(g, rows.ids, places, 0), ids->type.dtype));
    sc_assign(g, tensors[ALL_VALUES], sc_gather(g, rows.values, places, 0));
}

scull_status scull_tensor_exchange_rows(scull_context *context, const scull_rows_call *call) {
    sc_call ours = sc_call_begin(context, "exchange_rows", build_rows);
    scull_rows_call c = {0};
    sc_call_read(&ours, "scull_rows_call", &c, sizeof c, call);
    sc_call_add(&ours, "ids", -1, c.ids, SC_READ);
    sc_call_add(&ours, "values", -1, c.values, SC_READ);
    sc_call_add(&ours, "all_ids", -1, c.all_ids, SC_WRITTEN);
    sc_call_add(&ours, "all_values", -1, c.all_values, SC_WRITTEN);
    if (!ours.status && (c.ids->rank != 1 || c.all_ids->rank != 1))
        sc_call_refuse(&ours, SCULL_ERR_SHAPE, "the ids have rank %d and %d, but must be lists",
                       c.ids->rank, c.all_ids->rank);
    summary own = {0};
    int64_t total = 0;
    if (!ours.status)
        own = (summary){hash_of_type(1, c.values, 1), c.ids->shape[0],
                        .result_rows = c.all_ids->shape[0]};
    SC_TRY(run(&ours, own, &total));
    if (c.count) *c.count = total;
    return SCULL_OK;
}
