/* writer.c: output that is buffered, and that replaces a file all at once. */
#include "base/guard.h"
#include "base/os.h"
#include "base/peers.h"
#include "base/place.h"
#include "base/shape.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILE_BUFFER = 1 << 16, MOST_CACHED = 32 << 20 };

static void start(sc_writer *writer, const scull_host *host, const char *path, int64_t capacity) {
    *writer = (sc_writer){.host = host,
                          .process = sc_process_id(),
                          .descriptor = -1,
                          .folder = -1,
                          .path = sc_path_format("%s", path),
                          .buffer = sc_alloc_raw(host, (size_t)capacity, 1),
                          .capacity = capacity};
    if (!writer->buffer) writer->status = SCULL_ERR_MEMORY;
}

static void check(sc_writer *writer, bool succeeded) {
    if (succeeded || writer->status) return;
    const char *path = writer->path.chars;
    bool is_in_deleted_folder =
        errno == ENOENT && writer->folder >= 0 && sc_facts_of_descriptor(writer->folder).is_deleted;
    writer->status = is_in_deleted_folder
                         ? sc_fail(writer->host, SCULL_ERR_FILE,
                                   "%s: cannot write: its folder was deleted", path)
                         : sc_fail_with_errno(writer->host, "write", path);
}

static int open_folder_of(const scull_host *host, const char *path) {
    sc_place place = sc_place_of(host, path);
    return sc_open_at((sc_place){place.folder, sc_path_beside(place.name, ".").chars},
                      SC_FOLDER_AS_PLACE);
}

/* The partial file's name is this writer's alone, so that several may replace one path at once. */
static void open_partial(sc_writer *writer, const char *like) {
    enum { MOST_TRIES = 16, LONGEST = 200 };
    if (writer->status) return;
    const char *name = sc_path_name(writer->path.chars);
    int length = (int)sc_min((int64_t)strlen(name), LONGEST);
    while (length && (name[length] & 0xc0) == 0x80)
        length--; /* only whole characters make a name */
    writer->folder = open_folder_of(writer->host, writer->path.chars);
    for (int tries = 0; writer->folder >= 0 && tries < MOST_TRIES; tries++) {
        snprintf(writer->partial, sizeof writer->partial, "%.*s.%08" PRIx32 ".partial", length,
                 name, (uint32_t)sc_entropy());
        writer->descriptor = sc_create_at((sc_place){writer->folder, writer->partial}, like);
        if (writer->descriptor >= 0 || errno != EEXIST) break;
    }
    if (writer->descriptor < 0) writer->partial[0] = 0;
    check(writer, writer->descriptor >= 0);
}

void sc_writer_replace(sc_writer *writer, const scull_host *host, const char *path) {
    start(writer, host, path, FILE_BUFFER);
    if (!writer->status) writer->status = sc_check_output(host, path);
    open_partial(writer, sc_path_name(path));
    /* A checkpoint of gigabytes would push the data out of the page cache. In a virtual machine,
     * pages that are used again also cost a fraction of new ones. */
    writer->writes_behind = true;
}

void sc_writer_replace_shared(sc_writer *writer, const scull_host *host, const char *path) {
    start(writer, host, path, FILE_BUFFER);
    open_partial(writer, NULL);
}

static bool remove_if_partial(void *whole_file, const char *entry) {
    const sc_place *whole = whole_file;
    size_t length = strlen(whole->name);
    if (!strncmp(entry, whole->name, length) && entry[length] == '.' &&
        strspn(entry + length + 1, "0123456789abcdef") == 8 &&
        !strcmp(entry + length + 9, ".partial"))
        sc_remove_at((sc_place){whole->folder, entry});
    return true;
}

void sc_remove_partial_files(const scull_host *host, const char *path) {
    sc_place whole = {open_folder_of(host, path), sc_path_name(path)};
    if (whole.folder >= 0)
        sc_visit_folder((sc_place){whole.folder, "."}, remove_if_partial, &whole);
    sc_file_close(whole.folder);
}

void sc_writer_append(sc_writer *writer, const scull_host *host, const char *path, int64_t keep) {
    start(writer, host, path, FILE_BUFFER);
    if (!writer->status) writer->status = sc_check_output(host, path);
    if (writer->status) return;
    sc_place place = sc_place_of(host, path);
    writer->descriptor = sc_open_at(place, SC_TO_APPEND);
    int64_t size = writer->descriptor < 0 ? -1 : sc_seek_end(writer->descriptor);
    check(writer, size >= 0 && (size <= keep || sc_truncate(writer->descriptor, keep)));
    sc_path folder = sc_path_beside(place.name, ".");
    if (!writer->status) check(writer, sc_sync_folder((sc_place){place.folder, folder.chars}));
    writer->size = sc_min(size, keep);
}

void sc_writer_continue(sc_writer *writer, const scull_host *host, const char *path) {
    start(writer, host, path, FILE_BUFFER);
    if (writer->status) return;
    writer->descriptor = sc_open_at(sc_place_of(host, path), SC_TO_CONTINUE);
    int64_t size = writer->descriptor < 0 ? -1 : sc_seek_end(writer->descriptor);
    check(writer, size >= 0);
    writer->size = sc_max(size, 0);
}

static sc_path temporary_in(const char *folder) {
    return sc_path_format("a temporary file in %s (TMPDIR moves it)", folder);
}

void sc_writer_spool(sc_writer *writer, const scull_host *host, int64_t capacity) {
    sc_writer shared = {.descriptor = -1, .path = sc_temporary_folder()};
    const char *folder = shared.path.chars;
    scull_status status = sc_peers_of(host) ? sc_share_spool(host->peers, &shared) : SCULL_OK;
    start(writer, host, folder, shared.share.count ? SC_SHARED_BLOCK : capacity);
    writer->descriptor = shared.descriptor;
    writer->share = shared.share;
    if (shared.share.count) writer->path = temporary_in(folder);
    if (status) writer->status = status;
}

static void open_temporary(sc_writer *writer) {
    sc_path folder = writer->path;
    writer->path = temporary_in(folder.chars);
    writer->descriptor = sc_create_temporary(folder.chars);
    check(writer, writer->descriptor >= 0);
}

static void write_all(sc_writer *writer, const char *bytes, int64_t size) {
    if (!writer->status && writer->descriptor < 0) open_temporary(writer);
    while (size > 0 && !writer->status) {
        int64_t written = sc_write_some(writer->descriptor, bytes, sc_min(size, MOST_CACHED));
        check(writer, written >= 0 || errno == EINTR);
        bytes += sc_max(written, 0);
        size -= sc_max(written, 0);
        if (writer->writes_behind && (writer->cached += sc_max(written, 0)) >= MOST_CACHED) {
            sc_write_behind(writer->descriptor);
            writer->cached = 0;
        }
    }
}

/* Notes the buffer of a shared spool, and goes to its place if it is this replica's to write. */
static bool is_own_block(sc_writer *writer) {
    sc_spool_share *share = &writer->share;
    share->hash = share->peers->hash(writer->buffer, (size_t)writer->buffered, share->hash);
    if (share->blocks++ % share->count != share->index) return false;
    check(writer, sc_seek(writer->descriptor, writer->size - writer->buffered));
    return true;
}

scull_status sc_writer_flush(sc_writer *writer) {
    if (writer->process == sc_process_id() && (!writer->share.count || is_own_block(writer)))
        write_all(writer, writer->buffer, writer->buffered);
    writer->buffered = 0;
    return writer->status;
}

/* Every block but the last is full, however the bytes come. */
static void put_in_blocks(sc_writer *writer, const char *bytes, int64_t size) {
    for (int64_t part; size && !writer->status; bytes += part, size -= part) {
        if (writer->buffered == writer->capacity) sc_writer_flush(writer);
        part = sc_min(size, writer->capacity - writer->buffered);
        memcpy(writer->buffer + writer->buffered, bytes, (size_t)part);
        writer->buffered += part;
        writer->size += part;
    }
}

void sc_writer_put(sc_writer *writer, const void *bytes, int64_t size) {
    if (writer->share.count) {
        put_in_blocks(writer, bytes, size);
        return;
    }
    if (size > writer->capacity - writer->buffered) sc_writer_flush(writer);
    if (writer->status || size == 0) return;
    writer->size += size;
    if (size > writer->capacity) {
        write_all(writer, bytes, size);
        return;
    }
    memcpy(writer->buffer + writer->buffered, bytes, (size_t)size);
    writer->buffered += size;
}

void sc_writer_put_text(sc_writer *writer, const char *text) {
    sc_writer_put(writer, text, (int64_t)strlen(text));
}

void sc_writer_seek(sc_writer *writer, int64_t offset) {
    if (!sc_writer_flush(writer)) check(writer, sc_seek(writer->descriptor, offset));
    writer->size = offset;
}

scull_status sc_writer_sync(sc_writer *writer) {
    if (!sc_writer_flush(writer)) check(writer, sc_sync(writer->descriptor));
    return writer->status;
}

/* With a second link the file is never missing. Some file systems have no links. */
static bool keep_as(int folder, const char *name, const char *previous) {
    sc_place from = {folder, name}, to = {folder, previous};
    if (!sc_facts_at(from).kind) return true;
    sc_remove_at(to);
    return sc_link_at(from, to) || sc_rename_at(from, to);
}

scull_status sc_writer_commit(sc_writer *writer, const char *previous) {
    const char *name = sc_path_name(writer->path.chars);
    int folder = writer->folder;
    if (!sc_writer_sync(writer)) {
        check(writer, sc_close(writer->descriptor));
        writer->descriptor = -1;
    }
    if (!writer->status && previous) check(writer, keep_as(folder, name, sc_path_name(previous)));
    if (!writer->status)
        check(writer, sc_rename_at((sc_place){folder, writer->partial}, (sc_place){folder, name}));
    if (!writer->status) {
        writer->partial[0] = 0;
        check(writer, sc_sync_folder((sc_place){folder, "."}));
    }
    sc_writer_close(writer);
    return writer->status;
}

scull_status sc_writer_commit_as(sc_writer *writer, const char *path) {
    if (!writer->status) writer->status = sc_check_output(writer->host, path);
    writer->path = sc_path_format("%s", path);
    return sc_writer_commit(writer, NULL);
}

scull_status sc_writer_finish_spool(sc_writer *writer, sc_blob *blob) {
    *blob = (sc_blob){0};
    bool is_in_file = writer->share.count ? writer->share.blocks : writer->descriptor >= 0;
    if (is_in_file) sc_writer_flush(writer);
    if (!writer->status && writer->share.peers) writer->status = sc_finish_shared_spool(writer);
    if (!writer->status && !is_in_file) {
        *blob = (sc_blob){writer->buffer, writer->buffered, false};
        writer->buffer = NULL;
    } else if (!writer->status) {
        writer->status = sc_map_descriptor(writer->host, writer->path.chars, writer->descriptor,
                                           writer->size, blob);
    }
    sc_writer_close(writer);
    return writer->status;
}

void sc_writer_close(sc_writer *writer) {
    if (!writer->host) return;
    sc_file_close(writer->descriptor);
    if (writer->partial[0] && writer->process == sc_process_id())
        sc_remove_at((sc_place){writer->folder, writer->partial});
    sc_file_close(writer->folder);
    sc_free(writer->host, writer->buffer);
    writer->host = NULL;
}
