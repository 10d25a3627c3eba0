/* schema.h: what training learnt about its data: the shapes, the classes, a table's columns. It is
 * stored with the run, sizes the model, and is applied to all later data. */
#ifndef SC_SCHEMA_H
#define SC_SCHEMA_H

#include "data/columns.h"
#include "data/image_rules.h"
#include "data/text_schema.h"

/* The inputs that built-in models look for in the graph. The first axis is the samples. */
#define SC_INPUT_NAME "input"              /* f32; for a language model, i64 [N, T] */
#define SC_TOKEN_IDS "input_ids"           /* in its place, for tokens from a tokenizer */
#define SC_IDS "ids"                       /* i64 [N, fields]: rows of one embedding table */
#define SC_ATTENTION_MASK "attention_mask" /* of an imported model; ones if the data has none */
#define SC_TARGET "target"
#define SC_OUTPUT "output"
#define SC_PROBABILITIES "probabilities"

#define SC_LOSS_NAMES "cross-entropy|mse|bce|output|mae|huber"

typedef enum sc_loss {
    SC_LOSS_UNKNOWN = -1,
    SC_LOSS_CROSS_ENTROPY, /* from here, in the order of SC_LOSS_NAMES */
    SC_LOSS_MSE,
    SC_LOSS_BCE,
    SC_LOSS_OUTPUT,
    SC_LOSS_MAE, /* only the option has these two. To the data and the model they are mse */
    SC_LOSS_HUBER
} sc_loss;
static inline sc_loss sc_target_loss(int option) {
    return option >= SC_LOSS_MAE ? SC_LOSS_MSE : (sc_loss)option;
}
const char *sc_loss_name(sc_loss loss);

enum { SC_MOST_INPUTS = 64, SC_MOST_CLASSES = 1 << 20, SC_BYTE_VALUES = 256 };

/* Whole numbers that could be regression targets are taken as classes where they are few, and
 * recur. */
enum { SC_MOST_NUMBERED_CLASSES = 20 };
int64_t sc_most_numbered_classes(int64_t samples);

enum { SC_ANY_INTEGERS = INT32_MAX }; /* as id_rows: an imported model's need not be ids */

/* An input of the model. */
typedef struct sc_field {
    const char *name;
    scull_operand sample; /* f32 or i64, without the axis of the samples */
} sc_field;
/* [samples, ...sample]. `samples` may be an unknown dimension. */
scull_operand sc_batch_shape(int64_t samples, const scull_operand *sample);

typedef struct sc_schema {
    sc_region region;
    bool is_fitted; /* else the next data to be opened fills it in */
    sc_field inputs[SC_MOST_INPUTS];
    int64_t input_count;
    int64_t id_rows;    /* every id is below this */
    bool has_pixels;    /* the one input is bytes that were divided by 255 */
    bool is_text;       /* the one input is a window of a text's bytes */
    bool has_tokenizer; /* or a text's tokens, of up to the input's length; there are no classes */
    json_t *chat;       /* with a tokenizer: a description, as in text/chat_template.h; or NULL */
    sc_image_rules image;
    sc_text_schema text; /* of whole texts, which are no language model's */

    sc_loss loss;     /* SC_LOSS_UNKNOWN: the next data fills in the target, even if it is fitted */
    sc_field target;  /* unless the loss is SC_LOSS_OUTPUT */
    sc_names classes; /* in the order of their numbers; empty where targets are used as they are */
    bool is_first_positive; /* of two classes */
    bool has_new_head;      /* an imported model's last layer is sized by the target */
    bool follows_marks; /* an imported model's; else it has only the guesses of the first runs */
    double target_mean, target_scale; /* the model learns (target - mean) / scale */
    sc_columns columns;
    bool is_stratified; /* a holdout goes by the classes; a stored run may lack that rule */
} sc_schema;

static inline bool sc_has_first_chat_rules(const sc_schema *schema) {
    return schema->has_tokenizer && !schema->chat;
}

sc_schema sc_schema_empty(const scull_host *host);
void sc_schema_free(sc_schema *schema);
/* `name` must last. */
void sc_schema_add_input(sc_schema *schema, const char *name, scull_operand sample);
void sc_schema_set_inputs_from_columns(sc_schema *schema);
void sc_schema_set_target(sc_schema *schema, sc_loss loss, int32_t rank, const int64_t *shape);
void sc_schema_forget_target(sc_schema *schema);

/* Makes the classes "0" to count - 1, but for those that have names already. */
scull_status sc_schema_number_classes(sc_schema *schema, int64_t count);
/* For a language model: the input and the target are each `length` tokens. */
scull_status sc_schema_set_tokens(sc_schema *schema, int64_t length, int64_t vocabulary);
/* The same with a tokenizer, for at most `length` tokens. It may be called again. */
void sc_schema_set_sequences(sc_schema *schema, int64_t length, int64_t vocabulary);
/* Numbers the labels that were added to `classes`, and checks that they match the loss. `where`
 * starts a message. */
scull_status sc_schema_sort_classes(sc_schema *schema, const char *where, int64_t labels);
/* The end of a message about a label that is none of the classes. */
#define SC_UNKNOWN_LABEL                                                                           \
    "the label '%s' is none of the model's classes, which are %s; correct it, or train with it"

/* Tells the user, in a few lines. */
void sc_schema_notice(const sc_schema *schema);

json_t *sc_schema_to_json(const sc_schema *schema); /* NULL when there is no memory */
/* SCULL_ERR_DATA, with no message, if the JSON is not a schema. */
scull_status sc_schema_from_json(sc_schema *schema, json_t *json);

#endif
