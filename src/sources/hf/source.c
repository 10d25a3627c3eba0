/* source.c: a Hugging Face folder as a model source. A run leaves the folder where it is. */
#include "sources/source.h"

#include "base/run_files.h"
#include "sources/hf/read.h"

static bool recognizes(const scull_host *host, const char *model) {
    return sc_file_exists(host, sc_path_join(model, SC_HF_CONFIG).chars);
}

static scull_status resolve_name(sc_draft *draft) {
    return sc_set_option(draft, SC_OPTION_MODEL, sc_path_absolute(draft->config.model.name).chars);
}

static scull_status list_contents(sc_model_source *s, const sc_hf_model *hf) {
    s->files = sc_region_alloc(&s->region, (size_t)hf->file_count, sizeof *s->files);
    if (!s->files) return SCULL_ERR_MEMORY;
    for (const sc_hf_file *file = hf->files; file < hf->files + hf->file_count; file++)
        s->files[s->file_count++] = (sc_model_file){file->name, .path = file->path};
    for (int64_t i = 0, index; i < hf->weight_count; i++)
        SC_TRY(sc_names_add(&s->weights, hf->weights[i].name, &index));
    s->mapped = &hf->tensors;
    return SCULL_OK;
}

static scull_status open_folder(sc_model_source *s, sc_draft *draft) {
    sc_hf_model *hf;
    SC_TRY(sc_hf_open(s->context, s->path, &hf));
    s->state = hf;
    s->signature = (sc_signature){
        .name = hf->folder,
        .is_language_model = true,
        .max_positions = hf->config.max_positions,
        .has_kv_cache = true,
        .caches_batches = sc_decoder_keeps_cache(&hf->config, 1, hf->config.max_positions),
        .published = hf->files[0].path};
    SC_TRY(list_contents(s, hf));
    sc_path tokenizer = sc_path_join(hf->folder, SC_TOKENIZER_FILE);
    if (!s->config->language.tokenizer && !sc_file_exists(s->host, tokenizer.chars))
        return sc_fail(s->host, SCULL_ERR_FILE,
                       "%s: it has no " SC_TOKENIZER_FILE "; give the model's with --tokenizer",
                       hf->folder);
    return sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_TOKENIZER, tokenizer.chars);
}

static scull_status token_logits(sc_model_source *s, scull_graph *g, scull_value *ids,
                                 const sc_kv_cache *cache, scull_value **logits) {
    const sc_hf_model *hf = s->state;
    sc_hf_declare_weights(hf, g);
    scull_value *hidden = sc_decoder_forward(g, &hf->config, ids, cache);
    *logits =
        sc_decoder_logits(g, &hf->config, cache ? sc_kv_cache_last(g, cache, hidden) : hidden);
    return SCULL_OK;
}

static bool keeps_cache(const sc_model_source *s, int64_t cached, int64_t length) {
    return sc_decoder_keeps_cache(&((const sc_hf_model *)s->state)->config, cached, length);
}

static bool is_in_out(sc_model_source *s, const char *module, int64_t inputs) {
    (void)module, (void)inputs;
    return ((const sc_hf_model *)s->state)->config.has_in_out_matrices;
}

static void close_folder(sc_model_source *s) { sc_hf_close(s->state); }

const sc_source_type sc_hf_source = {.recognizes = recognizes,
                                     .has_files = true,
                                     .resolve_name = resolve_name,
                                     .open = open_folder,
                                     .token_logits = token_logits,
                                     .keeps_cache = keeps_cache,
                                     .is_in_out = is_in_out,
                                     .close = close_folder};
