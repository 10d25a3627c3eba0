#include "formats/image.h"

#include "base/list.h"
#include "base/shape.h"

#include <errno.h>
#include <inttypes.h>
#include <libexif/exif-data.h>
#include <string.h>

#define OTHER_ENDINGS                                                                              \
    ".heic|.heif|.avif|.webp|.gif|.bmp|.tif|.tiff|.jxl|.jp2|.ppm|.pgm|.tga|.psd|.svg|.dcm|"        \
    ".dng|.cr2|.cr3|.nef|.arw|.orf|.raf|.rw2"

sc_image_format sc_image_format_of(const void *head, int64_t size) {
    static const struct {
        char mark[9];
        uint8_t at;
        uint8_t format;
    } marks[] = {{"\xff\xd8\xff", 0, SC_JPEG},    {"\x89PNG\r\n\x1a\n", 0, SC_PNG},
                 {"WEBPVP8", 8, SC_OTHER_IMAGE},  {"ftyphei", 4, SC_OTHER_IMAGE},
                 {"ftypmif1", 4, SC_OTHER_IMAGE}, {"ftypavif", 4, SC_OTHER_IMAGE},
                 {"GIF87a", 0, SC_OTHER_IMAGE},   {"GIF89a", 0, SC_OTHER_IMAGE}};
    for (int i = 0; i < SC_COUNT(marks); i++) {
        size_t length = strlen(marks[i].mark);
        if (size >= marks[i].at + (int64_t)length &&
            !memcmp((const char *)head + marks[i].at, marks[i].mark, length))
            return (sc_image_format)marks[i].format;
    }
    return SC_NO_IMAGE;
}

static bool ends_with_any(const char *path, const char *endings) {
    for (sc_entry ending; sc_next_entry(&endings, '|', &ending);)
        if (sc_path_ends_with(path, ending.chars)) return true;
    return false;
}

sc_image_format sc_image_format_by_name(const char *path) {
    return ends_with_any(path, ".jpg|.jpeg|.jpe|.jfif") ? SC_JPEG
           : ends_with_any(path, ".png")                ? SC_PNG
           : ends_with_any(path, OTHER_ENDINGS)         ? SC_OTHER_IMAGE
                                                        : SC_NO_IMAGE;
}

static scull_status decode(sc_decoding *d) {
    sc_image_format format = sc_image_format_of(d->file.data, d->file.size);
    if (!d->take_row) d->facts.orientation = 1;
    if (format == SC_JPEG) return sc_decode_jpeg(d);
    if (format == SC_PNG) return sc_decode_png(d);
    return sc_fail(d->host, SCULL_ERR_DATA, "%s: it is %s", d->path,
                   d->file.size ? "neither a JPEG nor a PNG" : "empty");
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
