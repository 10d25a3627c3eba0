/* save.c: a fine-tuned image model as a folder that its library loads, with the run's classes and
 * its rules for images. */
#include "sources/hf/save.h"
#include "base/list.h"
#include "base/number.h"
#include "sources/image_config.h"
#include "sources/images.h"
#include "sources/vision/vision.h"

#include <string.h>

/* Whether the files in the folder of `config` give the run's rules. */
static scull_status gives_rules(const sc_model_source *s, const char *config, bool *gives) {
    scull_host quiet = *s->host;
    sc_image_rules ours = s->schema->image, theirs = sc_usual_image_rules(SC_IMAGENET_SIZE);
    quiet.notice = NULL, quiet.guard = NULL;
    scull_status status = sc_read_image_config(&quiet, config, &theirs);
    theirs.channels = ours.channels;
    *gives = !status &&
             !strcmp(sc_text_of_image_rules(&ours).chars, sc_text_of_image_rules(&theirs).chars);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

static json_t *channels_of(const sc_image_rules *rules, const double *values) {
    return json_pack(rules->channels == 1 ? "[f]" : "[fff]", values[0], values[1], values[2]);
}

static json_t *sides_of(int64_t height, int64_t width) {
    return json_pack("{s:I, s:I}", "height", (json_int_t)height, "width", (json_int_t)width);
}

/* Whether the classes are the model's own, as its config has them. */
static scull_status has_own_labels(sc_model_source *s, bool *has) {
    sc_schema own = sc_schema_empty(s->host);
    const sc_names *classes = &s->schema->classes;
    scull_status status =
        s->schema->has_new_head
            ? SCULL_OK
            : sc_name_image_classes(s, s->signature.published, classes->count, false, &own);
    *has = !s->schema->has_new_head;
    for (int64_t i = 0; i < classes->count && *has; i++) {
        const char *name = classes->items[i].text;
        *has = !strcmp(name, sc_exact_text((double)i).chars) ||
               (i < own.classes.count && !strcmp(name, own.classes.items[i].text));
    }
    sc_schema_free(&own);
    return status;
}

/* ---- For Transformers ---- */

/* BiT's processor takes each step from its file. */
static json_t *processor_of(const sc_image_rules *rules) {
    static const int pillows[] = {[SC_NEAREST] = 0, [SC_LANCZOS] = 1, [SC_BILINEAR] = 2,
                                  [SC_BICUBIC] = 3, [SC_BOX] = 4,     [SC_HAMMING] = 5};
    json_t *size = rules->resize == SC_STRETCH
                       ? sides_of(rules->resize_height, rules->resize_width)
                       : json_pack("{s:I}", "shortest_edge",
                                   (json_int_t)sc_max(rules->resize_height, rules->resize_width));
    return json_pack("{s:s, s:b, s:o, s:i, s:b, s:o, s:b, s:b, s:o, s:o, s:b}",
                     "image_processor_type", "BitImageProcessor", "do_resize",
                     rules->resize != SC_UNSCALED, "size", size, "resample", pillows[rules->filter],
                     "do_center_crop", true, "crop_size", sides_of(rules->height, rules->width),
                     "do_rescale", true, "do_normalize", true, "image_mean",
                     channels_of(rules, rules->mean), "image_std", channels_of(rules, rules->std),
                     "do_convert_rgb", rules->channels == 3);
}

static scull_status write_processor(const sc_model_source *s, const char *folder) {
    sc_path from = sc_path_beside(s->signature.published, SC_PREPROCESSOR_CONFIG);
    sc_path to = sc_path_join(folder, SC_PREPROCESSOR_CONFIG);
    bool is_same;
    SC_TRY(gives_rules(s, s->signature.published, &is_same));
    if (is_same && sc_file_exists(s->host, from.chars))
        return sc_hf_copy(s->host, from.chars, to.chars);
    json_t *json = processor_of(&s->schema->image);
    scull_status status = sc_hf_write_json(s->host, json, to.chars);
    json_decref(json);
    return status;
}

static bool add_labels(json_t *changes, const sc_names *classes) {
    json_t *by_id = json_object(), *by_name = json_object();
    bool failed = false;
    for (int64_t i = 0; i < classes->count; i++) {
        const char *name = classes->items[i].text;
        failed |= json_object_set_new(by_id, sc_exact_text((double)i).chars, json_string(name)) ||
                  json_object_set_new(by_name, name, json_integer(i));
    }
    return !json_object_update_new(changes,
                                   json_pack("{s:o, s:o, s:n, s:n}", "id2label", by_id, "label2id",
                                             by_name, "num_labels", "problem_type")) &&
           !failed;
}

/* NULL when there is no memory. */
static json_t *changes_for_transformers(const sc_model_source *s, bool has_new_labels) {
    const sc_vision_model *model = sc_vision_of(s);
    const sc_image_rules *rules = &s->schema->image;
    json_t *changes = json_object();
    bool failed = has_new_labels && !add_labels(changes, &s->schema->classes);
    if (model->has_head || s->schema->has_new_head)
        failed |= json_object_set_new(
                      changes, "architectures",
                      json_pack("[s+]", model->family->class_name, "ForImageClassification")) != 0;
    if (model->image_size[0] &&
        (model->image_size[0] != rules->height || model->image_size[1] != rules->width))
        failed |= json_object_set_new(changes, "image_size",
                                      json_pack(rules->height == rules->width ? "I" : "[II]",
                                                (json_int_t)rules->height,
                                                (json_int_t)rules->width)) != 0;
    if (failed) json_decref(changes);
    return failed ? NULL : changes;
}

/* ---- For timm ---- */

static json_t *timms_rules(const sc_image_rules *rules) {
    sc_entry filter;
    const char *filters = SC_FILTER_NAMES;
    for (int i = 0; i <= (int)rules->filter; i++) sc_next_entry(&filters, '|', &filter);
    double share = rules->center_crop > 0 ? rules->center_crop
                                          : (double)rules->height / (double)rules->resize_height;
    const char *mode = rules->resize == SC_STRETCH ? "squash"
                       : rules->resize == SC_FIT   ? "border"
                                                   : "center";
    return json_pack("{s:[III], s:s, s:f, s:s, s:o, s:o}", "input_size",
                     (json_int_t)rules->channels, (json_int_t)rules->height,
                     (json_int_t)rules->width, "interpolation", filter.chars, "crop_pct", share,
                     "crop_mode", mode, "mean", channels_of(rules, rules->mean), "std",
                     channels_of(rules, rules->std));
}

static void remove_keys(json_t *json, const char *keys) {
    for (sc_entry key; sc_next_entry(&keys, '|', &key);) json_object_del(json, key.chars);
}

/* config: a copy of the model's. False when there is no memory. */
static bool change_for_timm(const sc_model_source *s, json_t *config, bool has_new_labels,
                            bool has_new_rules) {
    const sc_names *classes = &s->schema->classes;
    json_t *inner = json_object_get(config, "pretrained_cfg");
    json_t *pretrained = json_is_object(inner) ? inner : config;
    if (has_new_rules) {
        remove_keys(pretrained, "test_input_size|test_crop_pct|test_pool_size|pool_size");
        if (json_object_update_new(pretrained, timms_rules(&s->schema->image))) return false;
    }
    if (!has_new_labels) return true;
    remove_keys(config, "label_descriptions|labels");
    remove_keys(pretrained, "label_names|label_descriptions|label_offset");
    remove_keys(json_object_get(config, "model_args"), "num_classes");
    return !json_object_set_new(config, "label_names", sc_names_to_json(classes)) &&
           !json_object_set_new(config, "num_classes", json_integer(classes->count)) &&
           !json_object_set_new(pretrained, "num_classes", json_integer(classes->count));
}

static scull_status write_timms_config(const sc_model_source *s, bool has_new_labels,
                                       const char *folder) {
    const sc_hf_model *hf = s->state;
    bool has_same_rules;
    SC_TRY(gives_rules(s, s->signature.published, &has_same_rules));
    json_t *config = json_deep_copy(hf->json);
    bool is_whole = config && change_for_timm(s, config, has_new_labels, !has_same_rules);
    scull_status status = sc_hf_write_json(s->host, is_whole ? config : NULL,
                                           sc_path_join(folder, SC_HF_CONFIG).chars);
    json_decref(config);
    return status;
}

/* ---- The folder ---- */

static const char *name_without_head(const sc_hf_model *hf, const char *weight) {
    const char *prefix = ((const sc_vision_model *)hf->details)->family->prefix;
    return weight + (prefix ? strlen(prefix) : 0);
}

scull_status sc_save_vision_folder(sc_model_source *s, scull_model *model, sc_hf_extras extras,
                                   const char *folder) {
    const sc_vision_model *vision = sc_vision_of(s);
    bool is_timms = !vision->family->model_type, has_same_labels, has_same_rules;
    bool has_head = vision->has_head || s->schema->has_new_head;
    bool is_earlier_export = sc_folder_has(s->host, folder, SC_HF_WEIGHTS);
    SC_TRY(sc_hf_check_model_folder(s->host, folder, extras.mark));
    if (sc_folder_has(s->host, folder, SC_PREPROCESSOR_CONFIG) && (is_timms || !is_earlier_export))
        return sc_hf_refuse_leftover(s->host, folder, SC_PREPROCESSOR_CONFIG);
    if (sc_folder_has(s->host, folder, SC_PROCESSOR_CONFIG))
        return sc_hf_refuse_leftover(s->host, folder, SC_PROCESSOR_CONFIG);
    SC_TRY(has_own_labels(s, &has_same_labels));
    SC_TRY(sc_make_folder(s->host, folder));
    SC_TRY(sc_hf_write_weights(s->state, model, has_head ? NULL : name_without_head, extras.mark,
                               folder));
    if (is_timms) {
        SC_TRY(write_timms_config(s, !has_same_labels, folder));
    } else {
        SC_TRY(write_processor(s, folder));
        SC_TRY(sc_hf_write_config(s->state, changes_for_transformers(s, !has_same_labels), folder));
    }
    SC_TRY(gives_rules(s, sc_path_join(folder, SC_HF_CONFIG).chars, &has_same_rules));
    if (!has_same_rules)
        sc_notice(s->host,
                  "warning: %s: its files can only come close to how the run reads images: %s",
                  folder, sc_text_of_image_rules(&s->schema->image).chars);
    return SCULL_OK;
}
