/* save.c: the weights and state as bytes, for programs that have no files.
 *
 * All numbers are 64-bit and little-endian. The header is "SCULLMEM", the version and the number
 * of tensors. Each tensor is its role, type, rank, 8 dimensions and the length of its name, then
 * the name and the dense elements. A 64-bit FNV-1a hash of all that comes last. */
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
    const scull_operand whole = sc_whole_type(model, slot), *type = &whole;
    sc_range all = {0, sc_elements(type)};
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
        return sc_write_elements(model, slot, all, type->dtype, elements);
    }
    memcpy(c->bytes + start, &r, sizeof r);
    memcpy(name, tensor->name, name_length);
    return sc_read_elements(model, slot, all, type->dtype, elements);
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
