/* onnx.c: an ONNX file is opened for training, planned, run if it is small, and written again. */
#include "base/dtype.h"
#include "fuzz/fuzz.h"

enum { MOST_ELEMENTS = 1 << 12, OPEN_DIM = 2 };

/* *is_small is false, and only shapes are written, where an input is too large to fill. */
static scull_status write_inputs(scull_model *model, bool *is_small) {
    static const int32_t ones[1] = {1};
    for (int64_t i = 0; i < scull_count(model, SCULL_INPUT); i++) {
        scull_tensor_info info = {.size = sizeof info};
        SC_TRY(scull_describe(model, SCULL_INPUT, i, &info));
        double elements = 1;
        for (int32_t axis = 0; axis < info.rank; axis++) {
            if (info.shape[axis] < 0) info.shape[axis] = OPEN_DIM;
            elements *= (double)info.shape[axis];
        }
        *is_small &= elements <= MOST_ELEMENTS;
        scull_tensor tensor = {*is_small ? (void *)ones : NULL, .rank = info.rank,
                               .dtype = SCULL_I32, .shape = info.shape,
                               .strides = (int64_t[SCULL_MAX_RANK]){0}};
        SC_TRY(scull_write(model, SCULL_INPUT, info.name, &tensor));
    }
    return SCULL_OK;
}

/* A small file may ask for any amount of arithmetic, and that is no fault of its reader's. */
static bool has_small_kernels(const char *plan) {
    double elements = 1, dim = 0;
    for (; *plan && elements <= MOST_ELEMENTS; plan++) {
        bool is_digit = *plan >= '0' && *plan <= '9';
        if (*plan == '[') elements = 1;
        if ((*plan == ',' || *plan == ']') && dim > 0) elements *= dim;
        dim = is_digit ? 10 * dim + (*plan - '0') : 0;
    }
    return !*plan;
}

static scull_status plan_and_run(scull_model *model, bool trains) {
    scull_plan_info plan = {.size = sizeof plan};
    bool is_small = true;
    SC_TRY(write_inputs(model, &is_small));
    SC_TRY(scull_compile(model, trains ? SCULL_PLAN_BACKWARD : SCULL_PLAN_FORWARD, &plan));
    if (!is_small || plan.arena_bytes + plan.tensor_bytes > 16 * MOST_ELEMENTS ||
        !has_small_kernels(plan.text))
        return SCULL_OK;
    return trains ? scull_backward(model, NULL) : scull_forward(model);
}

static scull_status use(const fuzz_case *c, scull_graph *g, scull_onnx *onnx, scull_model **model) {
    const char *first_input = scull_onnx_name(onnx, SCULL_INPUT, 0);
    scull_onnx_outputs(g, onnx);
    scull_value *y = scull_onnx_value(g, onnx, scull_onnx_name(onnx, SCULL_OUTPUT, 0));
    scull_value *x = first_input ? scull_lookup(g, first_input) : NULL;
    bool trains = x && sc_is_float(scull_dtype_of(g, x)) && sc_is_float(scull_dtype_of(g, y));
    if (trains) scull_want_gradient(g, x);
    if (trains) scull_minimize(g, y, NULL);
    SC_TRY(scull_model_new(g, NULL, model));
    SC_TRY(plan_and_run(*model, trains));
    sc_path again = sc_path_join(c->folder, "again.onnx");
    checked(c, scull_onnx_export(*model, again.chars, NULL));
    return scull_onnx_save(onnx, *model, again.chars);
}

scull_status fuzz_onnx(const fuzz_case *c) {
    scull_onnx *onnx;
    scull_model *model = NULL;
    sc_blob file = c->parts[0];
    /* With a second part, that is the external data. */
    if (c->part_count > 1) file_of_part(c, 1, "data");
    SC_TRY(c->part_count > 1
               ? scull_onnx_open(c->context, file_of_part(c, 0, "model.onnx").chars, NULL, &onnx)
               : scull_onnx_open_bytes(c->context, file.data, (size_t)file.size, NULL, &onnx));
    scull_graph *g = scull_graph_new(c->context);
    scull_status status = g ? use(c, g, onnx, &model) : SCULL_ERR_MEMORY;
    scull_model_free(model);
    scull_graph_free(g);
    scull_onnx_free(onnx);
    return status;
}
