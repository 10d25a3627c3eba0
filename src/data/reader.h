/* reader.h: from a user's files to a data set, in three steps. Between them the caller looks at
 * what was found, and may add to the request or the schema; a reader never calls upward.
 *
 *   sc_scan_data     recognizes the data by its content, and fills in the summary
 *   sc_fit_target    gives the schema its loss and its classes, unless it has them
 *   sc_encode_data   fits the rest of the schema to the training samples, and makes the features
 *
 * A kind of data is one file with an sc_data_reader, and a row in reader.c. */
#ifndef SC_READER_H
#define SC_READER_H

#include "data/dataset.h"
#include "formats/stream.h"
#include "text/chat.h"

/* The options of those names. Each is NULL, or -1, unless given. */
typedef struct sc_table_options {
    const char *target;
    const char *numeric, *categorical, *drop; /* lists of names or patterns */
    int decimal, date_order;
    bool is_raw; /* for an imported model: numbers alone, as they are and in the file's order */
    const char *id, *group, *time; /* the last two are --holdout-group and --holdout-time */
} sc_table_options;

#define SC_AUGMENT_NAMES "crop|flip"
enum { SC_AUGMENT_CROP = 1, SC_AUGMENT_FLIP = 2 };

typedef struct sc_image_options {
    unsigned augment; /* for the samples that are not held out */
    bool skips_unreadable;
    bool continues_run; /* so its files must be those that the run began with */
} sc_image_options;

typedef struct sc_text_options {
    bool is_tokenized;
    bool resumes;               /* a run, and so keeps the rules that it began with */
    const sc_text_model *model; /* if it can classify texts; else NULL */
    const char *columns;        /* --text */
    sc_text_layout layout;      /* that --task asks for */
    bool has_other_task, wants_new_head;
    /* The rest is needed only to encode. */
    scull_tokenizer *tokenizer;
    sc_chat *chat;
    bool decides_framing; /* of prompts, since no --template does */
    int64_t window;       /* the tokens in each sample of a text, which is cut into such */
    bool is_packed, has_long_packs, has_pairs; /* as in sc_lengths */
    bool has_fixed_length;                     /* all samples are padded to the sequence length */
    int64_t least_length;                      /* of the schema, which also covers other data */
} sc_text_options;

typedef struct sc_data_request {
    const char *path, *encoding;
    const sc_arrays *arrays;   /* of the program's own; the path is then only for messages */
    const char *ignored_label; /* or NULL */
    bool test_split;           /* of data that has its own */
    bool with_target;          /* false for predictions */
    bool trains;               /* so this is for a run, and not only a look at the data */
    const char *sheet;         /* of a workbook; or NULL */
    bool is_test_option;       /* the path is that of --test */
    double holdout, validation;
    uint64_t seed;
    int64_t threads; /* that may read and decode */
    sc_table_options table;
    sc_image_options image;
    sc_text_options text;
    int64_t sequence_length; /* for a language model, the most tokens in a sample; else 0 */

    /* What the model asks for. These are used only to fit a schema. */
    sc_loss loss;                    /* SC_LOSS_UNKNOWN: it is inferred from the target */
    bool wants_classes;              /* as far as that can be, whatever the target looks like */
    bool reads_ids;                  /* whether an array called "ids" is an input */
    int64_t classes;                 /* 0, or how many numbered classes there are */
    bool has_class_names;            /* the schema has those classes already */
    bool has_fixed_head;             /* the model's outputs do not follow the target */
    int64_t rows_per_field;          /* 0, or the embedding table's height for each field of ids */
    int64_t vocabulary;              /* 0, or how many tokens it has */
    sc_field inputs[SC_MOST_INPUTS]; /* if it fixes them. A rank or a dim of -1 follows the data */
    int64_t input_count;
    sc_model_labels labels; /* for a target of words */
} sc_data_request;

static inline const char *sc_sheet_option(const sc_data_request *request) {
    return request->is_test_option ? "test-sheet" : "sheet";
}

typedef enum sc_data_kind {
    SC_ARRAY_DATA,
    SC_IMAGE_DATA,
    SC_TABLE_DATA,
    SC_BYTE_DATA,
    SC_TEXT_DATA,
    SC_TEXT_SAMPLES /* as text_reading.h says */
} sc_data_kind;

/* What a scan has found. */
typedef struct sc_summary {
    sc_data_kind kind;
    const sc_array *target; /* of arrays or images, as the files have it; or NULL */
    int64_t rows;           /* of a table */
    bool labels_are_words;
    bool has_preferences; /* the first record has a chosen and a rejected answer */
    int deep_bits;        /* if every image has 16 bits, how many the brightest pixel needs */
} sc_summary;

/* Start as {&request, &schema, &data}. It must be closed, whatever failed. */
typedef struct sc_reading {
    const sc_data_request *request;
    sc_schema *schema;
    sc_dataset *data;
    sc_summary summary;

    const struct sc_data_reader *reader;
    bool is_folder;
    sc_file_prefix head; /* of a file */
    void *state;         /* the reader's own, in the data set's region */
    /* [samples], or NULL. The highest are held out, and equal ones together. */
    const double *keys;
    /* Or else [samples], or NULL: equal for samples that have the same inputs. Those stay together,
     * and the choice among the distinct ones is as usual. */
    const double *identities;
} sc_reading;

scull_status sc_scan_data(sc_reading *reading);
scull_status sc_fit_target(sc_reading *reading);
scull_status sc_encode_data(sc_reading *reading);
void sc_close_reading(sc_reading *reading);

/* Of texts: all of a sample's tokens, of which the model sees the first *length. */
const uint32_t *sc_tokens_of(const sc_dataset *data, int64_t index, int64_t *length);

/* ---- For the readers ------------------------------------------------------------------------- */

typedef struct sc_data_reader {
    sc_data_kind kind;
    scull_status (*recognizes)(sc_reading *reading, bool *is_recognized);
    scull_status (*scan)(sc_reading *reading);
    scull_status (*fit_target)(sc_reading *reading); /* NULL where the scan does that */
    scull_status (*encode)(sc_reading *reading);
    void (*close)(sc_reading *reading); /* may be NULL */
} sc_data_reader;

extern const sc_data_reader sc_text_samples_reader, sc_texts_reader, sc_idx_reader,
    sc_images_reader, sc_arrays_reader, sc_bytes_reader, sc_table_reader;

/* holdout.c: sets the holdout, once the samples and the classes are known. `target` may be NULL. A
 * reader calls this only if it needs the holdout before its features are made. */
scull_status sc_choose_holdout(sc_reading *reading, const sc_array *target);

/* array_inputs.c: makes the arrays in the store the inputs, by their names, and finds the target.
 */
scull_status sc_scan_arrays(sc_reading *reading, double input_divisor);
/* Names the first row with a value that is not finite in f32. */
scull_status sc_check_finite(const scull_host *host, const char *path, const sc_array *array);
scull_status sc_check_sample_shape(const scull_host *host, const char *path, const sc_array *array,
                                   const sc_field *field);
/* array_target.c: the last two steps, for the summary's target. */
scull_status sc_fit_array_target(sc_reading *reading);
scull_status sc_encode_array_target(sc_reading *reading);
bool sc_all_are_whole(const sc_array *array); /* true of any but floats */

#endif
