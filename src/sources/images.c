#include "sources/images.h"

#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"
#include "sources/image_config.h"
#include "sources/published.h"

#include <string.h>

/* ---- Options ---- */

static scull_status refuse(const sc_model_source *s, sc_option_id id, const char *wanted) {
    return sc_fail(s->host, SCULL_ERR_USAGE, "--%s is '%s', but must be %s", sc_option_name(id),
                   sc_printable_of(s->config->text[id]).chars, wanted);
}

/* Gives `count` numbers, from a list of that many or of one. An unset list changes nothing. */
static bool parse_numbers(const char *list, char separator, int count, double *values) {
    int given = 0;
    for (sc_entry entry; sc_next_entry(&list, separator, &entry); given++)
        if (given == count || !sc_parse_real(entry.chars, &values[given])) return false;
    for (int i = 1; i < count && given == 1; i++) values[i] = values[0];
    return given <= 1 || given == count;
}

/* values: among the rules. */
static bool parse_channels(const char *list, const sc_image_rules *rules, double *values) {
    return !list || (parse_numbers(list, ',', (int)rules->channels, values) &&
                     sc_image_rules_are_sane(rules));
}

scull_status sc_apply_image_options(const sc_model_source *s, sc_image_rules *rules) {
    const sc_config *config = s->config;
    double size[] = {(double)rules->height, (double)rules->width};
    if (!parse_numbers(config->image.size, 'x', 2, size) || !sc_is_image_size(size[0]) ||
        !sc_is_image_size(size[1]))
        return refuse(s, SC_OPTION_IMAGE_SIZE, "N or HEIGHTxWIDTH, from 1 to 8192");
    sc_set_image_size(rules, (int64_t)size[0], (int64_t)size[1]);
    if (sc_is_set(config, SC_OPTION_INTERPOLATION))
        rules->filter = (sc_filter)config->image.interpolation;
    double share = config->image.center_crop;
    if (sc_is_set(config, SC_OPTION_CENTER_CROP) && (share < 0.01 || share > 1))
        return refuse(s, SC_OPTION_CENTER_CROP, "from 0.01 to 1");
    if (sc_is_set(config, SC_OPTION_CENTER_CROP))
        sc_set_center_crop(rules, SC_SHORTEST_EDGE, share);
    if (!parse_channels(config->image.mean, rules, rules->mean))
        return refuse(s, SC_OPTION_MEAN,
                      "one number, or one for each channel, for pixels from 0 to 1");
    if (!parse_channels(config->image.std, rules, rules->std))
        return refuse(s, SC_OPTION_STD, "one number above 0, or one for each channel");
    if (sc_image_rules_are_sane(rules)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "images would be resized to far more than is kept of them; give --center-crop");
}

scull_status sc_match_image_options(const sc_model_source *s) {
    if (!s->schema->image.height) return SCULL_OK;
    sc_image_rules asked = s->schema->image;
    SC_TRY(sc_apply_image_options(s, &asked));
    sc_image_rules_text own = sc_text_of_image_rules(&s->schema->image);
    if (!strcmp(own.chars, sc_text_of_image_rules(&asked).chars)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "the run reads its images with %s; leave those options out", own.chars);
}

/* ---- Rules ---- */

sc_image_rules sc_usual_image_rules(int64_t size) {
    return (sc_image_rules){size,
                            size,
                            3,
                            .resize_height = size,
                            .resize_width = size,
                            .deep_white = UINT16_MAX,
                            .mean = {0.485, 0.456, 0.406},
                            .std = {0.229, 0.224, 0.225}};
}

scull_status sc_follow_image_config(const sc_model_source *s, const char *weights,
                                    sc_image_rules *rules) {
    sc_image_rules published = *rules;
    scull_status status = sc_read_image_config(s->host, weights, &published);
    if (!status) *rules = published;
    if (status != SCULL_ERR_UNSUPPORTED) return status;
    if (!s->config->image.size || !s->config->image.mean || !s->config->image.std)
        return sc_fail(s->host, status,
                       "%s; to prepare the images otherwise, give --image-size, --mean and --std",
                       s->host->message);
    sc_notice(s->host, "images   as the options say, and not %s", s->host->message);
    return SCULL_OK;
}

/* Cameras and scanners store 10 or 12 bits in 16, which would all be nearly black. */
static void follow_deep_bits(const sc_model_source *s, int bits, bool may_change,
                             sc_image_rules *rules) {
    enum { MOST_SHORT = 14 };
    int white = (1 << sc_max(bits, 8)) - 1;
    if (!bits || bits > MOST_SHORT || s->config->image.mean || s->config->image.std) return;
    if (may_change)
        rules->deep_white = white;
    else
        sc_notice(s->host,
                  "images   have 16 bits, but no level above %d; if that is white, scale --mean "
                  "and --std by %d/65535",
                  white, white);
}

void sc_adopt_image_rules(const sc_model_source *s, const sc_data_request *request,
                          sc_image_rules rules, int deep_bits, const char *input,
                          sc_schema *schema) {
    bool is_training = !request->test_split;
    if (is_training) rules.is_first_version = false;
    follow_deep_bits(s, deep_bits, is_training, &rules);
    schema->image = rules;
    sc_schema_add_input(schema, input, sc_image_shape(&rules));
}

/* ---- Classes ---- */

/* Folders that are numbered name the outputs by their places, unless the names are numbers too. */
scull_status sc_name_image_classes(sc_model_source *s, const char *weights, int64_t outputs,
                                   bool folders_are_numbers, sc_schema *schema) {
    sc_names *classes = &schema->classes;
    sc_model_labels labels;
    bool are_named;
    if (classes->count) return SCULL_OK;
    SC_TRY(sc_read_model_labels(&s->region, weights, &labels));
    SC_TRY(sc_adopt_labels(classes, &labels, outputs, &are_named));
    for (int64_t i = 0, number; folders_are_numbers && i < classes->count; i++)
        if (!sc_parse_integer(classes->items[i].text, &number)) sc_names_free(classes);
    return SCULL_OK;
}
