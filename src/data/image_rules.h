/* image_rules.h: how an image becomes a sample. A run and its export store the rules. */
#ifndef SC_IMAGE_RULES_H
#define SC_IMAGE_RULES_H

#include "data/resize.h"

#include <jansson.h>

enum { SC_LARGEST_IMAGE_SIZE = 8192 };

/* How an image is brought to resize_height by resize_width. The sample is the middle of the result,
 * which is padded where it is too small. */
#define SC_RESIZE_NAMES "stretch|shortest_edge|cover|fit|none|crop_first"
typedef enum sc_resize_mode {
    SC_STRETCH,
    SC_SHORTEST_EDGE, /* in proportion, until it covers that size; the longer side is rounded down
                       */
    SC_COVER,         /* the same, but rounded to the nearest */
    SC_FIT,           /* in proportion, until it fits within */
    SC_UNSCALED,
    SC_CROP_FIRST /* the sample's share of that size is cut from the shorter side, then stretched */
} sc_resize_mode;

typedef struct sc_image_rules {
    int64_t height, width; /* 0 where the samples are no images */
    int64_t channels;      /* 3, or 1 for grey */
    bool has_channels_last, is_bgr;
    sc_filter filter;
    sc_resize_mode resize;
    int64_t resize_height, resize_width;
    /* timm's crop_pct, which the size above then follows from; a crop that cannot be centred is
     * then placed as by torchvision. With 0, it is placed as by Transformers. */
    double center_crop;
    uint8_t padding[3];
    int32_t deep_white;     /* the level of a 16-bit image that stands for 1 */
    double mean[3], std[3]; /* of each of the sample's channels, with pixels from 0 to 1 */
    /* As runs were first stored: a PNG loses its alpha and all but 8 bits, a large JPEG is decoded
     * smaller sooner, and the run's own data is its JPEG and PNG files alone. */
    bool is_first_version;
} sc_image_rules;

/* The sample still shows the same share of the image. */
void sc_set_image_size(sc_image_rules *rules, int64_t height, int64_t width);
void sc_set_center_crop(sc_image_rules *rules, sc_resize_mode resize, double share);
/* Makes the samples' pixels go from 0 to 255. */
void sc_leave_pixels_raw(sc_image_rules *rules);
scull_operand sc_image_shape(const sc_image_rules *rules);
bool sc_image_rules_are_sane(const sc_image_rules *rules);

typedef struct sc_image_rules_text {
    char chars[512];
} sc_image_rules_text;
/* The options that would give them, and in words what no option does. */
sc_image_rules_text sc_text_of_image_rules(const sc_image_rules *rules);

/* One number for all channels, or a list of one or three. Anything else changes nothing. */
bool sc_channels_from_json(const json_t *json, double values[3]);
json_t *sc_image_rules_to_json(const sc_image_rules *rules); /* NULL when there is no memory */
/* With no mean and deviation there, pixels stay from 0 to 255. */
bool sc_image_rules_from_json(sc_image_rules *rules, json_t *json);

#endif
