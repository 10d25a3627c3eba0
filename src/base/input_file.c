#include "base/input_file.h"

#include "base/peers.h"
#include "base/place.h"
#include "base/shape.h"

#include <errno.h>

scull_status sc_input_file_open(const scull_host *host, const char *path, sc_input_file *input) {
    *input = (sc_input_file){.path = path};
    SC_TRY(sc_file_open(host, path, &input->descriptor));
    sc_file_facts about = sc_facts_of_descriptor(input->descriptor);
    if (!about.kind) {
        scull_status status = sc_fail_with_errno(host, "read it", path);
        sc_input_file_close(input);
        return status;
    }
    input->size = about.size;
    input->modified = about.modified;
    return SCULL_OK;
}

void sc_input_file_close(const sc_input_file *input) { sc_file_close(input->descriptor); }

static scull_status has_changed(const scull_host *host, const sc_input_file *input,
                                const char *how) {
    return sc_fail(host, SCULL_ERR_FILE, "%s: it was %s while it was in use; put it back as it was",
                   input->path, how);
}

scull_status sc_input_file_check(const scull_host *host, const sc_input_file *input) {
    sc_file_facts about = sc_facts_of_descriptor(input->descriptor);
    if (!about.kind) return sc_fail_with_errno(host, "read it", input->path);
    if (about.size == input->size && about.modified == input->modified) return SCULL_OK;
    return has_changed(host, input, about.size < input->size ? "cut short" : "modified");
}

scull_status sc_input_file_read(const scull_host *host, const sc_input_file *input, int64_t offset,
                                int64_t size, void *bytes) {
    for (int64_t done = 0; done < size;) {
        int64_t got =
            sc_read_some(input->descriptor, (char *)bytes + done, size - done, offset + done);
        if (!got) return has_changed(host, input, "cut short");
        if (got < 0 && errno != EINTR) return sc_fail_with_errno(host, "read it", input->path);
        done += sc_max(got, 0);
    }
    return SCULL_OK;
}

static scull_status copy_to_disk(const scull_host *host, const sc_input_file *input, int64_t offset,
                                 int64_t size, sc_blob *copy) {
    enum { PART_BYTES = 1 << 20 };
    sc_writer spool;
    char *part = sc_alloc_raw(host, PART_BYTES, 1);
    if (!part) return SCULL_ERR_MEMORY;
    sc_writer_spool(&spool, host, 0);
    for (int64_t done = 0; done < size && !spool.status; done += PART_BYTES) {
        int64_t bytes = sc_min(PART_BYTES, size - done);
        spool.status = sc_input_file_read(host, input, offset + done, bytes, part);
        sc_writer_put(&spool, part, bytes);
    }
    sc_free(host, part);
    return sc_writer_finish_spool(&spool, copy);
}

static scull_status copy_to_memory(const scull_host *host, const sc_input_file *input,
                                   int64_t offset, int64_t size, sc_blob *copy) {
    char *bytes = sc_alloc_raw(host, (size_t)size, 1);
    if (!bytes) return SCULL_ERR_MEMORY;
    *copy = (sc_blob){bytes, size, false};
    scull_status status = sc_input_file_read(host, input, offset, size, bytes);
    if (status) sc_blob_free(host, copy);
    return status;
}

/* Replicas would each have a copy, where one mapping serves all on a machine. */
static bool is_large(const scull_host *host, int64_t size) {
    enum { LARGEST_FOR_EACH = 16 << 20 };
    return size > (sc_peers_of(host) ? LARGEST_FOR_EACH : SC_LARGEST_IN_MEMORY);
}

scull_status sc_input_file_copy(const scull_host *host, const sc_input_file *input, int64_t offset,
                                int64_t size, sc_blob *copy) {
    *copy = (sc_blob){0};
    return (is_large(host, size) ? copy_to_disk : copy_to_memory)(host, input, offset, size, copy);
}

static scull_status map_in_place(const scull_host *host, sc_input_file *input) {
    input->is_in_place = true;
    return sc_map_descriptor(host, input->path, input->descriptor, input->size, &input->blob);
}

scull_status sc_input_file_load(const scull_host *host, sc_input_file *input) {
    if (host->maps_files && is_large(host, input->size)) return map_in_place(host, input);
    return sc_input_file_copy(host, input, 0, input->size, &input->blob);
}

scull_status sc_input_file_load_weights(const scull_host *host, sc_input_file *input) {
    enum { SMALL = 4 << 20 };
    if (input->size <= SMALL) return sc_input_file_load(host, input);
    if (host->maps_files) return map_in_place(host, input);
    scull_status status = copy_to_disk(host, input, 0, input->size, &input->blob);
    /* A host may have no disk to write to, and weights must fit in memory anyway. */
    if (status != SCULL_ERR_FILE) return status;
    return copy_to_memory(host, input, 0, input->size, &input->blob);
}

scull_status sc_map_file(const scull_host *host, const char *path, sc_blob *blob) {
    sc_input_file input;
    *blob = (sc_blob){0};
    SC_TRY(sc_input_file_open(host, path, &input));
    scull_status status = sc_input_file_load(host, &input);
    sc_input_file_close(&input);
    *blob = input.blob;
    return status;
}
