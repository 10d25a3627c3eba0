#include "sources/fixed_head.h"

#include "graph/graph.h"

bool sc_may_be_numbered_classes(const sc_array *target, sc_data_request *request) {
    if (sc_element_is_text(target->element) || request->loss > SC_LOSS_CROSS_ENTROPY) return false;
    request->has_fixed_head = true;
    return request->loss != SC_LOSS_UNKNOWN || sc_all_are_whole(target);
}

/* Whether the target has the output's dimensions but for that axis. */
static bool lacks_axis(const scull_operand *target, const scull_operand *output, int64_t axis) {
    if (sc_elements(target) == target->shape[0] && output->rank == 2) return axis == 1;
    if (target->rank != output->rank - 1 || output->shape[axis] < 0) return false;
    for (int32_t i = 1; i < target->rank; i++)
        if (!sc_dims_fit(target->shape[i], output->shape[i + (i >= axis)])) return false;
    return true;
}

scull_status sc_follow_output(const sc_array *target, const scull_operand *output,
                              int64_t preferred_axis, sc_data_request *request, sc_draft *draft) {
    int64_t axis = output->rank - 1, given = draft->config.loss.class_axis;
    while (axis > 0 && !lacks_axis(&target->layout, output, axis)) axis--;
    if (preferred_axis > 0 && preferred_axis < output->rank &&
        lacks_axis(&target->layout, output, preferred_axis))
        axis = preferred_axis;
    if (sc_is_set(&draft->config, SC_OPTION_CLASS_AXIS))
        axis = given < 0 ? given + output->rank : given;
    if (axis < 1 || axis >= output->rank || output->shape[axis] < 2) {
        if (request->loss == SC_LOSS_UNKNOWN && !sc_element_is_real(target->element))
            request->loss = SC_LOSS_BCE;
        return SCULL_OK;
    }
    request->loss = SC_LOSS_CROSS_ENTROPY;
    request->classes = output->shape[axis];
    if (axis == output->rank - 1) return SCULL_OK;
    return sc_default_integer(draft, SC_FROM_SOURCE, SC_OPTION_CLASS_AXIS, axis);
}
