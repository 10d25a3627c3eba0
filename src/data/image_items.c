/* image_items.c: from files to items: upright, cropped, resized and normalised. */
#include "base/random.h"
#include "data/images.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#define LEAST_CROPPED_AREA 0.35
/* A JPEG is decoded smaller only while the filter has this much left to reduce. */
#define LEAST_REDUCTION 2.0

enum { ACROSS, DOWN };

/* The part of the upright image that an item shows. sides: [2], that image's. */
static void whole_view(const sc_image_rules *rules, const int64_t *sides, sc_axis_view *view) {
    int64_t size[] = {rules->width, rules->height}, scaled[] = {size[0], size[1]};
    if (rules->center_crop > 0) {
        for (int i = 0; i < 2; i++) scaled[i] = (int64_t)((double)size[i] / rules->center_crop);
        int longer = sides[ACROSS] * scaled[DOWN] >= sides[DOWN] * scaled[ACROSS] ? ACROSS : DOWN;
        scaled[longer] = scaled[!longer] * sides[longer] / sides[!longer];
    }
    for (int i = 0; i < 2; i++)
        view[i] = (sc_axis_view){0, (double)sides[i], scaled[i],
                                 (int64_t)nearbyint((double)(scaled[i] - size[i]) / 2), size[i]};
}

/* Gives the view a part of its area, up to a third wider or taller, anywhere in the image. */
static void crop_at_random(sc_axis_view *view, sc_random_words draw, bool is_wider) {
    double area = LEAST_CROPPED_AREA + (1 - LEAST_CROPPED_AREA) * draw.word[2] * 0x1p-32;
    double ratio = 1 + draw.word[3] * 0x1p-32 / 3;
    for (int i = 0; i < 2; i++) {
        sc_axis_view s = view[i];
        double share = sqrt(is_wider == (i == ACROSS) ? area * ratio : area / ratio);
        double length = ceil(s.length * fmin(share * (double)s.kept / (double)s.scaled, 1));
        double start = floor((s.length - length + 1) * draw.word[i] * 0x1p-32);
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
static int turn_to_file(const sc_image_file *file, const sc_axis_view *view, sc_axis_view *stored) {
    /* A bit for each orientation in which that axis of the file runs backwards. */
    static const unsigned backwards[] = {
        [ACROSS] = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8, [DOWN] = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7};
    int shrink = file->format == SC_JPEG ? SC_MOST_SHRINK : 1;
    for (int i = 0; i < 2; i++)
        while (shrink > 1 &&
               fabs(view[i].length) < LEAST_REDUCTION * shrink * (double)view[i].scaled)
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
    sc_image_order order;
    double levels[3][UINT8_MAX + 1]; /* each byte, normalised */
    atomic_int status;               /* the first failure */
} job;

static void write_item(const job *j, int64_t item, const sc_resizer *resized, bool transposes) {
    const sc_image_rules *rules = &j->images->rules;
    int64_t pixels = rules->height * rules->width, channels = rules->channels;
    int64_t at = item * pixels * channels;
    int64_t to_channel = rules->has_channels_last ? 1 : pixels;
    int64_t to_pixel = rules->has_channels_last ? channels : 1;
    for (int64_t y = 0; y < rules->height; y++) {
        for (int64_t x = 0; x < rules->width; x++, at += to_pixel) {
            uint8_t rgb[3];
            sc_resized_pixel(resized, transposes ? x : y, transposes ? y : x, rgb);
            if (channels == 1) /* BT.601's luma */
                rgb[0] = (uint8_t)((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
            for (int c = 0; c < (channels == 1 ? 1 : 3); c++)
                if (j->order.dtype == SCULL_F64)
                    ((double *)j->order.items)[at + c * to_channel] = j->levels[c][rgb[c]];
                else
                    ((float *)j->order.items)[at + c * to_channel] = (float)j->levels[c][rgb[c]];
        }
    }
}

static scull_status make_item(const job *j, int64_t item, sc_decoding d, sc_region *scratch) {
    const sc_images *images = j->images;
    const sc_image_file *file = &images->files[j->order.rows[item]];
    if (XXH3_64bits(d.file.data, (size_t)d.file.size) != file->checksum)
        return sc_fail(d.host, SCULL_ERR_DATA,
                       "%s: it has changed since it was first read; put it back", d.path);
    bool transposes = is_transposed(&file->facts);
    int64_t sides[] = {file->facts.width, file->facts.height, file->facts.width};
    sc_axis_view view[2], stored[2];
    sc_resizer resizer;
    whole_view(&images->rules, sides + transposes, view);
    if (j->order.epoch >= 0) augment(images, j->order.rows[item], j->order.epoch, view);
    d.shrink = turn_to_file(file, view, stored);
    d.facts = file->facts, d.take_row = sc_resizer_take_row, d.user = &resizer;
    SC_TRY(sc_resizer_start(&resizer, scratch, images->rules.filter, stored[ACROSS], stored[DOWN]));
    SC_TRY(sc_decode_image(&d));
    write_item(j, item, &resizer, transposes);
    return SCULL_OK;
}

static void read_item(void *shared, int64_t item, int thread) {
    job *j = shared;
    char message[SC_MESSAGE_SIZE];
    scull_host host = *j->images->host;
    host.message = message;
    sc_path path = sc_image_path(j->images, &j->images->files[j->order.rows[item]]);
    sc_decoding d = {&host, .path = path.chars};
    sc_region scratch = {.host = &host};
    scull_status status = sc_map_file(&host, path.chars, &d.file);
    (void)thread;
    if (!status) status = make_item(j, item, d, &scratch);
    sc_region_free(&scratch);
    sc_blob_free(&host, &d.file);
    if (status && atomic_compare_exchange_strong(&j->status, &(int){SCULL_OK}, (int)status))
        memcpy(j->order.message, message, strlen(message) + 1);
}

scull_status sc_read_images(sc_images *images, sc_image_order order) {
    job j = {images, order, .status = SCULL_OK};
    for (int c = 0; c < 3; c++)
        for (int level = 0; level <= UINT8_MAX; level++)
            j.levels[c][level] = (level / 255.0 - images->rules.mean[c]) / images->rules.std[c];
    sc_monitor_lock(&images->turn);
    sc_pool_run(images->pool, read_item, &j, order.count);
    sc_monitor_unlock(&images->turn);
    return (scull_status)atomic_load(&j.status);
}
