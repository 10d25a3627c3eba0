/* declare.c: a graph's edges: its inputs, weights, constants and outputs. */
#include "base/float_mode.h"
#include "base/os.h"
#include "base/random.h"
#include "base/unknowns.h"
#include "graph/ops/ops.h"

#include <math.h>

scull_dtype scull_dtype_of(scull_graph *g, scull_value *x) {
    return sc_checked(g, "dtype_of", x)->type.dtype;
}

int32_t scull_rank_of(scull_graph *g, scull_value *x) {
    return sc_checked(g, "rank_of", x)->type.rank;
}

int64_t scull_extent_of(scull_graph *g, scull_value *x, int32_t axis) {
    x = sc_checked(g, "extent_of", x);
    return x->type.shape[sc_checked_axis(g, "extent_of", x, axis)];
}

static const char *kept_name(scull_graph *g, const char *name) {
    char *copy = sc_graph_alloc(g, (int64_t)strlen(name) + 1, 1);
    return copy ? memcpy(copy, name, strlen(name) + 1) : NULL;
}

int64_t scull_unknown(scull_graph *g, const char *name) {
    if (!sc_checked_name(g, "unknown", name)) return SCULL_INFER;
    for (int64_t i = 0; i < g->unknowns.count; i++)
        if (g->unknowns.items[i].name && !strcmp(g->unknowns.items[i].name, name))
            return sc_unknown_dim(i);
    sc_unknown unknown = {.name = kept_name(g, name)};
    return SC_APPEND(g, g->unknowns, unknown) ? sc_unknown_dim(g->unknowns.count - 1) : SCULL_INFER;
}

/* Where the variable of that name is in the table, or else where it belongs. */
static sc_node **named_place(scull_graph *g, const char *name) {
    for (uint64_t at = sc_hash_mix(0, sc_stream_of(name));; at++) {
        sc_node **place = &g->named.items[at % (uint64_t)g->named.capacity];
        if (!*place || !strcmp((*place)->name, name)) return place;
    }
}

scull_value *scull_lookup(scull_graph *g, const char *name) {
    return !sc_failed(g) && name && g->named.count ? *named_place(g, name) : NULL;
}

/* Adds the newest declaration to the table, or all of them to a larger one. */
static void enter_name(scull_graph *g) {
    int64_t first = g->declarations.count - 1;
    if (2 * ++g->named.count > g->named.capacity) {
        if (!sc_graph_reserve(g, &g->named.items, &g->named.capacity, 4 * g->named.count + 64,
                              sizeof(sc_node *)))
            return;
        memset(g->named.items, 0, (size_t)g->named.capacity * sizeof(sc_node *));
        first = 0;
    }
    for (int64_t i = first; i < g->declarations.count; i++) {
        sc_node *variable = g->declarations.items[i].variable;
        if (variable->name) *named_place(g, variable->name) = variable;
    }
}

static sc_node *declare(scull_graph *g, const char *name, const scull_operand *type,
                        sc_declaration declaration) {
    if (name && scull_lookup(g, name))
        sc_refuse(g, SCULL_ERR_USAGE, "the name '%s' is taken; give each input and weight its own",
                  name);
    int32_t slot = sc_failed(g) ? 0 : SC_CONTROL_SLOTS + (int32_t)g->declarations.count;
    declaration.variable = sc_variable(g, slot, type, name);
    if (!sc_failed(g) && SC_APPEND(g, g->declarations, declaration) && name) enter_name(g);
    return declaration.variable;
}

static sc_declaration *declaration_of(scull_graph *g, const char *op, sc_node *x,
                                      sc_declared_as kind) {
    x = sc_checked(g, op, x);
    if (x->op->kind == SC_VARIABLE && sc_slot_of(x) >= SC_CONTROL_SLOTS) {
        sc_declaration *declaration = &g->declarations.items[sc_slot_of(x) - SC_CONTROL_SLOTS];
        if (declaration->kind == kind) return declaration;
    }
    sc_refuse(g, SCULL_ERR_USAGE, "%s: %s must come straight from %s", op, sc_describe(x).chars,
              kind == SC_INPUT ? "scull_input" : "scull_statistic");
    return NULL;
}

scull_value *scull_input(scull_graph *g, const char *name, scull_dtype dtype, int32_t rank,
                         const int64_t *shape) {
    sc_checked_name(g, "input", name);
    scull_operand type = sc_checked_type(g, "input", dtype, rank, shape, true);
    return declare(g, name, &type, (sc_declaration){.kind = SC_INPUT});
}

static sc_node *declare_weight(scull_graph *g, const char *op, const char *name, sc_node *initial,
                               sc_declared_as kind) {
    sc_checked_name(g, op, name);
    initial = sc_checked(g, op, initial);
    if (!sc_shape_is_known(&initial->type))
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': its shape, %s, must not depend on an unknown", op,
                  name, sc_describe(initial).chars);
    if (initial->source)
        sc_refuse(
            g, SCULL_ERR_USAGE,
            "%s '%s': its initial value depends on '%s'; use constants and random values alone", op,
            name, initial->source->name);
    if (kind == SC_PARAMETER && !sc_is_float(initial->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE, "parameter '%s': it is %s, but a float type is needed", name,
                  sc_describe(initial).chars);
    sc_declaration declaration = {
        .kind = kind, .initial = initial, .has_gradient = kind == SC_PARAMETER, .lr_factor = 1};
    return declare(g, name, &initial->type, declaration);
}

scull_value *scull_parameter(scull_graph *g, const char *name, scull_value *initial) {
    return declare_weight(g, "parameter", name, initial, SC_PARAMETER);
}

scull_value *scull_statistic(scull_graph *g, const char *name, scull_value *initial) {
    return declare_weight(g, "statistic", name, initial, SC_STATISTIC);
}

scull_value *scull_constant(scull_graph *g, const scull_tensor *tensor) {
    SC_USE_OUR_FLOAT_MODE();
    scull_operand given = {.dtype = SCULL_F32};
    if (!sc_failed(g) && sc_adopt(g, sc_check_tensor(g->host, "constant", tensor, &given)) &&
        ((!tensor->data && sc_elements(&given)) || tensor->device_type > 1))
        sc_refuse(g, SCULL_ERR_USAGE, "constant: its data must be in the host's memory");
    scull_operand type = sc_dense(given.dtype, given.rank, given.shape);
    void *data = sc_failed(g) ? NULL : sc_graph_alloc(g, sc_bytes(&type), 1);
    if (data) sc_copy_elements(&type, data, &given, sc_tensor_data(tensor));
    return sc_constant_in_place(g, &type, data);
}

sc_node *sc_constant_in_place(scull_graph *g, const scull_operand *type, const void *data) {
    return declare(g, NULL, type, (sc_declaration){.kind = SC_CONSTANT, .data = data});
}

sc_node *sc_parameter_in_place(scull_graph *g, const char *name, const scull_operand *type,
                               const void *data, sc_blob file) {
    sc_checked_name(g, "parameter", name);
    sc_declaration parameter = {
        .kind = SC_PARAMETER,
        .initial = declare(g, NULL, type,
                           (sc_declaration){.kind = SC_CONSTANT, .data = data, .file = file}),
        .has_gradient = true,
        .lr_factor = 1,
        .frozen_dtype = sc_is_half(type->dtype) ? type->dtype : SCULL_DTYPE_ANY};
    scull_operand wide = sc_dense(SCULL_F32, type->rank, type->shape);
    return declare(g, name, &wide, parameter);
}

void sc_quantize_parameter(scull_graph *g, sc_node *parameter, sc_quantized_type type,
                           bool is_data_quantized) {
    if (sc_failed(g)) return;
    sc_declaration *all = g->declarations.items,
                   *d = &all[sc_slot_of(parameter) - SC_CONTROL_SLOTS];
    d->frozen_dtype = SCULL_DTYPE_ANY;
    d->quantization = type;
    if (is_data_quantized) all[sc_slot_of(d->initial) - SC_CONTROL_SLOTS].quantization = type;
}

sc_node *sc_cache(scull_graph *g, const char *name, const scull_operand *type) {
    sc_checked_name(g, "cache", name);
    return declare(g, name, type, (sc_declaration){.kind = SC_CACHE});
}

void sc_update_cache(scull_graph *g, sc_node *cache, sc_node *value) {
    if (sc_failed(g)) return;
    sc_declaration *d = &g->declarations.items[sc_slot_of(cache) - SC_CONTROL_SLOTS];
    if (d->next) sc_refuse(g, SCULL_ERR_USAGE, "the cache '%s' is written twice", cache->name);
    d->next = value;
}

sc_node *sc_loss_ratio(scull_graph *g, sc_node *count) {
    return declare(g, NULL, &count->type, (sc_declaration){.kind = SC_LOSS_RATIO, .next = count});
}

const sc_op sc_op_imported = {.name = "imported"};

sc_node *sc_imported(scull_graph *g, const sc_import *part, int64_t id, const scull_operand *type,
                     const char *name) {
    sc_node *x = sc_add(g, &sc_op_imported, .attrs.ints = {part->index, id}, .type = type,
                        .name = name ? name : "an imported value");
    if (!sc_failed(g)) x->source = x; /* it is no constant */
    return x;
}

void sc_assign(scull_graph *g, sc_node *variable, sc_node *value) {
    sc_assignment assignment = {variable, value};
    if (!sc_failed(g)) (void)SC_APPEND(g, g->assignments, assignment);
}

void scull_assign(scull_graph *g, scull_value *statistic, scull_value *value) {
    value = sc_checked(g, "assign", value);
    if (!declaration_of(g, "assign", statistic, SC_STATISTIC)) return;
    if (value->type.dtype != statistic->type.dtype ||
        !sc_shapes_fit(&value->type, &statistic->type))
        sc_refuse(g, SCULL_ERR_SHAPE, "assign: %s cannot take %s; their types must be equal",
                  sc_describe(statistic).chars, sc_describe(value).chars);
    for (int64_t i = 0; i < g->assignments.count; i++)
        if (g->assignments.items[i].variable == statistic)
            sc_refuse(g, SCULL_ERR_USAGE,
                      "assign: '%s' is assigned twice; compute one value for it", statistic->name);
    sc_assign(g, statistic, value);
}

void scull_output(scull_graph *g, const char *name, scull_value *x) {
    x = sc_checked(g, "output", x);
    if (!sc_checked_name(g, "output", name)) return;
    for (int64_t i = 0; i < g->outputs.count; i++)
        if (!strcmp(g->outputs.items[i].name, name))
            sc_refuse(g, SCULL_ERR_USAGE, "output: the name '%s' is taken; give each its own",
                      name);
    sc_output output = {kept_name(g, name), x};
    (void)SC_APPEND(g, g->outputs, output);
}

void scull_want_gradient(scull_graph *g, scull_value *input) {
    sc_declaration *declaration = declaration_of(g, "want_gradient", input, SC_INPUT);
    if (!declaration) return;
    if (!sc_is_float(input->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE, "want_gradient: %s has none, since it is no float",
                  sc_describe(input).chars);
    declaration->has_gradient = true;
}

bool sc_declaration_matches(const sc_declaration *d, const char *pattern) {
    return (d->variable->name && sc_glob_matches(pattern, d->variable->name)) ||
           (d->alias && sc_glob_matches(pattern, d->alias));
}

void scull_set_parameters(scull_graph *g, const char *pattern, scull_parameter_setting setting,
                          double value) {
    SC_USE_OUR_FLOAT_MODE();
    if (!sc_checked_name(g, "set_parameters", pattern)) return;
    if ((unsigned)setting > SCULL_PARAMETER_BATCH_STATISTICS || !(value >= 0) || isinf(value))
        sc_refuse(g, SCULL_ERR_USAGE,
                  "set_parameters: setting %d cannot be %g; give a scull_parameter_setting and a "
                  "finite value of 0 or more",
                  (int)setting, value);
    const char *example = NULL;
    bool matched = false;
    for (int64_t i = 0; i < g->declarations.count; i++) {
        sc_declaration *d = &g->declarations.items[i];
        if (d->kind != SC_PARAMETER) continue;
        if (!example) example = d->variable->name;
        if (!sc_declaration_matches(d, pattern)) continue;
        matched = true;
        switch (setting) {
        case SCULL_PARAMETER_TRAINED: d->has_gradient = value != 0; break;
        case SCULL_PARAMETER_RATE_FACTOR: d->lr_factor = value; break;
        case SCULL_PARAMETER_DECAY: d->decay = value, d->has_own_decay = true; break;
        case SCULL_PARAMETER_LAZY: d->lazy = value != 0; break;
        case SCULL_PARAMETER_BATCH_STATISTICS:
            d->takes_batch_statistics = value != 0, d->has_own_mode = true;
            break;
        }
    }
    if (!matched)
        sc_refuse(g, SCULL_ERR_USAGE,
                  "the pattern '%s' matches no parameter; it must match a whole name, such as '%s'",
                  pattern, example ? example : "layer.weight");
}
