/* config.h: a job's options, as typed values. Whoever has a config only reads it; draft.h makes
 * one. An option is an id and a field here, and a row in options.c. */
#ifndef SC_CONFIG_H
#define SC_CONFIG_H

#include "base/host.h"

#include <jansson.h>

typedef enum sc_command {
    SC_TRAIN,
    SC_EVAL,
    SC_PREDICT,
    SC_INSPECT,
    SC_BENCH,
    SC_GENERATE,
    SC_EXPORT,
    SC_REPORT,
    SC_PREVIEW,
    SC_CHAT
} sc_command;
#define SC_COMMAND_NAMES "train|eval|predict|inspect|bench|generate|export|report|preview|chat"

#define SC_KEEP_NAMES "merged|copies|spelling|batch|inputs|ending" /* by SCULL_ONNX_KEEP_ bits */

#define SC_TEXT_SEPARATOR '\x1e'

/* In the order of the help, which means nothing else. */
typedef enum sc_option_id {
    SC_OPTION_MODEL,
    SC_OPTION_DATA,
    SC_OPTION_OUT,
    SC_OPTION_ADAPTER,
    SC_OPTION_HF,
    SC_OPTION_EXPORT_TYPE,
    SC_OPTION_TARGET,
    SC_OPTION_TEXT,
    SC_OPTION_NUMERIC,
    SC_OPTION_CATEGORICAL,
    SC_OPTION_DROP,
    SC_OPTION_ID,
    SC_OPTION_SHEET,
    SC_OPTION_ENCODING,
    SC_OPTION_DECIMAL,
    SC_OPTION_DATE_ORDER,
    SC_OPTION_CONTEXT,
    SC_OPTION_TOKENIZER,
    SC_OPTION_TEMPLATE,
    SC_OPTION_SYSTEM,
    SC_OPTION_END_TOKEN,
    SC_OPTION_IMAGE_SIZE,
    SC_OPTION_INTERPOLATION,
    SC_OPTION_CENTER_CROP,
    SC_OPTION_MEAN,
    SC_OPTION_STD,
    SC_OPTION_AUGMENT,
    SC_OPTION_SKIP_UNREADABLE,
    SC_OPTION_TEST,
    SC_OPTION_TEST_SHEET,
    SC_OPTION_HOLDOUT,
    SC_OPTION_HOLDOUT_GROUP,
    SC_OPTION_HOLDOUT_TIME,
    SC_OPTION_VALIDATION,
    SC_OPTION_EVAL_EVERY,
    SC_OPTION_KEEP_BEST,
    SC_OPTION_PATIENCE,
    SC_OPTION_BEST_BY,
    SC_OPTION_EPOCHS,
    SC_OPTION_STEPS,
    SC_OPTION_BATCH,
    SC_OPTION_MICRO_BATCH,
    SC_OPTION_MEMORY,
    SC_OPTION_TASK,
    SC_OPTION_LOSS,
    SC_OPTION_HUBER_DELTA,
    SC_OPTION_POSITIVE,
    SC_OPTION_THRESHOLD,
    SC_OPTION_CLASS_AXIS,
    SC_OPTION_IGNORE_LABEL,
    SC_OPTION_LABEL_SMOOTHING,
    SC_OPTION_CLASS_WEIGHTS,
    SC_OPTION_DPO_BETA,
    SC_OPTION_REDUCE,
    SC_OPTION_SHARD,
    SC_OPTION_OPTIMIZER,
    SC_OPTION_LR,
    SC_OPTION_MOMENTUM,
    SC_OPTION_NESTEROV,
    SC_OPTION_BETAS,
    SC_OPTION_WEIGHT_DECAY,
    SC_OPTION_NO_DECAY,
    SC_OPTION_CLIP,
    SC_OPTION_SCHEDULE,
    SC_OPTION_WARMUP,
    SC_OPTION_PRECISION,
    SC_OPTION_LOSS_SCALE,
    SC_OPTION_LOSS_SCALE_EVERY,
    SC_OPTION_SEED,
    SC_OPTION_NO_SHUFFLE,
    SC_OPTION_INIT,
    SC_OPTION_NEW_HEAD,
    SC_OPTION_TRAIN,
    SC_OPTION_FREEZE,
    SC_OPTION_LORA,
    SC_OPTION_LORA_ALPHA,
    SC_OPTION_LORA_TARGET,
    SC_OPTION_QUANTIZE,
    SC_OPTION_LAZY,
    SC_OPTION_AS_PARAMETER,
    SC_OPTION_AS_CONSTANT,
    SC_OPTION_KEEP,
    SC_OPTION_SAVE_EVERY,
    SC_OPTION_STOP_AFTER,
    SC_OPTION_RESUME,
    SC_OPTION_SECONDS,
    SC_OPTION_TRACE,
    SC_OPTION_PROFILE,
    SC_OPTION_PROMPT,
    SC_OPTION_TOKENS,
    SC_OPTION_TEMPERATURE,
    SC_OPTION_TOP_K,
    SC_OPTION_TOP_P,
    SC_OPTION_MIN_P,
    SC_OPTION_REPETITION_PENALTY,
    SC_OPTION_STOP,
    SC_OPTION_SAMPLES,
    SC_OPTION_COUNT
} sc_option_id;

/* Options that apply together, or not at all. */
typedef enum sc_option_group {
    SC_TABLE_OPTIONS = 1 << 0,
    SC_TEXT_FILE_OPTIONS = 1 << 1, /* a table is a text file too */
    SC_IMAGE_OPTIONS = 1 << 2,
    SC_SEQUENCE_OPTIONS = 1 << 3,
    SC_CHAT_OPTIONS = 1 << 4,
    SC_ONNX_OPTIONS = 1 << 5,
    SC_LORA_OPTIONS = 1 << 6,
    SC_OPTIMIZER_OPTIONS = 1 << 7, /* whose defaults go with one optimizer */
    SC_LENGTH_OPTIONS = 1 << 8,    /* of the run */
    SC_GENERATION_OPTIONS = 1 << 9,
    SC_DECODER_OPTIONS = 1 << 10, /* of a published one */
    SC_PREFERENCE_OPTIONS = 1 << 11
} sc_option_group;

#define SC_QUANTIZATION_NAMES "q8_0|q4_0|q4_k_m"
#define SC_EXPORT_TYPE_NAMES SC_QUANTIZATION_NAMES "|f16|f32"

/* What is not set is 0, false or NULL. An int is a choice: its place among the words that the help
 * shows, or -1. A list is its entries with commas between them. */
typedef struct sc_config {
    struct {
        const char *name, *init;
        bool is_path; /* the name is, so the files count and their place does not */
        bool has_new_head;
        int precision, quantization;
    } model;
    const char *task; /* NULL: it follows from the model and the data */
    struct {
        const char *trained, *frozen, *no_decay, *lazy;
    } parameters;
    struct {
        int64_t rank;
        double alpha;
        const char *targets;
    } lora;
    struct {
        const char *parameters, *constants, *keep;
    } onnx;

    struct {
        const char *path, *test, *encoding, *sheet, *test_sheet;
        double holdout, validation;
        bool no_shuffle;
    } data;
    struct {
        const char *target, *text, *numeric, *categorical, *drop, *id, *group, *time;
        int decimal, date_order;
    } table;
    struct {
        const char *size, *mean, *std, *augment;
        int interpolation;
        double center_crop;
        bool skips_unreadable;
    } image;
    struct {
        int64_t sequence_length;
        const char *tokenizer, *template, *system, *end_token;
    } language;

    struct {
        int kind, reduce;
        int64_t class_axis, ignored_label;
        double label_smoothing, huber_delta;
        const char *class_weights;
        double dpo_beta;
        double scale;
        int64_t scale_every;
    } loss;
    struct {
        const char *positive;
        double threshold;
    } decision;
    struct {
        int kind, schedule;
        double learning_rate, momentum, betas[2], weight_decay, clip_norm;
        bool nesterov;
        int64_t warmup_steps;
    } optimizer;
    struct {
        int64_t epochs, steps, batch_size, micro_batch_size;
        int64_t memory; /* bytes */
        int64_t eval_every, save_every, stop_after;
        bool resumes, shards;
    } train;
    struct {
        bool is_kept;
        int64_t patience;
        const char *metric;
    } best;
    int64_t seed;

    struct {
        const char *prompt;
        const char *stop; /* texts, with SC_TEXT_SEPARATOR between them */
        int64_t tokens, top_k;
        double temperature, top_p, min_p, repetition_penalty;
    } generate;
    struct {
        int64_t samples;
    } preview;
    struct {
        double seconds;
        bool profiles;
    } bench;
    struct {
        const char *path, *adapter, *hf, *trace;
        int type; /* of a GGUF file's matrices */
    } output;

    const char *text[SC_OPTION_COUNT]; /* equal for equal values; NULL if it is not set */
} sc_config;

/* What stands in the options for a program's own data and graph. */
#define SC_DATA_IN_MEMORY "<data in memory>"
#define SC_TEST_IN_MEMORY "<test data in memory>"
#define SC_OWN_GRAPH "<graph>"
bool sc_is_in_memory(const char *path); /* either of the first two */

static inline bool sc_tracks_best(const sc_config *config) {
    return config->best.is_kept || config->best.patience;
}
static inline bool sc_is_set(const sc_config *config, sc_option_id id) { return config->text[id]; }
scull_dtype sc_precision(const sc_config *config);
/* The type of the model's real inputs and outputs. */
scull_dtype sc_real_type(const sc_config *config);
double sc_lora_alpha(const sc_config *config);
const struct sc_optimizer_type *
sc_chosen_optimizer(const sc_config *config); /* SGD until one is set */
/* Whether a learning rate that was chosen for AdamW suits it. */
bool sc_steps_like_adamw(const sc_config *config);

scull_status sc_require_option(const scull_host *host, const sc_config *config, sc_option_id id);
/* Refuses the first that is set in any of the groups: "--NAME applies only `where`". */
scull_status sc_refuse_options(const scull_host *host, const sc_config *config, unsigned groups,
                               const char *where);

/* Tells the user, in a few lines, the options that would give this config. */
void sc_config_notice(const scull_host *host, const sc_config *config);

/* Those that a run stores, with whole paths. Relative ones start from `folder`, which may be NULL
 * for the working folder. NULL when there is no memory. */
json_t *sc_config_to_json(const sc_config *config, const char *folder);
/* Refuses, by name, one that is set otherwise than in the run and would change its result. */
scull_status sc_match_stored_config(const scull_host *host, const sc_config *given,
                                    const sc_config *stored, const char *run);
/* Mixes those that decide the result into `sum`. Checkpoints carry it. */
uint64_t sc_config_checksum(const sc_config *config, uint64_t sum);

#endif
