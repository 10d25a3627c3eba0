/* scaling.c: the loss gradient, the finite check, and the loss scale's update. */
#include "direct/call.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static void build_loss_gradient(scull_graph *g, const sc_call *call, sc_node **tensors) {
    sc_node *to = tensors[0];
    sc_node *scale = tensors[1] ? sc_call_float_scalar(g, call, tensors[1]) : sc_integer(g, 1);
    sc_call_need(g, call, to->type.dtype != SCULL_BOOL, SCULL_ERR_TYPE, to, "a number");
    /* A variable, so that a count of tokens that differs at each step needs one plan. */
    sc_node *count = sc_control_variable(g, SC_BATCH_COUNTED);
    sc_call_set_scalar(g, call, to, sc_loss_gradient(g, to->type.dtype, count, scale));
}

scull_status scull_tensor_loss_gradient(scull_context *context, const scull_tensor *gradient,
                                        int64_t count, const scull_tensor *scale) {
    sc_call call = sc_call_begin(context, "loss_gradient", build_loss_gradient);
    if (count < 1)
        sc_call_refuse(&call, SCULL_ERR_USAGE, "the count is %" PRId64 ", but must be 1 or more",
                       count);
    sc_call_write_controls(&call, SC_BATCH_COUNTED, 1, &count);
    sc_call_add(&call, "the gradient", -1, gradient, SC_WRITTEN);
    sc_call_add(&call, "the scale", -1, scale, SC_OPTIONAL);
    return sc_call_run(&call);
}

static void build_check(scull_graph *g, const sc_call *call, sc_node **inputs) {
    int64_t count = (call->count - 2) / 2;
    sc_node **outputs = inputs + count, *scale = sc_call_float_scalar(g, call, outputs[count]);
    sc_node *poison = scull_scalar(g, SCULL_F32, 0);
    for (int64_t i = 0; i < count; i++) {
        scull_operand wanted = inputs[i]->type;
        sc_call_need(g, call, sc_is_float(wanted.dtype), SCULL_ERR_TYPE, inputs[i],
                     "of a float type");
        if (outputs[i]->type.dtype == sc_wide(wanted.dtype)) wanted.dtype = outputs[i]->type.dtype;
        sc_call_need_like(g, call, outputs[i], &wanted);
        sc_scaled scaled = sc_scale_and_check(g, inputs[i], scale, wanted.dtype);
        sc_assign(g, outputs[i], scaled.value);
        poison = scull_add(g, poison, scull_cast(g, scaled.poison, SCULL_F32));
    }
    sc_call_set_scalar(g, call, outputs[count + 1], sc_is_nan(g, poison));
}

scull_status scull_tensor_check_and_scale(scull_context *context, int64_t input_count,
                                          const scull_tensor *inputs, int64_t output_count,
                                          const scull_tensor *outputs, const scull_tensor *scale,
                                          const scull_tensor *flag) {
    sc_call call = sc_call_begin(context, "check_and_scale", build_check);
    sc_call_add_lists(&call, input_count, inputs, output_count, outputs);
    sc_call_add(&call, "the scale", -1, scale, SC_READ);
    sc_call_add(&call, "the flag", -1, flag, SC_WRITTEN);
    return sc_call_run(&call);
}

enum { SCALE, INVERSE, GOOD_STEPS, BAD_STEPS, FLAG };

static sc_node *step_count(scull_graph *g, const sc_call *call, sc_node *x) {
    if (!x) return sc_integer(g, 0);
    sc_call_need(g, call, x->type.dtype == SCULL_I32 || x->type.dtype == SCULL_I64, SCULL_ERR_TYPE,
                 x, "i32 or i64");
    return scull_cast(g, sc_call_scalar(g, call, x), SCULL_I64);
}

static void build_update(scull_graph *g, const sc_call *call, sc_node **tensors) {
    const double *reals = call->attrs.reals;
    double largest = tensors[SCALE]->type.dtype == SCULL_F32 ? FLT_MAX : DBL_MAX;
    scull_model_options options = {.loss_scale_every = call->attrs.ints[0],
                                   .loss_scale_growth = reals[0],
                                   .loss_scale_backoff = reals[1],
                                   .loss_scale_min = reals[2],
                                   .loss_scale_max = fmin(reals[3], largest)};
    sc_call_need(g, call, !sc_is_half(tensors[SCALE]->type.dtype), SCULL_ERR_TYPE, tensors[SCALE],
                 "f32 or f64");
    sc_loss_scale now = {sc_call_float_scalar(g, call, tensors[SCALE]), NULL, NULL};
    now.good_steps = step_count(g, call, tensors[GOOD_STEPS]);
    now.bad_steps = step_count(g, call, tensors[BAD_STEPS]);
    sc_loss_scale next = sc_next_loss_scale(g, &options, now, sc_call_flag(g, call, tensors[FLAG]));
    sc_call_set_scalar(g, call, tensors[SCALE], next.scale);
    sc_call_set_scalar(g, call, tensors[GOOD_STEPS], next.good_steps);
    if (tensors[BAD_STEPS]) sc_call_set_scalar(g, call, tensors[BAD_STEPS], next.bad_steps);
    if (!tensors[INVERSE]) return;
    sc_call_float_scalar(g, call, tensors[INVERSE]);
    sc_call_set_scalar(g, call, tensors[INVERSE],
                       scull_div(g, sc_like(g, next.scale, 1), next.scale));
}

scull_status scull_tensor_update_loss_scale(scull_context *context,
                                            const scull_loss_scale_call *call) {
    sc_call ours = sc_call_begin(context, "update_loss_scale", build_update);
    scull_loss_scale_call c;
    if (!sc_call_read(&ours, "scull_loss_scale_call", &c, sizeof c, call)) return ours.status;
    scull_model_options o = {.loss_scale_every = c.every,
                             .loss_scale_growth = c.growth,
                             .loss_scale_backoff = c.backoff,
                             .loss_scale_min = c.min,
                             .loss_scale_max = c.max};
    if (sc_resolve_loss_scale(&context->host, &o))
        sc_call_refuse(&ours, SCULL_ERR_USAGE, "%s", scull_error(context));
    ours.attrs.ints[0] = o.loss_scale_every;
    memcpy(
        ours.attrs.reals,
        (double[]){o.loss_scale_growth, o.loss_scale_backoff, o.loss_scale_min, o.loss_scale_max},
        sizeof ours.attrs.reals);
    sc_call_add(&ours, "the scale", -1, c.scale, SC_WRITTEN);
    sc_call_add(&ours, "the inverse", -1, c.inverse, SC_WRITTEN | SC_OPTIONAL);
    sc_call_add(&ours, "good_steps", -1, c.good_steps, SC_WRITTEN);
    sc_call_add(&ours, "bad_steps", -1, c.bad_steps, SC_WRITTEN | SC_OPTIONAL);
    sc_call_add(&ours, "the flag", -1, c.flag, SC_READ);
    return sc_call_run(&ours);
}
