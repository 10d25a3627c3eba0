/* image_jpeg.c: libjpeg-turbo, kept from ending the process or printing. Its integer transforms
 * give the same pixels with any vector instructions or none. */
#include "formats/image.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h> /* needs stdio.h first */

#include <jerror.h>

enum { MOST_SCANS = 500 /* each is a pass over the whole image; encoders write about ten */ };

typedef struct decoder {
    struct jpeg_decompress_struct jpeg; /* first: the callbacks get its address */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf way_out;
    sc_decoding *d;
    scull_status status;
    bool may_lack_end; /* rows that are missing would be noticed without the end marker */
} decoder;

static void give_up(decoder *self, scull_status status, const char *reason) {
    self->status =
        sc_fail(self->d->host, status, "%s: this JPEG cannot be read: %s", self->d->path, reason);
    longjmp(self->way_out, 1);
}

static void on_error(j_common_ptr jpeg) {
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    give_up((decoder *)jpeg,
            jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? SCULL_ERR_MEMORY : SCULL_ERR_DATA, reason);
}

/* For lost pixels the library only warns, and makes some up. Cameras cause the other warnings. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 &&
        (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
         (code == JWRN_JPEG_EOF && !((decoder *)jpeg)->may_lack_end)))
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    decoder *self = (decoder *)jpeg;
    if (self->jpeg.input_scan_number > MOST_SCANS)
        give_up(self, SCULL_ERR_DATA, "it has too many scans");
}

/* In place. Adobe's files hold what each ink leaves of the light, and others the ink. */
static void cmyk_to_rgb(uint8_t *row, size_t width, bool is_adobes) {
    unsigned invert = is_adobes ? 0 : UINT8_MAX;
    for (size_t x = 0; x < width; x++) {
        unsigned light = row[4 * x + 3] ^ invert;
        for (size_t c = 0; c < 3; c++)
            row[3 * x + c] = (uint8_t)(((row[4 * x + c] ^ invert) * light + 127) / 255);
    }
}

static scull_status decode(decoder *self) {
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    sc_decoding *d = self->d;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &self->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)d->file.data, (unsigned long)d->file.size);
    if (!d->take_row) jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    SC_TRY(sc_accept_image_size(d, jpeg->image_width, jpeg->image_height));
    const struct jpeg_marker_struct *exif = jpeg->marker_list;
    while (exif && (exif->data_length < sizeof SC_EXIF_MARK ||
                    memcmp(exif->data, SC_EXIF_MARK, sizeof SC_EXIF_MARK) != 0))
        exif = exif->next;
    if (exif)
        SC_TRY(sc_read_orientation(d, exif->data + sizeof SC_EXIF_MARK,
                                   exif->data_length - sizeof SC_EXIF_MARK));

    bool is_cmyk = jpeg->num_components == 4;
    self->may_lack_end = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg->scale_num = 1;
    jpeg->scale_denom = d->take_row ? (unsigned)d->shrink : SC_MOST_SHRINK;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY row =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * 4, 1);
    for (int64_t y = 0; y < jpeg->output_height; y++) {
        jpeg_read_scanlines(jpeg, row, 1);
        if (is_cmyk) cmyk_to_rgb(*row, jpeg->output_width, jpeg->saw_Adobe_marker);
        if (d->take_row) d->take_row(d->user, y, *row);
    }
    return SCULL_OK;
}

/* All that a jump leaves behind is in `self`, which is not this function's own. */
static void try_decoding(decoder *self) {
    if (!setjmp(self->way_out)) self->status = decode(self);
}

scull_status sc_decode_jpeg(sc_decoding *d) {
    decoder self = {.d = d, .progress.progress_monitor = on_progress};
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    try_decoding(&self);
    jpeg_destroy_decompress(&self.jpeg);
    return self.status;
}
