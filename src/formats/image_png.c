/* image_png.c: PNG through libspng, a row at a time unless the image is interlaced. */
#include "formats/image.h"

#include <spng.h>

static scull_status checked(const sc_decoding *d, int error) {
    if (!error || error == SPNG_EOI) return SCULL_OK;
    return sc_fail(d->host, error == SPNG_EMEM ? SCULL_ERR_MEMORY : SCULL_ERR_DATA,
                   "%s: this PNG cannot be read: %s", d->path,
                   error == SPNG_IO_EOF ? "it is cut short" : spng_strerror(error));
}

static void give_row(sc_decoding *d, int format, int64_t y, uint8_t *row) {
    if (format != SPNG_FMT_RGB8)
        sc_give_rgba_row(d, y, row, false);
    else if (d->take_row)
        d->take_row(d->user, y, row);
}

static int format_for(sc_decoding *d, spng_ctx *png, const struct spng_ihdr *header) {
    struct spng_trns transparent;
    if (d->drops_alpha) return SPNG_FMT_RGB8;
    d->facts.is_deep = header->bit_depth == 16;
    if (d->facts.is_deep) return SPNG_FMT_RGBA16;
    bool has_alpha = header->color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
                     header->color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA ||
                     !spng_get_trns(png, &transparent);
    return has_alpha ? SPNG_FMT_RGBA8 : SPNG_FMT_RGB8;
}

static scull_status read_rows(sc_decoding *d, spng_ctx *png, const struct spng_ihdr *header) {
    int format = format_for(d, png, header);
    bool is_plain = format == SPNG_FMT_RGB8;
    size_t bytes = (size_t)header->width * (is_plain ? 3 : format == SPNG_FMT_RGBA8 ? 4 : 8);
    /* Each pass over an interlaced image adds to all parts of it. */
    bool is_held = header->interlace_method && (d->take_row || !is_plain);
    size_t held = is_held ? header->height : 1;
    uint8_t *rows = sc_alloc_raw(d->host, held, bytes);
    if (!rows) return SCULL_ERR_MEMORY;
    int error = spng_decode_image(png, NULL, 0, format,
                                  SPNG_DECODE_PROGRESSIVE | (is_plain ? 0 : SPNG_DECODE_TRNS));
    for (struct spng_row_info at; !error && !(error = spng_get_row_info(png, &at));) {
        error = spng_decode_row(png, rows + at.row_num % held * bytes, bytes);
        if (!is_held && (!error || error == SPNG_EOI)) give_row(d, format, at.row_num, rows);
    }
    for (size_t y = 0; is_held && error == SPNG_EOI && y < held; y++)
        give_row(d, format, (int64_t)y, rows + y * bytes);
    sc_free(d->host, rows);
    return checked(d, error);
}

static scull_status decode(sc_decoding *d, spng_ctx *png) {
    enum { MOST_METADATA = 64 << 20 /* bytes, once it is decompressed */ };
    struct spng_ihdr header;
    struct spng_exif exif;
    SC_TRY(checked(d, spng_set_chunk_limits(png, MOST_METADATA, MOST_METADATA)));
    SC_TRY(checked(d, spng_set_png_buffer(png, d->file.data, (size_t)d->file.size)));
    SC_TRY(checked(d, spng_get_ihdr(png, &header)));
    SC_TRY(sc_accept_image_size(d, header.width, header.height));
    SC_TRY(read_rows(d, png, &header));
    if (d->take_row) return SCULL_OK;
    /* EXIF may follow the pixels. Damage there costs none of them. */
    if (spng_get_exif(png, &exif) && (spng_decode_chunks(png) || spng_get_exif(png, &exif)))
        return SCULL_OK;
    return sc_read_orientation(d, exif.data, exif.length);
}

scull_status sc_decode_png(sc_decoding *d) {
    spng_ctx *png = spng_ctx_new(0);
    scull_status status = png ? decode(d, png) : checked(d, SPNG_EMEM);
    spng_ctx_free(png);
    return status;
}
