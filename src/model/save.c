/* save.c: the weights and state as bytes, for programs that have no files.
 *
 * All numbers are 64-bit and little-endian. The header is "SCULLMEM", the version and the number
 * of tensors. Each tensor is its role, type, rank, 8 extents and the length of its name, then the
 * name and the dense elements. A 64-bit FNV-1a hash of all that comes last. */
#include "model/save.h"

#include "model/model.h"

#include <inttypes.h>

enum { VERSION = 1 };
static const scull_role saved_roles[] = {SCULL_WEIGHT, SCULL_STATE};

typedef struct header {
    char magic[8];
    int64_t version, tensor_count;
} header;

typedef struct record {
    int64_t role, dtype, rank, shape[SCULL_MAX_RANK], name_length;
} record;

typedef enum pass { MEASURE, WRITE, CHECK, ALLOCATE, READ } pass;

typedef struct cursor {
    char *bytes;
    size_t at, size;
} cursor;

static uint64_t hash_of(const char *bytes, size_t size) {
    uint64_t hash = 14695981039346656037u;
    for (size_t i = 0; i < size; i++) hash = (hash ^ (uint8_t)bytes[i]) * 1099511628211u;
    return hash;
}

static header header_of(const scull_model *model) {
    return (header){{'S', 'C', 'U', 'L', 'L', 'M', 'E', 'M'},
                    VERSION,
                    model->roles[SCULL_WEIGHT].count + model->roles[SCULL_STATE].count};
}

static scull_status visit_tensor(scull_model *model, pass what, scull_role role, int32_t slot,
                                 cursor *c) {
    sc_tensor *tensor = &model->tensors[slot];
    const scull_operand *type = &tensor->type;
    size_t name_length = strlen(tensor->name), start = c->at;
    record r = {role, type->dtype, type->rank, {0}, (int64_t)name_length};
    memcpy(r.shape, type->shape, (size_t)type->rank * sizeof *r.shape);
    c->at += sizeof r + name_length + (size_t)sc_bytes(type);
    if (what == MEASURE) return SCULL_OK;
    if (what == ALLOCATE) return sc_allocate_slot(model, slot);
    if (what == CHECK) {
        if (c->at <= c->size && !memcmp(c->bytes + start, &r, sizeof r) &&
            !memcmp(c->bytes + start + sizeof r, tensor->name, name_length))
            return SCULL_OK;
        return sc_fail(model->host, SCULL_ERR_DATA,
                       "load: the model needs '%s' (%s), but the saved one has something else "
                       "there; load into a model with the same graph, optimizer and precision",
                       tensor->name, sc_text_of(type).chars);
    }
    char *name = c->bytes + start + sizeof r, *elements = name + name_length;
    if (what == READ) {
        tensor->has_data = true;
        return sc_upload(model->context, type, model->memory[slot], type, elements);
    }
    memcpy(c->bytes + start, &r, sizeof r);
    memcpy(name, tensor->name, name_length);
    return sc_download(model->context, type, elements, type, model->memory[slot]);
}

static scull_status visit_all(scull_model *model, pass what, cursor *c) {
    c->at = sizeof(header);
    for (int i = 0; i < SC_COUNT(saved_roles); i++) {
        const int32_t *slots = model->roles[saved_roles[i]].slots;
        int64_t count = model->roles[saved_roles[i]].count;
        if (what == WRITE) SC_TRY(sc_initialize(model, slots, count));
        for (int64_t j = 0; j < count; j++)
            SC_TRY(visit_tensor(model, what, saved_roles[i], slots[j], c));
    }
    return SCULL_OK;
}

scull_status scull_save(scull_model *model, void *buffer, size_t capacity, size_t *bytes) {
    if (!model) return SCULL_ERR_USAGE;
    SC_TRY(sc_need_own_weights(model, "save"));
    cursor c = {.bytes = buffer};
    SC_TRY(visit_all(model, MEASURE, &c));
    size_t needed = c.at + sizeof(uint64_t);
    if (bytes) *bytes = needed;
    if (!buffer) return SCULL_OK;
    if (capacity < needed)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "save: the buffer holds %zu bytes, but %zu are needed", capacity, needed);
    header h = header_of(model);
    memcpy(buffer, &h, sizeof h);
    SC_TRY(visit_all(model, WRITE, &c));
    uint64_t hash = hash_of(buffer, c.at);
    memcpy(c.bytes + c.at, &hash, sizeof hash);
    return SCULL_OK;
}

scull_status scull_load(scull_model *model, const void *buffer, size_t bytes) {
    if (!model) return SCULL_ERR_USAGE;
    header ours = header_of(model), theirs;
    uint64_t hash;
    if (!buffer || bytes < sizeof theirs + sizeof hash ||
        memcmp(buffer, ours.magic, sizeof ours.magic) != 0)
        return sc_fail(model->host, SCULL_ERR_DATA, "load: these bytes are not from scull_save");
    cursor c = {.bytes = (char *)buffer, .size = bytes - sizeof hash};
    memcpy(&theirs, buffer, sizeof theirs);
    memcpy(&hash, c.bytes + c.size, sizeof hash);
    if (theirs.version > VERSION)
        return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                       "load: the format's version is %" PRId64
                       ", but this Scull reads up to %d; use a newer one",
                       theirs.version, VERSION);
    if (hash != hash_of(buffer, c.size))
        return sc_fail(model->host, SCULL_ERR_DATA,
                       "load: the bytes are cut or damaged; pass all that scull_save wrote");
    SC_TRY(visit_all(model, CHECK, &c));
    if (theirs.tensor_count != ours.tensor_count)
        return sc_fail(model->host, SCULL_ERR_DATA,
                       "load: %" PRId64 " tensors were saved, but the model has %" PRId64
                       "; load into a model with the same graph and optimizer",
                       theirs.tensor_count, ours.tensor_count);
    SC_TRY(visit_all(model, ALLOCATE, &c));
    SC_TRY(visit_all(model, READ, &c));
    return sc_forget_batch(model);
}

/* ---- Stretches ----------------------------------------------------------------------------- */

const scull_host *sc_host_of_model(const scull_model *model) { return model->host; }

/* The tensor's own slot, where it has no master copy. */
static int32_t master_slot(const scull_model *model, scull_role role, int64_t index) {
    scull_operand type;
    int32_t slot = model->roles[role].slots[index];
    int64_t declaration = sc_index_at(model, slot);
    return role == SCULL_WEIGHT && !model->tensors[slot].is_shared &&
                   sc_facet_type(&model->recipe, SC_MASTER, declaration, &type)
               ? sc_slot(&model->recipe, SC_MASTER, declaration)
               : slot;
}

scull_dtype sc_master_dtype(const scull_model *model, int64_t index) {
    return model->tensors[master_slot(model, SCULL_WEIGHT, index)].type.dtype;
}

static scull_status move_stretch(scull_model *model, int32_t slot, sc_stretch s, bool to_device) {
    scull_operand ours = sc_dense(model->tensors[slot].type.dtype, 1, &s.count);
    scull_operand theirs = sc_dense(s.dtype, 1, &s.count);
    scull_memory memory = model->memory[slot];
    memory.offset += s.first * sc_dtype_bytes(ours.dtype);
    return to_device ? sc_upload(model->context, &ours, memory, &theirs, s.data)
                     : sc_download(model->context, &theirs, s.data, &ours, memory);
}

scull_status sc_read_stretch(scull_model *model, sc_stretch stretch) {
    scull_role role = stretch.role;
    int32_t slot = model->roles[role].slots[stretch.index];
    if (stretch.dtype != model->tensors[slot].type.dtype) {
        int32_t own = slot;
        slot = master_slot(model, role, stretch.index);
        if (slot != own) role = SCULL_STATE;
    }
    if (!model->tensors[slot].has_data) /* one plan draws the whole role */
        SC_TRY(sc_initialize(model, model->roles[role].slots, model->roles[role].count));
    return move_stretch(model, slot, stretch, false);
}

scull_status sc_write_stretch(scull_model *model, sc_stretch stretch) {
    int32_t slots[] = {model->roles[stretch.role].slots[stretch.index],
                       master_slot(model, stretch.role, stretch.index)};
    for (int i = slots[0] == slots[1]; i < SC_COUNT(slots); i++) {
        SC_TRY(sc_allocate_slot(model, slots[i]));
        model->tensors[slots[i]].has_data = true;
        SC_TRY(move_stretch(model, slots[i], stretch, true));
    }
    return SCULL_OK;
}
