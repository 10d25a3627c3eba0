/* source.c: the sources of published models: a Hugging Face folder, a name on the Hub, which
 * stands for a folder in the cache, and a GGUF file. A run leaves them where they are. */
#include "sources/source.h"

#include "base/run_files.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/peft.h"
#include "sources/hf/text_model.h"
#include "text/vocabulary_file.h"

#include <string.h>

static bool recognizes(const scull_host *host, const char *model) {
    return sc_folder_has(host, model, SC_HF_CONFIG) || sc_is_peft_folder(host, model);
}

static scull_status resolve_name(sc_draft *draft) {
    return sc_set_option(draft, SC_OPTION_MODEL, sc_path_absolute(draft->config.model.name).chars);
}

scull_status sc_hf_list_weights(sc_model_source *s) {
    const sc_hf_model *hf = s->state;
    for (int64_t i = 0, index; i < hf->weight_count; i++)
        SC_TRY(sc_names_add(&s->weights, hf->weights[i].name, &index));
    return SCULL_OK;
}

static scull_status list_contents(sc_model_source *s, const sc_hf_model *hf) {
    s->files = sc_region_alloc(&s->region, (size_t)hf->file_count, sizeof *s->files);
    if (!s->files) return SCULL_ERR_MEMORY;
    for (const sc_hf_file *file = hf->files; file < hf->files + hf->file_count; file++)
        s->files[s->file_count++] = (sc_model_file){file->name, .path = file->path};
    s->mapped = &hf->tensors;
    return sc_hf_list_weights(s);
}

static scull_status adopt(sc_model_source *s, sc_hf_model *hf) {
    s->state = hf;
    for (int64_t i = 0; i < hf->weight_count && s->config->model.quantization >= 0; i++)
        if (hf->weights[i].quantization)
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "%s: it is quantized already; leave out --quantize", s->path);
    if (s->config->model.quantization >= 0) sc_hf_quantize(hf, s->config->model.quantization);
    s->signature = (sc_signature){
        .name = s->path,
        .is_language_model = true,
        .max_positions = hf->config.max_positions,
        .takes_packs = hf->forward == sc_decoder_forward && sc_decoder_takes_packs(&hf->config),
        .holds_scores = hf->config.score_cap > 0,
        .has_kv_cache = true,
        .caches_batches = sc_decoder_keeps_cache(&hf->config, 1, hf->config.max_positions),
        .published = hf->folder ? hf->files[0].path : NULL};
    return list_contents(s, hf);
}

sc_path sc_hf_own_tokenizer(const sc_hf_model *hf) {
    const scull_host *host = sc_host_of(hf->context);
    bool is_old = !hf->forward && !sc_folder_has(host, hf->folder, SC_TOKENIZER_FILE) &&
                  sc_folder_has(host, hf->folder, SC_VOCABULARY_FILE);
    return sc_path_join(hf->folder, is_old ? SC_VOCABULARY_FILE : SC_TOKENIZER_FILE);
}

scull_status sc_hf_offer_tokenizer(const sc_model_source *s, sc_draft *draft) {
    const sc_hf_model *hf = s->state;
    if (!hf->folder) return sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_TOKENIZER, s->path);
    sc_path tokenizer = sc_hf_own_tokenizer(hf);
    if (!s->config->language.tokenizer && !sc_file_exists(s->host, tokenizer.chars))
        return sc_fail(s->host, SCULL_ERR_FILE,
                       "%s: it has no " SC_TOKENIZER_FILE "; give the model's with --tokenizer",
                       hf->folder);
    return sc_default_option(draft, SC_FROM_SOURCE, SC_OPTION_TOKENIZER, tokenizer.chars);
}

static scull_status open_at(sc_model_source *s, const char *folder, sc_draft *draft) {
    sc_hf_model *hf;
    SC_TRY((s->is_previewed ? sc_hf_open_configs : sc_hf_open)(s->context, folder, &hf));
    if (!hf->kind->type) {
        SC_TRY(adopt(s, hf));
        return sc_hf_open_text(s, draft);
    }
    s->state = hf;
    s->type = hf->kind->type;
    s->signature = (sc_signature){.name = s->path, .published = hf->files[0].path};
    SC_TRY(sc_refuse_options(s->host, s->config, SC_DECODER_OPTIONS, "to a language model"));
    SC_TRY(s->type->open(s, draft));
    return list_contents(s, hf);
}

/* A run's model.safetensors would be taken for the model's own. */
static scull_status open_folder(sc_model_source *s, sc_draft *draft) {
    const char *out = s->config->output.path;
    s->commit = (sc_commit){""};
    if (out && !strcmp(sc_path_absolute(out).chars, s->path))
        return sc_fail(s->host, SCULL_ERR_USAGE, "%s: it is the model's folder; give another --out",
                       out);
    return open_at(s, s->path, draft);
}

/* The file itself may be a link, as in the Hub's cache, and its other parts lie beside that. */
static scull_status resolve_gguf_name(sc_draft *draft) {
    const char *name = draft->config.model.name;
    sc_path folder = sc_path_absolute(sc_path_beside(name, ".").chars);
    return sc_set_option(draft, SC_OPTION_MODEL,
                         sc_path_join(folder.chars, sc_path_name(name)).chars);
}

static scull_status open_gguf(sc_model_source *s, sc_draft *draft) {
    sc_hf_model *hf;
    s->commit = (sc_commit){""};
    SC_TRY(sc_gguf_open(s->context, s->path, &hf));
    SC_TRY(adopt(s, hf));
    return sc_hf_open_text(s, draft);
}

/* ---- From the Hub ---- */

static bool is_on_hub(const scull_host *host, const char *model) {
    return sc_is_hub_name(model) && !sc_file_exists(host, model);
}

/* A file that is in the cache is never fetched again. folder: ROOT/snapshots/COMMIT. */
static scull_status advise_on_damage(const scull_host *host, const char *folder,
                                     scull_status status) {
    if (status != SCULL_ERR_DATA) return status;
    return sc_fail(host, status, "%s. To download the model again, delete %s", host->message,
                   sc_path_absolute(sc_path_join(folder, "../..").chars).chars);
}

static scull_status check_config(void *source, const char *folder, const sc_hub_layout **layout) {
    const sc_model_source *s = source;
    sc_hf_model *hf;
    SC_TRY(advise_on_damage(s->host, folder, sc_hf_open_configs(s->context, folder, &hf)));
    *layout = hf->kind->layout;
    sc_hf_close(hf);
    return SCULL_OK;
}

static scull_status report_download(void *source, const char *file, int64_t done, int64_t total) {
    const sc_model_source *s = source;
    return s->on_download(s->user, file, done, total);
}

static sc_path repository_of(const sc_model_source *s) {
    return sc_path_format("%.*s", (int)strcspn(s->path, "@"), s->path);
}

static scull_status open_from_hub(sc_model_source *s, sc_draft *draft) {
    bool is_pinned = *s->commit.chars;
    sc_path pinned = sc_path_format("%s@%s", repository_of(s).chars, s->commit.chars);
    sc_hub_request request = {is_pinned ? pinned.chars : s->path, .wants_weights = !s->is_previewed,
                              .check_config = check_config, .progress = report_download, .user = s};
    sc_hub_snapshot snapshot;
    scull_status status = sc_hub_fetch(s->host, &request, &snapshot);
    if (is_pinned && status == SCULL_ERR_FILE)
        return sc_fail(s->host, status, "the run's base model is missing: %s", s->host->message);
    SC_TRY(status);
    _Static_assert(sizeof s->commit.chars == sizeof snapshot.commit, "a commit has one length");
    memcpy(s->commit.chars, snapshot.commit, sizeof s->commit.chars);
    return advise_on_damage(s->host, snapshot.folder.chars,
                            open_at(s, snapshot.folder.chars, draft));
}

/* ---- The model ---- */

static scull_status token_logits(sc_model_source *s, scull_graph *g, scull_value *ids,
                                 const sc_kv_cache *cache, scull_value **logits) {
    const sc_hf_model *hf = s->state;
    sc_hf_declare_weights(hf, g);
    scull_value *hidden = hf->forward(g, &hf->config, ids, cache);
    *logits =
        sc_decoder_logits(g, &hf->config, cache ? sc_kv_cache_last(g, cache, hidden) : hidden);
    return SCULL_OK;
}

static scull_value *packed_logits(sc_model_source *s, scull_graph *g, const sc_packing *packing) {
    const sc_hf_model *hf = s->state;
    sc_hf_declare_weights(hf, g);
    return sc_decoder_packed_logits(g, &hf->config, packing);
}

static bool keeps_cache(const sc_model_source *s, int64_t cached, int64_t length) {
    return sc_decoder_keeps_cache(&((const sc_hf_model *)s->state)->config, cached, length);
}

bool sc_hf_is_in_out(sc_model_source *s, const char *module, int64_t inputs) {
    (void)module, (void)inputs;
    return !strcmp(((const sc_hf_model *)s->state)->model_type, "gpt2");
}

scull_status sc_hf_find_published_name(sc_model_source *s, sc_published_name *published) {
    published->name = *s->commit.chars ? repository_of(s) : sc_path_format("%s", s->path);
    published->commit = s->commit;
    return SCULL_OK;
}

static scull_status save_folder(sc_model_source *s, scull_model *model, sc_hf_extras extras,
                                const char *folder) {
    return sc_hf_save(s->state, model, extras, folder);
}

void sc_hf_close_source(sc_model_source *s) { sc_hf_close(s->state); }

#define WHEREVER_IT_IS_FROM                                                                        \
    .option_groups = SC_DECODER_OPTIONS, .has_files = true, .token_logits = token_logits,          \
    .packed_logits = packed_logits, .keeps_cache = keeps_cache, .is_in_out = sc_hf_is_in_out,      \
    .fit_head = sc_hf_fit_text_head, .save_gguf = sc_gguf_save, .close = sc_hf_close_source
#define FROM_A_FOLDER .find_published_name = sc_hf_find_published_name, .save_folder = save_folder

const sc_source_type sc_hf_source = {.recognizes = recognizes,
                                     .resolve_name = resolve_name,
                                     .open = open_folder,
                                     WHEREVER_IT_IS_FROM,
                                     FROM_A_FOLDER};
const sc_source_type sc_hub_source = {
    .recognizes = is_on_hub, .open = open_from_hub, WHEREVER_IT_IS_FROM, FROM_A_FOLDER};
const sc_source_type sc_gguf_source = {.recognizes = sc_is_gguf,
                                       .resolve_name = resolve_gguf_name,
                                       .open = open_gguf,
                                       WHEREVER_IT_IS_FROM};
