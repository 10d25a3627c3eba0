/* replicas.c: what a model agrees on with its replicas before each update, in one small message:
 * that they are alike, how many samples each has, and how many rows. */
#include "base/random.h"
#include "model/hashes.h"
#include "model/model.h"

#include <inttypes.h>

#define MODEL_OPTIONS(X)                                                                           \
    X(precision)                                                                                   \
    X(optimizer)                                                                                   \
    X(schedule)                                                                                    \
    X(total_steps)                                                                                 \
    X(warmup_steps)                                                                                \
    X(momentum)                                                                                    \
    X(nesterov)                                                                                    \
    X(epsilon)                                                                                     \
    X(weight_decay)                                                                                \
    X(clip_norm)                                                                                   \
    X(loss_scale_every)                                                                            \
    X(loss_scale_growth)                                                                           \
    X(loss_scale_backoff)                                                                          \
    X(loss_scale_min) X(loss_scale_max) X(loss_weight) X(reduce) X(shard) X(alpha)
#define NAME_OF(option) #option,
#define VALUE_OF(option) (double)o->option,

static const char *const fact_names[] = {"steps taken",         "updates made", "learning rate",
                                         "loss scale",          "betas[0]",     "betas[1]",
                                         MODEL_OPTIONS(NAME_OF)};

typedef struct summary {
    uint64_t seed, parameters; /* the second is a hash */
    double facts[SC_COUNT(fact_names)];
    int64_t samples;
    uint64_t graph[SC_GRAPH_HASHES];
    int64_t has_new_weights;
    int64_t rows[]; /* of each row-sparse gradient */
} summary;

static uint64_t hash_of_parameters(const sc_step_spec *spec, const int64_t *own) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < spec->count; i++) {
        const sc_declaration *d = &spec->declarations[i];
        if (d->kind != SC_PARAMETER && d->kind != SC_STATISTIC) continue;
        const uint64_t words[] = {
            sc_stream_of(d->variable->name), (uint64_t)sc_bytes(&d->variable->type),
            (uint64_t)sc_min(own[i], 0), sc_f64_bits(d->lr_factor), sc_f64_bits(d->decay)};
        for (int j = 0; j < SC_COUNT(words); j++) hash = sc_hash_mix(hash, words[j]);
    }
    return hash;
}

static scull_status fill_in(scull_model *model, const sc_cached_plan *entry, summary *own) {
    const sc_step_spec *spec = &model->spec;
    const scull_model_options *o = &spec->options;
    sc_control_word words[SC_CONTROL_COUNT];
    SC_TRY(sc_read_controls(model, words));
    *own = (summary){o->seed,
                     hash_of_parameters(spec, entry->own),
                     {(double)words[SC_STEP].integer, (double)words[SC_UPDATES].integer,
                      words[SC_BASE_LEARNING_RATE].real, words[SC_LOSS_SCALE].real, spec->betas[0],
                      spec->betas[1], MODEL_OPTIONS(VALUE_OF)},
                     entry->samples,
                     .has_new_weights = model->has_new_weights};
    _Static_assert(sizeof own->graph == sizeof model->graph_hashes, "they are the same hashes");
    if (!model->graph_hashes[SC_STRUCTURE]) SC_TRY(sc_hash_graph(model, model->graph_hashes));
    memcpy(own->graph, model->graph_hashes, sizeof own->graph);
    for (int64_t i = 0, table = 0; i < spec->count; i++)
        if (entry->own[i] >= 0) own->rows[table++] = entry->own[i];
    return SCULL_OK;
}

static scull_status need_alike(const scull_model *model, const summary *first, const summary *other,
                               int32_t replica) {
    if (first->parameters != other->parameters || first->seed != other->seed)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "replica %d has %s than replica 0; give every replica the same model",
                       replica, first->seed != other->seed ? "another seed" : "other parameters");
    const uint64_t *a = first->graph, *b = other->graph;
    if (a[SC_STRUCTURE] != b[SC_STRUCTURE] ||
        (a[SC_INPUT_SHAPES] == b[SC_INPUT_SHAPES] && a[SC_DETAILS] != b[SC_DETAILS]))
        return sc_fail(
            model->host, SCULL_ERR_USAGE,
            "replica %d has another graph than replica 0: %s; give every replica the same model",
            replica,
            a[SC_STRUCTURE] != b[SC_STRUCTURE] ? "its ops differ"
                                               : "a constant or an option of an op differs");
    for (int i = 0; i < SC_COUNT(fact_names); i++)
        if (sc_f64_bits(first->facts[i]) != sc_f64_bits(other->facts[i]))
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "%s: replica %d has %.15g, but replica 0 has %.15g; give every replica "
                           "the same options and state",
                           fact_names[i], replica, other->facts[i], first->facts[i]);
    return SCULL_OK;
}

static scull_status hash_parameters(scull_model *model, uint64_t *sum) {
    *sum = 0;
    for (int64_t i = 0; i < model->roles[SCULL_WEIGHT].count; i++) {
        int64_t index = sc_index_at(model, model->roles[SCULL_WEIGHT].slots[i]);
        uint64_t hash = 0;
        if (model->spec.declarations[index].kind == SC_PARAMETER)
            SC_TRY(sc_hash_weight(model, i, &hash));
        *sum = sc_hash_mix(*sum, hash);
    }
    return SCULL_OK;
}

/* Equal updates keep equal weights equal, so they are compared only after something else has set
 * them. */
static scull_status need_same_weights(scull_model *model) {
    sc_comm *comm = model->comm;
    uint64_t *sums = sc_comm_buffer(comm, sizeof *sums);
    SC_TRY(sc_comm_break(comm, sums ? hash_parameters(model, sums) : SCULL_ERR_MEMORY));
    SC_TRY(sc_comm_gather(comm, sums, sums, sizeof *sums));
    for (int32_t replica = 1; replica < comm->count; replica++)
        if (sums[replica] != sums[0])
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "replica %d has other weights than replica 0; write or load the same on "
                           "every replica",
                           replica);
    model->has_new_weights = false;
    return SCULL_OK;
}

scull_status sc_agree_on_step(scull_model *model, const sc_cached_plan *entry,
                              int64_t *earlier_samples) {
    sc_comm *comm = model->comm;
    const int64_t *own = entry->own;
    int64_t count = model->spec.count, bytes = sizeof(summary);
    for (int64_t i = 0; i < count; i++) bytes += own[i] >= 0 ? (int64_t)sizeof(int64_t) : 0;
    summary *first = sc_comm_buffer(comm, bytes);
    if (!first) return SCULL_ERR_MEMORY;
    SC_TRY(fill_in(model, entry, first));
    SC_TRY(sc_comm_gather(comm, first, first, bytes));

    bool has_new_weights = false;
    memcpy(model->capacities, own, (size_t)count * sizeof *own);
    for (int32_t replica = 0; replica < comm->count; replica++) {
        const summary *other = (summary *)((char *)first + replica * bytes);
        SC_TRY(need_alike(model, first, other, replica));
        has_new_weights |= other->has_new_weights != 0;
        *earlier_samples += replica < comm->index ? other->samples : 0;
        for (int64_t i = 0, table = 0; i < count; i++)
            if (own[i] >= 0)
                model->capacities[i] = sc_max(model->capacities[i], other->rows[table++]);
    }
    if (has_new_weights) SC_TRY(need_same_weights(model));
    return sc_comm_get_ready(comm);
}

scull_status scull_set_first_item(scull_model *model, int64_t first) {
    if (!model) return SCULL_ERR_USAGE;
    if (first < 0)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "set_first_item: it got %" PRId64 ", but needs 0 or more", first);
    model->shard_start = first;
    return SCULL_OK;
}
