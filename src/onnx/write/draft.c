/* draft.c: names, nodes and constants for a file that is being put together. */
#include "onnx/write/draft.h"

#include "formats/quote.h"

#include <stdio.h>

sc_onnx_draft sc_onnx_draft_empty(const scull_host *host, scull_model *model) {
    return (sc_onnx_draft){.region.host = host,
                           .model = model,
                           .names.region.host = host,
                           .node_names.region.host = host};
}

void sc_onnx_draft_free(sc_onnx_draft *d) {
    sc_free(d->region.host, d->nodes.items);
    sc_free(d->region.host, d->tensors.items);
    sc_free(d->region.host, d->packed_tensors.items);
    sc_names_free(&d->names);
    sc_names_free(&d->node_names);
    sc_region_free(&d->region);
}

const char *sc_onnx_draft_refuse(sc_onnx_draft *d, scull_status status, const char *format, ...) {
    char fault[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(fault, sizeof fault, format, args);
    va_end(args);
    if (!d->status) d->status = sc_fail(d->region.host, status, "export: %s", fault);
    return "";
}

void *sc_onnx_draft_alloc(sc_onnx_draft *d, int64_t count, size_t size) {
    void *memory = d->status ? NULL : sc_region_alloc(&d->region, (size_t)count, size);
    if (!memory && !d->status) d->status = SCULL_ERR_MEMORY;
    return memory;
}

static void *copy_of(sc_onnx_draft *d, const void *items, int64_t count, size_t size) {
    void *copy = sc_onnx_draft_alloc(d, count, size);
    return copy && count ? memcpy(copy, items, (size_t)count * size) : copy;
}

void *sc_onnx_draft_message(sc_onnx_draft *d, const ProtobufCMessageDescriptor *type) {
    void *message = sc_onnx_draft_alloc(d, 1, type->sizeof_message);
    if (message) protobuf_c_message_init(type, message);
    return message;
}

void sc_onnx_draft_reserve(sc_onnx_draft *d, void *items, size_t count) {
    void **old, **all = sc_onnx_draft_alloc(d, 2 * (int64_t)count + 1, sizeof *all);
    if (!all) return;
    memcpy(&old, items, sizeof old);
    if (count) memcpy(all, old, count * sizeof *all);
    memcpy(items, &all, sizeof all);
}

void sc_onnx_draft_extend(sc_onnx_draft *d, void *items, size_t *count, void *item) {
    void **all;
    if (!(*count & (*count - 1))) sc_onnx_draft_reserve(d, items, *count);
    memcpy(&all, items, sizeof all);
    if (!d->status) all[(*count)++] = item;
}

const char *sc_onnx_draft_name(sc_onnx_draft *d, const char *prefix, const char *name) {
    int64_t index, count = d->names.count;
    for (int64_t tries = 0; !d->status; tries++) {
        const char *text =
            tries ? sc_region_format(&d->region, "%s%s_%" PRId64, prefix, name, count + tries)
                  : sc_region_format(&d->region, "%s%s", prefix, name);
        d->status = text ? sc_names_add(&d->names, text, &index) : SCULL_ERR_MEMORY;
        if (!d->status && index == count) return text;
    }
    return "";
}

void sc_onnx_draft_drop_metadata(sc_onnx_draft *d, const char *key) {
    Pb__Model *file = d->file;
    size_t kept = 0;
    for (size_t i = 0; i < file->n_metadata_props; i++)
        if (strcmp(file->metadata_props[i]->key, key) != 0)
            file->metadata_props[kept++] = file->metadata_props[i];
    file->n_metadata_props = kept;
}

void sc_onnx_draft_set_metadata(sc_onnx_draft *d, const char *key, const char *text) {
    Pb__Pair *pair = sc_onnx_draft_message(d, &pb__pair__descriptor);
    if (!pair) return;
    pair->key = (char *)key, pair->value = (char *)text;
    sc_onnx_draft_drop_metadata(d, key);
    sc_onnx_draft_extend(d, &d->file->metadata_props, &d->file->n_metadata_props, pair);
}

void sc_onnx_draft_add_metadata(sc_onnx_draft *d, const char *const *pairs) {
    for (; pairs && !d->status && pairs[0]; pairs += 2) {
        if (!pairs[1] || !sc_is_utf8(pairs[0]) || !sc_is_utf8(pairs[1]))
            sc_onnx_draft_refuse(d, SCULL_ERR_USAGE, "the metadata '%s' needs a value, in UTF-8",
                                 sc_printable_of(pairs[0]).chars);
        sc_onnx_draft_set_metadata(d, pairs[0], pairs[1]);
    }
}

void sc_onnx_draft_import_opset(sc_onnx_draft *d, const char *domain, int64_t version) {
    for (size_t i = 0; !d->status && i < d->file->n_opset_import; i++)
        if (!strcmp(sc_onnx_plain_domain(d->file->opset_import[i]->domain), domain)) return;
    Pb__Opset *opset = sc_onnx_draft_message(d, &pb__opset__descriptor);
    if (!opset) return;
    opset->domain = (char *)domain, opset->has_version = true, opset->version = version;
    sc_onnx_draft_extend(d, &d->file->opset_import, &d->file->n_opset_import, opset);
}

/* ---- Nodes ---- */

Pb__Node *sc_onnx_draft_node(sc_onnx_draft *d, const char *op, int64_t inputs, int64_t outputs) {
    Pb__Node *node = sc_onnx_draft_message(d, &pb__node__descriptor);
    char **names = sc_onnx_draft_alloc(d, inputs + outputs, sizeof *names);
    SC_DRAFT_APPEND(d, d->nodes, node);
    if (d->status) return NULL;
    node->op_type = (char *)op;
    node->input = names, node->n_input = (size_t)inputs;
    node->output = names + inputs, node->n_output = (size_t)outputs;
    return node;
}

const char *sc_onnx_draft_compute(sc_onnx_draft *d, const char *result, const char *op,
                                  const char *const *inputs) {
    int64_t count = 0;
    while (inputs[count]) count++;
    if (!result) result = sc_onnx_draft_name(d, "/", op);
    Pb__Node *node = sc_onnx_draft_node(d, op, count, 1);
    if (!node) return "";
    memcpy(node->input, inputs, (size_t)count * sizeof *inputs);
    return node->output[0] = (char *)result;
}

void sc_onnx_draft_copy(sc_onnx_draft *d, const char *result, const char *x) {
    if (strcmp(result, x) != 0)
        sc_onnx_draft_compute(d, result, "Identity", (const char *[]){x, NULL});
}

Pb__Attribute *sc_onnx_draft_attribute(sc_onnx_draft *d, const char *name, int32_t type) {
    Pb__Attribute *a = sc_onnx_draft_message(d, &pb__attribute__descriptor);
    if (!a) return NULL;
    Pb__Node *node = d->nodes.items[d->nodes.count - 1];
    a->name = (char *)name, a->has_type = true, a->type = type;
    sc_onnx_draft_extend(d, &node->attribute, &node->n_attribute, a);
    return a;
}

void sc_onnx_draft_int(sc_onnx_draft *d, const char *name, int64_t value) {
    Pb__Attribute *a = sc_onnx_draft_attribute(d, name, SC_ONNX_INT);
    if (a) a->has_i = true, a->i = value;
}

void sc_onnx_draft_ints(sc_onnx_draft *d, const char *name, int64_t count, const int64_t *values) {
    Pb__Attribute *a = sc_onnx_draft_attribute(d, name, SC_ONNX_INTS);
    if (a) a->n_ints = (size_t)count, a->ints = copy_of(d, values, count, sizeof *values);
}

void sc_onnx_draft_text(sc_onnx_draft *d, const char *name, const char *text) {
    Pb__Attribute *a = sc_onnx_draft_attribute(d, name, SC_ONNX_STRING);
    if (a) a->s = (char *)text;
}

void sc_onnx_draft_real(sc_onnx_draft *d, const char *name, double value) {
    Pb__Attribute *a = sc_onnx_draft_attribute(d, name, SC_ONNX_FLOAT);
    if (a) a->has_f = true, a->f = (float)value;
}

/* ---- Constants ---- */

const char *sc_onnx_draft_constant(sc_onnx_draft *d, scull_operand type, scull_operand stored_type,
                                   const void *data) {
    sc_onnx_draft_tensor tensor = {sc_onnx_draft_name(d, "/", "constant"), NULL, data, type,
                                   stored_type};
    SC_DRAFT_APPEND(d, d->tensors, tensor);
    return tensor.name;
}

const char *sc_onnx_draft_number(sc_onnx_draft *d, scull_dtype dtype, double value) {
    void *element = sc_onnx_draft_alloc(d, 1, sizeof(double));
    if (element) sc_store_real(dtype, element, value);
    return sc_onnx_draft_constant(d, sc_dense(dtype, 0, NULL), sc_dense(dtype, 0, NULL), element);
}

const char *sc_onnx_draft_vector(sc_onnx_draft *d, int64_t count, const int64_t *values) {
    scull_operand type = sc_dense(SCULL_I64, 1, &count);
    return sc_onnx_draft_constant(d, type, type, copy_of(d, values, count, sizeof *values));
}
