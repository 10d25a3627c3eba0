#include "data/image_rules.h"

#include "base/list.h"
#include "base/number.h"
#include "base/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LARGEST_RESIZE = 100 * SC_LARGEST_IMAGE_SIZE };

static sc_entry name_in(const char *names, unsigned index) {
    sc_entry name = {""};
    while (sc_next_entry(&names, '|', &name) && index) index--;
    return name;
}

void sc_set_center_crop(sc_image_rules *rules, sc_resize_mode resize, double share) {
    rules->resize = resize, rules->center_crop = share;
    rules->resize_height = (int64_t)fmin((double)rules->height / share, LARGEST_RESIZE + 1);
    rules->resize_width = (int64_t)fmin((double)rules->width / share, LARGEST_RESIZE + 1);
}

void sc_set_image_size(sc_image_rules *rules, int64_t height, int64_t width) {
    rules->resize_height = sc_max(rules->resize_height * height / rules->height, 1);
    rules->resize_width = sc_max(rules->resize_width * width / rules->width, 1);
    rules->height = height, rules->width = width;
    if (rules->center_crop > 0) sc_set_center_crop(rules, rules->resize, rules->center_crop);
}

void sc_leave_pixels_raw(sc_image_rules *rules) {
    for (int c = 0; c < 3; c++) rules->mean[c] = 0, rules->std[c] = 1.0 / 255;
}

scull_operand sc_image_shape(const sc_image_rules *rules) {
    int64_t shape[] = {rules->channels, rules->height, rules->width, rules->channels};
    return sc_dense(SCULL_F32, 3, shape + rules->has_channels_last);
}

bool sc_image_rules_are_sane(const sc_image_rules *rules) {
    for (int c = 0; c < 3; c++)
        if (!(fabs(rules->mean[c]) <= 1e6 && rules->std[c] >= 1e-6 && rules->std[c] <= 1e6))
            return false;
    return sc_min(rules->height, rules->width) > 0 &&
           sc_max(rules->height, rules->width) <= SC_LARGEST_IMAGE_SIZE &&
           sc_min(rules->resize_height, rules->resize_width) > 0 &&
           sc_max(rules->resize_height, rules->resize_width) <= LARGEST_RESIZE &&
           (rules->channels == 1 || rules->channels == 3) && rules->deep_white > 0 &&
           (rules->center_crop == 0 || (rules->center_crop >= 0.01 && rules->center_crop <= 2));
}

static bool is_only_stretched(const sc_image_rules *rules) {
    return rules->resize == SC_STRETCH && rules->resize_height == rules->height &&
           rules->resize_width == rules->width;
}

sc_image_rules_text sc_text_of_image_rules(const sc_image_rules *rules) {
    static const char *const ways[] = {
        [SC_STRETCH] = "stretched to",  [SC_SHORTEST_EDGE] = "scaled to cover",
        [SC_COVER] = "scaled to cover", [SC_FIT] = "scaled to fit",
        [SC_UNSCALED] = NULL,           [SC_CROP_FIRST] = "cropped as if it covered"};
    sc_image_rules_text text;
    char *at = text.chars;
    bool is_option = rules->resize == SC_SHORTEST_EDGE && rules->center_crop > 0;
    at += sprintf(at, "--image-size %" PRId64 "x%" PRId64 " --interpolation %.16s", rules->height,
                  rules->width, name_in(SC_FILTER_NAMES, rules->filter).chars);
    if (is_option) at += sprintf(at, " --center-crop %s", sc_exact_text(rules->center_crop).chars);
    for (int64_t c = 0; c < rules->channels; c++)
        at += sprintf(at, "%s%s", c ? "," : " --mean ", sc_exact_text(rules->mean[c]).chars);
    for (int64_t c = 0; c < rules->channels; c++)
        at += sprintf(at, "%s%s", c ? "," : " --std ", sc_exact_text(rules->std[c]).chars);
    if (!ways[rules->resize])
        at += sprintf(at, ", from the middle of the image");
    else if (!is_option && !is_only_stretched(rules))
        at += sprintf(at, ", from the middle of the image %s %" PRId64 "x%" PRId64,
                      ways[rules->resize], rules->resize_height, rules->resize_width);
    if (rules->is_bgr) at += sprintf(at, ", as BGR");
    if (rules->deep_white != UINT16_MAX)
        sprintf(at, ", with white at %" PRId32 " of 16 bits", rules->deep_white);
    return text;
}

bool sc_channels_from_json(const json_t *json, double values[3]) {
    size_t count = json_array_size(json);
    const json_t *samples[3];
    for (size_t c = 0; c < 3; c++) {
        samples[c] = count == 1 || count == 3 ? json_array_get(json, c % count) : json;
        if (!json_is_number(samples[c])) return false;
    }
    for (int c = 0; c < 3; c++) values[c] = json_number_value(samples[c]);
    return true;
}

static json_t *json_of_channels(const sc_image_rules *rules, const double *values) {
    return json_pack(rules->channels == 1 ? "[f]" : "[fff]", values[0], values[1], values[2]);
}

/* For a reader that knows only center_crop, the nearest that it can say. */
static double share_shown(const sc_image_rules *rules) {
    if (rules->center_crop > 0 || is_only_stretched(rules)) return rules->center_crop;
    return (double)rules->height / (double)rules->resize_height;
}

json_t *sc_image_rules_to_json(const sc_image_rules *rules) {
    json_t *json = json_pack(
        "{s:I, s:I, s:I, s:b, s:s, s:f, s:o, s:o}", "height", (json_int_t)rules->height, "width",
        (json_int_t)rules->width, "channels", (json_int_t)rules->channels, "channels_last",
        rules->has_channels_last, "interpolation", name_in(SC_FILTER_NAMES, rules->filter).chars,
        "center_crop", share_shown(rules), "mean", json_of_channels(rules, rules->mean), "std",
        json_of_channels(rules, rules->std));
    if (!json || rules->is_first_version) return json;
    json_t *more =
        json_pack("{s:s, s:I, s:I, s:s, s:b, s:[iii], s:i}", "resize",
                  name_in(SC_RESIZE_NAMES, rules->resize).chars, "resize_height",
                  (json_int_t)rules->resize_height, "resize_width", (json_int_t)rules->resize_width,
                  "crop_rounding", rules->center_crop > 0 ? "even" : "down", "bgr", rules->is_bgr,
                  "padding", rules->padding[0], rules->padding[1], rules->padding[2],
                  "white_of_16_bits", rules->deep_white);
    if (!json_object_update_new(json, more)) return json;
    json_decref(json);
    return NULL;
}

static bool resize_from_json(sc_image_rules *rules, json_t *json, double crop) {
    json_int_t height, width;
    const char *mode, *rounding;
    int is_bgr, padding[3];
    rules->is_first_version = !json_object_get(json, "resize");
    if (rules->is_first_version) {
        if (crop != 0 && !(crop >= 0.01 && crop <= 1)) return false;
        if (crop != 0 && sc_image_rules_are_sane(rules))
            sc_set_center_crop(rules, SC_SHORTEST_EDGE, crop);
        return true;
    }
    if (json_unpack(json, "{s:s, s:I, s:I, s:s, s:b, s:[iii], s:i}", "resize", &mode,
                    "resize_height", &height, "resize_width", &width, "crop_rounding", &rounding,
                    "bgr", &is_bgr, "padding", &padding[0], &padding[1], &padding[2],
                    "white_of_16_bits", &rules->deep_white) ||
        sc_index_in(SC_RESIZE_NAMES, mode) < 0 || sc_index_in("even|down", rounding) < 0)
        return false;
    rules->resize = (sc_resize_mode)sc_index_in(SC_RESIZE_NAMES, mode);
    rules->resize_height = height, rules->resize_width = width;
    rules->center_crop = strcmp(rounding, "even") ? 0 : crop;
    rules->is_bgr = is_bgr;
    for (int c = 0; c < 3; c++) rules->padding[c] = (uint8_t)padding[c];
    return true;
}

bool sc_image_rules_from_json(sc_image_rules *rules, json_t *json) {
    json_int_t height, width, channels;
    json_t *mean = NULL, *std = NULL;
    const char *filter;
    int is_last;
    double crop;
    if (json_unpack(json, "{s:I, s:I, s:I, s:b, s:s, s:F, s?o, s?o}", "height", &height, "width",
                    &width, "channels", &channels, "channels_last", &is_last, "interpolation",
                    &filter, "center_crop", &crop, "mean", &mean, "std", &std) ||
        sc_index_in(SC_FILTER_NAMES, filter) < 0)
        return false;
    *rules = (sc_image_rules){height,
                              width,
                              channels,
                              is_last,
                              .filter = (sc_filter)sc_index_in(SC_FILTER_NAMES, filter),
                              .resize_height = height,
                              .resize_width = width,
                              .deep_white = UINT16_MAX};
    sc_leave_pixels_raw(rules);
    return resize_from_json(rules, json, crop) &&
           (!mean || sc_channels_from_json(mean, rules->mean)) &&
           (!std || sc_channels_from_json(std, rules->std)) && sc_image_rules_are_sane(rules);
}
