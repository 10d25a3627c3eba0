/* shards.h: how replicas ask one another for what only one of them holds.
 *
 * They meet in rounds. Each brings one request, or none, and answers those of all the others. So
 * replicas need not make the same calls: one with fewer micro-batches, or with nothing to predict,
 * goes on with empty rounds until nobody asks any more. */
#ifndef SC_SHARDS_H
#define SC_SHARDS_H

#include "model/access.h"
#include "model/model.h"

/* Memory of the host's that only grows. Start as {0}. */
typedef struct sc_bytes_buffer {
    char *data;
    int64_t capacity;
} sc_bytes_buffer;

/* The distinct ids of a list, by their owners. */
typedef struct sc_id_route {
    int64_t *ids; /* each within its owner's part */
    int64_t capacity;
    sc_row_starts starts; /* `received` is for the ids that the others have for this replica */
} sc_id_route;

enum { SC_WANTED, SC_SENT, SC_ROUTES };

typedef struct sc_sharded_table {
    int64_t index; /* of its declaration */
    sc_id_route routes[SC_ROUTES];
    /* For answering: a plan that gathers `capacity` rows of the part, and its memory. */
    sc_plan *plan;
    int64_t capacity;
    sc_buffer asked, rows;
} sc_sharded_table;

typedef enum sc_wish { SC_WANTS_NOTHING, SC_WANTS_ELEMENTS, SC_WANTS_ROWS } sc_wish;

/* What a replica tells another at the start of a round. */
typedef struct sc_shard_request {
    int64_t wish;
    int64_t slot; /* and range: of the elements */
    sc_range range;
    int64_t id_counts[][SC_ROUTES]; /* [tables]: for that replica */
} sc_shard_request;

typedef struct sc_shards {
    sc_sharded_table *tables;
    int64_t table_count;
    sc_row_starts *planned_rows; /* [declarations], for the communicator */
    char *requests, *others;     /* each [replicas] requests: to them, and from them */
    sc_row_starts one_each, starts;
    sc_bytes_buffer sent, received, scratch;
} sc_shards;

static inline int64_t sc_request_bytes(const sc_shards *shards) {
    return (int64_t)(sizeof(sc_shard_request) +
                     (size_t)shards->table_count * SC_ROUTES * sizeof(int64_t));
}
static inline sc_shard_request *sc_request_at(const sc_shards *shards, char *all, int64_t replica) {
    return (sc_shard_request *)(void *)(all + replica * sc_request_bytes(shards));
}

/* shards.c */
scull_status sc_open_shards(scull_model *model);
void sc_close_shards(scull_model *model);
/* NULL when there is no memory. What it held is lost. */
void *sc_room_in(const scull_host *host, sc_bytes_buffer *buffer, int64_t bytes);
/* A round that asks for the rows on the tables' routes. own_rows: in an update, as sc_replication's
 * `own`; else NULL. */
scull_status sc_ask_for_rows(scull_model *model, const int64_t *own_rows);
/* As sc_read_elements and sc_write_elements. */
scull_status sc_read_sharded(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                             char *data);
scull_status sc_write_sharded(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                              const char *data);

/* routes.c */
/* Runs the entry's ids_plan, and fills the slots that its plan has for the tables. For an update it
 * also sets their model->capacities. */
scull_status sc_fetch_rows(scull_model *model, const sc_cached_plan *entry);

/* rows.c: the rest of a round in which a replica wants rows. */
scull_status sc_exchange_table_rows(scull_model *model, const int64_t *own_rows);

#endif
