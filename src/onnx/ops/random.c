/* random.c: noise. It is drawn anew in each step, from Scull's own seed, and has no gradient. */
#include "onnx/translate.h"

enum { NORMAL, UNIFORM };

static const char *unsupported_type(const sc_onnx_node *node) {
    int64_t code = sc_onnx_first_int(node, "dtype", sc_onnx_code(SCULL_F32));
    return sc_onnx_dtype(code) ? NULL : sc_onnx_type_name(code);
}

static scull_dtype dtype_of(sc_onnx_call *c) {
    scull_dtype usual = c->in[0] ? c->in[0]->type.dtype : SCULL_F32;
    return sc_onnx_dtype(sc_onnx_int(c, "dtype", sc_onnx_code(usual)));
}

static const char *stream_name(const sc_onnx_call *c) {
    return c->node->out[0] ? c->node->out[0]->name : c->node->name;
}

static sc_node *noise(scull_graph *g, sc_onnx_call *c) {
    const sc_node *like = c->in[0];
    sc_ints shape =
        like ? (sc_ints){like->type.rank, like->type.shape} : sc_onnx_sizes(c, -1, "shape", 0);
    if (!sc_onnx_need(c, shape.items && shape.count <= SCULL_MAX_RANK,
                      "it needs a shape of at most %d axes", SCULL_MAX_RANK))
        return sc_onnx_failed(c);
    if (c->op->variant == NORMAL)
        return scull_normal(g, stream_name(c), dtype_of(c), (int32_t)shape.count, shape.items,
                            sc_onnx_real(c, "mean", 0), sc_onnx_real(c, "scale", 1));
    return scull_uniform(g, stream_name(c), dtype_of(c), (int32_t)shape.count, shape.items,
                         sc_onnx_real(c, "low", 0), sc_onnx_real(c, "high", 1));
}

static sc_node *bernoulli(scull_graph *g, sc_onnx_call *c) {
    sc_node *p = sc_as(g, c->in[0], sc_wide(c->in[0]->type.dtype));
    sc_node *draw =
        scull_uniform(g, stream_name(c), p->type.dtype, p->type.rank, p->type.shape, 0, 1);
    return sc_as(g, scull_less(g, draw, p), dtype_of(c));
}

#define NOISE(kind) .rule = noise, .variant = (kind), .unsupported = unsupported_type

const sc_onnx_op sc_onnx_random[] = {
    {"RandomNormal", 0, 0, "dtype,mean,scale,seed,shape", NOISE(NORMAL)},
    {"RandomNormalLike", 1, 1, "dtype,mean,scale,seed", NOISE(NORMAL)},
    {"RandomUniform", 0, 0, "dtype,low,high,seed,shape", NOISE(UNIFORM)},
    {"RandomUniformLike", 1, 1, "dtype,low,high,seed", NOISE(UNIFORM)},
    {"Bernoulli", 1, 1, "dtype,seed", .rule = bernoulli, .unsupported = unsupported_type},
    {0}};
