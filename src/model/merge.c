/* merge.c: a weight with its adapter added in, for a model that is to run without adapters. */
#include "base/os.h"
#include "model/access.h"
#include "model/model.h"

/* Dense, in f64. */
static scull_status read_matrix(scull_model *model, const sc_declaration *d, sc_region *scratch,
                                double **values) {
    const scull_operand *type = &d->variable->type;
    *values = sc_region_alloc(scratch, (size_t)sc_elements(type), sizeof **values);
    scull_tensor all = {*values, .rank = type->rank, .dtype = SCULL_F64, .shape = type->shape};
    return *values ? scull_read(model, SCULL_WEIGHT, d->variable->name, &all) : SCULL_ERR_MEMORY;
}

static scull_status merge(scull_model *model, const sc_declaration *d, const scull_tensor *to,
                          sc_region *scratch) {
    const sc_declaration *factors = &model->spec.declarations[d->adapter];
    const scull_operand *type = &d->variable->type;
    const int64_t shape[] = {type->shape[0], sc_dim_product(type, 1, type->rank)};
    const int64_t rank = factors->variable->type.shape[0];
    double *w, *a, *b, *sums = sc_region_alloc(scratch, (size_t)shape[1], sizeof *sums);
    if (!sums) return SCULL_ERR_MEMORY;
    SC_TRY(scull_read(model, SCULL_WEIGHT, d->variable->name, to)); /* which checks `to` */
    SC_TRY(read_matrix(model, d, scratch, &w));
    SC_TRY(read_matrix(model, factors, scratch, &a));
    SC_TRY(read_matrix(model, factors + 1, scratch, &b));
    bool is_out_in = d->matrix_uses != SC_IN_OUT;
    uint64_t mode = sc_float_mode_enter();
    for (int64_t row = 0; row < shape[0]; row++) {
        memset(sums, 0, (size_t)shape[1] * sizeof *sums);
        for (int64_t k = 0; k < rank; k++) {
            double factor = is_out_in ? b[row * rank + k] : a[k * shape[0] + row];
            const double *others = is_out_in ? a + k * shape[1] : b + k;
            for (int64_t column = 0; column < shape[1]; column++)
                sums[column] += factor * others[is_out_in ? column : column * rank];
        }
        for (int64_t column = 0; column < shape[1]; column++)
            w[row * shape[1] + column] += d->adapter_scale * sums[column];
    }
    sc_float_mode_leave(mode);
    return scull_tensor_copy(
        model->context, to,
        &(scull_tensor){w, .rank = type->rank, .dtype = SCULL_F64, .shape = type->shape});
}

scull_status scull_read_merged(scull_model *model, const char *name, const scull_tensor *to) {
    int64_t index = scull_find(model, SCULL_WEIGHT, name);
    if (index < 0) return scull_read(model, SCULL_WEIGHT, name, to);
    const sc_declaration *d =
        &model->spec.declarations[sc_index_at(model, model->roles[SCULL_WEIGHT].slots[index])];
    if (!d->adapter) return scull_read(model, SCULL_WEIGHT, name, to);
    sc_region scratch = {.host = model->host};
    scull_status status = merge(model, d, to, &scratch);
    sc_region_free(&scratch);
    return status;
}

bool sc_is_in_out_matrix(const scull_model *model, int64_t index) {
    int32_t slot = model->roles[SCULL_WEIGHT].slots[index];
    return model->spec.declarations[sc_index_at(model, slot)].matrix_uses & SC_IN_OUT;
}
