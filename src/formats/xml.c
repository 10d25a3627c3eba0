#include "formats/xml.h"

#include "base/file.h"
#include "formats/quote.h"
#include "formats/stream.h"

#include <errno.h>
#include <expat.h>
#include <string.h>
#include <zip.h>

/* Expat keeps each open tag, and scans an unfinished one again as each chunk comes. */
enum { DEEPEST = 64, LONGEST_TAG = 1 << 20 };

typedef struct reading {
    const sc_xml_archive *archive;
    const char *member;
    const sc_xml_handler *handler;
    void *user;
    XML_Parser parser;
    scull_status status;
    int depth;
    int64_t idle_bytes; /* since the last tag or text */
} reading;

scull_status sc_archive_is_damaged(const sc_xml_archive *archive, const char *member,
                                   const char *fault) {
    return sc_fail(archive->host, SCULL_ERR_DATA,
                   "%s: it is cut short or damaged (%s: %s); copy or save it again", archive->path,
                   sc_printable_of(member).chars, fault);
}

static scull_status out_of_memory(const sc_xml_archive *archive) {
    return sc_fail(archive->host, SCULL_ERR_MEMORY, "%s: out of memory for unpacking it",
                   archive->path);
}

/* libzip blames some of its failed allocations on the file. */
static scull_status zip_fault(const sc_xml_archive *archive, const char *member,
                              zip_error_t *error) {
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY || errno == ENOMEM)
        return out_of_memory(archive);
    return sc_archive_is_damaged(archive, member, zip_error_strerror(error));
}

scull_status sc_open_xml_archive(sc_xml_archive *archive, const scull_host *host,
                                 const char *path) {
    zip_error_t error;
    zip_error_init(&error);
    *archive = (sc_xml_archive){host, path, .size = sc_file_size(host, path)};
    errno = 0;
    zip_source_t *source = zip_source_file_create(path, 0, -1, &error);
    archive->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    if (!archive->zip) zip_source_free(source);
    scull_status status = archive->zip ? SCULL_OK : zip_fault(archive, "zip", &error);
    zip_error_fini(&error);
    return status;
}

void sc_close_xml_archive(sc_xml_archive *archive) {
    if (archive->zip) zip_discard(archive->zip);
    archive->zip = NULL;
}

bool sc_archive_has(const sc_xml_archive *archive, const char *member) {
    return zip_name_locate(archive->zip, member, ZIP_FL_NOCASE | ZIP_FL_ENC_RAW) >= 0;
}

static const char *without_prefix(const char *name) {
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *sc_xml_attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (!strcmp(without_prefix(*attributes), name)) return attributes[1];
    return "";
}

static void take_status(reading *r, scull_status status) {
    r->idle_bytes = 0;
    if ((r->status = status)) XML_StopParser(r->parser, XML_FALSE);
}

static void on_open(void *user, const char *tag, const char **attributes) {
    reading *r = user;
    if (r->status) return;
    take_status(r, ++r->depth > DEEPEST
                       ? sc_archive_is_damaged(r->archive, r->member, "tags nested too deeply")
                       : r->handler->open(r->user, without_prefix(tag), attributes));
}

static void on_close(void *user, const char *tag) {
    reading *r = user;
    r->depth--;
    if (!r->status && r->handler->close)
        take_status(r, r->handler->close(r->user, without_prefix(tag)));
}

static void on_text(void *user, const char *text, int length) {
    reading *r = user;
    if (!r->status)
        take_status(r, r->handler->text ? r->handler->text(r->user, text, length) : SCULL_OK);
}

/* So no entity is ever declared. */
static void on_doctype(void *user, const char *name, const char *system, const char *public,
                       int has_subset) {
    reading *r = user;
    (void)name, (void)system, (void)public, (void)has_subset;
    take_status(r, sc_archive_is_damaged(r->archive, r->member, "a DOCTYPE"));
}

static scull_status parse(reading *r, zip_file_t *file) {
    const sc_xml_archive *archive = r->archive;
    char chunk[1 << 15];
    XML_SetUserData(r->parser, r);
    XML_SetElementHandler(r->parser, on_open, on_close);
    XML_SetCharacterDataHandler(r->parser, on_text);
    XML_SetStartDoctypeDeclHandler(r->parser, on_doctype);
    for (int64_t got = 1, total = 0; got;) {
        if ((got = zip_fread(file, chunk, sizeof chunk)) < 0)
            return zip_fault(archive, r->member, zip_file_get_error(file));
        SC_TRY(sc_check_unpacked_size(archive->host, archive->path, archive->size, total += got));
        if ((r->idle_bytes += got) > LONGEST_TAG)
            return sc_archive_is_damaged(archive, r->member, "a tag of over 1 MiB");
        if (XML_Parse(r->parser, chunk, (int)got, !got) == XML_STATUS_OK) continue;
        SC_TRY(r->status);
        enum XML_Error error = XML_GetErrorCode(r->parser);
        return error == XML_ERROR_NO_MEMORY || errno == ENOMEM
                   ? out_of_memory(archive)
                   : sc_archive_is_damaged(archive, r->member, XML_ErrorString(error));
    }
    return SCULL_OK;
}

scull_status sc_read_xml(const sc_xml_archive *archive, const char *member,
                         const sc_xml_handler *handler, void *user) {
    errno = 0;
    zip_file_t *file = zip_fopen(archive->zip, member, ZIP_FL_NOCASE | ZIP_FL_ENC_RAW);
    if (!file) return zip_fault(archive, member, zip_get_error(archive->zip));
    reading r = {archive, member, handler, user, .parser = XML_ParserCreate(NULL)};
    scull_status status = r.parser ? parse(&r, file) : out_of_memory(archive);
    XML_ParserFree(r.parser);
    zip_fclose(file);
    return status;
}
