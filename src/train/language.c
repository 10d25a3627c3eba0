#include "train/language.h"

#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/onnx.h"
#include "train/class_loss.h"
#include "train/imported.h"
#include "train/kept_files.h"
#include "train/published.h"

#include <stdio.h>

#define RECIPE "optimizer=adamw,clip=1,batch=8,lr="
enum { USUAL_CONTEXT = 512, LONGEST_CONTEXT = 1 << 20 };

const char *sc_language_recipe(const sc_session *s) {
    if (s->spec.model->context) return s->spec.model->recipe;
    return s->settings.text[SC_SET_LORA] ? RECIPE "0.0005" : RECIPE "0.00005";
}

scull_status sc_inherit_language(sc_session *s) {
    const char *given = s->settings.text[SC_SET_TEMPLATE], **stored = s->stored.text;
    if (!s->schema.has_tokenizer) return SCULL_OK;
    if (given && (!stored[SC_SET_TEMPLATE] || strcmp(given, stored[SC_SET_TEMPLATE]) != 0))
        stored[SC_SET_SYSTEM] = stored[SC_SET_END_TOKEN] = NULL;
    for (sc_setting_id id = SC_SET_CONTEXT; id <= SC_SET_END_TOKEN; id++)
        SC_TRY(sc_set_if_unset(&s->settings, id, stored[id]));
    return SCULL_OK;
}

scull_status sc_keep_positions(sc_session *s) {
    if (!s->schema.has_tokenizer || !s->spec.model->context) return SCULL_OK;
    if (!s->spec.context) s->spec.context = sc_setting_integer(&s->stored, SC_SET_CONTEXT);
    if (!s->spec.context || sc_context_of(s) <= s->spec.context) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--context is %" PRId64 ", but the run's model has %" PRId64
                   " positions; give at most that many",
                   sc_context_of(s), s->spec.context);
}

/* The keys of an exported file's metadata, for the settings from the template on. */
static const char *const chat_keys[] = {"scull.template", "scull.system", "scull.end_token"};

/* An empty value replaces what the first file had. */
bool sc_describe_chat(const sc_session *s, json_t *metadata) {
    for (int i = 0; i < SC_COUNT(chat_keys) && s->schema.has_tokenizer; i++) {
        const char *text = s->settings.text[SC_SET_TEMPLATE + i];
        if (json_object_set_new(metadata, chat_keys[i], json_string(text ? text : "")))
            return false;
    }
    return true;
}

static scull_status follow_exported_chat(sc_session *s) {
    if (s->settings.text[SC_SET_TEMPLATE]) return SCULL_OK;
    for (int i = 0; i < SC_COUNT(chat_keys); i++) {
        const char *text = sc_onnx_metadata(s->onnx, chat_keys[i]);
        if (text && *text)
            SC_TRY(sc_set_if_unset(&s->settings, (sc_setting_id)(SC_SET_TEMPLATE + i), text));
    }
    return SCULL_OK;
}

scull_status sc_refuse_language_settings(sc_session *s) {
    for (sc_setting_id id = SC_SET_TEMPLATE; id <= SC_SET_END_TOKEN; id++)
        if (s->settings.text[id])
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "--%s applies only with --tokenizer; leave it out", sc_setting_name(id));
    return SCULL_OK;
}

/* ---- The template, from the files that are published beside the tokenizer ---- */

/* A Jinja template's default system message is the one that it spells out as plain text. */
static scull_status find_system(sc_session *s, const char *jinja, int64_t size) {
    const char *text = sc_region_format(&s->settings.region, "%.*s", (int)size, jinja);
    if (!text) return SCULL_ERR_MEMORY;
    while ((text = strstr(text, SC_CHATML_START "system"))) {
        text += strlen(SC_CHATML_START "system");
        text += *text == '\n' ? 1 : !strncmp(text, "\\n", 2) ? 2 : 0;
        size_t length = strcspn(text, "<{}'\"\\");
        if (!length || strncmp(text + length, SC_CHATML_END, strlen(SC_CHATML_END)) != 0) continue;
        text = sc_region_format(&s->settings.region, "%.*s", (int)length, text);
        return text ? sc_set_if_unset(&s->settings, SC_SET_SYSTEM, text) : SCULL_ERR_MEMORY;
    }
    return SCULL_OK;
}

static bool is_token(const sc_session *s, const char *name) {
    return name && scull_token_id(s->chat.tokenizer, name) >= 0;
}

static scull_status choose_template(sc_session *s, const json_t *config, bool may_chat) {
    bool is_chatml = may_chat && is_token(s, SC_CHATML_START) && is_token(s, SC_CHATML_END);
    SC_TRY(sc_set(&s->settings, SC_SET_TEMPLATE, is_chatml ? "chatml" : "none"));
    const json_t *jinja = json_object_get(config, "chat_template");
    if (!is_chatml) return SCULL_OK;
    if (json_is_string(jinja))
        return find_system(s, json_string_value(jinja), (int64_t)json_string_length(jinja));
    sc_path path = sc_path_beside(s->settings.text[SC_SET_TOKENIZER], "chat_template.jinja");
    sc_blob file;
    if (!sc_path_exists(path.chars)) return SCULL_OK;
    SC_TRY(sc_map_file(s->host, path.chars, &file));
    scull_status status = find_system(s, file.data, sc_min(file.size, INT32_MAX));
    sc_blob_free(s->host, &file);
    return status;
}

static scull_status choose_end(sc_session *s, const json_t *config) {
    const json_t *own = json_object_get(config, "eos_token");
    if (json_is_object(own)) own = json_object_get(own, "content");
    const char *const names[] = {s->chat.is_chatml ? SC_CHATML_END : NULL, json_string_value(own),
                                 "<|endoftext|>", "<|end_of_text|>", "</s>"};
    for (int i = 0; i < SC_COUNT(names); i++)
        if (is_token(s, names[i]))
            SC_TRY(sc_set_if_unset(&s->settings, SC_SET_END_TOKEN, names[i]));
    const char *end = s->settings.text[SC_SET_END_TOKEN];
    if (!is_token(s, end))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s has no token %s%s; give the one that ends a text with --end-token",
                       s->settings.text[SC_SET_TOKENIZER],
                       end ? "spelt " : "that is known to end a text",
                       sc_printable_of(end ? end : "").chars);
    s->chat.end = scull_token_id(s->chat.tokenizer, end);
    return SCULL_OK;
}

scull_status sc_settle_chat(void *session, bool may_chat) {
    sc_session *s = session;
    sc_settings *settings = &s->settings;
    sc_path path;
    json_t *config = NULL;
    if (!settings->text[SC_SET_TEMPLATE] || !settings->text[SC_SET_END_TOKEN])
        SC_TRY(sc_read_json_beside(s->host, settings->text[SC_SET_TOKENIZER],
                                   "tokenizer_config.json", &path, &config));
    scull_status status =
        settings->text[SC_SET_TEMPLATE] ? SCULL_OK : choose_template(s, config, may_chat);
    if (!status)
        status = sc_chat_set_template(&s->chat, &settings->region, settings->text[SC_SET_TEMPLATE]);
    if (!status) status = choose_end(s, config);
    s->chat.system = settings->text[SC_SET_SYSTEM];
    json_decref(config);
    return status;
}

/* ---- The model ---- */

int64_t sc_fixed_length(const sc_session *s) {
    return s->onnx ? sc_token_input(s)->type.shape[1] : sc_context_of(s);
}

/* Only config.json tells how many positions a model has. */
static scull_status suit_positions(sc_session *s) {
    sc_path path;
    json_t *config;
    SC_TRY(sc_read_json_beside(s->host, s->onnx->path, "config.json", &path, &config));
    double most = json_number_value(json_object_get(config, "n_positions"));
    if (most < 1) most = json_number_value(json_object_get(config, "max_position_embeddings"));
    json_decref(config);
    int64_t positions = most >= 1 && most < LONGEST_CONTEXT ? (int64_t)most : LONGEST_CONTEXT;
    if (sc_min(sc_setting_integer(&s->settings, SC_SET_CONTEXT), LONGEST_CONTEXT) > positions)
        sc_notice(s->host,
                  "warning: %s gives the model %" PRId64 " positions, so a longer item may fail; "
                  "give --context %" PRId64,
                  path.chars, positions, positions);
    return sc_set_if_unset(&s->settings, SC_SET_CONTEXT,
                           sc_exact_text((double)sc_min(positions, USUAL_CONTEXT)).chars);
}

static scull_status check_inputs(sc_session *s) {
    const scull_onnx *onnx = s->onnx;
    const sc_onnx_value *ids = sc_token_input(s);
    if (!ids || ids->type.rank != 2 || !sc_is_integer(ids->type.dtype))
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                       "%s has no input '" SC_TOKEN_IDS "' of integers, [items, length], so it is "
                       "no language model; leave --tokenizer out",
                       onnx->path);
    for (int64_t i = 0; i < onnx->inputs.count; i++)
        if (onnx->inputs.items[i] != ids &&
            strcmp(onnx->inputs.items[i]->name, SC_ATTENTION_MASK) != 0)
            return sc_fail(s->host, SCULL_ERR_UNSUPPORTED,
                           "%s needs the input '%s', which text does not give; export a decoder, "
                           "for text generation",
                           onnx->path, sc_printable_of(onnx->inputs.items[i]->name).chars);
    return follow_exported_chat(s);
}

static scull_status choose_context(sc_session *s) {
    int64_t fixed = sc_min(sc_fixed_length(s), LONGEST_CONTEXT);
    SC_TRY(fixed > 0
               ? sc_set_if_unset(&s->settings, SC_SET_CONTEXT, sc_exact_text((double)fixed).chars)
               : suit_positions(s));
    int64_t context = sc_setting_integer(&s->settings, SC_SET_CONTEXT);
    if (fixed > 0 ? context == fixed : context <= LONGEST_CONTEXT) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--context is %" PRId64 ", but %s takes %s %" PRId64 " tokens; leave it out",
                   context, s->settings.text[SC_SET_MODEL],
                   s->onnx && fixed > 0 ? "just" : "at most", fixed > 0 ? fixed : LONGEST_CONTEXT);
}

scull_status sc_open_language(sc_session *s) {
    if (s->chat.tokenizer) return SCULL_OK;
    SC_TRY(sc_require(s, SC_SET_TOKENIZER));
    bool is_file = s->spec.model == &sc_model_imported;
    if (!(is_file || s->spec.model->context) || (s->schema.is_fitted && !s->schema.has_tokenizer))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--tokenizer applies only to a language model, and to no run that began "
                       "without it; leave it out");
    if (is_file) SC_TRY(sc_open_imported(s));
    if (is_file) SC_TRY(check_inputs(s));
    SC_TRY(choose_context(s));
    return scull_tokenizer_open(s->context, sc_kept_path(s, SC_SET_TOKENIZER).chars,
                                &s->chat.tokenizer);
}

scull_status sc_language_logits(sc_session *s, scull_graph *g, scull_value **logits) {
    enum { MOST_SPARE_ROWS = 1024 }; /* that a table of tokens is padded with */
    const char *model = s->settings.text[SC_SET_MODEL];
    int64_t tokens = s->schema.id_rows;
    sc_node *y = *logits =
        s->onnx
            ? sc_scored_output(s, g, SC_LOSS_CROSS_ENTROPY)
            : s->spec.model->build(s->host, g, &s->spec, s->spec.vocab ? s->spec.vocab : tokens, 0);
    SC_TRY(scull_graph_status(g));
    if (!y) return SCULL_ERR_SHAPE;
    int64_t rows = sc_is_float(y->type.dtype) && y->type.rank == 3 ? y->type.shape[2] : 0;
    if (rows - tokens > MOST_SPARE_ROWS)
        sc_notice(s->host,
                  "warning: %s has %" PRId64 " tokens and the tokenizer only %" PRId64
                  ", so that may be another model's",
                  model, rows, tokens);
    if (rows < 0 || rows >= tokens) return SCULL_OK;
    return sc_fail(
        s->host, SCULL_ERR_SHAPE,
        "%s: its first output is %s, but must be logits for the tokenizer's %" PRId64 " tokens; %s",
        model, sc_describe(y).chars, tokens,
        s->onnx ? "give its own tokenizer, and an export for text generation" : "leave vocab out");
}

scull_status sc_build_language(sc_session *s, scull_graph *g, sc_data_use use) {
    sc_node *logits;
    if (!s->schema.has_tokenizer) return sc_require(s, SC_SET_DATA);
    if (s->settings.text[SC_SET_CLASS_WEIGHTS])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--class-weights does not apply to a tokenizer's tokens; leave it out");
    if (s->spec.model == &sc_model_imported)
        SC_TRY(sc_feed_imported(s, g));
    else
        scull_input(g, SC_TOKEN_IDS, SCULL_I64, 2,
                    (int64_t[]){scull_unknown(g, "batch"), sc_fixed_length(s)});
    SC_TRY(sc_language_logits(s, g, &logits));
    if (use == SC_TO_PREDICT) return scull_output(g, SC_OUTPUT, logits), SCULL_OK; /* to export */
    if (logits->type.dtype != SCULL_F64) logits = scull_cast(g, logits, SCULL_F32);
    const int64_t *shape = scull_lookup(g, SC_TOKEN_IDS)->type.shape;
    sc_node *labels = scull_input(g, SC_TARGET, SCULL_I64, 2, shape);
    sc_node *losses = scull_cross_entropy(g, logits, labels, 2);
    s->class_axis = 1;
    if (use == SC_TO_TRAIN) SC_TRY(sc_shape_class_loss(s, g, logits, &losses));
    scull_minimize(g, losses, NULL);
    sc_node *is_right = scull_equal(g, scull_argmax(g, logits, 2), labels);
    sc_node *right = scull_sum(g, scull_cast(g, is_right, SCULL_I64), 1, (int32_t[]){1}, false);
    scull_output(g, SC_OUTPUT, scull_if_training(g, scull_full(g, SCULL_I64, 1, shape, 0), right));
    s->output = sc_dense(SCULL_F32, 0, NULL);
    return SCULL_OK;
}

/* ---- The data ---- */

static scull_status describe_data(sc_session *s, const sc_dataset *data, const char *path) {
    const sc_sequences *facts = &data->sequences;
    const char *context = s->settings.text[SC_SET_CONTEXT];
    if (facts->truncated || facts->dropped)
        sc_notice(s->host,
                  "%s: %" PRId64 " items are cut to the %s tokens of --context, and %" PRId64
                  " are left out, since nothing of their completions fits",
                  path, facts->truncated, context, facts->dropped);
    if (data != &s->data) return SCULL_OK;
    sc_add_result(s, "truncated", json_integer(facts->truncated));
    sc_add_result(s, "dropped", json_integer(facts->dropped));
    char lengths[SC_MOST_BUCKETS * 16] = "";
    for (int i = 0, at = 0; i < facts->bucket_count; i++)
        at += sprintf(lengths + at, "%s%" PRId64, i ? ", " : "", facts->buckets[i]);
    sc_notice(s->host, "lengths  items are padded to %s tokens", lengths);
    if (facts->has_chats) return sc_chat_notice(&s->chat, s->host);
    sc_notice(s->host, "text     it is plain text, so the loss is on every token");
    return SCULL_OK;
}

scull_status sc_open_language_data(sc_session *s, sc_dataset *data, sc_data_request *request) {
    if (!request->with_target)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "a run with a tokenizer predicts text; use 'scull generate'");
    SC_TRY(sc_open_language(s));
    request->chat = &s->chat;
    request->context = sc_setting_integer(&s->settings, SC_SET_CONTEXT);
    request->settle_chat = sc_settle_chat;
    request->user = s;
    request->has_fixed_length = sc_fixed_length(s) > 0;
    SC_TRY(sc_dataset_open(data, request, &s->schema));
    /* Memory is planned for the schema's length, which must cover the test data too. */
    sc_schema_set_sequences(&s->schema,
                            sc_max(sc_longest_bucket(&s->data), sc_longest_bucket(data)),
                            s->schema.id_rows);
    return describe_data(s, data, request->path);
}
