/* libzip writes through an sc_writer, so that an npz is guarded and synced as any output is. */
#include "formats/npz_writer.h"

#include "base/shape.h"

#include <errno.h>
#include <stdio.h>
#include <zip.h>

typedef struct sink {
    sc_writer file;
    int64_t size; /* as far as it has been written */
    zip_error_t error;
} sink;

static zip_int64_t fail(sink *s, int code, int system_code) {
    zip_error_set(&s->error, code, system_code);
    return -1;
}

static zip_int64_t serve(void *user, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    sink *s = user;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT: return fail(s, ZIP_ER_READ, ENOENT); /* so the archive is a new one */
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&s->error, data, length);
    case ZIP_SOURCE_TELL_WRITE: return s->file.size;
    case ZIP_SOURCE_WRITE:
        sc_writer_put(&s->file, data, (int64_t)length);
        s->size = sc_max(s->size, s->file.size);
        return s->file.status ? fail(s, ZIP_ER_WRITE, EIO) : (zip_int64_t)length;
    case ZIP_SOURCE_SEEK_WRITE: {
        zip_int64_t offset = zip_source_seek_compute_offset(
            (zip_uint64_t)s->file.size, (zip_uint64_t)s->size, data, length, &s->error);
        if (offset >= 0) sc_writer_seek(&s->file, offset);
        return offset < 0 ? -1 : 0;
    }
    default: return 0;
    }
}

static bool add_member(zip_t *zip, const char *name, sc_blob file) {
    enum { FIRST_OF_1980 = 1 << 5 | 1 }; /* as a DOS date */
    zip_source_t *source = zip_source_buffer(zip, file.data, (zip_uint64_t)file.size, 0);
    zip_int64_t index =
        source ? zip_file_add(zip, sc_path_format("%s.npy", name).chars, source, ZIP_FL_ENC_UTF_8)
               : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && !zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) &&
           !zip_file_set_dostime(zip, (zip_uint64_t)index, 0, FIRST_OF_1980, 0);
}

static void pack(sink *s, int64_t count, const char *const *names, const sc_blob *files) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_function_create(serve, s, &error);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &error) : NULL;
    if (!zip) zip_source_free(source);
    bool written = zip != NULL;
    for (int64_t i = 0; written && i < count; i++) written = add_member(zip, names[i], files[i]);
    written = written && !zip_close(zip);
    if (!written && !s->file.status)
        s->file.status =
            sc_fail(s->file.host, SCULL_ERR_FILE, "%s: cannot write: %s", s->file.path.chars,
                    zip_error_strerror(zip ? zip_get_error(zip) : &error));
    if (!written && zip) zip_discard(zip);
    zip_error_fini(&error);
}

scull_status sc_write_npz(const scull_host *host, const char *path, int64_t count,
                          const char *const *names, const sc_blob *files) {
    sink s = {.size = 0};
    zip_error_init(&s.error);
    sc_writer_replace(&s.file, host, path);
    if (!s.file.status) pack(&s, count, names, files);
    zip_error_fini(&s.error);
    return sc_writer_commit(&s.file, NULL);
}
