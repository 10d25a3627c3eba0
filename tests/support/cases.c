#include "support/cases.h"

#include <math.h>
#include <stdlib.h>

uint64_t case_digest(const sc_case *row, scull_context *device, report *r) {
    uint64_t digest = 0;
    for (int number = 0; passed(r) && number < SC_VARIANTS; number++) {
        sc_variant v;
        if (!sc_variant_of(row, number, &v)) continue;
        snapshot s = sc_run_variant(&v, device, 0, r);
        digest = snapshot_digest(&s, digest);
        sc_report_variant(&v, 0, r);
        snapshot_free(&s);
    }
    return digest;
}

/* The loss with the tensor at origin + distance * direction, where it then stays. */
static double loss_at(trial *t, scull_role role, const array *origin, const array *direction,
                      double distance) {
    array moved = array_new(origin->name, origin->dtype, origin->rank, origin->shape);
    for (int64_t i = 0; i < moved.count; i++)
        moved.values[i] = origin->values[i] + distance * direction->values[i];
    scull_result result = {.size = sizeof result};
    sc_trial_write(t, role, &moved);
    (void)TRY(t, scull_backward(t->model, &result));
    free(moved.values);
    return result.loss;
}

/* Along a random direction, in which an error in any one element shows. */
static void check_slope(trial *t, int64_t index, test_rng *rng) {
    const double step = 1e-6;
    array gradient = trial_read(t, SCULL_GRADIENT, index);
    scull_role role =
        scull_find(t->model, SCULL_INPUT, gradient.name) >= 0 ? SCULL_INPUT : SCULL_WEIGHT;
    array origin = trial_read(t, role, scull_find(t->model, role, gradient.name));
    array direction = array_new("", SCULL_F64, gradient.rank, gradient.shape);
    array_randomize(&direction, rng, -1, 1);

    double slope = 0, scale = 1;
    for (int64_t i = 0; i < gradient.count; i++) {
        slope += gradient.values[i] * direction.values[i];
        scale += fabs(gradient.values[i] * direction.values[i]);
    }
    double ahead = loss_at(t, role, &origin, &direction, step);
    double behind = loss_at(t, role, &origin, &direction, -step);
    double loss = loss_at(t, role, &origin, &direction, 0);
    double measured = (ahead - behind) / (2 * step);
    if (!(fabs(measured - slope) <= 1e-7 * (scale + fabs(loss))))
        report_failure(t->report, "the gradient of '%s' gives a slope of %.12g, but it is %.12g",
                       gradient.name, slope, measured);
    free(gradient.values);
    free(origin.values);
    free(direction.values);
}

void case_check_gradients(const sc_case *row, scull_context *device, report *r) {
    for (int number = 0; passed(r) && !row->large && !row->direct && number < SC_VARIANTS;
         number++) {
        sc_variant v;
        if (!sc_variant_of(row, number, &v)) continue;
        if (v.flavor->dtype != SCULL_F64 && v.flavor->precision != SCULL_F64) continue;
        trial t = {device, NULL, r};
        test_rng rng = {~v.seed};
        if (sc_start_variant(&t, &v, 0) && TRY(&t, scull_backward(t.model, NULL)))
            for (int64_t i = 0; passed(r) && i < scull_count(t.model, SCULL_GRADIENT); i++)
                check_slope(&t, i, &rng);
        sc_report_variant(&v, 0, r);
        scull_model_free(t.model);
    }
}
