/* replica.c: a step of one replica among several: its share of the gradients, their exchange, and
 * the update.
 *
 * Replicas may run different plans for one update: a whole shard, the last micro-batch of one, or
 * micro-batches that are already done. All of those send the same values in the same order, since
 * that order follows from the declarations alone. A value that is not finite stays so in a sum, so
 * the usual check after the exchange makes every replica skip together. */
#include "graph/ops/exchange.h"
#include "step/step.h"

/* What each replica tells the others, as i64. */
enum {
    COUNTED,
    SAMPLES,
    FAULT_KIND,
    FAULT_VALUE,
    FAULT_LIMIT,
    FAULT_IDS,
    FAULT_WEIGHT,
    FIELD_COUNT
};

typedef struct replica {
    scull_graph *g;
    const sc_step_spec *spec;
    const sc_replication *how;
    sc_micro_batch micro_batch; /* zeros, if the plan has no forward pass */
    bool micro_batch_is_empty;  /* of no samples, so its gradients may be 0 times NaN */
    sc_node *earlier;           /* the losses that counted in earlier micro-batches */
    sc_node *weight;            /* f64: of this replica's summed loss */
} replica;

static sc_node *weight_for(const replica *r, sc_node *counted) {
    scull_reduce reduce = r->spec->options.reduce;
    double fraction = reduce == SCULL_REDUCE_REPLICAS ? 1.0 / (double)r->how->replicas : 1;
    sc_node *weight = scull_scalar(r->g, SCULL_F64, fraction);
    return reduce == SCULL_REDUCE_ITEMS ? weight : sc_per_count(r->g, weight, counted);
}

static sc_node *weighed(const replica *r, sc_node *x, sc_node *factor, int64_t index) {
    scull_operand type;
    sc_slot_type(r->spec, SC_GRADIENT, index, &type);
    factor = scull_mul(r->g, scull_cast(r->g, factor, SCULL_F64), r->weight);
    return sc_scaled_by(r->g, scull_cast(r->g, x, type.dtype), factor);
}

static sc_node *joined(scull_graph *g, sc_node *a, sc_node *b) {
    return a && b ? scull_concat(g, 2, (sc_node *[]){a, b}, 0) : a ? a : b;
}

/* What the earlier micro-batches have left, weighed. */
static sc_gradient earlier_gradient(const replica *r, int64_t index, int64_t held) {
    scull_graph *g = r->g;
    sc_gradient gradient = {0};
    if (held == SC_DENSE_GRADIENT) {
        sc_node *mean = sc_slot_variable(g, r->spec, SC_GRADIENT, index);
        gradient.dense = sc_zero_unless(g, scull_cast(g, r->earlier, SCULL_BOOL),
                                        weighed(r, mean, r->earlier, index));
    } else if (held >= 0) {
        sc_node *factor = sc_per_count(g, r->earlier, sc_control_variable(g, SC_BATCH_COUNTED));
        gradient.rows = sc_held_rows(g, r->spec, index, held);
        gradient.rows.values = weighed(r, gradient.rows.values, factor, index);
    }
    return gradient;
}

static sc_gradient own_gradient(const replica *r, int64_t index) {
    scull_graph *g = r->g;
    const int64_t *held = r->how->held;
    if (!r->micro_batch.gradients)
        return earlier_gradient(r, index, held ? held[index] : SC_NO_GRADIENT);
    sc_gradient last = r->micro_batch.gradients[index], sum = {0};
    sc_node **values = last.rows.ids ? &last.rows.values : &last.dense;
    if (!*values) return sum;
    *values = weighed(r, *values, r->micro_batch.unscaling, index);
    if (r->micro_batch_is_empty) *values = sc_fill(g, &(*values)->type, 0);
    if (held && (last.dense || held[index] > 0))
        sum = earlier_gradient(r, index, last.dense ? SC_DENSE_GRADIENT : held[index]);
    sum.dense = sum.dense ? scull_add(g, sum.dense, last.dense) : last.dense;
    sum.rows.ids = joined(g, sum.rows.ids, last.rows.ids);
    sum.rows.values = joined(g, sum.rows.values, last.rows.values);
    return sum;
}

int64_t sc_room_for_rows(int64_t own, int64_t received) {
    int64_t room = own + own / 8 + 64;
    while (room < received) room *= 2;
    return room;
}

/* Repeats are merged first. The host has found the places, from the ids, before the plan runs. */
static void send_to_owners(const replica *r, sc_exchange *e, int64_t index, sc_rows *rows) {
    scull_graph *g = r->g;
    int64_t count = rows->ids->type.shape[0], *capacity = &r->how->capacities[index];
    *capacity = sc_max(*capacity, sc_room_for_rows(count, 0));
    sc_assign(g, sc_ids_slot(g, r->spec, SC_SENT_IDS, index, count), rows->ids);
    rows->values =
        sc_scatter_add(g, sc_fill(g, &rows->values->type, 0),
                       sc_ids_slot(g, r->spec, SC_SENT_PLACES, index, count), rows->values, 0);
    rows->ids = sc_ids_slot(g, r->spec, SC_RECEIVED_IDS, index, *capacity);
    sc_exchange_to_owners(e, &rows->values, index, *capacity);
}

static void send_gradient(const replica *r, sc_exchange *e, int64_t index, sc_gradient *gradient) {
    bool is_sharded = sc_sharding_at(r->spec, index) != SC_WHOLE;
    if (gradient->rows.ids && is_sharded) {
        send_to_owners(r, e, index, &gradient->rows);
    } else if (gradient->rows.ids) {
        sc_exchange_rows(e, &gradient->rows, r->how->capacities[index]);
    } else if (gradient->dense && is_sharded) {
        gradient->dense = sc_all_parts(r->g, r->spec, gradient->dense);
        sc_exchange_sum_parts(e, &gradient->dense);
    } else if (gradient->dense) {
        sc_exchange_sum(e, &gradient->dense);
    }
}

/* The backward pass mostly meets the parameters from the last to the first. */
static void send_gradients(const replica *r, sc_exchange *e, sc_gradient *gradients) {
    for (int64_t i = r->spec->count - 1; i >= 0 && !sc_failed(r->g); i--) {
        sc_gradient *gradient = &gradients[i];
        if (r->spec->declarations[i].kind == SC_PARAMETER) *gradient = own_gradient(r, i);
        r->how->own[i] = sc_how_held(*gradient);
        r->how->capacities[i] = sc_max(r->how->capacities[i], r->how->own[i]);
        send_gradient(r, e, i, gradient);
    }
}

/* Each times the replica's samples, in f64, so that a value that all agree on stays as it is. */
static void send_statistics(const replica *r, sc_exchange *e, const sc_forward *forward,
                            sc_node *samples, sc_node **statistics) {
    scull_graph *g = r->g;
    for (int64_t i = 0; i < r->spec->count; i++) {
        sc_node *x = forward ? forward->statistics[i] : sc_held_statistic(g, r->spec, i);
        if (!x) continue;
        x = scull_mul(g, scull_cast(g, x, SCULL_F64), scull_cast(g, samples, SCULL_F64));
        statistics[i] = sc_zero_unless(g, scull_cast(g, samples, SCULL_BOOL), x);
        sc_exchange_sum(e, &statistics[i]);
    }
}

static void average_statistics(const replica *r, sc_node *samples, sc_node **statistics) {
    for (int64_t i = 0; i < r->spec->count; i++) {
        if (!statistics[i]) continue;
        statistics[i] = sc_per_count(r->g, statistics[i], samples);
        if (!sc_is_float(r->spec->declarations[i].variable->type.dtype))
            statistics[i] = scull_floor(r->g, sc_plus(r->g, statistics[i], 0.5));
    }
}

/* fields: [replicas, FIELD_COUNT]. */
static sc_node *column(scull_graph *g, sc_node *fields, int field) {
    return sc_reshape(g, scull_slice(g, fields, 1, field, field + 1, 1), fields->type.shape[0]);
}

static sc_node *sum_of(scull_graph *g, sc_node *x) { return scull_sum(g, x, 0, NULL, false); }

/* That of the first replica which has one. */
static sc_fault_values first_fault(scull_graph *g, sc_node *fields) {
    sc_node *index = scull_iota(g, fields->type.shape[0]), *picked[FIELD_COUNT];
    sc_node *has_one = scull_cast(g, column(g, fields, FAULT_KIND), SCULL_BOOL);
    sc_node *first =
        scull_min(g, scull_where(g, has_one, index, sc_integer(g, INT32_MAX)), 0, NULL, false);
    for (int field = FAULT_KIND; field < FIELD_COUNT; field++)
        picked[field] =
            sum_of(g, sc_zero_unless(g, scull_equal(g, index, first), column(g, fields, field)));
    sc_set_control(g, SC_FAULT_REPLICA, first);
    return (sc_fault_values){picked[FAULT_KIND], picked[FAULT_VALUE], picked[FAULT_LIMIT],
                             picked[FAULT_IDS], picked[FAULT_WEIGHT]};
}

static sc_node *own_fields(scull_graph *g, sc_node *counted, sc_node *samples, sc_fault_values f) {
    sc_node *fields[FIELD_COUNT] = {counted, samples, f.kind, f.value, f.limit, f.ids, f.weight};
    for (int i = 0; i < FIELD_COUNT; i++) fields[i] = sc_reshape(g, fields[i], 1, 1);
    return scull_concat(g, FIELD_COUNT, fields, 1);
}

void sc_add_replica_step(scull_graph *g, const sc_step_spec *spec, const sc_forward *forward,
                         const sc_replication *how) {
    replica r = {g, spec, how, .earlier = sc_integer(g, 0)};
    sc_fault_values fault = forward ? sc_find_faults(g) : sc_no_fault(g);
    if (forward) r.micro_batch = sc_add_micro_batch(g, spec, forward);
    sc_update update = {.gradients = sc_graph_alloc(g, spec->count, sizeof(sc_gradient)),
                        .statistics = sc_graph_alloc(g, spec->count, sizeof(sc_node *)),
                        .bucket_bytes = how->bucket_bytes};
    sc_exchange e = sc_exchange_begin(g, how->replicas, how->bucket_bytes, 2 * spec->count + 2);
    if (sc_failed(g)) return;
    e.replica = spec->replica;
    int32_t first_node = (int32_t)g->nodes.count;

    sc_node *total = forward ? r.micro_batch.total : scull_scalar(g, SCULL_F64, 0);
    sc_node *samples = sc_integer(g, g->samples);
    if (how->held) {
        /* With no micro-batches, the caller wrote the gradients. They count as one sample's. */
        r.earlier = scull_where(g, sc_has_micro_batches(g),
                                sc_control_variable(g, SC_BATCH_COUNTED), sc_integer(g, 1));
        total = scull_add(g, total, sc_control_variable(g, SC_BATCH_LOSS));
        samples = scull_add(g, samples, sc_control_variable(g, SC_BATCH_SAMPLES));
    }
    sc_node *counted = forward ? scull_add(g, r.earlier, r.micro_batch.counted) : r.earlier;
    samples = scull_maximum(g, samples, scull_minimum(g, counted, sc_integer(g, 1)));
    r.micro_batch_is_empty = forward && !sc_elements(&forward->losses->type);
    r.weight = weight_for(&r, counted);

    sc_node *fields = own_fields(g, counted, samples, fault);
    sc_exchange_gather(&e, &fields);
    sc_exchange_sum(&e, &total);
    send_statistics(&r, &e, forward, samples, update.statistics);
    sc_exchange_flush(&e);
    send_gradients(&r, &e, update.gradients);
    sc_exchange_flush(&e);
    int32_t end_node = (int32_t)g->nodes.count;
    sc_exchange_await(&e);

    counted = sum_of(g, column(g, fields, COUNTED));
    if (spec->options.reduce == SCULL_REDUCE_ITEMS)
        update.factor = update.rows_factor = sc_per_count(g, sc_integer(g, 1), counted);
    average_statistics(&r, sum_of(g, column(g, fields, SAMPLES)), update.statistics);
    update.is_empty = scull_not(g, counted);
    update.fault = first_fault(g, fields);
    sc_add_update(g, spec, &update);
    sc_report_loss(g, total, counted);
    sc_hoist(g, first_node, end_node);
}
