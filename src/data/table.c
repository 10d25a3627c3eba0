/* table.c: the reader of tables, which takes the steps of table.h. */
#include "data/table.h"

#include "formats/foreign.h"

typedef struct state {
    sc_table table;
    bool needs_fitting; /* the schema lacks the target, and perhaps all else */
} state;

static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    (void)reading;
    *is_recognized = true;
    return SCULL_OK;
}

static scull_status scan(sc_reading *reading) {
    sc_schema *schema = reading->schema;
    const scull_host *host = schema->region.host;
    SC_TRY(sc_refuse_structured_text(host, reading->request->path, &reading->head));
    state *s = reading->state = sc_region_alloc(&reading->data->store.region, 1, sizeof *s);
    if (!s) return SCULL_ERR_MEMORY;
    sc_table *table = &s->table;
    *table = (sc_table){host, reading->request, schema, .region.host = host,
                        .is_workbook = reading->head.is_workbook};
    if (!schema->is_fitted) schema->columns.rules = SC_TABLE_RULES;
    SC_TRY(sc_table_read(table));
    if (!schema->is_fitted) schema->columns.separator = table->separator;
    s->needs_fitting = schema->loss == SC_LOSS_UNKNOWN;
    table->known_count = schema->is_fitted ? table->count - s->needs_fitting : 0;
    SC_TRY(sc_table_survey(table));
    if (s->needs_fitting) {
        SC_TRY(sc_table_choose_kinds(table));
        reading->summary.labels_are_words =
            sc_apparent_kind(table, &table->columns[table->count - 1]) != SC_NUMBER;
    }
    if (table->key && reading->request->table.time && reading->request->with_target) {
        bool is_number = sc_apparent_kind(table, table->key) == SC_NUMBER;
        table->time = (sc_column){
            table->key->name, is_number ? SC_NUMBER : SC_DATE, "", "", SC_UNDECIDED, SC_UNDECIDED,
            .scale = 1};
        table->key->column = &table->time;
    }
    reading->summary.rows = table->rows;
    return sc_table_choose_readings(table);
}

static scull_status fit_target(sc_reading *reading) {
    state *s = reading->state;
    return s->needs_fitting ? sc_table_fit_target(&s->table) : SCULL_OK;
}

static scull_status encode(sc_reading *reading) {
    state *s = reading->state;
    sc_dataset *data = reading->data;
    sc_array labels = {0};
    SC_TRY(sc_check_short_rows(&s->table));
    data->samples = s->table.rows;
    if (reading->request->with_target && reading->schema->classes.count)
        SC_TRY(sc_table_encode_labels(&s->table, data, &labels));
    SC_TRY(sc_table_name_rows(&s->table, data));
    SC_TRY(sc_table_holdout_keys(&s->table, &reading->keys));
    SC_TRY(sc_choose_holdout(reading, labels.data ? &labels : NULL));
    if (s->needs_fitting) SC_TRY(sc_table_fit(&s->table, &data->holdout));
    return sc_table_encode(&s->table, data, labels);
}

static void close_table(sc_reading *reading) {
    state *s = reading->state;
    for (int64_t i = 0; i < s->table.count; i++) sc_names_free(&s->table.columns[i].spellings);
    sc_spool_free(&s->table.spool);
    sc_region_free(&s->table.region);
}

const sc_data_reader sc_table_reader = {SC_TABLE_DATA, recognizes, scan,
                                        fit_target,    encode,     close_table};
