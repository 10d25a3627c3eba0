/* rows.c: the owners' side of sharded tables. Ids come to them in the host's memory, all tables' in
 * one message, and the rows go back from device to device. */
#include "model/shards.h"

enum { ID_BYTES = sizeof(int64_t) };

/* Each message has the ids of every route, table after table. */
static void count_ids(const scull_model *model) {
    sc_shards *s = model->shards;
    s->starts.received[0] = 0;
    for (int64_t i = 0; i < model->spec.replicas; i++) {
        int64_t sent = 0, received = 0;
        for (int64_t table = 0; table < s->table_count; table++)
            for (int which = 0; which < SC_ROUTES; which++) {
                int64_t *starts = s->tables[table].routes[which].starts.received;
                int64_t count = sc_request_at(s, s->others, i)->id_counts[table][which];
                starts[i + 1] = starts[i] + count;
                received += count;
                sent += sc_request_at(s, s->requests, i)->id_counts[table][which];
            }
        s->starts.sent[i + 1] = s->starts.sent[i] + sent;
        s->starts.received[i + 1] = s->starts.received[i] + received;
    }
}

static scull_status exchange_ids(scull_model *model) {
    sc_shards *s = model->shards;
    int64_t replicas = model->spec.replicas;
    count_ids(model);
    int64_t *sent = sc_room_in(model->host, &s->sent, s->starts.sent[replicas] * ID_BYTES);
    int64_t *received =
        sc_room_in(model->host, &s->received, s->starts.received[replicas] * ID_BYTES);
    if (!sent || !received) return SCULL_ERR_MEMORY;
    for (int64_t i = 0, *next = sent; i < replicas; i++)
        for (int64_t table = 0; table < s->table_count; table++)
            for (int which = 0; which < SC_ROUTES; which++) {
                const sc_id_route *route = &s->tables[table].routes[which];
                int64_t first = route->starts.sent[i], count = route->starts.sent[i + 1] - first;
                if (count) memcpy(next, route->ids + first, (size_t)count * ID_BYTES);
                next += count;
            }
    return sc_comm_all_to_all(model->comm, sent, received, ID_BYTES, s->starts);
}

/* Takes the route's ids off the front of every replica's message, and pads them with -1. */
static scull_status upload_ids(scull_model *model, const sc_id_route *route, int64_t capacity,
                               sc_buffer *to) {
    sc_shards *s = model->shards;
    const int64_t *starts = route->starts.received, replicas = model->spec.replicas;
    int64_t *ids = sc_room_in(model->host, &s->scratch, capacity * ID_BYTES);
    if (!ids) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < replicas; i++) {
        memcpy(ids + starts[i], s->received.data + s->starts.received[i] * ID_BYTES,
               (size_t)(starts[i + 1] - starts[i]) * ID_BYTES);
        s->starts.received[i] += starts[i + 1] - starts[i];
    }
    for (int64_t i = starts[replicas]; i < capacity; i++) ids[i] = -1;
    SC_TRY(sc_buffer_reserve(model->context, to, capacity * ID_BYTES, 0, "a table's ids"));
    return model->target.device->upload(model->target.state, (scull_memory){to->memory, 0}, ids,
                                        capacity * ID_BYTES);
}

enum { PART, ASKED, ROWS, ANSWER_SLOTS };

/* The plan is kept while the number of rows stays about the same. */
static scull_status plan_answer(scull_model *model, sc_sharded_table *table,
                                const scull_operand *part, int64_t count) {
    int64_t room = sc_room_for_rows(count, 0);
    if (table->plan && count <= table->capacity && table->capacity <= 2 * room) return SCULL_OK;
    sc_plan_free(table->plan);
    table->plan = NULL;
    table->capacity = room;
    scull_operand ids = sc_dense(SCULL_I64, 1, &room), rows = *part;
    rows.shape[0] = room;
    SC_TRY(sc_buffer_reserve(model->context, &table->rows, sc_bytes(&rows), 0, "a table's rows"));
    scull_graph *g = sc_bound_graph(model->context, &model->target);
    if (!g) return SCULL_ERR_MEMORY;
    sc_assign(g, sc_variable(g, ROWS, &rows, NULL),
              sc_gather(g, sc_variable(g, PART, part, NULL), sc_variable(g, ASKED, &ids, NULL), 0));
    return sc_plan_new(g, &model->target, &table->plan);
}

static scull_status answer(scull_model *model, sc_sharded_table *table) {
    int32_t slot = sc_slot(&model->spec, SC_VALUE, table->index);
    const scull_operand *part = &model->tensors[slot].type;
    const sc_id_route *route = &table->routes[SC_WANTED];
    SC_TRY(plan_answer(model, table, part, route->starts.received[model->spec.replicas]));
    SC_TRY(upload_ids(model, route, table->capacity, &table->asked));
    scull_memory memory[ANSWER_SLOTS] = {[PART] = model->memory[slot],
                                         [ASKED] = {table->asked.memory, 0},
                                         [ROWS] = {table->rows.memory, 0}};
    SC_TRY(sc_plan_run(table->plan, "answer", memory, &model->arena));

    /* The rows go back the way that their ids came. One that wants none receives nothing. */
    scull_memory fetched = model->memory[sc_slot(&model->spec, SC_FETCHED_ROWS, table->index)];
    sc_collective what = {SC_ALL_TO_ALL,
                          part->dtype,
                          sc_dim_product(part, 1, part->rank),
                          memory[ROWS],
                          fetched.buffer ? fetched : memory[ROWS],
                          {route->starts.received, route->starts.sent}};
    const sc_comm_request *request;
    SC_TRY(sc_comm_start(model->comm, what));
    SC_TRY(sc_comm_await(model->comm, what.to, &request));
    sc_trace_exchange(
        model->context, request,
        &(scull_operand){.dtype = what.dtype,
                         .rank = 2,
                         .shape = {route->starts.sent[model->spec.replicas], what.count}});
    return SCULL_OK;
}

/* Replicas send gradients only in an update, in which all have the same tables' rows. */
static scull_status expect_gradient(scull_model *model, const sc_sharded_table *table,
                                    int64_t own_rows) {
    const sc_id_route *route = &table->routes[SC_SENT];
    int32_t slot = sc_slot(&model->spec, SC_RECEIVED_IDS, table->index);
    sc_buffer *buffer = &model->tensors[slot].buffer;
    int64_t *capacity = &model->capacities[table->index];
    *capacity = sc_room_for_rows(own_rows, route->starts.received[model->spec.replicas]);
    scull_status status = upload_ids(model, route, *capacity, buffer);
    model->memory[slot] = (scull_memory){buffer->memory, 0};
    return status;
}

scull_status sc_exchange_table_rows(scull_model *model, const int64_t *own_rows) {
    sc_shards *s = model->shards;
    SC_TRY(sc_comm_get_ready(model->comm));
    SC_TRY(exchange_ids(model));
    for (sc_sharded_table *table = s->tables; table < s->tables + s->table_count; table++) {
        SC_TRY(sc_initialize(model, &(int32_t){sc_slot(&model->spec, SC_VALUE, table->index)}, 1));
        SC_TRY(answer(model, table));
        if (own_rows && own_rows[table->index] >= 0)
            SC_TRY(expect_gradient(model, table, own_rows[table->index]));
    }
    return sc_comm_finish(model->comm, SCULL_OK);
}
