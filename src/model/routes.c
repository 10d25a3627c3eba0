/* routes.c: fills the slots and routes of sharded tables, from the ids that a plan will use. */
#include "model/distinct_ids.h"
#include "model/shards.h"

/* Room for routing a list of `count` ids. */
typedef struct router {
    int64_t count;
    int64_t *ids, *places; /* [count] */
    int64_t *scratch;      /* also room for `count` more ids */
} router;

static scull_status make_router(scull_model *model, int64_t count, router *r) {
    if (count > SC_MOST_ROUTED_IDS)
        return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                       "a replica looks up over 2^31 rows of a sharded table at once; give it a "
                       "smaller batch");
    int64_t *ids = sc_room_in(model->host, &model->shards->scratch,
                              2 * count * (int64_t)sizeof *ids + sc_routing_bytes(count));
    if (!ids) return SCULL_ERR_MEMORY;
    *r = (router){count, ids, ids + count, ids + 2 * count};
    return SCULL_OK;
}

/* A table's list of ids for one route. */
typedef struct id_list {
    int32_t slot, places_slot;
    sc_range all; /* empty if the plan has none */
    sc_id_route *route;
} id_list;

static id_list list_for(const scull_model *model, const sc_plan *ids_plan, sc_sharded_table *table,
                        int which) {
    const sc_step_spec *spec = &model->spec;
    id_list list = {
        sc_slot(spec, which == SC_SENT ? SC_SENT_IDS : SC_WANTED_IDS, table->index),
        sc_slot(spec, which == SC_SENT ? SC_SENT_PLACES : SC_WANTED_PLACES, table->index),
        .route = &table->routes[which]};
    for (const sc_slot_use *use = ids_plan->slots; use < ids_plan->slots + ids_plan->slot_count;
         use++)
        if (use->slot == list.slot) list.all.count = use->type.shape[0];
    return list;
}

/* A plan may have found that it can do without a slot that is filled for it. */
static scull_status provide(scull_model *model, int32_t slot, scull_operand type) {
    model->tensors[slot].type = type;
    return sc_allocate_slot(model, slot);
}

static scull_status make_room_for(scull_model *model, const id_list *list) {
    sc_id_route *route = list->route;
    if (!sc_reserve(model->host, &route->ids, &route->capacity, list->all.count + 1,
                    sizeof *route->ids))
        return SCULL_ERR_MEMORY;
    return provide(model, list->places_slot, sc_dense(SCULL_I64, 1, &list->all.count));
}

static scull_status read_ids(scull_model *model, const id_list *list, int64_t *ids) {
    return sc_move_held(model, list->slot, list->all, SCULL_I64, ids, false);
}

/* The plan itself reports an id outside the table. */
static scull_status find_route(scull_model *model, const id_list *list, int64_t height, router *r) {
    SC_TRY(make_router(model, list->all.count, r));
    SC_TRY(read_ids(model, list, r->ids));
    sc_route_ids((sc_id_routing){r->ids, r->count, height, model->spec.replicas, r->scratch,
                                 list->route->ids, list->route->starts.sent, r->places});
    return SCULL_OK;
}

/* In a plain step, the gradient has just the ids that were looked up. */
static scull_status find_route_again(scull_model *model, const id_list *list, int64_t height,
                                     const sc_id_route *last, router *r) {
    int64_t replicas = model->spec.replicas;
    if (list->all.count != r->count) return find_route(model, list, height, r);
    SC_TRY(read_ids(model, list, r->scratch));
    if (memcmp(r->scratch, r->ids, (size_t)r->count * sizeof *r->ids) != 0)
        return find_route(model, list, height, r);
    memcpy(list->route->starts.sent, last->starts.sent, (size_t)(replicas + 1) * sizeof(int64_t));
    memcpy(list->route->ids, last->ids, (size_t)last->starts.sent[replicas] * sizeof *last->ids);
    return SCULL_OK;
}

static scull_status find_routes(scull_model *model, const sc_plan *ids_plan,
                                sc_sharded_table *table) {
    const sc_step_spec *spec = &model->spec;
    int64_t height = spec->declarations[table->index].variable->type.shape[0];
    id_list wanted = list_for(model, ids_plan, table, SC_WANTED);
    id_list sent = list_for(model, ids_plan, table, SC_SENT);
    scull_operand rows = model->tensors[sc_slot(spec, SC_VALUE, table->index)].type;
    router r;
    rows.shape[0] = wanted.all.count;
    SC_TRY(provide(model, sc_slot(spec, SC_FETCHED_ROWS, table->index), rows));
    SC_TRY(make_room_for(model, &wanted));
    SC_TRY(make_room_for(model, &sent));
    SC_TRY(find_route(model, &wanted, height, &r));
    SC_TRY(sc_move_held(model, wanted.places_slot, wanted.all, SCULL_I64, r.places, true));
    SC_TRY(find_route_again(model, &sent, height, wanted.route, &r));
    return sc_move_held(model, sent.places_slot, sent.all, SCULL_I64, r.places, true);
}

scull_status sc_fetch_rows(scull_model *model, const sc_cached_plan *entry) {
    sc_shards *s = model->shards;
    SC_TRY(sc_plan_run(entry->ids_plan, "ids", model->memory, &model->arena));
    for (int64_t i = 0; i < s->table_count; i++)
        SC_TRY(find_routes(model, entry->ids_plan, &s->tables[i]));
    model->comm->planned_rows = s->planned_rows;
    return sc_ask_for_rows(model, sc_updates(entry->kind) ? entry->own : NULL);
}
