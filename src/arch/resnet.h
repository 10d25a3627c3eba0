/* resnet.h: ResNet (He et al., 2015), with ResNeXt's groups and the stem and shortcuts of ResNet-D.
 *
 * It takes each weight from the graph by name, and draws one that is not there yet. */
#ifndef SC_ARCH_RESNET_H
#define SC_ARCH_RESNET_H

#include "scull/scull.h"

enum { SC_MOST_RESNET_STAGES = 8 };

typedef enum sc_resnet_names { SC_TORCHVISION_NAMES, SC_TRANSFORMERS_NAMES } sc_resnet_names;

typedef enum sc_resnet_stem {
    SC_PLAIN_STEM, /* 7x7 with stride 2, then pooling */
    SC_DEEP_STEM,  /* three 3x3 in the place of the 7x7; only with torchvision's names */
    SC_SMALL_STEM  /* one 3x3 and no pooling, for small images */
} sc_resnet_stem;

typedef struct sc_resnet_stage {
    int64_t blocks, stride;
    int64_t channels;   /* that each block gives */
    int64_t bottleneck; /* the channels within a block of three convolutions; 0 for one of two */
} sc_resnet_stage;

typedef struct sc_resnet_config {
    sc_resnet_names names;
    sc_resnet_stem stem;
    int64_t stem_channels, deep_stem_channels[2]; /* the second: before the first */
    int stage_count;
    sc_resnet_stage stages[SC_MOST_RESNET_STAGES];
    int64_t groups;      /* of a bottleneck's 3x3; 0 for one */
    bool strides_first;  /* a bottleneck's first 1x1 has the stride, and not its 3x3 */
    bool pools_shortcut; /* a shortcut averages, where it would skip pixels */
    double drop_path;    /* of the last block; it rises from 0 at the first */
    double dropout;      /* of the result */
} sc_resnet_config;

/* From images [batch, channels, height, width] to the mean of each of the last channels. */
scull_value *sc_resnet_features(scull_graph *g, const sc_resnet_config *config,
                                scull_value *images);

#endif
