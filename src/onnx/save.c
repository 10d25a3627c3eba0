/* save.c: an imported model's own file again, with a model's weights in it. All that Scull does not
 * read passes through as it was. */
#include "formats/quote.h"
#include "onnx/wire.h"

enum { LEAST_EXTERNAL = 1024, ALIGNMENT = 4096, LARGEST_FILE = INT32_MAX }; /* bytes */

typedef struct saving {
    scull_onnx *onnx;
    scull_model *model;
    sc_writer file, beside; /* the second is for external data */
    const char *location;   /* of that, or NULL */
    bool is_counting;       /* nothing is written yet */
    int64_t size, external_size;
} saving;

static void *allocate(saving *s, size_t count, size_t size) {
    return sc_region_alloc(&s->onnx->store.region, count, size);
}

static bool is_external(const scull_onnx *onnx, const sc_onnx_value *value) {
    for (int64_t i = 0; i < onnx->external_files.count; i++) {
        sc_blob file = onnx->external_files.items[i].bytes;
        if ((uintptr_t)value->data - (uintptr_t)file.data < (uintptr_t)file.size) return true;
    }
    return false;
}

static bool is_tied(const sc_onnx_value *value) { return value->original && value->producer; }

/* Whether what defines it in the file gives way to a new tensor, or to a tie. */
static bool is_replaced(const scull_onnx *onnx, const sc_onnx_value *value) {
    return value &&
           (value->kind >= SC_ONNX_PARAMETER || value->original || is_external(onnx, value));
}

/* ---- Bytes ---- */

static void put(saving *s, const void *bytes, int64_t size) {
    if (!s->is_counting) sc_writer_put(&s->file, bytes, size);
    s->size += size;
}

/* What comes before a field of that many bytes. */
static ProtobufCBinaryData header_of(uint8_t room[16], uint8_t field, uint64_t size) {
    ProtobufCBinaryData header = {1, room};
    room[0] = (uint8_t)(field << 3 | 2);
    for (; size > 0x7f; size >>= 7) room[header.len++] = (uint8_t)(size | 0x80);
    room[header.len++] = (uint8_t)size;
    return header;
}

static void put_header(saving *s, uint8_t field, int64_t size) {
    uint8_t room[16];
    put(s, room, (int64_t)header_of(room, field, (uint64_t)size).len);
}

static scull_status put_message(saving *s, const ProtobufCMessage *message) {
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *bytes = s->is_counting ? NULL : sc_alloc_raw(s->onnx->host, size + 1, 1);
    if (!bytes && !s->is_counting) return SCULL_ERR_MEMORY;
    if (bytes) protobuf_c_message_pack(message, bytes);
    put(s, bytes, (int64_t)size);
    sc_free(s->onnx->host, bytes);
    return SCULL_OK;
}

/* ---- Tensors ---- */

static scull_status put_elements(saving *s, sc_writer *to, const sc_onnx_value *value,
                                 int64_t total) {
    const scull_operand *t = &value->type;
    scull_tensor now = {.rank = t->rank, .dtype = t->dtype, .shape = t->shape};
    scull_status status = SCULL_OK;
    if (value->kind >= SC_ONNX_PARAMETER && scull_find(s->model, SCULL_WEIGHT, value->name) >= 0) {
        now.data = sc_alloc_raw(s->onnx->host, (size_t)sc_bytes(t), 1);
        status = now.data ? scull_read_merged(s->model, value->name, &now) : SCULL_ERR_MEMORY;
    }
    for (int64_t done = 0; done < total && !status; done += sc_bytes(t))
        sc_writer_put(to, now.data ? now.data : value->data, sc_bytes(t));
    sc_free(s->onnx->host, now.data);
    return status;
}

static scull_status put_tensor(saving *s, const sc_onnx_value *value) {
    static const char zeros[ALIGNMENT];
    scull_operand type = value->stored_type.rank ? value->stored_type : value->type;
    int64_t size = sc_bytes(&type), offset = sc_round_up(s->external_size, ALIGNMENT);
    Pb__Tensor t = PB__TENSOR__INIT;
    Pb__Pair pairs[3] = {PB__PAIR__INIT, PB__PAIR__INIT, PB__PAIR__INIT};
    Pb__Pair *list[3] = {pairs, pairs + 1, pairs + 2};
    sc_region *region = &s->onnx->store.region;
    t.name = (char *)value->name, t.n_dims = (size_t)type.rank, t.dims = type.shape;
    for (t.has_data_type = true; sc_onnx_dtype(t.data_type) != type.dtype;) t.data_type++;
    bool is_beside = s->location && size >= LEAST_EXTERNAL;
    if (is_beside) {
        pairs[0].key = (char *)"location", pairs[0].value = (char *)s->location;
        pairs[1].key = (char *)"offset",
        pairs[1].value = sc_region_format(region, "%" PRId64, offset);
        pairs[2].key = (char *)"length",
        pairs[2].value = sc_region_format(region, "%" PRId64, size);
        if (!pairs[1].value || !pairs[2].value) return SCULL_ERR_MEMORY;
        t.n_external_data = 3, t.external_data = list;
        t.has_data_location = true, t.data_location = 1;
        if (!s->is_counting) sc_writer_put(&s->beside, zeros, offset - s->external_size);
        s->external_size = offset + size;
    }
    uint8_t room[16];
    int64_t raw =
        is_beside ? 0 : (int64_t)header_of(room, SC_RAW_DATA_FIELD, (uint64_t)size).len + size;
    put_header(s, SC_INITIALIZER_FIELD, (int64_t)protobuf_c_message_get_packed_size(&t.base) + raw);
    SC_TRY(put_message(s, &t.base));
    if (!is_beside) put_header(s, SC_RAW_DATA_FIELD, size), s->size += size;
    return s->is_counting ? SCULL_OK
                          : put_elements(s, is_beside ? &s->beside : &s->file, value, size);
}

static scull_status put_graph(saving *s, const Pb__Graph *graph, const sc_spans *initializers) {
    scull_onnx *onnx = s->onnx;
    s->size = s->external_size = 0;
    SC_TRY(put_message(s, &graph->base));
    for (int64_t i = 0; i < initializers->count; i++) {
        Pb__Tensor *t;
        ProtobufCBinaryData bytes = initializers->items[i];
        SC_TRY(sc_onnx_unpack(onnx, &pb__tensor__descriptor, bytes,
                              &(sc_spans){.field = SC_RAW_DATA_FIELD}, &t));
        if (is_replaced(onnx, sc_onnx_find(onnx, t->name))) continue;
        if (t->data_location)
            return sc_fail(onnx->host, SCULL_ERR_UNSUPPORTED,
                           "%s: cannot export its external tensor '%s'", onnx->path,
                           sc_printable_of(t->name).chars);
        put_header(s, SC_INITIALIZER_FIELD, (int64_t)bytes.len);
        put(s, bytes.data, (int64_t)bytes.len);
    }
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *value = onnx->values.items[i];
        if (!is_replaced(onnx, value) || is_tied(value)) continue;
        if (*value->name == '#')
            return sc_fail(
                onnx->host, SCULL_ERR_UNSUPPORTED,
                "%s: cannot export '%s', which is defined within a function or a branch; "
                "make it an initializer of the main graph",
                onnx->path, sc_printable_of(value->name).chars);
        SC_TRY(put_tensor(s, value));
    }
    return SCULL_OK;
}

/* ---- Nodes ---- */

/* Dropout and batch norm that were exported for training evaluate from now on. */
static void leave_training(scull_onnx *onnx, Pb__Node *node) {
    const sc_onnx_value *last =
        node->n_input ? sc_onnx_find(onnx, node->input[node->n_input - 1]) : NULL;
    if (!last) return;
    if (!strcmp(node->op_type, "Dropout") && node->n_input == 3 && last->kind == SC_ONNX_CONSTANT)
        node->n_input--;
    if (strcmp(node->op_type, "BatchNormalization") != 0 || last->kind < SC_ONNX_CONSTANT) return;
    for (size_t i = 1; i < node->n_output; i++)
        if (*node->output[i] && sc_onnx_find(onnx, node->output[i])->is_output) return;
    node->n_output = 1;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!strcmp(node->attribute[i]->name, "training_mode")) node->attribute[i]->i = 0;
}

static Pb__Node *tie_for(saving *s, const sc_onnx_value *copy) {
    Pb__Node *node = allocate(s, 1, sizeof *node);
    char **names = allocate(s, 2, sizeof *names);
    if (!node || !names) return NULL;
    pb__node__init(node);
    names[0] = (char *)copy->producer->in[0]->name, names[1] = (char *)copy->name;
    node->op_type = (char *)copy->producer->op;
    node->n_input = node->n_output = 1, node->input = names, node->output = names + 1;
    return node;
}

static scull_status revise_nodes(saving *s, Pb__Graph *graph) {
    scull_onnx *onnx = s->onnx;
    size_t count = 0, inputs = 0;
    Pb__Node **nodes = allocate(s, graph->n_node + (size_t)onnx->values.count, sizeof(Pb__Node *));
    if (!nodes) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < onnx->values.count; i++)
        if (is_tied(onnx->values.items[i]) && !(nodes[count++] = tie_for(s, onnx->values.items[i])))
            return SCULL_ERR_MEMORY;
    for (size_t n = 0; n < graph->n_node; n++) {
        Pb__Node *node = graph->node[n];
        if (node->n_output && is_replaced(onnx, sc_onnx_find(onnx, node->output[0]))) continue;
        nodes[count++] = node;
        for (int64_t i = 0; i < onnx->rewirings.count && node->n_output; i++) {
            const sc_onnx_rewiring *change = &onnx->rewirings.items[i];
            if (!strcmp(change->result, node->output[0]))
                node->input[change->input] = (char *)change->tensor->name;
        }
        if (node->n_output) leave_training(onnx, node);
    }
    graph->node = nodes, graph->n_node = count;
    for (size_t i = 0; i < graph->n_input; i++)
        if (!is_tied(sc_onnx_find(onnx, graph->input[i]->name)))
            graph->input[inputs++] = graph->input[i];
    graph->n_input = inputs;
    return SCULL_OK;
}

/* The model's own pairs, and this one in the place of any with its key. */
static scull_status set_metadata(saving *s, Pb__Model *model, const char *key, const char *text) {
    Pb__Pair *pair = allocate(s, 1, sizeof *pair);
    Pb__Pair **all = allocate(s, model->n_metadata_props + 1, sizeof(Pb__Pair *));
    size_t count = 0;
    if (!pair || !all) return SCULL_ERR_MEMORY;
    pb__pair__init(pair);
    pair->key = (char *)key, pair->value = (char *)text;
    for (size_t i = 0; i < model->n_metadata_props; i++)
        if (strcmp(model->metadata_props[i]->key, key) != 0)
            all[count++] = model->metadata_props[i];
    all[count++] = pair;
    model->metadata_props = all, model->n_metadata_props = count;
    return SCULL_OK;
}

static scull_status save(saving *s, const char *path, const char *classes) {
    scull_onnx *onnx = s->onnx;
    Pb__Model *model;
    Pb__Graph *graph;
    sc_spans graphs = {.field = SC_GRAPH_FIELD}, initializers = {.field = SC_INITIALIZER_FIELD};
    ProtobufCBinaryData bytes = {(size_t)onnx->bytes.size, (uint8_t *)onnx->bytes.data};
    SC_TRY(sc_onnx_unpack(onnx, &pb__model__descriptor, bytes, &graphs, &model));
    SC_TRY(sc_onnx_unpack(onnx, &pb__graph__descriptor, graphs.items[0], &initializers, &graph));
    SC_TRY(revise_nodes(s, graph));
    if (classes) SC_TRY(set_metadata(s, model, "scull.classes", classes));
    int64_t rest = (int64_t)protobuf_c_message_get_packed_size(&model->base) + ALIGNMENT;
    SC_TRY(put_graph(s, graph, &initializers));
    if (s->size > LARGEST_FILE - rest) {
        const char *data_path = sc_region_format(&onnx->store.region, "%s.data", path);
        if (!data_path) return SCULL_ERR_MEMORY;
        s->location = strrchr(data_path, '/') ? strrchr(data_path, '/') + 1 : data_path;
        SC_TRY(put_graph(s, graph, &initializers));
        sc_writer_replace(&s->beside, onnx->host, data_path);
    }
    int64_t graph_size = s->size;
    s->is_counting = false;
    sc_writer_replace(&s->file, onnx->host, path);
    SC_TRY(put_message(s, &model->base));
    put_header(s, SC_GRAPH_FIELD, graph_size);
    SC_TRY(put_graph(s, graph, &initializers));
    if (s->location) SC_TRY(sc_writer_commit(&s->beside, NULL));
    return sc_writer_commit(&s->file, NULL);
}

scull_status sc_onnx_save(scull_onnx *onnx, scull_model *model, const char *path,
                          const char *classes) {
    saving s = {onnx, model, .is_counting = true};
    scull_status status = save(&s, path, classes);
    sc_writer_close(&s.file);
    sc_writer_close(&s.beside);
    return status;
}

scull_status scull_onnx_save(scull_onnx *onnx, scull_model *model, const char *path) {
    if (!onnx) return SCULL_ERR_USAGE;
    if (!model || !path)
        return sc_fail(onnx->host, SCULL_ERR_USAGE, "onnx_save: the model or the path is NULL");
    return sc_onnx_save(onnx, model, path, NULL);
}
