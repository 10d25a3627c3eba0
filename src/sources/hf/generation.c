/* generation.c: where a model's text ends, and how its authors would have it sampled. */
#include "sources/hf/generation.h"
#include "sources/hf/read.h"

/* Keys that change the tokens chosen unless they are off, or have that value. */
static const struct {
    const char *key;
    double neutral;
} unfollowed[] = {{"num_beams", 1},
                  {"typical_p", 1},
                  {"guidance_scale", 1},
                  {"top_h", 0},
                  {"epsilon_cutoff", 0},
                  {"eta_cutoff", 0},
                  {"penalty_alpha", 0},
                  {"min_length", 0},
                  {"min_new_tokens", 0},
                  {"no_repeat_ngram_size", 0},
                  {"exponential_decay_length_penalty", 0},
                  {"bad_words_ids", 0},
                  {"force_words_ids", 0},
                  {"sequence_bias", 0},
                  {"suppress_tokens", 0},
                  {"begin_suppress_tokens", 0},
                  {"forced_bos_token_id", 0},
                  {"forced_eos_token_id", 0},
                  {"stop_strings", 0}};

/* An id outside the vocabulary is never generated, and so is left out. */
static scull_status read_end_tokens(sc_region *region, sc_hf_keys keys, int64_t vocabulary,
                                    sc_hf_generation *to) {
    const json_t *value = sc_hf_value(&keys, "eos_token_id");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    int64_t *ids = sc_region_alloc(region, count, sizeof *ids);
    if (!ids) return SCULL_ERR_MEMORY;
    to->end_tokens = ids;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(id))
            sc_hf_refuse(&keys, SCULL_ERR_DATA, "eos_token_id", "must be an id, or a list of ids");
        else if (json_integer_value(id) >= 0 && json_integer_value(id) < vocabulary)
            ids[to->end_token_count++] = json_integer_value(id);
    }
    return keys.status;
}

static scull_status read_sampling(sc_hf_generation *to, sc_hf_keys *keys) {
    to->samples = sc_hf_flag(keys, "do_sample", false);
    to->temperature = sc_hf_real(keys, "temperature", 1, 0, 1e9);
    to->top_k = sc_max(sc_hf_integer(keys, "top_k", 50, -1, INT32_MAX), 0);
    to->top_p = sc_hf_real(keys, "top_p", 1, 0, 1);
    to->min_p = sc_hf_real(keys, "min_p", 0, 0, 1);
    to->repetition_penalty = sc_hf_real(keys, "repetition_penalty", 1, 1e-9, 1e9);
    to->max_new_tokens = sc_hf_integer(keys, "max_new_tokens", 0, 0, INT32_MAX);
    for (int i = 0; i < SC_COUNT(unfollowed) && !to->unfollowed; i++) {
        const json_t *value = sc_hf_value(keys, unfollowed[i].key);
        if (!sc_hf_is_off(value) &&
            !(json_is_number(value) && json_number_value(value) == unfollowed[i].neutral))
            to->unfollowed = unfollowed[i].key;
    }
    return keys->status;
}

scull_status sc_parse_stored_generation(sc_region *region, json_t *chat, int64_t vocabulary,
                                        sc_hf_generation *to) {
    json_t *own = json_object_get(chat, SC_GENERATION_KEY);
    sc_hf_keys keys = {region->host, SC_HF_GENERATION_CONFIG, .given = own};
    sc_hf_keys config = {region->host, SC_HF_CONFIG, .given = chat};
    *to = (sc_hf_generation){0};
    SC_TRY(read_end_tokens(region, sc_hf_value(&keys, SC_END_IDS_KEY) ? keys : config, vocabulary,
                           to));
    return read_sampling(to, &keys);
}
