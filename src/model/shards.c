/* shards.c: the rounds, and in them the reading of a sharded tensor's elements. */
#include "model/shards.h"

static bool make_starts(scull_model *model, sc_row_starts *starts) {
    size_t count = (size_t)model->spec.replicas + 1;
    starts->sent = sc_region_alloc(&model->region, count, sizeof *starts->sent);
    starts->received = sc_region_alloc(&model->region, count, sizeof *starts->received);
    return starts->sent && starts->received;
}

scull_status sc_open_shards(scull_model *model) {
    const sc_step_spec *spec = &model->spec;
    sc_region *region = &model->region;
    size_t tables = 0;
    for (int64_t i = 0; i < spec->count; i++) tables += sc_is_sharded_table(spec, i);
    sc_shards *s = model->shards = sc_region_alloc(region, 1, sizeof *s);
    if (!s || !(s->tables = sc_region_alloc(region, tables, sizeof *s->tables)) ||
        !(s->planned_rows = sc_region_alloc(region, (size_t)spec->count, sizeof(sc_row_starts))))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < spec->count; i++) {
        if (!sc_is_sharded_table(spec, i)) continue;
        sc_sharded_table *table = &s->tables[s->table_count++];
        table->index = i;
        for (int route = 0; route < SC_ROUTES; route++)
            if (!make_starts(model, &table->routes[route].starts)) return SCULL_ERR_MEMORY;
        s->planned_rows[i] = table->routes[SC_SENT].starts;
    }
    s->requests = sc_region_alloc(region, (size_t)spec->replicas, (size_t)sc_request_bytes(s));
    s->others = sc_region_alloc(region, (size_t)spec->replicas, (size_t)sc_request_bytes(s));
    if (!s->requests || !s->others || !make_starts(model, &s->one_each) ||
        !make_starts(model, &s->starts))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i <= spec->replicas; i++) s->one_each.sent[i] = s->one_each.received[i] = i;
    return SCULL_OK;
}

void sc_close_shards(scull_model *model) {
    sc_shards *s = model->shards;
    if (!s) return;
    for (int64_t i = 0; i < s->table_count; i++) {
        sc_sharded_table *table = &s->tables[i];
        for (int route = 0; route < SC_ROUTES; route++)
            sc_free(model->host, table->routes[route].ids);
        sc_plan_free(table->plan);
        sc_buffer_free(model->context, &table->asked);
        sc_buffer_free(model->context, &table->rows);
    }
    sc_free(model->host, s->sent.data);
    sc_free(model->host, s->received.data);
    sc_free(model->host, s->scratch.data);
}

void *sc_room_in(const scull_host *host, sc_bytes_buffer *buffer, int64_t bytes) {
    if (buffer->data && bytes <= buffer->capacity) return buffer->data;
    sc_free(host, buffer->data);
    buffer->capacity = bytes + bytes / 4; /* batches vary */
    return buffer->data = sc_alloc_raw(host, (size_t)buffer->capacity, 1);
}

/* ---- Elements ---- */

static int64_t size_at(const scull_model *model, int64_t slot) {
    return sc_dtype_bytes(model->tensors[slot].type.dtype);
}

/* What that replica holds of the elements in a request, within its part. */
static sc_range held_of(const scull_model *model, const sc_shard_request *request,
                        int64_t replica) {
    if (request->wish != SC_WANTS_ELEMENTS) return (sc_range){0};
    return sc_range_in_part(&model->tensors[request->slot].sharding, replica, request->range);
}

/* Leaves each replica's answer in shards->received, at its start in bytes. */
static scull_status exchange_elements(scull_model *model) {
    sc_shards *s = model->shards;
    const sc_shard_request *own = sc_request_at(s, s->requests, 0);
    int64_t replica = model->spec.replica, replicas = model->spec.replicas;
    s->starts.received[0] = 0;
    for (int64_t i = 0; i < replicas; i++) {
        const sc_shard_request *other = sc_request_at(s, s->others, i);
        s->starts.sent[i + 1] =
            s->starts.sent[i] + held_of(model, other, replica).count * size_at(model, other->slot);
        s->starts.received[i + 1] =
            s->starts.received[i] + held_of(model, own, i).count * size_at(model, own->slot);
    }
    char *sent = sc_room_in(model->host, &s->sent, s->starts.sent[replicas]);
    char *received = sc_room_in(model->host, &s->received, s->starts.received[replicas]);
    if (!sent || !received) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < replicas; i++) {
        const sc_shard_request *other = sc_request_at(s, s->others, i);
        int32_t slot = (int32_t)other->slot;
        if (other->wish != SC_WANTS_ELEMENTS) continue;
        SC_TRY(sc_initialize(model, &slot, 1));
        SC_TRY(sc_move_held(model, slot, held_of(model, other, replica),
                            model->tensors[slot].type.dtype, sent + s->starts.sent[i], false));
    }
    return sc_comm_all_to_all(model->comm, sent, received, 1, s->starts);
}

/* ---- Rounds ---- */

typedef struct round_of_requests {
    sc_wish wish; /* this replica's, with */
    int32_t slot;
    sc_range range;
    const int64_t *own_rows;
    unsigned wishes; /* the outcome: a bit for each that a replica had */
} round_of_requests;

static void write_requests(const scull_model *model, const round_of_requests *r) {
    sc_shards *s = model->shards;
    for (int64_t i = 0; i < model->spec.replicas; i++) {
        sc_shard_request *request = sc_request_at(s, s->requests, i);
        *request = (sc_shard_request){r->wish, r->slot, r->range};
        for (int64_t table = 0; table < s->table_count; table++)
            for (int route = 0; route < SC_ROUTES; route++) {
                int64_t *starts = s->tables[table].routes[route].starts.sent;
                if (r->wish != SC_WANTS_ROWS) starts[i + 1] = 0;
                request->id_counts[table][route] = starts[i + 1] - starts[i];
            }
    }
}

/* It is not if that replica has another model. */
static bool can_be_answered(const scull_model *model, const sc_shard_request *request) {
    if (request->wish != SC_WANTS_ELEMENTS)
        return !request->slot &&
               (request->wish == SC_WANTS_NOTHING || request->wish == SC_WANTS_ROWS);
    if (request->slot < 0 || request->slot >= model->slot_count) return false;
    const sc_sharding *sharding = &model->tensors[request->slot].sharding;
    return sharding->kind && request->range.first >= 0 && request->range.count >= 0 &&
           request->range.count <= sharding->elements - request->range.first;
}

static scull_status take_round(scull_model *model, round_of_requests *r) {
    sc_shards *s = model->shards;
    write_requests(model, r);
    SC_TRY(
        sc_comm_all_to_all(model->comm, s->requests, s->others, sc_request_bytes(s), s->one_each));
    r->wishes = 0;
    for (int32_t i = 0; i < model->spec.replicas; i++) {
        const sc_shard_request *other = sc_request_at(s, s->others, i);
        if (!can_be_answered(model, other))
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "%s is in another call, or has another model; give every replica the "
                           "same",
                           sc_name_of_replica(model->comm, i).chars);
        r->wishes |= 1u << other->wish;
    }
    if (r->wishes & 1u << SC_WANTS_ROWS) SC_TRY(sc_exchange_table_rows(model, r->own_rows));
    return r->wishes & 1u << SC_WANTS_ELEMENTS ? exchange_elements(model) : SCULL_OK;
}

static scull_status meet(scull_model *model, round_of_requests *r) {
    SC_TRY(sc_comm_need_whole(model->comm));
    return sc_comm_break(model->comm, take_round(model, r));
}

scull_status sc_ask_for_rows(scull_model *model, const int64_t *own_rows) {
    return meet(model, &(round_of_requests){SC_WANTS_ROWS, .own_rows = own_rows});
}

scull_status scull_serve_shards(scull_model *model) {
    if (!model) return SCULL_ERR_USAGE;
    round_of_requests r = {.wish = SC_WANTS_NOTHING};
    while (model->shards && r.wishes != 1u << SC_WANTS_NOTHING) SC_TRY(meet(model, &r));
    return SCULL_OK;
}

/* ---- Whole tensors ---- */

scull_status sc_read_sharded(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                             char *data) {
    sc_shards *s = model->shards;
    const sc_tensor *tensor = &model->tensors[slot];
    int64_t size = size_at(model, slot), most = SC_SHARDED_CHUNK_BYTES / size;
    for (int64_t done = 0; done < range.count; done += most) {
        sc_range stretch = {range.first + done, sc_min(most, range.count - done)};
        SC_TRY(meet(model, &(round_of_requests){SC_WANTS_ELEMENTS, slot, .range = stretch}));
        char *whole = sc_room_in(model->host, &s->scratch, stretch.count * size);
        if (!whole) return SCULL_ERR_MEMORY;
        for (int64_t i = 0; i < model->spec.replicas; i++)
            sc_copy_from_part(&tensor->sharding, i, stretch, size, whole,
                              s->received.data + s->starts.received[i]);
        scull_operand from = sc_dense(tensor->type.dtype, 1, &stretch.count);
        scull_operand to = sc_dense(dtype, 1, &stretch.count);
        sc_convert(&to, data + done * sc_dtype_bytes(dtype), &from, whole);
    }
    return SCULL_OK;
}

static scull_status write_rounded(scull_model *model, int32_t slot, sc_range range,
                                  scull_dtype dtype, const char *data) {
    SC_TRY(sc_move_held(model, slot, range, dtype, (void *)data, true));
    model->tensors[slot].has_data = true;
    return SCULL_OK;
}

scull_status sc_write_sharded(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                              const char *data) {
    const sc_sharding *sharding = &model->tensors[slot].sharding;
    int64_t size = sc_dtype_bytes(dtype), most = SC_SHARDED_CHUNK_BYTES / size,
            replica = model->spec.replica;
    char *part = sc_room_in(model->host, &model->shards->scratch, sc_min(most, range.count) * size);
    if (!part) return SCULL_ERR_MEMORY;
    if (sc_rounded_slot(model, slot))
        SC_TRY(write_rounded(model, sc_rounded_slot(model, slot), range, dtype, data));
    for (int64_t done = 0; done < range.count; done += most) {
        sc_range stretch = {range.first + done, sc_min(most, range.count - done)};
        sc_copy_to_part(sharding, replica, stretch, size, part, data + done * size);
        SC_TRY(sc_move_held(model, slot, sc_range_in_part(sharding, replica, stretch), dtype, part,
                            true));
    }
    return SCULL_OK;
}
