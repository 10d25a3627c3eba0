/* checkpoint.c: run.json with a checkpoint, and the bytes of scull_save. Their checksums are put
 * right first, or no change would get past them. */
#include "fuzz/fuzz.h"

#include <string.h>
#include <xxhash.h>

#define IN_MEMORY "SCULLMEM"

static bool stop_after_one(void *user, const scull_progress *progress) {
    (void)user;
    return !progress->items;
}

/* run.json, the checkpoint, and the data. */
static scull_status resume(const fuzz_case *c) {
    sc_blob checkpoint = c->parts[1];
    if (checkpoint.size >= 8) {
        uint64_t sum = XXH3_64bits(checkpoint.data, (size_t)checkpoint.size - sizeof sum);
        memcpy((char *)checkpoint.data + checkpoint.size - sizeof sum, &sum, sizeof sum);
    }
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
