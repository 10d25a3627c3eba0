/* image_samples.c: from files to samples: upright, cropped, resized and normalised. */
#include "base/random.h"
#include "data/images.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#define LEAST_CROPPED_AREA 0.35
/* A JPEG is decoded smaller only while the filter has this much left to reduce. With less, a
 * detailed picture differs from its full decoding by over a level on average. */
#define LEAST_REDUCTION 5.0
#define FIRST_VERSIONS_REDUCTION 2.0

enum { ACROSS, DOWN };

/* sides: [2], of the upright image. scaled: [2], what they become. */
static void scale_sides(const sc_image_rules *rules, const int64_t *sides, int64_t *scaled) {
    scaled[ACROSS] = rules->resize_width, scaled[DOWN] = rules->resize_height;
    int longer = sides[ACROSS] * scaled[DOWN] >= sides[DOWN] * scaled[ACROSS] ? ACROSS : DOWN;
    if (rules->resize == SC_SHORTEST_EDGE)
        scaled[longer] = scaled[!longer] * sides[longer] / sides[!longer];
    int deciding = rules->resize == SC_FIT ? longer : !longer;
    double ratio = (double)sides[deciding] / (double)scaled[deciding];
    for (int i = 0; i < 2; i++) {
        if (rules->resize == SC_UNSCALED) scaled[i] = sides[i];
        if (rules->resize == SC_COVER || rules->resize == SC_FIT)
            scaled[i] = sc_max((int64_t)nearbyint((double)sides[i] / ratio), 1);
    }
}

/* The part of the upright image that a sample shows. margins: [2], the padding before it. */
static void whole_view(const sc_image_rules *rules, const int64_t *sides, sc_axis_view *view,
                       int64_t *margins) {
    int64_t size[] = {rules->width, rules->height}, scaled[2];
    scale_sides(rules, sides, scaled);
    for (int i = 0; i < 2; i++) {
        int64_t part = sides[i];
        if (rules->resize == SC_CROP_FIRST) {
            double share = (double)size[i] / (double)scaled[i];
            part = (int64_t)(share * (double)sc_min(sides[ACROSS], sides[DOWN]));
            part = sc_min(sc_max(part, 1), sides[i]), scaled[i] = size[i];
        }
        int64_t spare = sc_max(scaled[i] - size[i], 0), start = (sides[i] - part) / 2;
        int64_t skipped =
            rules->center_crop > 0 ? (int64_t)nearbyint((double)spare / 2) : spare / 2;
        view[i] =
            (sc_axis_view){(double)start, (double)part, scaled[i], skipped, scaled[i] - spare};
        margins[i] = (size[i] - view[i].kept) / 2;
    }
}

/* Gives the view a part of its area, up to a third wider or taller, anywhere in the image. */
static void crop_at_random(sc_axis_view *view, sc_random_words draw, bool is_wider) {
    double area = LEAST_CROPPED_AREA + (1 - LEAST_CROPPED_AREA) * draw.word[2] * 0x1p-32;
    double ratio = 1 + draw.word[3] * 0x1p-32 / 3;
    for (int i = 0; i < 2; i++) {
        sc_axis_view s = view[i];
        double share = sqrt(is_wider == (i == ACROSS) ? area * ratio : area / ratio);
        double length = ceil(s.length * fmin(share * (double)s.kept / (double)s.scaled, 1));
        double start = s.start + floor((s.length - length + 1) * draw.word[i] * 0x1p-32);
        view[i] = (sc_axis_view){start, length, s.kept, 0, s.kept};
    }
}

static void augment(const sc_images *images, int64_t row, int64_t epoch, sc_axis_view *view) {
    uint64_t block = 2 * (uint64_t)row;
    uint32_t step = (uint32_t)epoch, stream = sc_stream_of("augment");
    uint32_t coins = sc_philox(images->seed, block, step, stream).word[0];
    if (images->augment & SC_AUGMENT_CROP)
        crop_at_random(view, sc_philox(images->seed, block + 1, step, stream), coins & 2);
    if (images->augment & SC_AUGMENT_FLIP && coins & 1) {
        view[ACROSS].start += view[ACROSS].length;
        view[ACROSS].length *= -1;
    }
}

/* EXIF's orientations from 5 on have the image's columns as the file's rows. */
static bool is_transposed(const sc_image_facts *facts) { return facts->orientation >= 5; }

/* stored: [2], the same view along the file's own axes. Returns how far to shrink in decoding. */
static int turn_to_file(const sc_image_rules *rules, const sc_image_file *file,
                        const sc_axis_view *view, sc_axis_view *stored) {
    /* A bit for each orientation in which that axis of the file runs backwards. */
    static const unsigned backwards[] = {
        [ACROSS] = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8, [DOWN] = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7};
    double least = rules->is_first_version ? FIRST_VERSIONS_REDUCTION : LEAST_REDUCTION;
    bool is_smooth = rules->filter != SC_NEAREST && rules->filter != SC_BOX;
    int shrink = file->format == SC_JPEG && is_smooth ? SC_MOST_SHRINK : 1;
    for (int i = 0; i < 2; i++)
        while (shrink > 1 && fabs(view[i].length) < least * shrink * (double)view[i].scaled)
            shrink /= 2;
    for (int i = 0; i < 2; i++) {
        sc_axis_view *s = &stored[i];
        *s = view[i ^ is_transposed(&file->facts)];
        if (backwards[i] >> file->facts.orientation & 1) {
            s->start = (i == ACROSS ? file->facts.width : file->facts.height) - s->start;
            s->length *= -1;
        }
        s->start /= shrink, s->length /= shrink;
    }
    return shrink;
}

typedef struct job {
    const sc_images *images;
    const sc_selection *selection;
    double levels[3][UINT8_MAX + 1]; /* each byte, normalised */
    atomic_int status;               /* the first failure */
} job;

static double normalised(const sc_image_rules *rules, int channel, double level) {
    return (level - rules->mean[channel]) / rules->std[channel];
}

/* values: [channels], of the pixel at (y, x) in the resized image, or of the padding around it. */
static void read_pixel(const job *j, const sc_resizer *resized, int64_t y, int64_t x,
                       double *values) {
    const sc_image_rules *rules = &j->images->rules;
    bool is_inside = y >= 0 && y < resized->height && x >= 0 && x < resized->width;
    uint32_t rgb[3] = {0};
    if (is_inside) sc_resized_pixel(resized, y, x, rgb);
    if (rules->channels == 1) /* BT.601's luma */
        rgb[0] = rgb[2] = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
    for (int c = 0; c < (rules->channels == 1 ? 1 : 3); c++) {
        uint32_t level = rgb[rules->is_bgr ? 2 - c : c];
        values[c] = !is_inside         ? j->levels[c][rules->padding[c]]
                    : resized->is_deep ? normalised(rules, c, level / (double)rules->deep_white)
                                       : j->levels[c][level];
    }
}

static void write_sample(const job *j, int64_t sample, const sc_resizer *resized,
                         const int64_t *margins, bool transposes) {
    const sc_image_rules *rules = &j->images->rules;
    int64_t pixels = rules->height * rules->width, channels = rules->channels;
    int64_t at = sample * pixels * channels;
    int64_t to_channel = rules->has_channels_last ? 1 : pixels;
    int64_t to_pixel = rules->has_channels_last ? channels : 1;
    for (int64_t y = -margins[DOWN]; y < rules->height - margins[DOWN]; y++) {
        for (int64_t x = -margins[ACROSS]; x < rules->width - margins[ACROSS]; x++) {
            double values[3];
            read_pixel(j, resized, transposes ? x : y, transposes ? y : x, values);
            for (int c = 0; c < (channels == 1 ? 1 : 3); c++)
                if (j->selection->dtype == SCULL_F64)
                    ((double *)(void *)j->selection->values)[at + c * to_channel] = values[c];
                else
                    ((float *)(void *)j->selection->values)[at + c * to_channel] = (float)values[c];
            at += to_pixel;
        }
    }
}

static scull_status make_sample(const job *j, int64_t sample, sc_decoding d, sc_region *scratch) {
    const sc_images *images = j->images;
    const sc_image_file *file = &images->files[j->selection->indices[sample]];
    if (XXH3_64bits(d.file.data, (size_t)d.file.size) != file->checksum)
        return sc_fail(d.host, SCULL_ERR_DATA,
                       "%s: it has changed since it was first read; put it back", d.path);
    bool transposes = is_transposed(&file->facts);
    int64_t sides[] = {file->facts.width, file->facts.height, file->facts.width};
    const sc_image_rules *rules = &images->rules;
    sc_axis_view view[2], stored[2];
    int64_t margins[2];
    sc_resizer resizer;
    whole_view(rules, sides + transposes, view, margins);
    if (j->selection->epoch >= 0)
        augment(images, j->selection->indices[sample], j->selection->epoch, view);
    d.shrink = turn_to_file(rules, file, view, stored);
    d.facts = file->facts, d.take_row = sc_resizer_take_row, d.user = &resizer;
    d.drops_alpha = rules->is_first_version && file->format == SC_PNG;
    SC_TRY(sc_resizer_start(&resizer, scratch, rules->filter, d.facts.is_deep && !d.drops_alpha,
                            stored[ACROSS], stored[DOWN]));
    SC_TRY(sc_decode_image(&d));
    write_sample(j, sample, &resizer, margins, transposes);
    return SCULL_OK;
}

static void read_sample(void *shared, int64_t sample, int thread) {
    job *j = shared;
    char message[SC_MESSAGE_SIZE];
    scull_host host = *j->images->host;
    host.message = message;
    sc_path path = sc_image_path(j->images, &j->images->files[j->selection->indices[sample]]);
    sc_decoding d = {&host, .path = path.chars};
    sc_region scratch = {.host = &host};
    scull_status status = sc_map_file(&host, path.chars, &d.file);
    (void)thread;
    if (!status) status = make_sample(j, sample, d, &scratch);
    sc_region_free(&scratch);
    sc_blob_free(&host, &d.file);
    if (status && atomic_compare_exchange_strong(&j->status, &(int){SCULL_OK}, (int)status))
        memcpy(j->selection->host->message, message, strlen(message) + 1);
}

scull_status sc_read_images(sc_images *images, const sc_selection *selection) {
    job j = {images, selection, .status = SCULL_OK};
    for (int c = 0; c < 3; c++)
        for (int level = 0; level <= UINT8_MAX; level++)
            j.levels[c][level] = normalised(&images->rules, c, level / 255.0);
    sc_monitor_lock(&images->turn);
    sc_pool_run(images->pool, read_sample, &j, selection->samples);
    sc_monitor_unlock(&images->turn);
    return (scull_status)atomic_load(&j.status);
}
