/* image_rules.h: how an image becomes an item. A run and its export store the rules. */
#ifndef SC_IMAGE_RULES_H
#define SC_IMAGE_RULES_H

#include "data/resize.h"

#include <jansson.h>

enum { SC_LARGEST_IMAGE_SIZE = 8192 };

typedef struct sc_image_rules {
    int64_t height, width; /* 0 where the items are no images */
    int64_t channels;      /* 3, or 1 for grey */
    bool has_channels_last;
    sc_filter filter;
    /* 0: the whole image is stretched. Else it keeps its proportions, and is scaled until the item
     * is this share of its shorter side; the item is its middle. */
    double center_crop;
    double mean[3], std[3]; /* of each channel, with pixels from 0 to 1 */
} sc_image_rules;

/* Makes the items' pixels go from 0 to 255. */
void sc_leave_pixels_raw(sc_image_rules *rules);
scull_operand sc_image_item(const sc_image_rules *rules);
bool sc_image_rules_are_sane(const sc_image_rules *rules);

typedef struct sc_image_rules_text {
    char chars[400];
} sc_image_rules_text;
/* The options that would give them. */
sc_image_rules_text sc_text_of_image_rules(const sc_image_rules *rules);

/* One number for all channels, or a list of one or three. Anything else changes nothing. */
bool sc_channels_from_json(const json_t *json, double values[3]);
json_t *sc_image_rules_to_json(const sc_image_rules *rules); /* NULL when there is no memory */
/* With no mean and deviation there, pixels stay from 0 to 255. */
bool sc_image_rules_from_json(sc_image_rules *rules, json_t *json);

#endif
