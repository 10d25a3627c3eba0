/* image_processors.c: Transformers' image processors. One key means different things to different
 * ones, and a file may leave out any default, so each has a row here. Others are refused. */
#include "base/list.h"
#include "base/shape.h"
#include "formats/quote.h"
#include "sources/image_config.h"

#include <stdio.h>
#include <string.h>

#define KEYS                                                                                       \
    "do_resize|size|default_to_square|resample|do_center_crop|crop_size|do_rescale|"               \
    "rescale_factor|do_normalize|image_mean|image_std|image_processor_type|"                       \
    "feature_extractor_type|" /* The rest leave the pixels of an RGB image alone. */               \
    "do_convert_rgb|processor_class|_processor_class|_valid_processor_keys|transformers_version|"  \
    "do_reduce_labels|reduce_labels|data_format|input_data_format|device|return_tensors|"          \
    "disable_grouping"

typedef enum family {
    PLAIN,
    CONVNEXT,
    EFFICIENTNET,
    LEVIT,
    MOBILEVIT,
    PERCEIVER,
    POOLFORMER
} family;
static const char *const own_keys[] = {[PLAIN] = "",
                                       [CONVNEXT] = "crop_pct",
                                       [EFFICIENTNET] = "rescale_offset|include_top",
                                       [LEVIT] = "",
                                       [MOBILEVIT] = "do_flip_channel_order|do_flip_channels",
                                       [PERCEIVER] = "",
                                       [POOLFORMER] = "crop_pct"};

typedef enum statistics { HALVES, IMAGENET, CLIP, UNSTATED } statistics;
static const double means[][3] = {
    {0.5, 0.5, 0.5}, {0.485, 0.456, 0.406}, {0.48145466, 0.4578275, 0.40821073}};
static const double deviations[][3] = {
    {0.5, 0.5, 0.5}, {0.229, 0.224, 0.225}, {0.26862954, 0.26130258, 0.27577711}};

enum { SQUARE, SHORTEST_EDGE }; /* what a lone number means as the size */

/* With its defaults. */
typedef struct processor {
    const char *names;       /* without "ImageProcessor" */
    const char *model_types; /* that have it where their file names none */
    family family;
    sc_filter filter;
    statistics statistics;
    int lone_size, size, crop_size;
    bool crops;
} processor;

/* clang-format off */
static const processor processors[] = {
    {"Beit", "beit|data2vec-vision", PLAIN, SC_BICUBIC, HALVES, SQUARE, 224, 224, false},
    {"Bit|CLIP|ChineseCLIP", "bit|dinov2|dinov2_with_registers|focalnet|hiera|clip|chinese_clip",
     PLAIN, SC_BICUBIC, CLIP, SHORTEST_EDGE, 224, 224, true},
    {"Blip", "blip", PLAIN, SC_BICUBIC, CLIP, SQUARE, 384, 0, false},
    {"ConvNext", "convnext|convnextv2|cvt|regnet|resnet",
     CONVNEXT, SC_BICUBIC, HALVES, SHORTEST_EDGE, 384, 0, false},
    {"DeiT", "deit", PLAIN, SC_BICUBIC, HALVES, SQUARE, 256, 224, true},
    {"DINOv3ViT", "dinov3_vit", PLAIN, SC_BILINEAR, IMAGENET, SQUARE, 224, 0, false},
    {"EfficientNet", "efficientnet", EFFICIENTNET, SC_BICUBIC, HALVES, SQUARE, 346, 289, false},
    {"Levit", "levit", LEVIT, SC_BICUBIC, IMAGENET, SHORTEST_EDGE, 224, 224, true},
    {"MobileNetV1|MobileNetV2", "mobilenet_v1|mobilenet_v2",
     PLAIN, SC_BILINEAR, HALVES, SHORTEST_EDGE, 256, 224, true},
    {"MobileViT", "mobilevit|mobilevitv2",
     MOBILEVIT, SC_BICUBIC, HALVES, SHORTEST_EDGE, 224, 256, true},
    {"Perceiver", "perceiver", PERCEIVER, SC_BICUBIC, IMAGENET, SQUARE, 224, 256, true},
    {"PoolFormer", "poolformer", POOLFORMER, SC_BICUBIC, IMAGENET, SHORTEST_EDGE, 224, 224, true},
    {"Pvt", "pvt|pvt_v2", PLAIN, SC_BICUBIC, IMAGENET, SQUARE, 224, 0, false},
    {"Segformer", "segformer", PLAIN, SC_BILINEAR, IMAGENET, SQUARE, 512, 0, false},
    {"Siglip", "siglip", PLAIN, SC_BICUBIC, HALVES, SHORTEST_EDGE, 224, 0, false},
    {"ViT", "dinat|ijepa|swiftformer|swin|swinv2|vit|vit_mae|vit_msn",
     PLAIN, SC_BILINEAR, HALVES, SQUARE, 224, 0, false}};
/* clang-format on */

/* For a file that names no processor, beside no model that has one. */
static const processor unnamed = {.filter = SC_BILINEAR, .statistics = UNSTATED};

static const processor *find_processor(sc_image_config *c, const char *model_type) {
    const char *key = "image_processor_type";
    if (!sc_config_value(c, key)) key = "feature_extractor_type";
    const char *type = json_string_value(sc_config_value(c, key));
    sc_entry name;
    snprintf(name.chars, sizeof name.chars, "%s", type ? type : "");
    char *ending = strstr(name.chars, "ImageProcessor");
    if (!ending) ending = strstr(name.chars, "FeatureExtractor");
    if (ending) *ending = 0;
    for (const processor *p = processors; p < processors + SC_COUNT(processors); p++)
        if (sc_index_in(type ? p->names : p->model_types, type ? name.chars : model_type) >= 0)
            return p;
    if (type) {
        snprintf(name.chars, sizeof name.chars, "Scull does not know the steps of %s",
                 sc_printable_of(type).chars);
        sc_refuse_key(c, key, name.chars);
    }
    return &unnamed;
}

/* ---- Resizing and cropping ---- */

typedef struct size {
    int64_t height, width;
    bool is_shortest_edge;
} size;

static size size_of(sc_image_config *c, const char *key, size otherwise) {
    const json_t *value = sc_config_value(c, key), *height = value, *width = value;
    const json_t *edge = json_object_get(value, "shortest_edge");
    if (!value) return otherwise;
    if (json_is_array(value) && json_array_size(value) == 2)
        height = json_array_get(value, 0), width = json_array_get(value, 1);
    if (json_is_null(edge)) edge = NULL;
    if (json_is_object(value)) {
        const char *part;
        json_t *side;
        json_object_foreach((json_t *)value, part, side) {
            if (!json_is_null(side) &&
                sc_index_in(edge ? "shortest_edge" : "height|width", part) < 0)
                sc_refuse_key(c, part, "it makes the size depend on the image");
        }
        height = edge ? edge : json_object_get(value, "height");
        width = edge ? edge : json_object_get(value, "width");
    }
    return (size){sc_config_side(c, key, height), sc_config_side(c, key, width),
                  json_is_number(value) ? otherwise.is_shortest_edge : edge != NULL};
}

static size enlarged(size s, double share) {
    return (size){(int64_t)((double)s.height / share), (int64_t)((double)s.width / share),
                  s.is_shortest_edge};
}

static size resized_size(sc_image_config *c, const processor *p, const sc_image_rules *rules) {
    bool is_square = sc_config_flag(c, "default_to_square", p->lone_size == SQUARE);
    if (!json_is_number(sc_config_value(c, "size"))) is_square = p->lone_size == SQUARE;
    size usual = {p->size ? p->size : rules->height, p->size ? p->size : rules->width, !is_square};
    return size_of(c, "size", usual);
}

static void follow_sizes(sc_image_config *c, const processor *p, sc_image_rules *rules) {
    enum { LEAST_UNCROPPED = 384 }; /* of ConvNeXt */
    size resized = resized_size(c, p, rules);
    size crop = size_of(c, "crop_size", (size){p->crop_size, p->crop_size, false});
    bool resizes = sc_config_flag(c, "do_resize", true);
    bool crops = sc_config_flag(c, "do_center_crop", p->crops || (!p->names && crop.height));
    if (crops && (!crop.height || crop.is_shortest_edge))
        sc_refuse_key(c, "crop_size", "a crop needs a height and a width");
    if (crops && !p->names && json_is_number(sc_config_value(c, "size")) &&
        !sc_config_value(c, "default_to_square"))
        sc_refuse_key(c, "size",
                      "with no image_processor_type, it may be a square or the shorter side");

    if (p->family == CONVNEXT && resizes) {
        if (!resized.is_shortest_edge) sc_refuse_key(c, "size", "it must be the shortest_edge");
        if (crops && (crop.height != resized.height || crop.width != resized.width))
            sc_refuse_key(c, "crop_size", "it would crop a second time");
        crop = resized, crops = true;
        resized.is_shortest_edge = crop.height < LEAST_UNCROPPED;
        if (resized.is_shortest_edge)
            resized = enlarged(resized, sc_config_share(c, "crop_pct", 0.875));
    } else if (p->family == POOLFORMER) {
        resized.is_shortest_edge |= resized.height == resized.width;
        resized = enlarged(resized, sc_config_share(c, "crop_pct", 0.9));
    } else if (p->family == LEVIT && resized.is_shortest_edge) {
        resized.height = resized.width = (int64_t)(256.0 / 224 * (double)resized.height);
    }

    rules->resize = !resizes                   ? SC_UNSCALED
                    : resized.is_shortest_edge ? SC_SHORTEST_EDGE
                                               : SC_STRETCH;
    if (p->family == PERCEIVER && crops) {
        if (rules->resize != SC_STRETCH || resized.height > crop.height ||
            resized.width > crop.width)
            sc_refuse_key(c, "size", "it must be a height and a width within crop_size");
        size sample = resized;
        resized = crop, crop = sample, rules->resize = SC_CROP_FIRST;
    }
    if (!crops && rules->resize != SC_STRETCH)
        sc_refuse_key(c, resizes ? "size" : "do_resize",
                      "with no crop, the size would depend on the image");
    if (!crops) crop = resized;
    rules->height = crop.height, rules->width = crop.width;
    rules->resize_height = resized.height, rules->resize_width = resized.width;
}

static sc_filter filter_of(sc_image_config *c, const processor *p) {
    static const sc_filter pillows[] = {SC_NEAREST, SC_LANCZOS, SC_BILINEAR,
                                        SC_BICUBIC, SC_BOX,     SC_HAMMING};
    const json_t *value = sc_config_value(c, "resample");
    for (int i = 0; i < SC_COUNT(pillows); i++)
        if (json_is_number(value) && json_number_value(value) == i) return pillows[i];
    if (value) sc_refuse_key(c, "resample", "it is none of Pillow's filters, 0 to 5");
    return p->filter;
}

/* ---- Levels ---- */

/* Rescaling, its offset and up to two divisions come to one mean and one deviation. */
static void follow_levels(sc_image_config *c, const processor *p, sc_image_rules *rules) {
    if (p->statistics != UNSTATED) {
        memcpy(rules->mean, means[p->statistics], sizeof rules->mean);
        memcpy(rules->std, deviations[p->statistics], sizeof rules->std);
    }
    sc_config_channels(c, "image_mean", rules->mean);
    sc_config_channels(c, "image_std", rules->std);
    const json_t *factor = sc_config_value(c, "rescale_factor");
    if (factor && json_number_value(factor) <= 0)
        sc_refuse_key(c, "rescale_factor", "it is no number above 0");
    if (c->status) return;
    bool rescales = sc_config_flag(c, "do_rescale", true);
    bool normalises = sc_config_flag(c, "do_normalize", true) && p->family != MOBILEVIT;
    bool is_offset = rescales && sc_config_flag(c, "rescale_offset", false);
    bool divides_again = sc_config_flag(c, "include_top", p->family == EFFICIENTNET);
    double white = !rescales ? 255 : factor ? json_number_value(factor) * 255 : 1;
    for (int i = 0; i < 3; i++) {
        double std = rules->std[i];
        rules->mean[i] = ((normalises ? rules->mean[i] : 0) + is_offset) / white;
        rules->std[i] = (normalises ? std : 1) * (divides_again ? std : 1) / white;
    }
    rules->is_bgr = sc_config_flag(c, "do_flip_channel_order",
                                   sc_config_flag(c, "do_flip_channels", p->family == MOBILEVIT));
}

void sc_follow_image_processor(sc_image_config *c, const char *model_type, sc_image_rules *rules) {
    const processor *p = find_processor(c, model_type);
    sc_refuse_other_keys(c, KEYS, own_keys[p->family]);
    follow_sizes(c, p, rules);
    rules->filter = filter_of(c, p);
    follow_levels(c, p, rules);
}
