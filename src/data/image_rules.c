#include "data/image_rules.h"

#include "base/list.h"
#include "base/number.h"
#include "base/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const char *filter_name(sc_filter filter) {
    return filter == SC_BILINEAR ? "bilinear" : "bicubic";
}

void sc_leave_pixels_raw(sc_image_rules *rules) {
    for (int c = 0; c < 3; c++) rules->mean[c] = 0, rules->std[c] = 1.0 / 255;
}

scull_operand sc_image_item(const sc_image_rules *rules) {
    int64_t shape[] = {rules->channels, rules->height, rules->width, rules->channels};
    return sc_dense(SCULL_F32, 3, shape + rules->has_channels_last);
}

bool sc_image_rules_are_sane(const sc_image_rules *rules) {
    for (int c = 0; c < 3; c++)
        if (!(fabs(rules->mean[c]) <= 1e6 && rules->std[c] >= 1e-6 && rules->std[c] <= 1e6))
            return false;
    return sc_min(rules->height, rules->width) > 0 &&
           sc_max(rules->height, rules->width) <= SC_LARGEST_IMAGE_SIZE &&
           (rules->channels == 1 || rules->channels == 3) &&
           (rules->center_crop == 0 || (rules->center_crop >= 0.01 && rules->center_crop <= 1));
}

sc_image_rules_text sc_text_of_image_rules(const sc_image_rules *rules) {
    sc_image_rules_text text;
    char *at = text.chars;
    at += sprintf(at, "--image-size %" PRId64 "x%" PRId64 " --interpolation %s", rules->height,
                  rules->width, filter_name(rules->filter));
    if (rules->center_crop > 0)
        at += sprintf(at, " --center-crop %s", sc_exact_text(rules->center_crop).chars);
    for (int64_t c = 0; c < rules->channels; c++)
        at += sprintf(at, "%s%s", c ? "," : " --mean ", sc_exact_text(rules->mean[c]).chars);
    for (int64_t c = 0; c < rules->channels; c++)
        at += sprintf(at, "%s%s", c ? "," : " --std ", sc_exact_text(rules->std[c]).chars);
    return text;
}

bool sc_channels_from_json(const json_t *json, double values[3]) {
    size_t count = json_array_size(json);
    const json_t *items[3];
    for (size_t c = 0; c < 3; c++) {
        items[c] = count == 1 || count == 3 ? json_array_get(json, c % count) : json;
        if (!json_is_number(items[c])) return false;
    }
    for (int c = 0; c < 3; c++) values[c] = json_number_value(items[c]);
    return true;
}

static json_t *json_of_channels(const sc_image_rules *rules, const double *values) {
    return json_pack(rules->channels == 1 ? "[f]" : "[fff]", values[0], values[1], values[2]);
}

json_t *sc_image_rules_to_json(const sc_image_rules *rules) {
    return json_pack("{s:I, s:I, s:I, s:b, s:s, s:f, s:o, s:o}", "height",
                     (json_int_t)rules->height, "width", (json_int_t)rules->width, "channels",
                     (json_int_t)rules->channels, "channels_last", rules->has_channels_last,
                     "interpolation", filter_name(rules->filter), "center_crop", rules->center_crop,
                     "mean", json_of_channels(rules, rules->mean), "std",
                     json_of_channels(rules, rules->std));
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
                              (sc_filter)sc_index_in(SC_FILTER_NAMES, filter),
                              .center_crop = crop};
    sc_leave_pixels_raw(rules);
    return (!mean || sc_channels_from_json(mean, rules->mean)) &&
           (!std || sc_channels_from_json(std, rules->std)) && sc_image_rules_are_sane(rules);
}
