/* image_config.c: finds the file, reads its values, and follows timm's config. */
#include "sources/image_config.h"

#include "base/list.h"
#include "formats/quote.h"
#include "sources/published.h"

#include <math.h>

/* ---- Values ---- */

void sc_refuse_key(sc_image_config *c, const char *key, const char *reason) {
    if (c->status) return;
    c->status = sc_fail(c->host, SCULL_ERR_UNSUPPORTED, "%s: its '%s' cannot be followed: %s",
                        c->path, sc_printable_of(key).chars, reason);
}

void sc_refuse_other_keys(sc_image_config *c, const char *known, const char *also_known) {
    const char *key;
    json_t *value;
    json_object_foreach(c->json, key, value) {
        if (sc_index_in(known, key) < 0 && sc_index_in(also_known, key) < 0 &&
            !json_is_null(value) && !json_is_false(value))
            sc_refuse_key(c, key, "Scull has no such step for this kind of model");
    }
}

const json_t *sc_config_value(const sc_image_config *c, const char *key) {
    const json_t *value = json_object_get(c->json, key);
    return json_is_null(value) ? NULL : value;
}

bool sc_config_flag(sc_image_config *c, const char *key, bool otherwise) {
    const json_t *value = sc_config_value(c, key);
    if (value && !json_is_boolean(value)) sc_refuse_key(c, key, "it is neither true nor false");
    return value ? json_is_true(value) : otherwise;
}

double sc_config_share(sc_image_config *c, const char *key, double otherwise) {
    const json_t *value = sc_config_value(c, key);
    double share = json_number_value(value);
    if (share >= 0.01 && share <= 2) return share;
    if (value) sc_refuse_key(c, key, "it is no number from 0.01 to 2");
    return otherwise;
}

void sc_config_channels(sc_image_config *c, const char *key, double values[3]) {
    const json_t *value = sc_config_value(c, key);
    if (value && !sc_channels_from_json(value, values))
        sc_refuse_key(c, key, "it is neither one number nor three");
}

int64_t sc_config_side(sc_image_config *c, const char *key, const json_t *side) {
    double number = json_number_value(side);
    if (number >= 1 && number <= SC_LARGEST_IMAGE_SIZE && number == (int)number) return (int)number;
    sc_refuse_key(c, key, "a side must be a whole number from 1 to 8192");
    return 1;
}

/* ---- timm ---- */

#define TIMM_KEYS "input_size|interpolation|crop_pct|crop_mode|mean|std"
/* timm takes the test_ values only when it is asked to. The rest is not about pixels. */
#define TIMM_OTHER_KEYS                                                                            \
    "test_input_size|test_crop_pct|min_input_size|fixed_input_size|pool_size|test_pool_size|"      \
    "architecture|num_classes|num_features|global_pool|model_args|first_conv|classifier|"          \
    "label_offset|label_names|label_descriptions|labels|id2label|label2id|url|file|state_dict|"    \
    "hf_hub|hf_hub_id|hf_hub_filename|source|tag|tags|custom_load|license|description|notes|"      \
    "origin_url|paper_name|paper_ids"

static int choice_of(sc_image_config *c, const char *key, const char *choices, int otherwise) {
    const json_t *value = sc_config_value(c, key);
    int choice = value ? sc_index_in(choices, json_string_value(value)) : otherwise;
    if (choice >= 0) return choice;
    sc_refuse_key(c, key, "Scull does not know that value");
    return otherwise;
}

/* As timm's create_transform does for evaluation, with the defaults of its resolve_data_config. */
static void follow_timm(sc_image_config *c, sc_image_rules *rules) {
    static const sc_resize_mode modes[] = {SC_SHORTEST_EDGE, SC_STRETCH, SC_FIT};
    const json_t *size = sc_config_value(c, "input_size");
    sc_refuse_other_keys(c, TIMM_KEYS, TIMM_OTHER_KEYS);
    if (size) {
        double channels = json_number_value(json_array_get(size, 0));
        if (json_array_size(size) != 3 || (channels != 1 && channels != 3))
            sc_refuse_key(c, "input_size", "it must be [CHANNELS, H, W], with 1 or 3 channels");
        rules->channels = channels == 1 ? 1 : 3;
        rules->height = sc_config_side(c, "input_size", json_array_get(size, 1));
        rules->width = sc_config_side(c, "input_size", json_array_get(size, 2));
    }
    rules->filter = (sc_filter)choice_of(c, "interpolation", SC_FILTER_NAMES, SC_BICUBIC);
    sc_set_center_crop(rules, modes[choice_of(c, "crop_mode", "center|squash|border", 0)],
                       sc_config_share(c, "crop_pct", 0.875));
    if (rules->resize == SC_SHORTEST_EDGE && rules->resize_height != rules->resize_width)
        rules->resize = SC_COVER;
    sc_config_channels(c, "mean", rules->mean);
    sc_config_channels(c, "std", rules->std);
    for (int i = 0; i < 3 && rules->resize == SC_FIT; i++)
        rules->padding[i] = (uint8_t)nearbyint(255 * fmin(fmax(rules->mean[i], 0), 1));
}

/* Its part of a config.json, which in older ones is the whole; or NULL. */
static json_t *timms_part(json_t *config) {
    json_t *own = json_object_get(config, "pretrained_cfg");
    if (own || json_object_get(config, "model_type")) return own;
    bool is_flat = json_is_array(json_object_get(config, "input_size")) ||
                   json_object_get(config, "mean") || json_object_get(config, "std");
    return is_flat ? config : NULL;
}

/* ---- The files ---- */

typedef struct file {
    sc_path path;
    json_t *json;
} file;

static scull_status follow(const scull_host *host, const file *model, const file *processor,
                           json_t *settings, sc_image_rules *rules) {
    const char *model_type = json_string_value(json_object_get(model->json, "model_type"));
    json_t *wrapped = json_object_get(settings, "data_config"); /* timm's, in Transformers */
    sc_image_config c = {host, settings ? processor->path.chars : model->path.chars,
                         .json = wrapped    ? wrapped
                                 : settings ? settings
                                            : timms_part(model->json)};
    if (!c.json && model_type)
        sc_notice(host,
                  "images   as is usual for ImageNet, since %s has no "
                  "preprocessor_config.json beside it",
                  c.path);
    if (!c.json) return SCULL_OK;
    if (!json_is_object(c.json))
        return sc_fail(host, SCULL_ERR_DATA, "%s: it holds no settings; correct it", c.path);
    if (c.json == settings)
        sc_follow_image_processor(&c, model_type, rules);
    else
        follow_timm(&c, rules);
    SC_TRY(c.status);
    if (!sc_image_rules_are_sane(rules))
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: its sizes, its mean or its deviation make no sense; correct it",
                       c.path);
    sc_notice(host, "images   as %s says, but for options", c.path);
    return SCULL_OK;
}

scull_status sc_read_image_config(const scull_host *host, const char *weights,
                                  sc_image_rules *rules) {
    file model = {.json = NULL}, processor = {.json = NULL};
    scull_status status =
        sc_read_json_beside(host, weights, "config.json", &model.path, &model.json);
    if (!status)
        status = sc_read_json_beside(host, weights, "preprocessor_config.json", &processor.path,
                                     &processor.json);
    json_t *settings = processor.json;
    if (!status && !settings) { /* as a model of images and text is saved */
        status = sc_read_json_beside(host, weights, "processor_config.json", &processor.path,
                                     &processor.json);
        settings = json_object_get(processor.json, "image_processor");
    }
    if (!status) status = follow(host, &model, &processor, settings, rules);
    json_decref(model.json);
    json_decref(processor.json);
    return status;
}
