/* timm.c: timm's ResNets. Their config.json has only a name, which stands for the arguments of
 * timm's ResNet class, and in `model_args` those that differ. */
#include "formats/quote.h"
#include "sources/vision/vision.h"

#include <string.h>

enum { STAGES = 4, EXPANSION = 4, USUAL_WIDTH = 64, LARGEST_WIDTH = 1 << 16, MOST_BLOCKS = 256 };

enum { PLAIN, DEEP, TIERED };

typedef struct depth {
    const char *number;
    bool has_bottlenecks;
    int64_t blocks[STAGES];
} depth;

static const depth depths[] = {
    {"10", false, {1, 1, 1, 1}},  {"14", true, {1, 1, 1, 1}},   {"18", false, {2, 2, 2, 2}},
    {"26", true, {2, 2, 2, 2}},   {"34", false, {3, 4, 6, 3}},  {"50", true, {3, 4, 6, 3}},
    {"101", true, {3, 4, 23, 3}}, {"152", true, {3, 8, 36, 3}}, {"200", true, {3, 24, 36, 3}}};

typedef struct variant {
    const char *before, *after; /* the depth, in the name */
    int64_t stem_width, cardinality, base_width;
    int stem_type;
    bool avg_down;
} variant;

static const variant variants[] = {{"resnet", "", 64, 1, 64, PLAIN, false},
                                   {"resnet", "c", 32, 1, 64, DEEP, false},
                                   {"resnet", "d", 32, 1, 64, DEEP, true},
                                   {"resnet", "s", 64, 1, 64, DEEP, false},
                                   {"resnet", "t", 32, 1, 64, TIERED, true},
                                   {"wide_resnet", "_2", 64, 1, 128, PLAIN, false},
                                   {"resnext", "_32x4d", 64, 32, 4, PLAIN, false},
                                   {"resnext", "d_32x4d", 32, 32, 4, DEEP, true},
                                   {"resnext", "_32x8d", 64, 32, 8, PLAIN, false},
                                   {"resnext", "_32x16d", 64, 32, 16, PLAIN, false},
                                   {"resnext", "_32x32d", 64, 32, 32, PLAIN, false},
                                   {"resnext", "_64x4d", 64, 64, 4, PLAIN, false}};

static void find_architecture(sc_hf_keys *keys, depth *d, variant *v) {
    const char *name = json_string_value(sc_hf_value(keys, "architecture"));
    for (int i = 0; i < SC_COUNT(depths) * SC_COUNT(variants); i++) {
        *d = depths[i / SC_COUNT(variants)], *v = variants[i % SC_COUNT(variants)];
        if (name && !strcmp(name, sc_path_format("%s%s%s", v->before, d->number, v->after).chars))
            return;
    }
    sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "architecture",
                 "is '%s', but of timm's models Scull reads only the ResNets, such as resnet18, "
                 "resnet50d, wide_resnet50_2 and resnext50_32x4d; export this model to ONNX, and "
                 "give that file",
                 sc_printable_of(name ? name : "").chars);
}

static void read_stem(sc_resnet_config *c, sc_hf_keys *args, variant v) {
    const json_t *given = sc_hf_value(args, "stem_type");
    bool is_plain = json_is_string(given) && !json_string_length(given);
    int type = is_plain ? PLAIN
               : given  ? DEEP + sc_hf_choice(args, "stem_type", 0, "deep|deep_tiered")
                        : v.stem_type;
    int64_t width = sc_hf_integer(args, "stem_width", v.stem_width, 4, LARGEST_WIDTH);
    c->stem = type == PLAIN ? SC_PLAIN_STEM : SC_DEEP_STEM;
    c->stem_channels = type == PLAIN ? USUAL_WIDTH : 2 * width;
    c->deep_stem_channels[0] = type == TIERED ? 3 * (width / 4) : width;
    c->deep_stem_channels[1] = width;
}

static void read_stages(sc_resnet_config *c, sc_hf_keys *args, depth d, variant v) {
    int64_t widths[STAGES] = {64, 128, 256, 512};
    int64_t base_width = sc_hf_integer(args, "base_width", v.base_width, 1, LARGEST_WIDTH);
    sc_read_size_list(args, "layers", STAGES, STAGES, MOST_BLOCKS, d.blocks);
    sc_read_size_list(args, "channels", STAGES, STAGES, LARGEST_WIDTH, widths);
    c->groups = sc_hf_integer(args, "cardinality", v.cardinality, 1, 1 << 10);
    c->pools_shortcut = sc_hf_flag(args, "avg_down", v.avg_down);
    c->stage_count = STAGES;
    for (int i = 0; i < STAGES; i++) {
        c->stages[i] = (sc_resnet_stage){d.blocks[i], i ? 2 : 1, .channels = widths[i]};
        if (!d.has_bottlenecks) continue;
        c->stages[i].channels *= EXPANSION;
        c->stages[i].bottleneck = widths[i] * base_width / USUAL_WIDTH * c->groups;
        if (!c->stages[i].bottleneck)
            sc_hf_refuse(args, SCULL_ERR_DATA, "base_width", "leaves a block with no channels");
    }
}

/* The first version of the file had the keys of `pretrained_cfg` at its top. */
static scull_status read_config(sc_vision_model *model, sc_hf_keys *keys) {
    sc_hf_keys args = {keys->host, keys->path, .given = sc_hf_value(keys, "model_args")};
    json_t *inner = sc_hf_value(keys, "pretrained_cfg");
    sc_hf_keys pretrained = {keys->host, keys->path, .given = inner ? inner : keys->given};
    depth d;
    variant v;
    find_architecture(keys, &d, &v);
    if (args.given && !json_is_object(args.given))
        sc_hf_refuse(keys, SCULL_ERR_DATA, "model_args", "must be an object");
    sc_hf_choice(keys, "global_pool", 0, "avg");
    SC_TRY(keys->status);
    int64_t outputs = sc_hf_integer(&pretrained, "num_classes", 1000, 0, SC_MOST_CLASSES);
    SC_TRY(pretrained.status);
    outputs = sc_hf_integer(keys, "num_classes", outputs, 0, SC_MOST_CLASSES);
    SC_TRY(keys->status);

    sc_hf_refuse_other_keys(
        &args,
        "num_classes|in_chans|global_pool|layers|channels|stem_type|stem_width|"
        "avg_down|cardinality|base_width|drop_rate|drop_path_rate|zero_init_last",
        "drop_block_rate|replace_stem_pool|block_args");
    sc_hf_choice(&args, "global_pool", 0, "avg");
    read_stem(&model->resnet, &args, v);
    read_stages(&model->resnet, &args, d, v);
    model->resnet.dropout = sc_hf_real(&args, "drop_rate", 0, 0, 1);
    model->resnet.drop_path = sc_hf_real(&args, "drop_path_rate", 0, 0, 1);
    model->outputs = sc_hf_integer(&args, "num_classes", outputs, 0, SC_MOST_CLASSES);
    model->has_head = model->outputs > 0;
    model->problem = model->outputs == 1 ? SC_NUMBER_LABEL : SC_SINGLE_LABEL;
    bool is_grey =
        json_integer_value(json_array_get(sc_hf_value(&pretrained, "input_size"), 0)) == 1;
    model->channels = sc_hf_integer(&args, "in_chans", is_grey ? 1 : 3, 1, 3);
    if (model->channels == 2)
        sc_hf_refuse(&args, SCULL_ERR_UNSUPPORTED, "in_chans",
                     "is 2, but images are read with 1 or 3");
    return args.status;
}

const sc_vision_family sc_timm_resnet_family = {
    .head = "fc", .read_config = read_config, .features = sc_vision_resnet_features};
