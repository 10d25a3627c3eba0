/* hf.c: the folders that Transformers and PEFT save, and GGUF files. */
#include "fuzz/fuzz.h"
#include "model/tokens.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/generation.h"
#include "sources/hf/model.h"
#include "sources/hf/peft_head.h"
#include "sources/published.h"
#include "text/gguf_tokenizer.h"

static scull_status read_a_token(const sc_hf_model *hf) {
    scull_model *model;
    scull_graph *g = scull_graph_new(hf->context);
    sc_hf_declare_weights(hf, g);
    sc_kv_cache cache = sc_kv_cache_new(g);
    scull_value *hidden = hf->forward(g, &hf->config, cache.ids, &cache);
    scull_output(g, "logits", sc_decoder_logits(g, &hf->config, hidden));
    scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    scull_status status = scull_model_new(g, NULL, &model);
    scull_graph_free(g);
    if (!status) status = sc_write_tokens(model, &(sc_new_tokens){&(int64_t){0}, 1, 0}, 1);
    if (!status) status = scull_forward(model);
    scull_model_free(model);
    return status;
}

static scull_status read_generation(const sc_hf_model *hf) {
    sc_region region = {.host = sc_host_of(hf->context)};
    json_t *config;
    SC_TRY(sc_read_json_beside(region.host, hf->files[0].path, "generation_config.json",
                               &(sc_path){0}, &config));
    json_t *chat = json_pack("{s:o?}", SC_GENERATION_KEY, config);
    scull_status status =
        sc_parse_stored_generation(&region, chat, hf->config.vocab_size, &(sc_hf_generation){0});
    json_decref(chat);
    sc_region_free(&region);
    return status;
}

/* A config, one object that is both the index and the generation config, and a shard. */
scull_status fuzz_hf(const fuzz_case *c) {
    sc_hf_model *hf;
    file_of_part(c, 0, "config.json");
    file_of_part(c, 1, "model.safetensors.index.json");
    file_of_part(c, 1, "generation_config.json");
    file_of_part(c, 2, "a.safetensors");
    SC_TRY(sc_hf_open(c->context, c->folder, &hf));
    scull_status status = read_a_token(hf);
    require(!status || status == SCULL_ERR_MEMORY, "a model that opened does not run");
    if (!status) status = read_generation(hf);
    sc_hf_close(hf);
    return status;
}

static scull_status read_tokenizer(scull_context *context, const char *path) {
    const scull_host *host = sc_host_of(context);
    scull_tokenizer *tokenizer;
    json_t *config;
    SC_TRY(scull_tokenizer_open(context, path, &tokenizer));
    scull_tokenizer_free(tokenizer);
    SC_TRY(sc_gguf_tokenizer_config(host, path, &config));
    scull_status status = sc_gguf_read_generation(host, path, config);
    json_decref(config);
    return status;
}

/* The tokenizer is read even where the model is refused, as --tokenizer would. */
scull_status fuzz_gguf(const fuzz_case *c) {
    sc_hf_model *hf;
    sc_path path = file_of_part(c, 0, "m.gguf");
    scull_status tokenizer = checked(c, read_tokenizer(c->context, path.chars));
    SC_TRY(sc_gguf_open(c->context, path.chars, &hf));
    scull_status status = read_a_token(hf);
    require(!status || status == SCULL_ERR_MEMORY, "a model that opened does not run");
    sc_hf_close(hf);
    return status ? status : tokenizer;
}

static scull_status load_adapter(scull_context *context, const sc_peft_adapter *adapter) {
    scull_model *model;
    scull_graph *g = scull_graph_new(context);
    scull_linear(g, "net.fc", scull_input(g, "x", SCULL_F32, 2, (int64_t[]){1, 2}), 3, false);
    scull_adapter_options options = {sizeof options, adapter->rank, adapter->alpha};
    scull_add_adapters(g, adapter->targets, &options);
    scull_status status = scull_model_new(g, NULL, &model);
    scull_graph_free(g);
    if (!status) status = sc_peft_load(adapter, model);
    scull_model_free(model);
    return status;
}

scull_status fuzz_peft(const fuzz_case *c) {
    sc_peft_adapter adapter;
    file_of_part(c, 0, "adapter_config.json");
    file_of_part(c, 1, "adapter_model.safetensors");
    scull_status status = sc_peft_open(sc_host_of(c->context), c->folder, &adapter);
    if (!status)
        status = sc_peft_describe_head(&adapter, &adapter.tensors.region, &(sc_initial_head){0});
    if (!status) status = load_adapter(c->context, &adapter);
    sc_peft_close(&adapter);
    return status;
}
