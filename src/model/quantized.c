/* quantized.c: moves weights into and out of blocks, a part at a time. */
#include "model/model.h"

enum { PART_VALUES = 1 << 20 };

typedef struct parts {
    float *values;   /* [PART_VALUES] */
    uint8_t *blocks; /* as many, in any type */
} parts;

static scull_status allocate_parts(const scull_host *host, int64_t count, parts *p) {
    size_t most = (size_t)sc_min(count, PART_VALUES);
    p->values = sc_alloc_raw(host, most, sizeof(float) + 2);
    p->blocks = p->values ? (uint8_t *)(p->values + most) : NULL;
    return p->values ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status upload_bytes(scull_model *model, int32_t slot, int64_t offset,
                                 const void *bytes, int64_t size) {
    scull_operand part = sc_dense(SCULL_U8, 1, &size);
    scull_memory memory = model->memory[slot];
    memory.offset += offset;
    return sc_upload(model->context, &part, memory, &part, bytes);
}

/* held: how the slot holds it. */
static scull_status upload_part(scull_model *model, int32_t slot, sc_quantized_type held,
                                const sc_declaration *from, int64_t first, parts p) {
    int64_t count = sc_min(PART_VALUES, sc_elements(&from->variable->type) - first);
    scull_operand wide = sc_dense(SCULL_F32, 1, &count);
    const char *data = from->data;
    const void *blocks = data + sc_quantized_bytes(from->quantization, first);
    if (!from->quantization) {
        scull_operand given = sc_dense(from->variable->type.dtype, 1, &count);
        sc_copy_elements(&wide, p.values, &given, data + first * sc_dtype_bytes(given.dtype));
        SC_TRY(sc_quantize(model->host, model->context->threads, held, p.values, count, p.blocks));
        blocks = p.blocks;
    }
    if (held)
        return upload_bytes(model, slot, sc_quantized_bytes(held, first), blocks,
                            sc_quantized_bytes(held, count));
    scull_operand ours = sc_dense(model->tensors[slot].type.dtype, 1, &count);
    scull_memory memory = model->memory[slot];
    memory.offset += first * sc_dtype_bytes(ours.dtype);
    sc_dequantize(from->quantization, blocks, count, p.values);
    return sc_upload(model->context, &ours, memory, &wide, p.values);
}

sc_quantized_type sc_quantization_at(const scull_model *model, int32_t slot) {
    if (sc_slot_kind_at(model, slot) != SC_VALUE) return SC_NOT_QUANTIZED;
    const sc_declaration *d = &model->spec.declarations[sc_index_at(model, slot)];
    return sc_is_quantized(d) ? d->quantization : SC_NOT_QUANTIZED;
}

scull_status sc_upload_quantized(scull_model *model, int32_t slot, const sc_declaration *from) {
    sc_quantized_type held = sc_quantization_at(model, slot);
    int64_t count = sc_elements(&from->variable->type);
    if (held && from->quantization && model->target.device->host_memory) {
        model->memory[slot] = (scull_memory){(void *)from->data, 0};
        model->has_new_weights = true;
        return SCULL_OK;
    }
    parts p;
    SC_TRY(sc_allocate_slot(model, slot));
    scull_status status = allocate_parts(model->host, count, &p);
    for (int64_t first = 0; !status && first < count; first += PART_VALUES) {
        status = upload_part(model, slot, held, from, first, p);
        sc_blob_evict(from->file);
    }
    sc_free(model->host, p.values);
    return status;
}

scull_status sc_read_quantized(scull_model *model, int32_t slot, int64_t first, int64_t count,
                               scull_dtype dtype, void *values) {
    sc_quantized_type type = sc_quantization_at(model, slot);
    parts p;
    SC_TRY(sc_initialize(model, &slot, 1));
    scull_status status = allocate_parts(model->host, count, &p);
    for (int64_t done = 0; !status && done < count; done += PART_VALUES) {
        int64_t size = sc_min(PART_VALUES, count - done), bytes = sc_quantized_bytes(type, size);
        scull_operand blocks = sc_dense(SCULL_U8, 1, &bytes), wide = sc_dense(SCULL_F32, 1, &size);
        scull_operand theirs = sc_dense(dtype, 1, &size);
        scull_memory memory = model->memory[slot];
        memory.offset += sc_quantized_bytes(type, first + done);
        status = sc_download(model->context, &blocks, p.blocks, &blocks, memory);
        if (status) break;
        sc_dequantize(type, p.blocks, size, p.values);
        sc_copy_elements(&theirs, (char *)values + done * sc_dtype_bytes(dtype), &wide, p.values);
    }
    sc_free(model->host, p.values);
    return status;
}
