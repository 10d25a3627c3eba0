#include "train/image_model.h"

#include "base/number.h"
#include "data/images.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "runtime/context.h"
#include "train/image_config.h"
#include "train/imported.h"
#include "train/imported_data.h"
#include "train/label_names.h"

#include <string.h>

enum { IMAGENET_SIZE = 224, SMALL_SIZE = 32 };

/* ---- Options ---- */

static scull_status refuse(const sc_session *s, sc_setting_id id, const char *wanted) {
    return sc_fail(s->host, SCULL_ERR_USAGE, "--%s is '%s', but must be %s", sc_setting_name(id),
                   sc_printable_of(s->settings.text[id]).chars, wanted);
}

/* Gives `count` numbers, from a list of that many or of one. An unset list changes nothing. */
static bool parse_numbers(const char *list, char separator, int count, double *values) {
    int given = 0;
    for (sc_entry entry; sc_next_entry(&list, separator, &entry); given++)
        if (given == count || !sc_parse_real(entry.chars, &values[given])) return false;
    for (int i = 1; i < count && given == 1; i++) values[i] = values[0];
    return given <= 1 || given == count;
}

static bool is_size(double side) {
    return side >= 1 && side <= SC_LARGEST_IMAGE_SIZE && side == (double)(int)side;
}

static scull_status apply_options(const sc_session *s, sc_image_rules *rules) {
    const char *const *text = s->settings.text;
    double size[] = {(double)rules->height, (double)rules->width};
    if (!parse_numbers(text[SC_SET_IMAGE_SIZE], 'x', 2, size) || !is_size(size[0]) ||
        !is_size(size[1]))
        return refuse(s, SC_SET_IMAGE_SIZE, "N or HEIGHTxWIDTH, from 1 to 8192");
    sc_set_image_size(rules, (int64_t)size[0], (int64_t)size[1]);
    if (text[SC_SET_INTERPOLATION])
        rules->filter = (sc_filter)sc_setting_choice(&s->settings, SC_SET_INTERPOLATION);
    double share = sc_setting_real(&s->settings, SC_SET_CENTER_CROP);
    if (text[SC_SET_CENTER_CROP] && (share < 0.01 || share > 1))
        return refuse(s, SC_SET_CENTER_CROP, "from 0.01 to 1");
    if (text[SC_SET_CENTER_CROP]) sc_set_center_crop(rules, SC_SHORTEST_EDGE, share);
    for (sc_setting_id id = SC_SET_MEAN; id <= SC_SET_STD; id++)
        if (text[id] && (!parse_numbers(text[id], ',', (int)rules->channels,
                                        id == SC_SET_MEAN ? rules->mean : rules->std) ||
                         !sc_image_rules_are_sane(rules)))
            return refuse(s, id,
                          id == SC_SET_MEAN
                              ? "one number, or one for each channel, for pixels from 0 to 1"
                              : "one number above 0, or one for each channel");
    if (sc_image_rules_are_sane(rules)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "images would be resized to far more than is kept of them; give --center-crop");
}

/* ---- The model's own word ---- */

static scull_status take_metadata(sc_session *s, const char *text, sc_image_rules *rules) {
    json_t *json;
    SC_TRY(sc_json_load(s->host, text, (int64_t)strlen(text), 0, NULL, &json));
    bool is_sane = sc_image_rules_from_json(rules, json);
    json_decref(json);
    if (is_sane) return SCULL_OK;
    if (sc_json_ran_out()) return sc_json_out_of_memory(s->host);
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "%s: its metadata '" SC_IMAGE_KEY "' is damaged; export the model again",
                   s->onnx->path);
}

static scull_status take_configuration(sc_session *s, sc_image_rules *rules) {
    const char *const *text = s->settings.text;
    const char *metadata = s->onnx ? sc_onnx_metadata(s->onnx, SC_IMAGE_KEY) : NULL;
    if (metadata) return take_metadata(s, metadata, rules);
    sc_image_rules published = *rules;
    scull_status status =
        sc_read_image_config(s->host, s->onnx ? s->onnx->path : text[SC_SET_INIT], &published);
    if (!status) *rules = published;
    if (status != SCULL_ERR_UNSUPPORTED) return status;
    if (!text[SC_SET_IMAGE_SIZE] || !text[SC_SET_MEAN] || !text[SC_SET_STD])
        return sc_fail(s->host, status,
                       "%s; to prepare the images otherwise, give --image-size, --mean and --std",
                       s->host->message);
    sc_notice(s->host, "images   as the options say, and not %s", s->host->message);
    return SCULL_OK;
}

/* sides: [2], the height and the width that the model fixes, or -1. */
static scull_status take_input(const sc_session *s, sc_image_rules *rules, int64_t *sides) {
    const sc_onnx_value *input = s->onnx->inputs.items[0];
    const int64_t *shape = input->type.shape;
    bool is_first = shape[1] == 1 || shape[1] == 3,
         is_last = !is_first && (shape[3] == 1 || shape[3] == 3);
    if (s->onnx->inputs.count != 1 || input->type.rank != 4 || !sc_is_float(input->type.dtype) ||
        !(is_first || is_last || shape[1] < 0))
        return sc_fail(s->host, SCULL_ERR_SHAPE,
                       "%s: images need a model with one input of floats, [N,C,H,W] or [N,H,W,C] "
                       "with 1 or 3 channels; give other data",
                       s->onnx->path);
    rules->has_channels_last = is_last;
    rules->channels = shape[is_last ? 3 : 1] == 1 ? 1 : 3;
    for (int i = 0; i < 2; i++) sides[i] = shape[2 - is_last + i];
    sc_set_image_size(rules, is_size((double)sides[0]) ? sides[0] : rules->height,
                      is_size((double)sides[1]) ? sides[1] : rules->width);
    return SCULL_OK;
}

/* ---- A file's own classes ---- */

/* Folders that are numbered name the outputs by their places, unless the names are numbers too. */
static scull_status name_classes(sc_session *s, int64_t count, bool are_numbered) {
    sc_names *classes = &s->schema.classes;
    bool are_named;
    if (classes->count) return SCULL_OK; /* from the file's metadata */
    SC_TRY(sc_name_classes(s, count, &are_named));
    for (int64_t i = 0, number; are_numbered && i < classes->count; i++)
        if (!sc_parse_integer(classes->items[i].text, &number)) sc_names_free(classes);
    return SCULL_OK;
}

/* For a file that keeps its head. Where it names no classes, the labels decide, if there are any.
 */
static scull_status take_classes(sc_session *s, const sc_data_request *request, bool are_words) {
    scull_operand output;
    SC_TRY(sc_imported_output_type(s, &output));
    if (output.rank != 2 || output.shape[1] < 1)
        return request->with_target
                   ? SCULL_OK
                   : sc_fail(s->host, SCULL_ERR_SHAPE,
                             "%s: its first output is %s, but a classifier's is [N,CLASSES]; give "
                             "it arrays instead",
                             s->onnx->path, sc_text_of(&output).chars);
    bool is_binary = output.shape[1] == 1;
    sc_loss loss = is_binary ? SC_LOSS_BCE : SC_LOSS_CROSS_ENTROPY;
    if (request->loss != SC_LOSS_UNKNOWN && request->loss != loss) return SCULL_OK;
    SC_TRY(name_classes(s, output.shape[1] + is_binary, request->with_target && !are_words));
    if (!s->schema.classes.count && !request->with_target)
        SC_TRY(sc_schema_number_classes(&s->schema, output.shape[1] + is_binary));
    if (s->schema.classes.count) sc_schema_set_target(&s->schema, loss, 0, NULL);
    return SCULL_OK;
}

/* The weights of --init keep their head too. */
static scull_status take_initial_classes(sc_session *s, const sc_data_request *request) {
    if (request->loss > SC_LOSS_CROSS_ENTROPY) return SCULL_OK;
    SC_TRY(name_classes(s, SC_ANY_CLASSES, false));
    if (s->schema.classes.count) sc_schema_set_target(&s->schema, SC_LOSS_CROSS_ENTROPY, 0, NULL);
    return SCULL_OK;
}

/* ---- The request ---- */

/* Cameras and scanners store 10 or 12 bits in 16, which would all be nearly black. */
static void suit_bits_used(sc_session *s, sc_image_rules *rules, bool may_change) {
    enum { MOST_SHORT = 14 };
    int bits = sc_deep_bits_used(s->data.images), white = (1 << sc_max(bits, 8)) - 1;
    if (!bits || bits > MOST_SHORT || s->settings.text[SC_SET_MEAN] || s->settings.text[SC_SET_STD])
        return;
    if (may_change)
        rules->deep_white = white;
    else
        sc_notice(s->host,
                  "images   have 16 bits, but no level above %d; if that is white, scale --mean "
                  "and --std by %d/65535",
                  white, white);
}

static scull_status fit(const sc_data_request *request, bool has_words) {
    sc_session *s = request->image.user;
    int64_t size = s->onnx || s->spec.model == &sc_model_resnet18 ? IMAGENET_SIZE : SMALL_SIZE;
    int64_t fixed[] = {-1, -1};
    sc_image_rules rules = {size,
                            size,
                            3,
                            .resize_height = size,
                            .resize_width = size,
                            .deep_white = UINT16_MAX,
                            .mean = {0.485, 0.456, 0.406},
                            .std = {0.229, 0.224, 0.225}};
    if (s->spec.model->context)
        return sc_fail(s->host, SCULL_ERR_DATA, "%s: it holds images, but %s is a language model",
                       request->path, s->spec.model->name);
    if (s->onnx) SC_TRY(take_input(s, &rules, fixed));
    if (rules.channels == 1) rules.mean[0] = 0.449, rules.std[0] = 0.226; /* the three's means */
    SC_TRY(take_configuration(s, &rules));
    if (s->onnx) SC_TRY(take_input(s, &rules, fixed));
    if (s->onnx && sc_prepares_data(s)) {
        sc_leave_pixels_raw(&rules);
        if (s->settings.text[SC_SET_MEAN] || s->settings.text[SC_SET_STD])
            return sc_fail(s->host, SCULL_ERR_USAGE,
                           "%s scales its pixels itself; leave --mean and --std out",
                           s->onnx->path);
    }
    SC_TRY(apply_options(s, &rules));
    if ((fixed[0] > 0 && fixed[0] != rules.height) || (fixed[1] > 0 && fixed[1] != rules.width))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s takes only %s; leave --image-size out, or export it with a dynamic size",
                       s->onnx->path, sc_text_of(&s->onnx->inputs.items[0]->type).chars);
    bool is_training = !request->test_split;
    if (is_training) rules.is_first_version = false;
    if (!s->onnx || !sc_prepares_data(s)) suit_bits_used(s, &rules, is_training);
    s->schema.image = rules;
    sc_schema_add_input(&s->schema, s->onnx ? s->onnx->inputs.items[0]->name : SC_INPUT_NAME,
                        sc_image_item(&rules));
    if (s->settings.text[SC_SET_NEW_HEAD]) return SCULL_OK;
    if (s->onnx) return take_classes(s, request, has_words);
    return has_words ? take_initial_classes(s, request) : SCULL_OK;
}

scull_status sc_request_images(sc_session *s, sc_data_use use, sc_image_request *request) {
    const char *init = s->settings.text[SC_SET_INIT];
    if (init && s->stored_folder == init) s->schema.image.is_first_version = false; /* a new run */
    *request =
        (sc_image_request){.continues_run = use == SC_TO_TRAIN || s->settings.text[SC_SET_RESUME],
                           .skips_unreadable = s->settings.text[SC_SET_SKIP_UNREADABLE],
                           .threads = s->context->threads,
                           .fit = fit,
                           .user = s};
    sc_entry word;
    for (const char *list = s->settings.text[SC_SET_AUGMENT]; sc_next_entry(&list, ',', &word);) {
        int bit = sc_index_in(SC_AUGMENT_NAMES, word.chars);
        if (bit < 0) return refuse(s, SC_SET_AUGMENT, "crop, flip or crop,flip");
        if (use == SC_TO_TRAIN) request->augment |= 1u << bit;
    }
    return SCULL_OK;
}

scull_status sc_check_image_options(sc_session *s, const sc_dataset *data, sc_data_use use) {
    bool is_own = use == SC_TO_TRAIN || !s->schema.image.height;
    for (sc_setting_id id = SC_SET_IMAGE_SIZE; id <= SC_SET_SKIP_UNREADABLE; id++)
        if (is_own && !data->images && s->settings.text[id])
            return sc_fail(s->host, SCULL_ERR_USAGE, "--%s applies only to images; leave it out",
                           sc_setting_name(id));
    if (!s->schema.image.height) return SCULL_OK;
    sc_image_rules asked = s->schema.image;
    SC_TRY(apply_options(s, &asked));
    sc_image_rules_text own = sc_text_of_image_rules(&s->schema.image);
    if (!strcmp(own.chars, sc_text_of_image_rules(&asked).chars)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "the run reads its images with %s; leave those options out", own.chars);
}
