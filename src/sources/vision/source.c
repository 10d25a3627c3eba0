/* source.c: a published image model as a source. It keeps its own head where that suits the data,
 * and otherwise gets a new one. */
#include "base/float_mode.h"
#include "base/list.h"
#include "data/images.h"
#include "graph/ops/ops.h"
#include "sources/images.h"
#include "sources/published.h"
#include "sources/vision/vision.h"

#include <string.h>

#define PIXELS "pixel_values"

/* ---- The config ---- */

static const char *model_type_at(int index) {
    const sc_vision_family *family = sc_transformers_vision_family(index);
    return family ? family->model_type : NULL;
}

static bool is_timms(const json_t *config) { return json_object_get(config, "architecture"); }

static scull_status read_config(sc_hf_model *hf, sc_hf_keys *keys) {
    const char *type = json_string_value(sc_hf_value(keys, "model_type"));
    sc_vision_model *model = hf->details = sc_region_alloc(&hf->tensors.region, 1, sizeof *model);
    if (!model) return SCULL_ERR_MEMORY;
    model->family = &sc_timm_resnet_family;
    for (int i = 0; type && model_type_at(i); i++)
        if (!strcmp(model_type_at(i), type)) model->family = sc_transformers_vision_family(i);
    hf->model_type = model->family->model_type;
    if (hf->model_type) sc_read_transformers_head(model, keys);
    SC_TRY(keys->status);
    return model->family->read_config(model, keys);
}

/* ---- The weights ---- */

/* With no outputs, the embedding. */
static scull_value *build(const sc_vision_model *model, scull_graph *g, scull_value *images,
                          int64_t outputs) {
    scull_value *x = model->family->features(model, g, images, outputs > 0);
    return outputs ? scull_linear(g, model->family->head, x, outputs, true) : x;
}

/* For an image of one patch. *width: of its result. */
static scull_graph *outline(const sc_model_source *s, int64_t outputs, int64_t *width) {
    const sc_vision_model *model = sc_vision_of(s);
    int64_t shape[] = {1, model->channels, sc_max(model->vit.patch[0], 1),
                       sc_max(model->vit.patch[1], 1)};
    scull_graph *g = scull_graph_new(s->context);
    scull_value *y = build(model, g, scull_input(g, PIXELS, SCULL_F32, 4, shape), outputs);
    *width = scull_extent_of(g, y, 1);
    return g;
}

static int64_t own_outputs(const sc_vision_model *model) {
    return model->has_head ? model->outputs : 0;
}

/* new_outputs: of a new head, or 0. */
static scull_status pair_weights(sc_model_source *s, int64_t new_outputs) {
    const sc_vision_model *model = sc_vision_of(s);
    sc_path head = sc_path_format("%s.*", model->family->head);
    sc_hf_pairing rules = {model->family->prefix, .fresh = new_outputs ? head.chars : NULL};
    if (new_outputs || model->has_head) rules.unused = "*pooler.dense.*";
    int64_t width;
    return sc_hf_pair_weights(
        s->state, outline(s, new_outputs ? new_outputs : own_outputs(model), &width), &rules);
}

static bool has_tensor(const sc_model_source *s, const char *name) {
    return sc_hf_tensor_for(s->state, sc_vision_of(s)->family->prefix, name);
}

static scull_status open_model(sc_model_source *s, sc_draft *draft) {
    sc_vision_model *model = sc_vision_of(s);
    const sc_vision_family *family = model->family;
    const char **head = s->signature.head_weights;
    (void)draft;
    if (s->config->language.tokenizer)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--tokenizer applies only to a model of text; leave it out");
    head[0] = sc_region_format(&s->region, "%s.weight", family->head);
    head[1] = sc_region_format(&s->region, "%s.bias", family->head);
    if (!head[0] || !head[1]) return SCULL_ERR_MEMORY;
    model->has_head |= model->outputs && has_tensor(s, head[0]);
    if (!has_tensor(s, "vit.pooler.dense.weight")) model->pooler_size = 0;
    if (!s->is_previewed) SC_TRY(pair_weights(s, 0));
    return sc_choose_vision_defaults(s);
}

/* ---- The data ---- */

static scull_status take_images(sc_model_source *s, const sc_data_request *request, int deep_bits,
                                sc_schema *schema) {
    const sc_vision_model *model = sc_vision_of(s);
    sc_image_rules rules = sc_usual_image_rules(SC_IMAGENET_SIZE);
    if (model->image_size[0]) sc_set_image_size(&rules, model->image_size[0], model->image_size[1]);
    SC_TRY(sc_follow_image_config(s, s->signature.published, &rules));
    rules.channels = model->channels;
    SC_TRY(sc_apply_image_options(s, &rules));
    sc_adopt_image_rules(s, request, rules, deep_bits, PIXELS, schema);
    return SCULL_OK;
}

/* What the model gives as it stands. With no data, `summary` is NULL. */
static scull_status take_own_target(sc_model_source *s, const sc_summary *summary,
                                    sc_schema *schema) {
    const sc_vision_model *model = sc_vision_of(s);
    if (!model->has_head) {
        int64_t width;
        scull_graph *g = outline(s, 0, &width);
        scull_status status = g ? scull_graph_status(g) : SCULL_ERR_MEMORY;
        scull_graph_free(g);
        if (!status) sc_schema_set_target(schema, SC_LOSS_OUTPUT, 1, &width);
        return status;
    }
    if (model->problem != SC_SINGLE_LABEL || model->outputs == 1) {
        sc_schema_set_target(schema, model->problem == SC_MULTI_LABEL ? SC_LOSS_BCE : SC_LOSS_MSE,
                             1, &model->outputs);
        return SCULL_OK;
    }
    bool has_labels = summary && summary->target, are_words = summary && summary->labels_are_words;
    SC_TRY(sc_name_image_classes(s, s->signature.published, model->outputs,
                                 has_labels && !are_words, schema));
    if (are_words) sc_forget_placeholders(&schema->classes);
    if (!schema->classes.count && !are_words)
        SC_TRY(sc_schema_number_classes(schema, model->outputs));
    if (schema->classes.count) sc_schema_set_target(schema, SC_LOSS_CROSS_ENTROPY, 0, NULL);
    return SCULL_OK;
}

/* It suits data that has just its classes, or as many where it names none. The schema then has
 * those that it names. */
static scull_status keeps_head(sc_model_source *s, const sc_names *classes, sc_schema *schema,
                               bool *keeps) {
    const sc_vision_model *model = sc_vision_of(s);
    sc_names *own = &schema->classes;
    *keeps =
        model->has_head && model->problem == SC_SINGLE_LABEL && model->outputs == classes->count;
    if (!*keeps) return SCULL_OK;
    SC_TRY(sc_name_image_classes(s, s->signature.published, model->outputs, false, schema));
    sc_forget_placeholders(own);
    for (int64_t i = 0, index; i < classes->count && own->count; i++) {
        SC_TRY(sc_names_find(own, classes->items[i].text, &index));
        *keeps &= index >= 0;
    }
    if (!*keeps) sc_names_free(own);
    if (own->count) sc_schema_set_target(schema, SC_LOSS_CROSS_ENTROPY, 0, NULL);
    return SCULL_OK;
}

static scull_status choose_head(sc_model_source *s, const sc_summary *summary, sc_schema *schema) {
    const sc_vision_model *model = sc_vision_of(s);
    if (sc_wants_new_head(s)) return SCULL_OK;
    sc_names classes = {.region.host = s->host};
    bool keeps = false;
    scull_status status = sc_list_image_classes(summary, &classes);
    if (!status) status = keeps_head(s, &classes, schema, &keeps);
    schema->has_new_head = !keeps;
    sc_path other = sc_path_format("those are not the model's %" PRId64, model->outputs);
    if (!status && !keeps && classes.count > 1)
        sc_notice(s->host, "head     new, for the data's %" PRId64 " classes, since %s",
                  classes.count, model->has_head ? other.chars : "the model has none");
    sc_names_free(&classes);
    return status;
}

static scull_status fit_data(sc_model_source *s, const sc_summary *summary,
                             sc_data_request *request, sc_draft *draft, sc_schema *schema) {
    const sc_vision_model *model = sc_vision_of(s);
    (void)draft;
    if (summary->kind != SC_IMAGE_DATA)
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "%s: it holds no images, but %s is an image model; give a folder with a "
                       "subfolder of images for each class",
                       request->path, s->signature.name);
    SC_TRY(take_images(s, request, summary->deep_bits, schema));
    if (!request->test_split) return choose_head(s, summary, schema);
    if (request->with_target && !(model->has_head && model->problem == SC_SINGLE_LABEL))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s has no head that gives one class for each image; train it first",
                       s->signature.name);
    return take_own_target(s, summary, schema);
}

static scull_status request_data(sc_model_source *s, sc_data_request *request, sc_schema *schema) {
    (void)schema;
    if (request->loss <= SC_LOSS_CROSS_ENTROPY) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--loss is %s, but %s learns one class for each image, by cross-entropy; leave "
                   "it out",
                   sc_loss_name(request->loss), s->signature.name);
}

static scull_status declare_schema(sc_model_source *s, sc_schema *schema) {
    if (s->config->model.has_new_head)
        return sc_fail(s->host, SCULL_ERR_USAGE, "--new-head needs --data, for its classes");
    SC_TRY(take_images(s, &(sc_data_request){.test_split = true}, 0, schema));
    return take_own_target(s, NULL, schema);
}

/* ---- The graph ---- */

/* Transformers' ViT takes only its config's size. So for another, as in timm, the model's positions
 * start as the file's resized, and its export has the new size. */
static scull_status fit_image_size(sc_model_source *s) {
    sc_hf_model *hf = s->state;
    sc_vision_model *model = hf->details;
    const sc_image_rules *rules = &s->schema->image;
    const int64_t *patch = model->vit.patch, *grid = model->vit.grid;
    if (rules->height < sc_max(patch[0], 1) || rules->width < patch[1])
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the images are smaller than the model's patches, %" PRId64 "x%" PRId64
                       "; give a larger --image-size",
                       patch[0], patch[1]);
    if (!model->image_size[0] ||
        (rules->height / patch[0] == grid[0] && rules->width / patch[1] == grid[1]))
        return SCULL_OK;
    sc_hf_weight *w = hf->weights;
    while (!strstr(w->name, SC_VIT_POSITIONS)) w++;
    model->stored_positions = w->tensor;
    memmove(w, w + 1, (size_t)(hf->weights + --hf->weight_count - w) * sizeof *w);
    return SCULL_OK;
}

static scull_status fit_head(sc_model_source *s, const sc_model_head *head, sc_draft *draft,
                             sc_schema *schema) {
    const sc_vision_model *model = sc_vision_of(s);
    int64_t outputs = sc_elements(&head->shape);
    (void)draft;
    if (!schema->image.height || schema->image.channels != model->channels)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s reads other data than the run that this starts from", s->signature.name);
    schema->has_new_head |= sc_wants_new_head(s);
    if (schema->has_new_head)
        SC_TRY(pair_weights(s, outputs));
    else if (head->loss != SC_LOSS_OUTPUT && outputs != own_outputs(model))
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "the data has %" PRId64 " classes, but %s has %" PRId64
                       ", which it does not name; number the subfolders from 0, or train it first",
                       outputs, s->signature.name, own_outputs(model));
    SC_TRY(fit_image_size(s));
    sc_names_free(&s->weights);
    return sc_hf_list_weights(s);
}

/* *alias is NULL for a weight that has one name. */
static scull_status find_alias(sc_model_source *s, const char *weight, const char **alias) {
    const char *list = sc_vision_of(s)->family->renamed, *new_part;
    sc_path name = sc_path_format("%s", weight);
    for (sc_entry old; sc_next_pair(&list, &old, &new_part);) {
        const char *at = strstr(name.chars, old.chars);
        if (at)
            name = sc_path_format("%.*s%s%s", (int)(at - name.chars), name.chars, new_part,
                                  at + strlen(old.chars));
    }
    *alias = NULL;
    if (!strcmp(name.chars, weight)) return SCULL_OK;
    return (*alias = sc_region_format(&s->region, "%s", name.chars)) ? SCULL_OK : SCULL_ERR_MEMORY;
}

static const char *alias_of(sc_model_source *s, const char *weight) {
    const char *alias;
    return find_alias(s, weight, &alias) ? NULL : alias;
}

/* Adapters are named as PEFT will find their modules. */
static scull_status prepare_adapters(sc_model_source *s, scull_graph *g) {
    const sc_vision_model *model = sc_vision_of(s);
    const char *gate_up = model->vit.modules.gate_up;
    for (sc_declaration *d = g->declarations.items;
         d < g->declarations.items + g->declarations.count; d++) {
        if (d->kind != SC_PARAMETER) continue;
        const char *name = d->variable->name;
        SC_TRY(find_alias(s, name, &d->alias));
        /* Transformers 5 makes two modules of this one, which could not share an adapter. */
        if (gate_up && strstr(name, gate_up)) d->matrix_uses |= SC_OTHER_USE;
        if (model->resnet.stage_count && d->variable->type.rank == 4) d->matrix_uses |= SC_KERNEL;
    }
    return SCULL_OK;
}

/* Nothing reads a batch norm's count, but Transformers warns of an export that lacks it. */
static void declare_batch_counts(const sc_hf_model *hf, scull_graph *g) {
    for (const sc_hf_weight *w = hf->weights; w < hf->weights + hf->weight_count; w++) {
        const char *member = strstr(w->name, "running_mean");
        if (!member) continue;
        sc_path name = sc_path_format("%.*snum_batches_tracked", (int)(member - w->name), w->name);
        scull_statistic(g, name.chars, scull_scalar(g, SCULL_F32, 0));
    }
}

static void declare_resized_positions(sc_vision_model *model, scull_graph *g,
                                      const sc_image_rules *rules) {
    const sc_array *stored = model->stored_positions;
    sc_vit_config *c = &model->vit;
    int64_t grid[] = {rules->height / c->patch[0], rules->width / c->patch[1]};
    scull_operand type = sc_dense(sc_dtype_of_element(stored->element), 3, stored->layout.shape);
    scull_value *wide = scull_cast(g, sc_constant_in_place(g, &type, stored->data), SCULL_F32);
    scull_parameter(g, sc_path_format("%s" SC_VIT_POSITIONS, c->prefix).chars,
                    sc_vit_resize_positions(g, wide, c->grid, grid));
    memcpy(c->grid, grid, sizeof grid);
}

static scull_status forward(sc_model_source *s, scull_graph *g, const sc_model_head *head,
                            scull_value **output) {
    SC_USE_OUR_FLOAT_MODE();
    sc_vision_model model = *sc_vision_of(s);
    scull_value *images = sc_declare_field(g, &s->schema->inputs[0]);
    sc_hf_declare_weights(s->state, g);
    if (model.resnet.names == SC_TRANSFORMERS_NAMES) declare_batch_counts(s->state, g);
    if (model.stored_positions) declare_resized_positions(&model, g, &s->schema->image);
    *output =
        build(&model, g, images, head->loss == SC_LOSS_OUTPUT ? 0 : sc_elements(&head->shape));
    SC_TRY(scull_graph_status(g));
    return prepare_adapters(s, g);
}

static const sc_source_type source_type = {SC_HF_SOURCE,
                                           .open = open_model,
                                           .request_data = request_data,
                                           .fit_data = fit_data,
                                           .declare_schema = declare_schema,
                                           .fit_head = fit_head,
                                           .forward = forward,
                                           .alias_of = alias_of,
                                           .save_folder = sc_save_vision_folder};

static const sc_hub_file files[] = {
    {SC_PREPROCESSOR_CONFIG, NULL}, {SC_PROCESSOR_CONFIG, NULL}, {NULL, NULL}};
static const sc_hub_layout layout = {SC_HF_CONFIG, files, SC_HF_WEIGHTS, "pytorch_model.bin"};

const sc_hf_kind sc_hf_vision_kind = {model_type_at, is_timms, &layout, read_config, &source_type};
