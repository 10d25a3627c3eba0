/* tensors.c: describing, reading and writing a model's tensors by role and name. */
#include "base/os.h"
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const role_names[SC_ROLE_COUNT] = {"input", "output", "weight", "gradient",
                                                      "state"};

int64_t scull_count(const scull_model *model, scull_role role) {
    return model && (unsigned)role < SC_ROLE_COUNT ? model->roles[role].count : 0;
}

static scull_status need_role(scull_model *model, scull_role role) {
    if (!model) return SCULL_ERR_USAGE;
    if ((unsigned)role < SC_ROLE_COUNT) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE, "%d is no scull_role", (int)role);
}

/* A gradient has the shape that its input or parameter has now. */
static scull_operand present_type(const scull_model *model, int32_t slot) {
    scull_operand type = sc_whole_type(model, slot);
    if (sc_quantization_at(model, slot))
        return model->spec.declarations[sc_index_at(model, slot)].variable->type;
    if (sc_slot_kind_at(model, slot) != SC_GRADIENT ||
        model->held[sc_index_at(model, slot)] == SC_DENSE_GRADIENT)
        return type;
    scull_operand value =
        sc_whole_type(model, sc_slot(&model->spec, SC_VALUE, sc_index_at(model, slot)));
    return sc_dense(type.dtype, value.rank, value.shape);
}

scull_status scull_describe(scull_model *model, scull_role role, int64_t index,
                            scull_tensor_info *info) {
    SC_TRY(need_role(model, role));
    if (index < 0 || index >= model->roles[role].count)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "describe: there is no %s %" PRId64 "; the model has %" PRId64,
                       role_names[role], index, model->roles[role].count);
    int32_t slot = model->roles[role].slots[index];
    scull_operand type = present_type(model, slot);
    scull_tensor_info ours = {
        .name = model->tensors[slot].name, .dtype = type.dtype, .rank = type.rank};
    for (int32_t i = 0; i < type.rank; i++) ours.shape[i] = sc_max(type.shape[i], -1);
    if (role == SCULL_WEIGHT || role == SCULL_GRADIENT) {
        const sc_declaration *d = &model->spec.declarations[sc_index_at(model, slot)];
        ours.is_parameter = d->kind == SC_PARAMETER;
        ours.is_trained = ours.is_parameter && d->has_gradient;
    }
    return sc_write_sized(model->host, "scull_tensor_info", info, &ours, sizeof ours);
}

/* One call's tensor, checked. */
typedef struct transfer {
    int32_t slot;
    char what[200]; /* such as "weight 'fc1.bias'" */
    scull_operand layout;
    char *data;
    const scull_tensor *on_device; /* NULL if it is in the host's memory */
} transfer;

static scull_status begin(scull_model *model, scull_role role, const char *name,
                          const scull_tensor *tensor, transfer *t) {
    SC_TRY(need_role(model, role));
    int64_t index = scull_find(model, role, name);
    if (index < 0 && !model->roles[role].count)
        return sc_fail(model->host, SCULL_ERR_USAGE, "the model has no %s '%s', nor any other",
                       role_names[role], name ? name : "");
    if (index < 0)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "the model has no %s '%s'; scull_describe lists the names, such as '%s'",
                       role_names[role], name ? name : "",
                       model->tensors[model->roles[role].slots[0]].name);
    t->slot = model->roles[role].slots[index];
    snprintf(t->what, sizeof t->what, "%s '%.160s'", role_names[role], name);
    SC_TRY(sc_check_tensor(model->host, t->what, tensor, &t->layout));
    t->data = sc_tensor_data(tensor);
    t->on_device = sc_is_on_host(tensor) ? NULL : tensor;
    if ((t->on_device && !sc_is_on_device(model->context, tensor)) ||
        (!t->data && sc_elements(&t->layout) && role != SCULL_INPUT))
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "%s: the tensor's data must be in the host's memory or the device's",
                       t->what);
    return SCULL_OK;
}

/* The slot as a tensor with the shape of t's, which is on the device too. */
static scull_tensor slot_like(const scull_model *model, int32_t slot, const transfer *t) {
    scull_tensor view = *t->on_device;
    view.data = model->memory[slot].buffer;
    view.byte_offset = (uint64_t)model->memory[slot].offset;
    view.dtype = model->tensors[slot].type.dtype;
    view.strides = NULL;
    return view;
}

static scull_status need_fit(scull_model *model, const transfer *t, const scull_operand *ours,
                             scull_dtype from, scull_dtype to) {
    if (!sc_shapes_fit(ours, &t->layout))
        return sc_fail(model->host, SCULL_ERR_SHAPE,
                       "%s is %s, but the tensor is %s; give it that shape", t->what,
                       sc_text_of(ours).chars, sc_text_of(&t->layout).chars);
    if (sc_is_float(from) && !sc_is_float(to))
        return sc_fail(model->host, SCULL_ERR_TYPE,
                       "%s is %s, but the tensor is %s; floats are never copied into integers",
                       t->what, sc_text_of(ours).chars, sc_text_of(&t->layout).chars);
    return SCULL_OK;
}

/* An id that wrapped round would pass for a good one. */
static scull_status need_no_wrapping(scull_model *model, const transfer *t, scull_dtype to) {
    scull_dtype from = t->layout.dtype;
    if (!t->data || !sc_is_integer(to) || sc_dtype_bytes(to) >= sc_dtype_bytes(from) ||
        !sc_elements(&t->layout))
        return SCULL_OK;
    if (t->on_device)
        return sc_fail(model->host, SCULL_ERR_TYPE,
                       "%s is %s, which may not hold the device's %s; give it that type", t->what,
                       scull_dtype_name(to), scull_dtype_name(from));
    int64_t index[SCULL_MAX_RANK] = {0}, narrow;
    do {
        int64_t value =
            sc_load_integer(from, t->data + sc_offset_of(&t->layout, index) * sc_dtype_bytes(from));
        sc_store_integer(to, &narrow, value);
        if (sc_load_integer(to, &narrow) != value)
            return sc_fail(model->host, SCULL_ERR_DATA,
                           "%s is %s, which cannot hold %" PRId64 "; declare it as i64", t->what,
                           scull_dtype_name(to), value);
    } while (sc_next_index(&t->layout, index));
    return SCULL_OK;
}

static scull_status copy_whole(scull_model *model, const transfer *t, const scull_tensor *copy,
                               bool is_write) {
    scull_operand dense = sc_dense(copy->dtype, copy->rank, copy->shape);
    if (t->on_device)
        return scull_tensor_copy(model->context, is_write ? copy : t->on_device,
                                 is_write ? t->on_device : copy);
    if (is_write)
        sc_convert(&dense, copy->data, &t->layout, t->data);
    else
        sc_convert(&t->layout, t->data, &dense, copy->data);
    return SCULL_OK;
}

/* A caller's tensor that is strided, or on the device, goes through a dense copy on the host. */
static scull_status move_sharded(scull_model *model, int32_t slot, const transfer *t,
                                 bool is_write) {
    sc_range all = {0, sc_elements(&t->layout)};
    bool is_copied = t->on_device || !sc_is_dense(&t->layout);
    scull_tensor whole = {t->data, .rank = t->layout.rank, .dtype = t->layout.dtype,
                          .shape = t->layout.shape};
    if (is_copied && !(whole.data = sc_alloc_raw(model->host, (size_t)sc_bytes(&t->layout), 1)))
        return SCULL_ERR_MEMORY;
    scull_status status = is_copied && is_write ? copy_whole(model, t, &whole, true) : SCULL_OK;
    if (!status)
        status = is_write ? sc_write_elements(model, slot, all, whole.dtype, whole.data)
                          : sc_read_elements(model, slot, all, whole.dtype, whole.data);
    if (!status && is_copied && !is_write) status = copy_whole(model, t, &whole, false);
    if (is_copied) sc_free(model->host, whole.data);
    return status;
}

static scull_status put_sharded(scull_model *model, int32_t slot, const transfer *t) {
    SC_TRY(sc_allocate_slot(model, slot));
    SC_TRY(move_sharded(model, slot, t, true));
    model->tensors[slot].has_data = true;
    return SCULL_OK;
}

/* Nothing changes unless there is memory for the new data. */
static scull_status put(scull_model *model, int32_t slot, const transfer *t, bool is_input) {
    sc_tensor *tensor = &model->tensors[slot];
    if (tensor->sharding.kind) return put_sharded(model, slot, t);
    scull_operand old = tensor->type;
    bool has_data = t->data || !sc_elements(&t->layout);
    tensor->type = sc_dense(old.dtype, t->layout.rank, t->layout.shape);
    scull_status status = has_data ? sc_allocate_slot(model, slot) : SCULL_OK;
    if (status) {
        tensor->type = old;
        return status;
    }
    tensor->has_shape = true;
    tensor->has_data = has_data;
    if (!has_data) return SCULL_OK;
    if (t->on_device) {
        scull_tensor ours = slot_like(model, slot, t);
        return scull_tensor_copy(model->context, &ours, t->on_device);
    }
    scull_memory memory = model->memory[slot];
    return is_input ? sc_upload_async(model->context, &tensor->uploads, &tensor->type, memory,
                                      &t->layout, t->data)
                    : sc_upload(model->context, &tensor->type, memory, &t->layout, t->data);
}

scull_status scull_write(scull_model *model, scull_role role, const char *name,
                         const scull_tensor *from) {
    transfer t;
    SC_TRY(begin(model, role, name, from, &t));
    if (role == SCULL_OUTPUT)
        return sc_fail(model->host, SCULL_ERR_USAGE, "%s cannot be written, only read", t.what);
    int64_t index = sc_index_at(model, t.slot);
    if (role == SCULL_GRADIENT && sc_is_sharded_table(&model->spec, index))
        return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                       "%s cannot be written, since its table is sharded by rows", t.what);
    scull_operand wanted = present_type(model, t.slot), master;
    if (role == SCULL_INPUT) sc_slot_type(&model->spec, SC_VALUE, index, &wanted);
    SC_TRY(need_fit(model, &t, &wanted, t.layout.dtype, wanted.dtype));
    SC_TRY(need_no_wrapping(model, &t, wanted.dtype));
    if (role == SCULL_WEIGHT && sc_slot_type(&model->spec, SC_MASTER, index, &master)) {
        SC_TRY(sc_allocate_slot(model, t.slot));
        SC_TRY(put(model, sc_slot(&model->spec, SC_MASTER, index), &t, false));
    }
    sc_widen_slot_for(model, t.slot, t.layout.dtype);
    SC_TRY(put(model, t.slot, &t, role == SCULL_INPUT));
    if (role == SCULL_GRADIENT)
        model->held[index] = SC_DENSE_GRADIENT, model->has_written_gradients = true;
    return SCULL_OK;
}

/* Adds up the rows of a row-sparse gradient into `sums`, in f64. */
static scull_status add_rows(scull_model *model, int64_t index, const scull_operand *table,
                             double *sums, sc_region *scratch) {
    sc_control_word words[SC_CONTROL_COUNT];
    int64_t count = model->held[index], width = sc_dim_product(table, 1, table->rank);
    scull_operand ids_type = sc_dense(SCULL_I64, 1, &count);
    scull_operand held_type = sc_dense(table->dtype, 2, (int64_t[]){count, width});
    scull_operand wide_type = sc_dense(SCULL_F64, 2, held_type.shape);
    int64_t *ids = sc_region_alloc(scratch, (size_t)count, sizeof *ids);
    double *values = sc_region_alloc(scratch, (size_t)(count * width), sizeof *values);
    if (!ids || !values) return SCULL_ERR_MEMORY;
    scull_memory held_ids = {model->memory[sc_slot(&model->spec, SC_ROW_IDS, index)].buffer, 0};
    scull_memory held_values = {model->memory[sc_slot(&model->spec, SC_ROW_VALUES, index)].buffer,
                                0};
    SC_TRY(sc_download(model->context, &ids_type, ids, &ids_type, held_ids));
    SC_TRY(sc_download(model->context, &wide_type, values, &held_type, held_values));
    SC_TRY(sc_read_controls(model, words));
    double counted = (double)sc_max(words[SC_BATCH_COUNTED].integer, 1);
    for (int64_t row = 0; row < count; row++)
        for (int64_t i = 0; i < width && ids[row] >= 0 && ids[row] < table->shape[0]; i++)
            sums[ids[row] * width + i] += values[row * width + i] / counted;
    return SCULL_OK;
}

/* For a gradient that is held as rows, or is zero. */
static scull_status read_undense_gradient(scull_model *model, const transfer *t,
                                          const scull_operand *type) {
    sc_region scratch = {.host = model->host};
    int64_t index = sc_index_at(model, t->slot);
    scull_operand wide = sc_dense(SCULL_F64, type->rank, t->layout.shape);
    double *sums = sc_region_alloc(&scratch, (size_t)sc_elements(&wide), sizeof *sums);
    scull_status status = sums ? SCULL_OK : SCULL_ERR_MEMORY;
    uint64_t mode = sc_float_mode_enter();
    if (sums && model->held[index] >= 0) status = add_rows(model, index, type, sums, &scratch);
    scull_tensor all = {sums, .rank = wide.rank, .dtype = wide.dtype, .shape = wide.shape};
    if (!status && t->on_device) status = scull_tensor_copy(model->context, t->on_device, &all);
    if (!status && !t->on_device) sc_copy_elements(&t->layout, t->data, &wide, sums);
    sc_float_mode_leave(mode);
    sc_region_free(&scratch);
    return status;
}

static scull_status read_quantized(scull_model *model, const transfer *t, const scull_tensor *to) {
    scull_operand wide = sc_dense(SCULL_F32, t->layout.rank, t->layout.shape);
    int64_t count = sc_elements(&wide);
    if (!t->on_device && sc_is_dense(&t->layout))
        return sc_read_quantized(model, t->slot, 0, count, t->layout.dtype, t->data);
    scull_tensor all = {sc_alloc_raw(model->host, (size_t)count, sizeof(float)), .rank = wide.rank,
                        .dtype = wide.dtype, .shape = wide.shape};
    scull_status status = all.data
                              ? sc_read_quantized(model, t->slot, 0, count, all.dtype, all.data)
                              : SCULL_ERR_MEMORY;
    if (!status) status = scull_tensor_copy(model->context, to, &all);
    sc_free(model->host, all.data);
    return status;
}

/* So that an export holds one weight at a time. */
static void read_from_file(const sc_declaration *source, const transfer *t) {
    uint64_t mode = sc_float_mode_enter();
    sc_copy_elements(&t->layout, t->data, &source->variable->type, source->data);
    sc_float_mode_leave(mode);
    sc_blob_evict(source->file);
}

scull_status scull_read(scull_model *model, scull_role role, const char *name,
                        const scull_tensor *to) {
    transfer t;
    SC_TRY(begin(model, role, name, to, &t));
    const sc_tensor *tensor = &model->tensors[t.slot];
    if (role <= SCULL_OUTPUT && !tensor->has_data)
        return sc_fail(model->host, SCULL_ERR_USAGE, "%s has no value yet; call %s first", t.what,
                       role == SCULL_INPUT ? "scull_write" : "scull_forward");
    if (!t.data && sc_elements(&t.layout))
        return sc_fail(model->host, SCULL_ERR_USAGE, "%s: the tensor's data is NULL", t.what);
    scull_operand type = present_type(model, t.slot);
    SC_TRY(need_fit(model, &t, &type, type.dtype, t.layout.dtype));
    if (role == SCULL_GRADIENT && model->held[sc_index_at(model, t.slot)] != SC_DENSE_GRADIENT)
        return read_undense_gradient(model, &t, &type);
    if (sc_quantization_at(model, t.slot)) return read_quantized(model, &t, to);
    if (tensor->sharding.kind) return move_sharded(model, t.slot, &t, false);
    const sc_declaration *source = t.on_device ? NULL : sc_unloaded_source(model, t.slot);
    if (source) return read_from_file(source, &t), SCULL_OK;
    /* One plan draws the whole role. */
    if (!tensor->has_data)
        SC_TRY(sc_initialize(model, model->roles[role].slots, model->roles[role].count));
    if (!t.on_device)
        return sc_download(model->context, &t.layout, t.data, &type, model->memory[t.slot]);
    scull_tensor ours = slot_like(model, t.slot, &t);
    return scull_tensor_copy(model->context, t.on_device, &ours);
}
