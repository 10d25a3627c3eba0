/* rope.c: a config's rotary embedding. Old files have rope_theta and rope_scaling. New ones have
 * rope_parameters, which for Gemma 3 holds one object for each type of layer. */
#include "base/list.h"
#include "base/math.h"
#include "formats/quote.h"
#include "sources/hf/read.h"

#define TYPES "default|linear|llama3|yarn|longrope|su" /* as sc_rope_type; "su" is longrope */
#define COMMON_KEYS "type|rope_type|rope_theta|partial_rotary_factor|"
#define LARGEST 1e15

static const char *const known_keys[] = {
    [SC_ROPE_DEFAULT] = COMMON_KEYS,
    [SC_ROPE_LINEAR] = COMMON_KEYS "factor",
    [SC_ROPE_LLAMA3] = COMMON_KEYS "factor|original_max_position_embeddings|*_freq_factor",
    [SC_ROPE_YARN] = COMMON_KEYS "factor|original_max_position_embeddings|attention_factor|"
                                 "beta_fast|beta_slow|mscale|mscale_all_dim|truncate",
    [SC_ROPE_LONGROPE] = COMMON_KEYS "factor|original_max_position_embeddings|attention_factor|"
                                     "short_factor|long_factor"};

/* NULL if the config has none. */
static json_t *parameters_of(sc_hf_keys *keys, bool is_for_sliding) {
    json_t *scaling = sc_hf_value(keys, "rope_scaling"),
           *own = sc_hf_value(keys, "rope_parameters");
    if (sc_hf_value(keys, "rope_local_base_freq") && json_is_object(own)) {
        sc_hf_keys by_type = {keys->host, keys->path, keys->status, .given = own};
        sc_hf_refuse_other_keys(&by_type, "full_attention|sliding_attention", NULL);
        keys->status = by_type.status;
        own = sc_hf_value(&by_type, is_for_sliding ? "sliding_attention" : "full_attention");
    }
    if (is_for_sliding || sc_hf_is_off(scaling)) scaling = NULL;
    if (scaling && own && !json_equal(scaling, own))
        sc_hf_refuse(keys, SCULL_ERR_DATA, "rope_scaling",
                     "differs from rope_parameters; keep only the one that is meant");
    json_t *chosen = scaling ? scaling : own;
    if (chosen && !json_is_object(chosen))
        sc_hf_refuse(keys, SCULL_ERR_DATA, scaling ? "rope_scaling" : "rope_parameters",
                     "must be an object");
    return chosen;
}

static double yarn_scale(double factor, double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * sc_log_f64(factor) + 1;
}

static void read_yarn(sc_rope_config *c, sc_hf_keys *own) {
    double top = sc_hf_real(own, "mscale", 0, 0, LARGEST);
    double bottom = sc_hf_real(own, "mscale_all_dim", 0, 0, LARGEST);
    c->attention_factor = top > 0 && bottom > 0
                              ? yarn_scale(c->factor, top) / yarn_scale(c->factor, bottom)
                              : yarn_scale(c->factor, 1);
    c->beta_fast = sc_hf_real(own, "beta_fast", 32, 1 / LARGEST, LARGEST);
    c->beta_slow = sc_hf_real(own, "beta_slow", 1, 1 / LARGEST, LARGEST);
    c->truncates = sc_hf_flag(own, "truncate", true);
}

static void read_llama3(sc_rope_config *c, sc_hf_keys *own) {
    c->low_freq_factor = sc_hf_real(own, "low_freq_factor", -1, 0, LARGEST);
    c->high_freq_factor = sc_hf_real(own, "high_freq_factor", -1, 0, LARGEST);
    if (c->high_freq_factor < c->low_freq_factor)
        sc_hf_refuse(own, SCULL_ERR_DATA, "high_freq_factor", "must not be below low_freq_factor");
}

static const double *factors_of(sc_region *region, sc_hf_keys *own, const char *key,
                                int64_t count) {
    const json_t *list = sc_hf_list(own, key, count);
    double *factors = own->status ? NULL : sc_region_alloc(region, (size_t)count, sizeof *factors);
    if (!factors && !own->status) own->status = SCULL_ERR_MEMORY;
    for (int64_t i = 0; factors && i < count; i++)
        if (!((factors[i] = json_number_value(json_array_get(list, (size_t)i))) > 0))
            sc_hf_refuse(own, SCULL_ERR_DATA, key, "must be a list of %" PRId64 " numbers above 0",
                         count);
    return factors;
}

static void read_longrope(sc_rope_config *c, sc_hf_keys *own, sc_region *region) {
    c->short_factors = factors_of(region, own, "short_factor", c->dims / 2);
    c->long_factors = factors_of(region, own, "long_factor", c->dims / 2);
    if (c->factor > 1)
        c->attention_factor =
            sqrt(1 + sc_log_f64(c->factor) / sc_log_f64((double)c->original_positions));
}

static void read_scaling(sc_rope_config *c, sc_hf_model *hf, sc_hf_keys *keys, sc_hf_keys *own) {
    const char *original = "original_max_position_embeddings";
    int64_t most = hf->config.max_positions;
    c->original_positions = sc_hf_integer(sc_hf_value(keys, original) ? keys : own, original, most,
                                          2, SC_HF_MOST_POSITIONS);
    if (keys->status) own->status = keys->status;
    bool is_implied = c->type == SC_ROPE_YARN || c->type == SC_ROPE_LONGROPE;
    c->factor =
        sc_hf_real(own, "factor", is_implied ? (double)most / (double)c->original_positions : 0,
                   1 / LARGEST, LARGEST);
    if (c->type == SC_ROPE_LLAMA3) read_llama3(c, own);
    if (c->type == SC_ROPE_YARN) read_yarn(c, own);
    if (c->type == SC_ROPE_LONGROPE) read_longrope(c, own, &hf->tensors.region);
    c->attention_factor = sc_hf_real(own, "attention_factor", c->attention_factor, 0, LARGEST);
}

const sc_rope_config *sc_hf_read_rope(sc_hf_model *hf, sc_hf_keys *keys, const sc_hf_family *family,
                                      bool is_for_sliding) {
    const char *partial = "partial_rotary_factor";
    double theta =
        sc_hf_real(keys, is_for_sliding ? "rope_local_base_freq" : "rope_theta", 0, 2, LARGEST);
    double share = sc_hf_real(keys, partial, 1, 0, 1);
    json_t *parameters = parameters_of(keys, is_for_sliding);
    sc_hf_keys own = {keys->host, keys->path, keys->status, .given = parameters};

    const char *key = sc_hf_value(&own, "rope_type") ? "rope_type" : "type";
    const char *name = json_string_value(sc_hf_value(&own, key));
    if (name && sc_index_in(TYPES, name) < 0)
        sc_hf_refuse(&own, SCULL_ERR_UNSUPPORTED, key,
                     "is '%s', but the RoPE scalings that Scull has are " TYPES
                     "; export this model to ONNX, and give that file",
                     sc_printable_of(name).chars);
    int type = sc_hf_choice(&own, key, 0, TYPES);
    if (type > SC_ROPE_LONGROPE || (type == SC_ROPE_YARN && family->yarn_is_longrope))
        type = SC_ROPE_LONGROPE;
    sc_hf_refuse_other_keys(&own, known_keys[type], NULL);
    sc_rope_config c = {(sc_rope_type)type, .factor = 1, .attention_factor = 1};
    c.theta = sc_hf_real(&own, "rope_theta", theta, 2, LARGEST);
    share = sc_hf_real(&own, partial, share, sc_hf_value(keys, partial) ? 0 : 1, 1);
    c.dims = (int64_t)((double)hf->config.head_dim * share);
    if (!c.dims || c.dims % 2)
        sc_hf_refuse(&own, SCULL_ERR_DATA, share < 1 ? partial : "head_dim",
                     "gives RoPE %" PRId64 " dims, but it needs an even number above 0", c.dims);
    if (c.type != SC_ROPE_DEFAULT && !own.status) read_scaling(&c, hf, keys, &own);

    const sc_rope_config *kept =
        own.status ? NULL : sc_region_copy(&hf->tensors.region, &c, 1, sizeof c);
    keys->status = own.status || kept ? own.status : SCULL_ERR_MEMORY;
    return kept;
}
