#include "train/settings.h"

#include "base/file.h"
#include "base/number.h"
#include "data/cells.h"
#include "data/schema.h"
#include "formats/quote.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

typedef enum value_kind {
    SWITCH,
    TEXT,
    PATH,
    LIST,   /* comma-separated; a second value is added */
    CHOICE, /* one of the words that the help shows */
    COUNT,  /* from here: numbers, in the ranges that `wanted` gives */
    NATURAL,
    AXIS,
    BYTES,
    POSITIVE,
    NOT_NEGATIVE,
    FRACTION,
    FRACTION_PAIR
} value_kind;

static const char *const wanted[] = {[SWITCH] = "left out: it takes no value",
                                     [TEXT] = "UTF-8 text that is not empty",
                                     [PATH] = "a path",
                                     [LIST] = "UTF-8 text that is not empty",
                                     [COUNT] = "a whole number from 1 to 10^15",
                                     [NATURAL] = "a whole number from 0",
                                     [AXIS] = "an axis, from -8 to 7",
                                     [BYTES] = "a size above 0, such as 512M or 1.5G",
                                     [POSITIVE] = "a number above 0",
                                     [NOT_NEGATIVE] = "a number from 0",
                                     [FRACTION] = "a number from 0 to below 1",
                                     [FRACTION_PAIR] =
                                         "two numbers from 0 to below 1, such as 0.9,0.999"};

/* What a run does with a setting. */
typedef enum keeping {
    FIXED,   /* stored, and a resume may not change it */
    FREE,    /* stored, as the default of a resume */
    PASSING, /* not stored */
} keeping;

enum {
    TRAIN = 1 << SC_TRAIN,
    EVAL = 1 << SC_EVAL,
    PREDICT = 1 << SC_PREDICT,
    BENCH = 1 << SC_BENCH,
    GENERATE = 1 << SC_GENERATE,
    EXPORT = 1 << SC_EXPORT,
    REPORT = 1 << SC_REPORT,
    PLANS = TRAIN | BENCH | 1 << SC_INSPECT, /* the commands that plan a step from these settings */
    READS = PLANS | EVAL | PREDICT,
    LANGUAGE = PLANS | EVAL | GENERATE,
    ALL = READS | GENERATE
};

static bool is(const sc_settings *s, sc_setting_id id, const char *text) {
    return s->text[id] && !strcmp(s->text[id], text);
}
static bool with_sgd(const sc_settings *s) { return is(s, SC_SET_OPTIMIZER, "sgd"); }
static bool with_adamw(const sc_settings *s) { return is(s, SC_SET_OPTIMIZER, "adamw"); }
static bool with_momentum(const sc_settings *s) { return sc_setting_real(s, SC_SET_MOMENTUM) > 0; }
static bool with_decay(const sc_settings *s) { return sc_setting_real(s, SC_SET_WEIGHT_DECAY) > 0; }
static bool with_f16(const sc_settings *s) { return is(s, SC_SET_PRECISION, "f16"); }
static bool with_scale(const sc_settings *s) { return with_f16(s) || s->text[SC_SET_LOSS_SCALE]; }
static bool with_lora(const sc_settings *s) { return s->text[SC_SET_LORA]; }
static bool with_best(const sc_settings *s) {
    return s->text[SC_SET_KEEP_BEST] || s->text[SC_SET_PATIENCE];
}
static bool without_epochs(const sc_settings *s) { return !s->text[SC_SET_EPOCHS]; }
static bool without_test(const sc_settings *s) { return !s->text[SC_SET_TEST]; }

typedef struct row {
    scull_setting shown;
    value_kind kind;
    unsigned commands;
    keeping kept;
    const char *fallback;
    bool (*applies)(const sc_settings *settings); /* may look at the rows above; NULL for always */
    const char *needs;                            /* what `applies` asks for */
} row;

#define SHOWN(name, value, help) .shown = {sizeof(scull_setting), name, value, help}

static const row table[SC_SETTING_COUNT] = {
    [SC_SET_MODEL] = {SHOWN("model", "MODEL", "what to train"), TEXT, ALL | EXPORT | REPORT},
    [SC_SET_DATA] = {SHOWN("data", "DATA", "the items"), PATH, READS | REPORT, FREE},
    [SC_SET_OUT] = {SHOWN("out", "PATH", "where the results go"), PATH,
                    TRAIN | PREDICT | EXPORT | REPORT, PASSING},
    [SC_SET_ADAPTER] = {SHOWN("adapter", "FOLDER", "write the adapters of --lora there, for PEFT"),
                        PATH, EXPORT, PASSING},
    [SC_SET_TARGET] = {SHOWN("target", "COLUMN", "the column of a table to predict"), TEXT, READS},
    [SC_SET_NUMERIC] = {SHOWN("numeric", "COLUMNS", "read these as numbers"), LIST, PLANS},
    [SC_SET_CATEGORICAL] = {SHOWN("categorical", "COLUMNS", "read these as categories"), LIST,
                            PLANS},
    [SC_SET_DROP] = {SHOWN("drop", "COLUMNS", "leave these out"), LIST, PLANS},
    [SC_SET_ENCODING] = {SHOWN("encoding", "NAME", "of a table or text; UTF-8 by default"), TEXT,
                         READS, FREE},
    [SC_SET_DECIMAL] = {SHOWN("decimal", SC_DECIMAL_NAMES, "where a table leaves 1,234 in doubt"),
                        CHOICE, READS, FREE},
    [SC_SET_DATE_ORDER] = {SHOWN("date-order", SC_DATE_ORDER_NAMES,
                                 "where it leaves 03/04/26 in doubt"),
                           CHOICE, READS, FREE},
    [SC_SET_CONTEXT] = {SHOWN("context", "N", "tokens in an item, for a language model"), COUNT,
                        LANGUAGE},
    [SC_SET_TOKENIZER] = {SHOWN("tokenizer", "FILE", "a language model's tokenizer.json"), PATH,
                          LANGUAGE},
    [SC_SET_TEMPLATE] = {SHOWN("template", "FORMAT",
                               "chatml, none, or such as 'Q: {prompt}\\nA: {completion}'"),
                         TEXT, LANGUAGE},
    [SC_SET_SYSTEM] = {SHOWN("system", "TEXT", "the system message of chats that have none"), TEXT,
                       LANGUAGE},
    [SC_SET_END_TOKEN] = {SHOWN("end-token", "TOKEN", "what ends a completion, such as '</s>'"),
                          TEXT, LANGUAGE},
    [SC_SET_IMAGE_SIZE] = {SHOWN("image-size", "N|HxW",
                                 "to resize images to; by default the model's"),
                           TEXT, READS},
    [SC_SET_INTERPOLATION] = {SHOWN("interpolation", SC_FILTER_NAMES, "for that"), CHOICE, READS},
    [SC_SET_CENTER_CROP] = {SHOWN("center-crop", "FRACTION",
                                  "keep proportions, and this much of the shorter side"),
                            POSITIVE, READS},
    [SC_SET_MEAN] = {SHOWN("mean", "R,G,B", "taken from pixels, which go from 0 to 1"), TEXT,
                     READS},
    [SC_SET_STD] = {SHOWN("std", "R,G,B", "which they are then divided by"), TEXT, READS},
    [SC_SET_AUGMENT] = {SHOWN("augment", "crop,flip", "vary training images at random"), LIST,
                        PLANS},
    [SC_SET_SKIP_UNREADABLE] = {SHOWN("skip-unreadable", NULL,
                                      "name damaged images, and go on without them"),
                                SWITCH, READS, FREE},
    [SC_SET_TEST] = {SHOWN("test", "DATA", "evaluate on this after each epoch"), PATH, TRAIN, FREE},
    [SC_SET_HOLDOUT] = {SHOWN("holdout", "FRACTION", "or on this share of the items"), FRACTION,
                        TRAIN, .applies = without_test, .needs = "no --test"},
    [SC_SET_EVAL_EVERY] = {SHOWN("eval-every", "N", "evaluate every N steps instead"), COUNT, TRAIN,
                           FREE},
    [SC_SET_KEEP_BEST] = {SHOWN("keep-best", NULL, "keep the weights of the best evaluation"),
                          SWITCH, TRAIN},
    [SC_SET_PATIENCE] = {SHOWN("patience", "N", "stop after N evaluations with none better"), COUNT,
                         TRAIN, FREE},
    [SC_SET_BEST_BY] = {SHOWN("best-by", "loss|accuracy|auc",
                              "what those two go by; the loss by default"),
                        CHOICE, TRAIN, .applies = with_best, .needs = "--keep-best or --patience"},
    [SC_SET_EPOCHS] = {SHOWN("epochs", "N", "how long to train, in passes over the data"), COUNT,
                       TRAIN, FREE},
    [SC_SET_STEPS] = {SHOWN("steps", "N", "or in batches"), COUNT, TRAIN, FREE,
                      .applies = without_epochs, .needs = "no --epochs"},
    [SC_SET_BATCH] = {SHOWN("batch", "N", "items in a batch"), COUNT, READS},
    [SC_SET_MICRO_BATCH] = {SHOWN("micro-batch", "N", "the most items to take at a time"), COUNT,
                            PLANS},
    [SC_SET_MEMORY] = {SHOWN("memory", "SIZE", "fit a step in this much, such as 512M or 2G"),
                       BYTES, READS, FREE},
    [SC_SET_LOSS] = {SHOWN("loss", SC_LOSS_NAMES, "by default, what suits the target"), CHOICE,
                     PLANS},
    [SC_SET_CLASS_AXIS] = {SHOWN("class-axis", "AXIS", "of the output; the last by default"), AXIS,
                           PLANS},
    [SC_SET_LABEL_SMOOTHING] = {SHOWN("label-smoothing", "FRACTION",
                                      "of each label, to spread over all classes"),
                                FRACTION, PLANS},
    [SC_SET_CLASS_WEIGHTS] = {SHOWN("class-weights", "WEIGHTS",
                                    "balanced, or CLASS=WEIGHT,... or one for each class"),
                              LIST, PLANS},
    [SC_SET_REDUCE] = {SHOWN("reduce", "items|replicas|sum", "how replicas weigh"), CHOICE, PLANS,
                       .fallback = "items"},
    [SC_SET_OPTIMIZER] = {SHOWN("optimizer", "sgd|adamw|adagrad",
                                "when named, it has no momentum unless given"),
                          CHOICE, PLANS},
    [SC_SET_LR] = {SHOWN("lr", "RATE", "the learning rate"), NOT_NEGATIVE, PLANS},
    [SC_SET_MOMENTUM] = {SHOWN("momentum", "M", "of sgd"), FRACTION, PLANS, .fallback = "0",
                         .applies = with_sgd, .needs = "--optimizer sgd"},
    [SC_SET_NESTEROV] = {SHOWN("nesterov", NULL, "Nesterov's momentum"), SWITCH, PLANS,
                         .applies = with_momentum, .needs = "sgd and a --momentum above 0"},
    [SC_SET_BETAS] = {SHOWN("betas", "B1,B2", "of adamw"), FRACTION_PAIR, PLANS,
                      .fallback = "0.9,0.999", .applies = with_adamw, .needs = "--optimizer adamw"},
    [SC_SET_WEIGHT_DECAY] = {SHOWN("weight-decay", "D", "of every trained parameter"), NOT_NEGATIVE,
                             PLANS, .fallback = "0"},
    [SC_SET_NO_DECAY] = {SHOWN("no-decay", "GLOB", "but for these"), LIST, PLANS,
                         .applies = with_decay, .needs = "a --weight-decay above 0"},
    [SC_SET_CLIP] = {SHOWN("clip", "NORM", "the most that the gradients' norm may be"), POSITIVE,
                     PLANS},
    [SC_SET_SCHEDULE] = {SHOWN("schedule", "constant|cosine|linear", "of the learning rate"),
                         CHOICE, PLANS, .fallback = "constant"},
    [SC_SET_WARMUP] = {SHOWN("warmup", "N", "steps in which the rate rises first"), NATURAL, PLANS,
                       .fallback = "0"},
    [SC_SET_PRECISION] = {SHOWN("precision", "f32|bf16|f16|f64", "of the arithmetic"), CHOICE, ALL,
                          .fallback = "f32"},
    [SC_SET_LOSS_SCALE] = {SHOWN("loss-scale", "N", "the first loss scale; 65536 in f16"), POSITIVE,
                           PLANS},
    [SC_SET_LOSS_SCALE_EVERY] = {SHOWN("loss-scale-every", "N",
                                       "good steps that double it; 0 holds it fixed"),
                                 NATURAL, PLANS, .fallback = "2000", .applies = with_scale,
                                 .needs = "--precision f16 or a --loss-scale"},
    [SC_SET_SEED] = {SHOWN("seed", "N", "of all that is random; 0 by default"), NATURAL,
                     PLANS | GENERATE, .fallback = "0"},
    [SC_SET_NO_SHUFFLE] = {SHOWN("no-shuffle", NULL, "take the items in their order"), SWITCH,
                           TRAIN},
    [SC_SET_INIT] = {SHOWN("init", "FILE|RUN", "start from these weights"), PATH, TRAIN},
    [SC_SET_NEW_HEAD] = {SHOWN("new-head", NULL, "replace the last layer, for the data's classes"),
                         SWITCH, PLANS},
    [SC_SET_TRAIN] = {SHOWN("train", "GLOB", "train only these parameters"), LIST, PLANS},
    [SC_SET_FREEZE] = {SHOWN("freeze", "GLOB", "never train these"), LIST, PLANS},
    [SC_SET_LORA] = {SHOWN("lora", "RANK", "train low-rank adapters, and freeze the weights"),
                     COUNT, PLANS},
    [SC_SET_LORA_ALPHA] = {SHOWN("lora-alpha", "A", "they count A / RANK times; RANK by default"),
                           POSITIVE, PLANS, .applies = with_lora, .needs = "--lora"},
    [SC_SET_LORA_TARGET] = {SHOWN("lora-target", "GLOB", "their layers; by default all but a head"),
                            LIST, PLANS, .applies = with_lora, .needs = "--lora"},
    [SC_SET_LAZY] = {SHOWN("lazy", "GLOB", "tables whose rows change only when a batch uses them"),
                     LIST, PLANS},
    [SC_SET_AS_PARAMETER] = {SHOWN("as-parameter", "GLOB",
                                   "an ONNX file's tensors that are weights"),
                             LIST, PLANS},
    [SC_SET_AS_CONSTANT] = {SHOWN("as-constant", "GLOB", "and those that are not"), LIST, PLANS},
    [SC_SET_KEEP] = {SHOWN("keep", "WHAT", "as exported: " SC_KEEP_NAMES), LIST, PLANS},
    [SC_SET_SAVE_EVERY] = {SHOWN("save-every", "N", "in steps; by default every 5 minutes"), COUNT,
                           TRAIN, FREE},
    [SC_SET_STOP_AFTER] = {SHOWN("stop-after", "N", "save and stop at this step of the run"), COUNT,
                           TRAIN, PASSING},
    [SC_SET_RESUME] = {SHOWN("resume", NULL, "go on from the run in --out, if there is one"),
                       SWITCH, TRAIN, PASSING},
    [SC_SET_SECONDS] = {SHOWN("seconds", "S",
                              "how long to time steps; 4 by default, or 1 in a report"),
                        NOT_NEGATIVE, BENCH | REPORT, PASSING},
    [SC_SET_TRACE] = {SHOWN("trace", "FILE", "write a Chrome trace of five steps"), PATH,
                      TRAIN | BENCH, PASSING},
    [SC_SET_PROFILE] = {SHOWN("profile", NULL, "list each kernel's time and speed"), SWITCH, BENCH,
                        PASSING},
    [SC_SET_PROMPT] = {SHOWN("prompt", "TEXT", "what to continue"), TEXT, GENERATE, PASSING},
    [SC_SET_TOKENS] = {SHOWN("tokens", "N", "how many to add; 256 by default"), COUNT, GENERATE,
                       PASSING},
    [SC_SET_TEMPERATURE] = {SHOWN("temperature", "T", "1 by default; 0 takes the likeliest token"),
                            NOT_NEGATIVE, GENERATE, PASSING},
    [SC_SET_TOP_K] = {SHOWN("top-k", "K", "draw from the K likeliest tokens alone"), COUNT,
                      GENERATE, PASSING},
};

const scull_setting *scull_setting_of(const char *command, int64_t index) {
    int number = sc_index_in(SC_COMMAND_NAMES, command);
    for (int id = 0; id < SC_SETTING_COUNT && number >= 0; id++)
        if (table[id].commands >> number & 1 && index-- == 0) return &table[id].shown;
    return NULL;
}

const char *sc_setting_name(sc_setting_id id) { return table[id].shown.name; }

bool sc_setting_is_switch(sc_setting_id id) { return table[id].kind == SWITCH; }

bool sc_setting_may_differ(sc_setting_id id) {
    return table[id].kind == PATH || id == SC_SET_MEMORY;
}

scull_status sc_find_setting(const scull_host *host, sc_command command, const char *name,
                             sc_setting_id *id) {
    for (*id = 0; *id < SC_SETTING_COUNT; ++*id)
        if (table[*id].commands >> command & 1 && !strcmp(sc_setting_name(*id), name))
            return SCULL_OK;
    return sc_fail(host, SCULL_ERR_USAGE, "this command has no option --%s; --help lists them",
                   sc_printable_of(name).chars);
}

/* ---- Values -------------------------------------------------------------------------------- */

/* K, M, G and T are powers of 1024, with or without "B" or "iB". */
static bool parse_bytes(const char *text, char *out, size_t room) {
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789.");
    const char *suffix = text + digits;
    while (*suffix == ' ') suffix++;
    const char *unit = *suffix ? strchr(units, *suffix & ~0x20) : NULL;
    double bytes;
    if (digits >= room) return false;
    snprintf(out, room, "%.*s", (int)digits, text);
    if (!sc_parse_real(out, &bytes)) return false;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        suffix += 1 + (suffix[1] == 'i');
    }
    if (suffix[*suffix == 'B' || *suffix == 'b'] || bytes < 1 || bytes > 0x1p60) return false;
    snprintf(out, room, "%" PRId64, (int64_t)bytes);
    return true;
}

static bool parse_number(value_kind kind, const char *text, char *out, size_t room) {
    int64_t whole;
    double real;
    if (kind == BYTES) return parse_bytes(text, out, room);
    if (kind <= AXIS) {
        int64_t least = kind == COUNT ? 1 : kind == AXIS ? -SCULL_MAX_RANK : 0;
        int64_t most = kind == COUNT  ? (int64_t)1e15
                       : kind == AXIS ? SCULL_MAX_RANK - 1
                                      : INT64_MAX;
        if (!sc_parse_integer(text, &whole) || whole < least || whole > most) return false;
        snprintf(out, room, "%" PRId64, whole);
        return true;
    }
    if (!sc_parse_real(text, &real) || real < 0 || (kind == POSITIVE && real == 0) ||
        (kind >= FRACTION && real >= 1))
        return false;
    snprintf(out, room, "%s", sc_exact_text(real + 0).chars); /* -0 + 0 is 0 */
    return true;
}

/* Checks a value, and gives its one spelling. */
static bool parse(const row *setting, const char *value, sc_entry *number, const char **spelt) {
    *spelt = setting->kind >= COUNT ? number->chars : setting->kind == SWITCH ? "on" : value;
    if (setting->kind == SWITCH) return !value || !strcmp(value, "on");
    if (!value || !*value) return false;
    if (setting->kind == CHOICE) return sc_index_in(setting->shown.value, value) >= 0;
    if (setting->kind < COUNT) return setting->kind == PATH || sc_is_utf8(value);
    if (setting->kind != FRACTION_PAIR)
        return parse_number(setting->kind, value, number->chars, sizeof number->chars);
    sc_entry first;
    sc_digits pair[2];
    if (!sc_next_entry(&value, ',', &first) ||
        !parse_number(FRACTION, first.chars, pair[0].chars, sizeof *pair) ||
        !parse_number(FRACTION, value, pair[1].chars, sizeof *pair))
        return false;
    snprintf(number->chars, sizeof number->chars, "%s,%s", pair[0].chars, pair[1].chars);
    return true;
}

scull_status sc_set(sc_settings *settings, sc_setting_id id, const char *value) {
    const row *setting = &table[id];
    sc_entry number;
    const char *spelt, *before = setting->kind == LIST ? settings->text[id] : NULL;
    if (!parse(setting, value, &number, &spelt))
        return sc_fail(settings->region.host, SCULL_ERR_USAGE, "--%s is '%s', but must be %s",
                       setting->shown.name, sc_printable_of(value ? value : "").chars,
                       setting->kind == CHOICE ? setting->shown.value : wanted[setting->kind]);
    spelt = sc_region_format(&settings->region, "%s%s%s", before ? before : "", before ? "," : "",
                             spelt);
    if (spelt) settings->text[id] = spelt;
    return spelt ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_set_if_unset(sc_settings *settings, sc_setting_id id, const char *value) {
    return settings->text[id] || !value ? SCULL_OK : sc_set(settings, id, value);
}

int64_t sc_setting_integer(const sc_settings *settings, sc_setting_id id) {
    int64_t value;
    return settings->text[id] && sc_parse_integer(settings->text[id], &value) ? value : 0;
}

double sc_setting_real(const sc_settings *settings, sc_setting_id id) {
    double value;
    return settings->text[id] && sc_parse_real(settings->text[id], &value) ? value : 0;
}

void sc_setting_pair(const sc_settings *settings, sc_setting_id id, double pair[2]) {
    const char *list = settings->text[id];
    sc_entry entry;
    for (int i = 0; i < 2; i++)
        if (!sc_next_entry(&list, ',', &entry) || !sc_parse_real(entry.chars, &pair[i]))
            pair[i] = 0;
}

int sc_setting_choice(const sc_settings *settings, sc_setting_id id) {
    return sc_index_in(table[id].shown.value, settings->text[id]);
}

/* ---- Defaults ------------------------------------------------------------------------------ */

/* A named optimizer takes nothing from the recipe but its rate, if it is the recipe's own. */
static scull_status follow_recipe(sc_settings *settings, const char *recipe) {
    static const char *const usual_rates[] = {"0.01", "0.001", "0.01"}; /* by scull_optimizer */
    bool is_named = settings->text[SC_SET_OPTIMIZER] != NULL, is_own = true;
    const char *value;
    for (sc_entry name; sc_next_pair(&recipe, &name, &value);) {
        sc_setting_id id;
        SC_TRY(sc_find_setting(settings->region.host, SC_TRAIN, name.chars, &id));
        if (id == SC_SET_OPTIMIZER && is_named) is_own = is(settings, id, value);
        bool tunes_optimizer = id >= SC_SET_MOMENTUM && id <= SC_SET_CLIP;
        if ((is_named && tunes_optimizer) || (id == SC_SET_LR && !is_own)) continue;
        SC_TRY(sc_set_if_unset(settings, id, value));
    }
    return sc_set_if_unset(settings, SC_SET_LR,
                           usual_rates[sc_setting_choice(settings, SC_SET_OPTIMIZER)]);
}

scull_status sc_settings_complete(sc_settings *settings, const char *recipe) {
    SC_TRY(follow_recipe(settings, recipe));
    if (with_f16(settings)) SC_TRY(sc_set_if_unset(settings, SC_SET_LOSS_SCALE, "65536"));
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++) {
        const row *setting = &table[id];
        if (!setting->applies || setting->applies(settings))
            SC_TRY(sc_set_if_unset(settings, id, setting->fallback));
        else if (settings->text[id])
            return sc_fail(settings->region.host, SCULL_ERR_USAGE,
                           "--%s applies only with %s; leave it out, or change that",
                           setting->shown.name, setting->needs);
    }
    return SCULL_OK;
}

void sc_settings_notice(const sc_settings *settings) {
    enum { WIDTH = 80, INDENT = sizeof "settings" - 1 };
    char line[SC_MESSAGE_SIZE] = "settings", option[SC_MESSAGE_SIZE / 2];
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++) {
        const row *setting = &table[id];
        const char *text = settings->text[id];
        bool goes_without_saying = id == SC_SET_REDUCE && is(settings, id, setting->fallback);
        goes_without_saying |= id == SC_SET_SYSTEM; /* it is shown within the template */
        if (!text || setting->kind == PATH || setting->kept == PASSING || goes_without_saying)
            continue;
        snprintf(option, sizeof option, setting->kind == SWITCH ? " --%s" : " --%s %s",
                 setting->shown.name, text);
        size_t used = strlen(line);
        if (used > INDENT && used + strlen(option) > WIDTH) {
            sc_notice(settings->region.host, "%s", line);
            used = (size_t)snprintf(line, sizeof line, "%*s", INDENT, "");
        }
        snprintf(line + used, sizeof line - used, "%s", option);
    }
    sc_notice(settings->region.host, "%s", line);
}

/* ---- In a run ------------------------------------------------------------------------------ */

/* A path is stored whole, so that a run can be resumed from any folder. */
static const char *stored_text(const sc_settings *settings, sc_setting_id id, sc_path *room) {
    if (table[id].kind != PATH) return settings->text[id];
    *room = sc_path_absolute(settings->text[id]);
    return room->chars;
}

json_t *sc_settings_to_json(const sc_settings *settings) {
    json_t *json = json_object();
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++) {
        if (!settings->text[id] || table[id].kept == PASSING) continue;
        sc_path room;
        const char *text = stored_text(settings, id, &room);
        if (!sc_is_utf8(text)) continue; /* JSON cannot hold this path; a resume must give it */
        if (!json_object_set_new(json, sc_setting_name(id), json_string(text))) continue;
        json_decref(json);
        return NULL;
    }
    return json;
}

scull_status sc_settings_from_json(sc_settings *settings, json_t *json) {
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value) {
        sc_setting_id id;
        SC_TRY(sc_find_setting(settings->region.host, SC_TRAIN, name, &id));
        if (table[id].kept == PASSING) return SCULL_ERR_DATA; /* such as a file to write */
        SC_TRY(sc_set(settings, id, json_string_value(value)));
    }
    return SCULL_OK;
}

void sc_settings_inherit(sc_settings *settings, const sc_settings *stored) {
    bool has_length = settings->text[SC_SET_EPOCHS] || settings->text[SC_SET_STEPS];
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++)
        if (!settings->text[id] && !(has_length && (id == SC_SET_EPOCHS || id == SC_SET_STEPS)))
            settings->text[id] = stored->text[id];
}

scull_status sc_settings_match(const sc_settings *settings, const sc_settings *stored,
                               const char *run) {
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++) {
        bool chooses_weights = id == SC_SET_EVAL_EVERY && stored->text[SC_SET_KEEP_BEST];
        if (!settings->text[id] || (table[id].kept != FIXED && !chooses_weights)) continue;
        sc_path room;
        const char *given = stored_text(settings, id, &room), *was = stored->text[id];
        if (is(stored, id, given) || (table[id].kind == PATH && !sc_is_utf8(given))) continue;
        return sc_fail(settings->region.host, SCULL_ERR_DATA,
                       "%s: --%s is %s, but the run began %s%s; leave the option out to resume, or "
                       "train anew with another --out",
                       run, sc_setting_name(id), given, was ? "with " : "without it",
                       was ? was : "");
    }
    return SCULL_OK;
}

uint64_t sc_settings_checksum(const sc_settings *settings, uint64_t sum) {
    for (sc_setting_id id = 0; id < SC_SETTING_COUNT; id++) {
        const char *text = settings->text[id], *name = sc_setting_name(id);
        if (!text || table[id].kept != FIXED || table[id].kind == PATH) continue;
        if (id == SC_SET_MODEL && sc_path_ends_with(text, ".onnx")) continue; /* a path too */
        sum += XXH3_64bits_withSeed(text, strlen(text), XXH3_64bits(name, strlen(name)));
    }
    return sum;
}
