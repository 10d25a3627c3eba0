/* image_tiff.c: TIFF through libtiff, with handlers of our own so that it prints nothing. Grey and
 * RGB are read as they are stored, to keep 16 bits. libtiff converts all other colours to RGB. */
#include "base/region.h"
#include "base/shape.h"
#include "formats/image.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <tiffio.h>

enum { MOST_CHANNELS = 4, MOST_PAGES_LOOKED_AT = 64, REASON_SIZE = 1024 /* libtiff's own */ };

typedef struct reader {
    sc_decoding *d;
    sc_region scratch;
    TIFF *tiff;
    uint64_t position;
    char reason[REASON_SIZE]; /* libtiff's first error */
    uint16_t channels, bits, photometric;
    uint16_t extra; /* what a channel after the colours is: an EXTRASAMPLE_ value */
} reader;

/* ---- What libtiff calls ---- */

static tmsize_t on_read(thandle_t handle, void *into, tmsize_t size) {
    reader *r = handle;
    if (size < 0 || r->position >= (uint64_t)r->d->file.size) return 0;
    size = (tmsize_t)sc_min(size, r->d->file.size - (int64_t)r->position);
    memcpy(into, r->d->file.data + r->position, (size_t)size);
    r->position += (uint64_t)size;
    return size;
}

static tmsize_t on_write(thandle_t handle, void *from, tmsize_t size) {
    (void)handle, (void)from, (void)size;
    return -1;
}

static toff_t on_size(thandle_t handle) { return (toff_t)((reader *)handle)->d->file.size; }

static toff_t on_seek(thandle_t handle, toff_t offset, int whence) {
    reader *r = handle;
    r->position = offset + (whence == SEEK_CUR ? r->position : whence == SEEK_END ? on_size(r) : 0);
    return r->position;
}

static int on_close(thandle_t handle) {
    (void)handle;
    return 0;
}

/* These two give 1, which keeps a message from the process's handlers. */
SC_PRINTF(4, 0)
static int on_error(TIFF *tiff, void *user, const char *where, const char *format, va_list values) {
    reader *r = user;
    (void)tiff, (void)where;
    if (!*r->reason) vsnprintf(r->reason, sizeof r->reason, format, values);
    return 1;
}

static int on_warning(TIFF *tiff, void *user, const char *where, const char *format,
                      va_list values) {
    (void)tiff, (void)user, (void)where, (void)format, (void)values;
    return 1;
}

/* ---- The header ---- */

static scull_status refuse(const reader *r, const char *reason) {
    return sc_fail(r->d->host, SCULL_ERR_DATA, "%s: this TIFF cannot be read: %.300s", r->d->path,
                   *reason ? reason : "it is damaged");
}

static uint16_t short_tag(const reader *r, uint32_t tag, uint16_t otherwise) {
    uint16_t value;
    return TIFFGetField(r->tiff, tag, &value) ? value : otherwise;
}

static uint32_t long_tag(const reader *r, uint32_t tag, uint32_t otherwise) {
    uint32_t value;
    return TIFFGetField(r->tiff, tag, &value) ? value : otherwise;
}

/* Thumbnails, the smaller levels of a pyramid and masks are no pages. */
static scull_status refuse_more_pages(reader *r) {
    if (TIFFLastDirectory(r->tiff)) return SCULL_OK;
    for (int i = 0; i < MOST_PAGES_LOOKED_AT && TIFFReadDirectory(r->tiff); i++)
        if (!(long_tag(r, TIFFTAG_SUBFILETYPE, 0) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)))
            return refuse(r, "it has several pages; save each as a file");
    return SCULL_OK;
}

static scull_status read_header(reader *r) {
    uint16_t extras = 0, *kinds, compression = short_tag(r, TIFFTAG_COMPRESSION, COMPRESSION_NONE);
    r->channels = short_tag(r, TIFFTAG_SAMPLESPERPIXEL, 1);
    r->bits = short_tag(r, TIFFTAG_BITSPERSAMPLE, 1);
    r->photometric = short_tag(r, TIFFTAG_PHOTOMETRIC,
                               r->channels < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
    if (TIFFGetField(r->tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds) && extras) r->extra = *kinds;
    /* The libraries behind these two end the process when they run out of memory. */
    if (compression == COMPRESSION_JBIG || compression == COMPRESSION_LERC)
        return refuse(r, "it is compressed with JBIG or LERC; save it with another method");
    if (short_tag(r, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT) != SAMPLEFORMAT_UINT || r->bits > 16)
        return refuse(r, "its pixels are floats, signed or of over 16 bits, so nothing says which "
                         "value is white; save it with 8 or 16 bits, or as an array");
    bool is_grey = r->photometric <= PHOTOMETRIC_MINISBLACK;
    if (r->channels > (is_grey ? 2 : MOST_CHANNELS) ||
        (r->photometric == PHOTOMETRIC_RGB && r->channels < 3))
        return refuse(r,
                      "its bands are not grey or RGB, with or without alpha; save it as an array");
    uint16_t orientation = short_tag(r, TIFFTAG_ORIENTATION, 1);
    if (orientation >= 1 && orientation <= 8) r->d->facts.orientation = orientation;
    return sc_accept_image_size(r->d, long_tag(r, TIFFTAG_IMAGEWIDTH, 0),
                                long_tag(r, TIFFTAG_IMAGELENGTH, 0));
}

/* ---- Grey and RGB ---- */

/* The strips or the tiles. */
typedef struct blocks {
    int64_t width, height, planes;
    int64_t pixel_bytes, bytes; /* in one plane, of a pixel and of a block */
    uint8_t *one;               /* [height, width, channels / planes] */
    uint8_t *band;              /* [height, the image's width, channels]: a row of blocks */
} blocks;

static scull_status read_band(reader *r, const blocks *b, uint32_t top, int64_t rows) {
    int64_t width = r->d->facts.width, all_planes = b->pixel_bytes * b->planes;
    for (uint16_t plane = 0; plane < b->planes; plane++) {
        for (int64_t left = 0; left < width; left += b->width) {
            tmsize_t size =
                TIFFIsTiled(r->tiff)
                    ? TIFFReadEncodedTile(r->tiff,
                                          TIFFComputeTile(r->tiff, (uint32_t)left, top, 0, plane),
                                          b->one, b->bytes)
                    : TIFFReadEncodedStrip(r->tiff, TIFFComputeStrip(r->tiff, top, plane), b->one,
                                           b->bytes);
            if (size < rows * b->width * b->pixel_bytes) return refuse(r, r->reason);
            for (int64_t y = 0; y < rows; y++)
                for (int64_t x = 0; x < sc_min(b->width, width - left); x++)
                    memcpy(b->band + (y * width + left + x) * all_planes + plane * b->pixel_bytes,
                           b->one + (y * b->width + x) * b->pixel_bytes, (size_t)b->pixel_bytes);
        }
    }
    return SCULL_OK;
}

/* stored: [width, channels]. rgba: [width, 4]. */
static void spread_row(const reader *r, const uint8_t *stored, uint8_t *rgba) {
    int64_t bytes = r->bits / 8, colours = r->photometric == PHOTOMETRIC_RGB ? 3 : 1;
    bool has_alpha = r->channels > colours && r->extra != EXTRASAMPLE_UNSPECIFIED;
    uint8_t invert = r->photometric == PHOTOMETRIC_MINISWHITE ? UINT8_MAX : 0;
    for (int64_t x = 0; x < r->d->facts.width; x++, stored += r->channels * bytes) {
        for (int64_t c = 0; c < 3; c++)
            for (int64_t i = 0; i < bytes; i++) *rgba++ = stored[c % colours * bytes + i] ^ invert;
        for (int64_t i = 0; i < bytes; i++)
            *rgba++ = has_alpha ? stored[colours * bytes + i] : UINT8_MAX;
    }
}

/* A band after the colours may be padding, or alpha or infrared that nothing marks as such. */
static bool has_unknown_band(const reader *r, const uint8_t *stored, int64_t pixels) {
    int64_t bytes = r->bits / 8, colours = r->photometric == PHOTOMETRIC_RGB ? 3 : 1;
    if (r->channels == colours || r->extra != EXTRASAMPLE_UNSPECIFIED) return false;
    const uint8_t *first = stored + colours * bytes;
    for (int64_t i = 1; i < pixels; i++)
        if (memcmp(first + i * r->channels * bytes, first, (size_t)bytes) != 0) return true;
    return false;
}

static scull_status read_as_stored(reader *r) {
    sc_decoding *d = r->d;
    int64_t width = d->facts.width, height = d->facts.height;
    blocks b = {width, sc_min(long_tag(r, TIFFTAG_ROWSPERSTRIP, UINT32_MAX), height), .planes = 1};
    if (TIFFIsTiled(r->tiff))
        b.width = long_tag(r, TIFFTAG_TILEWIDTH, 0), b.height = long_tag(r, TIFFTAG_TILELENGTH, 0);
    if (sc_min(b.width, b.height) < 1 || sc_max(b.width, b.height) > SC_LONGEST_SIDE ||
        b.width * b.height > SC_MOST_PIXELS)
        return refuse(r, "its strips or tiles are empty or too large");
    if (short_tag(r, TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE) b.planes = r->channels;
    b.pixel_bytes = r->channels / b.planes * (r->bits / 8);
    b.bytes = b.width * b.height * b.pixel_bytes;
    int64_t row_bytes = width * b.planes * b.pixel_bytes;
    uint8_t *rgba = sc_region_alloc(&r->scratch, (size_t)width, 4 * sizeof(uint16_t));
    b.one = sc_alloc_raw(d->host, (size_t)b.bytes, 1);
    b.band = sc_alloc_raw(d->host, (size_t)sc_min(b.height, height), (size_t)row_bytes);
    scull_status status = rgba && b.one && b.band ? SCULL_OK : SCULL_ERR_MEMORY;
    d->facts.is_deep = r->bits == 16;
    for (int64_t top = 0; !status && top < height; top += b.height) {
        int64_t rows = sc_min(b.height, height - top);
        status = read_band(r, &b, (uint32_t)top, rows);
        if (!status && has_unknown_band(r, b.band, rows * width))
            status = refuse(r, "its last band is neither a colour nor marked as alpha; drop it, or "
                               "save the image as a PNG or an array");
        for (int64_t y = 0; !status && y < rows; y++) {
            spread_row(r, b.band + y * row_bytes, rgba);
            sc_give_rgba_row(d, top + y, rgba, r->extra == EXTRASAMPLE_ASSOCALPHA);
        }
    }
    sc_free(d->host, b.one);
    sc_free(d->host, b.band);
    return status;
}

/* ---- Palettes, fewer bits, YCbCr, CMYK ---- */

static scull_status read_converted(reader *r) {
    sc_decoding *d = r->d;
    size_t width = (size_t)d->facts.width, height = (size_t)d->facts.height;
    if (!TIFFRGBAImageOK(r->tiff, r->reason)) return refuse(r, r->reason);
    uint8_t *rgba = sc_region_alloc(&r->scratch, width, 4);
    uint32_t *pixels = rgba ? sc_alloc_raw(d->host, width * height, sizeof *pixels) : NULL;
    if (!pixels) return SCULL_ERR_MEMORY;
    /* Asked for the file's own orientation, it leaves the rows as they are stored. */
    bool is_read = TIFFReadRGBAImageOriented(r->tiff, (uint32_t)width, (uint32_t)height, pixels,
                                             d->facts.orientation, 1);
    for (size_t y = 0; is_read && y < height; y++) {
        for (size_t i = 0; i < 4 * width; i++)
            rgba[i] = (uint8_t)(pixels[y * width + i / 4] >> i % 4 * 8);
        sc_give_rgba_row(d, (int64_t)y, rgba, true);
    }
    sc_free(d->host, pixels);
    return is_read ? SCULL_OK : refuse(r, r->reason);
}

static scull_status decode(reader *r) {
    SC_TRY(read_header(r));
    *r->reason = 0; /* of a tag that does not matter */
    bool is_plain = r->photometric <= PHOTOMETRIC_RGB && (r->bits == 8 || r->bits == 16);
    SC_TRY(is_plain ? read_as_stored(r) : read_converted(r));
    return r->d->take_row ? SCULL_OK : refuse_more_pages(r);
}

/* libtiff leaves a tag NULL where it had no memory for it, and later reads through that. An
 * allocation that succeeds can set errno too, hence the second try. */
static scull_status open_tiff(reader *r, TIFFOpenOptions *options) {
    for (int tries = 2; options && tries; tries--) {
        errno = 0, r->position = 0;
        r->tiff = TIFFClientOpenExt("the file", "r", r, on_read, on_write, on_seek, on_close,
                                    on_size, NULL, NULL, options);
        if (errno != ENOMEM) return r->tiff ? SCULL_OK : refuse(r, r->reason);
        if (r->tiff) TIFFClose(r->tiff);
        r->tiff = NULL;
    }
    return sc_fail(r->d->host, SCULL_ERR_MEMORY, "%s: out of memory", r->d->path);
}

scull_status sc_decode_tiff(sc_decoding *d) {
    reader r = {d, .scratch.host = d->host};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (options) {
        TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, &r);
        TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, NULL);
        TIFFOpenOptionsSetMaxSingleMemAlloc(options, (tmsize_t)SC_MOST_PIXELS * 8);
    }
    scull_status status = open_tiff(&r, options);
    TIFFOpenOptionsFree(options);
    if (!status) status = decode(&r);
    if (r.tiff) TIFFClose(r.tiff);
    sc_region_free(&r.scratch);
    return status;
}
