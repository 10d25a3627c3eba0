/* cudnn_run.c: runs a graph, one operation after another, from its descriptors alone. */
#include "cudnn.h"

#include <math.h>
#include <stdlib.h>

static scull_operand shape_of(const tensor *t) { return sc_dense(t->dtype, 4, t->shape); }

/* Dimensions of 1 broadcast. */
static int64_t offset_in(const tensor *t, const int64_t *index) {
    int64_t offset = 0;
    for (int i = 0; i < 4; i++) offset += t->shape[i] > 1 ? index[i] * t->strides[i] : 0;
    return offset;
}

static double get(const tensor *t, const int64_t *index) {
    if (!t->memory) return 0;
    return t->is_by_value ? t->value : element_at(t->dtype, t->memory, offset_in(t, index));
}
#define GET(t, ...) get(t, (int64_t[]){__VA_ARGS__})

static void put(const tensor *t, const int64_t *index, double value) {
    sc_store_real(t->dtype, (char *)t->memory + offset_in(t, index) * sc_dtype_bytes(t->dtype),
                  value);
}

static double pointwise(const operation *op, const int64_t *index, double a, double b, double c) {
    switch (op->mode) {
    case CUDNN_POINTWISE_ADD: return a + b;
    case CUDNN_POINTWISE_SUB: return a - b;
    case CUDNN_POINTWISE_MUL: return a * b;
    case CUDNN_POINTWISE_DIV: return a / b;
    case CUDNN_POINTWISE_EXP: return exp(a);
    case CUDNN_POINTWISE_LOG: return log(a);
    case CUDNN_POINTWISE_CMP_GE: return a >= b;
    case CUDNN_POINTWISE_GEN_INDEX: return (double)index[op->axis];
    default: return REQUIRE(op->mode == CUDNN_POINTWISE_BINARY_SELECT), c != 0 ? a : b;
    }
}

static double compute(const graph *g, const operation *op, const int64_t *i) {
    const tensor *a = &g->tensors[op->tensors[0]], *b = &g->tensors[op->tensors[1]];
    if (op->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
        /* On a card, a mask whose rows have the dimension 1 gives wrong gradients, and vast
         * negative values give NaN. */
        REQUIRE(op->mode != CUDNN_POINTWISE_ADD || b->is_virtual || b->shape[2] == a->shape[2]);
        REQUIRE(op->mode != CUDNN_POINTWISE_ADD || b->is_virtual || !(get(b, i) < -0x1p16));
        return pointwise(op, i, get(a, i), get(b, i), get(&g->tensors[op->tensors[2]], i));
    }
    if (op->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) /* the same memory, read anew */
        return element_at(a->dtype, a->memory, offset_in(&g->tensors[op->tensors[3]], i));
    bool multiplies = op->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
    bool adds = multiplies || op->mode == CUDNN_REDUCE_TENSOR_ADD;
    double total = adds ? 0 : -INFINITY;
    REQUIRE(!multiplies || a->shape[3] == b->shape[2]);
    for (int64_t k = 0; k < a->shape[3]; k++) {
        double term = GET(a, i[0], i[1], i[2], k);
        if (multiplies) term *= GET(b, i[0], i[1] / (a->shape[1] / b->shape[1]), k, i[3]);
        total = adds ? total + term : fmax(total, term);
    }
    return total;
}

/* Every product of x, w and y adds to the one of them that is written. */
static void convolve(const graph *g, const operation *op) {
    const tensor *t[] = {&g->tensors[op->tensors[0]], &g->tensors[op->tensors[1]],
                         &g->tensors[op->tensors[2]]};
    int written = op->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? 2
                  : op->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? 0
                                                                                             : 1;
    scull_operand y = shape_of(t[2]), taps = shape_of(t[1]), result = shape_of(t[written]);
    int64_t per_group = y.shape[1] / (t[0]->shape[1] / taps.shape[1]), at[3][4] = {{0}};
    double *sums = calloc((size_t)sc_elements(&result), sizeof *sums);
    REQUIRE(sums);
    for (int i = 0; i < 2; i++)
        REQUIRE(y.shape[2 + i] == 1 + (t[0]->shape[2 + i] + 2 * op->padding[i] - 1 -
                                       (taps.shape[2 + i] - 1) * op->dilations[i]) /
                                          op->strides[i]);
    taps.shape[0] = 1;
    do {
        int64_t tap[4] = {0};
        do {
            bool is_inside = true;
            memcpy(at[1], tap, sizeof tap);
            at[0][0] = at[2][0], at[1][0] = at[2][1];
            at[0][1] = at[2][1] / per_group * taps.shape[1] + tap[1];
            for (int i = 2; i < 4; i++) {
                at[0][i] = at[2][i] * op->strides[i - 2] + tap[i] * op->dilations[i - 2] -
                           op->padding[i - 2];
                is_inside = is_inside && at[0][i] >= 0 && at[0][i] < t[0]->shape[i];
            }
            int a = (written + 1) % 3, b = (written + 2) % 3;
            if (is_inside)
                sums[sc_offset_of(&result, at[written])] += get(t[a], at[a]) * get(t[b], at[b]);
        } while (sc_next_index(&taps, tap));
    } while (sc_next_index(&y, at[2]));
    int64_t index[4] = {0};
    do put(t[written], index, sums[sc_offset_of(&result, index)]);
    while (sc_next_index(&result, index));
    free(sums);
}

void run_graph(void *argument) {
    graph g = *(const graph *)argument;
    for (const operation *op = g.operations; op < g.operations + g.operation_count; op++) {
        tensor *result = &g.tensors[op->tensors[3]];
        scull_operand shape = shape_of(result);
        int64_t index[4] = {0};
        if (!op->tensors[3]) {
            convolve(&g, op);
            continue;
        }
        for (int i = 0; i < 3; i++) REQUIRE(!op->tensors[i] || g.tensors[op->tensors[i]].memory);
        if (result->is_virtual) {
            /* A transposed view of a tensor in memory keeps that one's gaps. */
            int64_t span = 1;
            for (int i = 0; i < 4; i++) span += (result->shape[i] - 1) * result->strides[i];
            result->memory = new_object((size_t)span * sizeof(float));
        }
        do put(result, index, compute(&g, op, index));
        while (sc_next_index(&shape, index));
    }
    for (tensor *t = g.tensors; t < g.tensors + MOST_TENSORS; t++)
        if (t->is_virtual) free_object(t->memory);
}
