#include "train/baseline.h"

#include "base/shape.h"

#include <math.h>

enum { COUNT, SUM, SQUARES, MOMENTS };

scull_status sc_baseline_start(sc_baseline *baseline, const sc_schema *schema) {
    *baseline = (sc_baseline){.schema = schema};
    if (schema->loss == SC_LOSS_OUTPUT || schema->has_tokenizer) return SCULL_OK;
    baseline->count = schema->loss == SC_LOSS_CROSS_ENTROPY
                          ? schema->classes.count
                          : MOMENTS * sc_elements(&schema->target.item);
    baseline->sums = sc_alloc(schema->region.host, (size_t)baseline->count, sizeof(double));
    return baseline->sums ? SCULL_OK : SCULL_ERR_MEMORY;
}

void sc_baseline_add(sc_baseline *baseline, int64_t place, double target) {
    if (baseline->schema->loss == SC_LOSS_CROSS_ENTROPY) {
        baseline->sums[(int64_t)target]++;
        return;
    }
    double *moments = baseline->sums + MOMENTS * place;
    moments[COUNT]++;
    moments[SUM] += target;
    moments[SQUARES] += target * target;
}

double sc_baseline_score(const sc_baseline *baseline) {
    sc_loss loss = baseline->schema->loss;
    double targets = 0, correct = 0, squared_error = 0;
    for (int64_t i = 0; i < baseline->count; i += loss == SC_LOSS_CROSS_ENTROPY ? 1 : MOMENTS) {
        const double *m = baseline->sums + i;
        targets += m[COUNT];
        if (loss == SC_LOSS_CROSS_ENTROPY)
            correct = fmax(correct, m[COUNT]);
        else if (loss == SC_LOSS_BCE)
            correct += fmax(m[SUM], m[COUNT] - m[SUM]);
        else if (m[COUNT] > 0)
            squared_error += fmax(m[SQUARES] - m[SUM] * m[SUM] / m[COUNT], 0);
    }
    if (targets == 0) return NAN;
    if (loss != SC_LOSS_MSE) return correct / targets;
    return sqrt(squared_error / targets) * baseline->schema->target_scale;
}
