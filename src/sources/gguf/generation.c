/* generation.c: between a file's metadata and a generation_config.json. */
#include "sources/hf/generation.h"
#include "sources/gguf/gguf.h"
#include "text/gguf_tokenizer.h"

#define SAMPLING "general.sampling."

static const char *const settings[][2] = {{SAMPLING "temp", "temperature"},
                                          {SAMPLING "top_k", "top_k"},
                                          {SAMPLING "top_p", "top_p"},
                                          {SAMPLING "min_p", "min_p"},
                                          {SAMPLING "penalty_repeat", "repetition_penalty"}};

static bool add_generation(const json_t *values, json_t *chat) {
    static const char *const ends[] = {SC_GGUF_TOKENIZER "eos_token_id",
                                       SC_GGUF_TOKENIZER "eot_token_id",
                                       SC_GGUF_TOKENIZER "eom_token_id"};
    json_t *ids = json_array(), *config = json_object();
    bool failed = !config;
    for (int i = 0; i < SC_COUNT(ends); i++) {
        json_t *id = json_object_get(values, ends[i]);
        failed |= json_is_integer(id) && json_array_append(ids, id);
    }
    for (int i = 0; i < SC_COUNT(settings); i++) {
        json_t *value = json_object_get(values, settings[i][0]);
        failed |= value && json_object_set(config, settings[i][1], value);
    }
    failed |= json_object_set_new(chat, SC_END_IDS_KEY, ids) != 0;
    const json_t *temperature = json_object_get(config, "temperature");
    if (json_object_size(config))
        failed |=
            json_object_set_new(config, "do_sample",
                                json_boolean(!temperature || json_number_value(temperature) > 0)) ||
            json_object_set(chat, SC_GENERATION_KEY, config);
    json_decref(config);
    return !failed;
}

scull_status sc_gguf_read_generation(const scull_host *host, const char *path, json_t *chat) {
    sc_gguf gguf;
    scull_status status = sc_gguf_read(host, path, &gguf);
    if (!status && !add_generation(gguf.values, chat)) status = sc_json_out_of_memory(host);
    sc_gguf_free(&gguf);
    return status;
}

scull_status sc_gguf_add_sampling(const scull_host *host, json_t *chat, json_t *values) {
    if (!json_object_get(chat, SC_GENERATION_KEY)) return SCULL_OK;
    sc_region region = {.host = host};
    sc_hf_generation own;
    scull_status status = sc_parse_stored_generation(&region, chat, 0, &own);
    sc_region_free(&region);
    SC_TRY(status);
    json_t *const made[] = {json_real(own.samples ? own.temperature : 0), json_integer(own.top_k),
                            json_real(own.top_p), json_real(own.min_p),
                            json_real(own.repetition_penalty)};
    bool failed = false;
    for (int i = 0; i < SC_COUNT(settings); i++)
        failed |= json_object_set_new(values, settings[i][0], made[i]) != 0;
    return failed ? sc_json_out_of_memory(host) : SCULL_OK;
}
