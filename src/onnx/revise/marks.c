/* marks.c: a file from scull.from_torch says how it is trained, so nothing is guessed.
 * docs/reference/onnx-training.md describes the marks. */
#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/revise/revise.h"
#include "onnx/wire.h"

static scull_status give_role(scull_onnx *onnx, const char *name, const char *role) {
    enum { PARAMETER, FROZEN, STATISTIC };
    static const char *const reasons[] = {"PyTorch trains it", "PyTorch has it frozen",
                                          "a buffer that training updates"};
    sc_onnx_value *tensor = sc_onnx_find(onnx, name);
    int index = sc_index_in("parameter|frozen|statistic", role);
    if (!tensor) return SCULL_OK; /* an export leaves out what training alone reads */
    if (index < 0 || !tensor->data || (index != STATISTIC && !sc_is_float(tensor->type.dtype)))
        return sc_onnx_malformed(onnx, "its metadata '" SC_ROLES_KEY "' does not match '%s'",
                                 sc_printable_of(name).chars);
    if (!sc_elements(&tensor->type)) return SCULL_OK;
    tensor->kind = index == STATISTIC ? SC_ONNX_STATISTIC : SC_ONNX_PARAMETER;
    tensor->is_frozen = index == FROZEN;
    tensor->reason = reasons[index];
    return SCULL_OK;
}

static scull_status give_roles(scull_onnx *onnx) {
    const char *text = sc_onnx_metadata(onnx, SC_ROLES_KEY), *name;
    json_t *roles, *role;
    for (int64_t i = 0; i < onnx->values.count; i++)
        onnx->values.items[i]->reason = "no parameter to PyTorch";
    SC_TRY(sc_json_load(onnx->host, text, (int64_t)strlen(text), 0, NULL, &roles));
    scull_status status = SCULL_OK;
    if (!json_is_object(roles))
        status = sc_onnx_malformed(onnx, "its metadata '" SC_ROLES_KEY "' is no JSON object");
    json_object_foreach(roles, name, role) {
        if (!status) status = give_role(onnx, name, json_string_value(role));
    }
    json_decref(roles);
    return status;
}

static scull_status bind_updates(scull_onnx *onnx, const Pb__TrainingInfo *training) {
    for (size_t i = 0; i < training->n_update_binding; i++) {
        const Pb__Pair *binding = training->update_binding[i];
        sc_onnx_value *statistic = sc_onnx_find(onnx, binding->key);
        const sc_onnx_value *next = sc_onnx_find(onnx, binding->value);
        if (!statistic || statistic->kind != SC_ONNX_STATISTIC || !next)
            return sc_onnx_malformed(onnx, "its update of '%s' lacks a statistic or a value",
                                     sc_printable_of(binding->key).chars);
        statistic->next = next;
    }
    return SCULL_OK;
}

static void add_training_input(sc_revision *r, sc_onnx_node *node) {
    const char *name = sc_onnx_node_metadata(node, "scull.in_training");
    if (!name) return;
    sc_onnx_value *in_training = sc_onnx_find(r->onnx, name);
    if (!in_training || !sc_onnx_is(node, "Identity") || node->input_count != 1 || !node->in[0]) {
        r->status = sc_onnx_malformed(r->onnx, "%s cannot give '%s' in training",
                                      sc_onnx_describe(node).chars, sc_printable_of(name).chars);
        return;
    }
    sc_onnx_remake(r, node, "Identity", node->in[0], in_training);
    node->follows_mode = !r->status;
}

void sc_onnx_follow_marks(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    if (!r->status) r->status = give_roles(onnx);
    if (r->status || !onnx->source->n_training_info) return;
    r->status = bind_updates(onnx, onnx->source->training_info[0]);
    for (int64_t n = 0; n < onnx->nodes.count && !r->status; n++)
        add_training_input(r, onnx->nodes.items[n]);
}
