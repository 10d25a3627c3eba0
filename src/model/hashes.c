#include "model/hashes.h"

#include "base/random.h"
#include "model/access.h"
#include "model/model.h"

#include <string.h>

static uint64_t mix_bytes(uint64_t hash, const char *bytes, int64_t size) {
    for (int64_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, (size_t)sc_min(size - at, sizeof word));
        hash = sc_hash_mix(hash, word);
    }
    return hash;
}

/* Unknown dims are numbered in the order that a graph meets them, so all count as one. */
static uint64_t mix_shape(uint64_t hash, const scull_operand *type) {
    for (int32_t i = 0; i < type->rank; i++)
        hash = sc_hash_mix(hash, (uint64_t)sc_max(type->shape[i], -1));
    return hash;
}

static const sc_declaration *declaration_of(const scull_model *model, const sc_node *n) {
    int64_t index = n->op->kind == SC_VARIABLE ? sc_slot_of(n) - SC_CONTROL_SLOTS : -1;
    return index >= 0 ? &model->spec.declarations[index] : NULL;
}

/* A node's hashes follow from its inputs', so the order of making nodes does not count. */
static void hash_node(const scull_model *model, const sc_node *n,
                      uint64_t (*all)[SC_GRAPH_HASHES]) {
    const sc_declaration *d = declaration_of(model, n);
    uint64_t *own = all[n->id];
    own[SC_STRUCTURE] = sc_hash_mix(sc_stream_of(n->op->name), n->type.dtype);
    own[SC_DETAILS] = sc_hash_mix(mix_shape(0, &n->type), sc_f64_bits(n->attrs.real));
    if (d && n->name) own[SC_STRUCTURE] = sc_hash_mix(own[SC_STRUCTURE], sc_stream_of(n->name));
    if (d && d->kind == SC_INPUT) own[SC_INPUT_SHAPES] = mix_shape(0, &n->type);
    if (d && d->kind == SC_CONSTANT)
        own[SC_DETAILS] = mix_bytes(own[SC_DETAILS], d->data, sc_bytes(&n->type));
    if (!d)
        own[SC_DETAILS] =
            mix_bytes(own[SC_DETAILS], (const char *)n->attrs.ints, sizeof n->attrs.ints);
    for (int32_t i = 0; i < n->input_count; i++)
        for (int h = 0; n->in[i] && h < SC_GRAPH_HASHES; h++)
            own[h] = sc_hash_mix(own[h], all[n->in[i]->id][h]);
}

typedef enum use { UNUSED, READ, ROOT } use;

/* uses: [nodes]. */
static void find_uses(const scull_model *model, use *uses) {
    const sc_node *roots[] = {model->losses, model->counted};
    for (int i = 0; i < SC_COUNT(roots); i++)
        if (roots[i]) uses[roots[i]->id] = ROOT;
    for (int64_t i = 0; i < model->spec.count; i++)
        if (model->spec.assigned[i]) uses[model->spec.assigned[i]->id] = ROOT;
    for (int64_t id = model->graph->nodes.count - 1; id >= 0; id--) {
        const sc_node *n = model->graph->nodes.items[id];
        for (int32_t i = 0; uses[id] && i < n->input_count; i++)
            if (n->in[i] && !uses[n->in[i]->id]) uses[n->in[i]->id] = READ;
    }
}

scull_status sc_hash_graph(const scull_model *model, uint64_t hashes[SC_GRAPH_HASHES]) {
    size_t count = (size_t)model->graph->nodes.count;
    uint64_t(*all)[SC_GRAPH_HASHES] = sc_alloc(model->host, count, sizeof *all);
    use *uses = all ? sc_alloc(model->host, count, sizeof *uses) : NULL;
    scull_status status = uses ? SCULL_OK : SCULL_ERR_MEMORY;
    if (uses) {
        find_uses(model, uses);
        memset(hashes, 0, sizeof *all);
        for (size_t id = 0; id < count; id++) {
            if (uses[id]) hash_node(model, model->graph->nodes.items[id], all);
            for (int h = 0; uses[id] == ROOT && h < SC_GRAPH_HASHES; h++) hashes[h] += all[id][h];
        }
        for (int64_t i = 0; i < model->graph->imports.count; i++) {
            const sc_import *import = model->graph->imports.items[i];
            if (import->checksum) hashes[SC_STRUCTURE] += import->checksum(import);
        }
        hashes[SC_STRUCTURE] |= 1; /* so that it is never 0 */
    }
    sc_free(model->host, uses);
    sc_free(model->host, all);
    return status;
}

scull_status sc_hash_weight(scull_model *model, int64_t index, uint64_t *hash) {
    enum { CHUNK = 1 << 17 }; /* elements */
    int32_t slot = model->roles[SCULL_WEIGHT].slots[index], rounded = sc_rounded_slot(model, slot);
    const sc_tensor *tensor = &model->tensors[rounded ? rounded : slot];
    const scull_operand *type = &tensor->type;
    /* No two replicas have the same row of a sharded table. */
    int64_t size = sc_dtype_bytes(type->dtype),
            elements = tensor->sharding.kind ? 0 : sc_elements(type);
    if (rounded) SC_TRY(sc_initialize(model, &rounded, 1));
    sc_chunk at = {SCULL_WEIGHT, index, .dtype = type->dtype,
                   .data =
                       sc_alloc_raw(model->host, (size_t)sc_min(CHUNK, elements), (size_t)size)};
    scull_status status = at.data ? SCULL_OK : SCULL_ERR_MEMORY;
    for (*hash = 0; !status && at.first < elements; at.first += CHUNK) {
        at.count = sc_min(CHUNK, elements - at.first);
        status = rounded ? sc_read_elements(model, rounded, (sc_range){at.first, at.count},
                                            at.dtype, at.data)
                         : sc_read_chunk(model, at);
        if (!status) *hash = mix_bytes(*hash, at.data, at.count * size);
    }
    sc_free(model->host, at.data);
    return status;
}
