/* text_reading.h: a file of texts that a model classifies, tags, embeds or ranks, as a data set.
 *
 *   text_records.c   the file's records, from JSON, a table, CoNLL's columns or plain lines
 *   text_columns.c   which columns hold the texts and the target, and so the layout
 *   text_labels.c    what the target is, and each record's
 *   text_words.c     the words of a record that is tagged, and their tokens
 *   text_tokens.c    each record's tokens
 *   text_features.c  the features that pad them
 *   text_samples.c   the reader
 *
 * Each step reads the file again, so memory holds little but the labels' names. */
#ifndef SC_TEXT_READING_H
#define SC_TEXT_READING_H

#include "data/buckets.h"
#include "data/reader.h"
#include "data/record_file.h"
#include "data/text_samples.h"
#include "formats/xlsx.h"

#define SC_WORDS_KEY "tokens" /* these two: of CoNLL's records */
#define SC_TAGS_KEY "ner_tags"
#define SC_RELEVANCE_KEY "label" /* of the pairs that such a record gives */

typedef enum sc_text_format { SC_JSON_OR_TABLE, SC_CONLL, SC_PLAIN_LINES } sc_text_format;

typedef struct sc_text_reading {
    const scull_host *host;
    const sc_data_request *request;
    const sc_text_model *model;
    sc_schema *schema;
    sc_dataset *data;
    sc_record_file file;
    sc_workbook workbook;
    sc_text_format format;
    sc_names texts, targets; /* the columns, as this file names them */
    sc_names negatives;      /* where a reranker's records are a query, a positive and these */
    bool lists_words;        /* its texts' column has lists */
    bool names_labels;       /* its lists of labels are not multi-hot */
} sc_text_reading;

/* ---- text_records.c ---- */

scull_status sc_open_text_records(sc_text_reading *r, bool is_workbook);
/* `take` may end the pass with SCULL_ERR_CANCELLED, which is then no error. */
scull_status sc_read_text_records(const sc_text_reading *r, sc_take_record *take, void *user);
/* Whatever its letter case. NULL if it is missing or null. */
json_t *sc_column_of(json_t *record, const char *name);
/* A JSON list, or one that Python has printed into a cell. *list is a new reference, or NULL if the
 * value is neither. */
scull_status sc_list_in(const scull_host *host, json_t *value, json_t **list);

/* ---- text_columns.c ---- */

bool sc_is_usual_column(const char *name);
/* The same, or one that the options or the schema name. */
bool sc_is_known_column(const sc_text_reading *r, const char *name);
bool sc_is_query_column(const char *name);
bool sc_is_passage_column(const char *name);
/* Whether the records have a label, and are no chats. */
scull_status sc_has_labelled_texts(sc_text_reading *r, bool *has_them);
/* Sets the reading's columns and, unless the schema has them, its own and its layout. */
scull_status sc_choose_text_columns(sc_text_reading *r);

/* ---- text_labels.c ---- */

/* Gives the schema its loss, its target and its classes, and says whether the head is new. */
scull_status sc_fit_text_target(sc_text_reading *r);
/* values: for each element of the schema's target. Not for tags, nor for texts with no target. */
scull_status sc_encode_text_target(sc_text_reading *r, json_t *record, float *values);
/* The number of the class that a label names. */
scull_status sc_class_of_label(sc_text_reading *r, const json_t *value, int64_t *number);

/* ---- text_words.c ---- */

typedef struct sc_word {
    int64_t start, end; /* bytes of the text */
    int64_t tag;
} sc_word;

/* Start as {.text.host = host}. */
typedef struct sc_words {
    sc_text text; /* a list of words is joined by spaces */
    sc_word *items;
    int64_t count, capacity;
    bool are_listed;
} sc_words;

scull_status sc_read_words(sc_text_reading *r, json_t *record, sc_words *words);
void sc_words_free(sc_words *words);

/* ---- text_tokens.c and text_features.c ---- */

/* Those of sc_text_samples; the targets, in f32; the keys of sc_reading; and the ids, as strings.
 */
enum {
    SC_TEXT_TOKENS,
    SC_TEXT_STARTS,
    SC_TEXT_MARKS,
    SC_TEXT_ORIGINS,
    SC_TEXT_STRINGS,
    SC_TEXT_TARGETS,
    SC_TEXT_KEYS,
    SC_TEXT_NAMES,
    SC_TEXT_SPOOLS
};

typedef struct sc_encoded_texts {
    sc_writer spools[SC_TEXT_SPOOLS];
    sc_length_counts counts;
    int64_t longest[SC_MOST_TEXTS]; /* of each of a sample's sequences */
    const double *keys;             /* once there are features */
} sc_encoded_texts;

scull_status sc_encode_texts(sc_reading *reading);
scull_status sc_make_text_features(const sc_text_reading *r, sc_encoded_texts *e);

#endif
