#include "sources/export_table.h"

#include "data/cells.h"
#include "graph/ops/ops.h"

#include <math.h>
#include <stdio.h>

typedef struct features {
    scull_graph *g;
    sc_node **numbers, **ids;
    sc_input_counts count; /* so far */
} features;

static sc_node *input_for(scull_graph *g, const char *name, scull_dtype dtype, int64_t width) {
    return scull_input(g, name, dtype, 2, (int64_t[]){scull_unknown(g, "batch"), width});
}

/* An index outside the field's values takes the row before them. */
static void add_id(features *f, sc_node *index, int64_t values) {
    scull_graph *g = f->g;
    sc_node *none = sc_integer(g, -1);
    index = scull_where(g, scull_less(g, index, sc_integer(g, values)), index, none);
    f->ids[f->count.ids++] =
        sc_plus(g, scull_maximum(g, index, none), (double)f->count.id_rows + 1);
    f->count.id_rows += 1 + values;
}

static sc_node *quotient(scull_graph *g, sc_node *x, double divisor) {
    return scull_floor(g, scull_div(g, x, sc_like(g, x, divisor)));
}

static sc_node *rest_of(scull_graph *g, sc_node *x, double divisor) {
    return scull_sub(g, x, sc_times(g, quotient(g, x, divisor), divisor));
}

/* From 0. Years are counted from March, so that a leap day is their last. */
static sc_node *month_of(scull_graph *g, sc_node *day) {
    enum {
        TO_1970 = 719468,
        IN_400_YEARS = 146097,
        IN_4_YEARS = 1461,
        IN_5_MONTHS = 153
    }; /* days */
    day = sc_plus(g, day, TO_1970);
    day = quotient(g, rest_of(g, sc_plus(g, sc_times(g, day, 4), 3), IN_400_YEARS), 4);
    day = quotient(g, rest_of(g, sc_plus(g, sc_times(g, day, 4), 3), IN_4_YEARS), 4);
    sc_node *from_march = quotient(g, sc_plus(g, sc_times(g, day, 5), 2), IN_5_MONTHS);
    return rest_of(g, sc_plus(g, from_march, 2), 12);
}

/* As sc_date_parts. */
static void add_date_parts(features *f, sc_node *days, sc_node *is_given) {
    scull_graph *g = f->g;
    sc_node *day = scull_floor(g, days), *parts[SC_DATE_PARTS];
    parts[0] = month_of(g, day);
    parts[1] = rest_of(g, sc_plus(g, day, 3), 7);
    parts[2] = quotient(g, sc_plus(g, sc_times(g, scull_sub(g, days, day), 24 * 3600), 0.5), 3600);
    for (int i = 0; i < SC_DATE_PARTS; i++) {
        sc_node *part = scull_where(g, is_given, parts[i], sc_like(g, days, -1));
        add_id(f, scull_cast(g, part, SCULL_I64), sc_date_part_values[i]);
    }
}

static void add_number(features *f, const sc_column *column) {
    enum { MOST_OFFSET = 100 }; /* deviations from 0, beyond which f32 loses too many digits */
    scull_graph *g = f->g;
    bool is_fine = column->kind == SC_DATE || fabs(column->mean) > MOST_OFFSET * column->scale;
    sc_node *x = input_for(g, column->name, is_fine ? SCULL_F64 : SCULL_F32, 1);
    sc_node *is_given = scull_equal(g, x, x);
    sc_node *standard = scull_sub(g, x, sc_like(g, x, column->mean));
    standard = scull_cast(g, scull_div(g, standard, sc_like(g, x, column->scale)), SCULL_F32);
    f->numbers[f->count.numbers++] = sc_zero_unless(g, is_given, standard);
    if (column->has_missing)
        f->numbers[f->count.numbers++] = scull_cast(g, scull_not(g, is_given), SCULL_F32);
    if (column->kind == SC_DATE) add_date_parts(f, x, is_given);
}

/* An output cannot have an input's name. */
static void add_output(scull_graph *after, scull_graph *before, const char *name, sc_node *y) {
    char other[64];
    snprintf(other, sizeof other, "%s%s", scull_lookup(before, name) ? "model_" : "", name);
    scull_output(after, other, y);
}

void sc_build_table_graphs(const sc_schema *schema, scull_graph *before, scull_graph *after) {
    sc_input_counts all = sc_count_inputs(&schema->columns);
    features f = {before, sc_graph_alloc(before, all.numbers, sizeof(sc_node *)),
                  .ids = sc_graph_alloc(before, all.ids, sizeof(sc_node *))};
    for (int64_t i = 0; i < schema->columns.count - 1 && !sc_failed(before); i++) {
        const sc_column *column = &schema->columns.items[i];
        if (column->kind == SC_CATEGORY)
            add_id(&f, input_for(before, column->name, SCULL_I64, 1), column->categories.count);
        else
            add_number(&f, column);
    }
    if (f.count.numbers)
        scull_output(before, SC_INPUT_NAME, scull_concat(before, f.count.numbers, f.numbers, 1));
    if (f.count.ids) scull_output(before, SC_IDS, scull_concat(before, f.count.ids, f.ids, 1));

    int64_t width = schema->loss == SC_LOSS_CROSS_ENTROPY ? schema->classes.count : 1;
    sc_node *y = input_for(after, SC_OUTPUT, SCULL_F32, width);
    if (schema->loss == SC_LOSS_MSE)
        y = sc_plus(after, sc_times(after, y, schema->target_scale), schema->target_mean);
    add_output(after, before, SC_OUTPUT, y);
    if (schema->loss != SC_LOSS_MSE)
        add_output(after, before, SC_PROBABILITIES,
                   input_for(after, SC_PROBABILITIES, SCULL_F32, width));
}
