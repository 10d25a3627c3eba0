/* image_bmp.c: Windows' and OS/2's bitmaps: a palette, with or without runs, or bit fields. */
#include "base/shape.h"
#include "formats/image.h"

#include <string.h>

/* Offsets in the file, but for the shorter header of OS/2. */
enum { START_AT = 10, HEADER_AT = 14, WIDTH_AT = 18, COMPRESSION_AT = 30, COLOURS_AT = 46 };
enum { MASKS_AT = 54, OS2_HEADER = 12, WINDOWS_HEADER = 40, HEADER_WITH_ALPHA = 56 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, FIELDS, FIELDS_WITH_ALPHA = 6 }; /* the compression */

typedef struct bitmap {
    sc_decoding *d;
    const uint8_t *pixels; /* [size] */
    int64_t size, width, height, row_bytes;
    bool is_top_down;
    uint32_t bits, compression, masks[4];
    uint8_t palette[256][4];
} bitmap;

static uint32_t little_endian(const uint8_t *at, int64_t bytes) {
    uint32_t value = 0;
    while (bytes--) value = value << 8 | at[bytes];
    return value;
}

/* 0 past the end of the file. */
static uint32_t field(sc_blob file, int64_t at, int64_t bytes) {
    return at + bytes <= file.size ? little_endian((const uint8_t *)file.data + at, bytes) : 0;
}

/* Text can begin with "BM" too. */
bool sc_is_bmp(const void *head, int64_t size) {
    uint32_t header = field((sc_blob){.data = head, .size = size}, HEADER_AT, 2);
    return (header == OS2_HEADER || (header >= WINDOWS_HEADER && header <= 124)) &&
           !memcmp(head, "BM", 2);
}

static scull_status refuse(const bitmap *b, const char *reason) {
    return sc_fail(b->d->host, SCULL_ERR_DATA, "%s: this BMP cannot be read: %s", b->d->path,
                   reason);
}

static void read_colours(bitmap *b, int64_t header) {
    static const uint32_t usual[2][3] = {{0xff0000, 0xff00, 0xff}, {0x7c00, 0x3e0, 0x1f}};
    sc_blob file = b->d->file;
    bool has_fields = b->compression >= FIELDS;
    for (int64_t c = 0; c < 3; c++)
        b->masks[c] = has_fields ? field(file, MASKS_AT + 4 * c, 4) : usual[b->bits == 16][c];
    if (has_fields && (header >= HEADER_WITH_ALPHA || b->compression == FIELDS_WITH_ALPHA))
        b->masks[3] = field(file, MASKS_AT + 12, 4);
    int64_t entry = header == OS2_HEADER ? 3 : 4;
    int64_t count = header == OS2_HEADER ? 0 : field(file, COLOURS_AT, 4);
    for (int64_t i = 0; i < 256; i++) {
        for (int64_t c = 0; c < 3 && (!count || i < count); c++)
            b->palette[i][c] = (uint8_t)field(file, HEADER_AT + header + entry * i + 2 - c, 1);
        b->palette[i][3] = UINT8_MAX;
    }
}

static scull_status read_header(bitmap *b) {
    sc_blob file = b->d->file;
    int64_t header = field(file, HEADER_AT, 4), start = field(file, START_AT, 4);
    int64_t side = header == OS2_HEADER ? 2 : 4;
    b->width = (int32_t)field(file, WIDTH_AT, side);
    b->height = (int32_t)field(file, WIDTH_AT + side, side);
    b->bits = field(file, WIDTH_AT + 2 * side + 2, 2);
    b->compression = header == OS2_HEADER ? PLAIN : field(file, COMPRESSION_AT, 4);
    b->is_top_down = b->height < 0;
    if (b->is_top_down) b->height = -b->height;
    if (start >= file.size) return refuse(b, "it is cut short");
    if (start < HEADER_AT + header || sc_min(b->width, b->height) < 1)
        return refuse(b, "its header is damaged");
    uint32_t bits = b->bits, how = b->compression;
    bool has_fields = how == FIELDS || how == FIELDS_WITH_ALPHA;
    if (!((how == PLAIN && (bits == 1 || bits == 2 || bits == 4 || bits == 8)) ||
          ((how == PLAIN || has_fields) && (bits == 16 || bits == 24 || bits == 32)) ||
          (how == RUNS_OF_8 && bits == 8) || (how == RUNS_OF_4 && bits == 4)))
        return refuse(b, "its compression or its depth is of an unknown kind");
    b->pixels = (const uint8_t *)file.data + start, b->size = file.size - start;
    b->row_bytes = (b->width * bits + 31) / 32 * 4;
    read_colours(b, header);
    return sc_accept_image_size(b->d, b->width, b->height);
}

/* Pixel x of a row, whose first is in the high bits of a byte. */
static uint32_t pixel_at(const bitmap *b, const uint8_t *row, int64_t x) {
    int64_t bit = x * b->bits;
    if (b->bits >= 8) return little_endian(row + bit / 8, b->bits / 8);
    return (uint32_t)row[bit / 8] >> (8 - b->bits - bit % 8) & ((1u << b->bits) - 1);
}

/* rgba: [width, 4] */
static void give_row(const bitmap *b, int64_t row, uint8_t *rgba) {
    sc_give_rgba_row(b->d, b->is_top_down ? row : b->height - 1 - row, rgba, false);
}

/* Many programs declare alpha and leave it 0. */
static bool uses_alpha(const bitmap *b) {
    for (int64_t y = 0; b->masks[3] && y < b->height; y++)
        for (int64_t x = 0; x < b->width; x++)
            if (pixel_at(b, b->pixels + y * b->row_bytes, x) & b->masks[3]) return true;
    return false;
}

static scull_status read_rows(bitmap *b, uint8_t *rgba) {
    if ((b->height - 1) * b->row_bytes + sc_ceil_div(b->width * b->bits, 8) > b->size)
        return refuse(b, "it is cut short");
    if (!uses_alpha(b)) b->masks[3] = 0;
    for (int64_t y = 0; y < b->height; y++) {
        for (int64_t x = 0; x < b->width; x++) {
            uint32_t pixel = pixel_at(b, b->pixels + y * b->row_bytes, x);
            for (int64_t c = 0; c < 4; c++)
                rgba[4 * x + c] =
                    b->bits <= 8  ? b->palette[pixel][c]
                    : b->masks[c] ? (uint8_t)((uint64_t)(pixel & b->masks[c]) * 255 / b->masks[c])
                    : c == 3      ? UINT8_MAX
                                  : 0;
        }
        give_row(b, y, rgba);
    }
    return SCULL_OK;
}

/* Pixels that the runs pass over get the first colour. */
static void clear_row(const bitmap *b, uint8_t *rgba) {
    for (int64_t x = 0; x < b->width; x++) memcpy(rgba + 4 * x, b->palette[0], 4);
}

/* Pairs of a count and a value; or of 0 and an escape, of which 3 and above count plain pixels. */
static scull_status read_runs(const bitmap *b, uint8_t *rgba) {
    enum { END_OF_ROW, END_OF_IMAGE, MOVE };
    /* Two bytes give at most 255 pixels. Escapes could pass over millions, each of which is work.
     */
    if (b->width * b->height > 1024 * b->size) return refuse(b, "its runs leave most of it out");
    clear_row(b, rgba);
    for (int64_t at = 0, x = 0, y = 0; y < b->height;) {
        if (at + 2 > b->size) return refuse(b, "it is cut short");
        const uint8_t *code = b->pixels + at;
        int64_t count = code[0] ? code[0] : code[1] > MOVE ? code[1] : 0, down = 0;
        at += 2 + (code[0] ? 0 : code[1] == MOVE ? 2 : (count * b->bits + 15) / 16 * 2);
        if (at > b->size) return refuse(b, "it is cut short");
        for (int64_t i = 0; i < count && x < b->width; i++, x++) {
            uint32_t index =
                code[0] ? pixel_at(b, code + 1, i % (8 / b->bits)) : pixel_at(b, code + 2, i);
            memcpy(rgba + 4 * x, b->palette[index], 4);
        }
        if (!count && code[1] == END_OF_ROW) x = 0, down = 1;
        if (!count && code[1] == END_OF_IMAGE) down = b->height;
        if (!count && code[1] == MOVE) x += code[2], down = code[3];
        for (; down && y < b->height; down--) give_row(b, y++, rgba), clear_row(b, rgba);
    }
    return SCULL_OK;
}

scull_status sc_decode_bmp(sc_decoding *d) {
    bitmap b = {.d = d};
    SC_TRY(read_header(&b));
    uint8_t *rgba = sc_alloc_raw(d->host, (size_t)b.width, 4);
    if (!rgba) return SCULL_ERR_MEMORY;
    bool has_runs = b.compression == RUNS_OF_8 || b.compression == RUNS_OF_4;
    scull_status status = has_runs ? read_runs(&b, rgba) : read_rows(&b, rgba);
    sc_free(d->host, rgba);
    return status;
}
