/* hub_download.c: one file into the cache. A blob gets its name only once its hash is right and it
 * is on the disk, so a kill at any moment leaves at most a part, which the next call continues. */
#include "base/cache_files.h"
#include "base/os.h"
#include "sources/hf/hub_client.h"

#include <stdio.h>
#include <string.h>

typedef struct download {
    sc_hub_client *client;
    const sc_hub_cache *cache;
    const char *file;
    const sc_hub_metadata *metadata;
    sc_path blobs, part;
    sc_writer writer;
    bool has_body; /* the present reply has given bytes */
    double notice_time;
} download;

/* A whole file is reported only once it is verified. */
static void set_done(download *d, int64_t bytes) {
    int64_t size = d->metadata->size;
    d->client->progress.done = bytes < size ? bytes : size - (size > 0);
}

static scull_status refuse_content(const download *d, const char *fault) {
    return sc_fail(d->client->host, SCULL_ERR_DATA,
                   "%s arrived with %s, at a second try too, and was discarded; check HF_ENDPOINT "
                   "and any proxy",
                   d->file, fault);
}

static scull_status write_body(void *exchange, const char *bytes, size_t size) {
    const sc_hub_exchange *e = exchange;
    download *d = e->user;
    if (!d->has_body) {
        /* A server may ignore the range and send the whole file, or round the range down. */
        int64_t start = e->reply.first_byte < 0 ? 0 : e->reply.first_byte;
        if (start > d->writer.size) return refuse_content(d, "the wrong range of bytes");
        sc_writer_seek(&d->writer, start);
        d->has_body = true;
    }
    if ((int64_t)size > d->metadata->size - d->writer.size)
        return refuse_content(d, "more bytes than the Hub had stated");
    sc_writer_put(&d->writer, bytes, (int64_t)size);
    set_done(d, d->writer.size);
    return sc_writer_flush(&d->writer);
}

/* Tries are counted from the last one that got further than all before it. */
static scull_status receive(download *d) {
    const int64_t size = d->metadata->size;
    int64_t furthest = d->writer.size;
    for (int failures = 0; d->writer.size < size;) {
        sc_hub_exchange e = {d->metadata->commit, d->file, d->writer.size, .body = write_body,
                             .user = d};
        d->has_body = false;
        scull_status status = sc_hub_send(d->client, &e);
        SC_TRY(sc_hub_check_write(d->cache, d->writer.status));
        bool got_further = d->writer.size > furthest;
        if (got_further) furthest = d->writer.size, failures = 0;
        if (e.result.code == 416 || (!status && !got_further))
            return refuse_content(d, "fewer bytes than the Hub had stated");
        if (status) SC_TRY(sc_hub_wait_to_retry(d->client, &e, status, &failures));
    }
    return sc_hub_check_write(d->cache, sc_writer_sync(&d->writer));
}

/* The file is read back, so this also covers what an earlier process wrote. */
static scull_status verify(download *d) {
    const char *etag = d->metadata->etag;
    sc_sha_kind kind = strlen(etag) == SC_SHA1 ? SC_SHA1 : SC_SHA256;
    char prefix[32]; /* git hashes this first, with its closing zero */
    int length = snprintf(prefix, sizeof prefix, "blob %lld", (long long)d->metadata->size);
    sc_sha sha;
    SC_TRY(sc_sha_of_file(d->client->host, kind, prefix, kind == SC_SHA1 ? (size_t)length + 1 : 0,
                          d->part.chars, (sc_poll){sc_hub_poll, d->client}, &sha));
    return strcmp(sha.digits, etag) != 0 ? refuse_content(d, "the wrong hash") : SCULL_OK;
}

static scull_status check_space(const download *d) {
    int64_t needed = d->metadata->size - d->writer.size, room = sc_free_space(d->blobs.chars);
    if (needed <= room) return SCULL_OK;
    return sc_fail(d->client->host, SCULL_ERR_FILE,
                   "%s needs %.0f MB more, but %s has %.0f MB free; make room there", d->file,
                   (double)needed / 1e6, d->cache->root.chars, (double)room / 1e6);
}

/* SCULL_ERR_DATA means that the part was wrong, and it is then removed. */
static scull_status complete_part(download *d) {
    sc_writer_continue(&d->writer, d->client->host, d->part.chars);
    set_done(d, d->writer.size);
    scull_status status =
        sc_hub_check_write(d->cache, d->writer.status ? d->writer.status : check_space(d));
    if (!status && d->metadata->size) status = sc_hub_report(d->client);
    if (!status) status = receive(d);
    sc_writer_close(&d->writer);
    if (!status) status = verify(d);
    if (status == SCULL_ERR_DATA) sc_file_remove(d->client->host, d->part.chars);
    return status;
}

static bool has_blob(const download *d, const char *blob) {
    return sc_file_exists(d->client->host, blob) &&
           sc_file_size(d->client->host, blob) == d->metadata->size;
}

static scull_status download_under_lock(download *d) {
    sc_path blob = sc_path_join(d->blobs.chars, d->metadata->etag);
    sc_hub_presence presence;
    SC_TRY(sc_hub_look_up(d->cache, d->metadata->commit, d->file, &presence));
    if (presence == SC_HUB_CACHED) return SCULL_OK;
    if (!has_blob(d, blob.chars)) {
        SC_TRY(sc_sha_check_library(d->client->host));
        scull_status status = complete_part(d);
        if (status == SCULL_ERR_DATA) status = complete_part(d);
        if (!status)
            status = sc_hub_check_write(d->cache,
                                        sc_file_rename(d->client->host, d->part.chars, blob.chars));
        /* Where locks do not work, another process may have finished the part and renamed it. */
        if (status && (status != SCULL_ERR_FILE || !has_blob(d, blob.chars))) return status;
    }
    return sc_hub_check_write(d->cache, sc_hub_link(d->cache, d->metadata, d->file));
}

static scull_status watch_other_process(void *user) {
    download *d = user;
    if (d->notice_time && sc_seconds() > d->notice_time) {
        sc_notice(d->client->host, "waiting for another process that is downloading %s", d->file);
        d->notice_time = 0;
    }
    set_done(d, sc_file_size(d->client->host, d->part.chars));
    return sc_hub_poll(d->client);
}

scull_status sc_hub_download(sc_hub_client *client, const sc_hub_cache *cache, const char *file,
                             const sc_hub_metadata *metadata) {
    const scull_host *host = client->host;
    download d = {client,
                  cache,
                  file,
                  metadata,
                  .blobs = sc_path_join(cache->repo.chars, "blobs"),
                  .notice_time = sc_seconds() + 2};
    d.part = sc_path_format("%s/%s.incomplete", d.blobs.chars, metadata->etag);
    client->progress.file = file;
    client->progress.total = metadata->size;
    SC_TRY(sc_hub_check_write(cache, sc_make_folder(host, d.blobs.chars)));
    SC_TRY(sc_hub_check_write(cache, sc_make_folder(host, cache->locks.chars)));
    int lock;
    sc_path lock_path = sc_path_format("%s/%s.lock", cache->locks.chars, metadata->etag);
    scull_status status = sc_hub_check_write(
        cache, sc_lock_file(host, lock_path.chars, (sc_poll){watch_other_process, &d}, &lock));
    if (!status) status = download_under_lock(&d);
    sc_unlock_file(lock);
    SC_TRY(status);
    client->progress.done = metadata->size;
    return sc_hub_report(client);
}
