#include "sources/hf/text_model.h"

#include "base/float_mode.h"
#include "base/list.h"
#include "data/text_samples.h"
#include "formats/quote.h"
#include "graph/ops/ops.h"
#include "sources/published.h"

#include <string.h>

#define POOLER "pooler.dense"
/* The tensors of the heads that a model may have been saved with. */
#define OTHER_HEADS                                                                                \
    "cls.*|lm_head.*|vocab_*|decoder.*|head.*|*classifier.*|score.*|*" POOLER                      \
    ".*|*.linear.weight|"                                                                          \
    "*.linear.bias"

/* ---- What the files say ---- */

sc_hf_text *sc_hf_new_text(sc_hf_model *hf, sc_hf_keys *keys, const char *class_name) {
    sc_region *region = &hf->tensors.region;
    sc_hf_text *text = hf->details = sc_region_alloc(region, 1, sizeof *text);
    const char *ending = strstr(class_name, "For"), *architecture = sc_hf_architecture(keys);
    if (!ending) ending = strstr(class_name, "LMHead");
    int size = (int)(ending ? (size_t)(ending - class_name) : strlen(class_name));
    if (!text || !(text->class_stem = sc_region_format(region, "%.*s", size, class_name)))
        return keys->status = SCULL_ERR_MEMORY, NULL;
    sc_path known =
        sc_path_format("ForSequenceClassification|%s",
                       ending ? ending : "ForTokenClassification|Model|ForMaskedLM|ForPreTraining");
    int index = !architecture ? 2
                : strncmp(architecture, class_name, (size_t)size)
                    ? -1
                    : sc_index_in(known.chars, architecture + size);
    if (index < 0)
        sc_hf_refuse(
            keys, SCULL_ERR_UNSUPPORTED, "architectures",
            "has %s, but Scull reads only the folder of a %s(%s); export this model to ONNX, "
            "and give that file",
            sc_printable_of(architecture).chars, text->class_stem, known.chars);
    sc_text_model *model = &text->model;
    model->own_layout = !index                  ? SC_LABELLED_TEXTS
                        : index == 1 && !ending ? SC_TAGGED_WORDS
                                                : SC_NO_TEXTS;
    model->is_language_model = ending && !model->own_layout;
    model->problem = SC_UNSTATED_PROBLEM;
    if (model->own_layout == SC_LABELLED_TEXTS && sc_hf_value(keys, "problem_type"))
        model->problem = sc_hf_choice(keys, "problem_type", 0, SC_PROBLEM_TYPES);
    if (model->own_layout) {
        int64_t named = (int64_t)json_object_size(sc_hf_value(keys, "id2label"));
        model->labels.outputs =
            named ? named : sc_hf_integer(keys, "num_labels", 2, 1, SC_MOST_CLASSES);
    }
    return keys->status ? NULL : text;
}

/* Files that have no limit say 1e30. */
static scull_status read_tokenizers_length(const sc_model_source *s, int64_t *length) {
    json_t *config;
    SC_TRY(sc_read_json_beside(s->host, s->signature.published, "tokenizer_config.json",
                               &(sc_path){0}, &config));
    json_t *stated = json_object_get(config, "model_max_length");
    *length = sc_max(json_integer_value(stated ? stated : json_object_get(config, "max_len")), 0);
    json_decref(config);
    return SCULL_OK;
}

scull_status sc_hf_open_text(sc_model_source *s, sc_draft *draft) {
    sc_hf_model *hf = s->state;
    sc_hf_text *text = hf->details;
    sc_text_model *model = &text->model;
    int64_t outputs = model->labels.outputs;
    model->name = s->path;
    model->initial_labels = s->initial_head.labels;
    s->signature.text = model;
    if (outputs) SC_TRY(sc_read_model_labels(&s->region, s->signature.published, &model->labels));
    model->labels.outputs = outputs;
    if (model->is_encoder) {
        SC_TRY(sc_hf_read_stages(hf, !s->is_previewed));
        if (!model->usual_length) SC_TRY(read_tokenizers_length(s, &model->usual_length));
        s->signature.max_positions = text->encoder.position_count - text->encoder.first_position;
    }
    return sc_hf_offer_tokenizer(s, draft);
}

void sc_hf_offer_decoders_head(sc_hf_model *hf) {
    sc_hf_text *text = hf->details;
    text->per_text = (sc_classifier_config){SC_LAST_TOKEN, .output = "score"};
    text->model.vocabulary = hf->config.vocab_size;
    text->model.hidden_size = hf->config.hidden_size;
    text->model.padding_id = hf->config.padding_id;
}

/* ---- The graph ---- */

static sc_node *hidden_states(const sc_hf_model *hf, scull_graph *g, const sc_text_inputs *inputs,
                              bool is_first_alone) {
    const sc_hf_text *text = hf->details;
    return text->model.is_encoder ? sc_encoder_forward(g, &text->encoder, inputs, is_first_alone)
                                  : hf->forward(g, &hf->config, inputs->ids, NULL);
}

static sc_node *embedding(const sc_hf_model *hf, scull_graph *g, const sc_text_inputs *inputs) {
    const sc_hf_text *text = hf->details;
    sc_node *hidden =
        hidden_states(hf, g, inputs, text->pooling_count == 1 && *text->poolings == SC_FIRST_TOKEN);
    sc_node *parts[SC_MOST_POOLINGS];
    for (int i = 0; i < text->pooling_count; i++)
        parts[i] = sc_widen(g, sc_pooled(g, inputs, text->poolings[i], hidden));
    sc_node *x = scull_concat(g, text->pooling_count, parts, 1);
    for (const sc_sentence_stage *stage = text->stages; stage < text->stages + text->stage_count;
         stage++) {
        x = stage->folder ? scull_linear(g, sc_path_format("%s.linear", stage->folder).chars, x,
                                         stage->outputs, stage->has_bias)
                          : sc_unit_vectors(g, x);
        if (stage->uses_tanh) x = scull_tanh(g, x);
    }
    return sc_widen(g, x);
}

static sc_text_inputs declare_inputs(const sc_text_model *model, scull_graph *g, int index) {
    static const char *const bases[] = {SC_TOKEN_IDS, SC_ATTENTION_MASK, SC_TOKEN_TYPES};
    sc_node *inputs[SC_COUNT(bases)] = {0};
    int64_t shape[2] = {scull_unknown(g, "batch")};
    shape[1] = scull_unknown(g, sc_text_input_name("length", index).chars);
    for (int i = 0; i < 2 + model->reads_token_types; i++)
        inputs[i] = scull_input(g, sc_text_input_name(bases[i], index).chars, SCULL_I64, 2, shape);
    return (sc_text_inputs){inputs[0], inputs[1], inputs[2], index};
}

static sc_classifier_config classifier_of(const sc_model_source *s, const sc_model_head *head) {
    const sc_hf_text *text = ((const sc_hf_model *)s->state)->details;
    const sc_text_schema *schema = &s->schema->text;
    sc_classifier_config c = schema->layout == SC_TAGGED_WORDS ? text->per_token : text->per_text;
    c.outputs = head->shape.shape[head->shape.rank - 1];
    c.mean = schema->mean, c.deviation = schema->deviation;
    return c;
}

/* Embeddings are joined along their one axis. */
static sc_node *build(const sc_model_source *s, scull_graph *g, const sc_model_head *head) {
    const sc_hf_model *hf = s->state;
    const sc_text_model *model = s->signature.text;
    if (s->schema->text.layout == SC_RELATED_TEXTS) {
        sc_node *each[SC_MOST_TEXTS];
        int count = (int)(sc_elements(&head->shape) / model->embedding_size);
        for (int i = 0; i < count; i++) {
            sc_text_inputs inputs = declare_inputs(model, g, i);
            each[i] = embedding(hf, g, &inputs);
        }
        return scull_concat(g, count, each, 1);
    }
    sc_classifier_config c = classifier_of(s, head);
    sc_text_inputs inputs = declare_inputs(model, g, 0);
    return sc_classifier_logits(g, &c, &inputs,
                                hidden_states(hf, g, &inputs, c.pooling == SC_FIRST_TOKEN));
}

/* A model that embeds is Transformers' bare one, whose names have no prefix. */
static const char *alias_of(sc_model_source *s, const char *weight) {
    const sc_hf_text *text = ((const sc_hf_model *)s->state)->details;
    const char *prefix = text->encoder.modules.prefix;
    bool is_bare =
        s->schema->text.layout == SC_RELATED_TEXTS && !strncmp(weight, prefix, strlen(prefix));
    return is_bare ? weight + strlen(prefix) : NULL;
}

static scull_status forward(sc_model_source *s, scull_graph *g, const sc_model_head *head,
                            scull_value **output) {
    SC_USE_OUR_FLOAT_MODE();
    bool embeds = s->schema->text.layout == SC_RELATED_TEXTS;
    sc_hf_declare_weights(s->state, g);
    *output = build(s, g, head);
    SC_TRY(scull_graph_status(g));
    for (sc_declaration *d = g->declarations.items;
         d < g->declarations.items + g->declarations.count; d++) {
        if (d->kind != SC_PARAMETER) continue;
        const char *name = d->variable->name;
        d->alias = alias_of(s, name);
        if (embeds && !d->alias) d->matrix_uses |= SC_OTHER_USE; /* PEFT cannot adapt a stage */
        if (embeds && strstr(name, POOLER)) d->has_gradient = false;
    }
    /* Adam then learns a number of any size as it would a standardized one. */
    if (s->schema->text.deviation != 1 && sc_steps_like_adamw(s->config))
        scull_set_parameters(g, sc_path_format("%s.*", classifier_of(s, head).output).chars,
                             SCULL_PARAMETER_RATE_FACTOR, s->schema->text.deviation);
    return SCULL_OK;
}

/* ---- The weights ---- */

static scull_status list_new_weights(sc_model_source *s, const sc_classifier_config *c) {
    const struct {
        const char *module;
        bool has_bias;
    } layers[] = {{c->output, c->has_output_bias},
                  {c->dense, c->has_dense_bias},
                  {c->norm, c->has_norm_bias}};
    const char **next = s->signature.head_weights;
    for (int i = 0; i < SC_COUNT(layers); i++)
        for (int j = 0; layers[i].module && j <= layers[i].has_bias; j++) {
            const char *name =
                sc_region_format(&s->region, "%s.%s", layers[i].module, j ? "bias" : "weight");
            if (!name) return SCULL_ERR_MEMORY;
            if (!sc_hf_has_weight(s->state, name)) *next++ = name;
        }
    return SCULL_OK;
}

/* Nothing reads it, but an export would lose it. */
static void keep_pooler(const sc_hf_model *hf, scull_graph *g) {
    const sc_encoder_config *c = &((const sc_hf_text *)hf->details)->encoder;
    sc_path module = sc_path_format("%s" POOLER, c->modules.prefix);
    if (sc_hf_tensor_for(hf, c->modules.prefix, sc_path_format("%s.bias", module.chars).chars))
        sc_add_bias(g, module.chars,
                    sc_matrix_named(g, module.chars, c->hidden_size, c->hidden_size, 1), 0);
}

static scull_status pair_weights(sc_model_source *s, const sc_model_head *head, bool has_new_head) {
    sc_hf_model *hf = s->state;
    const sc_hf_text *text = hf->details;
    const char *layers = hf->config.modules.layers;
    sc_classifier_config c = classifier_of(s, head);
    sc_path prefix = text->model.is_encoder
                         ? sc_path_format("%s", text->encoder.modules.prefix)
                         : sc_path_format("%.*s", (int)strcspn(layers, ".") + 1, layers);
    sc_path fresh = sc_path_format("%s.*", c.output);
    sc_hf_pairing rules = {prefix.chars, OTHER_HEADS, has_new_head ? OTHER_HEADS : NULL,
                           .fresh = has_new_head ? fresh.chars : NULL};
    scull_graph *g = scull_graph_new(s->context);
    build(s, g, head);
    if (s->schema->text.layout == SC_RELATED_TEXTS) keep_pooler(hf, g);
    SC_TRY(sc_hf_pair_weights(hf, g, &rules));
    if (s->config->model.quantization >= 0) sc_hf_quantize(hf, s->config->model.quantization);
    return has_new_head ? list_new_weights(s, &c) : SCULL_OK;
}

/* A GGUF file has no classifier, and its weights are paired already. */
static scull_status replace_language_head(sc_model_source *s, const sc_model_head *head) {
    sc_hf_model *hf = s->state;
    sc_path old = sc_path_format("%s.*", hf->config.modules.head);
    int64_t kept = 0;
    for (const sc_hf_weight *w = hf->weights; w < hf->weights + hf->weight_count; w++)
        if (!sc_hf_matches(old.chars, w->name)) hf->weights[kept++] = *w;
    hf->weight_count = kept;
    sc_classifier_config c = classifier_of(s, head);
    return list_new_weights(s, &c);
}

static const sc_source_type gguf_text_source = {.has_files = true,
                                                .forward = forward,
                                                .is_in_out = sc_hf_is_in_out,
                                                .close = sc_hf_close_source};

scull_status sc_hf_fit_text_head(sc_model_source *s, const sc_model_head *head, sc_draft *draft,
                                 sc_schema *schema) {
    (void)draft;
    if (!schema->text.layout) return SCULL_OK;
    bool has_folder = ((const sc_hf_model *)s->state)->folder;
    s->type = has_folder ? &sc_hf_text_source : &gguf_text_source;
    s->signature.is_language_model = false;
    SC_TRY(has_folder ? pair_weights(s, head, schema->has_new_head)
                      : replace_language_head(s, head));
    sc_names_free(&s->weights);
    return sc_hf_list_weights(s);
}

const sc_source_type sc_hf_text_source = {SC_HF_SOURCE,
                                          .open = sc_hf_open_text,
                                          .fit_head = sc_hf_fit_text_head,
                                          .forward = forward,
                                          .alias_of = alias_of,
                                          .is_in_out = sc_hf_is_in_out,
                                          .save_folder = sc_hf_save_text};
