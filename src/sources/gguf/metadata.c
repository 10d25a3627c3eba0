/* metadata.c: all that an exported model says of itself, but for its sizes. A model that came from
 * a GGUF file keeps that file's entries, except where the run has changed what they say. */
#include "formats/quote.h"
#include "sources/gguf/gguf.h"
#include "text/chat_template.h"
#include "text/gguf_tokenizer.h"

/* They are about the old file, and not the model. */
#define OUTDATED "general.alignment|general.uuid|split.*|quantize.*|tokenizer.chat_template*"

typedef struct describer {
    const scull_host *host;
    const sc_gguf_export *request;
    json_t *values;
    bool failed; /* for want of memory */
} describer;

static void put(describer *d, const char *key, json_t *value) {
    d->failed |= json_object_set_new(d->values, key, value) != 0;
}

static void put_templates(describer *d) {
    json_t *names = json_array(), *source;
    const char *name;
    json_object_foreach(json_object_get(d->request->extras.chat, "templates"), name, source) {
        bool is_default = !strcmp(name, "default");
        put(d, is_default ? SC_GGUF_TEMPLATE : sc_path_format(SC_GGUF_TEMPLATE ".%s", name).chars,
            json_incref(source));
        d->failed |= !is_default && json_array_append_new(names, json_string(name));
    }
    if (json_array_size(names)) put(d, SC_GGUF_TEMPLATE "s", json_incref(names));
    json_decref(names);
}

/* ---- Special tokens ---- */

static int64_t id_of(const describer *d, const char *key) {
    const json_t *tokens = json_object_get(d->request->extras.chat, "special_tokens");
    return scull_token_id(d->request->tokenizer, json_string_value(json_object_get(tokens, key)));
}

static void put_id(describer *d, const char *role, int64_t id) {
    if (id >= 0)
        put(d, sc_path_format(SC_GGUF_TOKENIZER "%s_token_id", role).chars, json_integer(id));
}

/* There are keys for three. The run's own come last in its list, and matter most. */
static void put_ends(describer *d) {
    static const char *const roles[] = {"eos", "eot", "eom"};
    const sc_hf_extras *extras = &d->request->extras;
    int64_t ids[SC_COUNT(roles)] = {id_of(d, "eos_token"), -1, -1};
    int count = ids[0] >= 0;
    for (int64_t i = extras->end_token_count - 1; i >= 0 && count < SC_COUNT(ids); i--)
        if (extras->end_tokens[i] != ids[0] && extras->end_tokens[i] != ids[1])
            ids[count++] = extras->end_tokens[i];
    for (int i = 0; i < count; i++) put_id(d, roles[i], ids[i]);
}

static scull_status put_tokenizer(describer *d, int64_t vocabulary, bool *strips_spaces) {
    sc_opening opening;
    SC_TRY(sc_add_gguf_tokenizer(d->host, d->request->extras.tokenizer, vocabulary, d->values,
                                 strips_spaces));
    SC_TRY(sc_find_opening(d->request->tokenizer, &opening));
    int64_t first = id_of(d, "bos_token");
    if (opening.count > 1 || (opening.count && first >= 0 && opening.ids[0] != first))
        return sc_fail(d->host, SCULL_ERR_UNSUPPORTED,
                       "%s: it puts other tokens than its bos_token before a text, which llama.cpp "
                       "cannot; give --hf",
                       d->request->extras.tokenizer);
    put_id(d, "bos", opening.count ? opening.ids[0] : first);
    put_id(d, "unknown", id_of(d, "unk_token"));
    put_id(d, "padding", id_of(d, "pad_token"));
    put(d, SC_GGUF_TOKENIZER "add_bos_token", json_boolean(opening.count));
    return SCULL_OK;
}

/* ---- The whole ---- */

/* Whether the run's tokenizer is the one in its base's file. */
static scull_status has_own_tokenizer(const describer *d, const sc_gguf *base, bool *has_it) {
    sc_blob own = {0}, runs = {0};
    scull_status status = base->path ? sc_read_tokenizer_file(d->host, base->path, &own) : SCULL_OK;
    if (status != SCULL_ERR_MEMORY) /* any other failure is why the run has another */
        status = own.data ? sc_read_tokenizer_file(d->host, d->request->extras.tokenizer, &runs)
                          : SCULL_OK;
    *has_it = runs.data && own.size == runs.size && !memcmp(own.data, runs.data, (size_t)own.size);
    sc_blob_free(d->host, &own);
    sc_blob_free(d->host, &runs);
    return status;
}

static void put_name(describer *d, const char *path, bool strips_spaces) {
    const char *name = sc_path_name(path);
    if (!sc_is_utf8(name) || sc_gguf_name_strips_spaces(name) != strips_spaces)
        name = strips_spaces ? "Phi-3" : "model";
    put(d, "general.name", json_string(name));
}

scull_status sc_gguf_describe(sc_model_source *source, const sc_gguf_export *request,
                              json_t *values, bool *is_copied) {
    const sc_hf_model *hf = source->state;
    describer d = {source->host, request, .values = values};
    bool keeps_tokenizer, strips_spaces = false;
    SC_TRY(has_own_tokenizer(&d, &hf->gguf, &keeps_tokenizer));
    for (int64_t i = 0; i < hf->gguf.entry_count; i++)
        is_copied[i] = !sc_hf_matches(keeps_tokenizer ? OUTDATED : OUTDATED "|tokenizer.*",
                                      hf->gguf.entries[i].key);
    if (!keeps_tokenizer) {
        SC_TRY(put_tokenizer(&d, hf->config.vocab_size, &strips_spaces));
        put_name(&d, source->path, strips_spaces);
        SC_TRY(sc_gguf_add_sampling(d.host, request->extras.chat, values));
    }
    put_ends(&d);
    put_templates(&d);
    return d.failed ? sc_json_out_of_memory(d.host) : SCULL_OK;
}
