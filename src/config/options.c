#include "config/options.h"

#include "base/list.h"
#include "data/cells.h"
#include "data/schema.h"
#include "formats/quote.h"
#include "step/optim/optim.h"

#include <string.h>

enum {
    TRAIN = 1 << SC_TRAIN,
    EVAL = 1 << SC_EVAL,
    PREDICT = 1 << SC_PREDICT,
    BENCH = 1 << SC_BENCH,
    GENERATE = 1 << SC_GENERATE,
    PREVIEW = 1 << SC_PREVIEW,
    EXPORT = 1 << SC_EXPORT,
    REPORT = 1 << SC_REPORT,
    PLANS = TRAIN | BENCH | 1 << SC_INSPECT, /* the commands that plan a step from these options */
    RUNS = PLANS | EVAL | PREDICT,
    READS = RUNS | PREVIEW,
    FITS = PLANS | PREVIEW, /* a schema */
    ANSWERS = GENERATE | PREDICT | 1 << SC_CHAT,
    LANGUAGE = READS | ANSWERS,
    ALL = READS | ANSWERS
};

/* ---- Conditions ---- */

static bool takes_momentum(const sc_config *c) { return sc_chosen_optimizer(c)->uses_momentum; }
static bool takes_betas(const sc_config *c) { return sc_chosen_optimizer(c)->uses_betas; }
static bool has_momentum(const sc_config *c) {
    return sc_chosen_optimizer(c)->uses_nesterov && c->optimizer.momentum > 0;
}
static bool has_decay(const sc_config *c) { return c->optimizer.weight_decay > 0; }
static bool has_scale(const sc_config *c) {
    return sc_precision(c) == SCULL_F16 || c->loss.scale > 0;
}
static bool has_lora(const sc_config *c) { return c->lora.rank; }
static bool has_frozen(const sc_config *c) {
    return c->lora.rank || c->parameters.trained || c->parameters.frozen;
}

static bool has_huber(const sc_config *c) { return c->loss.kind == SC_LOSS_HUBER; }
static bool has_test(const sc_config *c) { return c->data.test; }
static bool may_track_best(const sc_config *c) {
    return sc_tracks_best(c) || c->data.validation > 0;
}

static bool lacks_group(const sc_config *c) { return !c->table.group; }
static bool lacks_epochs(const sc_config *c) { return !c->train.epochs; }
static bool lacks_test(const sc_config *c) { return !c->data.test; }

static const sc_condition with_momentum_taken = {takes_momentum,
                                                 "--optimizer sgd, rmsprop or muon"};
static const sc_condition with_betas_taken = {takes_betas, "--optimizer adamw, adam or muon"};
static const sc_condition with_momentum = {has_momentum, "sgd and a --momentum above 0"};
static const sc_condition with_decay = {has_decay, "a --weight-decay above 0"};
static const sc_condition with_scale = {has_scale, "--precision f16 or a --loss-scale"};
static const sc_condition with_lora = {has_lora, "--lora"};
static const sc_condition with_frozen = {has_frozen, "--lora, --train or --freeze"};
static const sc_condition with_best = {may_track_best, "--keep-best or --patience"};
static const sc_condition with_huber = {has_huber, "--loss huber"};
static const sc_condition with_test = {has_test, "--test"};
static const sc_condition without_group = {lacks_group, "no --holdout-group"};
static const sc_condition without_epochs = {lacks_epochs, "no --epochs"};
static const sc_condition without_test = {lacks_test, "no --test"};

/* ---- The table ---- */

#define HELP(name, value, text) .help = {sizeof(scull_setting), name, value, text}
/* A field of another type than its kind needs does not compile. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FIELD(its_kind, type, field)                                                               \
    .kind = its_kind, .offset = _Generic(((sc_config *)0)->field, type : offsetof(sc_config, field))
// NOLINTEND(bugprone-macro-parentheses)
#define SWITCH(field) FIELD(SC_SWITCH, bool, field)
#define TEXT(field) FIELD(SC_TEXT, const char *, field)
#define PATH(field) FIELD(SC_PATH, const char *, field)
#define LIST(field) FIELD(SC_LIST_OF_TEXT, const char *, field)
#define TEXTS(field) FIELD(SC_TEXTS, const char *, field)
#define PROBABILITY(field) FIELD(SC_PROBABILITY, double, field)
#define CHOICE(field) FIELD(SC_CHOICE, int, field)
#define COUNT(field) FIELD(SC_POSITIVE_INTEGER, int64_t, field)
#define NATURAL(field) FIELD(SC_NATURAL, int64_t, field)
#define INTEGER(field) FIELD(SC_INTEGER, int64_t, field)
#define AXIS(field) FIELD(SC_AXIS, int64_t, field)
#define BYTES(field) FIELD(SC_BYTE_COUNT, int64_t, field)
#define POSITIVE(field) FIELD(SC_POSITIVE, double, field)
#define NOT_NEGATIVE(field) FIELD(SC_NOT_NEGATIVE, double, field)
#define FRACTION(field) FIELD(SC_FRACTION, double, field)
#define FRACTION_PAIR(field) FIELD(SC_FRACTION_PAIR, double *, field)

const sc_option sc_options[SC_OPTION_COUNT] = {
    [SC_OPTION_MODEL] = {HELP("model", "MODEL", "what to train"), TEXT(model.name),
                         .commands = ALL | EXPORT | REPORT},
    [SC_OPTION_DATA] = {HELP("data", "DATA", "the samples"), PATH(data.path),
                        .commands = READS | REPORT, .storage = SC_CHANGEABLE},
    [SC_OPTION_OUT] = {HELP("out", "PATH", "where the results go"), PATH(output.path),
                       .commands = TRAIN | PREDICT | EXPORT | REPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_ADAPTER] = {HELP("adapter", "FOLDER|FILE.gguf",
                                "write the adapters there, for PEFT or llama.cpp"),
                           PATH(output.adapter), .commands = EXPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_HF] = {HELP("hf", "FOLDER", "write the merged model there, for Transformers"),
                      PATH(output.hf), .commands = EXPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_EXPORT_TYPE] =
        {HELP(
             "quantize", SC_EXPORT_TYPE_NAMES,
             "the type of a merged GGUF file; by default f16, but blocks that were not tuned stay"),
         CHOICE(output.type), .commands = EXPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_TARGET] = {HELP("target", "COLUMN", "the column of a table to predict"),
                          TEXT(table.target), .commands = READS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_TEXT] = {HELP("text", "COLUMN[,COLUMN]",
                             "the text or the pair that a model of texts reads"),
                        LIST(table.text), .commands = READS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_NUMERIC] = {HELP("numeric", "COLUMNS", "read these as numbers"), LIST(table.numeric),
                           .commands = FITS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_CATEGORICAL] = {HELP("categorical", "COLUMNS", "read these as categories"),
                               LIST(table.categorical), .commands = FITS,
                               .group = SC_TABLE_OPTIONS},
    [SC_OPTION_DROP] = {HELP("drop", "COLUMNS", "leave these out"), LIST(table.drop),
                        .commands = FITS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_ID] = {HELP("id", "COLUMN", "copy this into the predictions"), TEXT(table.id),
                      .commands = PREDICT, .storage = SC_NOT_STORED, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_SHEET] = {HELP("sheet", "NAME",
                              "of a workbook; by default the one with the columns"),
                         TEXT(data.sheet), .commands = READS, .storage = SC_CHANGEABLE,
                         .group = SC_TEXT_FILE_OPTIONS},
    [SC_OPTION_ENCODING] = {HELP("encoding", "NAME", "of a table or text; UTF-8 by default"),
                            TEXT(data.encoding), .commands = READS, .storage = SC_CHANGEABLE,
                            .group = SC_TEXT_FILE_OPTIONS},
    [SC_OPTION_DECIMAL] = {HELP("decimal", SC_DECIMAL_NAMES, "where a table leaves 1,234 in doubt"),
                           CHOICE(table.decimal), .commands = READS, .storage = SC_CHANGEABLE,
                           .group = SC_TABLE_OPTIONS},
    [SC_OPTION_DATE_ORDER] = {HELP("date-order", SC_DATE_ORDER_NAMES,
                                   "where it leaves 03/04/26 in doubt"),
                              CHOICE(table.date_order), .commands = READS, .storage = SC_CHANGEABLE,
                              .group = SC_TABLE_OPTIONS},
    [SC_OPTION_CONTEXT] = {HELP("context", "N",
                                "the sequence length of a language model, in tokens"),
                           COUNT(language.sequence_length), .commands = LANGUAGE,
                           .group = SC_SEQUENCE_OPTIONS},
    [SC_OPTION_TOKENIZER] = {HELP("tokenizer", "FILE", "a language model's tokenizer.json"),
                             PATH(language.tokenizer), .commands = LANGUAGE,
                             .group = SC_CHAT_OPTIONS},
    [SC_OPTION_TEMPLATE] =
        {HELP("template", "FORMAT",
              "not the model's: FILE.jinja, chatml, none, or 'Q: {prompt}\\nA: {completion}'"),
         TEXT(language.template), .commands = LANGUAGE, .group = SC_CHAT_OPTIONS},
    [SC_OPTION_SYSTEM] = {HELP("system", "TEXT", "the system message of chats that have none"),
                          TEXT(language.system), .commands = LANGUAGE, .group = SC_CHAT_OPTIONS},
    [SC_OPTION_END_TOKEN] = {HELP("end-token", "TOKEN", "what ends a completion, such as '</s>'"),
                             TEXT(language.end_token), .commands = LANGUAGE,
                             .group = SC_CHAT_OPTIONS},
    [SC_OPTION_IMAGE_SIZE] = {HELP("image-size", "N|HxW",
                                   "to resize images to; by default the model's"),
                              TEXT(image.size), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_INTERPOLATION] = {HELP("interpolation", SC_FILTER_NAMES, "for that"),
                                 CHOICE(image.interpolation), .commands = READS,
                                 .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_CENTER_CROP] = {HELP("center-crop", "FRACTION",
                                    "keep proportions, and this much of the shorter side"),
                               POSITIVE(image.center_crop), .commands = READS,
                               .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_MEAN] = {HELP("mean", "R,G,B", "taken from pixels, which go from 0 to 1"),
                        TEXT(image.mean), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_STD] = {HELP("std", "R,G,B", "which they are then divided by"), TEXT(image.std),
                       .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_AUGMENT] = {HELP("augment", "crop,flip", "vary training images at random"),
                           LIST(image.augment), .commands = PLANS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_SKIP_UNREADABLE] = {HELP("skip-unreadable", NULL,
                                        "name damaged images, and go on without them"),
                                   SWITCH(image.skips_unreadable), .commands = READS,
                                   .storage = SC_CHANGEABLE, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_TEST] = {HELP("test", "DATA", "evaluate on this after each epoch"), PATH(data.test),
                        .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_TEST_SHEET] = {HELP("test-sheet", "NAME", "of that workbook"), TEXT(data.test_sheet),
                              .commands = TRAIN, .storage = SC_CHANGEABLE,
                              .group = SC_TEXT_FILE_OPTIONS, .condition = &with_test},
    [SC_OPTION_HOLDOUT] = {HELP("holdout", "FRACTION", "or on this fraction of the samples"),
                           FRACTION(data.holdout), .commands = TRAIN, .condition = &without_test},
    [SC_OPTION_HOLDOUT_GROUP] = {HELP("holdout-group", "COLUMN",
                                      "hold out whole groups, such as customers"),
                                 TEXT(table.group), .commands = TRAIN, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_HOLDOUT_TIME] = {HELP("holdout-time", "COLUMN", "or the latest rows"),
                                TEXT(table.time), .commands = TRAIN, .group = SC_TABLE_OPTIONS,
                                .condition = &without_group},
    [SC_OPTION_VALIDATION] = {HELP("validation", "FRACTION",
                                   "of the training samples, to choose the best weights by"),
                              FRACTION(data.validation), .commands = TRAIN},
    [SC_OPTION_EVAL_EVERY] = {HELP("eval-every", "N", "evaluate every N steps instead"),
                              COUNT(train.eval_every), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_KEEP_BEST] = {HELP("keep-best", NULL, "keep the weights of the best evaluation"),
                             SWITCH(best.is_kept), .commands = TRAIN},
    [SC_OPTION_PATIENCE] = {HELP("patience", "N",
                                 "early stopping, after N evaluations with none better"),
                            COUNT(best.patience), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_BEST_BY] = {HELP("best-by", "loss|accuracy|auc|f1|pr_auc",
                                "or another metric, for those two; loss by default"),
                           TEXT(best.metric), .commands = TRAIN, .condition = &with_best},
    [SC_OPTION_EPOCHS] = {HELP("epochs", "N", "how long to train, in passes over the data"),
                          COUNT(train.epochs), .commands = TRAIN, .storage = SC_CHANGEABLE,
                          .group = SC_LENGTH_OPTIONS},
    [SC_OPTION_STEPS] = {HELP("steps", "N", "or in batches"), COUNT(train.steps), .commands = TRAIN,
                         .storage = SC_CHANGEABLE, .group = SC_LENGTH_OPTIONS,
                         .condition = &without_epochs},
    [SC_OPTION_BATCH] = {HELP("batch", "N", "the batch size, in samples"), COUNT(train.batch_size),
                         .commands = RUNS},
    [SC_OPTION_MICRO_BATCH] = {HELP("micro-batch", "N",
                                    "gradient accumulation: take N samples at a time"),
                               COUNT(train.micro_batch_size), .commands = PLANS},
    [SC_OPTION_MEMORY] = {HELP("memory", "SIZE", "fit a step in this much, such as 512M or 2G"),
                          BYTES(train.memory), .commands = RUNS, .storage = SC_CHANGEABLE},
    [SC_OPTION_TASK] = {HELP("task", "NAME",
                             "such as regression; by default it follows from the data"),
                        TEXT(task), .commands = FITS},
    [SC_OPTION_LOSS] = {HELP("loss", SC_LOSS_NAMES, "by default it follows from the target"),
                        CHOICE(loss.kind), .commands = FITS},
    [SC_OPTION_HUBER_DELTA] = {HELP("huber-delta", "D", "the error from which huber is linear"),
                               POSITIVE(loss.huber_delta), .commands = PLANS,
                               .condition = &with_huber},
    [SC_OPTION_POSITIVE] = {HELP("positive", "CLASS", "of two, the one that the scores are about"),
                            TEXT(decision.positive), .commands = TRAIN | EVAL | PREDICT},
    [SC_OPTION_THRESHOLD] = {HELP("threshold", "P",
                                  "the least probability at which that is predicted"),
                             PROBABILITY(decision.threshold), .commands = EVAL | PREDICT,
                             .storage = SC_NOT_STORED},
    [SC_OPTION_CLASS_AXIS] = {HELP("class-axis", "AXIS", "of the output; the last by default"),
                              AXIS(loss.class_axis), .commands = PLANS},
    [SC_OPTION_IGNORE_LABEL] = {HELP("ignore-label", "N", "in arrays, such as a mask's 255"),
                                INTEGER(loss.ignored_label), .commands = PLANS},
    [SC_OPTION_LABEL_SMOOTHING] = {HELP("label-smoothing", "FRACTION",
                                        "of each label, to spread over all classes"),
                                   FRACTION(loss.label_smoothing), .commands = PLANS},
    [SC_OPTION_CLASS_WEIGHTS] = {HELP("class-weights", "WEIGHTS",
                                      "balanced, or CLASS=WEIGHT,... or one for each class"),
                                 LIST(loss.class_weights), .commands = PLANS},
    [SC_OPTION_DPO_BETA] = {HELP("dpo-beta", "B", "of preferences: higher stays nearer the start"),
                            POSITIVE(loss.dpo_beta), .commands = PLANS,
                            .group = SC_PREFERENCE_OPTIONS},
    [SC_OPTION_REDUCE] = {HELP("reduce", "items|replicas|sum", "how replicas weigh"),
                          CHOICE(loss.reduce), .commands = PLANS, .default_text = "items"},
    [SC_OPTION_SHARD] = {HELP("shard", NULL,
                              "split the optimizer's state and tables among replicas"),
                         SWITCH(train.shards), .commands = RUNS, .storage = SC_CHANGEABLE},
    [SC_OPTION_OPTIMIZER] = {HELP("optimizer", SC_OPTIMIZER_NAMES,
                                  "a named sgd has no momentum unless given"),
                             CHOICE(optimizer.kind), .commands = PLANS},
    [SC_OPTION_LR] = {HELP("lr", "RATE", "the learning rate"),
                      NOT_NEGATIVE(optimizer.learning_rate), .commands = PLANS},
    [SC_OPTION_MOMENTUM] = {HELP("momentum", "M", "of sgd or rmsprop; muon's is 0.95"),
                            FRACTION(optimizer.momentum), .commands = PLANS,
                            .group = SC_OPTIMIZER_OPTIONS, .default_text = "0",
                            .condition = &with_momentum_taken},
    [SC_OPTION_NESTEROV] = {HELP("nesterov", NULL, "Nesterov's momentum"),
                            SWITCH(optimizer.nesterov), .commands = PLANS,
                            .group = SC_OPTIMIZER_OPTIONS, .condition = &with_momentum},
    [SC_OPTION_BETAS] = {HELP("betas", "B1,B2", "of adamw or adam"), FRACTION_PAIR(optimizer.betas),
                         .commands = PLANS, .group = SC_OPTIMIZER_OPTIONS,
                         .default_text = "0.9,0.999", .condition = &with_betas_taken},
    [SC_OPTION_WEIGHT_DECAY] = {HELP("weight-decay", "D", "of every trained parameter"),
                                NOT_NEGATIVE(optimizer.weight_decay), .commands = PLANS,
                                .group = SC_OPTIMIZER_OPTIONS, .default_text = "0"},
    [SC_OPTION_NO_DECAY] = {HELP("no-decay", "GLOB", "but for these"), LIST(parameters.no_decay),
                            .commands = PLANS, .group = SC_OPTIMIZER_OPTIONS,
                            .condition = &with_decay},
    [SC_OPTION_CLIP] = {HELP("clip", "NORM", "gradient clipping: the most that their norm may be"),
                        POSITIVE(optimizer.clip_norm), .commands = PLANS,
                        .group = SC_OPTIMIZER_OPTIONS},
    [SC_OPTION_SCHEDULE] = {HELP("schedule", "constant|cosine|linear", "of the learning rate"),
                            CHOICE(optimizer.schedule), .commands = PLANS,
                            .default_text = "constant"},
    [SC_OPTION_WARMUP] = {HELP("warmup", "N", "steps in which the learning rate rises first"),
                          NATURAL(optimizer.warmup_steps), .commands = PLANS, .default_text = "0"},
    [SC_OPTION_PRECISION] = {HELP("precision", "f32|bf16|f16|f64", "of the arithmetic"),
                             CHOICE(model.precision), .commands = RUNS | ANSWERS,
                             .default_text = "f32"},
    [SC_OPTION_LOSS_SCALE] = {HELP("loss-scale", "N", "the first loss scale; 65536 in f16"),
                              POSITIVE(loss.scale), .commands = PLANS},
    [SC_OPTION_LOSS_SCALE_EVERY] = {HELP("loss-scale-every", "N",
                                         "good steps that double it; 0 holds it fixed"),
                                    NATURAL(loss.scale_every), .commands = PLANS,
                                    .default_text = "2000", .condition = &with_scale},
    [SC_OPTION_SEED] = {HELP("seed", "N", "of all that is random; 0 by default"), NATURAL(seed),
                        .commands = PLANS | ANSWERS, .default_text = "0"},
    [SC_OPTION_NO_SHUFFLE] = {HELP("no-shuffle", NULL, "take the samples in their order"),
                              SWITCH(data.no_shuffle), .commands = TRAIN},
    [SC_OPTION_INIT] = {HELP("init", "FILE|RUN", "start from these weights"), PATH(model.init),
                        .commands = TRAIN},
    [SC_OPTION_NEW_HEAD] = {HELP("new-head", NULL,
                                 "replace the last layer, for the data's classes"),
                            SWITCH(model.has_new_head), .commands = PLANS},
    [SC_OPTION_TRAIN] = {HELP("train", "GLOB", "train only these parameters"),
                         LIST(parameters.trained), .commands = PLANS},
    [SC_OPTION_FREEZE] = {HELP("freeze", "GLOB", "never train these"), LIST(parameters.frozen),
                          .commands = PLANS},
    [SC_OPTION_LORA] = {HELP("lora", "RANK", "train low-rank adapters, and freeze the weights"),
                        COUNT(lora.rank), .commands = PLANS, .group = SC_LORA_OPTIONS},
    [SC_OPTION_LORA_ALPHA] = {HELP("lora-alpha", "A", "they count A / RANK times; RANK by default"),
                              POSITIVE(lora.alpha), .commands = PLANS, .group = SC_LORA_OPTIONS,
                              .condition = &with_lora},
    [SC_OPTION_LORA_TARGET] = {HELP("lora-target", "GLOB",
                                    "their layers; by default all but a head"),
                               LIST(lora.targets), .commands = PLANS, .group = SC_LORA_OPTIONS,
                               .condition = &with_lora},
    [SC_OPTION_QUANTIZE] = {HELP("quantize", SC_QUANTIZATION_NAMES,
                                 "hold the frozen weights so, to save memory"),
                            CHOICE(model.quantization), .commands = PLANS,
                            .group = SC_DECODER_OPTIONS, .condition = &with_frozen},
    [SC_OPTION_LAZY] = {HELP("lazy", "GLOB",
                             "tables whose rows change only when a batch uses them"),
                        LIST(parameters.lazy), .commands = PLANS},
    [SC_OPTION_AS_PARAMETER] = {HELP("as-parameter", "GLOB",
                                     "an ONNX file's tensors that are weights"),
                                LIST(onnx.parameters), .commands = PLANS, .group = SC_ONNX_OPTIONS},
    [SC_OPTION_AS_CONSTANT] = {HELP("as-constant", "GLOB", "and those that are not"),
                               LIST(onnx.constants), .commands = PLANS, .group = SC_ONNX_OPTIONS},
    [SC_OPTION_KEEP] = {HELP("keep", "WHAT", "as exported: " SC_KEEP_NAMES), LIST(onnx.keep),
                        .commands = PLANS, .group = SC_ONNX_OPTIONS},
    [SC_OPTION_SAVE_EVERY] = {HELP("save-every", "N", "in steps; by default every 5 minutes"),
                              COUNT(train.save_every), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_STOP_AFTER] = {HELP("stop-after", "N", "save and stop at this step of the run"),
                              COUNT(train.stop_after), .commands = TRAIN, .storage = SC_NOT_STORED},
    [SC_OPTION_RESUME] = {HELP("resume", NULL, "go on from the run in --out, if there is one"),
                          SWITCH(train.resumes), .commands = TRAIN, .storage = SC_NOT_STORED},
    [SC_OPTION_SECONDS] = {HELP("seconds", "S",
                                "how long to time steps; 4 by default, or 1 in a report"),
                           NOT_NEGATIVE(bench.seconds), .commands = BENCH | REPORT,
                           .storage = SC_NOT_STORED},
    [SC_OPTION_TRACE] = {HELP("trace", "FILE", "write a Chrome trace of five steps"),
                         PATH(output.trace), .commands = TRAIN | BENCH, .storage = SC_NOT_STORED},
    [SC_OPTION_PROFILE] = {HELP("profile", NULL, "list each kernel's time and speed"),
                           SWITCH(bench.profiles), .commands = BENCH, .storage = SC_NOT_STORED},
    [SC_OPTION_PROMPT] = {HELP("prompt", "TEXT", "what to continue"), TEXT(generate.prompt),
                          .commands = GENERATE, .storage = SC_NOT_STORED},
    [SC_OPTION_TOKENS] = {HELP("tokens", "N", "the most to add; 256 unless the model says"),
                          COUNT(generate.tokens), .commands = ANSWERS, .storage = SC_NOT_STORED,
                          .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_TEMPERATURE] = {HELP("temperature", "T",
                                    "0 takes the likeliest token; the model's, or 1"),
                               NOT_NEGATIVE(generate.temperature), .commands = ANSWERS,
                               .storage = SC_NOT_STORED, .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_TOP_K] = {HELP("top-k", "K", "draw from the K likeliest tokens alone; 0 for all"),
                         NATURAL(generate.top_k), .commands = ANSWERS, .storage = SC_NOT_STORED,
                         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_TOP_P] = {HELP("top-p", "P", "or from the fewest whose probabilities add up to P"),
                         PROBABILITY(generate.top_p), .commands = ANSWERS, .storage = SC_NOT_STORED,
                         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_MIN_P] = {HELP("min-p", "P",
                              "or from those at least P times as likely as the first"),
                         PROBABILITY(generate.min_p), .commands = ANSWERS, .storage = SC_NOT_STORED,
                         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_REPETITION_PENALTY] = {HELP(
                                          "repetition-penalty", "R",
                                          "above 1, tokens that are there already are less likely"),
                                      POSITIVE(generate.repetition_penalty), .commands = ANSWERS,
                                      .storage = SC_NOT_STORED, .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_STOP] = {HELP("stop", "TEXT", "end before this text; give it again for several"),
                        TEXTS(generate.stop), .commands = ANSWERS, .storage = SC_NOT_STORED,
                        .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_SAMPLES] = {HELP("samples", "N",
                                "how many to show; 5 by default, or all with --json"),
                           COUNT(preview.samples), .commands = PREVIEW, .storage = SC_NOT_STORED},
};

const scull_setting *scull_setting_of(const char *command, int64_t index) {
    int number = sc_index_in(SC_COMMAND_NAMES, command);
    for (int id = 0; id < SC_OPTION_COUNT && number >= 0; id++)
        if (sc_options[id].commands >> number & 1 && index-- == 0) return &sc_options[id].help;
    return NULL;
}

scull_status sc_find_option(const scull_host *host, sc_command command, const char *name,
                            sc_option_id *id) {
    for (*id = 0; *id < SC_OPTION_COUNT; ++*id)
        if (sc_options[*id].commands >> command & 1 && !strcmp(sc_option_name(*id), name))
            return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "this command has no option --%s; --help lists them",
                   sc_printable_of(name).chars);
}
