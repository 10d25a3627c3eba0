/* idx_folder.c: a folder such as MNIST's. A file of rank 1 holds labels and any other holds
 * images; "test" or "t10k" in its name puts it in the test split. */
#include "data/reader.h"

#include "formats/idx.h"
#include "formats/quote.h"

#include <string.h>

typedef struct split_files {
    const char *images, *labels;
} split_files;

static bool is_gzipped_copy(const char *name, const char *of) {
    return !strncmp(name, of, strlen(of)) && !strcmp(name + strlen(of), ".gz");
}

/* splits: [2], training then test. */
static scull_status find_files(sc_region *region, const char *folder, split_files *splits) {
    const char **names;
    int64_t count;
    SC_TRY(sc_list_files(region, folder, &names, &count));
    for (int64_t i = 0; i < count; i++) {
        sc_file_prefix head;
        scull_status status =
            sc_read_file_prefix(region->host, sc_path_join(folder, names[i]).chars, &head);
        /* A stray file that cannot be read is no concern of ours. */
        if (status && (status == SCULL_ERR_MEMORY || strstr(names[i], "idx"))) return status;
        if (!sc_idx_rank(&head)) continue;
        split_files *split = &splits[strcasestr(names[i], "test") || strcasestr(names[i], "t10k")];
        const char **slot = sc_idx_rank(&head) == 1 ? &split->labels : &split->images;
        if (*slot && !is_gzipped_copy(names[i], *slot))
            return sc_fail(region->host, SCULL_ERR_DATA,
                           "%s: both %s and %s could be the %s; keep one data set in a folder",
                           folder, sc_printable_of(*slot).chars, sc_printable_of(names[i]).chars,
                           slot == &split->labels ? "labels" : "images");
        if (!*slot) *slot = names[i];
    }
    return SCULL_OK;
}

static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    const sc_schema *schema = reading->schema;
    sc_region *region = &reading->data->store.region;
    if (sc_idx_rank(&reading->head))
        return sc_fail(region->host, SCULL_ERR_DATA,
                       "%s: it is one IDX file; give the folder that holds the images and labels",
                       reading->request->path);
    if (!reading->is_folder || schema->columns.count || schema->is_text) return SCULL_OK;
    split_files *splits = sc_region_alloc(region, 2, sizeof *splits);
    if (!splits) return SCULL_ERR_MEMORY;
    SC_TRY(find_files(region, reading->request->path, splits));
    *is_recognized = splits[0].images || splits[0].labels || splits[1].images || splits[1].labels;
    if (*is_recognized) reading->state = splits;
    return SCULL_OK;
}

static scull_status scan(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    const split_files *splits = reading->state;
    const char *folder = request->path;
    sc_dataset *data = reading->data;
    data->has_test_split = splits[1].images || splits[1].labels;
    bool testing = request->test_split && data->has_test_split;
    split_files files = splits[testing];
    if (!files.images || (request->with_target && !files.labels))
        return sc_fail(data->store.region.host, SCULL_ERR_DATA,
                       "%s: no IDX file there holds the %s %s; add one, such as %s-%s-ubyte.gz",
                       folder, testing ? "test" : "training", files.images ? "labels" : "images",
                       testing ? "t10k" : "train", files.images ? "labels-idx1" : "images-idx3");
    SC_TRY(sc_idx_read(&data->store, sc_path_join(folder, files.images).chars, SC_INPUT_NAME));
    if (request->with_target)
        SC_TRY(sc_idx_read(&data->store, sc_path_join(folder, files.labels).chars, SC_TARGET));
    bool is_pixels = sc_dtype_of_element(data->store.items[0].element) == SCULL_U8;
    return sc_scan_arrays(reading, is_pixels ? 255 : 1);
}

const sc_data_reader sc_idx_reader = {SC_ARRAY_DATA, recognizes, scan, sc_fit_array_target,
                                      .encode = sc_encode_array_target};
