/* vision.h: published image models, in the folders that Transformers and timm save them in.
 *
 *   transformers.c, timm.c  each family's config, and its graph up to the head
 *   source.c                the images, the classes, the head and the weights
 *   defaults.c              how to train it
 *   save.c                  the folder of a fine-tuned model */
#ifndef SC_VISION_H
#define SC_VISION_H

#include "arch/resnet.h"
#include "arch/vit.h"
#include "sources/hf/kinds.h"

#define SC_PREPROCESSOR_CONFIG "preprocessor_config.json"
#define SC_PROCESSOR_CONFIG "processor_config.json"

typedef struct sc_vision_model sc_vision_model;

typedef struct sc_vision_family {
    const char *model_type;    /* NULL for timm's */
    const char *class_name;    /* in Transformers, before "Model" or "ForImageClassification" */
    const char *prefix;        /* as in sc_hf_pairing */
    const char *head;          /* its module */
    const char *learning_rate; /* for all its weights; NULL where it follows from their size */
    /* "old=new,...": where Transformers 5 calls a module otherwise than the files do. Each part of
     * a name is replaced once, in this order. */
    const char *renamed;
    scull_status (*read_config)(sc_vision_model *model, sc_hf_keys *keys);
    /* [batch, width]: what a head reads, or what its library gives as the image's embedding. */
    scull_value *(*features)(const sc_vision_model *model, scull_graph *g, scull_value *images,
                             bool is_for_head);
} sc_vision_family;

/* What the outputs of the model's own head are. */

struct sc_vision_model {
    const sc_vision_family *family;
    sc_vit_config vit; /* it has one of these two */
    sc_resnet_config resnet;
    int64_t channels;
    int64_t image_size[2]; /* the only one that its library takes; else zeros */
    int64_t pooler_size;   /* of ViTModel's last layer, if the files have that */
    bool has_mask_token;
    int64_t outputs; /* of its own head */
    bool has_head;
    sc_label_kind problem;
    /* The file's positions, where the model's are made from them for another image size. */
    const sc_array *stored_positions;
};

static inline sc_vision_model *sc_vision_of(const sc_model_source *source) {
    return ((const sc_hf_model *)source->state)->details;
}

extern const sc_hf_kind sc_hf_vision_kind;
extern const sc_vision_family sc_timm_resnet_family;
/* From 0; NULL past the last. */
const sc_vision_family *sc_transformers_vision_family(int index);
/* A list of from `least` to `most` whole numbers, each at most `largest`. Gives how many, or 0 if
 * the key is missing or refused. */
int sc_read_size_list(sc_hf_keys *keys, const char *key, int least, int most, int64_t largest,
                      int64_t *values);
/* What all of Transformers' families have in their configs. */
void sc_read_transformers_head(sc_vision_model *model, sc_hf_keys *keys);
scull_value *sc_vision_resnet_features(const sc_vision_model *model, scull_graph *g,
                                       scull_value *images, bool is_for_head);

/* Sets those of the signature, once the weights are paired. */
scull_status sc_choose_vision_defaults(sc_model_source *source);
scull_status sc_save_vision_folder(sc_model_source *source, scull_model *model, sc_hf_extras extras,
                                   const char *folder);

#endif
