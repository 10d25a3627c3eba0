#include "data/stratify.h"

#include "base/shape.h"

#include <stdlib.h>

typedef struct stratum {
    sc_holdout part;     /* of the class's own rows */
    double share;        /* the rows that it would hold out, if they could be split */
    int64_t lot;         /* breaks ties */
    int64_t seen, taken; /* of its rows so far, and of those the held ones */
} stratum;

static int64_t class_of(const sc_array *labels, const sc_holdout *outer, int64_t row,
                        int64_t classes) {
    row = sc_kept_row(outer, row);
    double label = sc_element_real(labels->element, sc_array_element(labels, row)) + 0.5;
    return label >= 0 && label < (double)classes ? (int64_t)label : classes;
}

static bool can_give(const stratum *s) { return s->part.held < s->part.rows - 1; }

/* First those with nothing held out, and then by how far they are below their share. */
static int by_need(const void *first, const void *second) {
    const stratum *a = *(stratum *const *)first, *b = *(stratum *const *)second;
    double x = a->share - (double)a->part.held, y = b->share - (double)b->part.held;
    if (!a->part.held != !b->part.held) return a->part.held ? 1 : -1;
    if (x != y) return x < y ? 1 : -1;
    return (a->lot > b->lot) - (a->lot < b->lot);
}

/* Rounds each share down, and deals out the rows that are left. queue: [count], overwritten. */
static void apportion(stratum *strata, stratum **queue, int64_t count, const sc_holdout *whole) {
    int64_t left = whole->held, waiting = 0;
    stratum *largest = strata;
    for (stratum *s = strata; s < strata + count; s++) {
        s->share = (double)s->part.rows * (double)whole->held / (double)whole->rows;
        s->part.held = sc_max(sc_min((int64_t)s->share, s->part.rows - 1), 0);
        s->lot = sc_shuffled(s - strata, count, whole->seed, 0);
        s->part.seed = whole->seed + ((uint64_t)(s - strata) << 32);
        left -= s->part.held;
        if (can_give(s)) queue[waiting++] = s;
        if (s->part.rows > largest->part.rows) largest = s;
    }
    qsort(queue, (size_t)waiting, sizeof *queue, by_need);
    while (left > 0) {
        int64_t still_waiting = 0;
        for (int64_t i = 0; i < waiting; i++) {
            if (left > 0) queue[i]->part.held++, left--;
            if (can_give(queue[i])) queue[still_waiting++] = queue[i];
        }
        waiting = still_waiting;
    }
    /* Rare classes matter most to the scores, so the largest spares them up to a quarter. */
    for (int64_t i = 0; i < waiting && (double)largest->part.held - 1 >= 0.75 * largest->share; i++)
        if (!queue[i]->part.held) queue[i]->part.held++, largest->part.held--;
}

static scull_status stratify(sc_region *region, const sc_array *labels, const sc_holdout *outer,
                             int64_t classes, stratum *strata, stratum **queue,
                             sc_holdout *holdout) {
    int64_t spare = holdout->rows;
    for (int64_t row = 0; row < holdout->rows; row++)
        spare -= !strata[class_of(labels, outer, row, classes)].part.rows++;
    if (!spare) return SCULL_OK;
    holdout->held = sc_min(holdout->held, spare);
    apportion(strata, queue, classes + 1, holdout);
    holdout->listed = sc_region_alloc(region, (size_t)holdout->held, sizeof *holdout->listed);
    if (!holdout->listed) return SCULL_ERR_MEMORY;
    for (int64_t row = 0, held = 0; row < holdout->rows; row++) {
        stratum *s = &strata[class_of(labels, outer, row, classes)];
        if (s->taken < s->part.held && s->seen == sc_held_row(&s->part, s->taken)) {
            holdout->listed[held++] = row;
            s->taken++;
        }
        s->seen++;
    }
    return SCULL_OK;
}

scull_status sc_stratify(sc_region *region, const sc_array *labels, const sc_holdout *outer,
                         int64_t classes, sc_holdout *holdout, sc_absent_classes *absent) {
    stratum *strata = sc_alloc(region->host, (size_t)classes + 1, sizeof *strata);
    stratum **queue = strata ? sc_alloc(region->host, (size_t)classes + 1, sizeof *queue) : NULL;
    scull_status status =
        queue ? stratify(region, labels, outer, classes, strata, queue, holdout) : SCULL_ERR_MEMORY;
    *absent = (sc_absent_classes){0};
    for (int64_t i = 0; i < classes && !status && holdout->listed; i++)
        if (strata[i].part.rows && !strata[i].part.held && !absent->count++) absent->first = i;
    sc_free(region->host, strata);
    sc_free(region->host, queue);
    return status;
}
