/* image.h: JPEG and PNG files as rows of 8-bit RGB, in the order that the file has them. Alpha is
 * dropped, 16 bits keep their high byte, and no colour profile is applied. */
#ifndef SC_IMAGE_H
#define SC_IMAGE_H

#include "base/file.h"

enum { SC_LONGEST_SIDE = 65500, SC_MOST_PIXELS = 1 << 28, SC_MOST_SHRINK = 8 };

typedef enum sc_image_format {
    SC_NO_IMAGE,
    SC_JPEG,
    SC_PNG,
    SC_OTHER_IMAGE /* such as HEIC or WebP */
} sc_image_format;
sc_image_format sc_image_format_of(const void *head, int64_t size);
/* What the file's name promises. */
sc_image_format sc_image_format_by_name(const char *path);

typedef struct sc_image_facts {
    int32_t width, height; /* as stored */
    int32_t orientation;   /* EXIF's, from 1 to 8 */
} sc_image_facts;

typedef struct sc_decoding {
    const scull_host *host;
    const char *path; /* for messages */
    sc_blob file;
    /* With no `take_row` the whole file is checked, and this is filled in. With one, it is what
     * that check found. */
    sc_image_facts facts;
    int shrink; /* 1; for a JPEG also 2, 4 or 8: the sides are divided by it, and rounded up */
    void (*take_row)(void *user, int64_t y, const uint8_t *rgb /* [width, 3] */);
    void *user;
} sc_decoding;
/* SCULL_ERR_DATA for a file that is cut short, damaged, too large or in another format. */
scull_status sc_decode_image(sc_decoding *d);

/* ---- For the decoders ---- */

scull_status sc_decode_jpeg(sc_decoding *d);
scull_status sc_decode_png(sc_decoding *d);
scull_status sc_accept_image_size(sc_decoding *d, int64_t width, int64_t height);
/* tiff: an EXIF block, from its byte-order mark on. One that makes no sense changes nothing. */
scull_status sc_read_orientation(sc_decoding *d, const void *tiff, size_t size);
#define SC_EXIF_MARK "Exif\0" /* with its final zero, what precedes that block in a JPEG */

#endif
