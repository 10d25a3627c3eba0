#include "run/precompute.h"

#include "formats/json.h"
#include "run/evaluate.h"
#include "run/kept_files.h"
#include "run/replicas.h"

#include <math.h>
#include <string.h>

#define CHECKSUM_KEY "checksum"

enum { MOST_DATA_SETS = 2 };

/* The data, and then the test data if that is another file's. Gives their count. */
static int list_data(const sc_setup *s, const sc_dataset *all[MOST_DATA_SETS]) {
    all[0] = s->data, all[1] = s->test.data;
    if (!s->task->type->precompute || !s->data->samples) return 0;
    return s->test.data && !s->test.is_held ? 2 : 1;
}

/* ---- The pass ---- */

typedef struct pass {
    const sc_task_type *type;
    int64_t first; /* of the next micro-batch, within its batch */
} pass;

static scull_status take_outputs(void *user, const sc_batch_outputs *outputs) {
    pass *p = user;
    const sc_batch *batch = outputs->batch;
    int64_t count = sc_micro_batch_samples(batch, p->first);
    for (int64_t i = 0; i < count; i++)
        batch->data->precomputed[batch->indices[p->first + i]] = p->type->precompute(outputs, i);
    p->first = (p->first + count) % batch->samples;
    return SCULL_OK;
}

/* Each value is one replica's, and the others have 0 for it. */
static scull_status join_shards(const sc_setup *s, const sc_dataset *data) {
    enum { AT_A_TIME = 1 << 12 };
    double *all = sc_alloc_raw(s->host, (size_t)s->replicas * AT_A_TIME, sizeof *all);
    scull_status status = all ? SCULL_OK : SCULL_ERR_MEMORY;
    for (int64_t first = 0; !status && first < data->samples; first += AT_A_TIME) {
        int64_t count = sc_min(AT_A_TIME, data->samples - first);
        double *values = data->precomputed + first;
        status = scull_gather_bytes(s->context, values, all, (size_t)count * sizeof *all);
        memset(values, 0, (size_t)count * sizeof *values);
        for (int64_t i = 0; !status && i < s->replicas * count; i++) values[i % count] += all[i];
    }
    sc_free(s->host, all);
    return status;
}

static scull_status compute(const sc_setup *s, const sc_dataset *data) {
    pass p = {.type = s->task->type};
    sc_notice(s->host, "scoring %" PRId64 " samples with the initial weights, for reference",
              data->samples);
    memset(data->precomputed, 0, (size_t)data->samples * sizeof *data->precomputed);
    SC_TRY(sc_visit_outputs(s, (sc_split){data, false}, SC_EVALUATION, take_outputs, &p));
    if (data->holdout.held)
        SC_TRY(sc_visit_outputs(s, (sc_split){data, true}, SC_EVALUATION, take_outputs, &p));
    if (s->replicas > 1) SC_TRY(join_shards(s, data));
    for (int64_t i = 0; i < data->samples; i++)
        if (!isfinite(data->precomputed[i]))
            return sc_fail(s->host, SCULL_ERR_DIVERGED,
                           "the initial weights give sample %" PRId64
                           " no finite score; give a wider --precision, or other weights",
                           i + 1);
    return SCULL_OK;
}

scull_status sc_precompute(const sc_setup *s) {
    const sc_dataset *all[MOST_DATA_SETS];
    for (int i = 0, count = list_data(s, all); i < count; i++) SC_TRY(compute(s, all[i]));
    return SCULL_OK;
}

/* ---- In a run. The file has a list for each data set, under the checksum of that data ---- */

static sc_checksum_text key_of(const sc_dataset *data) {
    return sc_text_of_checksum(sc_dataset_checksum(data));
}

static sc_checksum_text checksum_of(json_t *json) {
    return sc_text_of_checksum(sc_checksum_of_json(json, CHECKSUM_KEY));
}

scull_status sc_keep_precomputed(const sc_setup *s, const char *folder) {
    const sc_dataset *all[MOST_DATA_SETS];
    int count = list_data(s, all);
    if (!count) return SCULL_OK;
    json_t *json = json_object();
    bool failed = false;
    /* The last to be set wins, and the test data may be the training data again. */
    for (int i = count - 1; i >= 0; i--) {
        json_t *list = json_array();
        for (int64_t sample = 0; sample < all[i]->samples; sample++)
            failed |= json_array_append_new(list, json_real(all[i]->precomputed[sample])) != 0;
        failed |= json_object_set_new(json, key_of(all[i]).chars, list) != 0;
    }
    failed =
        failed || json_object_set_new(json, CHECKSUM_KEY, json_string(checksum_of(json).chars));
    char *text = sc_json_dump(s->host, failed ? NULL : json, JSON_COMPACT);
    json_decref(json);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, s->host, sc_path_join(folder, SC_PRECOMPUTED_FILE).chars);
    sc_writer_put_text(&file, text);
    sc_free(s->host, text);
    return sc_writer_commit(&file, NULL);
}

scull_status sc_keep_initial_weights(const sc_setup *s, const char *folder, sc_base_weights *base) {
    sc_path path = sc_path_join(folder, SC_INITIAL_FILE);
    if (!s->task->type->precompute || !s->config->model.init) return SCULL_OK;
    return sc_save_weights((sc_weights_file){s->host, path.chars, .base = base}, s->model);
}

/* *json stays NULL if the file is missing or damaged, since the values can be made again. */
static scull_status read_kept(const sc_setup *s, json_t **json) {
    sc_path path = sc_path_join(s->stored->folder, SC_PRECOMPUTED_FILE);
    sc_blob file;
    if (!sc_file_exists(s->host, path.chars)) return SCULL_OK;
    SC_TRY(sc_map_file(s->host, path.chars, &file));
    scull_status status = sc_json_load(s->host, file.data, file.size, SC_JSON_ANY_SIZE, NULL, json);
    sc_blob_free(s->host, &file);
    const char *stated = json_string_value(json_object_get(*json, CHECKSUM_KEY));
    if (!stated || strcmp(stated, checksum_of(*json).chars) != 0) {
        json_decref(*json);
        *json = NULL;
    }
    return status;
}

static scull_status load_initial_weights(const sc_setup *s) {
    sc_path path = sc_path_join(s->stored->folder, SC_INITIAL_FILE);
    if (!s->config->model.init) return SCULL_OK;
    sc_base_weights base = {0};
    scull_status status = sc_describe_base(s->source, s->stored->files, &base);
    if (!status)
        status = sc_load_weights((sc_weights_file){s->host, path.chars, .base = &base}, s->model);
    sc_names_free(&base.replaced);
    return status;
}

static scull_status recall_or_compute(const sc_setup *s, const sc_dataset *data, json_t *kept) {
    json_t *list = json_object_get(kept, key_of(data).chars);
    bool is_kept = (int64_t)json_array_size(list) == data->samples;
    SC_TRY(sc_follow_first_replica(s, &is_kept));
    if (!is_kept) {
        SC_TRY(load_initial_weights(s));
        return compute(s, data);
    }
    for (int64_t i = 0; i < data->samples; i++)
        data->precomputed[i] = s->replica ? 0 : json_number_value(json_array_get(list, (size_t)i));
    return s->replicas > 1 ? join_shards(s, data) : SCULL_OK;
}

scull_status sc_precompute_for_run(const sc_setup *s) {
    const sc_dataset *all[MOST_DATA_SETS];
    int count = list_data(s, all);
    json_t *kept = NULL;
    if (!count) return SCULL_OK;
    SC_TRY(sc_compare_replicas(s, 0));
    /* An evaluation may have another precision, and the reference must share its rounding. */
    bool is_alike = sc_precision(s->config) == sc_precision(&s->stored->options.config);
    scull_status status = is_alike ? read_kept(s, &kept) : SCULL_OK;
    for (int i = 0; i < count && !status; i++) status = recall_or_compute(s, all[i], kept);
    json_decref(kept);
    return status;
}
