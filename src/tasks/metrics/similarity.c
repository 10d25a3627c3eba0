/* similarity.c: how well embeddings do, whatever the batches were. Each anchor looks for its
 * positive among all the distinct positives and negatives, and pairs with scores are all compared
 * with each other. That takes the square of their number, so many samples are judged in several
 * pools. */
#include "base/math.h"
#include "tasks/texts.h"

#include <math.h>
#include <stdlib.h>

enum { LARGEST_POOL = 4096 };
enum { IS_DONE, LOSS, AT_1, AT_10, RECIPROCAL_RANK, SPEARMAN, SUMS };
/* A record is one of these. The second goes on with a number for each text, and then the vectors.
 */
enum { SIMILARITY, SCORE, SCORED_RECORD };
enum { SAMPLE, NUMBERS };

static int64_t width_of(const sc_task *task) {
    return task->source->signature.text->embedding_size;
}
static int64_t texts_of(const sc_task *task) {
    return sc_elements(&task->head.shape) / width_of(task);
}

static int64_t record_size(const sc_task *task) {
    return sc_has_scores(task) ? SCORED_RECORD : NUMBERS + texts_of(task) * (1 + width_of(task));
}

static int64_t sum_count(const sc_task *task) {
    (void)task;
    return SUMS;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        sums[0] += a[i] * b[i], sums[1] += a[i + 1] * b[i + 1], sums[2] += a[i + 2] * b[i + 2],
            sums[3] += a[i + 3] * b[i + 3];
    for (; i < count; i++) sums[0] += a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* What a vector is divided by. */
static double length_of(const sc_task *task, const double *vector) {
    if (task->source->signature.text->compares_by_dot) return 1;
    return fmax(sqrt(dot(vector, vector, width_of(task))), 1e-12);
}

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    int64_t texts = texts_of(task), width = width_of(task);
    for (int64_t i = 0; i < outputs->batch->samples; i++) {
        const double *x = outputs->values + i * texts * width;
        double *record = state->records + record_size(task) * state->record_count++;
        if (sc_has_scores(task)) {
            record[SIMILARITY] =
                dot(x, x + width, width) / (length_of(task, x) * length_of(task, x + width));
            record[SCORE] = sc_target_at(outputs->batch, i);
            continue;
        }
        record[SAMPLE] = (double)outputs->batch->indices[i];
        for (int64_t text = 0; text < texts; text++, x += width) {
            double length = length_of(task, x), *vector = record + NUMBERS + texts + text * width;
            record[NUMBERS + text] = sc_target_at(outputs->batch, i * texts + text);
            for (int64_t j = 0; j < width; j++) vector[j] = x[j] / length;
        }
    }
}

static int compare(double a, double b) { return (a > b) - (a < b); }

/* By the second value of a record, then the first. */
static int by_second(const void *first, const void *second) {
    const double *a = first, *b = second;
    return a[1] != b[1] ? compare(a[1], b[1]) : compare(a[0], b[0]);
}

/* log(exp(a) + exp(b)) */
static double log_sum(double a, double b) {
    double top = fmax(a, b);
    return top == -INFINITY ? top : top + sc_log_f64(1 + sc_exp_f64(fmin(a, b) - top));
}

/* ---- Anchors ---- */

typedef struct pool {
    const sc_task *task;
    double *records; /* those of one anchor are side by side */
    int64_t count, size, texts;
} pool;

static double *number_at(const pool *p, int64_t row, int64_t text) {
    return p->records + row * p->size + NUMBERS + text;
}

static const double *vector_at(const pool *p, int64_t row, int64_t text) {
    return number_at(p, row, p->texts) + text * width_of(p->task);
}

/* A repeat's number n becomes -1 - n. */
static void mark_repeats(const pool *p) {
    int64_t each = p->texts - 1;
    for (int64_t i = 0; i < p->count * each; i++) {
        double *number = number_at(p, i / each, 1 + i % each);
        for (int64_t j = 0; j < i && *number >= 0; j++)
            if (*number_at(p, j / each, 1 + j % each) == *number) *number = -1 - *number;
    }
}

/* Whether it is the anchor of those rows, or one of its positives. */
static bool is_right(const pool *p, int64_t first, int64_t end, double number) {
    for (int64_t row = first; row < end; row++)
        if (*number_at(p, row, 1) == number || *number_at(p, row, 1) == -1 - number) return true;
    return *number_at(p, first, 0) == number;
}

static void rank_positive(const pool *p, int64_t row, int64_t first, int64_t end, double *sums) {
    int64_t width = width_of(p->task), rank = 1;
    double own = dot(vector_at(p, row, 0), vector_at(p, row, 1), width), total = 1;
    for (int64_t other = 0; other < p->count; other++)
        for (int64_t text = 1; text < p->texts; text++) {
            double number = *number_at(p, other, text);
            if (number < 0 || is_right(p, first, end, number)) continue;
            double gap = dot(vector_at(p, row, 0), vector_at(p, other, text), width) - own;
            rank += !(gap < 0);
            total += sc_exp_f64(fmin(sc_similarity_scale(p->task) * gap, 600));
        }
    sums[LOSS] += isnan(own) ? NAN : sc_log_f64(total);
    sums[AT_1] += rank == 1;
    sums[AT_10] += rank <= 10;
    sums[RECIPROCAL_RANK] += 1 / (double)rank;
}

static void rank_all(const sc_task *task, sc_metric_state *state) {
    int64_t count = state->record_count, size = record_size(task),
            pools = sc_ceil_div(count, LARGEST_POOL);
    qsort(state->records, (size_t)count, (size_t)size * sizeof(double), by_second);
    for (int64_t i = 0; i < pools; i++) {
        int64_t start = count * i / pools;
        pool p = {task, state->records + start * size, count * (i + 1) / pools - start, size,
                  texts_of(task)};
        mark_repeats(&p);
        for (int64_t row = 0, first = 0, end = 0; row < p.count; row++) {
            if (row == end) first = row;
            while (end < p.count && *number_at(&p, end, 0) == *number_at(&p, row, 0)) end++;
            rank_positive(&p, row, first, end, state->sums);
        }
    }
    for (int i = LOSS; i <= RECIPROCAL_RANK; i++) state->sums[i] /= (double)count;
}

/* ---- Scores ---- */

/* Puts each second value's rank in the place of the first, and the first in its place. Equal values
 * share their mean rank, and the ranks are centred. */
static void rank_and_swap(double (*records)[SCORED_RECORD], int64_t count) {
    qsort(records, (size_t)count, sizeof *records, by_second);
    for (int64_t first = 0, end = 0; first < count;) {
        while (end < count && records[end][1] == records[first][1]) end++;
        for (double rank = (double)(first + end - count) / 2; first < end; first++)
            records[first][1] = records[first][0], records[first][0] = rank;
    }
}

static void order_all(const sc_task *task, sc_metric_state *state) {
    double(*records)[SCORED_RECORD] = (void *)state->records, scale = sc_similarity_scale(task);
    int64_t count = state->record_count;
    state->sums[LOSS] = state->sums[SPEARMAN] = NAN;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(records[i][SIMILARITY])) return;
    qsort(records, (size_t)count, sizeof *records, by_second);
    double loss = 0, below = -INFINITY, products = 0, squares[2] = {0};
    for (int64_t i = 0, lower = 0; i < count; i++) {
        for (; records[lower][SCORE] < records[i][SCORE]; lower++)
            below = log_sum(below, scale * records[lower][SIMILARITY]);
        if (lower) loss = log_sum(loss, below - scale * records[i][SIMILARITY]);
    }
    for (int i = 0; i < 2; i++) rank_and_swap(records, count);
    for (int64_t i = 0; i < count; i++) {
        products += records[i][0] * records[i][1];
        for (int j = 0; j < 2; j++) squares[j] += records[i][j] * records[i][j];
    }
    state->sums[LOSS] = loss;
    state->sums[SPEARMAN] = products / sqrt(squares[0] * squares[1]);
}

/* ---- The metrics ---- */

static double value_at(const sc_task *task, sc_metric_state *state, int place) {
    if (!state->sums[IS_DONE]) (sc_has_scores(task) ? order_all : rank_all)(task, state);
    state->sums[IS_DONE] = 1;
    return state->sums[place];
}

static double loss(const sc_task *task, sc_metric_state *state) {
    return value_at(task, state, LOSS);
}
static double at_1(const sc_task *task, sc_metric_state *state) {
    return value_at(task, state, AT_1);
}
static double at_10(const sc_task *task, sc_metric_state *state) {
    return value_at(task, state, AT_10);
}
static double mrr(const sc_task *task, sc_metric_state *state) {
    return value_at(task, state, RECIPROCAL_RANK);
}
static double spearman(const sc_task *task, sc_metric_state *state) {
    return value_at(task, state, SPEARMAN);
}

static bool has_scores(const sc_task *task) { return sc_has_scores(task); }
static bool has_anchors(const sc_task *task) { return !sc_has_scores(task); }

#define READER(word)                                                                               \
    SC_METRIC_NAME(word), .higher_is_better = true, .is_optional = true,                           \
                          .reads = &sc_metric_similarity_loss

const sc_metric sc_metric_similarity_loss = {SC_METRIC_NAME("loss"), .sum_count = sum_count,
                                             .size_of_record = record_size, .update = update,
                                             .result = loss};
const sc_metric sc_metric_recall_at_1 = {READER("recall_at_1"), .is_fraction = true,
                                         .applies = has_anchors, .result = at_1};
const sc_metric sc_metric_recall_at_10 = {READER("recall_at_10"), .is_fraction = true,
                                          .applies = has_anchors, .result = at_10};
const sc_metric sc_metric_retrieval_mrr = {READER("mrr"), .applies = has_anchors, .result = mrr};
const sc_metric sc_metric_spearman = {READER("spearman"), .applies = has_scores,
                                      .result = spearman};
