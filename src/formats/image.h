/* image.h: JPEG, PNG, WebP, TIFF and BMP files as rows of RGB, with 8 or 16 bits in a channel.
 * What is transparent is laid on white. No colour profile is applied, as in Pillow. */
#ifndef SC_IMAGE_H
#define SC_IMAGE_H

#include "base/file.h"

enum { SC_LONGEST_SIDE = 65500, SC_MOST_PIXELS = 1 << 28, SC_MOST_SHRINK = 8 };

typedef enum sc_image_format {
    SC_NO_IMAGE,
    SC_JPEG,
    SC_PNG,
    SC_WEBP,
    SC_TIFF,
    SC_BMP,
    SC_OTHER_IMAGE /* such as HEIC or GIF */
} sc_image_format;
#define SC_IMAGE_FORMATS "JPEG, PNG, WebP, TIFF or BMP"
/* By the first bytes; or where they are no image's, by what the name promises. */
sc_image_format sc_image_format_of(const char *path, const void *head, int64_t size);

typedef struct sc_image_facts {
    int32_t width, height; /* as stored */
    int32_t orientation;   /* EXIF's, from 1 to 8 */
    bool is_deep;          /* a channel has 16 bits */
    uint16_t brightest;    /* of the channels of a deep image */
    bool is_white_ink;     /* all that shows is white, so it is laid on black instead */
} sc_image_facts;

typedef struct sc_decoding {
    const scull_host *host;
    const char *path; /* for messages */
    sc_blob file;
    /* With no `take_row` the whole file is checked, and this is filled in. With one, it is what
     * that check found. */
    sc_image_facts facts;
    int shrink; /* 1; for a JPEG also 2, 4 or 8: the sides are divided by it, and rounded up */
    bool drops_alpha; /* a PNG's, and the low byte of its 16 bits */
    /* rgb: [width, 3] of uint8_t, or of uint16_t in a deep image. Rows come in any order. */
    void (*take_row)(void *user, int64_t y, const void *rgb);
    void *user;
    bool has_seen_ground, has_seen_ink, has_seen_colour; /* in a check */
} sc_decoding;
/* SCULL_ERR_DATA for a file that is cut short, damaged, too large or in another format. */
scull_status sc_decode_image(sc_decoding *d);

/* ---- For the decoders ---- */

scull_status sc_decode_jpeg(sc_decoding *d);
scull_status sc_decode_png(sc_decoding *d);
scull_status sc_decode_webp(sc_decoding *d);
scull_status sc_decode_tiff(sc_decoding *d);
scull_status sc_decode_bmp(sc_decoding *d);
bool sc_is_bmp(const void *head, int64_t size);
/* rgba: [width, 4], as deep as d->facts says, and overwritten. */
void sc_give_rgba_row(sc_decoding *d, int64_t y, void *rgba, bool is_premultiplied);
scull_status sc_accept_image_size(sc_decoding *d, int64_t width, int64_t height);
/* tiff: an EXIF block, from its byte-order mark on. One that makes no sense changes nothing. */
scull_status sc_read_orientation(sc_decoding *d, const void *tiff, size_t size);
#define SC_EXIF_MARK "Exif\0" /* with its final zero, what precedes that block in a JPEG */

#endif
