/* support.c: one list of all that Scull lacks for a model, made before any work. */
#include "formats/quote.h"
#include "onnx/translate.h"

#include <stdio.h>

typedef struct survey {
    sc_names lacks;
    const char **places; /* where each was first met */
    int64_t capacity;
    scull_status status;
} survey;

static void note(survey *s, const char *place, const char *format, ...) SC_PRINTF(3, 4);
static void note(survey *s, const char *place, const char *format, ...) {
    char lack[512];
    int64_t index;
    va_list args;
    va_start(args, format);
    vsnprintf(lack, sizeof lack, format, args);
    va_end(args);
    if (!s->status) s->status = sc_names_add(&s->lacks, lack, &index);
    if (s->status || s->lacks.items[index].uses > 1) return;
    if (!sc_reserve(s->lacks.region.host, &s->places, &s->capacity, index + 1, sizeof *s->places) ||
        !(s->places[index] = sc_region_format(&s->lacks.region, "%s", place)))
        s->status = SCULL_ERR_MEMORY;
}

static void check_attribute(survey *s, const char *place, const sc_onnx_op *op,
                            const sc_onnx_attribute *a) {
    const char *list = op->attributes, *choices = NULL;
    sc_entry name = {""};
    while (sc_next_pair(&list, &name, &choices) && strcmp(name.chars, a->name) != 0) continue;
    if (!choices || strcmp(name.chars, a->name) != 0) {
        note(s, place, "%s with the attribute '%s'", op->name, sc_printable_of(a->name).chars);
        return;
    }
    if (a->tensor && a->tensor->unsupported) note(s, place, "%s", a->tensor->unsupported);
    for (int64_t i = 0; *choices && i < a->count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%" PRId64, a->ints ? a->ints[i] : -1);
        const char *choice = a->texts ? a->texts[i] : number;
        if (sc_index_in(choices, choice) < 0)
            note(s, place, "%s with %s=%s", op->name, a->name, sc_printable_of(choice).chars);
    }
}

/* Before opset 11, most ops mean the same, or have attributes that are refused. These do not. */
static int oldest_opset(const sc_onnx_node *node) {
    if (sc_onnx_is(node, "Resize|OneHot|ConvTranspose|Slice|Pad")) return SC_OLDEST_OPSET;
    return sc_onnx_is(node, "BatchNormalization|Dropout|PRelu|Selu|Tile|Split|LSTM|GRU") ? 7 : 1;
}

static void check_node(survey *s, const sc_onnx_node *node) {
    sc_value_text where = sc_onnx_describe(node);
    const char *place = where.chars;
    const sc_onnx_op *op = sc_onnx_op_of(node);
    if (!op) {
        note(s, place, "the op %s%s%s", sc_printable_of(node->domain).chars,
             *node->domain ? ":" : "", sc_printable_of(node->op).chars);
        return;
    }
    if (!*node->domain && (node->version < oldest_opset(node) || node->version > SC_NEWEST_OPSET))
        note(s, place, "opset %" PRId64 ", which is not from %d to %d", node->version,
             oldest_opset(node), SC_NEWEST_OPSET);
    for (int64_t i = 0; i < node->attribute_count; i++)
        check_attribute(s, place, op, &node->attributes[i]);
    int64_t needed = op->most_inputs == SC_MANY ? node->input_count : 0;
    for (int64_t i = 0; i < sc_max(sc_max(needed, op->least_inputs), node->input_count); i++) {
        bool is_given = i < node->input_count && node->in[i];
        if (is_given ? i >= op->most_inputs : i < sc_max(needed, op->least_inputs))
            note(s, place, "%s %s its input %" PRId64, op->name, is_given ? "with" : "without", i);
    }
    const char *lack = op->unsupported ? op->unsupported(node) : NULL;
    if (lack) note(s, place, "%s with %s", op->name, lack);
}

/* A list too long for a message goes to the notices too, whole. */
static scull_status report(const scull_onnx *onnx, const survey *s) {
    sc_text list = {.host = onnx->host};
    for (int64_t i = 0; i < s->lacks.count; i++) {
        sc_text_add(&list, "%s%s, at %s", i ? "; " : "", s->lacks.items[i].text, s->places[i]);
        if (s->lacks.items[i].uses > 1)
            sc_text_add(&list, " and %" PRId64 " more", s->lacks.items[i].uses - 1);
    }
    const char *chars = sc_text_chars(&list);
    bool is_long = list.length + (int64_t)strlen(onnx->path) > SC_MESSAGE_SIZE - 100;
    for (int64_t i = 0; is_long && i < s->lacks.count; i++)
        sc_notice(onnx->host, "unsupported: %s, at %s", s->lacks.items[i].text, s->places[i]);
    if (chars)
        sc_set_message(onnx->host, "%s: Scull does not support: %s. Export the model without %s",
                       onnx->path, chars, s->lacks.count > 1 ? "these" : "that");
    sc_text_clear(&list);
    return chars ? SCULL_ERR_UNSUPPORTED : SCULL_ERR_MEMORY;
}

scull_status sc_onnx_check_support(const scull_onnx *onnx, const bool *reached,
                                   sc_node *const *given) {
    survey s = {.lacks.region.host = onnx->host};
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        const sc_onnx_node *node = onnx->nodes.items[n];
        bool is_used = false;
        for (int64_t i = 0; i < node->output_count; i++) {
            const sc_onnx_value *out = node->out[i];
            is_used |= out && out->producer == node && reached[out->id] && !given[out->id];
        }
        if (is_used && !node->follows_mode) check_node(&s, node);
    }
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *value = onnx->values.items[i];
        char place[256];
        if (!reached[i] || given[i] || !value->unsupported) continue;
        snprintf(place, sizeof place, "'%.200s'", sc_printable_of(value->name).chars);
        note(&s, place, "%s", value->unsupported);
    }
    scull_status status = s.status ? s.status : s.lacks.count ? report(onnx, &s) : SCULL_OK;
    sc_free(onnx->host, s.places);
    sc_names_free(&s.lacks);
    return status;
}

scull_status sc_onnx_check_outputs(const scull_onnx *onnx) {
    sc_region scratch = {.host = onnx->host};
    size_t count = (size_t)onnx->values.count;
    bool *reached = sc_region_alloc(&scratch, count, sizeof *reached);
    sc_node **given = sc_region_alloc(&scratch, count, sizeof(sc_node *));
    const sc_onnx_value **stack = sc_region_alloc(&scratch, count, sizeof(sc_onnx_value *));
    scull_status status = reached && given && stack ? SCULL_OK : SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < onnx->outputs.count && !status; i++)
        sc_onnx_reach(onnx->outputs.items[i], NULL, reached, stack);
    if (!status) status = sc_onnx_check_support(onnx, reached, given);
    sc_region_free(&scratch);
    return status;
}
