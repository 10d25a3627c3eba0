/* tables.c: a table's columns as the inputs of an ONNX file. */
#include "formats/quote.h"
#include "onnx/translate.h"
#include "sources/onnx/onnx_source.h"

bool sc_onnx_has_own_table(const sc_model_source *s) {
    return sc_onnx_metadata(sc_onnx_of(s), SC_TABLE_KEY) && sc_onnx_joint(s, SC_OUTPUT);
}

const sc_onnx_value *sc_onnx_inner_output(const sc_model_source *s) {
    return s->schema->columns.count && sc_onnx_has_own_table(s) ? sc_onnx_joint(s, SC_OUTPUT)
                                                                : NULL;
}

/* x: [batch, columns]. */
static void feed_columns(const sc_model_source *s, scull_graph *g, const sc_onnx_value *input,
                         sc_node *x) {
    scull_onnx *onnx = sc_onnx_of(s);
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
                  onnx->path, sc_printable_of(input->name).chars, sc_text_of(&input->type).chars,
                  x->type.shape[1]);
    type.shape[0] = onnx->fixed_batch ? onnx->fixed_batch : x->type.shape[0];
    x = scull_reshape(g, x, type.rank, type.shape);
    scull_onnx_feed(g, onnx, input->name, type.dtype ? sc_as(g, x, type.dtype) : x);
}

static void feed_by_name(const sc_model_source *s, scull_graph *g, sc_node *all) {
    scull_onnx *onnx = sc_onnx_of(s);
    const sc_columns *columns = &s->schema->columns;
    for (int64_t i = 0; i < onnx->inputs.count; i++) {
        const sc_onnx_value *input = onnx->inputs.items[i];
        int64_t at = 0;
        while (at < columns->count - 1 && strcmp(columns->items[at].name, input->name) != 0) at++;
        if (at == columns->count - 1)
            sc_refuse(g, SCULL_ERR_DATA,
                      "%s has several inputs, so the table needs a column for each; add '%s'",
                      onnx->path, sc_printable_of(input->name).chars);
        feed_columns(s, g, input, scull_slice(g, all, 1, at, at + 1, 1));
    }
}

static scull_status compare_columns(const sc_model_source *s, sc_names *own) {
    const sc_columns *columns = &s->schema->columns;
    SC_TRY(sc_onnx_read_metadata(s, SC_COLUMNS_KEY, NULL, own));
    for (int64_t i = 0, place; i < columns->count - 1 && own->count == columns->count - 1; i++) {
        SC_TRY(sc_names_find(own, columns->items[i].name, &place));
        if (place >= 0 && place != i)
            return sc_fail(s->host, SCULL_ERR_DATA,
                           "%s was trained on the columns %s, but the table has '%s' in another "
                           "place; put them in that order",
                           sc_onnx_of(s)->path, sc_text_of_names(own).chars,
                           sc_printable_of(columns->items[i].name).chars);
    }
    return SCULL_OK;
}

/* A lone input takes the columns by their places, which must be those that the file knows. */
static scull_status check_order(const sc_model_source *s) {
    if (!sc_onnx_metadata(sc_onnx_of(s), SC_COLUMNS_KEY)) return SCULL_OK;
    sc_names own = {.region.host = s->host, .ignores_case = true};
    scull_status status = compare_columns(s, &own);
    sc_names_free(&own);
    return status;
}

void sc_onnx_feed_table(const sc_model_source *s, scull_graph *g) {
    scull_onnx *onnx = sc_onnx_of(s);
    const sc_field *fields = s->schema->inputs;
    if (sc_onnx_has_own_table(s)) {
        for (int64_t i = 0; i < s->schema->input_count; i++) {
            const sc_onnx_value *joint = sc_onnx_joint(s, fields[i].name);
            scull_onnx_feed(g, onnx, joint ? joint->name : fields[i].name,
                            sc_declare_field(g, &fields[i]));
        }
    } else if (onnx->inputs.count == 1) {
        sc_adopt(g, check_order(s));
        feed_columns(s, g, onnx->inputs.items[0], sc_declare_field(g, fields));
    } else {
        feed_by_name(s, g, sc_declare_field(g, fields));
    }
}
