/* bind.c: gives each unknown dimension its number, and chooses between training and evaluation.
 * Every shape rule runs again, so what could not be checked before is checked now. */
#include "passes/bind.h"

#include "base/unknowns.h"
#include "passes/passes.h"

#include <inttypes.h>

typedef struct binder {
    const sc_binding *binding;
    int64_t *dims;           /* for each unknown; -1 until it is bound */
    const sc_node **sources; /* for each unknown, the input that bound it */
    int64_t batch; /* the dimension, perhaps an unknown, that counts the samples; 0 for none */
    sc_import_use *uses; /* for each import */
} binder;

static sc_import_use *use_of(sc_rewriting *self, const sc_import *import) {
    const binder *b = self->user;
    const sc_binding *binding = b->binding;
    sc_import_use *use = &b->uses[import->index];
    if (!use->g)
        *use = (sc_import_use){
            self->to,     binding->training,  binding->declarations, binding->declaration_count,
            self->needed, self->counterparts, binding->read_input,   binding->reader,
            NULL};
    return use;
}

static sc_import *import_of(const sc_rewriting *self, const sc_node *old) {
    return old->op == &sc_op_imported ? self->from->imports.items[old->attrs.ints[0]] : NULL;
}

bool sc_is_for_frozen(const sc_node *x, const sc_declaration *declarations) {
    int64_t slot = x->op == &sc_op_if_training ? x->attrs.ints[0] : 0;
    return slot && sc_keeps_statistics(&declarations[slot - SC_CONTROL_SLOTS]);
}

/* Which input of an if_training is taken. */
static int32_t choice(const sc_binding *binding, const sc_node *old) {
    return !binding->training || sc_is_for_frozen(old, binding->declarations);
}

static void mark(sc_rewriting *self, const sc_node *old) {
    const binder *b = self->user;
    sc_import *import = import_of(self, old);
    if (import) import->mark(import, use_of(self, import), old->attrs.ints[1]);
    for (int32_t i = 0; i < old->input_count; i++)
        if (old->op != &sc_op_if_training || i == choice(b->binding, old))
            self->needed[old->in[i]->id] = true;
    for (int32_t i = 0; old->type_requested && i < old->type.rank; i++) {
        if (old->type.shape[i] >= 0) continue;
        const sc_node *source =
            self->from->unknowns.items[sc_unknown_index(old->type.shape[i])].source;
        if (source) self->needed[source->id] = true;
    }
}

/* An input that nothing reads may be left from an earlier batch: it only fills gaps. */
static void bind_input(sc_rewriting *self, int64_t index, bool is_read) {
    binder *b = self->user;
    const sc_node *input = self->from->declarations.items[index].variable;
    const scull_operand *written = b->binding->input_types[index];
    if (is_read) b->binding->consulted[index] = true;
    if (is_read && !written)
        sc_refuse(self->to, SCULL_ERR_USAGE,
                  "the input %s is needed; give it data before this call",
                  sc_describe(input).chars);
    if (!written) return;

    for (int32_t axis = 0; axis < input->type.rank; axis++) {
        if (input->type.shape[axis] >= 0) continue;
        int64_t unknown = sc_unknown_index(input->type.shape[axis]);
        const char *name = self->from->unknowns.items[unknown].name;
        if (b->dims[unknown] < 0) {
            b->dims[unknown] = written->shape[axis];
            b->sources[unknown] = input;
        } else if (is_read && b->dims[unknown] != written->shape[axis]) {
            sc_refuse(self->to, SCULL_ERR_SHAPE,
                      "the dimension '%s' is %" PRId64 " in the input '%s' and %" PRId64
                      " in '%s'; write both with the same",
                      name ? name : "?", b->dims[unknown], b->sources[unknown]->name,
                      written->shape[axis], input->name);
        }
    }
}

static int64_t bound_dim(sc_rewriting *self, int64_t dim) {
    const binder *b = self->user;
    if (dim >= 0) return dim;
    int64_t unknown = sc_unknown_index(dim);
    const char *name = self->from->unknowns.items[unknown].name;
    if (b->sources[unknown])
        b->binding->consulted[sc_slot_of(b->sources[unknown]) - SC_CONTROL_SLOTS] = true;
    if (name && b->dims[unknown] < 0)
        sc_refuse(self->to, SCULL_ERR_SHAPE,
                  "the dimension '%s' has no value; write an input whose shape has it", name);
    return b->dims[unknown];
}

static bool leads(const sc_node *x, int64_t dim) {
    return x && x->type.rank && x->type.shape[0] == dim;
}

/* The samples are on the first axis of an input that is read: best one that the losses begin with
 * too, then one that is unknown. */
static void find_batch(sc_rewriting *self) {
    binder *b = self->user;
    int best = 0;
    for (int64_t i = 0; i < b->binding->declaration_count; i++) {
        const sc_node *input = self->from->declarations.items[i].variable;
        const scull_operand *written = b->binding->input_types[i];
        if (!b->binding->consulted[i] || !written || !written->rank) continue;
        int merit =
            1 + (input->type.shape[0] < 0) + 2 * leads(b->binding->losses, input->type.shape[0]);
        if (merit > best)
            best = merit, b->batch = input->type.shape[0], self->to->samples = written->shape[0];
    }
}

/* The axis that is the batch, or else one that other axes, such as time, were merged into. */
static int64_t sample_axis(sc_rewriting *self, const sc_node *old, const scull_operand *bound) {
    const binder *b = self->user;
    for (int32_t i = 0; i < old->type.rank; i++)
        if (old->type.shape[i] == b->batch) return i;
    for (int32_t i = 0; i < old->type.rank && self->to->samples; i++)
        if ((b->batch < 0 ? old->type.shape[i] < 0 : i == 0) &&
            bound->shape[i] % self->to->samples == 0)
            return i;
    return -1;
}

static const sc_declaration *declaration_of(const sc_binding *binding, const sc_node *x) {
    int64_t index = x->op->kind == SC_VARIABLE ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
    return index >= 0 && index < binding->declaration_count ? &binding->declarations[index] : NULL;
}

static sc_node *rebuilt(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const sc_binding *binding = ((binder *)self->user)->binding;
    if (old->op == &sc_op_if_training) return like->in[choice(binding, old)];
    scull_operand type = old->type;
    for (int32_t i = 0; like->type && i < type.rank; i++)
        type.shape[i] = bound_dim(self, type.shape[i]);
    type = sc_dense(type.dtype, type.rank, type.shape);
    const sc_declaration *d = declaration_of(binding, old);
    if (d && sc_is_quantized(d)) {
        type = sc_quantized_matrix(d->quantization, &type);
        return sc_dequantized(self->to, sc_variable(self->to, sc_slot_of(old), &type, old->name),
                              d->quantization);
    }
    if (d && sc_is_narrow(d)) {
        type.dtype = d->frozen_dtype;
        return sc_widened_weight(self->to,
                                 sc_variable(self->to, sc_slot_of(old), &type, old->name));
    }
    sc_request bound = *like;
    if (like->type) bound.type = &type;
    if (old->op->is_per_sample)
        bound.attrs.ints[SC_SAMPLE_AXIS] =
            sample_axis(self, old, like->type ? &type : &like->in[0]->type);
    sc_node *n = sc_add_request(self->to, &bound);
    sc_node *other = n->op->kind == SC_VARIABLE && binding->substitute
                         ? binding->substitute(self->to, n, binding->user)
                         : NULL;
    return other ? other : n;
}

/* What was built on the value has counted on its rank and its type. */
static sc_node *built(sc_rewriting *self, const sc_import *import, const sc_node *old) {
    sc_node *n = import->build(import, use_of(self, import), old->attrs.ints[1]);
    if (n->type.rank == old->type.rank && n->type.dtype == old->type.dtype) return n;
    return sc_refuse(self->to, SCULL_ERR_SHAPE,
                     "%s is %s for these inputs; declare the inputs with their own dimensions",
                     sc_describe(old).chars, sc_text_of(&n->type).chars);
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    binder *b = self->user;
    const sc_import *import = import_of(self, old);
    sc_node *n = import ? built(self, import, old) : rebuilt(self, old, like);
    for (int32_t i = 0; i < old->type.rank; i++)
        if (old->type.shape[i] < 0 && b->dims[sc_unknown_index(old->type.shape[i])] < 0)
            b->dims[sc_unknown_index(old->type.shape[i])] = n->type.shape[i];
    return n;
}

void sc_bind(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
             const sc_binding *binding) {
    binder b = {binding, sc_graph_alloc(to, from->unknowns.count, sizeof(int64_t)),
                sc_graph_alloc(to, from->unknowns.count, sizeof(sc_node *)), 0,
                sc_graph_alloc(to, from->imports.count, sizeof(sc_import_use))};
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .mark = mark, .user = &b};
    sc_mark_needed(&self, values, count);
    if (sc_failed(to)) return;
    for (int64_t i = 0; i < from->unknowns.count; i++) b.dims[i] = -1;
    for (int is_read = 1; is_read >= 0; is_read--)
        for (int64_t i = 0; i < binding->declaration_count; i++) {
            const sc_declaration *d = &from->declarations.items[i];
            if (d->kind == SC_INPUT && self.needed[d->variable->id] == is_read)
                bind_input(&self, i, is_read);
        }
    find_batch(&self);
    sc_rewrite_needed(&self, values, count);
}
