#include "formats/npz.h"

#include "formats/npy.h"
#include "formats/quote.h"

#include <errno.h>
#include <string.h>
#include <zip.h>

bool sc_is_zip(const sc_file_prefix *head) {
    return !head->is_gzipped && !head->is_workbook &&
           (!memcmp(head->bytes, "PK\3\4", 4) || !memcmp(head->bytes, "PK\5\6", 4));
}

/* libzip blames some of its failed allocations on the file. */
static scull_status unreadable(const scull_host *host, const char *path, zip_error_t *error) {
    if (error->zip_err == ZIP_ER_MEMORY || errno == ENOMEM)
        return sc_fail(host, SCULL_ERR_MEMORY, "%s: out of memory for unpacking it", path);
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: the zip file is cut short or damaged (%s); copy or save it again", path,
                   zip_error_strerror(error));
}

/* Members may overlap, so the limit is on all of them together. */
typedef struct sizes {
    int64_t packed, unpacked;
} sizes;

/* Reads to the member's end, where its checksum is tested, unless it is longer than it claims. */
static scull_status unpack(sc_arrays *arrays, zip_file_t *member, const char *path, sc_array *array,
                           sizes *total) {
    const scull_host *host = arrays->region.host;
    char chunk[1 << 15];
    int64_t got = zip_fread(member, chunk, sizeof chunk), header_size;
    if (got < 0) return unreadable(host, path, zip_file_get_error(member));
    SC_TRY(sc_npy_parse_header(host, path, chunk, got, array, &header_size));

    int64_t expected = sc_array_bytes(array);
    total->unpacked += header_size + sc_min(sc_max(expected, 0), INT64_MAX / 2);
    SC_TRY(sc_check_unpacked_size(host, path, total->packed, total->unpacked));
    sc_writer spool;
    sc_blob blob;
    sc_writer_spool(&spool, host, expected >= 0 && expected <= SC_LARGEST_IN_MEMORY ? expected : 0);
    sc_writer_put(&spool, chunk + header_size, got - header_size);
    while (!spool.status && spool.size <= expected &&
           (got = zip_fread(member, chunk, sizeof chunk)) > 0)
        sc_writer_put(&spool, chunk, got);
    SC_TRY(sc_arrays_finish_spool(arrays, &spool, &blob));
    if (got < 0) return unreadable(host, path, zip_file_get_error(member));
    array->data = blob.data;
    return sc_check_data_size(host, path, array, blob.size);
}

static scull_status read_member(sc_arrays *arrays, zip_t *zip, zip_uint64_t index, const char *path,
                                sizes *total) {
    const char *file = zip_get_name(zip, index, 0);
    if (file && sc_path_ends_with(file, "/data.pkl"))
        return sc_fail(
            arrays->region.host, SCULL_ERR_DATA,
            "%s: it is a pickle of PyTorch's, which can run code, so Scull never reads one; "
            "save the tensors as safetensors",
            path);
    if (!file || !sc_path_ends_with(file, ".npy")) return SCULL_OK;
    sc_region *region = &arrays->region;
    sc_array array = {.name = sc_region_format(region, "%.*s", (int)strlen(file) - 4, file)};
    if (!array.name) return SCULL_ERR_MEMORY;
    if (sc_arrays_want(arrays, array.name)) {
        zip_file_t *member = zip_fopen_index(zip, index, 0);
        if (!member) return unreadable(region->host, path, zip_get_error(zip));
        scull_status status = unpack(
            arrays, member, sc_path_join(path, sc_printable_of(file).chars).chars, &array, total);
        zip_fclose(member);
        SC_TRY(status);
    }
    return sc_arrays_add(arrays, array);
}

static zip_t *open_zip(const char *path, zip_error_t *error) {
    zip_error_init(error);
    errno = 0;
    zip_source_t *source = zip_source_file_create(path, 0, -1, error);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_RDONLY, error) : NULL;
    if (!zip) zip_source_free(source);
    return zip;
}

scull_status sc_npz_read(sc_arrays *arrays, const char *path) {
    zip_error_t error;
    sizes total = {sc_file_size(arrays->region.host, path), 0};
    zip_t *zip = open_zip(path, &error);
    scull_status status = zip ? SCULL_OK : unreadable(arrays->region.host, path, &error);
    for (zip_int64_t i = 0; !status && i < zip_get_num_entries(zip, 0); i++)
        status = read_member(arrays, zip, (zip_uint64_t)i, path, &total);
    if (zip) zip_discard(zip);
    zip_error_fini(&error);
    return status;
}
