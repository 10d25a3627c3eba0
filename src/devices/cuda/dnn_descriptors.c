/* dnn_descriptors.c: a graph as the descriptors of cuDNN's backend interface. */
#include "devices/cuda/dnn.h"

scull_status sc_dnn_check(const sc_cuda *cuda, const char *call, int code) {
    char detail[400] = "";
    if (!code) return SCULL_OK;
    cuda->cudnn.cudnnGetLastErrorString(detail, sizeof detail);
    bool refuses = code >= CUDNN_STATUS_BAD_PARAM && code < CUDNN_STATUS_INTERNAL_ERROR &&
                   code != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
    bool lacks_memory = code == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                        code == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return sc_fail(cuda->runner.host,
                   refuses        ? SCULL_ERR_UNSUPPORTED
                   : lacks_memory ? SCULL_ERR_MEMORY
                                  : SCULL_ERR_DEVICE,
                   "cuda: %s failed: %s %s", call, cuda->cudnn.cudnnGetErrorString(code), detail);
}

#define CALL(b, ...) ((b)->status = (b)->status ? (b)->status : SC_CUDNN((b)->cuda, __VA_ARGS__))

void *sc_dnn_create(sc_dnn_builder *b, int kind) {
    void *d = NULL;
    if (!b->status &&
        !sc_reserve(b->cuda->runner.host, &b->descriptors, &b->capacity, b->count + 1, sizeof d))
        b->status = SCULL_ERR_MEMORY;
    if (!CALL(b, cudnnBackendCreateDescriptor, kind, &d)) b->descriptors[b->count++] = d;
    return d;
}

void sc_dnn_set(sc_dnn_builder *b, void *d, int attribute, int type, int64_t count,
                const void *values) {
    CALL(b, cudnnBackendSetAttribute, d, attribute, type, count, values);
}

void sc_dnn_set_child(sc_dnn_builder *b, void *d, int attribute, void *child) {
    sc_dnn_set(b, d, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &child);
}

int64_t sc_dnn_get(sc_dnn_builder *b, void *d, int attribute, int type, int64_t capacity,
                   void *values) {
    int64_t count = 0;
    return CALL(b, cudnnBackendGetAttribute, d, attribute, type, capacity, &count, values) ? 0
                                                                                           : count;
}

void *sc_dnn_finalize(sc_dnn_builder *b, void *d) {
    CALL(b, cudnnBackendFinalize, d);
    return d;
}

void sc_dnn_destroy(sc_dnn_builder *b, int64_t kept) {
    while (b->count > kept)
        (void)b->cuda->cudnn.cudnnBackendDestroyDescriptor(b->descriptors[--b->count]);
    if (kept) return;
    sc_free(b->cuda->runner.host, b->descriptors);
    b->descriptors = NULL;
    b->capacity = 0;
}

static void set_enum(sc_dnn_builder *b, void *d, int attribute, int type, int value) {
    sc_dnn_set(b, d, attribute, type, 1, &value);
}

static void set_integer(sc_dnn_builder *b, void *d, int attribute, int64_t value) {
    sc_dnn_set(b, d, attribute, CUDNN_TYPE_INT64, 1, &value);
}

static void *describe_tensor(sc_dnn_builder *b, const sc_dnn_tensor *t, int64_t id) {
    void *d = sc_dnn_create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set_enum(b, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, t->type);
    sc_dnn_set(b, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, SC_DNN_RANK, t->shape);
    sc_dnn_set(b, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, SC_DNN_RANK, t->strides);
    set_integer(b, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
    set_integer(b, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, SC_TILE_ALIGNMENT);
    sc_dnn_set(b, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1,
               &(bool){t->storage == SC_DNN_VIRTUAL});
    sc_dnn_set(b, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1,
               &(bool){t->storage == SC_DNN_BY_VALUE});
    return sc_dnn_finalize(b, d);
}

/* ---- Operations. Most have a second descriptor, for their settings. ---- */

typedef void *settings_of(sc_dnn_builder *b, const sc_dnn_graph *g, const sc_dnn_operation *op);

static void *pointwise(sc_dnn_builder *b, const sc_dnn_graph *g, const sc_dnn_operation *op) {
    (void)g;
    void *d = sc_dnn_create(b, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set_enum(b, d, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, op->mode);
    set_enum(b, d, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
             op->mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
    if (op->mode == CUDNN_POINTWISE_GEN_INDEX)
        set_integer(b, d, CUDNN_ATTR_POINTWISE_AXIS, op->axis);
    return d;
}

static void *reduction(sc_dnn_builder *b, const sc_dnn_graph *g, const sc_dnn_operation *op) {
    (void)g;
    void *d = sc_dnn_create(b, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set_enum(b, d, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, op->mode);
    set_enum(b, d, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    return d;
}

static void *product(sc_dnn_builder *b, const sc_dnn_graph *g, const sc_dnn_operation *op) {
    (void)g, (void)op;
    void *d = sc_dnn_create(b, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set_enum(b, d, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    return d;
}

static void *convolution(sc_dnn_builder *b, const sc_dnn_graph *g, const sc_dnn_operation *op) {
    static const int pairs[][2] = {{CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, SCULL_WINDOW_PAD_BEFORE},
                                   {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, SCULL_WINDOW_PAD_AFTER},
                                   {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, SCULL_WINDOW_STRIDE},
                                   {CUDNN_ATTR_CONVOLUTION_DILATIONS, SCULL_WINDOW_DILATION}};
    (void)op;
    void *d = sc_dnn_create(b, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set_enum(b, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    set_enum(b, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             CUDNN_CROSS_CORRELATION);
    set_integer(b, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
    for (int i = 0; i < SC_COUNT(pairs); i++)
        sc_dnn_set(b, d, pairs[i][0], CUDNN_TYPE_INT64, 2, g->window + pairs[i][1]);
    return d;
}

/* The attributes of each kind of operation. A convolution's inputs are in device.h's order. */
static const struct form {
    int kind;
    settings_of *describe_settings;
    int settings, in[3], result, alpha, beta;
} forms[] = {
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
     pointwise,
     CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
      CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
     .result = CUDNN_ATTR_OPERATION_POINTWISE_YDESC},
    {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
     reduction,
     CUDNN_ATTR_OPERATION_REDUCTION_DESC,
     {CUDNN_ATTR_OPERATION_REDUCTION_XDESC},
     .result = CUDNN_ATTR_OPERATION_REDUCTION_YDESC},
    {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
     product,
     CUDNN_ATTR_OPERATION_MATMUL_DESC,
     {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC},
     .result = CUDNN_ATTR_OPERATION_MATMUL_CDESC},
    {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR, .in = {CUDNN_ATTR_OPERATION_RESHAPE_XDESC},
     .result = CUDNN_ATTR_OPERATION_RESHAPE_YDESC},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     convolution,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     convolution,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     convolution,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

static void *describe_operation(sc_dnn_builder *b, const sc_dnn_graph *g,
                                const sc_dnn_operation *op, void *const *tensors) {
    const struct form *form = forms;
    while (form->kind != op->kind) form++;
    void *settings =
        form->describe_settings ? sc_dnn_finalize(b, form->describe_settings(b, g, op)) : NULL;
    void *d = sc_dnn_create(b, op->kind);
    if (settings) sc_dnn_set_child(b, d, form->settings, settings);
    for (int i = 0; i < SC_COUNT(op->in) && op->in[i] >= 0; i++)
        sc_dnn_set_child(b, d, form->in[i], tensors[op->in[i]]);
    sc_dnn_set_child(b, d, form->result, tensors[op->result]);
    if (form->alpha) sc_dnn_set(b, d, form->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
    if (form->beta) sc_dnn_set(b, d, form->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    return sc_dnn_finalize(b, d);
}

void *sc_dnn_describe(sc_dnn_builder *b, const sc_dnn_graph *g) {
    void *tensors[SC_DNN_MOST_TENSORS] = {NULL}, *operations[SC_DNN_MOST_OPERATIONS];
    for (int i = 0; i < g->tensor_count; i++)
        tensors[i] = describe_tensor(b, &g->tensors[i], i + 1);
    for (int i = 0; i < g->operation_count; i++)
        operations[i] = describe_operation(b, g, &g->operations[i], tensors);
    void *d = sc_dnn_create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    sc_dnn_set(b, d, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
               g->operation_count, operations);
    sc_dnn_set(b, d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
               &b->cuda->cudnn_handle);
    return sc_dnn_finalize(b, d);
}
