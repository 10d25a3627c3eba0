/* checkpoint.c: run.json with a checkpoint, a sharded checkpoint, and the bytes of scull_save.
 * Their checksums are put right first, or no change would get past them. */
#include "fuzz/fuzz.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define IN_MEMORY "SCULLMEM"
#define PARTS_KEY "\"parts\":"

static bool stop_after_one(void *user, const scull_progress *progress) {
    (void)user;
    return !progress->items;
}

static uint64_t seal(sc_blob file) {
    if (file.size < 8) return 0;
    uint64_t sum = XXH3_64bits(file.data, (size_t)file.size - sizeof sum);
    memcpy((char *)file.data + file.size - sizeof sum, &sum, sizeof sum);
    return sum;
}

/* The checkpoint and two parts. It has 16 times A, and B, where their checksums belong. */
static scull_status load_sharded(const fuzz_case *c) {
    for (int part = 1; part < c->part_count; part++) {
        char sum[17], mark[16];
        snprintf(sum, sizeof sum, "%016" PRIx64, seal(c->parts[part]));
        char *place = memmem(c->parts->data, (size_t)c->parts->size,
                             memset(mark, 'A' + part - 1, sizeof mark), sizeof mark);
        if (place) memcpy(place, sum, sizeof mark);
        file_of_part(c, part,
                     sc_path_format("checkpoint.part-%d.%s.safetensors", part - 1, sum).chars);
    }
    seal(c->parts[0]);
    scull_graph *g = scull_graph_new(c->context);
    scull_parameter(g, "table", scull_full(g, SCULL_F32, 2, (int64_t[]){4, 2}, 0));
    scull_parameter(g, "w", scull_full(g, SCULL_F32, 1, (int64_t[]){3}, 0));
    scull_model *model;
    scull_status status = scull_model_new(g, NULL, &model);
    if (!status)
        status = scull_load_weights(model, file_of_part(c, 0, "checkpoint.safetensors").chars);
    scull_model_free(model);
    scull_graph_free(g);
    return status;
}

/* run.json, the checkpoint, and the data. */
static scull_status resume(const fuzz_case *c) {
    seal(c->parts[1]);
    file_of_part(c, 0, "run.json");
    file_of_part(c, 1, "checkpoint.safetensors");
    scull_job *job;
    scull_job_options options = {sizeof options, .progress = stop_after_one};
    SC_TRY(scull_job_new(c->context, "train", &job));
    scull_status status = scull_job_set(job, "out", c->folder);
    if (!status) status = scull_job_set(job, "data", file_of_part(c, 2, "data").chars);
    if (!status) status = scull_job_set(job, "resume", NULL);
    if (!status) status = scull_job_run(job, &options);
    scull_job_free(job);
    return status == SCULL_ERR_CANCELLED ? SCULL_OK : status;
}

/* changes: a signed byte to add to the size of what was saved, then bytes to XOR it with. */
static scull_status load_changed(scull_model *model, const char *changes, int64_t count) {
    char bytes[4096] = {0};
    size_t size;
    uint64_t hash = 14695981039346656037u;
    SC_TRY(scull_save(model, bytes, sizeof bytes - INT8_MAX, &size));
    size += (size_t)(int8_t)changes[0] - sizeof hash;
    for (size_t i = 0; i < size; i++) {
        if ((int64_t)i + 1 < count) bytes[i] ^= changes[i + 1];
        hash = (hash ^ (uint8_t)bytes[i]) * 1099511628211u;
    }
    memcpy(bytes + size, &hash, sizeof hash);
    SC_TRY(scull_load(model, bytes, size + sizeof hash));
    scull_tensor x = {(float[]){1, 2}, .rank = 1, .dtype = SCULL_F32, .shape = (int64_t[]){2}};
    SC_TRY(scull_write(model, SCULL_INPUT, "x", &x));
    return scull_step(model, NULL);
}

scull_status fuzz_checkpoint(const fuzz_case *c) {
    const int64_t skipped = sizeof IN_MEMORY - 1;
    sc_blob first = c->parts[0];
    if (memmem(first.data, (size_t)first.size, PARTS_KEY, strlen(PARTS_KEY)))
        return load_sharded(c);
    if (first.size <= skipped || memcmp(first.data, IN_MEMORY, (size_t)skipped) != 0)
        return resume(c);
    scull_graph *g = scull_graph_new(c->context);
    scull_value *x = scull_input(g, "x", SCULL_F32, 1, (int64_t[]){2});
    scull_minimize(g, scull_mul(g, x, scull_parameter(g, "w", scull_scalar(g, SCULL_F32, 1))),
                   NULL);
    scull_model *model;
    scull_model_options options = {sizeof options, .optimizer = SCULL_ADAMW, .loss_scale = 8};
    scull_status status = scull_model_new(g, &options, &model);
    if (!status) status = load_changed(model, first.data + skipped, first.size - skipped);
    scull_model_free(model);
    scull_graph_free(g);
    return status;
}
