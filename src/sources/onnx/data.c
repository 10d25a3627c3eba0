/* data.c: what an ONNX file asks of the data, and what its head says of the target. */
#include "base/list.h"
#include "formats/array_files.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/translate.h"
#include "sources/fixed_head.h"
#include "sources/onnx/onnx_source.h"
#include "sources/published.h"

#include <stdio.h>

bool sc_onnx_has_own_classes(const sc_model_source *s) {
    scull_onnx *onnx = sc_onnx_of(s);
    return onnx->ending.labels || sc_onnx_metadata(onnx, SC_CLASSES_KEY);
}

/* ---- Before the scan ---- */

scull_status sc_onnx_read_metadata(const sc_model_source *s, const char *key, sc_schema *schema,
                                   sc_names *names) {
    scull_onnx *onnx = sc_onnx_of(s);
    const char *text = sc_onnx_metadata(onnx, key);
    json_t *json;
    SC_TRY(sc_json_load(s->host, text, (int64_t)strlen(text), SC_JSON_ANY_SIZE, NULL, &json));
    scull_status status = !json   ? SCULL_ERR_DATA
                          : names ? sc_names_from_json(names, json)
                                  : sc_schema_from_json(schema, json);
    json_decref(json);
    if (!status && !names && !schema->columns.count) status = SCULL_ERR_DATA;
    if (status != SCULL_ERR_DATA) return status;
    if (sc_json_ran_out()) return sc_json_out_of_memory(s->host);
    return sc_fail(s->host, status, "%s: its metadata '%s' is damaged; export the model again",
                   onnx->path, key);
}

static scull_status follow_own_table(const sc_model_source *s, sc_schema *schema) {
    SC_TRY(sc_onnx_read_metadata(s, SC_TABLE_KEY, schema, NULL));
    schema->has_new_head = false; /* any that its run had is the file's own by now */
    if (sc_wants_new_head(s)) sc_schema_forget_target(schema);
    return SCULL_OK;
}

/* scikit-learn ends by looking its label up in a list. */
static scull_status read_labels(const sc_model_source *s, const sc_onnx_value *labels,
                                sc_schema *schema) {
    scull_dtype dtype = labels->type.dtype;
    bool are_numbers = labels->data && sc_is_integer(dtype);
    int64_t count = are_numbers ? sc_elements(&labels->type) : labels->text_count, index;
    for (int64_t i = 0; i < count; i++) {
        char number[24];
        if (are_numbers)
            snprintf(
                number, sizeof number, "%" PRId64,
                sc_load_integer(dtype, (const char *)labels->data + i * sc_dtype_bytes(dtype)));
        const char *label = are_numbers ? number : labels->texts[i];
        if (sc_is_utf8(label)) SC_TRY(sc_names_add(&schema->classes, label, &index));
    }
    if (count && count == schema->classes.count) return SCULL_OK;
    return sc_fail(
        s->host, SCULL_ERR_UNSUPPORTED,
        "%s: its classes are not distinct integers or words; fit the model on such labels",
        sc_onnx_of(s)->path);
}

/* Of the first output, or of its logits, for the inputs that the file declares. */
static scull_status declared_output(sc_model_source *s, scull_operand *type) {
    scull_onnx *onnx = sc_onnx_of(s);
    scull_graph *g = scull_graph_new(s->context);
    const sc_onnx_value *y = onnx->ending.op ? onnx->ending.logits : onnx->outputs.items[0];
    *type = scull_onnx_value(g, onnx, y->name)->type; /* a scalar if that fails */
    bool lacks_memory = !g || g->status == SCULL_ERR_MEMORY;
    scull_graph_free(g);
    return lacks_memory ? SCULL_ERR_MEMORY : SCULL_OK;
}

/* The model's head decides the loss, where a table's target alone would suggest another. */
static void follow_head(const sc_model_source *s, const scull_operand *y,
                        sc_data_request *request) {
    int64_t width = y->rank > 1 ? y->shape[y->rank - 1] : y->rank, named = s->schema->classes.count;
    bool is_binary = width == 1 && (named || sc_index_in("Sigmoid", sc_onnx_of(s)->ending.op) >= 0);
    if (request->loss == SC_LOSS_UNKNOWN && (is_binary || width > 1))
        request->loss = is_binary ? SC_LOSS_BCE : SC_LOSS_CROSS_ENTROPY;
    if (named || (request->loss == SC_LOSS_CROSS_ENTROPY && width > 1))
        request->classes = named ? named : width;
}

static bool scores_tokens(const sc_model_source *s, const scull_operand *y) {
    const scull_operand *x = sc_onnx_token_input(s) ? &sc_onnx_token_input(s)->type : NULL;
    return x && x->rank == 2 && sc_is_integer(x->dtype) && y->rank == 3;
}

/* Without a tokenizer, a text goes only to a model that is known to read bytes. */
static bool reads_bytes(const sc_model_source *s, const scull_operand *y) {
    return y->shape[2] == SC_BYTE_VALUES ||
           sc_index_in("bytes", sc_onnx_metadata(sc_onnx_of(s), SC_TOKENS_KEY)) >= 0;
}

static void request_text(const sc_model_source *s, const scull_operand *y,
                         sc_data_request *request) {
    enum { USUAL_LENGTH = 128 };
    int64_t fixed = sc_onnx_token_input(s)->type.shape[1];
    int64_t given = s->config->language.sequence_length;
    request->sequence_length = fixed > 0 ? fixed : given ? given : USUAL_LENGTH;
    request->vocabulary = y->shape[2];
}

static scull_status follow_metadata(sc_model_source *s, sc_data_request *request,
                                    sc_schema *schema) {
    scull_onnx *onnx = sc_onnx_of(s);
    request->table.is_raw = !sc_onnx_has_own_table(s);
    if (schema->is_fitted || !request->path) return SCULL_OK;
    sc_file_prefix head;
    bool is_file = !request->arrays && !sc_is_folder(s->host, request->path);
    if (is_file) SC_TRY(sc_read_file_prefix(s->host, request->path, &head));
    bool is_table = is_file && !sc_is_array_file(&head) && !request->sequence_length;
    if (is_table && sc_onnx_has_own_table(s)) return follow_own_table(s, schema);
    if (sc_wants_new_head(s)) return SCULL_OK;
    request->has_class_names = sc_onnx_has_own_classes(s) && request->loss != SC_LOSS_MSE &&
                               request->loss != SC_LOSS_OUTPUT;
    if (!is_table && !request->has_class_names) return SCULL_OK;
    scull_operand y;
    SC_TRY(declared_output(s, &y));
    if (is_table && scores_tokens(s, &y)) {
        if (reads_bytes(s, &y)) {
            request_text(s, &y, request);
            return SCULL_OK;
        }
        if (!s->config->table.target)
            return sc_fail(
                s->host, SCULL_ERR_USAGE,
                "%s scores tokens that are not bytes, so it needs --tokenizer to read %s; "
                "give its tokenizer.json",
                onnx->path, request->path);
    }
    schema->classes.ignores_case |= is_table;
    const sc_onnx_value *labels = onnx->ending.labels;
    if (request->has_class_names)
        SC_TRY(labels ? read_labels(s, labels, schema)
                      : sc_onnx_read_metadata(s, SC_CLASSES_KEY, NULL, &schema->classes));
    follow_head(s, &y, request);
    return SCULL_OK;
}

scull_status sc_onnx_request_data(sc_model_source *s, sc_data_request *request, sc_schema *schema) {
    if (request->text.is_tokenized) return SCULL_OK;
    const scull_onnx *onnx = sc_onnx_of(s);
    SC_TRY(follow_metadata(s, request, schema));
    if (schema->is_fitted) return SCULL_OK;
    if (!onnx->inputs.count || onnx->inputs.count > SC_MOST_INPUTS)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s has %" PRId64 " inputs, but training needs from 1 to %d", onnx->path,
                       onnx->inputs.count, SC_MOST_INPUTS);
    for (int64_t i = 0; i < onnx->inputs.count; i++) {
        const sc_onnx_value *input = onnx->inputs.items[i];
        scull_dtype dtype = sc_is_float(input->type.dtype) ? SCULL_F32 : SCULL_I64;
        scull_operand sample = {.dtype = dtype, .rank = -1};
        if (input->type.rank > 0)
            sample = sc_dense(dtype, input->type.rank - 1, input->type.shape + 1);
        request->inputs[request->input_count++] = (sc_field){input->name, sample};
    }

    return SCULL_OK;
}

/* ---- After it ---- */

/* Labels number the classes of the model's own head. */
static scull_status infer_classes(sc_model_source *s, const sc_array *target,
                                  sc_data_request *request, sc_draft *draft) {
    scull_onnx *onnx = sc_onnx_of(s);
    scull_operand output;
    const char *ending = onnx->ending.op;
    if (request->loss == SC_LOSS_UNKNOWN && ending && !strcmp(ending, "Sigmoid"))
        request->loss = SC_LOSS_BCE;
    if (sc_wants_new_head(s) || !sc_may_be_numbered_classes(target, request)) return SCULL_OK;
    SC_TRY(sc_onnx_output_type(s, &output));
    /* Shapes may fit several axes, but a softmax names its own. */
    int64_t named = onnx->ending.axis + (onnx->ending.axis < 0 ? output.rank : 0);
    bool is_named = ending && sc_onnx_loss_undoes(&onnx->ending, SC_LOSS_CROSS_ENTROPY);
    return sc_follow_output(target, &output, is_named ? named : 0, request, draft);
}

/* Labels that are words name the outputs as the model's config does. */
static scull_status offer_labels(sc_model_source *s, const sc_summary *summary,
                                 sc_model_labels *labels) {
    scull_operand y;
    SC_TRY(sc_read_model_labels(&s->region, sc_onnx_of(s)->path, labels));
    if (labels->count < 2) return SCULL_OK;
    /* A table's inputs are not in the schema yet. */
    SC_TRY(summary->kind == SC_TABLE_DATA ? declared_output(s, &y) : sc_onnx_output_type(s, &y));
    labels->outputs = y.rank > 1 ? sc_max(y.shape[y.rank - 1], 2) : 2;
    return SCULL_OK;
}

scull_status sc_onnx_fit_data(sc_model_source *s, const sc_summary *summary,
                              sc_data_request *request, sc_draft *draft, sc_schema *schema) {
    if (summary->kind == SC_IMAGE_DATA) SC_TRY(sc_onnx_fit_images(s, summary, request, schema));
    if (summary->target) SC_TRY(infer_classes(s, summary->target, request, draft));
    if (!summary->labels_are_words || sc_wants_new_head(s) || schema->loss != SC_LOSS_UNKNOWN)
        return SCULL_OK;
    return offer_labels(s, summary, &request->labels);
}

/* ---- With no data ---- */

scull_status sc_onnx_declare_schema(sc_model_source *s, sc_schema *schema) {
    sc_data_request request = {0};
    scull_operand output;
    SC_TRY(sc_onnx_request_data(s, &request, schema));
    for (const sc_field *input = request.inputs; input < request.inputs + request.input_count;
         input++) {
        if (input->sample.rank < 0 || !sc_shape_is_known(&input->sample))
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "%s leaves the shape of '%s' open; give --data", sc_onnx_of(s)->path,
                           sc_printable_of(input->name).chars);
        sc_schema_add_input(schema, input->name, input->sample);
    }
    SC_TRY(sc_onnx_output_type(s, &output));
    for (int32_t i = 1; i < output.rank; i++) output.shape[i] = sc_max(output.shape[i], 1);
    sc_loss loss = sc_target_loss(s->config->loss.kind);
    int32_t rank = (int32_t)sc_max(output.rank - 1, 0);
    if (loss == SC_LOSS_UNKNOWN)
        loss = rank && output.shape[rank] > 1 ? SC_LOSS_CROSS_ENTROPY : SC_LOSS_MSE;
    bool has_classes = loss == SC_LOSS_CROSS_ENTROPY && rank;
    sc_schema_set_target(schema, loss, rank - has_classes, output.shape + 1);
    return has_classes ? sc_schema_number_classes(schema, output.shape[rank]) : SCULL_OK;
}
