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
    [SC_OPTION_MODEL] = {HELP("model", "MODEL", "the model to train"), TEXT(model.name),
                         .commands = ALL | EXPORT | REPORT},
    [SC_OPTION_DATA] = {HELP("data", "DATA", "the file or folder of samples"), PATH(data.path),
                        .commands = READS | REPORT, .storage = SC_CHANGEABLE},
    [SC_OPTION_OUT] = {HELP("out", "PATH", "the path to write the results to"), PATH(output.path),
                       .commands = TRAIN | PREDICT | EXPORT | REPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_ADAPTER] =
        {HELP("adapter", "FOLDER|FILE.gguf",
              "write only the LoRA adapters, to a folder for PEFT or a file for llama.cpp"),
         PATH(output.adapter), .commands = EXPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_HF] =
        {HELP("hf", "FOLDER",
              "write the model, with its adapters merged in, to a folder for Transformers"),
         PATH(output.hf), .commands = EXPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_EXPORT_TYPE] = {HELP("quantize", SC_EXPORT_TYPE_NAMES,
                                    "the type of the matrices in a merged GGUF file; by default "
                                    "those that were tuned are f16, and the rest keep their type"),
                               CHOICE(output.type), .commands = EXPORT, .storage = SC_NOT_STORED},
    [SC_OPTION_TARGET] = {HELP("target", "COLUMN", "the column to predict"), TEXT(table.target),
                          .commands = READS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_TEXT] = {HELP("text", "COLUMN[,COLUMN]",
                             "the column of texts, or the two columns of a pair"),
                        LIST(table.text), .commands = READS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_NUMERIC] = {HELP("numeric", "COLUMNS", "read these columns as numbers"),
                           LIST(table.numeric), .commands = FITS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_CATEGORICAL] = {HELP("categorical", "COLUMNS", "read these columns as categories"),
                               LIST(table.categorical), .commands = FITS,
                               .group = SC_TABLE_OPTIONS},
    [SC_OPTION_DROP] = {HELP("drop", "COLUMNS", "leave these columns out"), LIST(table.drop),
                        .commands = FITS, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_ID] = {HELP("id", "COLUMN", "copy this column into the predictions"), TEXT(table.id),
                      .commands = PREDICT, .storage = SC_NOT_STORED, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_SHEET] =
        {HELP("sheet", "NAME",
              "the sheet of an xlsx file in --data; by default the one that has the columns"),
         TEXT(data.sheet), .commands = READS, .storage = SC_CHANGEABLE,
         .group = SC_TEXT_FILE_OPTIONS},
    [SC_OPTION_ENCODING] = {HELP("encoding", "NAME",
                                 "the character encoding of a table or text; UTF-8 by default"),
                            TEXT(data.encoding), .commands = READS, .storage = SC_CHANGEABLE,
                            .group = SC_TEXT_FILE_OPTIONS},
    [SC_OPTION_DECIMAL] = {HELP("decimal", SC_DECIMAL_NAMES,
                                "the decimal mark, for a table that leaves 1,234 in doubt"),
                           CHOICE(table.decimal), .commands = READS, .storage = SC_CHANGEABLE,
                           .group = SC_TABLE_OPTIONS},
    [SC_OPTION_DATE_ORDER] =
        {HELP("date-order", SC_DATE_ORDER_NAMES,
              "the order of day, month and year, for a table that leaves 03/04/26 in doubt"),
         CHOICE(table.date_order), .commands = READS, .storage = SC_CHANGEABLE,
         .group = SC_TABLE_OPTIONS},
    [SC_OPTION_CONTEXT] = {HELP("context", "N", "the sequence length, in tokens"),
                           COUNT(language.sequence_length), .commands = LANGUAGE,
                           .group = SC_SEQUENCE_OPTIONS},
    [SC_OPTION_TOKENIZER] = {HELP("tokenizer", "FILE",
                                  "the tokenizer.json of a model that does not bring its own"),
                             PATH(language.tokenizer), .commands = LANGUAGE,
                             .group = SC_CHAT_OPTIONS},
    [SC_OPTION_TEMPLATE] = {HELP("template", "FORMAT",
                                 "the chat template, in place of the model's: FILE.jinja, chatml, "
                                 "none, or a format such as 'Q: {prompt}\\nA: {completion}'"),
                            TEXT(language.template), .commands = LANGUAGE,
                            .group = SC_CHAT_OPTIONS},
    [SC_OPTION_SYSTEM] = {HELP("system", "TEXT", "the system message for chats that have none"),
                          TEXT(language.system), .commands = LANGUAGE, .group = SC_CHAT_OPTIONS},
    [SC_OPTION_END_TOKEN] = {HELP("end-token", "TOKEN",
                                  "the token that ends an answer, such as '</s>'"),
                             TEXT(language.end_token), .commands = LANGUAGE,
                             .group = SC_CHAT_OPTIONS},
    [SC_OPTION_IMAGE_SIZE] = {HELP(
                                  "image-size", "N|HxW",
                                  "resize images to this many pixels; by default the model's size"),
                              TEXT(image.size), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_INTERPOLATION] =
        {HELP("interpolation", SC_FILTER_NAMES,
              "the filter for resizing; by default the model's, or bilinear"),
         CHOICE(image.interpolation), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_CENTER_CROP] =
        {HELP("center-crop", "FRACTION",
              "keep an image's proportions, and crop to this fraction of its shorter side"),
         POSITIVE(image.center_crop), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_MEAN] = {HELP("mean", "R,G,B",
                             "the mean to subtract from pixels, which go from 0 to 1"),
                        TEXT(image.mean), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_STD] = {HELP("std", "R,G,B", "the standard deviation to divide pixels by"),
                       TEXT(image.std), .commands = READS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_AUGMENT] = {HELP("augment", "crop,flip",
                                "crop or mirror the training images at random"),
                           LIST(image.augment), .commands = PLANS, .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_SKIP_UNREADABLE] =
        {HELP("skip-unreadable", NULL,
              "name the images that cannot be read, and go on without them"),
         SWITCH(image.skips_unreadable), .commands = READS, .storage = SC_CHANGEABLE,
         .group = SC_IMAGE_OPTIONS},
    [SC_OPTION_TEST] = {HELP("test", "DATA", "evaluate on this data after each epoch"),
                        PATH(data.test), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_TEST_SHEET] = {HELP("test-sheet", "NAME", "the sheet of an xlsx file in --test"),
                              TEXT(data.test_sheet), .commands = TRAIN, .storage = SC_CHANGEABLE,
                              .group = SC_TEXT_FILE_OPTIONS, .condition = &with_test},
    [SC_OPTION_HOLDOUT] =
        {HELP("holdout", "FRACTION",
              "set this fraction of the samples aside, and evaluate on it after each epoch"),
         FRACTION(data.holdout), .commands = TRAIN, .condition = &without_test},
    [SC_OPTION_HOLDOUT_GROUP] =
        {HELP("holdout-group", "COLUMN",
              "hold out whole groups of rows that share this column's value, such as a customer"),
         TEXT(table.group), .commands = TRAIN, .group = SC_TABLE_OPTIONS},
    [SC_OPTION_HOLDOUT_TIME] = {HELP("holdout-time", "COLUMN",
                                     "hold out the latest rows by this column"),
                                TEXT(table.time), .commands = TRAIN, .group = SC_TABLE_OPTIONS,
                                .condition = &without_group},
    [SC_OPTION_VALIDATION] =
        {HELP("validation", "FRACTION",
              "set this fraction of the training samples aside, to choose the best weights by"),
         FRACTION(data.validation), .commands = TRAIN},
    [SC_OPTION_EVAL_EVERY] = {HELP("eval-every", "N",
                                   "evaluate every N steps, and not after each epoch"),
                              COUNT(train.eval_every), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_KEEP_BEST] = {HELP("keep-best", NULL,
                                  "keep the weights of the best evaluation, and not the last ones"),
                             SWITCH(best.is_kept), .commands = TRAIN},
    [SC_OPTION_PATIENCE] = {HELP("patience", "N",
                                 "early stopping: finish after N evaluations with no improvement"),
                            COUNT(best.patience), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_BEST_BY] = {HELP("best-by", "loss|accuracy|auc|f1|pr_auc",
                                "the metric for --keep-best and --patience, which may be any that "
                                "the task reports; the loss by default"),
                           TEXT(best.metric), .commands = TRAIN, .condition = &with_best},
    [SC_OPTION_EPOCHS] = {HELP("epochs", "N", "train for N passes over the data"),
                          COUNT(train.epochs), .commands = TRAIN, .storage = SC_CHANGEABLE,
                          .group = SC_LENGTH_OPTIONS},
    [SC_OPTION_STEPS] = {HELP("steps", "N", "train for N batches, in place of --epochs"),
                         COUNT(train.steps), .commands = TRAIN, .storage = SC_CHANGEABLE,
                         .group = SC_LENGTH_OPTIONS, .condition = &without_epochs},
    [SC_OPTION_BATCH] = {HELP("batch", "N", "the batch size, in samples over all replicas"),
                         COUNT(train.batch_size), .commands = RUNS},
    [SC_OPTION_MICRO_BATCH] =
        {HELP("micro-batch", "N",
              "gradient accumulation: take at most N samples of a batch at a time"),
         COUNT(train.micro_batch_size), .commands = PLANS},
    [SC_OPTION_MEMORY] = {HELP("memory", "SIZE",
                               "fit a step in this much memory, such as 512M or 2G"),
                          BYTES(train.memory), .commands = RUNS, .storage = SC_CHANGEABLE},
    [SC_OPTION_TASK] = {HELP("task", "NAME",
                             "what to learn, such as regression or embedding; by default it "
                             "follows from the model and the data"),
                        TEXT(task), .commands = FITS},
    [SC_OPTION_LOSS] = {HELP("loss", SC_LOSS_NAMES,
                             "the loss function; by default it follows from the target"),
                        CHOICE(loss.kind), .commands = FITS},
    [SC_OPTION_HUBER_DELTA] = {HELP("huber-delta", "D",
                                    "the error from which the Huber loss grows linearly"),
                               POSITIVE(loss.huber_delta), .commands = PLANS,
                               .condition = &with_huber},
    [SC_OPTION_POSITIVE] = {HELP(
                                "positive", "CLASS",
                                "which of two classes precision, recall and --threshold are about"),
                            TEXT(decision.positive), .commands = TRAIN | EVAL | PREDICT},
    [SC_OPTION_THRESHOLD] =
        {HELP("threshold", "P",
              "predict the positive class, or each of several labels, from this probability up"),
         PROBABILITY(decision.threshold), .commands = EVAL | PREDICT, .storage = SC_NOT_STORED},
    [SC_OPTION_CLASS_AXIS] = {HELP("class-axis", "AXIS",
                                   "the output's axis of classes, where a sample has several "
                                   "labels; the last by default"),
                              AXIS(loss.class_axis), .commands = PLANS},
    [SC_OPTION_IGNORE_LABEL] = {HELP("ignore-label", "N",
                                     "a label in arrays that does not count, such as a mask's 255"),
                                INTEGER(loss.ignored_label), .commands = PLANS},
    [SC_OPTION_LABEL_SMOOTHING] =
        {HELP("label-smoothing", "FRACTION",
              "spread this fraction of each label evenly over the classes"),
         FRACTION(loss.label_smoothing), .commands = PLANS},
    [SC_OPTION_CLASS_WEIGHTS] =
        {HELP("class-weights", "WEIGHTS",
              "weigh each class's loss: balanced, CLASS=WEIGHT,... or one number for each class"),
         LIST(loss.class_weights), .commands = PLANS},
    [SC_OPTION_DPO_BETA] =
        {HELP("dpo-beta", "B",
              "DPO's beta: a higher one keeps the model nearer to where it began; 0.1 by default"),
         POSITIVE(loss.dpo_beta), .commands = PLANS, .group = SC_PREFERENCE_OPTIONS},
    [SC_OPTION_REDUCE] = {HELP("reduce", "items|replicas|sum",
                               "combine replicas' gradients as the mean over all samples (the "
                               "default), or as the mean or sum of their own means"),
                          CHOICE(loss.reduce), .commands = PLANS, .default_text = "items"},
    [SC_OPTION_SHARD] =
        {HELP("shard", NULL,
              "split the optimizer's state and the embedding tables among the replicas"),
         SWITCH(train.shards), .commands = RUNS, .storage = SC_CHANGEABLE},
    [SC_OPTION_OPTIMIZER] = {HELP("optimizer", SC_OPTIMIZER_NAMES,
                                  "the optimizer; one that you name has no weight decay or "
                                  "clipping, and sgd no momentum, unless you give them"),
                             CHOICE(optimizer.kind), .commands = PLANS},
    [SC_OPTION_LR] = {HELP("lr", "RATE", "the learning rate"),
                      NOT_NEGATIVE(optimizer.learning_rate), .commands = PLANS},
    [SC_OPTION_MOMENTUM] =
        {HELP("momentum", "M",
              "the momentum of sgd or rmsprop, 0 by default, or of muon, 0.95 by default"),
         FRACTION(optimizer.momentum), .commands = PLANS, .group = SC_OPTIMIZER_OPTIONS,
         .default_text = "0", .condition = &with_momentum_taken},
    [SC_OPTION_NESTEROV] = {HELP("nesterov", NULL, "use Nesterov's momentum with sgd"),
                            SWITCH(optimizer.nesterov), .commands = PLANS,
                            .group = SC_OPTIMIZER_OPTIONS, .condition = &with_momentum},
    [SC_OPTION_BETAS] = {HELP("betas", "B1,B2",
                              "the decay rates of Adam's two averages; 0.9,0.999 by default"),
                         FRACTION_PAIR(optimizer.betas), .commands = PLANS,
                         .group = SC_OPTIMIZER_OPTIONS, .default_text = "0.9,0.999",
                         .condition = &with_betas_taken},
    [SC_OPTION_WEIGHT_DECAY] = {HELP("weight-decay", "D",
                                     "the weight decay of every trained parameter"),
                                NOT_NEGATIVE(optimizer.weight_decay), .commands = PLANS,
                                .group = SC_OPTIMIZER_OPTIONS, .default_text = "0"},
    [SC_OPTION_NO_DECAY] = {HELP("no-decay", "GLOB", "exempt these parameters from weight decay"),
                            LIST(parameters.no_decay), .commands = PLANS,
                            .group = SC_OPTIMIZER_OPTIONS, .condition = &with_decay},
    [SC_OPTION_CLIP] = {HELP("clip", "NORM",
                             "gradient clipping: the largest norm of all gradients together"),
                        POSITIVE(optimizer.clip_norm), .commands = PLANS,
                        .group = SC_OPTIMIZER_OPTIONS},
    [SC_OPTION_SCHEDULE] = {HELP("schedule", "constant|cosine|linear",
                                 "the learning rate schedule"),
                            CHOICE(optimizer.schedule), .commands = PLANS,
                            .default_text = "constant"},
    [SC_OPTION_WARMUP] = {HELP("warmup", "N",
                               "raise the learning rate linearly over the first N steps"),
                          NATURAL(optimizer.warmup_steps), .commands = PLANS, .default_text = "0"},
    [SC_OPTION_PRECISION] =
        {HELP("precision", "f32|bf16|f16|f64",
              "the type of the arithmetic, where bf16 and f16 are mixed precision; f32 by default"),
         CHOICE(model.precision), .commands = RUNS | ANSWERS, .default_text = "f32"},
    [SC_OPTION_LOSS_SCALE] = {HELP("loss-scale", "N",
                                   "the initial loss scale; 65536 by default in f16"),
                              POSITIVE(loss.scale), .commands = PLANS},
    [SC_OPTION_LOSS_SCALE_EVERY] =
        {HELP("loss-scale-every", "N",
              "double the loss scale after N good steps; 2000 by default, and 0 holds it fixed"),
         NATURAL(loss.scale_every), .commands = PLANS, .default_text = "2000",
         .condition = &with_scale},
    [SC_OPTION_SEED] = {HELP("seed", "N", "the seed of everything that is random; 0 by default"),
                        NATURAL(seed), .commands = PLANS | ANSWERS, .default_text = "0"},
    [SC_OPTION_NO_SHUFFLE] = {HELP("no-shuffle", NULL, "train on the samples in the data's order"),
                              SWITCH(data.no_shuffle), .commands = TRAIN},
    [SC_OPTION_INIT] = {HELP("init", "FILE|RUN",
                             "start from the weights of a run, a safetensors or npz file, or a "
                             "PEFT adapter's folder"),
                        PATH(model.init), .commands = TRAIN},
    [SC_OPTION_NEW_HEAD] = {HELP("new-head", NULL,
                                 "replace the model's last layer with one for the data's classes"),
                            SWITCH(model.has_new_head), .commands = PLANS},
    [SC_OPTION_TRAIN] = {HELP("train", "GLOB", "train only these parameters"),
                         LIST(parameters.trained), .commands = PLANS},
    [SC_OPTION_FREEZE] = {HELP("freeze", "GLOB",
                               "do not train these parameters, even if --train names them"),
                          LIST(parameters.frozen), .commands = PLANS},
    [SC_OPTION_LORA] =
        {HELP("lora", "RANK",
              "train low-rank adapters (LoRA) of this rank, and freeze the model's weights"),
         COUNT(lora.rank), .commands = PLANS, .group = SC_LORA_OPTIONS},
    [SC_OPTION_LORA_ALPHA] = {HELP("lora-alpha", "A",
                                   "scale the adapters by A / RANK; by default A is the rank"),
                              POSITIVE(lora.alpha), .commands = PLANS, .group = SC_LORA_OPTIONS,
                              .condition = &with_lora},
    [SC_OPTION_LORA_TARGET] = {HELP("lora-target", "GLOB",
                                    "the layers that get adapters; by default all but the head"),
                               LIST(lora.targets), .commands = PLANS, .group = SC_LORA_OPTIONS,
                               .condition = &with_lora},
    [SC_OPTION_QUANTIZE] =
        {HELP("quantize", SC_QUANTIZATION_NAMES,
              "hold a language model's frozen matrices in this type, to save memory"),
         CHOICE(model.quantization), .commands = PLANS, .group = SC_DECODER_OPTIONS,
         .condition = &with_frozen},
    [SC_OPTION_LAZY] = {HELP("lazy", "GLOB",
                             "update these embedding tables only in the rows that a batch uses"),
                        LIST(parameters.lazy), .commands = PLANS},
    [SC_OPTION_AS_PARAMETER] =
        {HELP("as-parameter", "GLOB",
              "train these tensors of the file, whatever Scull takes them for"),
         LIST(onnx.parameters), .commands = PLANS, .group = SC_ONNX_OPTIONS},
    [SC_OPTION_AS_CONSTANT] =
        {HELP("as-constant", "GLOB",
              "treat these tensors of the file as constants, and not as weights"),
         LIST(onnx.constants), .commands = PLANS, .group = SC_ONNX_OPTIONS},
    [SC_OPTION_KEEP] = {HELP("keep", "WHAT", "leave these as they were exported: " SC_KEEP_NAMES),
                        LIST(onnx.keep), .commands = PLANS, .group = SC_ONNX_OPTIONS},
    [SC_OPTION_SAVE_EVERY] = {HELP("save-every", "N",
                                   "save a checkpoint every N steps; by default every 5 minutes"),
                              COUNT(train.save_every), .commands = TRAIN, .storage = SC_CHANGEABLE},
    [SC_OPTION_STOP_AFTER] = {HELP("stop-after", "N", "save and stop at step N, to resume later"),
                              COUNT(train.stop_after), .commands = TRAIN, .storage = SC_NOT_STORED},
    [SC_OPTION_RESUME] = {HELP("resume", NULL,
                               "go on with the run in --out, or start it if there is none"),
                          SWITCH(train.resumes), .commands = TRAIN, .storage = SC_NOT_STORED},
    [SC_OPTION_SECONDS] = {HELP("seconds", "S",
                                "how long to time steps for; 4 by default, or 1 in a report"),
                           NOT_NEGATIVE(bench.seconds), .commands = BENCH | REPORT,
                           .storage = SC_NOT_STORED},
    [SC_OPTION_TRACE] = {HELP("trace", "FILE",
                              "write a trace of five steps, for Perfetto or Chrome"),
                         PATH(output.trace), .commands = TRAIN | BENCH, .storage = SC_NOT_STORED},
    [SC_OPTION_PROFILE] = {HELP("profile", NULL, "list each kernel's time and speed"),
                           SWITCH(bench.profiles), .commands = BENCH, .storage = SC_NOT_STORED},
    [SC_OPTION_PROMPT] = {HELP("prompt", "TEXT", "the message to answer, or the text to continue"),
                          TEXT(generate.prompt), .commands = GENERATE, .storage = SC_NOT_STORED},
    [SC_OPTION_TOKENS] = {HELP("tokens", "N",
                               "the most tokens to generate; by default the model's limit, or 256"),
                          COUNT(generate.tokens), .commands = ANSWERS, .storage = SC_NOT_STORED,
                          .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_TEMPERATURE] = {HELP("temperature", "T",
                                    "the sampling temperature, where 0 takes the likeliest token; "
                                    "by default the model's, or 1"),
                               NOT_NEGATIVE(generate.temperature), .commands = ANSWERS,
                               .storage = SC_NOT_STORED, .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_TOP_K] = {HELP("top-k", "K", "sample from the K likeliest tokens; 0 for all"),
                         NATURAL(generate.top_k), .commands = ANSWERS, .storage = SC_NOT_STORED,
                         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_TOP_P] = {HELP("top-p", "P",
                              "sample from the fewest tokens whose probabilities add up to P"),
                         PROBABILITY(generate.top_p), .commands = ANSWERS, .storage = SC_NOT_STORED,
                         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_MIN_P] =
        {HELP("min-p", "P",
              "sample from the tokens that are at least P times as likely as the likeliest"),
         PROBABILITY(generate.min_p), .commands = ANSWERS, .storage = SC_NOT_STORED,
         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_REPETITION_PENALTY] =
        {HELP("repetition-penalty", "R",
              "above 1, make the tokens of the prompt and the answer so far less likely"),
         POSITIVE(generate.repetition_penalty), .commands = ANSWERS, .storage = SC_NOT_STORED,
         .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_STOP] = {HELP("stop", "TEXT",
                             "end the answer before this text; give the option again for several"),
                        TEXTS(generate.stop), .commands = ANSWERS, .storage = SC_NOT_STORED,
                        .group = SC_GENERATION_OPTIONS},
    [SC_OPTION_SAMPLES] = {HELP("samples", "N",
                                "how many samples to show; 5 by default, or all with --json"),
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
