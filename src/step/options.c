/* options.c: the checks and defaults of scull_model_options. */
#include "step/optim/optim.h"

#include <float.h>

static scull_status need_range(const scull_host *host, const char *name, double value, double least,
                               double most, const char *range) {
    if (value >= least && value <= most) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "%s is %g, but must be %s", name, value, range);
}

static scull_status need_size(const scull_host *host, const char *name, double value) {
    return need_range(host, name, value, 0, DBL_MAX, "finite, and 0 or more");
}

static scull_status need_fraction(const scull_host *host, const char *name, double value) {
    return need_range(host, name, value, 0, 1 - DBL_EPSILON / 2, "0 or more, and below 1");
}

scull_status sc_check_learning_rate(const scull_host *host, double learning_rate) {
    return need_range(host, "rate", learning_rate, 0, FLT_MAX, "0 or more, and finite as an f32");
}

static void set_default(double *option, double value) {
    if (*option == 0) *option = value;
}

scull_status sc_resolve_loss_scale(const scull_host *host, scull_model_options *o) {
    if (!o->loss_scale_every) o->loss_scale_every = 2000;
    set_default(&o->loss_scale_growth, 2);
    set_default(&o->loss_scale_backoff, 0.5);
    set_default(&o->loss_scale_min, 1);
    set_default(&o->loss_scale_max, 0x1p24);
    SC_TRY(need_range(host, "loss_scale_growth", o->loss_scale_growth, 1, DBL_MAX, "1 or more"));
    SC_TRY(need_fraction(host, "loss_scale_backoff", o->loss_scale_backoff));
    SC_TRY(need_size(host, "loss_scale_min", o->loss_scale_min));
    return need_range(host, "loss_scale_max", o->loss_scale_max, o->loss_scale_min, DBL_MAX,
                      "finite, and no less than loss_scale_min");
}

static scull_status resolve_precision(const scull_host *host, scull_model_options *o) {
    if (!o->precision) o->precision = SCULL_F32;
    if (!sc_is_float(o->precision))
        return sc_fail(host, SCULL_ERR_USAGE, "precision must be f32, bf16, f16 or f64");
    SC_TRY(need_size(host, "loss_scale", o->loss_scale));
    SC_TRY(sc_resolve_loss_scale(host, o));
    if (o->loss_scale == 0 && o->precision != SCULL_F16) {
        o->loss_scale = 1;
        o->loss_scale_every = -1;
    }
    set_default(&o->loss_scale, o->loss_scale_max < 65536 ? o->loss_scale_max : 65536);
    set_default(&o->loss_weight, 1);
    return need_range(host, "loss_weight", o->loss_weight, -DBL_MAX, DBL_MAX, "finite");
}

static scull_status resolve_optimizer(const scull_host *host, sc_step_spec *spec) {
    scull_model_options *o = &spec->options;
    const sc_optimizer_type *optimizer = spec->optimizer = sc_optimizer_of(o->optimizer);
    if (!optimizer) return sc_fail(host, SCULL_ERR_USAGE, "optimizer must be a scull_optimizer");
    if (o->momentum != 0 && !optimizer->uses_momentum)
        return sc_fail(host, SCULL_ERR_USAGE, "%s takes no momentum; leave it out",
                       optimizer->name);
    if (o->betas && !optimizer->uses_betas)
        return sc_fail(host, SCULL_ERR_USAGE, "%s takes no betas; leave them out", optimizer->name);
    if (o->alpha != 0 && optimizer->alpha == 0)
        return sc_fail(host, SCULL_ERR_USAGE, "%s takes no alpha; leave it out", optimizer->name);
    if (o->nesterov && (o->momentum == 0 || !optimizer->uses_nesterov))
        return sc_fail(host, SCULL_ERR_USAGE, "nesterov needs SGD with a momentum above 0");
    spec->betas[0] = o->betas ? o->betas[0] : 0.9;
    spec->betas[1] = o->betas ? o->betas[1] : 0.999;
    o->betas = NULL;
    set_default(&o->epsilon, optimizer->epsilon);
    set_default(&o->momentum, optimizer->momentum);
    set_default(&o->alpha, optimizer->alpha);
    set_default(&o->rate, optimizer->learning_rate);
    SC_TRY(sc_check_learning_rate(host, o->rate));
    SC_TRY((optimizer->momentum != 0 ? need_fraction : need_size)(host, "momentum", o->momentum));
    SC_TRY(need_fraction(host, "alpha", o->alpha));
    SC_TRY(need_fraction(host, "betas[0]", spec->betas[0]));
    SC_TRY(need_fraction(host, "betas[1]", spec->betas[1]));
    SC_TRY(need_size(host, "epsilon", o->epsilon));
    SC_TRY(need_size(host, "weight_decay", o->weight_decay));
    return need_size(host, "clip_norm", o->clip_norm);
}

scull_status sc_resolve_options(const scull_host *host, const scull_model_options *given,
                                sc_step_spec *spec) {
    scull_model_options *o = &spec->options;
    SC_TRY(sc_read_sized(host, "scull_model_options", o, sizeof *o, given));
    const char *fault = o->flags & ~(SCULL_NO_OPTIMIZATION | SCULL_PRIMITIVES_ONLY)
                            ? "flags has an unknown bit set"
                        : (unsigned)o->reduce > SCULL_REDUCE_SUM ? "reduce must be a scull_reduce"
                        : (unsigned)o->schedule > SCULL_LINEAR ? "schedule must be a scull_schedule"
                        : o->schedule != SCULL_CONSTANT && o->total_steps < 1
                            ? "a cosine or linear schedule needs total_steps of 1 or more"
                            : NULL;
    if (fault) return sc_fail(host, SCULL_ERR_USAGE, "%s", fault);
    SC_TRY(need_range(host, "shard", (double)o->shard, 0, 1, "0 or 1"));
    SC_TRY(need_size(host, "total_steps", (double)o->total_steps));
    SC_TRY(need_size(host, "memory_limit", (double)o->memory_limit));
    SC_TRY(need_size(host, "warmup_steps", (double)o->warmup_steps));
    SC_TRY(resolve_optimizer(host, spec));
    return resolve_precision(host, o);
}
