/* text_schema.h: texts that a model classifies, tags, embeds or ranks: what a run has learnt about
 * their records, and what a published model says of itself. */
#ifndef SC_TEXT_SCHEMA_H
#define SC_TEXT_SCHEMA_H

#include "data/labels.h"

#define SC_TOKEN_TYPES "token_type_ids"
enum { SC_MOST_TEXTS = 16 /* in a sample */, SC_MOST_LABELS = 1 << 14 /* that it may each have */ };

/* What a record holds. */
typedef enum sc_text_layout {
    SC_NO_TEXTS,
    SC_LABELLED_TEXTS, /* a text or a pair, with one label, several, or a number */
    SC_TAGGED_WORDS,
    SC_RELATED_TEXTS, /* an anchor, its positive and any negatives; or a pair and its score */
    SC_JUDGED_PAIRS   /* a query, a passage, and how relevant that is */
} sc_text_layout;

typedef struct sc_text_schema {
    sc_text_layout layout;
    sc_names texts, targets; /* the columns. Related texts have a target only if they are scored */
    sc_names labels;         /* where a sample may have several */
    double mean, deviation;  /* of a target that is a number */
    double top_relevance;    /* which stands for a probability of 1 */
} sc_text_schema;

sc_text_schema sc_text_schema_empty(const scull_host *host);
void sc_text_schema_free(sc_text_schema *schema);
json_t *sc_text_schema_to_json(const sc_text_schema *schema); /* NULL when there is no memory */
/* SCULL_ERR_DATA, with no message, if it is none. */
scull_status sc_text_schema_from_json(sc_text_schema *schema, json_t *json);
/* Its columns, for the user. */
void sc_text_schema_notice(const sc_text_schema *schema);

/* Of input `base` for a sample's text number `index`, from 0: "input_ids", "input_ids_2", ... */
typedef struct sc_input_name {
    char chars[32];
} sc_input_name;
sc_input_name sc_text_input_name(const char *base, int64_t index);

typedef enum sc_label_kind {
    SC_UNSTATED_PROBLEM = -1,
    SC_SINGLE_LABEL,
    SC_MULTI_LABEL,
    SC_NUMBER_LABEL
} sc_label_kind;
#define SC_PROBLEM_TYPES "single_label_classification|multi_label_classification|regression"

typedef struct sc_text_model {
    const char *name;          /* for messages */
    bool is_language_model;    /* and so reads such records only where they have a label */
    bool is_encoder;           /* else it can only classify and rank */
    sc_text_layout own_layout; /* that its head is for. One that ranks is a classifier's */
    sc_label_kind problem;
    sc_model_labels labels;         /* `outputs` is 0 with no classifier */
    sc_model_labels initial_labels; /* of the head of an adapter that the run starts from */
    bool reads_token_types, lowers_case;
    bool compares_by_dot;   /* its embeddings; else by the cosine */
    int64_t embedding_size; /* of an encoder */
    int64_t usual_length;   /* that its files give; or 0 */
    int64_t vocabulary, padding_id, hidden_size;
    json_t *prompts; /* for related texts, by the names of columns; or NULL */
    const char *default_prompt;
} sc_text_model;

#endif
