/* stream.h: a file read from start to end, and decompressed on the way if it is gzipped. */
#ifndef SC_STREAM_H
#define SC_STREAM_H

#include "base/host.h"

typedef struct sc_stream {
    const scull_host *host;
    const char *path;
    struct gzFile_s *file;
    int64_t packed, given; /* bytes in the file, and read from it so far */
} sc_stream;

/* Refuses a file that unpacks to far more than real data does, before it fills the disk. */
scull_status sc_check_unpacked_size(const scull_host *host, const char *path, int64_t packed,
                                    int64_t unpacked);

scull_status sc_stream_open(sc_stream *stream, const scull_host *host, const char *path);
bool sc_stream_is_gzipped(const sc_stream *stream);
/* *got is less than `size` only at the end. A cut or damaged gzip file is an error. */
scull_status sc_stream_read(sc_stream *stream, void *bytes, int size, int *got);
void sc_stream_close(sc_stream *stream);

/* The first bytes of a file, to tell its format by. */
typedef struct sc_file_prefix {
    unsigned char bytes[272]; /* tar has its mark at 257 */
    int size;
    bool is_gzipped;
    bool is_workbook; /* an xlsx file */
} sc_file_prefix;
scull_status sc_read_file_prefix(const scull_host *host, const char *path, sc_file_prefix *head);

#endif
