/* images.c: finds the files, checks them, and makes their folders' names the target. */
#include "data/images.h"

#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"
#include "formats/stream.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { DEEPEST = 32, MOST_NAMED = 20, MANY_FILES = 5000 };

sc_path sc_image_path(const sc_images *images, const sc_image_file *file) {
    sc_path path;
    if (images->folder) return sc_path_join(images->folder, file->name);
    snprintf(path.chars, sizeof path.chars, "%s", file->name);
    return path;
}

/* ---- Finding ---- */

scull_status sc_may_be_images(const scull_host *host, const char *path, bool *may_be) {
    if (!sc_is_folder(host, path)) {
        sc_file_prefix head;
        SC_TRY(sc_read_file_prefix(host, path, &head));
        *may_be = sc_image_format_of(path, head.bytes, head.size) != SC_NO_IMAGE;
        return SCULL_OK;
    }
    sc_region region = {.host = host};
    const char **names;
    int64_t count;
    scull_status status = sc_list_files(&region, path, &names, &count);
    *may_be = true;
    for (int64_t i = 0; !status && i < count; i++) *may_be &= !sc_path_ends_with(names[i], ".npy");
    sc_region_free(&region);
    return status;
}

static scull_status add_file(sc_images *images, const char *name, const char *label) {
    if (!sc_reserve(images->host, &images->files, &images->capacity, images->count + 1,
                    sizeof *images->files))
        return SCULL_ERR_MEMORY;
    images->files[images->count++] = (sc_image_file){name, .label = label};
    return SCULL_OK;
}

/* within: empty, or a path that ends in a slash. */
static scull_status add_folder(sc_images *images, sc_region *region, const char *within,
                               const char *label, int depth) {
    const char **names;
    int64_t count;
    if (depth > DEEPEST)
        return sc_fail(images->host, SCULL_ERR_DATA,
                       "%s: its folders nest more than %d deep, in %s; remove the link that leads "
                       "back",
                       images->folder, DEEPEST, sc_printable_of(within).chars);
    const char *folder = sc_region_format(region, "%s", sc_path_join(images->folder, within).chars);
    if (!folder) return SCULL_ERR_MEMORY;
    SC_TRY(sc_list_entries(region, folder, &names, &count));
    for (int64_t i = 0; i < count; i++) {
        if (sc_index_in(SC_JUNK_FOLDERS, names[i]) >= 0) continue;
        bool is_folder = sc_is_folder(region->host, sc_path_join(folder, names[i]).chars);
        const char *name =
            sc_region_format(region, "%s%s%s", within, names[i], is_folder ? "/" : "");
        if (!name) return SCULL_ERR_MEMORY;
        SC_TRY(is_folder ? add_folder(images, region, name, label ? label : names[i], depth + 1)
                         : add_file(images, name, label));
    }
    return SCULL_OK;
}

static scull_status find_files(sc_reading *reading, sc_images *images) {
    const sc_data_request *request = reading->request;
    sc_dataset *data = reading->data;
    if (!reading->is_folder) return add_file(images, request->path, NULL);
    SC_TRY(sc_find_image_split(data, request, reading->schema, &images->folder));
    return add_folder(images, &data->store.region, "", NULL, 0);
}

/* ---- Checking ---- */

/* The content decides. The name tells only a stray file from a broken image. */
static scull_status check(const scull_host *host, const sc_images *images, sc_image_file *file) {
    sc_path path = sc_image_path(images, file);
    sc_decoding d = {host, .path = path.chars};
    sc_file_prefix head = {0};
    file->format = sc_image_format_of(file->name, head.bytes, 0);
    if (!file->format) { /* it may be a long film, so it is not read whole */
        scull_status status = sc_read_file_prefix(host, path.chars, &head);
        if (!status && !head.is_gzipped)
            file->format = sc_image_format_of(file->name, head.bytes, head.size);
        if (!file->format) return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
    }
    scull_status status = sc_map_file(host, path.chars, &d.file);
    if (!status) {
        file->format = sc_image_format_of(file->name, d.file.data, d.file.size);
        status = sc_decode_image(&d);
        file->facts = d.facts;
        file->checksum = XXH3_64bits(d.file.data, (size_t)d.file.size);
    }
    sc_blob_free(host, &d.file);
    return status;
}

static void check_quietly(void *shared, int64_t index, int thread) {
    sc_images *images = shared;
    char message[SC_MESSAGE_SIZE];
    scull_host host = *images->host;
    host.message = message;
    images->files[index].status = check(&host, images, &images->files[index]);
    (void)thread;
}

/* Checks it again for the reason, which becomes the host's message. */
static void explain(const sc_images *images, sc_image_file file) {
    if (!check(images->host, images, &file))
        sc_set_message(images->host, "%s: %s", sc_image_path(images, &file).chars,
                       file.status  ? "it could not be read at first"
                       : file.label ? "the run began without it"
                                    : "it is in no class's subfolder");
}

/* Keeps the usable files, and tells of all others. */
static scull_status sort_out(sc_images *images, const sc_data_request *request,
                             const sc_schema *schema) {
    bool has_two_formats = schema->image.is_first_version && request->image.continues_run;
    const scull_host *host = images->host;
    int64_t kept = 0, strays = 0, left_out = 0, broken = 0;
    sc_image_file first_stray = {0}, first_broken = {0};
    for (int64_t i = 0; i < images->count; i++) {
        sc_image_file file = images->files[i];
        if (file.status == SCULL_ERR_MEMORY)
            return sc_fail(host, file.status, "%s: out of memory for %s", request->path,
                           sc_printable_of(file.name).chars);
        if (file.status == SCULL_ERR_USAGE) return explain(images, file), file.status;
        bool is_excluded = (request->with_target && !file.label) ||
                           (has_two_formats && file.format != SC_JPEG && file.format != SC_PNG);
        if (!file.format) {
            if (!strays++) first_stray = file;
        } else if (file.status && !is_excluded && !request->image.skips_unreadable) {
            if (!broken++) first_broken = file;
            explain(images, file);
            if (broken > 1) sc_notice(host, "%s", host->message);
        } else if (file.status || is_excluded) {
            if (++left_out > MOST_NAMED && !file.status) continue;
            explain(images, file);
            sc_notice(host, "warning: left out %s", host->message);
        } else {
            images->files[kept++] = file;
        }
    }
    if (images->count == strays)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it holds no IDX files, no arrays and no images; 'scull train --help' "
                       "lists the kinds of data",
                       request->path);
    images->count = kept;
    if (left_out > MOST_NAMED)
        sc_notice(host, "warning: %s: %" PRId64 " images are left out in all", request->path,
                  left_out);
    if (strays)
        sc_notice(host, "%s: files that are no images are ignored: %" PRId64 ", such as %s",
                  request->path, strays, sc_printable_of(first_stray.name).chars);
    if (broken) {
        explain(images, first_broken);
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s; unreadable images: %" PRId64
                       "; convert, replace or remove each, or give --skip-unreadable",
                       host->message, broken);
    }
    if (kept) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA, "%s: it has no image that can be used; give %s",
                   request->path,
                   request->with_target ? "a folder with a subfolder of " SC_IMAGE_FORMATS
                                          " files for each class"
                                        : SC_IMAGE_FORMATS " files");
}

static int deep_bits_used(const sc_images *images) {
    int bits = 1;
    for (const sc_image_file *file = images->files; file < images->files + images->count; file++) {
        if (!file->facts.is_deep) return 0;
        while (file->facts.brightest >> bits) bits++;
    }
    return bits;
}

/* ---- The target ---- */

static bool is_class_number(const char *label, int64_t *number) {
    return sc_parse_integer(label, number) && *number >= 0 &&
           !strcmp(label, sc_exact_text((double)*number).chars);
}

/* Integers if every label is one, so that they can number the classes of a model's own head. */
static scull_status make_labels(sc_dataset *data, sc_array *labels) {
    const sc_images *images = data->state;
    int64_t longest = 1, number;
    bool are_numbers = true;
    for (const sc_image_file *file = images->files; file < images->files + data->samples; file++) {
        if (!sc_is_utf8(file->label))
            return sc_fail(images->host, SCULL_ERR_DATA,
                           "%s: the name of the class '%s' is not UTF-8; rename its folder",
                           images->folder, sc_printable_of(file->label).chars);
        longest = sc_max(longest, (int64_t)strlen(file->label));
        are_numbers &= is_class_number(file->label, &number);
    }
    sc_element element = are_numbers ? sc_element_of(SCULL_I64)
                                     : (sc_element){SC_ELEMENT_UTF8, longest, .big_endian = false};
    char *at = sc_region_alloc(&data->store.region, (size_t)data->samples, (size_t)element.bytes);
    if (!at) return SCULL_ERR_MEMORY;
    *labels = (sc_array){SC_TARGET, element, sc_dense(SCULL_I64, 1, &data->samples), at};
    for (int64_t i = 0; i < data->samples; i++, at += element.bytes) {
        const char *label = images->files[i].label;
        if (are_numbers && is_class_number(label, &number))
            memcpy(at, &number, sizeof number);
        else
            strncpy(at, label, (size_t)longest);
    }
    return SCULL_OK;
}

scull_status sc_list_image_classes(const sc_summary *summary, sc_names *classes) {
    const sc_array *labels = summary->target;
    for (int64_t i = 0, index; labels && i < labels->layout.shape[0]; i++) {
        const char *at = sc_array_element(labels, i);
        sc_path name = summary->labels_are_words
                           ? sc_path_format("%.*s", (int)labels->element.bytes, at)
                           : sc_path_format("%" PRId64, sc_element_integer(labels->element, at));
        SC_TRY(sc_names_add(classes, name.chars, &index));
    }
    return SCULL_OK;
}

static scull_status fit_target(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    const sc_dataset *data = reading->data;
    const sc_images *images = data->state;
    sc_schema *schema = reading->schema;
    if (request->loss == SC_LOSS_OUTPUT)
        return sc_fail(images->host, SCULL_ERR_USAGE,
                       "--loss output does not apply to images; leave it out");
    if (!request->with_target) return SCULL_OK;
    for (int64_t i = 0, index; i < data->samples && schema->classes.count; i++) {
        SC_TRY(sc_names_find(&schema->classes, images->files[i].label, &index));
        if (index < 0)
            return sc_fail(images->host, SCULL_ERR_DATA,
                           "%s: its subfolder '%s' is none of the model's classes, which are %s; "
                           "rename it, or train with --new-head",
                           images->folder, sc_printable_of(images->files[i].label).chars,
                           sc_text_of_names(&schema->classes).chars);
    }
    if (schema->loss == SC_LOSS_UNKNOWN && !request->classes &&
        !strcmp(images->files[0].label, images->files[data->samples - 1].label))
        return sc_fail(images->host, SCULL_ERR_DATA,
                       "%s: all its images are under '%s'; give a folder with a subfolder for each "
                       "of two classes or more",
                       images->folder, sc_printable_of(images->files[0].label).chars);
    return sc_fit_array_target(reading);
}

/* ---- The reader ---- */

static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    return sc_may_be_images(reading->schema->region.host, reading->request->path, is_recognized);
}

static void free_images(void *state) {
    sc_images *images = state;
    sc_pool_free(images->pool);
    sc_monitor_destroy(&images->turn);
    sc_free(images->host, images->files);
    sc_free(images->host, images);
}

static scull_status scan(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    const sc_schema *schema = reading->schema;
    const scull_host *host = schema->region.host;
    sc_dataset *data = reading->data;
    sc_images *images = data->state = sc_alloc(host, 1, sizeof *images);
    if (!images) return SCULL_ERR_MEMORY;
    data->free_state = free_images;
    *images = (sc_images){host, .augment = request->image.augment, .seed = request->seed};
    sc_monitor_init(&images->turn);
    SC_TRY(find_files(reading, images));
    images->pool = sc_pool_new(host, (int)sc_max(sc_min(request->threads, images->count), 1));
    if (!images->pool) return SCULL_ERR_MEMORY;
    if (images->count >= MANY_FILES)
        sc_notice(host, "%s: checking %" PRId64 " files", request->path, images->count);
    sc_pool_run(images->pool, check_quietly, images, images->count);
    SC_TRY(sort_out(images, request, schema));
    if (schema->is_fitted && !schema->image.height)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it holds images, but the model was trained on other data; give data of "
                       "that kind",
                       request->path);

    data->samples = images->count;
    reading->summary.deep_bits = deep_bits_used(images);
    if (!request->with_target) return SCULL_OK;
    sc_array *labels = sc_region_alloc(&data->store.region, 1, sizeof *labels);
    if (!labels) return SCULL_ERR_MEMORY;
    SC_TRY(make_labels(data, labels));
    reading->summary.target = labels;
    reading->summary.labels_are_words = sc_element_is_text(labels->element);
    return SCULL_OK;
}

static scull_status read_images(const sc_dataset *data, const sc_feature *feature,
                                const sc_selection *selection) {
    (void)feature;
    return sc_read_images(data->state, selection);
}

/* The schema has its image rules by now. The feature's array stands for the files. */
static scull_status encode(sc_reading *reading) {
    sc_dataset *data = reading->data;
    sc_images *images = data->state;
    size_t count = (size_t)data->samples;
    uint64_t *sums = sc_region_alloc(&data->store.region, count, sizeof *sums);
    data->file_names = sc_region_alloc(&data->store.region, count, sizeof *data->file_names);
    if (!sums || !data->file_names) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        sums[i] = images->files[i].checksum;
        data->file_names[i] = images->files[i].name;
    }
    images->rules = reading->schema->image;
    sc_array array = {SC_INPUT_NAME, sc_element_of(SCULL_I64),
                      sc_dense(SCULL_I64, 1, &data->samples), (const char *)sums};
    data->features[data->feature_count++] =
        (sc_feature){reading->schema->inputs[0], read_images, array, .divisor = 1};
    return sc_encode_array_target(reading);
}

const sc_data_reader sc_images_reader = {SC_IMAGE_DATA, recognizes, scan, fit_target,
                                         .encode = encode};
