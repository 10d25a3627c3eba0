/* transformers.c: the image models of Transformers. Each key of a config.json is followed, known to
 * be harmless, or refused by name. */
#include "base/list.h"
#include "formats/quote.h"
#include "graph/ops/ops.h"
#include "sources/vision/vision.h"

#include <string.h>

enum { MOST_LAYERS = 1024, MOST_HEADS = 4096, LARGEST_DIM = 1 << 20, MOST_BLOCKS = 256 };

/* They are for a backbone's outputs. */
#define BACKBONE_KEYS "out_features|out_indices|stage_names"

static void read_channels(sc_vision_model *model, sc_hf_keys *keys) {
    model->channels = sc_hf_integer(keys, "num_channels", 3, 1, LARGEST_DIM);
    if (model->channels != 1 && model->channels != 3)
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "num_channels",
                     "is %" PRId64 ", but images are read with 1 or 3", model->channels);
}

int sc_read_size_list(sc_hf_keys *keys, const char *key, int least, int most, int64_t largest,
                      int64_t *values) {
    const json_t *list = sc_hf_value(keys, key);
    size_t count = json_array_size(list);
    bool is_valid = count >= (size_t)least && count <= (size_t)most;
    for (size_t i = 0; is_valid && i < count; i++) {
        int64_t value = json_integer_value(json_array_get(list, i));
        if ((is_valid = value >= 1 && value <= largest)) values[i] = value;
    }
    if (list && !is_valid)
        sc_hf_refuse(keys, SCULL_ERR_DATA, key,
                     "must be a list of %s%d whole numbers from 1 to %" PRId64,
                     least < most ? "at most " : "", most, largest);
    return is_valid ? (int)count : 0;
}

void sc_read_transformers_head(sc_vision_model *model, sc_hf_keys *keys) {
    const char *architecture = sc_hf_architecture(keys), *name = model->family->class_name;
    sc_hf_keys all = {keys->host, keys->path, keys->status, .given = keys->given};
    const json_t *labels = sc_hf_value(&all, "id2label");
    model->outputs = labels ? (int64_t)json_object_size(labels)
                            : sc_hf_integer(&all, "num_labels", 2, 0, SC_MOST_CLASSES);
    if (labels && (!json_is_object(labels) || model->outputs > SC_MOST_CLASSES))
        sc_hf_refuse(&all, SCULL_ERR_DATA, "id2label", "must give each output's number a name");
    model->problem = (sc_label_kind)sc_hf_choice(
        &all, "problem_type", model->outputs == 1 ? SC_NUMBER_LABEL : SC_SINGLE_LABEL,
        SC_PROBLEM_TYPES);
    sc_path known = sc_path_format("%sForImageClassification|%sModel|%sBackbone", name, name, name);
    int choice = sc_index_in(known.chars, architecture);
    if (architecture && choice < 0)
        sc_hf_refuse(&all, SCULL_ERR_UNSUPPORTED, "architectures",
                     "has %s, but Scull reads only the folder of a %sForImageClassification or a "
                     "%sModel; export this model to ONNX, and give that file",
                     sc_printable_of(architecture).chars, name, name);
    model->has_head = choice == 0 && model->outputs > 0;
    keys->status = all.status;
}

/* ---- ViT and DINOv2 ---- */

#define TRANSFORMER_KEYS                                                                           \
    "hidden_size=768,num_hidden_layers=12,num_attention_heads=12,head_dim=null,"                   \
    "hidden_act=\"gelu\",hidden_dropout_prob=0,attention_probs_dropout_prob=0,image_size=224,"     \
    "num_channels=3,qkv_bias=true,"

/* One number, or a height and a width. */
static void read_sides(sc_hf_keys *keys, const char *key, int64_t *sides) {
    sides[0] = sides[1] = 1;
    if (json_is_array(sc_hf_value(keys, key)))
        sc_read_size_list(keys, key, 2, 2, SC_LARGEST_IMAGE_SIZE, sides);
    else
        sides[0] = sides[1] = sc_hf_integer(keys, key, 0, 1, SC_LARGEST_IMAGE_SIZE);
}

static void read_transformer(sc_vision_model *model, sc_hf_keys *keys) {
    static scull_value *(*const activations[])(scull_graph *, scull_value *) = {
        scull_gelu, scull_gelu_tanh, scull_gelu_tanh, scull_gelu_tanh,
        scull_relu, scull_silu,      scull_silu};
    sc_vit_config *c = &model->vit;
    read_channels(model, keys);
    read_sides(keys, "image_size", model->image_size);
    read_sides(keys, "patch_size", c->patch);
    for (int i = 0; i < 2; i++) c->grid[i] = model->image_size[i] / c->patch[i];
    if (!c->grid[0] || !c->grid[1])
        sc_hf_refuse(keys, SCULL_ERR_DATA, "patch_size", "is larger than the image_size");
    c->prefix = model->family->prefix;
    c->hidden_size = sc_hf_integer(keys, "hidden_size", 0, 1, LARGEST_DIM);
    c->layer_count = sc_hf_integer(keys, "num_hidden_layers", 0, 1, MOST_LAYERS);
    c->heads = sc_hf_integer(keys, "num_attention_heads", 0, 1, sc_min(c->hidden_size, MOST_HEADS));
    c->head_dim = sc_hf_integer(keys, "head_dim", c->hidden_size / c->heads, 1, LARGEST_DIM);
    c->norm_epsilon = sc_hf_real(keys, "layer_norm_eps", 0, 0, 1);
    c->activation = activations[sc_hf_choice(
        keys, "hidden_act", 0, "gelu|gelu_new|gelu_fast|gelu_pytorch_tanh|relu|silu|swish")];
    c->has_qkv_bias = sc_hf_flag(keys, "qkv_bias", false);
    c->hidden_dropout = sc_hf_real(keys, "hidden_dropout_prob", 0, 0, 1);
    c->attention_dropout = sc_hf_real(keys, "attention_probs_dropout_prob", 0, 0, 1);
}

static scull_status read_vit(sc_vision_model *model, sc_hf_keys *keys) {
    SC_TRY(sc_hf_follow_keys(keys,
                             TRANSFORMER_KEYS "intermediate_size=3072,layer_norm_eps=1e-12,"
                                              "patch_size=16,pooler_output_size=null,"
                                              "pooler_act=\"tanh\"",
                             "encoder_stride"));
    sc_vit_config *c = &model->vit;
    read_transformer(model, keys);
    c->modules = (sc_vit_modules){.attention_norm = "layernorm_before",
                                  .mlp_norm = "layernorm_after",
                                  .up = "intermediate.dense",
                                  .down = "output.dense"};
    c->intermediate_size = sc_hf_integer(keys, "intermediate_size", 0, 1, LARGEST_DIM);
    c->drops_branches = true;
    model->pooler_size = sc_hf_integer(keys, "pooler_output_size", c->hidden_size, 1, LARGEST_DIM);
    sc_hf_choice(keys, "pooler_act", 0, "tanh");
    return keys->status;
}

static scull_status read_dinov2(sc_vision_model *model, sc_hf_keys *keys) {
    SC_TRY(sc_hf_follow_keys(keys,
                             TRANSFORMER_KEYS "mlp_ratio=4,layer_norm_eps=1e-6,patch_size=14,"
                                              "drop_path_rate=0,use_swiglu_ffn=false,"
                                              "use_mask_token=true",
                             BACKBONE_KEYS
                             "|layerscale_value|apply_layernorm|reshape_hidden_states"));
    sc_vit_config *c = &model->vit;
    read_transformer(model, keys);
    if (c->grid[0] != c->grid[1])
        sc_hf_refuse(keys, SCULL_ERR_DATA, "image_size", "must give a square of patches");
    model->image_size[0] = model->image_size[1] = 0;
    model->has_mask_token = sc_hf_flag(keys, "use_mask_token", false);
    c->modules =
        (sc_vit_modules){"norm1",         "layer_scale1.lambda1", "norm2", "layer_scale2.lambda1",
                         .up = "mlp.fc1", .down = "mlp.fc2"};
    c->intermediate_size =
        (int64_t)((double)c->hidden_size * sc_hf_real(keys, "mlp_ratio", 0, 1, 64));
    c->drop_path = sc_hf_real(keys, "drop_path_rate", 0, 0, 1);
    if (sc_hf_flag(keys, "use_swiglu_ffn", false)) {
        c->modules.up = NULL, c->modules.gate_up = "mlp.weights_in";
        c->modules.down = "mlp.weights_out";
        c->intermediate_size = sc_ceil_div(c->intermediate_size * 2 / 3, 8) * 8;
        c->activation = scull_silu;
    }
    return keys->status;
}

static scull_value *class_token(scull_graph *g, scull_value *hidden) {
    return sc_drop_axes(g, scull_slice(g, hidden, 1, 0, 1, 1), 1u << 1);
}

static scull_value *vit_features(const sc_vision_model *model, scull_graph *g, scull_value *images,
                                 bool is_for_head) {
    scull_value *x = class_token(g, sc_vit_forward(g, &model->vit, images));
    if (is_for_head || !model->pooler_size) return x;
    return scull_tanh(g, scull_linear(g, "vit.pooler.dense", x, model->pooler_size, true));
}

static scull_value *dinov2_features(const sc_vision_model *model, scull_graph *g,
                                    scull_value *images, bool is_for_head) {
    static const char mask[] = "dinov2.embeddings.mask_token";
    if (model->has_mask_token) { /* only pre-training reads it, but an export must have it */
        if (!scull_lookup(g, mask))
            scull_parameter(g, mask,
                            scull_full(g, SCULL_F32, 2, (int64_t[]){1, model->vit.hidden_size}, 0));
        scull_set_parameters(g, mask, SCULL_PARAMETER_TRAINED, 0);
    }
    scull_value *hidden = sc_vit_forward(g, &model->vit, images), *parts[2];
    parts[0] = class_token(g, hidden);
    if (!is_for_head) return parts[0];
    parts[1] = scull_mean(g, scull_slice(g, hidden, 1, 1, INT64_MAX, 1), 1, (int32_t[]){1}, false);
    return scull_concat(g, 2, parts, 1);
}

/* ---- ResNet ---- */

static scull_status read_resnet(sc_vision_model *model, sc_hf_keys *keys) {
    SC_TRY(sc_hf_follow_keys(keys,
                             "num_channels=3,embedding_size=64,hidden_sizes=null,depths=null,"
                             "layer_type=\"bottleneck\",hidden_act=\"relu\","
                             "downsample_in_first_stage=false,downsample_in_bottleneck=false",
                             BACKBONE_KEYS));
    enum { MOST = SC_MOST_RESNET_STAGES, USUAL_STAGES = 4, REDUCTION = 4 };
    int64_t widths[MOST] = {256, 512, 1024, 2048}, depths[MOST] = {3, 4, 6, 3};
    int width_count = sc_read_size_list(keys, "hidden_sizes", 1, MOST, LARGEST_DIM, widths);
    int depth_count = sc_read_size_list(keys, "depths", 1, MOST, MOST_BLOCKS, depths);
    bool has_bottlenecks = sc_hf_choice(keys, "layer_type", 1, "basic|bottleneck");
    bool strides_first_stage = sc_hf_flag(keys, "downsample_in_first_stage", false);
    sc_resnet_config *c = &model->resnet;
    read_channels(model, keys);
    sc_hf_choice(keys, "hidden_act", 0, "relu");
    c->names = SC_TRANSFORMERS_NAMES;
    c->stem_channels = sc_hf_integer(keys, "embedding_size", 0, 1, LARGEST_DIM);
    c->strides_first = sc_hf_flag(keys, "downsample_in_bottleneck", false);
    c->stage_count = width_count ? width_count : USUAL_STAGES;
    if (c->stage_count != (depth_count ? depth_count : USUAL_STAGES))
        sc_hf_refuse(keys, SCULL_ERR_DATA, "depths",
                     "must have one value for each of hidden_sizes");
    for (int i = 0; i < c->stage_count; i++) {
        c->stages[i] = (sc_resnet_stage){depths[i], i || strides_first_stage ? 2 : 1, widths[i],
                                         has_bottlenecks ? widths[i] / REDUCTION : 0};
        if (has_bottlenecks && widths[i] < REDUCTION)
            sc_hf_refuse(keys, SCULL_ERR_DATA, "hidden_sizes",
                         "must be 4 or more for a bottleneck");
    }
    return keys->status;
}

scull_value *sc_vision_resnet_features(const sc_vision_model *model, scull_graph *g,
                                       scull_value *images, bool is_for_head) {
    (void)is_for_head;
    return sc_resnet_features(g, &model->resnet, images);
}

/* ---- The families ---- */

#define ATTENTION_NAMES                                                                            \
    "attention.query=q_proj,attention.key=k_proj,attention.value=v_proj,"                          \
    "attention.output.dense=attention.o_proj,"

static const sc_vision_family families[] = {
    {"vit", "ViT", "vit.", "classifier", "0.00005",
     ATTENTION_NAMES "encoder.layer.=layers.,intermediate.dense=mlp.fc1,output.dense=mlp.fc2",
     read_vit, vit_features},
    {"dinov2", "Dinov2", "dinov2.", "classifier", "0.00002",
     ATTENTION_NAMES "mlp.weights_out=mlp.down_proj", read_dinov2, dinov2_features},
    {"resnet", "ResNet", "resnet.", "classifier.1", NULL, NULL, read_resnet,
     sc_vision_resnet_features}};

const sc_vision_family *sc_transformers_vision_family(int index) {
    return index < SC_COUNT(families) ? &families[index] : NULL;
}
