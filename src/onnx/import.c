/* import.c: an ONNX model as a part of a user's graph. Its inputs and tensors are declared there.
 * Each computed value that the user takes is one node, which the bind pass has translated. */
#include "base/float_mode.h"
#include "formats/quote.h"
#include "onnx/head.h"
#include "onnx/translate.h"

#include <xxhash.h>

/* A value's type is found by translating it twice, with other numbers for the unknown dimensions of
 * the inputs: 2 and 3 for the samples, and one of these pairs for the rest. */
static const int64_t trial_dims[][2] = {{32, 64}, {6, 8}, {224, 448}};
enum { TRIAL_SAMPLES = 2 };

typedef struct trial {
    sc_onnx_translation translation;
    const struct import *import;
    int64_t samples, dim;
} trial;

typedef struct import {
    sc_import part;
    scull_graph *g;
    scull_onnx *onnx;
    int64_t batch; /* the unknown that an input begins with, or 0 */
    /* Each of these is [values]. */
    sc_node **given, **taken;
    bool *reached, *has_moved; /* the second: of a batch norm's result */
    const sc_onnx_value **stack;
    trial trials[SC_COUNT(trial_dims)][2];
} import;

/* ---- In a plan ---- */

typedef struct planning {
    sc_onnx_translation translation;
    sc_import_use *use;
    bool *reached;
    const sc_onnx_value **stack;
} planning;

static sc_node *bound_counterpart(sc_onnx_translation *t, const sc_node *given) {
    return ((planning *)t)->use->counterparts[given->id];
}

static const void *bound_data(const sc_evaluator *e, const sc_node *variable) {
    const sc_import_use *use = e->user;
    int64_t index = sc_slot_of(variable) - SC_CONTROL_SLOTS;
    if (index < 0 || index >= use->declaration_count) return NULL;
    if (use->declarations[index].kind == SC_CONSTANT) return use->declarations[index].data;
    return use->declarations[index].kind == SC_INPUT && use->read_input
               ? use->read_input(use->g, variable, use->reader)
               : NULL;
}

/* They are large, and are made again if the user takes another value. */
static void forget_trials(import *self) {
    for (int pair = 0; pair < SC_COUNT(trial_dims); pair++)
        for (int side = 0; side < 2; side++) {
            scull_graph_free(self->trials[pair][side].translation.evaluator.g);
            self->trials[pair][side].translation.evaluator.g = NULL;
        }
}

static void mark(sc_import *part, sc_import_use *use, int64_t id) {
    forget_trials((import *)part);
    const import *self = (const import *)part;
    int64_t count = self->onnx->values.count;
    planning *p = use->state;
    if (!p && (p = use->state = sc_graph_alloc(use->g, 1, sizeof *p))) {
        *p = (planning){{self->onnx,
                         {use->g, bound_data, use, NULL, 0, 0},
                         .training = use->training,
                         .given = self->given,
                         .declarations = use->declarations,
                         .counterpart = bound_counterpart},
                        .use = use};
        p->reached = sc_graph_alloc(use->g, count, sizeof *p->reached);
        p->stack = sc_graph_alloc(use->g, count, sizeof(sc_onnx_value *));
    }
    if (!p || sc_failed(use->g)) return;
    sc_onnx_reach(self->onnx->values.items[id], self->given, p->reached, p->stack);
    for (int64_t i = 0; i < count; i++)
        if (p->reached[i] && self->given[i]) use->needed[self->given[i]->id] = true;
}

static sc_node *build(const sc_import *part, sc_import_use *use, int64_t id) {
    const import *self = (const import *)part;
    return sc_onnx_translate(use->state, self->onnx->values.items[id]);
}

/* ---- The type of a value ---- */

static sc_node *trial_counterpart(sc_onnx_translation *t, const sc_node *given) {
    const trial *self = (const trial *)t;
    scull_operand type = given->type;
    for (int32_t i = 0; i < type.rank; i++)
        if (type.shape[i] < 0)
            type.shape[i] = !i || type.shape[i] == self->import->batch ? self->samples : self->dim;
    type = sc_dense(type.dtype, type.rank, type.shape);
    if (given->op == &sc_op_fill)
        return sc_add(t->evaluator.g, given->op, .attrs = given->attrs, .type = &type);
    bool is_variable = given->op->kind == SC_VARIABLE;
    return sc_variable(t->evaluator.g, is_variable ? sc_slot_of(given) : 0, &type,
                       is_variable ? given->name : "fed");
}

static const void *trial_data(const sc_evaluator *e, const sc_node *variable) {
    const scull_graph *g = e->user;
    int64_t index = sc_slot_of(variable) - SC_CONTROL_SLOTS;
    return index < 0 ? NULL : g->declarations.items[index].data;
}

/* NULL if it fails; the trial's graph then has the error. */
static const sc_node *try_value(import *self, int pair, int side, const sc_onnx_value *value) {
    trial *t = &self->trials[pair][side];
    bool is_fresh =
        sc_failed(t->translation.evaluator.g); /* another value's failure is not this one's */
    if (is_fresh) scull_graph_free(t->translation.evaluator.g);
    if (is_fresh)
        *t = (trial){{self->onnx,
                      {scull_graph_new(self->g->context), trial_data, self->g, NULL, 0, 0},
                      .is_trial = true,
                      .given = self->given,
                      .counterpart = trial_counterpart},
                     self,
                     TRIAL_SAMPLES + side,
                     trial_dims[pair][side]};
    t->translation.declarations = self->g->declarations.items;
    const sc_node *x = sc_onnx_translate(&t->translation, value);
    const scull_graph *g = t->translation.evaluator.g;
    if (!g || g->status == SCULL_ERR_MEMORY) sc_adopt(self->g, SCULL_ERR_MEMORY);
    return sc_failed(g) ? NULL : x;
}

static bool has_unknown_inputs(const import *self) {
    for (int64_t i = 0; i < self->onnx->values.count; i++)
        if (self->given[i] && !sc_shape_is_known(&self->given[i]->type)) return true;
    return false;
}

static scull_operand declared_type(scull_graph *g, const sc_onnx_value *value) {
    scull_operand type = value->type;
    for (int32_t i = 0; i < type.rank && value->kind == SC_ONNX_INPUT; i++)
        if (type.shape[i] < 0 && value->dim_names[i])
            type.shape[i] = scull_unknown(g, value->dim_names[i]);
    return type;
}

static scull_operand type_of(import *self, const sc_onnx_value *value) {
    bool varies = has_unknown_inputs(self);
    for (int pair = 0; pair < (varies ? SC_COUNT(trial_dims) : 1); pair++) {
        const sc_node *a = try_value(self, pair, 0, value);
        const sc_node *b = a && varies ? try_value(self, pair, 1, value) : a;
        if (!b || a->type.rank != b->type.rank) continue;
        scull_operand type = a->type;
        for (int32_t i = 0; i < type.rank; i++) {
            bool is_batch = type.shape[i] == TRIAL_SAMPLES && b->type.shape[i] == TRIAL_SAMPLES + 1;
            if (type.shape[i] != b->type.shape[i])
                type.shape[i] = is_batch && self->batch ? self->batch : SCULL_INFER;
        }
        return type;
    }
    /* Other dimensions, or the inputs' values, may yet suit it. */
    const scull_graph *first = self->trials[0][0].translation.evaluator.g;
    if (!sc_failed(first)) first = self->trials[0][1].translation.evaluator.g;
    bool may_work = varies || (first && first->status == SCULL_ERR_UNSUPPORTED);
    if (may_work && value->type.dtype && value->type.rank >= 0) return value->type;
    if (first && first->status) sc_refuse(self->g, first->status, "%s", first->message);
    return sc_refuse(self->g, SCULL_ERR_SHAPE,
                     "%s: the rank of '%s' depends on the inputs' dimensions; declare the inputs "
                     "first, with scull_input",
                     self->onnx->path, sc_printable_of(value->name).chars)
        ->type;
}

/* ---- In the user's graph ---- */

static void release(sc_import *part) {
    import *self = (import *)part;
    forget_trials(self);
    scull_onnx_free(self->onnx);
}

static uint64_t checksum(const sc_import *part) {
    const scull_onnx *onnx = ((const import *)part)->onnx;
    uint64_t sum = XXH3_64bits(onnx->bytes.data, (size_t)onnx->bytes.size);
    sc_blob_evict(onnx->bytes);
    return sum;
}

static bool note_readings(const sc_import *part, const bool *is_learnt, uint8_t *readings) {
    const import *self = (const import *)part;
    return sc_onnx_note_readings(self->onnx, self->reached, self->given, self->taken, is_learnt,
                                 readings);
}

static const sc_node *head_of(const sc_import *part) {
    const import *self = (const import *)part;
    sc_onnx_head head;
    return sc_onnx_find_head(self->onnx, &head) ? NULL : self->given[head.weight->id];
}

sc_onnx_part sc_onnx_part_of(const sc_import *part) {
    const import *self = (const import *)part;
    return (sc_onnx_part){self->onnx, self->given};
}

static import *import_of(scull_graph *g, scull_onnx *onnx) {
    if (sc_failed(g)) return NULL;
    if (!onnx || onnx->host != g->host) {
        sc_refuse(g, SCULL_ERR_USAGE, "onnx: the model is NULL, or of another context");
        return NULL;
    }
    for (int64_t i = 0; i < g->imports.count; i++)
        if (g->imports.items[i]->build == build && ((import *)g->imports.items[i])->onnx == onnx)
            return (import *)g->imports.items[i];
    int64_t count = onnx->values.count;
    import *self = sc_graph_alloc(g, 1, sizeof *self);
    if (!self) return NULL;
    self->part = (sc_import){.mark = mark,
                             .build = build,
                             .release = release,
                             .checksum = checksum,
                             .note_readings = note_readings,
                             .head = head_of,
                             .index = g->imports.count};
    self->g = g, self->onnx = onnx;
    self->given = sc_graph_alloc(g, count, sizeof(sc_node *));
    self->taken = sc_graph_alloc(g, count, sizeof(sc_node *));
    self->reached = sc_graph_alloc(g, count, sizeof *self->reached);
    self->has_moved = sc_graph_alloc(g, count, sizeof *self->has_moved);
    self->stack = sc_graph_alloc(g, count, sizeof(sc_onnx_value *));
    if (!SC_APPEND(g, g->imports, &self->part)) return NULL;
    onnx->owners++;
    return self;
}

static const sc_onnx_value *named(import *self, const char *name) {
    const sc_onnx_value *value = name ? sc_onnx_find(self->onnx, name) : NULL;
    if (!value)
        sc_refuse(self->g, SCULL_ERR_USAGE,
                  "%s has no value called '%s'; give an input, a tensor or a node's output, such "
                  "as '%s'",
                  self->onnx->path, sc_printable_of(name ? name : "").chars,
                  sc_printable_of(self->onnx->outputs.items[0]->name).chars);
    return value;
}

static void give(import *self, const sc_onnx_value *value, sc_node *x) {
    const scull_operand *own = &value->type;
    bool is_input = value->kind == SC_ONNX_INPUT;
    if (value->kind != SC_ONNX_COMPUTED && ((own->dtype && own->dtype != x->type.dtype) ||
                                            (own->rank >= 0 && !sc_shapes_fit(own, &x->type))))
        sc_refuse(self->g, SCULL_ERR_SHAPE, "%s: its %s '%s' is %s, but it was given %s",
                  self->onnx->path, is_input ? "input" : "tensor",
                  sc_printable_of(value->name).chars,
                  own->rank < 0 ? scull_dtype_name(own->dtype) : sc_text_of(own).chars,
                  sc_text_of(&x->type).chars);
    if (is_input && !self->batch && x->type.rank && x->type.shape[0] < 0)
        self->batch = x->type.shape[0];
    self->given[value->id] = x;
}

static sc_node *declared(import *self, const sc_onnx_value *value) {
    scull_graph *g = self->g;
    sc_node *x = value->kind == SC_ONNX_CONSTANT ? NULL : scull_lookup(g, value->name);
    if (x) return x;
    if (value->type.rank < 0)
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "%s gives its input '%s' no shape of 8 axes or fewer; declare it first, "
                         "with scull_input",
                         self->onnx->path, sc_printable_of(value->name).chars);
    scull_operand type = declared_type(g, value);
    if (value->kind == SC_ONNX_INPUT)
        return scull_input(g, value->name, type.dtype, type.rank, type.shape);
    if (value->kind == SC_ONNX_CONSTANT) x = sc_fill_if_uniform(g, &type, value->data);
    if (x) return x;
    x = sc_constant_in_place(g, &type, value->data);
    if (sc_failed(g)) return x;
    g->declarations.items[g->declarations.count - 1].file =
        sc_onnx_file_of(self->onnx, value->data);
    if (value->kind == SC_ONNX_CONSTANT) return x;
    x = (value->kind == SC_ONNX_PARAMETER ? scull_parameter : scull_statistic)(g, value->name, x);
    if (sc_failed(g)) return x;
    sc_declaration *weight = &g->declarations.items[g->declarations.count - 1];
    weight->alias = value->module_name;
    weight->has_gradient &= !value->is_frozen;
    return x;
}

static sc_node *taken(import *self, const sc_onnx_value *value, const scull_operand *type) {
    if (self->given[value->id]) return self->given[value->id];
    if (self->taken[value->id]) return self->taken[value->id];
    scull_operand own = type ? *type : type_of(self, value);
    return self->taken[value->id] = sc_imported(self->g, &self->part, value->id, &own,
                                                *value->name ? value->name : NULL);
}

/* Where the graph keeps the value that the statistic takes after a step; NULL if it has none. */
static sc_node **assigned_to(const scull_graph *g, const sc_node *statistic) {
    for (int64_t i = 0; i < g->assignments.count; i++)
        if (g->assignments.items[i].variable == statistic) return &g->assignments.items[i].value;
    return NULL;
}

/* A batch norm's second and third outputs are its running statistics, moved from the stored ones.
 * A later call moves them on, so it also keeps its share of the earlier calls' moves. One in a
 * branch does not, since the earlier call may be in the other. */
static void move_statistics(import *self, const sc_onnx_node *node) {
    scull_graph *g = self->g;
    const sc_onnx_attribute *momentum = sc_onnx_attribute_of(node, "momentum");
    double kept = momentum && momentum->reals && momentum->count ? momentum->reals[0] : SC_MOMENTUM;
    self->has_moved[node->out[0]->id] = true;
    for (int i = 1; i < 3; i++) {
        const sc_onnx_value *stored = node->in[2 + i];
        sc_node *statistic = self->given[stored->id];
        if (stored->kind != SC_ONNX_STATISTIC || statistic != scull_lookup(g, stored->name))
            continue; /* it is none, or was fed */
        sc_node **earlier = assigned_to(g, statistic);
        if (earlier && node->branch > 0) continue;
        sc_node *moved = taken(self, node->out[i], &statistic->type);
        if (earlier)
            *earlier = scull_add(g, moved, sc_times(g, scull_sub(g, *earlier, statistic), kept));
        else
            scull_assign(g, statistic, moved);
    }
}

/* A statistic's next value may read further statistics. */
static void reach_updates(import *self) {
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (int64_t i = 0; i < self->onnx->values.count; i++) {
            const sc_onnx_value *next = self->onnx->values.items[i]->next;
            if (!next || !self->reached[i] || self->given[i] || self->reached[next->id]) continue;
            sc_onnx_reach(next, self->given, self->reached, self->stack);
            has_grown = true;
        }
    }
}

static void update_statistics(import *self) {
    for (int64_t i = 0; i < self->onnx->values.count && !sc_failed(self->g); i++) {
        const sc_onnx_value *stored = self->onnx->values.items[i];
        sc_node *statistic = self->given[i];
        if (stored->next && stored->kind == SC_ONNX_STATISTIC && statistic &&
            self->reached[stored->next->id] && statistic == scull_lookup(self->g, stored->name) &&
            !assigned_to(self->g, statistic))
            scull_assign(self->g, statistic, taken(self, stored->next, &statistic->type));
    }
}

/* Declares all that the values reached so far need. */
static void declare_reached(import *self) {
    const scull_onnx *onnx = self->onnx;
    reach_updates(self);
    if (!sc_adopt(self->g, sc_onnx_check_support(onnx, self->reached, self->given))) return;
    for (int64_t i = 0; i < onnx->values.count && !sc_failed(self->g); i++)
        if (self->reached[i] && !self->given[i] && !onnx->values.items[i]->producer)
            give(self, onnx->values.items[i], declared(self, onnx->values.items[i]));
    sc_onnx_note_matrix_uses(self->g, onnx, self->reached, self->given);
    for (int64_t i = 0; i < onnx->nodes.count && !sc_failed(self->g); i++) {
        const sc_onnx_node *node = onnx->nodes.items[i];
        const sc_onnx_value *y = node->out[0];
        if (y && self->reached[y->id] && !self->given[y->id] && !self->has_moved[y->id] &&
            !y->is_for_evaluation && sc_onnx_is(node, "BatchNormalization"))
            move_statistics(self, node);
    }
    update_statistics(self);
}

void scull_onnx_feed(scull_graph *g, scull_onnx *onnx, const char *name, scull_value *x) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "onnx_feed", x);
    import *self = import_of(g, onnx);
    const sc_onnx_value *value = self ? named(self, name) : NULL;
    if (!value) return;
    if (self->reached[value->id] || self->given[value->id])
        sc_refuse(g, SCULL_ERR_USAGE,
                  "onnx_feed: '%s' is in use already; feed it before taking what depends on it",
                  sc_printable_of(name).chars);
    else
        give(self, value, x);
}

scull_value *scull_onnx_value(scull_graph *g, scull_onnx *onnx, const char *name) {
    SC_USE_OUR_FLOAT_MODE();
    import *self = import_of(g, onnx);
    const sc_onnx_value *value = self ? named(self, name) : NULL;
    if (value && !self->reached[value->id]) {
        sc_onnx_reach(value, self->given, self->reached, self->stack);
        declare_reached(self);
    }
    return !value || sc_failed(g) ? sc_checked(g, "onnx_value", NULL) : taken(self, value, NULL);
}

void scull_onnx_outputs(scull_graph *g, scull_onnx *onnx) {
    SC_USE_OUR_FLOAT_MODE();
    import *self = import_of(g, onnx);
    if (!self) return;
    for (int64_t i = 0; i < onnx->outputs.count; i++)
        sc_onnx_reach(onnx->outputs.items[i], self->given, self->reached, self->stack);
    declare_reached(self);
    for (int64_t i = 0; i < onnx->outputs.count && !sc_failed(g); i++)
        scull_output(g, onnx->outputs.items[i]->name, taken(self, onnx->outputs.items[i], NULL));
}
