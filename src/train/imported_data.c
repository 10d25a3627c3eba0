#include "train/imported_data.h"

#include "formats/array_files.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/translate.h"
#include "train/imported.h"

#include <stdio.h>

static const sc_onnx_value *joint_of(const sc_session *s, const char *name) {
    sc_entry joint;
    snprintf(joint.chars, sizeof joint.chars, SC_ONNX_JOINT "%s", name);
    return sc_onnx_find(s->onnx, joint.chars);
}

bool sc_has_own_classes(const sc_session *s) {
    return s->onnx->ending.labels || sc_onnx_metadata(s->onnx, SC_CLASSES_KEY);
}

bool sc_prepares_data(const sc_session *s) {
    return joint_of(s, SC_INPUT_NAME) ||
           (s->onnx->inputs.count && joint_of(s, s->onnx->inputs.items[0]->name));
}

static bool has_own_table(const sc_session *s) {
    return sc_onnx_metadata(s->onnx, SC_TABLE_KEY) && joint_of(s, SC_OUTPUT);
}

const sc_onnx_value *sc_input_for(const sc_session *s, const sc_field *field) {
    if (s->schema.is_text) return sc_token_input(s);
    if (s->onnx->inputs.count == 1 && s->schema.input_count == 1) return s->onnx->inputs.items[0];
    const sc_onnx_value *input = sc_onnx_find(s->onnx, field->name);
    return input && input->kind == SC_ONNX_INPUT ? input : NULL;
}

const sc_onnx_value *sc_inner_output(const sc_session *s) {
    return s->schema.columns.count && has_own_table(s) ? joint_of(s, SC_OUTPUT) : NULL;
}

/* ---- The request ---- */

/* Reads the schema, or with `names` a list of those. */
static scull_status read_metadata(sc_session *s, const char *key, sc_names *names) {
    const char *text = sc_onnx_metadata(s->onnx, key);
    json_t *json;
    SC_TRY(sc_json_load(s->host, text, (int64_t)strlen(text), SC_JSON_ANY_SIZE, NULL, &json));
    scull_status status = !json   ? SCULL_ERR_DATA
                          : names ? sc_names_from_json(names, json)
                                  : sc_schema_from_json(&s->schema, json);
    json_decref(json);
    if (!status && !names && !s->schema.columns.count) status = SCULL_ERR_DATA;
    if (status != SCULL_ERR_DATA) return status;
    if (sc_json_ran_out()) return sc_json_out_of_memory(s->host);
    return sc_fail(s->host, status, "%s: its metadata '%s' is damaged; export the model again",
                   s->onnx->path, key);
}

static scull_status follow_own_table(sc_session *s) {
    SC_TRY(read_metadata(s, SC_TABLE_KEY, NULL));
    s->schema.has_new_head = false; /* any that its run had is the file's own by now */
    if (s->settings.text[SC_SET_NEW_HEAD]) sc_schema_forget_target(&s->schema);
    return SCULL_OK;
}

/* scikit-learn ends by looking its label up in a list. */
static scull_status read_labels(sc_session *s, const sc_onnx_value *labels) {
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
        if (sc_is_utf8(label)) SC_TRY(sc_names_add(&s->schema.classes, label, &index));
    }
    if (count && count == s->schema.classes.count) return SCULL_OK;
    return sc_fail(
        s->host, SCULL_ERR_UNSUPPORTED,
        "%s: its classes are not distinct integers or words; fit the model on such labels",
        s->onnx->path);
}

/* Of the first output, or of its logits, for the inputs that the file declares. */
static scull_status declared_output(sc_session *s, scull_operand *type) {
    const scull_onnx *onnx = s->onnx;
    scull_graph *g = scull_graph_new(s->context);
    const sc_onnx_value *y = onnx->ending.op ? onnx->ending.logits : onnx->outputs.items[0];
    *type = scull_onnx_value(g, s->onnx, y->name)->type; /* a scalar if that fails */
    bool lacks_memory = !g || g->status == SCULL_ERR_MEMORY;
    scull_graph_free(g);
    return lacks_memory ? SCULL_ERR_MEMORY : SCULL_OK;
}

/* The model's head decides the loss, where a table's target alone would suggest another. */
static void suit_head(const sc_session *s, const scull_operand *y, sc_data_request *request) {
    int64_t width = y->rank > 1 ? y->shape[y->rank - 1] : y->rank, named = s->schema.classes.count;
    bool is_binary = width == 1 && (named || sc_index_in("Sigmoid", s->onnx->ending.op) >= 0);
    if (request->loss == SC_LOSS_UNKNOWN && (is_binary || width > 1))
        request->loss = is_binary ? SC_LOSS_BCE : SC_LOSS_CROSS_ENTROPY;
    if (named || (request->loss == SC_LOSS_CROSS_ENTROPY && width > 1))
        request->classes = named ? named : width;
}

static bool scores_tokens(const sc_session *s, const scull_operand *y) {
    const scull_operand *x = sc_token_input(s) ? &sc_token_input(s)->type : NULL;
    return x && x->rank == 2 && sc_is_integer(x->dtype) && y->rank == 3;
}

/* Without a tokenizer, a text goes only to a model that is known to read bytes. */
static bool reads_bytes(const sc_session *s, const scull_operand *y) {
    return y->shape[2] == SC_BYTE_VALUES ||
           sc_index_in("bytes", sc_onnx_metadata(s->onnx, SC_TOKENS_KEY)) >= 0;
}

static void request_text(const sc_session *s, const scull_operand *y, sc_data_request *request) {
    enum { USUAL_CONTEXT = 128 };
    int64_t fixed = sc_token_input(s)->type.shape[1];
    int64_t given = sc_setting_integer(&s->settings, SC_SET_CONTEXT);
    request->context = fixed > 0 ? fixed : given ? given : USUAL_CONTEXT;
    request->vocabulary = y->shape[2];
}

scull_status sc_follow_metadata(sc_session *s, sc_data_request *request) {
    request->table.is_raw = !has_own_table(s);
    if (s->schema.is_fitted || !request->path) return SCULL_OK;
    sc_head head;
    bool is_folder = sc_path_is_folder(request->path);
    if (!is_folder) SC_TRY(sc_read_head(s->host, request->path, &head));
    bool is_table = !is_folder && !sc_is_array_file(&head) && !request->context;
    if (is_table && has_own_table(s)) return follow_own_table(s);
    if (s->settings.text[SC_SET_NEW_HEAD]) return SCULL_OK;
    request->has_class_names =
        sc_has_own_classes(s) && request->loss != SC_LOSS_MSE && request->loss != SC_LOSS_OUTPUT;
    if (!is_table && !request->has_class_names) return SCULL_OK;
    scull_operand y;
    SC_TRY(declared_output(s, &y));
    if (is_table && scores_tokens(s, &y)) {
        if (reads_bytes(s, &y)) return request_text(s, &y, request), SCULL_OK;
        if (!s->settings.text[SC_SET_TARGET])
            return sc_fail(
                s->host, SCULL_ERR_USAGE,
                "%s scores tokens that are not bytes, so it needs --tokenizer to read %s; "
                "give its tokenizer.json",
                s->onnx->path, request->path);
    }
    s->schema.classes.ignores_case |= is_table;
    const sc_onnx_value *labels = s->onnx->ending.labels;
    if (request->has_class_names)
        SC_TRY(labels ? read_labels(s, labels)
                      : read_metadata(s, SC_CLASSES_KEY, &s->schema.classes));
    suit_head(s, &y, request);
    return SCULL_OK;
}

/* ---- Tables ---- */

/* x: [batch, columns]. */
static void feed_columns(sc_session *s, scull_graph *g, const sc_onnx_value *input, sc_node *x) {
    scull_operand type = input->type.rank > 0 ? input->type : x->type;
    int64_t width = type.shape[0] = 1;
    for (int32_t i = 1; i < type.rank; i++) {
        if (type.shape[i] < 0) type.shape[i] = type.rank == 2 ? x->type.shape[1] : 1;
        width = sc_min(width, INT32_MAX) * sc_min(type.shape[i], INT32_MAX);
    }
    if (width != x->type.shape[1])
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "%s: its input '%s' is %s, but the table gives it %" PRId64
                  " of its columns; add columns, or leave some out with --drop",
                  s->onnx->path, sc_printable_of(input->name).chars, sc_text_of(&input->type).chars,
                  x->type.shape[1]);
    type.shape[0] = s->onnx->fixed_batch ? s->onnx->fixed_batch : x->type.shape[0];
    x = scull_reshape(g, x, type.rank, type.shape);
    scull_onnx_feed(g, s->onnx, input->name, type.dtype ? sc_as(g, x, type.dtype) : x);
}

static void feed_by_name(sc_session *s, scull_graph *g, sc_node *all) {
    const sc_columns *columns = &s->schema.columns;
    for (int64_t i = 0; i < s->onnx->inputs.count; i++) {
        const sc_onnx_value *input = s->onnx->inputs.items[i];
        int64_t at = 0;
        while (at < columns->count - 1 && strcmp(columns->items[at].name, input->name) != 0) at++;
        if (at == columns->count - 1)
            sc_refuse(g, SCULL_ERR_DATA,
                      "%s has several inputs, so the table needs a column for each; add '%s'",
                      s->onnx->path, sc_printable_of(input->name).chars);
        feed_columns(s, g, input, scull_slice(g, all, 1, at, at + 1, 1));
    }
}

static scull_status compare_columns(sc_session *s, sc_names *own) {
    const sc_columns *columns = &s->schema.columns;
    SC_TRY(read_metadata(s, SC_COLUMNS_KEY, own));
    for (int64_t i = 0, place; i < columns->count - 1 && own->count == columns->count - 1; i++) {
        SC_TRY(sc_names_find(own, columns->items[i].name, &place));
        if (place >= 0 && place != i)
            return sc_fail(s->host, SCULL_ERR_DATA,
                           "%s was trained on the columns %s, but the table has '%s' in another "
                           "place; put them in that order",
                           s->onnx->path, sc_text_of_names(own).chars,
                           sc_printable_of(columns->items[i].name).chars);
    }
    return SCULL_OK;
}

/* A lone input takes the columns by their places, which must be those that the file knows. */
static scull_status check_order(sc_session *s) {
    if (!sc_onnx_metadata(s->onnx, SC_COLUMNS_KEY)) return SCULL_OK;
    sc_names own = {.region.host = s->host, .ignores_case = true};
    scull_status status = compare_columns(s, &own);
    sc_names_free(&own);
    return status;
}

void sc_feed_table(sc_session *s, scull_graph *g) {
    const sc_field *fields = s->schema.inputs;
    if (has_own_table(s)) {
        for (int64_t i = 0; i < s->schema.input_count; i++) {
            const sc_onnx_value *joint = joint_of(s, fields[i].name);
            scull_onnx_feed(g, s->onnx, joint ? joint->name : fields[i].name,
                            sc_declare_field(g, &fields[i]));
        }
    } else if (s->onnx->inputs.count == 1) {
        sc_adopt(g, check_order(s));
        feed_columns(s, g, s->onnx->inputs.items[0], sc_declare_field(g, fields));
    } else {
        feed_by_name(s, g, sc_declare_field(g, fields));
    }
}
