#include "weights/parts.h"

#include "base/list.h"
#include "base/number.h"
#include "base/os.h"
#include "base/run_files.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define PART_PREFIX "checkpoint.part-"
#define PARTS_KEY "parts"
#define KIND_NAMES "whole|elements|rows" /* by sc_sharding_kind */
#define EIGHT_DIGITS "[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]"

static sc_path name_of_part(int64_t replica, const char *checksum) {
    return sc_path_format(PART_PREFIX "%" PRId64 ".%s.safetensors", replica, checksum);
}

/* ---- Saving -------------------------------------------------------------------------------- */

static scull_status write_own_part(const sc_saving *all, const char *path, int64_t replica,
                                   uint64_t *sum) {
    sc_saving out = {all->host,        all->model,        all->groups,
                     all->group_count, .is_sealed = true, .which = SC_OWN_PARTS};
    sc_path unnamed = sc_path_format(PART_PREFIX "%" PRId64, replica);
    sc_write_tensors(&out, sc_path_beside(path, unnamed.chars).chars);
    *sum = out.sum;
    sc_path name = name_of_part(replica, sc_text_of_checksum(out.sum).chars);
    return sc_writer_commit_as(&out.file, sc_path_beside(path, name.chars).chars);
}

static scull_status set_text(const sc_saving *out, const char *key, sc_text *text) {
    const char *chars = sc_text_chars(text);
    bool is_set = chars && !json_object_set_new(out->metadata, key, json_string(chars));
    sc_text_clear(text);
    return is_set ? SCULL_OK : sc_json_out_of_memory(out->host);
}

static scull_status list_parts(const sc_saving *out, const char *path, const uint64_t *sums,
                               int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        sc_path name = name_of_part(i, sc_text_of_checksum(sums[i]).chars);
        if (!sc_file_exists(out->host, sc_path_beside(path, name.chars).chars))
            return sc_fail(out->host, SCULL_ERR_FILE,
                           "%s: replica %" PRId64 " has written its part somewhere else; with "
                           "--shard, put --out where every replica can write",
                           path, i);
    }
    sc_text text = {.host = out->host};
    for (int64_t i = 0; i < count; i++)
        sc_text_add(&text, "%s%s", i ? "," : "", sc_text_of_checksum(sums[i]).chars);
    return set_text(out, PARTS_KEY, &text);
}

/* Such as "rows,1000,16", under the tensor's name. */
static scull_status list_tensors(const sc_saving *out, sc_tensor_group group) {
    for (int64_t i = 0; i < scull_count(out->model, group.role); i++) {
        sc_sharding_kind kind = sc_sharding_to_save(out->model, group.role, i).kind;
        scull_tensor_info info = {.size = sizeof info};
        sc_text text = {.host = out->host};
        if (!kind) continue;
        SC_TRY(scull_describe(out->model, group.role, i, &info));
        sc_text_add(&text, kind == SC_BY_ROWS ? "rows" : "elements");
        for (int32_t axis = 0; axis < info.rank; axis++)
            sc_text_add(&text, ",%" PRId64, info.shape[axis]);
        SC_TRY(set_text(out, sc_path_format("%s%s", group.prefix, info.name).chars, &text));
    }
    return SCULL_OK;
}

scull_status sc_save_parts(const sc_saving *out, const char *path) {
    scull_context *context = sc_context_of_model(out->model);
    int64_t replica = scull_replica_index(context), count = scull_replica_count(context);
    uint64_t *sums = sc_alloc(out->host, (size_t)count, sizeof *sums);
    scull_status status = sums ? write_own_part(out, path, replica, sums) : SCULL_ERR_MEMORY;
    if (!status) status = scull_gather_bytes(context, sums, sums, sizeof *sums);
    if (!status && !replica) status = list_parts(out, path, sums, count);
    for (int i = 0; !status && !replica && i < out->group_count; i++)
        status = list_tensors(out, out->groups[i]);
    sc_free(out->host, sums);
    return status;
}

/* ---- Loading ------------------------------------------------------------------------------- */

typedef struct part {
    sc_path path;
    sc_entry checksum;
    sc_input_file file;
    bool is_open;
    sc_arrays arrays; /* each part has the same tensors in one order, and then its seal */
    int64_t *offsets; /* of those */
} part;

typedef struct sc_parts {
    part *items;
    int64_t count;
    sc_sharding *shardings; /* of those tensors */
    char *buffer;
    int64_t buffer_bytes;
} sc_parts;

/* The first part that is not sound. */
typedef struct verdict {
    int64_t index; /* the count of parts if there is none */
    int64_t is_there;
} verdict;

static scull_status open_part(const scull_host *host, part *p) {
    if (!p->is_open) SC_TRY(sc_input_file_open(host, p->path.chars, &p->file));
    p->is_open = true;
    return SCULL_OK;
}

/* It looks for every part, and reads those from `first` on that are `step` apart. */
static scull_status judge_parts(sc_loading *in, int64_t first, int64_t step, verdict *found) {
    for (found->index = 0; found->index < in->parts->count; found->index++) {
        part *p = &in->parts->items[found->index];
        const char *stated = p->checksum.chars;
        found->is_there = strspn(stated, "0123456789abcdef") == strlen(stated) &&
                          sc_file_exists(in->host, p->path.chars);
        if (!found->is_there) break;
        if (found->index % step != first) continue;
        SC_TRY(open_part(in->host, p));
        uint64_t sum = 0;
        int64_t sealed = p->file.size - (int64_t)sizeof sum;
        if (sealed > 0) SC_TRY(sc_checksum_of_start(in->host, &p->file, sealed, NULL, &sum));
        if (sealed <= 0 || strcmp(sc_text_of_checksum(sum).chars, stated) != 0) break;
    }
    return SCULL_OK;
}

static scull_status check_parts(sc_loading *in) {
    int64_t count = scull_replica_count(in->together);
    verdict *all = sc_region_alloc(&in->arrays.region, (size_t)count, sizeof *all), *first = all;
    if (!all) return SCULL_ERR_MEMORY;
    SC_TRY(judge_parts(in, scull_replica_index(in->together), count, all));
    if (count > 1) SC_TRY(scull_gather_bytes(in->together, all, all, sizeof *all));
    for (int64_t i = 1; i < count; i++)
        if (all[i].index < first->index) first = &all[i];
    if (first->index == in->parts->count) return SCULL_OK;
    return sc_fail(in->host, SCULL_ERR_DATA, "%s: its part %s is %s", in->path,
                   in->parts->items[first->index].path.chars,
                   first->is_there ? "damaged" : "missing");
}

static bool parse_layout(const char *text, sc_sharding_kind *kind, scull_operand *layout) {
    int64_t shape[SCULL_MAX_RANK];
    int32_t rank = 0;
    sc_entry entry;
    int index = sc_next_entry(&text, ',', &entry) ? sc_index_in(KIND_NAMES, entry.chars) : -1;
    for (; sc_next_entry(&text, ',', &entry); rank++)
        if (rank == SCULL_MAX_RANK || !sc_parse_integer(entry.chars, &shape[rank]) ||
            shape[rank] < 1)
            return false;
    *layout = (scull_operand){.rank = rank};
    memcpy(layout->shape, shape, (size_t)rank * sizeof *shape);
    if (index <= SC_WHOLE || (index == SC_BY_ROWS && !rank) || !sc_size_is_sane(layout))
        return false;
    *kind = (sc_sharding_kind)index;
    *layout = sc_dense(SCULL_DTYPE_ANY, rank, shape);
    return true;
}

/* Whether every file has just its part of that tensor, in that place. */
static bool have_their_parts(const sc_parts *parts, int64_t place) {
    const sc_array *first = &parts->items->arrays.items[place];
    const sc_sharding *sharding = &parts->shardings[place];
    for (int64_t i = 0; i < parts->count; i++) {
        if (parts->items[i].arrays.count != parts->items->arrays.count) return false;
        const sc_array *own = &parts->items[i].arrays.items[place];
        if (strcmp(own->name, first->name) != 0 || own->element.kind != first->element.kind ||
            own->element.bytes != first->element.bytes ||
            sc_elements(&own->layout) !=
                sc_range_in_part(sharding, i, (sc_range){0, sharding->elements}).count)
            return false;
    }
    return true;
}

static scull_status add_whole_array(sc_loading *in, const json_t *metadata, int64_t place) {
    sc_parts *parts = in->parts;
    sc_array whole = parts->items->arrays.items[place];
    const char *text = json_string_value(json_object_get(metadata, whole.name));
    sc_sharding_kind kind;
    if (parse_layout(text, &kind, &whole.layout)) {
        parts->shardings[place] = sc_sharding_of(kind, parts->count, &whole.layout);
        whole.data = NULL;
        if (have_their_parts(parts, place)) return sc_arrays_add(&in->arrays, whole);
    }
    return sc_fail(in->host, SCULL_ERR_DATA, "%s: it is damaged: its parts of '%s' do not fit it",
                   in->path, sc_printable_of(whole.name).chars);
}

scull_status sc_open_parts(sc_loading *in, json_t *metadata) {
    const char *list = json_string_value(json_object_get(metadata, PARTS_KEY));
    sc_region *region = &in->arrays.region;
    sc_entry checksum;
    size_t count = 0;
    for (const char *rest = list; sc_next_entry(&rest, ',', &checksum);) count++;
    if (!count) return SCULL_OK;
    sc_parts *parts = in->parts = sc_region_alloc(region, 1, sizeof *parts);
    if (!parts || !(parts->items = sc_region_alloc(region, count, sizeof *parts->items)))
        return SCULL_ERR_MEMORY;
    for (; sc_next_entry(&list, ',', &checksum); parts->count++)
        parts->items[parts->count] =
            (part){sc_path_beside(in->path, name_of_part(parts->count, checksum.chars).chars),
                   checksum, .arrays.region.host = in->host};
    SC_TRY(check_parts(in));
    for (part *p = parts->items; p < parts->items + parts->count; p++) {
        SC_TRY(open_part(in->host, p));
        SC_TRY(sc_safetensors_list(&p->arrays, &p->file, &p->offsets));
    }
    int64_t tensors = parts->items->arrays.count;
    parts->shardings = sc_region_alloc(region, (size_t)tensors, sizeof(sc_sharding));
    if (!parts->shardings) return SCULL_ERR_MEMORY;
    for (int64_t place = 0; place < tensors - 1; place++)
        SC_TRY(add_whole_array(in, metadata, place));
    return SCULL_OK;
}

static int64_t place_of(const sc_parts *parts, const sc_array *array) {
    const sc_arrays *first = &parts->items->arrays;
    return sc_arrays_find(first, array->name) - first->items;
}

sc_sharding sc_sharding_in_parts(const sc_loading *in, const sc_array *array) {
    return in->parts->shardings[place_of(in->parts, array)];
}

/* *vector is that many elements at the buffer's start, and as many may follow them. */
static bool make_vector(sc_loading *in, const sc_array *array, int64_t count, sc_array *vector) {
    sc_parts *parts = in->parts;
    if (!sc_reserve(in->host, &parts->buffer, &parts->buffer_bytes,
                    2 * count * array->element.bytes, 1))
        return false;
    *vector = (sc_array){array->name, array->element, sc_dense(SCULL_DTYPE_ANY, 1, &count),
                         parts->buffer};
    return true;
}

static scull_status read_elements(const sc_loading *in, const part *p, int64_t place,
                                  sc_range range, char *to) {
    int64_t size = p->arrays.items[place].element.bytes;
    if (!range.count) return SCULL_OK;
    SC_TRY(sc_input_file_read(in->host, &p->file, p->offsets[place] + range.first * size,
                              range.count * size, to));
    return sc_input_file_check(in->host, &p->file);
}

scull_status sc_read_from_part(sc_loading *in, const sc_array *array, int64_t index, sc_range range,
                               sc_array *vector) {
    sc_parts *parts = in->parts;
    if (!make_vector(in, array, range.count, vector)) return SCULL_ERR_MEMORY;
    return read_elements(in, &parts->items[index], place_of(parts, array), range, parts->buffer);
}

scull_status sc_read_from_parts(sc_loading *in, const sc_array *array, sc_range range,
                                sc_array *vector) {
    sc_parts *parts = in->parts;
    int64_t place = place_of(parts, array), size = array->element.bytes;
    const sc_sharding *sharding = &parts->shardings[place];
    if (!make_vector(in, array, range.count, vector)) return SCULL_ERR_MEMORY;
    char *held = parts->buffer + range.count * size;
    for (int64_t i = 0; i < parts->count; i++) {
        SC_TRY(
            read_elements(in, &parts->items[i], place, sc_range_in_part(sharding, i, range), held));
        sc_copy_from_part(sharding, i, range, size, parts->buffer, held);
    }
    return SCULL_OK;
}

void sc_close_parts(sc_loading *in) {
    if (!in->parts) return;
    for (int64_t i = 0; i < in->parts->count; i++) {
        part *p = &in->parts->items[i];
        if (p->is_open) sc_input_file_close(&p->file);
        sc_arrays_free(&p->arrays);
    }
    sc_free(in->host, in->parts->buffer);
    in->parts = NULL;
}

/* ---- Removing ------------------------------------------------------------------------------ */

/* Sets the names that the checkpoint lists to NULL. One that is damaged needs no parts. */
static scull_status spare_listed(const scull_host *host, const char *path, const char **names,
                                 int64_t count) {
    json_t *metadata = NULL;
    sc_entry checksum;
    if (sc_file_exists(host, path)) SC_TRY(sc_read_metadata(host, path, &metadata));
    const char *list = json_string_value(json_object_get(metadata, PARTS_KEY));
    for (int64_t replica = 0; sc_next_entry(&list, ',', &checksum); replica++) {
        sc_path listed = name_of_part(replica, checksum.chars);
        for (int64_t i = 0; i < count; i++)
            if (names[i] && !strcmp(names[i], listed.chars)) names[i] = NULL;
    }
    json_decref(metadata);
    return SCULL_OK;
}

/* Or what a killed writer has left of one. */
static bool is_part(const char *name) {
    return sc_glob_matches(PART_PREFIX "[0-9]*." EIGHT_DIGITS EIGHT_DIGITS ".safetensors", name) ||
           sc_glob_matches(PART_PREFIX "[0-9]*." EIGHT_DIGITS ".partial", name);
}

static scull_status remove_unlisted(sc_region *region, const char *folder) {
    static const char *const checkpoints[] = {SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE, SC_BEST_FILE};
    const scull_host *host = region->host;
    const char **names;
    int64_t entries, count = 0;
    SC_TRY(sc_list_files(region, folder, &names, &entries));
    for (int64_t i = 0; i < entries; i++)
        if (is_part(names[i])) names[count++] = names[i];
    for (int i = 0; count && i < SC_COUNT(checkpoints); i++)
        SC_TRY(spare_listed(host, sc_path_join(folder, checkpoints[i]).chars, names, count));
    for (int64_t i = 0; i < count; i++)
        if (names[i]) sc_file_remove(host, sc_path_join(folder, names[i]).chars);
    return SCULL_OK;
}

scull_status sc_remove_unlisted_parts(const scull_host *host, const char *folder) {
    sc_region region = {.host = host};
    scull_status status = remove_unlisted(&region, folder);
    sc_region_free(&region);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}
