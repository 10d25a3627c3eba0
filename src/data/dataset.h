/* dataset.h: DATA, recognised by its content and checked against a schema. A kind of data is one
 * file with a function that turns it into feeds, and one line in dataset.c. */
#ifndef SC_DATASET_H
#define SC_DATASET_H

#include "data/order.h"
#include "data/schema.h"
#include "formats/array.h"
#include "text/chat.h"

/* The options of those names. Each is NULL, or -1, unless given. */
typedef struct sc_table_options {
    const char *target, *encoding;
    const char *numeric, *categorical, *drop; /* lists of names or patterns */
    int decimal, date_order;
    bool is_raw; /* for an imported model: numbers alone, as they are and in the file's order */
} sc_table_options;

#define SC_AUGMENT_NAMES "crop|flip"
enum { SC_AUGMENT_CROP = 1, SC_AUGMENT_FLIP = 2 };

typedef struct sc_data_request sc_data_request;

typedef struct sc_image_request {
    unsigned augment; /* for the rows that are not held out */
    bool skips_unreadable;
    bool continues_run; /* so its files must be those that the run began with */
    int64_t threads;    /* that decode */
    /* Gives the schema its image rules and its input, and any classes that the model names. */
    scull_status (*fit)(const sc_data_request *request, bool labels_are_words);
    void *user;
} sc_image_request;

struct sc_data_request {
    const char *path;
    bool test_split;  /* of data that has its own */
    bool with_target; /* false for predictions */
    double holdout;
    uint64_t seed;
    sc_table_options table;
    sc_image_request image;
    const sc_chat *chat; /* or NULL: the data is then text, in items of up to `context` tokens */
    /* Optional: called with `user` before any text is encoded, to settle that chat. */
    scull_status (*settle_chat)(void *user, bool begins_with_chat);
    bool has_fixed_length; /* items are all padded to `context` */

    /* Used only to fit a schema. */
    sc_loss loss;           /* SC_LOSS_UNKNOWN: the one that suits the target */
    bool reads_ids;         /* whether an array called "ids" is an input */
    int64_t classes;        /* 0, or how many numbered classes there are */
    bool has_class_names;   /* the schema has those classes already */
    bool has_fixed_head;    /* the model's outputs do not follow the target */
    int64_t rows_per_field; /* 0, or the embedding table's height for each field of ids */
    int64_t context;        /* for a language model, the tokens in a window of text; else 0 */
    int64_t vocabulary;     /* 0, or how many tokens it has */
    /* An imported model's. A rank or an extent of -1 follows the data. */
    sc_field inputs[SC_MOST_INPUTS];
    int64_t input_count;
    /* Optional: may set the loss and the classes of a copy, once the schema has its inputs. */
    scull_status (*suit_target)(void *user, const sc_array *target, struct sc_data_request *copy);
    /* Optional, for labels that are words: makes the schema's classes the names that the model's
     * config gives its `count` outputs (0: as many as it has), if it does. */
    scull_status (*name_classes)(void *user, int64_t count, bool *are_named);
    void *user;
};

/* Where the values of one input come from. */
typedef struct sc_feed {
    sc_field field;
    sc_array array; /* [rows, ...], with as many elements in a row as the field has */
    double divisor; /* 1, or 255 for pixels */
} sc_feed;

typedef struct sc_images sc_images;

/* Of items that differ in length. Each is padded to that of a bucket. */
enum { SC_MOST_BUCKETS = 4 };
typedef struct sc_sequences {
    int64_t buckets[SC_MOST_BUCKETS]; /* rising */
    int bucket_count;                 /* 0 for other data */
    int64_t truncated, dropped;
    bool has_chats;
} sc_sequences;

/* Start as {.store.region.host = host}. */
typedef struct sc_dataset {
    sc_arrays store;                   /* holds the feeds' memory */
    sc_feed feeds[SC_MOST_INPUTS + 1]; /* the target, if any, is last */
    int64_t feed_count, rows;
    sc_holdout holdout;
    bool has_test_split;
    sc_images *images; /* or NULL: they are the first feed, in place of its array */
    sc_sequences sequences;
} sc_dataset;

/* Fits the schema to the rows that are not held out, unless it is fitted already. */
scull_status sc_dataset_open(sc_dataset *data, const sc_data_request *request, sc_schema *schema);
void sc_dataset_free(sc_dataset *data);
/* Of all that the model would be fed. */
uint64_t sc_dataset_checksum(const sc_dataset *data);

static inline int64_t sc_longest_bucket(const sc_dataset *data) {
    return data->sequences.buckets[sc_max(data->sequences.bucket_count - 1, 0)];
}
int sc_bucket_of(const sc_dataset *data, int64_t row);
/* ids, labels: [padded], which is at least the row's bucket. */
void sc_read_sequence(const sc_dataset *data, int64_t row, int64_t padded, int64_t *ids,
                      int64_t *labels);

/* ---- For the kinds of data ------------------------------------------------------------------- */

/* `array` has the dataset's rows as its first axis. */
void sc_dataset_add_feed(sc_dataset *data, sc_field field, sc_array array, double divisor);
/* Sets the holdout, once the rows and the classes are known. `target` may be NULL. A kind of data
 * calls this only if it needs the holdout before its feeds are made. */
scull_status sc_choose_holdout(sc_dataset *data, const sc_data_request *request,
                               const sc_schema *schema, const sc_array *target);
/* Turns the arrays in the store into feeds, by their names. */
scull_status sc_feed_arrays(sc_dataset *data, const sc_data_request *request, sc_schema *schema,
                            double input_divisor);
scull_status sc_feed_target(sc_dataset *data, const sc_data_request *request, sc_schema *schema,
                            const sc_array *target);
bool sc_all_are_whole(const sc_array *array); /* true of any but floats */
/* Names the first row with a value that is not finite in f32. */
scull_status sc_check_finite(const scull_host *host, const char *path, const sc_array *array);
scull_status sc_check_item_shape(const scull_host *host, const char *path, const sc_array *array,
                                 const sc_field *field);
scull_status sc_open_table(sc_dataset *data, const sc_data_request *request, sc_schema *schema);
scull_status sc_open_text(sc_dataset *data, const sc_data_request *request, sc_schema *schema,
                          bool is_gzipped);
scull_status sc_open_sequences(sc_dataset *data, const sc_data_request *request, sc_schema *schema);
/* *found is false, with no error, if the folder has no IDX files. */
scull_status sc_open_idx_folder(sc_dataset *data, const sc_data_request *request, sc_schema *schema,
                                bool *found);

#endif
