/* dropout.c: dropout and its gradient. */
#include "base/os.h"
#include "direct/call.h"

#include <inttypes.h>

enum { FROM, TO, MASK, SEED };
enum { STREAM, AXES, UPSCALES, PURPOSE }; /* the call's ints; reals[0] is p */
typedef enum purpose { TRAINING, EVALUATING, GRADIENT } purpose;

static void build(scull_graph *g, const sc_call *call, sc_node **tensors) {
    const int64_t *ints = call->attrs.ints;
    sc_dropout_rule rule = {call->attrs.reals[0], ints[UPSCALES], (uint32_t)ints[AXES],
                            (uint32_t)ints[STREAM]};
    sc_node *x = tensors[FROM], *mask = tensors[MASK], *seed = tensors[SEED];
    scull_operand mask_type = sc_mask_type(x, rule.axes);
    if (mask && mask->type.dtype == SCULL_U8) mask_type.dtype = SCULL_U8;
    sc_call_need_like(g, call, tensors[TO], &x->type);
    if (mask) sc_call_need_like(g, call, mask, &mask_type);
    if (seed)
        sc_call_need(g, call, sc_is_integer(seed->type.dtype), SCULL_ERR_TYPE, seed, "an integer");
    if (sc_failed(g)) return;

    g->samples = rule.axes & 1 ? x->type.shape[0] : 0;
    sc_node *key[3] = {seed ? scull_cast(g, sc_call_scalar(g, call, seed), SCULL_I64)
                            : sc_control_variable(g, SC_SEED)};
    key[1] = sc_control_variable(g, SC_STEP);
    key[2] = sc_random_start(g, &mask_type);
    if (ints[PURPOSE] == EVALUATING) {
        sc_assign(g, tensors[TO], sc_dropout_evaluating(g, x, &rule));
        if (mask) sc_assign(g, mask, sc_fill(g, &mask_type, 1));
    } else if (mask && ints[PURPOSE] == GRADIENT) {
        sc_assign(g, tensors[TO], sc_dropout_by_mask(g, x, &rule, scull_cast(g, mask, SCULL_BOOL)));
    } else {
        sc_assign(g, tensors[TO], sc_dropout(g, x, &rule, key));
        if (mask)
            sc_assign(g, mask, scull_cast(g, sc_dropout_mask(g, x, &rule, key), mask_type.dtype));
    }
}

static void check_key(sc_call *call, const scull_dropout_call *c, bool is_gradient) {
    if (is_gradient && c->evaluating)
        sc_call_refuse(call, SCULL_ERR_USAGE,
                       "there is no gradient in evaluation mode; clear `evaluating`");
    if (is_gradient && !c->mask && !c->seed && !c->seed_tensor)
        sc_call_refuse(call, SCULL_ERR_USAGE, "it needs the mask or the seed of the forward call");
    if (c->seed && c->seed_tensor)
        sc_call_refuse(call, SCULL_ERR_USAGE, "it got seed and seed_tensor; give one");
    if (c->step < 0 || c->first_item < 0)
        sc_call_refuse(call, SCULL_ERR_USAGE,
                       "step is %" PRId64 " and first_item %" PRId64 ", but both must be 0 or more",
                       c->step, c->first_item);
}

static scull_status run(sc_call call, const scull_tensor *to, const scull_tensor *from,
                        const scull_dropout_call *given, bool is_gradient) {
    scull_dropout_call c;
    if (!sc_call_read(&call, "scull_dropout_call", &c, sizeof c, given)) return call.status;
    check_key(&call, &c, is_gradient);
    sc_call_add(&call, "the input", -1, from, SC_READ);
    sc_call_add(&call, "the output", -1, to, SC_WRITTEN);
    sc_call_add(&call, "the mask", -1, c.mask, (is_gradient ? SC_READ : SC_WRITTEN) | SC_OPTIONAL);
    sc_call_add(&call, "seed_tensor", -1, c.seed_tensor, SC_OPTIONAL);
    if (call.status) return call.status;

    /* The graph's own checks, on a graph that only holds their error. */
    scull_graph checker = {.host = &call.context->host};
    sc_node x = {.type = sc_dense(from->dtype, from->rank, from->shape)};
    sc_dropout_rule rule =
        sc_checked_dropout(&checker, c.name ? c.name : "dropout", &x, c.p, c.options);
    SC_TRY(scull_graph_status(&checker));
    call.attrs.reals[0] = rule.p;
    call.attrs.ints[STREAM] = rule.stream;
    call.attrs.ints[AXES] = rule.axes;
    call.attrs.ints[UPSCALES] = rule.upscales;
    call.attrs.ints[PURPOSE] = is_gradient ? GRADIENT : c.evaluating ? EVALUATING : TRAINING;

    bool draws = !c.seed && !c.seed_tensor && call.attrs.ints[PURPOSE] == TRAINING;
    uint64_t seed = c.seed ? *c.seed : draws ? sc_entropy() : 0;
    int64_t key[] = {
        [SC_SEED] = (int64_t)seed, [SC_STEP] = c.step, [SC_FIRST_SAMPLE] = c.first_item};
    sc_call_write_controls(&call, SC_SEED, SC_COUNT(key), key);
    SC_TRY(sc_call_run(&call));
    if (draws && c.drawn_seed) *c.drawn_seed = seed;
    return SCULL_OK;
}

scull_status scull_tensor_dropout(scull_context *context, const scull_tensor *y,
                                  const scull_tensor *x, const scull_dropout_call *call) {
    return run(sc_call_begin(context, "dropout", build), y, x, call, false);
}

scull_status scull_tensor_dropout_gradient(scull_context *context, const scull_tensor *dx,
                                           const scull_tensor *dy, const scull_dropout_call *call) {
    return run(sc_call_begin(context, "dropout_gradient", build), dx, dy, call, true);
}
