/* holdout.c: which samples are kept from training: first those to test on, and then of the others
 * those to validate on. */
#include "data/reader.h"
#include "data/stratify.h"
#include "formats/quote.h"

#include <stdlib.h>

static int by_falling_value(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a < b) - (a > b);
}

/* The count nearest to `wanted` that parts no equal keys and leaves some; 0 if all are equal. */
static int64_t nearest_cut(const double *sorted, int64_t count, int64_t wanted) {
    int64_t below = wanted, above = wanted;
    while (below > 0 && sorted[below] == sorted[below - 1]) below--;
    while (above < count && sorted[above] == sorted[above - 1]) above++;
    return above == count || (below && wanted - below <= above - wanted) ? below : above;
}

static scull_status take_highest_keys(sc_reading *reading, const sc_holdout *outer,
                                      sc_holdout *part) {
    sc_region *region = &reading->data->store.region;
    double *sorted = sc_alloc_raw(region->host, (size_t)part->rows, sizeof *sorted);
    if (!sorted) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < part->rows; i++) sorted[i] = reading->keys[sc_kept_row(outer, i)];
    qsort(sorted, (size_t)part->rows, sizeof *sorted, by_falling_value);
    part->held = nearest_cut(sorted, part->rows, part->held);
    double highest_kept = sorted[part->held];
    sc_free(region->host, sorted);
    if (!part->held) return SCULL_OK;
    part->listed = sc_region_alloc(region, (size_t)part->held, sizeof *part->listed);
    if (!part->listed) return SCULL_ERR_MEMORY;
    for (int64_t i = 0, held = 0; i < part->rows; i++)
        if (reading->keys[sc_kept_row(outer, i)] > highest_kept) part->listed[held++] = i;
    return SCULL_OK;
}

/* *part: of the rows that `outer` keeps, numbered among themselves. */
static scull_status choose_part(sc_reading *reading, const sc_array *target,
                                const sc_holdout *outer, bool is_tested, sc_holdout *part) {
    const sc_data_request *request = reading->request;
    const sc_schema *schema = reading->schema;
    const scull_host *host = schema->region.host;
    const sc_names *names = &schema->classes;
    double fraction = is_tested ? request->holdout : request->validation;
    *part = sc_holdout_of(outer->rows - outer->held, fraction, request->seed);
    if (fraction == 0) return SCULL_OK;
    if (reading->keys && part->held) SC_TRY(take_highest_keys(reading, outer, part));
    if (!part->held)
        return sc_fail(host, SCULL_ERR_DATA, "%s: it has one %s%s, so none can be held out; %s",
                       request->path,
                       !reading->keys        ? "sample"
                       : request->table.time ? "time"
                                             : "group",
                       is_tested ? "" : " to train on",
                       is_tested ? "leave --holdout out" : "give --validation 0");
    int64_t classes = schema->loss == SC_LOSS_BCE ? 2 : names->count;
    if (reading->keys || !schema->is_stratified || !target || !classes ||
        schema->target.sample.rank)
        return SCULL_OK;
    sc_absent_classes absent;
    SC_TRY(sc_stratify(&reading->data->store.region, target, outer, classes, part, &absent));
    const char *first = names->count ? names->items[absent.first].text : absent.first ? "1" : "0";
    if (absent.count && is_tested)
        sc_notice(host,
                  "%s: classes too rare to be held out are not tested: %" PRId64 ", the first '%s'",
                  request->path, absent.count, sc_printable_of(first).chars);
    return SCULL_OK;
}

/* ---- Repeated samples ---- */

typedef struct copy {
    double identity;
    int64_t row;
} copy;

static int by_identity(const void *first, const void *second) {
    const copy *a = first, *b = second;
    if (a->identity != b->identity) return a->identity < b->identity ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* firsts: [rows], set to the first row with the same inputs. Gives whether any is repeated. */
static bool find_firsts(const sc_reading *reading, copy *copies, int64_t *firsts) {
    int64_t rows = reading->data->samples, repeated = 0;
    for (int64_t i = 0; i < rows; i++) copies[i] = (copy){reading->identities[i], i};
    qsort(copies, (size_t)rows, sizeof *copies, by_identity);
    for (int64_t i = 0; i < rows; i++) {
        bool repeats = i && copies[i].identity == copies[i - 1].identity;
        firsts[copies[i].row] = repeats ? firsts[copies[i - 1].row] : copies[i].row;
        repeated += repeats;
    }
    return repeated;
}

/* Chooses among first occurrences, and their repeats follow them. is_held: [rows]. */
static scull_status choose_among_firsts(sc_reading *reading, const sc_array *target,
                                        const sc_holdout *outer, bool is_tested,
                                        const int64_t *firsts, bool *is_held, sc_holdout *part) {
    sc_holdout passed = {.rows = outer->rows}, chosen;
    passed.listed =
        sc_region_alloc(&reading->data->store.region, (size_t)outer->rows, sizeof *firsts);
    if (!passed.listed) return SCULL_ERR_MEMORY;
    for (int64_t row = 0, held = 0; row < outer->rows; row++) {
        bool is_out = held < outer->held && sc_held_row(outer, held) == row;
        held += is_out;
        if (is_out || firsts[row] != row) passed.listed[passed.held++] = row;
    }
    SC_TRY(choose_part(reading, target, &passed, is_tested, &chosen));
    for (int64_t i = 0; i < chosen.held; i++)
        is_held[sc_kept_row(&passed, sc_held_row(&chosen, i))] = true;
    *part = (sc_holdout){outer->rows - outer->held, 0, chosen.seed, passed.listed};
    for (int64_t i = 0; i < part->rows; i++)
        if (is_held[firsts[sc_kept_row(outer, i)]]) part->listed[part->held++] = i;
    return SCULL_OK;
}

static scull_status choose_whole_part(sc_reading *reading, const sc_array *target,
                                      const sc_holdout *outer, bool is_tested, sc_holdout *part) {
    double fraction = is_tested ? reading->request->holdout : reading->request->validation;
    if (!reading->identities || fraction == 0)
        return choose_part(reading, target, outer, is_tested, part);
    sc_region scratch = {.host = reading->schema->region.host};
    copy *copies = sc_region_alloc(&scratch, (size_t)outer->rows, sizeof *copies);
    int64_t *firsts = sc_region_alloc(&scratch, (size_t)outer->rows, sizeof *firsts);
    bool *is_held = sc_region_alloc(&scratch, (size_t)outer->rows, sizeof *is_held);
    scull_status status = SCULL_ERR_MEMORY;
    if (copies && firsts && is_held)
        status = find_firsts(reading, copies, firsts)
                     ? choose_among_firsts(reading, target, outer, is_tested, firsts, is_held, part)
                     : choose_part(reading, target, outer, is_tested, part);
    sc_region_free(&scratch);
    return status;
}

/* ---- Both parts ---- */

/* Numbers the validation's rows as the data does, and joins them to the test's. */
static scull_status join_parts(sc_dataset *data, sc_holdout inner) {
    const sc_holdout *tested = &data->tested;
    int64_t all = tested->held + inner.held;
    int64_t *rows = sc_region_alloc(&data->store.region, (size_t)(all + inner.held), sizeof *rows);
    if (!rows) return SCULL_ERR_MEMORY;
    int64_t *validated = rows + all;
    for (int64_t i = 0; i < inner.held; i++)
        validated[i] = sc_kept_row(tested, sc_held_row(&inner, i));
    for (int64_t t = 0, v = 0; t + v < all;) {
        int64_t next = t < tested->held ? sc_held_row(tested, t) : INT64_MAX, at = t + v;
        bool is_validated = v < inner.held && validated[v] < next;
        rows[at] = is_validated ? validated[v] : next;
        v += is_validated, t += !is_validated;
    }
    data->validated = (sc_holdout){data->samples, inner.held, inner.seed, validated};
    data->holdout = (sc_holdout){data->samples, all, inner.seed, rows};
    return SCULL_OK;
}

scull_status sc_choose_holdout(sc_reading *reading, const sc_array *target) {
    sc_dataset *data = reading->data;
    sc_holdout none = {.rows = data->samples}, inner;
    SC_TRY(choose_whole_part(reading, target, &none, true, &data->tested));
    SC_TRY(choose_whole_part(reading, target, &data->tested, false, &inner));
    data->holdout = data->tested;
    return inner.held ? join_parts(data, inner) : SCULL_OK;
}
