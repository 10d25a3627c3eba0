/* faults.c: bad labels and ids, found on the device, so that the host never has to wait for them.
 */
#include "step/step.h"

sc_fault_values sc_no_fault(scull_graph *g) {
    sc_node *zero = sc_integer(g, 0);
    return (sc_fault_values){zero, zero, zero, zero, zero};
}

sc_fault_values sc_first_fault(scull_graph *g, sc_fault_values first, sc_fault_values second) {
    if (sc_is_filled_with(first.kind, SC_NO_FAULT)) return second;
    sc_node *is_first = scull_cast(g, first.kind, SCULL_BOOL);
    first.kind = scull_where(g, is_first, first.kind, second.kind);
    first.value = scull_where(g, is_first, first.value, second.value);
    first.limit = scull_where(g, is_first, first.limit, second.limit);
    first.ids = scull_where(g, is_first, first.ids, second.ids);
    first.weight = scull_where(g, is_first, first.weight, second.weight);
    return first;
}

/* The slot of the variable that x is a view or a conversion of, or -1. */
static int64_t origin_of(const sc_node *x) {
    while (x->op->kind == SC_VIEW || x->op == &sc_op_cast) x = x->in[0];
    return x->op->kind == SC_VARIABLE ? sc_slot_of(x) : -1;
}

sc_fault_values sc_range_fault(scull_graph *g, sc_range_check check) {
    sc_node *ids = check.ids, *zero = sc_integer(g, 0);
    if (check.are_labels) {
        sc_node *is_ignored = scull_equal(g, ids, sc_integer(g, SCULL_IGNORED_LABEL));
        ids = scull_where(g, is_ignored, zero, ids);
    }
    sc_node *lowest = scull_min(g, ids, 0, NULL, false),
            *highest = scull_max(g, ids, 0, NULL, false);
    sc_node *limit = sc_integer(g, check.limit), *too_high = scull_less_equal(g, limit, highest);
    sc_node *is_bad = scull_maximum(g, too_high, scull_less(g, lowest, zero));
    sc_fault_values fault = {.limit = limit};
    fault.kind =
        sc_zero_unless(g, is_bad, sc_integer(g, check.are_labels ? SC_BAD_LABEL : SC_BAD_ID));
    fault.value = scull_where(g, too_high, highest, lowest);
    fault.ids = sc_integer(g, origin_of(check.ids));
    fault.weight = sc_integer(g, check.table ? origin_of(check.table) : -1);
    return fault;
}

sc_fault_values sc_find_faults(scull_graph *g) {
    int64_t count = sc_failed(g) ? 0 : g->nodes.count;
    sc_fault_values fault = sc_no_fault(g);
    for (int64_t id = 0; id < count; id++) {
        const sc_node *n = g->nodes.items[id];
        sc_range_check check = n->op->range ? n->op->range(n) : (sc_range_check){0};
        if (check.ids) fault = sc_first_fault(g, fault, sc_range_fault(g, check));
    }
    return fault;
}

sc_node *sc_is_blocked(scull_graph *g, sc_fault_values fault) {
    return scull_cast(g, scull_maximum(g, sc_control_variable(g, SC_FAULT), fault.kind),
                      SCULL_BOOL);
}

void sc_record_fault(scull_graph *g, sc_fault_values fault) {
    if (sc_is_filled_with(fault.kind, SC_NO_FAULT)) return;
    sc_node *stands = scull_cast(g, sc_control_variable(g, SC_FAULT), SCULL_BOOL);
    sc_set_control_unless(g, stands, SC_FAULT, fault.kind);
    sc_set_control_unless(g, stands, SC_FAULT_VALUE, fault.value);
    sc_set_control_unless(g, stands, SC_FAULT_LIMIT, fault.limit);
    sc_set_control_unless(g, stands, SC_FAULT_IDS, fault.ids);
    sc_set_control_unless(g, stands, SC_FAULT_WEIGHT, fault.weight);
    sc_set_control_unless(g, stands, SC_FAULT_STEP, sc_plus(g, sc_control_variable(g, SC_STEP), 1));
}
