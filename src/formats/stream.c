#include "formats/stream.h"

#include "base/file.h"
#include "formats/npz.h"
#include "formats/xlsx.h"

#include <zlib.h>

static scull_status out_of_memory(const sc_stream *stream) {
    return sc_fail(stream->host, SCULL_ERR_MEMORY, "%s: out of memory", stream->path);
}

scull_status sc_check_unpacked_size(const scull_host *host, const char *path, int64_t packed,
                                    int64_t unpacked) {
    enum { ALWAYS_ALLOWED = 64 << 20, GREATEST_RATIO = 500 }; /* zeros alone give about 1000 */
    if (unpacked <= ALWAYS_ALLOWED || unpacked / GREATEST_RATIO <= packed) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: it would unpack to over %d MiB and %d times its size; if that is right, "
                   "save it again without compression",
                   path, ALWAYS_ALLOWED >> 20, GREATEST_RATIO);
}

scull_status sc_stream_open(sc_stream *stream, const scull_host *host, const char *path) {
    int descriptor;
    *stream = (sc_stream){host, path, .packed = sc_file_size(host, path)};
    SC_TRY(sc_file_open(host, path, &descriptor));
    stream->file = gzdopen(descriptor, "rb");
    if (stream->file) return SCULL_OK;
    sc_file_close(descriptor);
    return out_of_memory(stream);
}

bool sc_stream_is_gzipped(const sc_stream *stream) { return !gzdirect(stream->file); }

scull_status sc_stream_read(sc_stream *stream, void *bytes, int size, int *got) {
    int error;
    *got = gzread(stream->file, bytes, (unsigned)size);
    gzerror(stream->file, &error); /* gzread alone shows a cut file as a plain end */
    stream->given += *got;
    if (error == Z_OK)
        return sc_check_unpacked_size(stream->host, stream->path, stream->packed, stream->given);
    if (error == Z_MEM_ERROR) return out_of_memory(stream);
    if (error == Z_ERRNO)
        return sc_fail(stream->host, SCULL_ERR_FILE, "%s: cannot read it", stream->path);
    return sc_fail(stream->host, SCULL_ERR_DATA,
                   "%s: its gzip data is %s; copy or download the file again", stream->path,
                   error == Z_BUF_ERROR ? "cut short" : "damaged");
}

void sc_stream_close(sc_stream *stream) {
    if (stream->file) gzclose(stream->file);
    stream->file = NULL;
}

scull_status sc_read_file_prefix(const scull_host *host, const char *path, sc_file_prefix *head) {
    sc_stream stream;
    *head = (sc_file_prefix){0};
    SC_TRY(sc_stream_open(&stream, host, path));
    scull_status status = sc_stream_read(&stream, head->bytes, sizeof head->bytes, &head->size);
    head->is_gzipped = sc_stream_is_gzipped(&stream);
    sc_stream_close(&stream);
    return status || !sc_is_zip(head) ? status : sc_is_workbook(host, path, &head->is_workbook);
}
