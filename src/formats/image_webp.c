/* image_webp.c: WebP through libwebp, which decodes the whole image at once. */
#include "formats/image.h"

#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

static scull_status checked(const sc_decoding *d, VP8StatusCode code) {
    if (code == VP8_STATUS_OK) return SCULL_OK;
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return sc_fail(d->host, SCULL_ERR_MEMORY, "%s: out of memory", d->path);
    return sc_fail(d->host, SCULL_ERR_DATA, "%s: this WebP cannot be read: it is %s", d->path,
                   code == VP8_STATUS_NOT_ENOUGH_DATA       ? "cut short"
                   : code == VP8_STATUS_UNSUPPORTED_FEATURE ? "an animation"
                                                            : "damaged");
}

static scull_status read_exif(sc_decoding *d) {
    WebPDemuxer *chunks =
        WebPDemux(&(WebPData){(const uint8_t *)d->file.data, (size_t)d->file.size});
    WebPChunkIterator exif;
    scull_status status = SCULL_OK;
    if (chunks && WebPDemuxGetChunk(chunks, "EXIF", 1, &exif)) {
        bool is_marked = exif.chunk.size >= sizeof SC_EXIF_MARK && /* as some writers do */
                         !memcmp(exif.chunk.bytes, SC_EXIF_MARK, sizeof SC_EXIF_MARK);
        size_t skipped = is_marked ? sizeof SC_EXIF_MARK : 0;
        status = sc_read_orientation(d, exif.chunk.bytes + skipped, exif.chunk.size - skipped);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPDemuxDelete(chunks);
    return status;
}

scull_status sc_decode_webp(sc_decoding *d) {
    const uint8_t *file = (const uint8_t *)d->file.data;
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return sc_fail(d->host, SCULL_ERR_UNSUPPORTED,
                       "%s: libwebp is not the version that Scull was built with", d->path);
    SC_TRY(checked(d, WebPGetFeatures(file, (size_t)d->file.size, &config.input)));
    if (config.input.has_animation) return checked(d, VP8_STATUS_UNSUPPORTED_FEATURE);
    SC_TRY(sc_accept_image_size(d, config.input.width, config.input.height));
    size_t height = (size_t)config.input.height, row_bytes = 4 * (size_t)config.input.width;
    uint8_t *rows = sc_alloc_raw(d->host, height, row_bytes);
    if (!rows) return SCULL_ERR_MEMORY;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){rows, (int)row_bytes, height * row_bytes};
    scull_status status = checked(d, WebPDecode(file, (size_t)d->file.size, &config));
    for (size_t y = 0; !status && y < height; y++)
        sc_give_rgba_row(d, (int64_t)y, rows + y * row_bytes, false);
    sc_free(d->host, rows);
    return status || d->take_row ? status : read_exif(d);
}
