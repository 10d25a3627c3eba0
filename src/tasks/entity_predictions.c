/* entity_predictions.c: the entities in each record, as JSON Lines or CSV; or each token's logits,
 * as an npz file. Places count characters, as Python's do. */
#include "base/dtype.h"
#include "base/math.h"
#include "base/number.h"
#include "formats/csv_writer.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "formats/npz_writer.h"
#include "tasks/texts.h"

#include <math.h>

enum { ARRAY_MEMORY = 16 << 20, SCORE_DIGITS = 6 };

typedef struct word {
    sc_word_mark mark; /* with the predicted tag */
    double probability;
} word;

typedef struct predictor {
    const sc_task *task;
    const char *path;
    sc_writer file;
    sc_csv_writer csv; /* unless its `out` is NULL */
    bool writes_logits;
    sc_sample_origin origin; /* of the record whose words are being gathered */
    const char *id;          /* that record's; or NULL */
    word *words;
    int64_t count, capacity;
} predictor;

static scull_status open_entities(const sc_task *task, int64_t batch_size, const char *path,
                                  void **state) {
    static const char *const header[] = {"start", "end", "text", "label", "score"};
    predictor *p = *state = sc_alloc(task->host, 1, sizeof *p);
    (void)batch_size;
    if (!p) return SCULL_ERR_MEMORY;
    *p = (predictor){task, path, .writes_logits = sc_path_ends_with(path, ".npz"),
                     .origin = *sc_text_samples_of(task->data)->origins};
    if (p->writes_logits) {
        int64_t shape[] = {task->data->samples, sc_longest_bucket(task->data),
                           task->schema->classes.count};
        scull_operand all = sc_dense(SCULL_F32, 3, shape);
        sc_writer_spool(&p->file, task->host, ARRAY_MEMORY);
        sc_npy_put_header(&p->file, sc_element_of(SCULL_F32), &all);
        return SCULL_OK;
    }
    sc_writer_replace(&p->file, task->host, path);
    if (!sc_path_ends_with(path, ".csv")) return SCULL_OK;
    p->csv.out = &p->file;
    sc_csv_put(&p->csv, "", task->data->id_column ? task->data->id_column : "record");
    for (int i = 0; i < SC_COUNT(header); i++) sc_csv_put(&p->csv, header[i], "");
    sc_csv_end_row(&p->csv);
    return SCULL_OK;
}

/* ---- A record ---- */

/* Walks on through a text. */
typedef struct cursor {
    const char *text;
    int64_t byte, character;
} cursor;

static json_int_t character_at(cursor *c, int64_t byte) {
    for (; c->byte < byte; c->byte++) c->character += (c->text[c->byte] & 0xc0) != 0x80;
    return c->character;
}

/* Its score is the mean probability of its words' tags. */
static json_t *describe_entity(const predictor *p, cursor *c, sc_entity entity) {
    int64_t start = p->words[entity.first].mark.start, end = p->words[entity.end - 1].mark.end;
    double sum = 0;
    for (int64_t i = entity.first; i < entity.end; i++) sum += p->words[i].probability;
    json_int_t first = character_at(c, start);
    return json_pack("{s:I, s:I, s:s%, s:s, s:f}", "start", first, "end", character_at(c, end),
                     "text", c->text + start, (size_t)(end - start), "label", entity.type, "score",
                     sum / (double)(entity.end - entity.first));
}

/* A word that has no token has no tag. */
static json_t *list_tags(const predictor *p) {
    json_t *tags = json_array();
    for (int64_t i = 0, next = 0; i < p->origin.word_count; i++) {
        int64_t tag =
            next < p->count && p->words[next].mark.word == i ? p->words[next++].mark.tag : -1;
        if (json_array_append_new(tags,
                                  tag < 0 ? json_null()
                                          : json_string(p->task->schema->classes.items[tag].text)))
            return json_decref(tags), NULL;
    }
    return tags;
}

static void put_rows(predictor *p, json_t *entities) {
    for (size_t i = 0; i < json_array_size(entities); i++) {
        const char *key;
        json_t *value;
        sc_csv_put(&p->csv, "", p->id ? p->id : sc_exact_text((double)p->origin.group + 1).chars);
        json_object_foreach(json_array_get(entities, i), key, value) {
            double number = json_number_value(value);
            if (json_is_string(value))
                sc_csv_put(&p->csv, "", json_string_value(value));
            else
                sc_csv_put_number(&p->csv,
                                  (json_is_real(value) ? sc_rounded_text(number, SCORE_DIGITS)
                                                       : sc_exact_text(number))
                                      .chars);
        }
        sc_csv_end_row(&p->csv);
    }
}

static scull_status put_line(predictor *p, const char *text, json_t *entities) {
    json_t *record = json_pack("{s:s*, s:s, s:O}", "id", p->id, "text", text, "entities", entities);
    bool failed = p->origin.word_count >= 0 && json_object_set_new(record, "tags", list_tags(p));
    char *line =
        sc_json_dump(p->task->host, failed ? NULL : record, JSON_REAL_PRECISION(SCORE_DIGITS));
    json_decref(record);
    if (!line) return SCULL_ERR_MEMORY;
    sc_writer_put_text(&p->file, line);
    sc_writer_put_text(&p->file, "\n");
    sc_free(p->task->host, line);
    return SCULL_OK;
}

static scull_status put_record(predictor *p) {
    cursor c = {sc_text_samples_of(p->task->data)->strings + p->origin.text, 0, 0};
    sc_entity_finder finder = {.classes = &p->task->schema->classes};
    json_t *entities = json_array();
    bool failed = !entities;
    for (int64_t i = 0; i <= p->count; i++) {
        sc_entity entity;
        if (sc_find_entity(&finder, i < p->count ? p->words[i].mark.tag : -1, &entity))
            failed |= json_array_append_new(entities, describe_entity(p, &c, entity)) != 0;
    }
    if (p->csv.out) put_rows(p, entities);
    scull_status status = failed       ? sc_json_out_of_memory(p->task->host)
                          : p->csv.out ? SCULL_OK
                                       : put_line(p, c.text, entities);
    json_decref(entities);
    p->count = 0;
    return status;
}

/* ---- Samples ---- */

static scull_status add_word(predictor *p, sc_word_mark mark, const double *logits) {
    int64_t classes = p->task->schema->classes.count, best = sc_best_class(logits, classes);
    if (best < 0)
        return sc_fail(p->task->host, SCULL_ERR_DIVERGED,
                       "the outputs for record %" PRId64
                       " are not finite; give a wider --precision",
                       p->origin.group + 1);
    if (!sc_reserve(p->task->host, &p->words, &p->capacity, p->count + 1, sizeof *p->words))
        return SCULL_ERR_MEMORY;
    double total = 0;
    for (int64_t i = 0; i < classes; i++) total += sc_exp_f64(logits[i] - logits[best]);
    mark.tag = (int32_t)best;
    p->words[p->count++] = (word){mark, 1 / total};
    return SCULL_OK;
}

static scull_status write_batch(void *state, scull_model *model, const sc_batch_outputs *outputs) {
    predictor *p = state;
    const sc_batch *batch = outputs->batch;
    const sc_text_samples *all = sc_text_samples_of(batch->data);
    int64_t classes = p->task->schema->classes.count;
    (void)model;
    for (int64_t i = 0, length; i < batch->samples; i++) {
        const double *logits = outputs->values + i * batch->length * classes;
        const sc_word_mark *marks =
            all->marks + sc_sequence_start(all, batch->indices[i], 0, &length);
        for (int64_t j = 0; p->writes_logits && j < sc_longest_bucket(batch->data) * classes; j++)
            sc_writer_put(&p->file, &(float){j < length * classes ? (float)logits[j] : 0},
                          sizeof(float));
        if (p->writes_logits) continue;
        if (all->origins[batch->indices[i]].group != p->origin.group) SC_TRY(put_record(p));
        p->origin = all->origins[batch->indices[i]];
        if (batch->data->file_names) p->id = batch->data->file_names[batch->indices[i]];
        for (int64_t j = 0; j < length; j++)
            if (marks[j].word >= 0) SC_TRY(add_word(p, marks[j], logits + j * classes));
    }
    return p->file.status;
}

static scull_status commit(void *state) {
    predictor *p = state;
    sc_blob logits;
    if (!p->writes_logits) {
        SC_TRY(put_record(p));
        return sc_writer_commit(&p->file, NULL);
    }
    SC_TRY(sc_writer_finish_spool(&p->file, &logits));
    scull_status status =
        sc_write_npz(p->task->host, p->path, 1, (const char *[]){SC_OUTPUT}, &logits);
    sc_blob_free(p->task->host, &logits);
    return status;
}

static void close_entities(void *state) {
    predictor *p = state;
    sc_writer_close(&p->file);
    sc_free(p->task->host, p->words);
    sc_free(p->task->host, p);
}

const sc_prediction_writer sc_entity_predictions = {open_entities, write_batch, commit,
                                                    close_entities};
