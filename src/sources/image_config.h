/* image_config.h: how a model's publisher prepares its images, from the files beside it. Each key
 * is followed, is known to leave the pixels alone, or is refused by name. */
#ifndef SC_IMAGE_CONFIG_H
#define SC_IMAGE_CONFIG_H

#include "data/image_rules.h"

/* weights: the model's file, or NULL. The rules keep what no file speaks of.
 * SCULL_ERR_UNSUPPORTED, with a message that gives no remedy, for what cannot be followed. */
scull_status sc_read_image_config(const scull_host *host, const char *weights,
                                  sc_image_rules *rules);

/* ---- For the readers ---- */

/* It keeps its first error, so that reading a key needs no check. */
typedef struct sc_image_config {
    const scull_host *host;
    const char *path;
    json_t *json;
    scull_status status;
} sc_image_config;

void sc_refuse_key(sc_image_config *c, const char *key, const char *reason);
/* Refuses each key that is in neither list, unless it is null or false. */
void sc_refuse_other_keys(sc_image_config *c, const char *known, const char *also_known);
/* To all of these, null is the same as no value. */
const json_t *sc_config_value(const sc_image_config *c, const char *key);
bool sc_config_flag(sc_image_config *c, const char *key, bool otherwise);
double sc_config_share(sc_image_config *c, const char *key, double otherwise);
void sc_config_channels(sc_image_config *c, const char *key, double values[3]);
/* `side` is the value of that key, or a part of it. */
int64_t sc_config_side(sc_image_config *c, const char *key, const json_t *side);

/* image_processors.c. model_type: of config.json, or NULL. */
void sc_follow_image_processor(sc_image_config *c, const char *model_type, sc_image_rules *rules);

#endif
