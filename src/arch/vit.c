#include "arch/vit.h"

#include "arch/drop_path.h"
#include "base/file.h"
#include "base/float_mode.h"
#include "nn/transformer.h"

#include <inttypes.h>
#include <math.h>

typedef struct vit {
    scull_graph *g;
    const sc_vit_config *config;
    int64_t batch, length;
    int64_t layer; /* the one being built, or -1 outside the layers */
} vit;

/* Such as "vit.encoder.layer.3.output.dense". */
static sc_path name_of(const vit *v, const char *module) {
    if (v->layer < 0) return sc_path_format("%s%s", v->config->prefix, module);
    return sc_path_format("%sencoder.layer.%" PRId64 ".%s", v->config->prefix, v->layer, module);
}

static sc_node *parameter(const vit *v, const char *member, int32_t rank, const int64_t *shape,
                          double initial) {
    sc_path name = name_of(v, member);
    sc_node *known = scull_lookup(v->g, name.chars);
    if (known) return known;
    return scull_parameter(v->g, name.chars, scull_full(v->g, SCULL_F32, rank, shape, initial));
}

static sc_node *linear(const vit *v, const char *module, sc_node *x, int64_t out, bool has_bias) {
    return scull_linear(v->g, name_of(v, module).chars, x, out, has_bias);
}

static sc_node *norm(const vit *v, const char *module, sc_node *x) {
    return scull_layer_norm(v->g, name_of(v, module).chars, x, v->config->norm_epsilon);
}

static sc_node *dropout(const vit *v, const char *place, sc_node *x, double p) {
    return p > 0 ? scull_dropout(v->g, name_of(v, place).chars, x, p, NULL, NULL) : x;
}

/* ---- Patches and positions ---- */

/* Keys' cubic, with a = -0.75. */
static double cubic(double distance) {
    const double a = -0.75, d = fabs(distance);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * a;
}

/* [to, from]. Beyond its ends an axis repeats its last value. */
static sc_node *resizing_matrix(scull_graph *g, int64_t from, int64_t to) {
    float *weights = sc_graph_alloc(g, from * to, sizeof *weights);
    for (int64_t i = 0; weights && i < to; i++) {
        double at = ((double)i + 0.5) * (double)from / (double)to - 0.5;
        for (int64_t tap = (int64_t)floor(at) - 1, end = tap + 4; tap < end; tap++)
            weights[i * from + sc_min(sc_max(tap, 0), from - 1)] += (float)cubic((double)tap - at);
    }
    return scull_constant(
        g, &(scull_tensor){weights, .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){to, from}});
}

scull_value *sc_vit_resize_positions(scull_graph *g, scull_value *positions, const int64_t *from,
                                     const int64_t *to) {
    SC_USE_OUR_FLOAT_MODE();
    if (from[0] == to[0] && from[1] == to[1]) return positions;
    int64_t width = scull_extent_of(g, positions, 2);
    sc_node *x = scull_slice(g, positions, 1, 1, INT64_MAX, 1);
    x = sc_reshape(g, x, from[0], from[1] * width);
    x = sc_reshape(g, scull_matmul(g, resizing_matrix(g, from[0], to[0]), x), to[0], from[1],
                   width);
    x = scull_matmul(g, resizing_matrix(g, from[1], to[1]), x);
    sc_node *parts[2];
    parts[0] = scull_slice(g, positions, 1, 0, 1, 1);
    parts[1] = sc_reshape(g, x, 1, to[0] * to[1], width);
    return scull_concat(g, 2, parts, 1);
}

static sc_node *embed(vit *v, sc_node *images) {
    scull_graph *g = v->g;
    const sc_vit_config *c = v->config;
    int64_t width = c->hidden_size;
    scull_window window = {sizeof window, .kernel = {c->patch[0], c->patch[1]},
                           .stride = {c->patch[0], c->patch[1]}};
    sc_node *token = parameter(v, "embeddings.cls_token", 3, (int64_t[]){1, 1, width}, 0);
    sc_node *positions =
        parameter(v, SC_VIT_POSITIONS, 3, (int64_t[]){1, 1 + c->grid[0] * c->grid[1], width}, 0);
    sc_node *x = scull_conv_layer(g, name_of(v, "embeddings.patch_embeddings.projection").chars,
                                  images, width, &window, true);
    if (sc_failed(g)) return x;
    int64_t grid[] = {x->type.shape[2], x->type.shape[3]};
    v->length = 1 + grid[0] * grid[1];
    sc_node *parts[2];
    parts[0] = scull_broadcast(g, token, 3, (int64_t[]){v->batch, 1, width});
    parts[1] =
        sc_reshape(g, scull_permute(g, x, (int32_t[]){0, 2, 3, 1}), v->batch, v->length - 1, width);
    x = scull_concat(g, 2, parts, 1);
    x = scull_add(g, x, sc_vit_resize_positions(g, positions, c->grid, grid));
    return dropout(v, "embeddings.dropout", x, c->hidden_dropout);
}

/* ---- Layers ---- */

static sc_node *self_attention(const vit *v, sc_node *x) {
    static const char *const projections[] = {
        "attention.attention.query", "attention.attention.key", "attention.attention.value"};
    scull_graph *g = v->g;
    const sc_vit_config *c = v->config;
    sc_node *qkv[3];
    for (int i = 0; i < 3; i++) {
        sc_node *part = linear(v, projections[i], x, c->heads * c->head_dim, c->has_qkv_bias);
        part = sc_reshape(g, part, v->batch, v->length, c->heads, c->head_dim);
        qkv[i] = scull_transpose(g, part, 1, 2);
    }
    sc_node *y = scull_attention(g, qkv[0], qkv[1], qkv[2], NULL, NULL);
    if (c->attention_dropout > 0)
        y = scull_if_training(g,
                              sc_attention_with_dropout(g, name_of(v, "scores.dropout").chars, qkv,
                                                        NULL, c->attention_dropout),
                              y);
    y = sc_reshape(g, scull_transpose(g, y, 1, 2), v->batch, v->length, c->heads * c->head_dim);
    return linear(v, "attention.output.dense", y, c->hidden_size, true);
}

static sc_node *mlp(const vit *v, sc_node *x) {
    scull_graph *g = v->g;
    const sc_vit_config *c = v->config;
    int64_t width = c->intermediate_size;
    if (c->modules.gate_up) {
        sc_node *both = linear(v, c->modules.gate_up, x, 2 * width, true);
        sc_node *gate = c->activation(g, scull_slice(g, both, -1, 0, width, 1));
        x = scull_mul(g, gate, scull_slice(g, both, -1, width, 2 * width, 1));
    } else {
        x = c->activation(g, linear(v, c->modules.up, x, width, true));
    }
    return linear(v, c->modules.down, x, c->hidden_size, true);
}

/* place: names its random numbers. scale: a LayerScale's parameter, or NULL. */
static sc_node *add_branch(const vit *v, const char *place, const char *scale, sc_node *x,
                           sc_node *y) {
    const sc_vit_config *c = v->config;
    if (c->drops_branches)
        y = dropout(v, sc_path_format("%s.dropout", place).chars, y, c->hidden_dropout);
    if (scale) y = scull_mul(v->g, y, parameter(v, scale, 1, &c->hidden_size, 1));
    y = sc_drop_path(v->g, name_of(v, sc_path_format("%s.drop_path", place).chars).chars, y,
                     c->drop_path);
    return scull_add(v->g, x, y);
}

scull_value *sc_vit_forward(scull_graph *g, const sc_vit_config *config, scull_value *images) {
    SC_USE_OUR_FLOAT_MODE();
    const sc_vit_modules *m = &config->modules;
    vit v = {g, config, scull_extent_of(g, images, 0), .layer = -1};
    sc_node *x = embed(&v, images);
    for (v.layer = 0; v.layer < config->layer_count && !sc_failed(g); v.layer++) {
        x = add_branch(&v, "attention", m->attention_scale, x,
                       self_attention(&v, norm(&v, m->attention_norm, x)));
        x = add_branch(&v, "mlp", m->mlp_scale, x, mlp(&v, norm(&v, m->mlp_norm, x)));
    }
    v.layer = -1;
    return norm(&v, "layernorm", x);
}
