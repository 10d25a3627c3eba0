/* images.h: what a model wants of its images: from the options, else from the model, else from a
 * configuration file beside it, else as is usual for ImageNet. */
#ifndef SC_SOURCES_IMAGES_H
#define SC_SOURCES_IMAGES_H

#include "sources/source.h"

enum { SC_IMAGENET_SIZE = 224 };

/* Refuses options that would change the rules of a schema that has some. */
scull_status sc_match_image_options(const sc_model_source *source);

/* ---- For the sources, in the order of their use ---- */

sc_image_rules sc_usual_image_rules(int64_t size);
/* weights: the file that the configuration lies beside, or NULL. */
scull_status sc_follow_image_config(const sc_model_source *source, const char *weights,
                                    sc_image_rules *rules);
scull_status sc_apply_image_options(const sc_model_source *source, sc_image_rules *rules);
/* Gives the schema the rules, and its one input. deep_bits: as in the summary, or 0. */
void sc_adopt_image_rules(const sc_model_source *source, const sc_data_request *request,
                          sc_image_rules rules, int deep_bits, const char *input,
                          sc_schema *schema);
/* Gives the schema the classes that the config.json beside `weights` names, if it has none. */
scull_status sc_name_image_classes(sc_model_source *source, const char *weights, int64_t outputs,
                                   bool folders_are_numbers, sc_schema *schema);

static inline bool sc_is_image_size(double side) {
    return side >= 1 && side <= SC_LARGEST_IMAGE_SIZE && side == (double)(int)side;
}

#endif
