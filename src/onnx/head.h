/* head.h: a classifier's last layer, replaced by one with another number of outputs. */
#ifndef SC_ONNX_HEAD_H
#define SC_ONNX_HEAD_H

#include "onnx/onnx.h"

typedef struct sc_onnx_head {
    sc_onnx_value *weight, *bias; /* the second may be NULL */
    int32_t axis;                 /* of the weight, with one place for each output */
} sc_onnx_head;

/* SCULL_ERR_UNSUPPORTED unless the logits come from a layer whose weights are its own. */
scull_status sc_onnx_find_head(scull_onnx *onnx, sc_onnx_head *head);
/* Draws its weights anew, as PyTorch draws a linear layer's, and corrects the declared shapes. */
scull_status sc_onnx_renew_head(scull_onnx *onnx, sc_onnx_head head, int64_t outputs,
                                uint64_t seed);

#endif
