/* table_target.c: whether a target of whole numbers is classes, such as digits, or counts. */
#include "data/table.h"

#include "base/list.h"
#include "base/number.h"

#include <math.h>

typedef struct histogram {
    int64_t values[SC_MOST_NUMBERED_CLASSES], uses[SC_MOST_NUMBERED_CLASSES]; /* rising values */
    int64_t count;
} histogram;

/* False if it is no whole number, or finds no room. */
static bool add_label(histogram *h, const char *text, int64_t uses, int64_t most) {
    int64_t at = 0, value;
    if (!sc_parse_integer(sc_cell_label(text, &(sc_label_buffer){{0}}), &value)) return false;
    while (at < h->count && h->values[at] < value) at++;
    if (at == h->count || h->values[at] != value) {
        if (h->count == most) return false;
        for (int64_t i = h->count++; i > at; i--)
            h->values[i] = h->values[i - 1], h->uses[i] = h->uses[i - 1];
        h->values[at] = value, h->uses[at] = 0;
    }
    h->uses[at] += uses;
    return true;
}

/* Whether the target is a few whole numbers that recur. */
static bool count_values(const sc_table *table, histogram *h) {
    int64_t most = sc_most_numbered_classes(table->rows), target = table->count - 1;
    bool are_few = true;
    sc_table_row row = sc_table_rows(table);
    while (are_few && sc_table_next(&row)) {
        sc_distinct *distinct = sc_distinct_in(table, &row, target);
        if (!distinct || !distinct->uses++)
            are_few = add_label(h, sc_cell_text(table, &row, target), 1, most);
    }
    const sc_spooled_column *c = &table->spool.columns[target];
    for (int64_t i = 0; i < c->count; c->distinct[i++].uses = 0)
        if (c->distinct[i].uses > 1)
            add_label(h, c->distinct[i].text, c->distinct[i].uses - 1, most);
    return are_few;
}

/* Counts rise to one peak, as far as chance shows, and then thin out. Many have more zeros. */
static bool thins_out(const histogram *h) {
    int64_t first = h->values[0] == 0, peak = first, last = h->count - 1;
    for (int64_t i = first; i <= last; i++)
        if (h->uses[i] > h->uses[peak]) peak = i;
    for (int64_t i = first; i < last; i++) {
        int64_t fall = (h->uses[i] - h->uses[i + 1]) * (i < peak ? 1 : -1);
        if ((double)fall > 3 * sqrt((double)(h->uses[i] + h->uses[i + 1]))) return false;
    }
    int64_t commonest = sc_max(h->uses[peak], h->uses[0]);
    return h->values[0] >= 0 && h->count >= 4 &&
           h->uses[last] * (h->count == 4 ? 25 : 10) <= commonest;
}

static bool is_named(sc_name_ends name, const char *words) {
    return sc_index_in(words, name.first) >= 0 || sc_index_in(words, name.last) >= 0;
}

bool sc_has_numbered_classes(const sc_table *table) {
    const sc_table_column *target = &table->columns[table->count - 1];
    histogram h = {0};
    if (!count_values(table, &h)) return false;
    if (h.count <= 2 || table->request->table.is_raw || table->request->wants_classes) return true;
    sc_name_ends name = sc_ends_of_name(target->name);
    if (is_named(name, "class|label|type|category|cluster|group|code|id|digit")) return true;
    bool are_counts = is_named(name, "count|counts|cnt|n|num|qty|quantity|total|amount|units|sold|"
                                     "sales|visits|orders|claims|days|hours|years|age") ||
                      sc_index_in("number|nr|nb", name.first) >= 0 || thins_out(&h);
    sc_notice(table->host, "%s: the target '%s' has %" PRId64 " whole numbers, which are taken %s",
              table->request->path, sc_printable_of(target->name).chars, h.count,
              are_counts ? "for counts; if they are classes, give --task classification"
                         : "for classes; if they are counts or amounts, give --task regression");
    return !are_counts;
}
