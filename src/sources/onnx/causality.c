/* causality.c: a masked encoder has a causal model's inputs and outputs, but would read each token
 * that it is to predict. So the model is run on two samples that share only their first token. */
#include "sources/onnx/onnx_source.h"

#include <math.h>

enum { LENGTH = 4, FIRST_ID = 4 }; /* lower ids are often padding, which a model may hide */
#define TOLERANCE 1e-4             /* of the largest logit */

typedef struct probe {
    scull_model *model;
    int64_t shape[2]; /* [batch, length] */
    int64_t vocabulary;
    sc_region region;
} probe;

static scull_status build(sc_model_source *s, scull_graph *g, probe *p) {
    scull_value *ids = scull_input(g, SC_TOKEN_IDS, SCULL_I64, 2, p->shape), *logits;
    SC_TRY(sc_onnx_token_logits(s, g, ids, NULL, &logits));
    p->vocabulary = scull_extent_of(g, logits, 2);
    scull_value *first = scull_slice(g, scull_slice(g, logits, 0, 0, 1, 1), 1, 0, 1, 1);
    scull_output(g, SC_OUTPUT, scull_cast(g, scull_flatten(g, first, 0), SCULL_F32));
    scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    return scull_model_new(g, NULL, &p->model);
}

/* *logits: [vocabulary], of the first position. */
static scull_status run(probe *p, int64_t later_id, float **logits) {
    int64_t count = p->shape[0] * p->shape[1];
    int64_t *ids = sc_region_alloc(&p->region, (size_t)count, sizeof *ids);
    *logits = sc_region_alloc(&p->region, (size_t)p->vocabulary, sizeof **logits);
    if (!ids || !*logits) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) ids[i] = i ? later_id : FIRST_ID;
    SC_TRY(scull_write(p->model, SCULL_INPUT, SC_TOKEN_IDS,
                       &(scull_tensor){ids, .rank = 2, .dtype = SCULL_I64, .shape = p->shape}));
    SC_TRY(scull_forward(p->model));
    return scull_read(
        p->model, SCULL_OUTPUT, SC_OUTPUT,
        &(scull_tensor){*logits, .rank = 1, .dtype = SCULL_F32, .shape = &p->vocabulary});
}

static scull_status compare_runs(probe *p, bool *sees_ahead) {
    float *one, *other;
    double largest = 0, change = 0;
    SC_TRY(run(p, FIRST_ID + 1, &one));
    SC_TRY(run(p, FIRST_ID + 2, &other));
    for (int64_t i = 0; i < p->vocabulary; i++) {
        largest = fmax(largest, fabs((double)one[i]));
        change = fmax(change, fabs((double)one[i] - other[i]));
    }
    *sees_ahead = change > TOLERANCE * largest;
    return SCULL_OK;
}

scull_status sc_onnx_need_causal_model(sc_model_source *s) {
    const sc_signature *signature = &s->signature;
    if (signature->has_kv_cache) return SCULL_OK; /* which only a causal model can keep */
    probe p = {.shape = {sc_max(signature->fixed_batch, 1),
                         signature->fixed_length ? signature->fixed_length : LENGTH},
               .region.host = s->host};
    bool sees_ahead = false;
    scull_graph *g = scull_graph_new(s->context);
    scull_status status = g ? build(s, g, &p) : SCULL_ERR_MEMORY;
    scull_graph_free(g);
    if (!status && p.vocabulary > FIRST_ID + 2) status = compare_runs(&p, &sees_ahead);
    scull_model_free(p.model);
    sc_region_free(&p.region);
    /* The job itself meets any other fault, and can say more of it. */
    if (!sees_ahead) return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                   "%s: it is no causal language model, since its logits change with later tokens, "
                   "as a masked encoder's do; give a decoder that was exported for text generation",
                   s->config->model.name);
}
