/* images.c: how an ONNX file wants its images, and what it calls its classes. */
#include "sources/images.h"

#include "formats/json.h"
#include "sources/onnx/onnx_source.h"

#include <string.h>

static scull_status take_metadata(sc_model_source *s, const char *text, sc_image_rules *rules) {
    json_t *json;
    SC_TRY(sc_json_load(s->host, text, (int64_t)strlen(text), 0, NULL, &json));
    bool is_sane = sc_image_rules_from_json(rules, json);
    json_decref(json);
    if (is_sane) return SCULL_OK;
    if (sc_json_ran_out()) return sc_json_out_of_memory(s->host);
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "%s: its metadata '" SC_IMAGE_KEY "' is damaged; export the model again",
                   sc_onnx_of(s)->path);
}

/* sides: [2], the height and the width that the model fixes, or -1. */
static scull_status take_input(const sc_model_source *s, sc_image_rules *rules, int64_t *sides) {
    scull_onnx *onnx = sc_onnx_of(s);
    const sc_onnx_value *input = onnx->inputs.items[0];
    const int64_t *shape = input->type.shape;
    bool is_first = shape[1] == 1 || shape[1] == 3,
         is_last = !is_first && (shape[3] == 1 || shape[3] == 3);
    if (onnx->inputs.count != 1 || input->type.rank != 4 || !sc_is_float(input->type.dtype) ||
        !(is_first || is_last || shape[1] < 0))
        return sc_fail(s->host, SCULL_ERR_SHAPE,
                       "%s: images need a model with one input of floats, [N,C,H,W] or [N,H,W,C] "
                       "with 1 or 3 channels; give other data",
                       onnx->path);
    rules->has_channels_last = is_last;
    rules->channels = shape[is_last ? 3 : 1] == 1 ? 1 : 3;
    for (int i = 0; i < 2; i++) sides[i] = shape[2 - is_last + i];
    sc_set_image_size(rules, sc_is_image_size((double)sides[0]) ? sides[0] : rules->height,
                      sc_is_image_size((double)sides[1]) ? sides[1] : rules->width);
    return SCULL_OK;
}

/* For a file that keeps its head. Where it names no classes, the labels decide, if there are any.
 */
static scull_status take_classes(sc_model_source *s, const sc_data_request *request, bool are_words,
                                 sc_schema *schema) {
    scull_onnx *onnx = sc_onnx_of(s);
    scull_operand output;
    SC_TRY(sc_onnx_output_type(s, &output));
    if (output.rank != 2 || output.shape[1] < 1)
        return request->with_target
                   ? SCULL_OK
                   : sc_fail(s->host, SCULL_ERR_SHAPE,
                             "%s: its first output is %s, but a classifier's is [N,CLASSES]; give "
                             "it arrays instead",
                             onnx->path, sc_text_of(&output).chars);
    bool is_binary = output.shape[1] == 1;
    sc_loss loss = is_binary ? SC_LOSS_BCE : SC_LOSS_CROSS_ENTROPY;
    if (request->loss != SC_LOSS_UNKNOWN && request->loss != loss) return SCULL_OK;
    SC_TRY(sc_name_image_classes(s, onnx->path, output.shape[1] + is_binary,
                                 request->with_target && !are_words, schema));
    if (!schema->classes.count && !request->with_target)
        SC_TRY(sc_schema_number_classes(schema, output.shape[1] + is_binary));
    if (schema->classes.count) sc_schema_set_target(schema, loss, 0, NULL);
    return SCULL_OK;
}

scull_status sc_onnx_fit_images(sc_model_source *s, const sc_summary *summary,
                                const sc_data_request *request, sc_schema *schema) {
    scull_onnx *onnx = sc_onnx_of(s);
    const sc_onnx_value *input = onnx->inputs.items[0];
    const char *metadata = sc_onnx_metadata(onnx, SC_IMAGE_KEY);
    bool scales_pixels = sc_onnx_prepares_data(s);
    int64_t fixed[2];
    sc_image_rules rules = sc_usual_image_rules(SC_IMAGENET_SIZE);
    SC_TRY(take_input(s, &rules, fixed));
    if (rules.channels == 1) rules.mean[0] = 0.449, rules.std[0] = 0.226; /* the three's means */
    SC_TRY(metadata ? take_metadata(s, metadata, &rules)
                    : sc_follow_image_config(s, onnx->path, &rules));
    SC_TRY(take_input(s, &rules, fixed));
    if (scales_pixels) sc_leave_pixels_raw(&rules);
    if (scales_pixels && (s->config->image.mean || s->config->image.std))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s scales its pixels itself; leave --mean and --std out", onnx->path);
    SC_TRY(sc_apply_image_options(s, &rules));
    if ((fixed[0] > 0 && fixed[0] != rules.height) || (fixed[1] > 0 && fixed[1] != rules.width))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s takes only %s; leave --image-size out, or export it with a dynamic size",
                       onnx->path, sc_text_of(&input->type).chars);
    sc_adopt_image_rules(s, request, rules, scales_pixels ? 0 : summary->deep_bits, input->name,
                         schema);
    if (sc_wants_new_head(s)) return SCULL_OK;
    return take_classes(s, request, summary->labels_are_words, schema);
}
