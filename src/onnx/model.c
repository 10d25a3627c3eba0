/* model.c: a model's life, its names, and walks over its nodes. */
#include "base/float_mode.h"
#include "base/os.h"
#include "formats/quote.h"
#include "onnx/translate.h"
#include "onnx/wire.h"

#include <stdio.h>

/* By ONNX's numbers for them. */
static const struct {
    const char *name;
    scull_dtype dtype;
} types[] = {
    {"an undefined type", 0},      {"the type float", SCULL_F32},    {"the type uint8", SCULL_U8},
    {"the type int8", 0},          {"the type uint16", 0},           {"the type int16", 0},
    {"the type int32", SCULL_I32}, {"the type int64", SCULL_I64},    {"the type string", 0},
    {"the type bool", SCULL_BOOL}, {"the type float16", SCULL_F16},  {"the type double", SCULL_F64},
    {"the type uint32", 0},        {"the type uint64", 0},           {"the type complex64", 0},
    {"the type complex128", 0},    {"the type bfloat16", SCULL_BF16}};

scull_dtype sc_onnx_dtype(int64_t code) {
    return code >= 0 && code < SC_COUNT(types) ? types[code].dtype : SCULL_DTYPE_ANY;
}

int32_t sc_onnx_code(scull_dtype dtype) {
    int32_t code = SC_COUNT(types) - 1;
    while (code && types[code].dtype != dtype) code--;
    return code;
}

const char *sc_onnx_type_name(int64_t code) {
    if (code >= SC_COUNT(types)) return "a quantized type of 8 bits or fewer";
    return types[sc_max(code, 0)].name;
}

sc_onnx_value *sc_onnx_find(scull_onnx *onnx, const char *name) {
    int64_t index;
    return sc_names_find(&onnx->names, name, &index) || index < 0 ? NULL : onnx->named.items[index];
}

bool sc_onnx_matches(const char *pattern, const sc_onnx_value *value) {
    return sc_glob_matches(pattern, value->name) ||
           (value->module_name && sc_glob_matches(pattern, value->module_name));
}

scull_status sc_onnx_add_alias(scull_onnx *onnx, const char *name, sc_onnx_value *value) {
    int64_t index;
    if (!sc_is_utf8(name))
        return sc_onnx_malformed(onnx, "the name '%s' is not UTF-8", sc_printable_of(name).chars);
    SC_TRY(sc_names_add(&onnx->names, name, &index));
    if (index < onnx->named.count)
        return sc_onnx_malformed(onnx, "'%s' is defined twice", sc_printable_of(name).chars);
    return SC_ONNX_APPEND(onnx, onnx->named, value) ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_onnx_add_value(scull_onnx *onnx, const char *name, sc_onnx_value **value) {
    *value = sc_region_alloc(&onnx->store.region, 1, sizeof **value);
    if (!*value) return SCULL_ERR_MEMORY;
    **value = (sc_onnx_value){.name = name ? name : "", .id = onnx->values.count, .type.rank = -1};
    if (!SC_ONNX_APPEND(onnx, onnx->values, *value)) return SCULL_ERR_MEMORY;
    return name ? sc_onnx_add_alias(onnx, name, *value) : SCULL_OK;
}

scull_status sc_onnx_add_node(scull_onnx *onnx, const char *op, int64_t input_count,
                              int64_t output_count, sc_onnx_node **node) {
    sc_region *region = &onnx->store.region;
    sc_onnx_value **operands =
        sc_region_alloc(region, (size_t)(input_count + output_count), sizeof(sc_onnx_value *));
    *node = sc_region_alloc(region, 1, sizeof **node);
    if (!*node || !operands) return SCULL_ERR_MEMORY;
    **node = (sc_onnx_node){"",
                            op,
                            "",
                            SC_NEWEST_OPSET,
                            input_count,
                            output_count,
                            .in = operands,
                            .out = operands + input_count};
    return SC_ONNX_APPEND(onnx, onnx->nodes, *node) ? SCULL_OK : SCULL_ERR_MEMORY;
}

bool sc_onnx_is(const sc_onnx_node *node, const char *ops) {
    return node && sc_index_in(ops, node->op) >= 0;
}

sc_onnx_value *sc_onnx_input_of(const sc_onnx_node *node, int64_t input) {
    return node && input < node->input_count ? node->in[input] : NULL;
}

const sc_onnx_attribute *sc_onnx_attribute_of(const sc_onnx_node *node, const char *name) {
    for (int64_t i = 0; i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i].name, name)) return &node->attributes[i];
    return NULL;
}

int64_t sc_onnx_first_int(const sc_onnx_node *node, const char *attribute, int64_t otherwise) {
    const sc_onnx_attribute *a = sc_onnx_attribute_of(node, attribute);
    return a && a->ints && a->count ? a->ints[0] : otherwise;
}

const char *sc_onnx_node_metadata(const sc_onnx_node *node, const char *key) {
    for (size_t i = 0; node && node->source && i < node->source->n_metadata_props; i++)
        if (!strcmp(node->source->metadata_props[i]->key, key))
            return node->source->metadata_props[i]->value;
    return NULL;
}

bool sc_onnx_reads(const sc_onnx_node *node, int64_t input) {
    return node->in[input] &&
           !sc_onnx_is(node, input ? "CastLike" : "Shape|Size|RandomNormalLike|RandomUniformLike");
}

static const sc_onnx_value *first_result(const sc_onnx_node *node) {
    for (int64_t i = 0; i < node->output_count; i++)
        if (node->out[i]) return node->out[i];
    return NULL;
}

sc_value_text sc_onnx_describe(const sc_onnx_node *node) {
    sc_value_text text;
    const sc_onnx_value *result = *node->name ? NULL : first_result(node);
    snprintf(text.chars, sizeof text.chars, "%.80s %s'%.200s'", sc_printable_of(node->op).chars,
             result ? "giving " : "", sc_printable_of(result ? result->name : node->name).chars);
    return text;
}

void sc_onnx_reach(const sc_onnx_value *value, sc_node *const *given, bool *reached,
                   const sc_onnx_value **stack) {
    int64_t depth = 0;
    if (!reached[value->id]) stack[depth++] = value;
    reached[value->id] = true;
    while (depth) {
        value = stack[--depth];
        const sc_onnx_node *node = given && given[value->id] ? NULL : value->producer;
        for (int64_t i = 0; node && i < node->input_count; i++) {
            if (!node->in[i] || reached[node->in[i]->id]) continue;
            reached[node->in[i]->id] = true;
            stack[depth++] = node->in[i];
        }
    }
}

/* A node goes by the id of its first result. */
typedef struct visit {
    enum { UNSEEN, OPEN, PLACED } state;
    int64_t next_input;
    sc_onnx_node *reader; /* that waits for it */
} visit;

static scull_status place(scull_onnx *onnx, sc_onnx_node *node, visit *visits) {
    while (node) {
        visit *at = &visits[first_result(node)->id];
        if (at->state == PLACED) break;
        at->state = OPEN;
        if (at->next_input == node->input_count) {
            at->state = PLACED;
            if (!SC_ONNX_APPEND(onnx, onnx->nodes, node)) return SCULL_ERR_MEMORY;
            node = at->reader;
            continue;
        }
        const sc_onnx_value *input = node->in[at->next_input++];
        visit *next = input && input->producer ? &visits[first_result(input->producer)->id] : NULL;
        if (next && next->state == OPEN)
            return sc_onnx_malformed(onnx, "its graph is cyclic: '%s' is computed from itself",
                                     sc_printable_of(input->name).chars);
        if (next && next->state == UNSEEN) next->reader = node, node = input->producer;
    }
    return SCULL_OK;
}

scull_status sc_onnx_sort(scull_onnx *onnx) {
    visit *visits = sc_alloc(onnx->host, (size_t)onnx->values.count + 1, sizeof *visits);
    if (!visits) return SCULL_ERR_MEMORY;
    sc_onnx_node **nodes = onnx->nodes.items;
    int64_t count = onnx->nodes.count;
    memset(&onnx->nodes, 0, sizeof onnx->nodes);
    scull_status status = SCULL_OK;
    for (int64_t i = 0; i < count && !status; i++)
        if (first_result(nodes[i])) status = place(onnx, nodes[i], visits);
    sc_free(onnx->host, nodes);
    sc_free(onnx->host, visits);
    return status;
}

/* Gives each batch norm the two outputs that its running statistics take after a step. */
static scull_status add_moved_statistics(scull_onnx *onnx) {
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        sc_onnx_node *node = onnx->nodes.items[n];
        if (!sc_onnx_is(node, "BatchNormalization")) continue;
        int64_t count = sc_max(node->output_count, 3);
        sc_onnx_value **out =
            sc_region_alloc(&onnx->store.region, (size_t)count, sizeof(sc_onnx_value *));
        if (!out) return SCULL_ERR_MEMORY;
        node->out = memcpy(out, node->out, (size_t)node->output_count * sizeof(sc_onnx_value *));
        node->output_count = count;
        for (int i = 1; i < 3; i++) {
            if (!out[i]) SC_TRY(sc_onnx_add_value(onnx, NULL, &out[i]));
            out[i]->producer = node;
        }
    }
    return SCULL_OK;
}

/* From the path, or if that is NULL, from a copy of the bytes. */
static scull_status fill(scull_context *context, scull_onnx *onnx, const char *path, sc_blob bytes,
                         const scull_onnx_options *given) {
    scull_onnx_options options;
    sc_region *region = &onnx->store.region;
    SC_TRY(sc_read_sized(onnx->host, "scull_onnx_options", &options, sizeof options, given));
    onnx->has_folder = path != NULL;
    onnx->path = sc_region_format(region, "%s", path ? path : "the ONNX model");
    if (!onnx->path) return SCULL_ERR_MEMORY;
    if (path)
        SC_TRY(sc_arrays_map(&onnx->store, path, &bytes));
    else if (!(bytes.data = sc_region_copy(region, bytes.data, (size_t)bytes.size, 1)))
        return SCULL_ERR_MEMORY;
    onnx->bytes = bytes;
    SC_TRY(sc_onnx_read(onnx));
    if (options.as_it_stands) return SCULL_OK;
    SC_TRY(sc_onnx_revise(context, onnx, &options));
    for (int64_t i = 0; i < onnx->store.blob_count; i++) sc_blob_evict(onnx->store.blobs[i]);
    return add_moved_statistics(onnx);
}

static scull_status open_model(scull_context *context, const char *path, sc_blob bytes,
                               const scull_onnx_options *options, scull_onnx **opened) {
    SC_USE_OUR_FLOAT_MODE();
    if (opened) *opened = NULL;
    if (!context) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of(context);
    if (!opened || (!path && !bytes.data))
        return sc_fail(host, SCULL_ERR_USAGE, "onnx_open: the path, the bytes or `onnx` is NULL");
    scull_onnx *onnx = sc_alloc(host, 1, sizeof *onnx);
    if (!onnx) return SCULL_ERR_MEMORY;
    *onnx = (scull_onnx){host, 1, .store.region.host = host, .names.region.host = host};
    scull_status status = fill(context, onnx, path, bytes, options);
    if (status)
        scull_onnx_free(onnx);
    else
        *opened = onnx;
    return status;
}

scull_status scull_onnx_open(scull_context *context, const char *path,
                             const scull_onnx_options *options, scull_onnx **onnx) {
    return open_model(context, path, (sc_blob){0}, options, onnx);
}

scull_status scull_onnx_open_bytes(scull_context *context, const void *bytes, size_t size,
                                   const scull_onnx_options *options, scull_onnx **onnx) {
    return open_model(context, NULL, (sc_blob){bytes, (int64_t)size, false}, options, onnx);
}

void scull_onnx_free(scull_onnx *onnx) {
    if (!onnx || --onnx->owners) return;
    void *lists[] = {onnx->external_files.items, onnx->named.items,    onnx->values.items,
                     onnx->nodes.items,          onnx->inputs.items,   onnx->outputs.items,
                     onnx->notes.items,          onnx->rewirings.items};
    for (int i = 0; i < SC_COUNT(lists); i++) sc_free(onnx->host, lists[i]);
    sc_names_free(&onnx->names);
    sc_arrays_free(&onnx->store);
    sc_free(onnx->host, onnx);
}

const char *scull_onnx_name(const scull_onnx *onnx, scull_role role, int64_t index) {
    if (!onnx || index < 0) return NULL;
    if (role == SCULL_INPUT && index < onnx->inputs.count) return onnx->inputs.items[index]->name;
    if (role == SCULL_OUTPUT && index < onnx->outputs.count)
        return onnx->outputs.items[index]->name;
    return NULL;
}
