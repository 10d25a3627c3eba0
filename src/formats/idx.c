#include "formats/idx.h"

enum { MAGIC_BYTES = 4, DIM_BYTES = 4 };

static sc_element element_of(unsigned char code) {
    switch (code) {
    case 0x08: return (sc_element){SC_ELEMENT_UNSIGNED, 1, .big_endian = true};
    case 0x09: return (sc_element){SC_ELEMENT_SIGNED, 1, .big_endian = true};
    case 0x0B: return (sc_element){SC_ELEMENT_SIGNED, 2, .big_endian = true};
    case 0x0C: return (sc_element){SC_ELEMENT_SIGNED, 4, .big_endian = true};
    case 0x0D: return (sc_element){SC_ELEMENT_FLOAT, 4, .big_endian = true};
    case 0x0E: return (sc_element){SC_ELEMENT_FLOAT, 8, .big_endian = true};
    default: return (sc_element){0};
    }
}

int sc_idx_rank(const sc_file_prefix *head) {
    const unsigned char *magic = head->bytes;
    bool is_idx = head->size >= MAGIC_BYTES && !magic[0] && !magic[1] &&
                  element_of(magic[2]).bytes && magic[3] <= SCULL_MAX_RANK;
    return is_idx ? magic[3] : 0;
}

static scull_status read_header(sc_stream *stream, sc_array *array) {
    sc_file_prefix head = {0};
    char dims[SCULL_MAX_RANK][DIM_BYTES];
    int64_t shape[SCULL_MAX_RANK];
    SC_TRY(sc_stream_read(stream, head.bytes, MAGIC_BYTES, &head.size));
    int rank = sc_idx_rank(&head), got;
    SC_TRY(sc_stream_read(stream, dims, rank * DIM_BYTES, &got));
    if (!rank || got < rank * DIM_BYTES)
        return sc_fail(stream->host, SCULL_ERR_DATA,
                       "%s: its IDX header is cut short or damaged; copy the file again",
                       stream->path);
    for (int i = 0; i < rank; i++)
        shape[i] = sc_element_integer(
            (sc_element){SC_ELEMENT_UNSIGNED, DIM_BYTES, .big_endian = true}, dims[i]);
    array->element = element_of(head.bytes[2]);
    array->layout = sc_dense(SCULL_DTYPE_ANY, rank, shape);
    return SCULL_OK;
}

/* Stops soon after `expected` bytes, so that a lying file costs no more than it claims or holds. */
static scull_status decompress(sc_arrays *arrays, sc_stream *stream, int64_t expected,
                               sc_blob *blob) {
    char chunk[1 << 15];
    sc_writer spool;
    sc_writer_spool(&spool, stream->host,
                    expected >= 0 && expected <= SC_LARGEST_IN_MEMORY ? expected : 0);
    for (int got = 1; got > 0 && spool.size <= expected && !spool.status;) {
        spool.status = sc_stream_read(stream, chunk, sizeof chunk, &got);
        sc_writer_put(&spool, chunk, got);
    }
    return sc_arrays_finish_spool(arrays, &spool, blob);
}

static scull_status read_array(sc_arrays *arrays, sc_stream *stream, sc_array array) {
    sc_blob blob;
    int64_t skipped = 0;
    SC_TRY(read_header(stream, &array));
    if (sc_stream_is_gzipped(stream)) {
        SC_TRY(sc_check_unpacked_size(stream->host, stream->path, stream->packed,
                                      sc_array_bytes(&array)));
        SC_TRY(decompress(arrays, stream, sc_array_bytes(&array), &blob));
    } else {
        SC_TRY(sc_arrays_map(arrays, stream->path, &blob));
        skipped = MAGIC_BYTES + array.layout.rank * DIM_BYTES;
    }
    SC_TRY(sc_check_data_size(stream->host, stream->path, &array, blob.size - skipped));
    array.data = blob.data + skipped;
    return sc_arrays_add(arrays, array);
}

scull_status sc_idx_read(sc_arrays *arrays, const char *path, const char *name) {
    sc_stream stream;
    SC_TRY(sc_stream_open(&stream, arrays->region.host, path));
    scull_status status = read_array(arrays, &stream, (sc_array){.name = name});
    sc_stream_close(&stream);
    return status;
}
