#include "formats/image.h"

#include "base/list.h"
#include "base/shape.h"

#include <errno.h>
#include <inttypes.h>
#include <libexif/exif-data.h>
#include <string.h>

/* Most raw files begin as a TIFF does, and hold a thumbnail as its first image. */
#define RAW_ENDINGS ".dng|.cr2|.cr3|.nef|.nrw|.arw|.orf|.raf|.rw2|.pef|.srw"
#define OTHER_ENDINGS                                                                              \
    ".heic|.heif|.avif|.gif|.jxl|.jp2|.j2k|.jpx|.ppm|.pgm|.pbm|.pnm|.tga|.pcx|.qoi|.exr|"          \
    ".psd|.svg|.dcm|.dicom|" RAW_ENDINGS

static sc_image_format format_by_content(const void *head, int64_t size) {
    static const struct {
        char mark[9];
        uint8_t at, length, format;
    } marks[] = {{"\xff\xd8\xff", 0, 3, SC_JPEG},    {"\x89PNG\r\n\x1a\n", 0, 8, SC_PNG},
                 {"WEBPVP8", 8, 7, SC_WEBP},         {"II*\0", 0, 4, SC_TIFF},
                 {"MM\0*", 0, 4, SC_TIFF},           {"II+\0", 0, 4, SC_TIFF},
                 {"MM\0+", 0, 4, SC_TIFF},           {"ftyphei", 4, 7, SC_OTHER_IMAGE},
                 {"ftypmif1", 4, 8, SC_OTHER_IMAGE}, {"ftypavif", 4, 8, SC_OTHER_IMAGE},
                 {"GIF87a", 0, 6, SC_OTHER_IMAGE},   {"GIF89a", 0, 6, SC_OTHER_IMAGE}};
    for (int i = 0; i < SC_COUNT(marks); i++)
        if (size >= marks[i].at + marks[i].length &&
            !memcmp((const char *)head + marks[i].at, marks[i].mark, marks[i].length))
            return (sc_image_format)marks[i].format;
    return sc_is_bmp(head, size) ? SC_BMP : SC_NO_IMAGE;
}

static bool ends_with_any(const char *path, const char *endings) {
    for (sc_entry ending; sc_next_entry(&endings, '|', &ending);)
        if (sc_path_ends_with(path, ending.chars)) return true;
    return false;
}

sc_image_format sc_image_format_of(const char *path, const void *head, int64_t size) {
    static const char *const endings[] = {[SC_JPEG] = ".jpg|.jpeg|.jpe|.jfif",
                                          [SC_PNG] = ".png",
                                          [SC_WEBP] = ".webp",
                                          [SC_TIFF] = ".tif|.tiff",
                                          [SC_BMP] = ".bmp",
                                          [SC_OTHER_IMAGE] = (OTHER_ENDINGS)};
    sc_image_format format = format_by_content(head, size);
    if (format == SC_TIFF && ends_with_any(path, RAW_ENDINGS)) return SC_OTHER_IMAGE;
    for (int i = SC_JPEG; !format && i <= SC_OTHER_IMAGE; i++)
        if (ends_with_any(path, endings[i])) format = (sc_image_format)i;
    return format;
}

static scull_status decode(sc_decoding *d) {
    static scull_status (*const decoders[])(sc_decoding *) = {[SC_JPEG] = sc_decode_jpeg,
                                                              [SC_PNG] = sc_decode_png,
                                                              [SC_WEBP] = sc_decode_webp,
                                                              [SC_TIFF] = sc_decode_tiff,
                                                              [SC_BMP] = sc_decode_bmp};
    sc_image_format format = format_by_content(d->file.data, d->file.size);
    if (!d->file.size) return sc_fail(d->host, SCULL_ERR_DATA, "%s: it is empty", d->path);
    if (!format || sc_image_format_of(d->path, d->file.data, d->file.size) == SC_OTHER_IMAGE)
        return sc_fail(d->host, SCULL_ERR_DATA, "%s: it is no " SC_IMAGE_FORMATS " file", d->path);
    if (d->take_row) return decoders[format](d);
    d->facts = (sc_image_facts){.orientation = 1};
    SC_TRY(decoders[format](d));
    d->facts.is_white_ink = d->has_seen_ground && d->has_seen_ink && !d->has_seen_colour;
    return SCULL_OK;
}

/* Without memory, zlib reports damage and libexif finds no orientation. An allocation that succeeds
 * can set errno too, so a check, which can be repeated, gets a second try. */
scull_status sc_decode_image(sc_decoding *d) {
    for (int tries = d->take_row ? 1 : 2; tries; tries--) {
        errno = 0;
        scull_status status = decode(d);
        if (errno != ENOMEM || (d->take_row && !status)) return status;
    }
    return sc_fail(d->host, SCULL_ERR_MEMORY, "%s: out of memory", d->path);
}

scull_status sc_accept_image_size(sc_decoding *d, int64_t width, int64_t height) {
    if (d->take_row && (width != d->facts.width || height != d->facts.height))
        return sc_fail(d->host, SCULL_ERR_DATA, "%s: its size has changed", d->path);
    if (sc_max(width, height) > SC_LONGEST_SIDE || width * height > SC_MOST_PIXELS)
        return sc_fail(d->host, SCULL_ERR_DATA,
                       "%s: it has %" PRId64 "x%" PRId64
                       " pixels, but the most are %d on a side and %d in all",
                       d->path, width, height, SC_LONGEST_SIDE, SC_MOST_PIXELS);
    d->facts.width = (int32_t)width, d->facts.height = (int32_t)height;
    return SCULL_OK;
}

scull_status sc_read_orientation(sc_decoding *d, const void *tiff, size_t size) {
    size = (size_t)sc_min((int64_t)size, UINT16_MAX); /* all that libexif looks at */
    uint8_t *block = sc_alloc_raw(d->host, sizeof SC_EXIF_MARK + size, 1);
    ExifData *exif = block ? exif_data_new() : NULL;
    if (exif) {
        memcpy(block, SC_EXIF_MARK, sizeof SC_EXIF_MARK);
        memcpy(block + sizeof SC_EXIF_MARK, tiff, size);
        exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
        exif_data_load_data(exif, block, (unsigned)(sizeof SC_EXIF_MARK + size));
        const ExifEntry *tag = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
        ExifByteOrder order = exif_data_get_byte_order(exif);
        uint32_t value = !tag || !tag->data                 ? 0
                         : tag->format == EXIF_FORMAT_SHORT ? exif_get_short(tag->data, order)
                         : tag->format == EXIF_FORMAT_LONG  ? exif_get_long(tag->data, order)
                                                            : 0;
        if (value >= 1 && value <= 8) d->facts.orientation = (int32_t)value;
        exif_data_unref(exif);
    }
    sc_free(d->host, block);
    return exif ? SCULL_OK : sc_fail(d->host, SCULL_ERR_MEMORY, "%s: out of memory", d->path);
}

/* ---- Transparency ---- */

static uint32_t channel_at(const sc_decoding *d, const void *row, int64_t index) {
    return d->facts.is_deep ? ((const uint16_t *)row)[index] : ((const uint8_t *)row)[index];
}

static void survey_row(sc_decoding *d, const void *rgba, uint32_t top, bool is_premultiplied) {
    for (int64_t x = 0; x < d->facts.width; x++) {
        uint32_t alpha = channel_at(d, rgba, 4 * x + 3), white = is_premultiplied ? alpha : top;
        d->has_seen_ground |= alpha < top;
        d->has_seen_ink |= alpha > 0;
        if (alpha < top) d->facts.brightest = (uint16_t)top;
        for (int c = 0; c < 3; c++) {
            uint32_t level = channel_at(d, rgba, 4 * x + c);
            d->has_seen_colour |= alpha && level < white;
            if (level > d->facts.brightest) d->facts.brightest = (uint16_t)level;
        }
    }
}

void sc_give_rgba_row(sc_decoding *d, int64_t y, void *rgba, bool is_premultiplied) {
    uint32_t top = d->facts.is_deep ? UINT16_MAX : UINT8_MAX;
    if (!d->take_row) {
        survey_row(d, rgba, top, is_premultiplied);
        return;
    }
    for (int64_t x = 0; x < d->facts.width; x++) {
        uint32_t alpha = channel_at(d, rgba, 4 * x + 3);
        for (int c = 0; c < 3; c++) {
            uint32_t level = channel_at(d, rgba, 4 * x + c);
            if (alpha < top && !is_premultiplied) level = (level * alpha + top / 2) / top;
            if (!d->facts.is_white_ink) level = (uint32_t)sc_min(level + top - alpha, top);
            if (d->facts.is_deep)
                ((uint16_t *)rgba)[3 * x + c] = (uint16_t)level;
            else
                ((uint8_t *)rgba)[3 * x + c] = (uint8_t)level;
        }
    }
    d->take_row(d->user, y, rgba);
}
