/* file.c: a draft as bytes. Tensors go out one at a time, so the file is never whole in memory. */
#include "onnx/write/draft.h"

enum { LEAST_EXTERNAL = 1024, ALIGNMENT = 4096, LARGEST_FILE = INT32_MAX }; /* bytes */

typedef struct writing {
    sc_onnx_draft *d;
    sc_writer file, beside; /* the second is for external data */
    const char *location;   /* of that, or NULL */
    bool is_counting;       /* nothing is written yet */
    int64_t size, external_size;
} writing;

static void put(writing *w, const void *bytes, int64_t size) {
    if (!w->is_counting) sc_writer_put(&w->file, bytes, size);
    w->size += size;
}

/* What comes before a field of that many bytes. */
static ProtobufCBinaryData header_of(uint8_t buffer[16], uint8_t field, uint64_t size) {
    ProtobufCBinaryData header = {1, buffer};
    buffer[0] = (uint8_t)(field << 3 | 2);
    for (; size > 0x7f; size >>= 7) buffer[header.len++] = (uint8_t)(size | 0x80);
    buffer[header.len++] = (uint8_t)size;
    return header;
}

static void put_header(writing *w, uint8_t field, int64_t size) {
    uint8_t buffer[16];
    put(w, buffer, (int64_t)header_of(buffer, field, (uint64_t)size).len);
}

static scull_status put_message(writing *w, const ProtobufCMessage *message) {
    const scull_host *host = w->d->region.host;
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *bytes = w->is_counting ? NULL : sc_alloc_raw(host, size + 1, 1);
    if (!bytes && !w->is_counting) return SCULL_ERR_MEMORY;
    if (bytes) protobuf_c_message_pack(message, bytes);
    put(w, bytes, (int64_t)size);
    sc_free(host, bytes);
    return SCULL_OK;
}

static scull_status put_elements(sc_onnx_draft *d, sc_writer *to,
                                 const sc_onnx_draft_tensor *tensor) {
    const scull_operand *t = &tensor->type;
    scull_tensor now = {.rank = t->rank, .dtype = t->dtype, .shape = t->shape};
    scull_status status = SCULL_OK;
    if (tensor->weight && scull_find(d->model, SCULL_WEIGHT, tensor->weight) >= 0) {
        now.data = sc_alloc_raw(d->region.host, (size_t)sc_bytes(t) + 1, 1);
        status = now.data ? scull_read_merged(d->model, tensor->weight, &now) : SCULL_ERR_MEMORY;
    }
    for (int64_t done = 0; done < sc_bytes(&tensor->stored_type) && !status; done += sc_bytes(t))
        sc_writer_put(to, now.data ? now.data : tensor->data, sc_bytes(t));
    sc_free(d->region.host, now.data);
    return status;
}

static scull_status put_tensor(writing *w, const sc_onnx_draft_tensor *tensor) {
    static const char zeros[ALIGNMENT];
    scull_operand type = tensor->stored_type;
    int64_t size = sc_bytes(&type), offset = sc_round_up(w->external_size, ALIGNMENT);
    Pb__Tensor t = PB__TENSOR__INIT;
    Pb__Pair pairs[3] = {PB__PAIR__INIT, PB__PAIR__INIT, PB__PAIR__INIT};
    Pb__Pair *list[3] = {pairs, pairs + 1, pairs + 2};
    sc_region *region = &w->d->region;
    t.name = (char *)tensor->name, t.n_dims = (size_t)type.rank, t.dims = type.shape;
    t.has_data_type = true, t.data_type = sc_onnx_code(type.dtype);
    bool is_beside = w->location && size >= LEAST_EXTERNAL;
    if (is_beside) {
        pairs[0].key = (char *)"location", pairs[0].value = (char *)w->location;
        pairs[1].key = (char *)"offset",
        pairs[1].value = sc_region_format(region, "%" PRId64, offset);
        pairs[2].key = (char *)"length",
        pairs[2].value = sc_region_format(region, "%" PRId64, size);
        if (!pairs[1].value || !pairs[2].value) return SCULL_ERR_MEMORY;
        t.n_external_data = 3, t.external_data = list;
        t.has_data_location = true, t.data_location = 1;
        if (!w->is_counting) sc_writer_put(&w->beside, zeros, offset - w->external_size);
        w->external_size = offset + size;
    }
    uint8_t buffer[16];
    int64_t raw =
        is_beside ? 0 : (int64_t)header_of(buffer, SC_RAW_DATA_FIELD, (uint64_t)size).len + size;
    put_header(w, SC_INITIALIZER_FIELD, (int64_t)protobuf_c_message_get_packed_size(&t.base) + raw);
    SC_TRY(put_message(w, &t.base));
    if (!is_beside) put_header(w, SC_RAW_DATA_FIELD, size), w->size += size;
    return w->is_counting ? SCULL_OK
                          : put_elements(w->d, is_beside ? &w->beside : &w->file, tensor);
}

static scull_status put_graph(writing *w) {
    const sc_onnx_draft *d = w->d;
    w->size = w->external_size = 0;
    SC_TRY(put_message(w, &d->graph->base));
    for (int64_t i = 0; i < d->packed_tensors.count; i++) {
        ProtobufCBinaryData bytes = d->packed_tensors.items[i];
        put_header(w, SC_INITIALIZER_FIELD, (int64_t)bytes.len);
        put(w, bytes.data, (int64_t)bytes.len);
    }
    for (int64_t i = 0; i < d->tensors.count; i++) SC_TRY(put_tensor(w, &d->tensors.items[i]));
    return SCULL_OK;
}

static scull_status put_file(writing *w, const char *path) {
    sc_onnx_draft *d = w->d;
    d->graph->node = d->nodes.items, d->graph->n_node = (size_t)d->nodes.count;
    int64_t rest = (int64_t)protobuf_c_message_get_packed_size(&d->file->base) + ALIGNMENT;
    SC_TRY(put_graph(w));
    if (w->size > LARGEST_FILE - rest) {
        const char *data_path = sc_region_format(&d->region, "%s.data", path);
        if (!data_path) return SCULL_ERR_MEMORY;
        w->location = sc_path_name(data_path);
        SC_TRY(put_graph(w));
        sc_writer_replace(&w->beside, d->region.host, data_path);
    }
    int64_t graph_size = w->size;
    w->is_counting = false;
    sc_writer_replace(&w->file, d->region.host, path);
    SC_TRY(put_message(w, &d->file->base));
    put_header(w, SC_GRAPH_FIELD, graph_size);
    SC_TRY(put_graph(w));
    SC_TRY(sc_writer_flush(&w->file)); /* so that a full disk replaces neither file */
    if (w->location) SC_TRY(sc_writer_commit(&w->beside, NULL));
    return sc_writer_commit(&w->file, NULL);
}

scull_status sc_onnx_draft_write(sc_onnx_draft *d, const char *path) {
    writing w = {d, .is_counting = true};
    scull_status status = d->status ? d->status : put_file(&w, path);
    sc_writer_close(&w.file);
    sc_writer_close(&w.beside);
    return status;
}
