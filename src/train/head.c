#include "train/head.h"

#include "formats/quote.h"
#include "onnx/head.h"
#include "train/imported.h"
#include "train/imported_data.h"
#include "train/language.h"

scull_status sc_prepare_new_head(sc_session *s) {
    if (!s->settings.text[SC_SET_NEW_HEAD]) return SCULL_OK;
    if (s->spec.model != &sc_model_imported && !s->settings.text[SC_SET_INIT])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--new-head applies only to an ONNX file, or with --init; leave it out");
    if (s->spec.model->context || sc_has_tokenizer(s))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--new-head does not apply to a language model; leave it out");
    if (s->spec.model != &sc_model_imported && s->settings.text[SC_SET_LORA])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--new-head goes with --lora only on an ONNX file; leave one out");
    sc_schema_forget_target(&s->schema);
    return SCULL_OK;
}

/* The op that makes an output of the logits, if it does not suit the loss; else NULL. */
static const char *unsuited_ending(const sc_session *s) {
    const scull_onnx *onnx = s->onnx;
    const char *op = onnx->ending.op;
    const sc_onnx_value *second = sc_onnx_find(s->onnx, SC_PROBABILITIES);
    if (sc_inner_output(s)) return NULL; /* a table's outputs are written anew */
    if (!op && second && second->is_output) op = sc_onnx_ending_of(second).op;
    bool has_classes = s->schema.loss == SC_LOSS_CROSS_ENTROPY;
    return op && has_classes == !strcmp(op, "Sigmoid") ? op : NULL;
}

scull_status sc_fit_new_head(sc_session *s) {
    const sc_onnx_ending *ending = &s->onnx->ending;
    sc_onnx_head head;
    s->schema.has_new_head |= s->settings.text[SC_SET_NEW_HEAD] != NULL;
    if (!s->schema.has_new_head) return SCULL_OK;
    if (ending->labels || s->schema.loss == SC_LOSS_OUTPUT)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED, "%s: it can have no new head, since %s",
                       s->onnx->path,
                       ending->labels ? "it ends in its own list of labels; export its logits"
                                      : "its output is the loss; give another --loss");
    if (unsuited_ending(s))
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s: it ends in a %s, which does not suit a new head for %s; %s",
                       s->onnx->path, unsuited_ending(s), sc_loss_name(s->schema.loss),
                       ending->op ? "export its logits"
                                  : "start from the run that it came from, with --init");
    SC_TRY(sc_onnx_find_head(s->onnx, &head));
    int32_t axis = head.weight->type.rank > 2 ? 0 : s->output.rank - 1;
    if (s->schema.loss == SC_LOSS_CROSS_ENTROPY) axis = s->class_axis;
    return sc_onnx_renew_head(s->onnx, head, s->output.shape[axis],
                              (uint64_t)sc_setting_integer(&s->settings, SC_SET_SEED));
}

scull_status sc_name_new_head(sc_session *s, const char **names) {
    names[0] = names[1] = names[2] = NULL;
    if (!s->settings.text[SC_SET_NEW_HEAD]) return SCULL_OK;
    if (s->onnx) {
        sc_onnx_head head;
        SC_TRY(sc_onnx_find_head(s->onnx, &head));
        names[0] = head.weight->name;
        names[1] = head.bias ? head.bias->name : NULL;
    }
    for (int i = 0; i < 2 && !s->onnx; i++) { /* each built-in model ends in a linear layer */
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, scull_count(s->model, SCULL_WEIGHT) - 2 + i,
                              &weight));
        names[i] = weight.name;
    }
    scull_tensor_info first = {.size = sizeof first};
    SC_TRY(scull_describe(s->model, SCULL_WEIGHT, scull_find(s->model, SCULL_WEIGHT, names[0]),
                          &first));
    if (!first.is_trained)
        sc_notice(s->host, "warning: the new head is frozen, and so stays random");
    sc_notice(s->host, "head     new; --train '%s%s%s' trains it alone",
              sc_printable_of(names[0]).chars, names[1] ? "," : "",
              sc_printable_of(names[1] ? names[1] : "").chars);
    return SCULL_OK;
}
