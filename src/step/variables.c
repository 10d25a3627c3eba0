/* variables.c: which tensors training keeps beside each weight, and their types. */
#include "step/step.h"

scull_dtype sc_stored_dtype(const sc_step_spec *spec, scull_dtype declared) {
    return declared == SCULL_F32 && spec->options.precision == SCULL_F64 ? SCULL_F64 : declared;
}

bool sc_slot_type(const sc_step_spec *spec, sc_slot_kind kind, int64_t index, scull_operand *type) {
    const sc_declaration *d = &spec->declarations[index];
    const scull_operand *declared = &d->variable->type;
    bool trained = d->kind == SC_PARAMETER && d->has_gradient;
    *type = sc_dense(sc_stored_dtype(spec, declared->dtype), declared->rank, declared->shape);
    if (kind != SC_VALUE && kind != SC_STAGED) type->dtype = sc_wide(type->dtype);
    if (kind == SC_VALUE && sc_is_narrow(d)) type->dtype = d->frozen_dtype;
    if (kind == SC_VALUE && sc_is_quantized(d)) *type = sc_quantized_matrix(d->quantization, type);
    if (kind == SC_ROUNDED) type->dtype = spec->options.precision;
    switch (kind) {
    case SC_ROUNDED: return sc_holding_at(spec, index) == SC_HOLDS_ROUNDED;
    case SC_VALUE: return true;
    case SC_MASTER: return trained && sc_is_half(declared->dtype);
    case SC_GRADIENT: return d->has_gradient;
    case SC_STAGED: return spec->assigned[index] != NULL;
    case SC_ROW_IDS:
    case SC_ROW_VALUES: return false; /* they have the shape that a batch gives them */
    default: return trained && sc_state_name(spec, kind, index);
    }
}

sc_sharding sc_slot_sharding(const sc_step_spec *spec, sc_slot_kind kind, int64_t index) {
    sc_sharding_kind how = sc_sharding_at(spec, index);
    if (kind >= SC_GRADIENT || how == SC_WHOLE ||
        (kind == SC_VALUE && sc_holding_at(spec, index) == SC_HOLDS_WEIGHT))
        return (sc_sharding){.kind = SC_WHOLE};
    return sc_sharding_of(how, spec->replicas, &spec->declarations[index].variable->type);
}

bool sc_held_type(const sc_step_spec *spec, sc_slot_kind kind, int64_t index, scull_operand *type) {
    sc_sharding sharding = sc_slot_sharding(spec, kind, index);
    bool exists = sc_slot_type(spec, kind, index, type);
    *type = sc_part_type(&sharding, type);
    return exists;
}

sc_node *sc_slot_like(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind, int64_t index,
                      const scull_operand *t) {
    scull_operand type = sc_dense(t->dtype, t->rank, t->shape);
    return sc_variable(g, sc_slot(spec, kind, index), &type,
                       spec->declarations[index].variable->name);
}

sc_node *sc_ids_slot(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind, int64_t index,
                     int64_t count) {
    return sc_slot_like(g, spec, kind, index,
                        &(scull_operand){.dtype = SCULL_I64, .rank = 1, .shape = {count}});
}

sc_node *sc_slot_variable(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind,
                          int64_t index) {
    scull_operand type;
    return sc_held_type(spec, kind, index, &type) ? sc_slot_like(g, spec, kind, index, &type)
                                                  : NULL;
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
