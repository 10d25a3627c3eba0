/* routes.c: from the ids that a plan will use to the distinct ones, in the order of their owners.
 */
#include "base/random.h"
#include "model/shards.h"

enum { PREFETCH_DISTANCE = 16 };

/* Room for routing a list of `count` ids. */
typedef struct router {
    int64_t count;
    int64_t *ids, *places; /* [count]: each id's place in the route, or -1 */
    int64_t *distinct;     /* [count]: as they first come; then their places */
    int64_t *table;        /* [1 << bits]: an open hash table of places in `distinct`, plus 1 */
    int bits;
} router;

static bool make_router(scull_model *model, int64_t count, router *r) {
    *r = (router){count, .bits = 1};
    while ((int64_t)1 << r->bits < 2 * count) r->bits++;
    int64_t words = 3 * count + ((int64_t)1 << r->bits);
    r->ids = sc_room_in(model->host, &model->shards->scratch, words * (int64_t)sizeof *r->ids);
    if (!r->ids) return false;
    r->places = r->ids + count;
    r->distinct = r->places + count;
    r->table = memset(r->distinct + count, 0, sizeof *r->table << r->bits);
    return true;
}

static uint64_t home_of(const router *r, int64_t id) {
    return sc_hash_mix(0, (uint64_t)id) >> (64 - r->bits);
}

/* Gives their number, and sets places within `distinct`. The plan itself reports an id outside the
 * table. */
static int64_t find_distinct(const router *r, int64_t height) {
    int64_t found = 0;
    for (int64_t i = 0; i < r->count; i++) {
        int64_t id = r->ids[i];
        if (i + PREFETCH_DISTANCE < r->count)
            __builtin_prefetch(&r->table[home_of(r, r->ids[i + PREFETCH_DISTANCE])]);
        r->places[i] = -1;
        if (id < 0 || id >= height) continue;
        uint64_t at = home_of(r, id);
        while (r->table[at] && r->distinct[r->table[at] - 1] != id)
            at = (at + 1) & (((uint64_t)1 << r->bits) - 1);
        if (!r->table[at]) r->distinct[found] = id, r->table[at] = ++found;
        r->places[i] = r->table[at] - 1;
    }
    return found;
}

/* A counting sort. The hash table has done its work, and holds the owners. */
static void sort_by_owner(const router *r, int64_t found, int64_t replicas, sc_id_route *route) {
    int64_t *starts = route->starts.sent, *owners = r->table;
    memset(starts, 0, (size_t)(replicas + 1) * sizeof *starts);
    for (int64_t i = 0; i < found; i++)
        starts[owners[i] = sc_owner_of_row(r->distinct[i], replicas)]++;
    for (int64_t i = 0; i < replicas; i++) starts[i + 1] += starts[i];
    for (int64_t i = found - 1; i >= 0; i--) {
        int64_t place = --starts[owners[i]];
        route->ids[place] = r->distinct[i] / replicas;
        r->distinct[i] = place;
    }
    for (int64_t i = 0; i < r->count; i++)
        if (r->places[i] >= 0) r->places[i] = r->distinct[r->places[i]];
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

static scull_status find_route(scull_model *model, const id_list *list, int64_t height, router *r) {
    if (!make_router(model, list->all.count, r)) return SCULL_ERR_MEMORY;
    SC_TRY(read_ids(model, list, r->ids));
    sort_by_owner(r, find_distinct(r, height), model->spec.replicas, list->route);
    return SCULL_OK;
}

/* In a plain step, the gradient has just the ids that were looked up. */
static scull_status find_route_again(scull_model *model, const id_list *list, int64_t height,
                                     const sc_id_route *last, router *r) {
    int64_t replicas = model->spec.replicas;
    if (list->all.count != r->count) return find_route(model, list, height, r);
    SC_TRY(read_ids(model, list, r->distinct));
    if (memcmp(r->distinct, r->ids, (size_t)r->count * sizeof *r->ids) != 0)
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
