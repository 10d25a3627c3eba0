/* text_samples.h: what tasks read of a data set of such texts, beside its features. */
#ifndef SC_TEXT_SAMPLES_H
#define SC_TEXT_SAMPLES_H

#include "data/dataset.h"

#define SC_SECOND_TYPE 0x80000000u /* a bit of a token */

/* Beside each token of tagged words. Only a word's first token stands for it. */
typedef struct sc_word_mark {
    int32_t tag;        /* or SCULL_IGNORED_LABEL */
    int32_t word;       /* its number in the record; or -1 */
    int32_t start, end; /* bytes of the record's text */
} sc_word_mark;

/* A long record of tagged words is several samples in a row. */
typedef struct sc_sample_origin {
    int64_t group; /* the record's number; or that of its query or anchor, among distinct ones */
    int64_t text;  /* for predictions of tags: where the record's text begins in `strings` */
    int64_t word_count; /* where the record lists its words; else -1 */
} sc_sample_origin;

typedef struct sc_text_samples {
    int64_t sequences; /* in each sample: one, or one for each related text */
    int64_t inputs;    /* for each of those */
    uint32_t padding_id;
    const uint32_t *tokens;
    const int64_t *starts;           /* [samples * sequences + 1] */
    const sc_word_mark *marks;       /* for each token */
    const sc_sample_origin *origins; /* [samples] */
    const char *strings;
} sc_text_samples;

static inline const sc_text_samples *sc_text_samples_of(const sc_dataset *data) {
    return data->state;
}

/* Where that sequence of a sample begins among the tokens. */
static inline int64_t sc_sequence_start(const sc_text_samples *all, int64_t sample,
                                        int64_t sequence, int64_t *length) {
    const int64_t *start = all->starts + sample * all->sequences + sequence;
    *length = start[1] - start[0];
    return start[0];
}

/* The inputs of a schema of texts, for that many sequences of at most `length` tokens. */
scull_status sc_set_text_inputs(sc_schema *schema, const sc_text_model *model, int64_t sequences,
                                int64_t length);
/* The layout and the target of a model as it stands. */
scull_status sc_take_own_text_target(sc_schema *schema, const sc_text_model *model);

#endif
