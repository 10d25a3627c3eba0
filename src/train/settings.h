/* settings.h: a job's settings. One table in settings.c drives parsing, help, defaults, what a run
 * stores and what a resume compares, so a new setting is one id here and one row there. */
#ifndef SC_SETTINGS_H
#define SC_SETTINGS_H

#include "base/list.h"
#include "base/region.h"

#include <jansson.h>
#include <scull/scull.h>

typedef enum sc_command {
    SC_TRAIN,
    SC_EVAL,
    SC_PREDICT,
    SC_INSPECT,
    SC_BENCH,
    SC_GENERATE,
    SC_EXPORT,
    SC_REPORT
} sc_command;
#define SC_COMMAND_NAMES "train|eval|predict|inspect|bench|generate|export|report"

#define SC_KEEP_NAMES "merged|copies|spelling|batch|inputs|ending" /* by SCULL_ONNX_KEEP_ bits */

typedef enum sc_setting_id {
    SC_SET_MODEL,
    SC_SET_DATA,
    SC_SET_OUT,
    SC_SET_ADAPTER,
    SC_SET_TARGET, /* from here to SC_SET_DATE_ORDER: for tables */
    SC_SET_NUMERIC,
    SC_SET_CATEGORICAL,
    SC_SET_DROP,
    SC_SET_ENCODING,
    SC_SET_DECIMAL,
    SC_SET_DATE_ORDER,
    SC_SET_CONTEXT,
    SC_SET_TOKENIZER,
    SC_SET_TEMPLATE, /* from here to SC_SET_END_TOKEN: with a tokenizer */
    SC_SET_SYSTEM,
    SC_SET_END_TOKEN,
    SC_SET_IMAGE_SIZE, /* from here to SC_SET_SKIP_UNREADABLE: for images */
    SC_SET_INTERPOLATION,
    SC_SET_CENTER_CROP,
    SC_SET_MEAN,
    SC_SET_STD,
    SC_SET_AUGMENT,
    SC_SET_SKIP_UNREADABLE,
    SC_SET_TEST,
    SC_SET_HOLDOUT,
    SC_SET_EVAL_EVERY,
    SC_SET_KEEP_BEST,
    SC_SET_PATIENCE,
    SC_SET_BEST_BY,
    SC_SET_EPOCHS,
    SC_SET_STEPS,
    SC_SET_BATCH,
    SC_SET_MICRO_BATCH,
    SC_SET_MEMORY,
    SC_SET_LOSS,
    SC_SET_CLASS_AXIS,
    SC_SET_LABEL_SMOOTHING,
    SC_SET_CLASS_WEIGHTS,
    SC_SET_REDUCE,
    SC_SET_OPTIMIZER,
    SC_SET_LR,
    SC_SET_MOMENTUM,
    SC_SET_NESTEROV,
    SC_SET_BETAS,
    SC_SET_WEIGHT_DECAY,
    SC_SET_NO_DECAY,
    SC_SET_CLIP,
    SC_SET_SCHEDULE,
    SC_SET_WARMUP,
    SC_SET_PRECISION,
    SC_SET_LOSS_SCALE,
    SC_SET_LOSS_SCALE_EVERY,
    SC_SET_SEED,
    SC_SET_NO_SHUFFLE,
    SC_SET_INIT,
    SC_SET_NEW_HEAD,
    SC_SET_TRAIN,
    SC_SET_FREEZE,
    SC_SET_LORA,
    SC_SET_LORA_ALPHA,
    SC_SET_LORA_TARGET,
    SC_SET_LAZY,
    SC_SET_AS_PARAMETER, /* from here to SC_SET_KEEP: for ONNX */
    SC_SET_AS_CONSTANT,
    SC_SET_KEEP,
    SC_SET_SAVE_EVERY,
    SC_SET_STOP_AFTER,
    SC_SET_RESUME,
    SC_SET_SECONDS,
    SC_SET_TRACE,
    SC_SET_PROFILE,
    SC_SET_PROMPT,
    SC_SET_TOKENS,
    SC_SET_TEMPERATURE,
    SC_SET_TOP_K,
    SC_SETTING_COUNT
} sc_setting_id;

/* Start as {.region.host = host}. */
typedef struct sc_settings {
    sc_region region;
    const char *text[SC_SETTING_COUNT]; /* checked, and equal for equal values; NULL if unset */
} sc_settings;

const char *sc_setting_name(sc_setting_id id);
bool sc_setting_is_switch(sc_setting_id id);
/* Between replicas: a path, whose content is what matters, or what changes no collective. */
bool sc_setting_may_differ(sc_setting_id id);
scull_status sc_find_setting(const scull_host *host, sc_command command, const char *name,
                             sc_setting_id *id);
scull_status sc_set(sc_settings *settings, sc_setting_id id, const char *value);
scull_status sc_set_if_unset(sc_settings *settings, sc_setting_id id, const char *value);

/* An unset number is 0, and an unset choice -1. */
int64_t sc_setting_integer(const sc_settings *settings, sc_setting_id id);
double sc_setting_real(const sc_settings *settings, sc_setting_id id);
void sc_setting_pair(const sc_settings *settings, sc_setting_id id, double pair[2]);
int sc_setting_choice(const sc_settings *settings, sc_setting_id id);

/* Fills in what is unset from a model's recipe, then from the table, and refuses settings that do
 * not go together. */
scull_status sc_settings_complete(sc_settings *settings, const char *recipe);
/* Tells the user, in a few lines, the options that would give these settings. */
void sc_settings_notice(const sc_settings *settings);

/* Those that a run stores. */
json_t *sc_settings_to_json(const sc_settings *settings); /* NULL when there is no memory */
scull_status sc_settings_from_json(sc_settings *settings, json_t *json);
/* Fills in what is unset from a run's settings. The text then belongs to `stored`. */
void sc_settings_inherit(sc_settings *settings, const sc_settings *stored);
/* Refuses, by name, one that is set otherwise than in the run and would change its result. */
scull_status sc_settings_match(const sc_settings *settings, const sc_settings *stored,
                               const char *run);
/* Mixes those that decide the result into `sum`. */
uint64_t sc_settings_checksum(const sc_settings *settings, uint64_t sum);

#endif
