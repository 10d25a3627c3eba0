/* source.c: opens an ONNX file as a model source. */
#include "base/list.h"
#include "base/run_files.h"
#include "formats/quote.h"
#include "sources/onnx/onnx_source.h"
#include "sources/published.h"

#include <stdio.h>

static bool recognizes(const scull_host *host, const char *model) {
    return sc_path_ends_with(model, ".onnx") && !sc_is_folder(host, model);
}

/* A link into a cache of blobs keeps its own name. */
static scull_status resolve_name(sc_draft *draft) {
    sc_path whole = sc_path_absolute(draft->config.model.name);
    return recognizes(draft->region.host, whole.chars)
               ? sc_set_option(draft, SC_OPTION_MODEL, whole.chars)
               : SCULL_OK;
}

static scull_status read_file(sc_model_source *s, sc_onnx_state *state) {
    scull_onnx_options options = {sizeof options, .parameters = s->config->onnx.parameters,
                                  .constants = s->config->onnx.constants};
    sc_entry word;
    for (const char *list = s->config->onnx.keep; sc_next_entry(&list, ',', &word);) {
        int bit = sc_index_in(SC_KEEP_NAMES, word.chars);
        if (bit < 0)
            return sc_fail(s->host, SCULL_ERR_USAGE, "--keep has '%s', but takes " SC_KEEP_NAMES,
                           sc_printable_of(word.chars).chars);
        options.keep |= 1u << bit;
    }
    if (state->keeps_guesses) options.keep |= SCULL_ONNX_KEEP_GUESSES;
    SC_TRY(scull_onnx_open(s->context, s->path, &options, &state->onnx));
    state->onnx->ignores_doubts = !s->config->output.path;
    return SCULL_OK;
}

static scull_status list_contents(sc_model_source *s, const scull_onnx *onnx) {
    s->files =
        sc_region_alloc(&s->region, (size_t)onnx->external_files.count + 1, sizeof *s->files);
    if (!s->files) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < onnx->external_files.count; i++) {
        const sc_onnx_file *external = &onnx->external_files.items[i];
        sc_model_file *file = &s->files[s->file_count++];
        *file =
            (sc_model_file){sc_region_format(&s->region, SC_ONNX_FOLDER "%s", external->location),
                            sc_region_format(&s->region, "%s",
                                             sc_path_beside(onnx->path, external->location).chars),
                            .bytes = &external->bytes};
        if (!file->name || !file->path) return SCULL_ERR_MEMORY;
    }
    s->files[s->file_count++] = (sc_model_file){SC_ONNX_FILE, onnx->path, .bytes = &onnx->bytes};
    for (int64_t i = 0, index; i < onnx->values.count; i++)
        if (onnx->values.items[i]->kind == SC_ONNX_PARAMETER)
            SC_TRY(sc_names_add(&s->weights, onnx->values.items[i]->name, &index));
    s->mapped = &onnx->store;
    return SCULL_OK;
}

static scull_status open_onnx(sc_model_source *s, sc_draft *draft) {
    sc_onnx_state *state = s->state = sc_region_alloc(&s->region, 1, sizeof *state);
    if (!state) return SCULL_ERR_MEMORY;
    state->keeps_guesses =
        s->stored && recognizes(s->host, s->stored->model.name) && !s->schema->follows_marks;
    SC_TRY(read_file(s, state));
    const scull_onnx *onnx = state->onnx;
    SC_TRY(list_contents(s, onnx));
    s->signature = (sc_signature){
        .name = onnx->path, .fixed_batch = onnx->fixed_batch, .may_mix_samples = true};
    if (sc_is_tokenized(s->config, s->schema)) {
        SC_TRY(sc_onnx_open_language_model(s, draft));
        return s->stored || s->is_previewed ? SCULL_OK : sc_onnx_need_causal_model(s);
    }
    if (s->schema->is_text && sc_onnx_token_input(s))
        s->signature.fixed_length = sc_max(sc_onnx_token_input(s)->type.shape[1], 0);
    if (sc_is_set(s->config, SC_OPTION_LR)) return SCULL_OK;
    return sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_LR, sc_onnx_learning_rate(s));
}

static const char *alias_of(sc_model_source *s, const char *weight) {
    const sc_onnx_value *tensor = sc_onnx_find(sc_onnx_of(s), weight);
    return tensor ? tensor->module_name : NULL;
}

/* GPT-2 keeps its matrices as [in, out]. Another model's are so only once an export has turned and
 * renamed them. */
static bool is_in_out(sc_model_source *s, const char *module, int64_t inputs) {
    scull_onnx *onnx = sc_onnx_of(s);
    sc_entry name, merged;
    snprintf(name.chars, sizeof name.chars, "%s.weight", module);
    snprintf(merged.chars, sizeof merged.chars, "%s.weight_merged_0", module);
    const sc_onnx_value *weight = sc_onnx_find(onnx, name.chars);
    if (!weight || weight->module_name) weight = sc_onnx_find(onnx, merged.chars);
    return weight && weight->type.shape[1] != inputs;
}

/* A file in Hugging Face's cache lies within models--ORG--NAME/snapshots/COMMIT. */
static void name_by_cache(const char *path, sc_published_name *published) {
    const char *start = strstr(path, "/models--"),
               *end = start ? strstr(start, "/snapshots/") : NULL;
    if (!end) return;
    start += strlen("/models--");
    const char *gap = strstr(start, "--");
    if (!gap || gap + 2 > end) return;
    published->name =
        sc_path_format("%.*s/%.*s", (int)(gap - start), start, (int)(end - gap - 2), gap + 2);
    end += strlen("/snapshots/");
    snprintf(published->commit.chars, sizeof published->commit.chars, "%.*s",
             (int)strcspn(end, "/"), end);
}

/* Weights beside the config come first, since its name may be that of an earlier model. */
static scull_status find_published_name(sc_model_source *s, sc_published_name *published) {
    sc_path path;
    json_t *config;
    SC_TRY(sc_read_json_beside(s->host, s->config->model.name, "config.json", &path, &config));
    const char *name = json_string_value(json_object_get(config, "_name_or_path"));
    if (config &&
        (sc_file_exists(s->host, sc_path_beside(path.chars, "model.safetensors").chars) ||
         sc_file_exists(s->host, sc_path_beside(path.chars, "model.safetensors.index.json").chars)))
        published->name = sc_path_absolute(sc_path_beside(path.chars, ".").chars);
    else if (name && *name)
        published->name = sc_path_format("%s", name);
    else
        name_by_cache(s->config->model.name, published);
    json_decref(config);
    return SCULL_OK;
}

static void close_onnx(sc_model_source *s) { scull_onnx_free(sc_onnx_of(s)); }

const sc_source_type sc_onnx_source = {.recognizes = recognizes,
                                       .option_groups = SC_ONNX_OPTIONS,
                                       .has_files = true,
                                       .copy_name = SC_ONNX_FILE,
                                       .resolve_name = resolve_name,
                                       .open = open_onnx,
                                       .request_data = sc_onnx_request_data,
                                       .fit_data = sc_onnx_fit_data,
                                       .declare_schema = sc_onnx_declare_schema,
                                       .fit_head = sc_onnx_fit_head,
                                       .forward = sc_onnx_forward,
                                       .token_logits = sc_onnx_token_logits,
                                       .alias_of = alias_of,
                                       .is_in_out = is_in_out,
                                       .find_published_name = find_published_name,
                                       .describe = sc_onnx_describe_source,
                                       .run_on_arrays = sc_onnx_run_on_arrays,
                                       .close = close_onnx};
