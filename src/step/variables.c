/* variables.c: which tensors training keeps beside each weight, and their types. */
#include "step/step.h"

scull_dtype sc_stored_dtype(const sc_recipe *recipe, scull_dtype declared) {
    return declared == SCULL_F32 && recipe->options.precision == SCULL_F64 ? SCULL_F64 : declared;
}

bool sc_facet_type(const sc_recipe *recipe, sc_facet facet, int64_t index, scull_operand *type) {
    const sc_declaration *d = &recipe->declarations[index];
    const scull_model_options *o = &recipe->options;
    const scull_operand *declared = &d->variable->type;
    bool trained = d->kind == SC_PARAMETER && d->has_gradient;
    *type = sc_dense(sc_stored_dtype(recipe, declared->dtype), declared->rank, declared->shape);
    if (facet != SC_VALUE && facet != SC_STAGED) type->dtype = sc_wide(type->dtype);
    switch (facet) {
    case SC_VALUE: return true;
    case SC_MASTER: return trained && sc_is_half(declared->dtype);
    case SC_FIRST_MOMENT: return trained && (o->optimizer == SCULL_ADAMW || o->momentum != 0);
    case SC_SECOND_MOMENT: return trained && o->optimizer != SCULL_SGD;
    case SC_GRADIENT: return d->has_gradient;
    case SC_STAGED: return recipe->assigned[index] != NULL;
    default: return false; /* rows have the shape that a batch gives them */
    }
}

sc_node *sc_facet_variable(scull_graph *g, const sc_recipe *recipe, sc_facet facet, int64_t index) {
    scull_operand type;
    if (!sc_facet_type(recipe, facet, index, &type)) return NULL;
    return sc_variable(g, sc_slot(recipe, facet, index), &type,
                       recipe->declarations[index].variable->name);
}

sc_node *sc_control_variable(scull_graph *g, sc_control control) {
    return sc_scalar_variable(g, (int32_t)control, sc_control_dtype(control));
}

void sc_set_control(scull_graph *g, sc_control control, sc_node *value) {
    value = scull_cast(g, value, sc_control_dtype(control));
    sc_assign(g, sc_control_variable(g, control), value);
}

void sc_set_control_unless(scull_graph *g, sc_node *skip, sc_control control, sc_node *value) {
    sc_set_control(g, control, scull_where(g, skip, sc_control_variable(g, control), value));
}
