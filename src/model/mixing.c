/* mixing.c: whether a sample's result depends on the rest of its batch. The model is bound to a
 * prime number of samples and decomposed into primitives, through which the batch axis is followed.
 * A second prime tells the batch from a dimension that happens to be a multiple of the first, and
 * shows a constant that is computed from the batch size. */
#include "base/float_mode.h"
#include "model/access.h"
#include "model/batch_axis.h"
#include "model/model.h"

typedef struct finding {
    bool mixes;
    uint64_t formula;
} finding;

static bool is_input(const scull_model *model, const sc_node *variable) {
    int32_t slot = sc_slot_of(variable);
    return sc_slot_kind_at(model, slot) == SC_VALUE &&
           model->spec.declarations[sc_index_at(model, slot)].kind == SC_INPUT;
}

static finding follow(const scull_model *model, scull_graph *g, sc_node *const *results,
                      int64_t count, sc_batch_size size) {
    sc_batch_axis *axes = sc_failed(g) ? NULL : sc_graph_alloc(g, g->nodes.count, sizeof *axes);
    finding found = {.mixes = !axes};
    for (int64_t id = 0; axes && id < g->nodes.count; id++) {
        const sc_node *n = g->nodes.items[id];
        if (n->op->kind != SC_VARIABLE)
            axes[id] = sc_follow_batch_axis(n, axes, size);
        else if (is_input(model, n) && n->type.rank && sc_elements(&n->type))
            axes[id] = (sc_batch_axis){SC_PER_SAMPLE, .axis = 0, .run = 1};
    }
    for (int64_t i = 0; axes && i < count; i++) {
        if (!results[i]) continue;
        sc_batch_axis result = axes[results[i]->id];
        found.mixes |= result.dependence == SC_MIXED || result.slope;
        found.formula += result.formula;
    }
    return found;
}

/* Replaces `results` by their counterparts. NULL when there is no memory. */
static scull_graph *primitives_of(const scull_model *model, sc_region *scratch, bool training,
                                  int64_t samples, sc_node **results, int64_t count) {
    const sc_step_spec *spec = &model->spec;
    size_t declarations = (size_t)spec->count;
    scull_operand *types = sc_region_alloc(scratch, declarations, sizeof *types);
    const scull_operand **written = sc_region_alloc(scratch, declarations, sizeof(scull_operand *));
    bool *consulted = sc_region_alloc(scratch, declarations, sizeof *consulted);
    if (!types || !written || !consulted) return NULL;
    for (int64_t i = 0; i < spec->count; i++) {
        const sc_tensor *value = &model->tensors[sc_slot(spec, SC_VALUE, i)];
        if (!value->has_shape || spec->declarations[i].kind != SC_INPUT) continue;
        types[i] = value->type;
        types[i].shape[0] = samples;
        written[i] = &types[i];
    }
    sc_target target = model->target;
    target.flags = SCULL_PRIMITIVES_ONLY;
    sc_binding binding = {.target = &target,
                          .precision = SCULL_F32,
                          .training = training,
                          .losses = model->losses,
                          .declaration_count = spec->count,
                          .input_types = written,
                          .consulted = consulted,
                          .declarations = spec->declarations};
    scull_graph *bound = sc_prepare(model->graph, results, count, &binding);
    if (sc_failed(bound)) return bound;
    scull_graph *lowered = sc_bound_graph(model->context, &target);
    if (lowered) sc_lower(lowered, bound, results, count, &target);
    scull_graph_free(bound);
    return lowered;
}

/* A model that cannot take that many samples, such as one that pairs them up, mixes them. */
static scull_status examine(const scull_model *model, bool training, sc_batch_size size,
                            finding *found) {
    sc_region scratch = {.host = model->host};
    int64_t terms =
        model->loss_counts ? model->graph->loss_terms.count : 0; /* as before they are joined */
    int64_t count = terms ? terms : model->losses ? 2 : model->output_count;
    sc_node **results = sc_region_alloc(&scratch, (size_t)count, sizeof(sc_node *));
    for (int64_t i = 0; results && i < count; i++)
        results[i] = terms            ? model->graph->loss_terms.items[i].losses
                     : !model->losses ? model->outputs[i].value
                     : i              ? model->counted
                                      : model->losses;
    scull_graph *g =
        results ? primitives_of(model, &scratch, training, size.samples, results, count) : NULL;
    *found = follow(model, g, results, count, size);
    scull_status status = !g || g->status == SCULL_ERR_MEMORY ? SCULL_ERR_MEMORY : SCULL_OK;
    scull_graph_free(g);
    sc_region_free(&scratch);
    return status;
}

static int64_t prime_after(int64_t number) {
    for (number++;; number++) {
        int64_t divisor = 2;
        while (divisor * divisor <= number && number % divisor) divisor++;
        if (divisor * divisor > number) return number;
    }
}

scull_status sc_find_mixing(const scull_model *model, bool training, int64_t batch, bool is_fixed,
                            bool *does_mix) {
    SC_USE_OUR_FLOAT_MODE();
    /* Few dimensions have a factor above the least. Past the most, a size could overflow. */
    enum { LEAST_SAMPLES = 200, MOST_SAMPLES = 1 << 20 };
    int64_t prime = prime_after(sc_min(sc_max(batch, LEAST_SAMPLES), MOST_SAMPLES));
    finding first, second;
    SC_TRY(examine(model, training, (sc_batch_size){is_fixed ? batch : prime, !is_fixed}, &first));
    *does_mix = first.mixes;
    if (is_fixed) return SCULL_OK;
    SC_TRY(examine(model, training, (sc_batch_size){prime_after(prime), true}, &second));
    *does_mix = first.mixes ? second.mixes : !second.mixes && first.formula != second.formula;
    return SCULL_OK;
}
