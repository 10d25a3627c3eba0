/* direct_calls.h: the `direct` functions of the case table. t: the row's inputs, in their order. */
#ifndef SC_DIRECT_CALLS_H
#define SC_DIRECT_CALLS_H

#include "check/cases.h"

static const scull_tensor *if_present(const sc_case *row, const scull_tensor *t, int i) {
    return row->inputs[i] ? &t[i] : NULL;
}

/* The gradient, and the scale. ints[0]: the count. */
static scull_status call_loss_gradient(scull_context *c, const sc_case *row,
                                       const scull_tensor *t) {
    return scull_tensor_loss_gradient(c, t, row->ints[0], if_present(row, t, 1));
}

/* Two inputs and two outputs. flag: the gradient. */
static scull_status call_broadcast(scull_context *c, const sc_case *row, const scull_tensor *t) {
    return (row->flag ? scull_tensor_broadcast_gradient : scull_tensor_broadcast)(c, 2, t, 2,
                                                                                  t + 2);
}

/* Two inputs, the scale and the flag. The first is scaled in place, and the second into a fifth. */
static scull_status call_check_and_scale(scull_context *c, const sc_case *row,
                                         const scull_tensor *t) {
    (void)row;
    return scull_tensor_check_and_scale(c, 2, t, 2, (scull_tensor[]){t[0], t[4]}, t + 2, t + 3);
}

/* The scale, its inverse, the good and the bad steps, and the flag. */
static scull_status call_update_scale(scull_context *c, const sc_case *row, const scull_tensor *t) {
    scull_loss_scale_call call = {sizeof call,          t, t + 1, t + 2, t + 3, t + 4,
                                  .every = row->ints[0]};
    return scull_tensor_update_loss_scale(c, &call);
}

/* The parameter, the gradient, the learning rate and the skip flag; then with `flag` the master,
 * and else where the result goes. */
static scull_status call_sgd(scull_context *c, const sc_case *row, const scull_tensor *t) {
    scull_sgd_call call = {sizeof call, t, .gradient = t + 1, .rate = t + 2,
                           .skip = if_present(row, t, 3)};
    *(row->flag ? &call.master : &call.parameter_out) = if_present(row, t, 4);
    return scull_tensor_sgd(c, &call);
}

/* Table, rows, learning rate and ids; then the master with `flag`, or the skip flag. */
static scull_status call_sparse_sgd(scull_context *c, const sc_case *row, const scull_tensor *t) {
    scull_sgd_call call = {sizeof call,          t, .gradient = t + 1, .rate = t + 2, .ids = t + 3,
                           .height = t->shape[0]};
    *(row->flag ? &call.master : &call.skip) = if_present(row, t, 4);
    return scull_tensor_sparse_sgd(c, &call);
}

/* The input, the output and the mask. real: p; ints: the axes, if any; flag: the gradient. */
static scull_status call_dropout(scull_context *c, const sc_case *row, const scull_tensor *t) {
    int32_t axes[] = {(int32_t)row->ints[0], (int32_t)row->ints[1]};
    scull_dropout_options options = {sizeof options, NULL, row->count ? axes : NULL, row->count};
    uint64_t seed = 0x0123456789ABCDEFu;
    scull_dropout_call call = {
        sizeof call,     row->real,     .options = &options,          .step = 5,
        .first_item = 3, .seed = &seed, .mask = if_present(row, t, 2)};
    return (row->flag ? scull_tensor_dropout_gradient : scull_tensor_dropout)(c, t + 1, t, &call);
}

#endif
