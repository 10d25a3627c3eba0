#include "formats/foreign.h"

#include "formats/npz.h"
#include "formats/quote.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <zip.h>

#define SAVE_AS_CSV "save the table as CSV"
#define SAVE_SHEET "save it as xlsx, or the sheet as CSV in UTF-8"
#define UNPACK "unpack it first (only gzip is read as it is)"

static scull_status refuse(const scull_host *host, const char *path, const char *what,
                           const char *remedy) {
    return sc_fail(host, SCULL_ERR_DATA, "%s: it is %s, which Scull does not read; %s", path, what,
                   remedy);
}

static scull_status refuse_members(const scull_host *host, const char *path, zip_t *zip) {
    const char *first = NULL;
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); i++) {
        const char *name = zip_get_name(zip, (zip_uint64_t)i, ZIP_FL_ENC_RAW);
        if (!name || sc_path_ends_with(name, ".npy") || sc_path_ends_with(name, "/data.pkl"))
            return SCULL_OK; /* the reader of npz files speaks of those */
        if (!strcmp(name, "xl/workbook.bin"))
            return refuse(host, path, "a binary Excel workbook (xlsb)", SAVE_SHEET);
        if (!strcmp(name, "content.xml"))
            return refuse(host, path, "an OpenDocument spreadsheet (ods)", SAVE_SHEET);
        if (sc_path_ends_with(name, ".iwa"))
            return refuse(host, path, "a spreadsheet of Apple's Numbers", SAVE_SHEET);
        if (!first && !sc_path_ends_with(name, "/")) first = name;
    }
    if (!first) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: it is a zip archive that holds '%s', and no arrays; " UNPACK, path,
                   sc_printable_of(first).chars);
}

static scull_status refuse_zip(const scull_host *host, const char *path) {
    errno = 0;
    zip_t *zip = zip_open(path, ZIP_RDONLY, NULL);
    if (!zip && errno == ENOMEM)
        return sc_fail(host, SCULL_ERR_MEMORY, "%s: out of memory for unpacking it", path);
    if (!zip) return SCULL_OK; /* and of damage */
    scull_status status = refuse_members(host, path, zip);
    zip_discard(zip);
    return status;
}

#define BYTES(text) text, sizeof text - 1

scull_status sc_refuse_foreign_file(const scull_host *host, const char *path,
                                    const sc_file_prefix *head) {
    /* Where a format begins with letters, a byte more keeps a column of that name from matching. */
    static const struct {
        int offset;
        const char *bytes;
        size_t size;
        const char *what, *remedy;
    } formats[] = {
        {0, BYTES("\xD0\xCF\x11\xE0"), "an old or encrypted Excel workbook (xls)", SAVE_SHEET},
        {0, BYTES("PAR1\x15"), "a Parquet file", SAVE_AS_CSV},
        {0, BYTES("ARROW1\0"), "a Feather (Arrow) file", SAVE_AS_CSV},
        {0, BYTES("FEA1\0"), "a Feather file", SAVE_AS_CSV},
        {0, BYTES("Obj\x01"), "an Avro file", SAVE_AS_CSV},
        {0, BYTES("SQLite format 3\0"), "an SQLite database", SAVE_AS_CSV},
        {8, BYTES("DUCK@"), "a DuckDB database", SAVE_AS_CSV},
        {0, BYTES("\x89HDF"), "an HDF5 file", "save its data as CSV or npz"},
        {0, BYTES("MATLAB 5.0 MAT"), "a MATLAB file", "save its data as CSV or npz"},
        {0, BYTES("\x80\x04\x95"), "a Python pickle", "save its data as CSV or npz"},
        {0, BYTES("\x80\x05\x95"), "a Python pickle", "save its data as CSV or npz"},
        {0, BYTES("X\n\0\0\0"), "an RDS file of R's", SAVE_AS_CSV},
        {0, BYTES("RDX2\nX\n"), "an RData file of R's", SAVE_AS_CSV},
        {0, BYTES("RDX3\nX\n"), "an RData file of R's", SAVE_AS_CSV},
        {0, BYTES("<stata_dta>"), "a Stata file", SAVE_AS_CSV},
        {0, BYTES("$FL2@(#)"), "an SPSS file", SAVE_AS_CSV},
        {12, BYTES("\xC2\xEA\x81\x60"), "a SAS file", SAVE_AS_CSV},
        {0, BYTES("%PDF-1."), "a PDF file", "save its table as CSV, or its text as plain text"},
        {0,
         BYTES("\xFD"
               "7zXZ"),
         "compressed with xz", UNPACK},
        {4, BYTES("1AY&SY"), "compressed with bzip2 (bz2)", UNPACK},
        {0, BYTES("\x28\xB5\x2F\xFD"), "compressed with zstd", UNPACK},
        {0, BYTES("\x04\x22\x4D\x18"), "compressed with lz4", UNPACK},
        {0, BYTES("7z\xBC\xAF"), "a 7z archive", UNPACK},
        {0, BYTES("Rar!\x1A"), "a RAR archive", UNPACK},
        {257, BYTES("ustar\0"), "a tar archive", UNPACK},
        {257, BYTES("ustar  \0"), "a tar archive", UNPACK}};
    if (sc_is_zip(head)) return refuse_zip(host, path);
    for (int i = 0; i < SC_COUNT(formats); i++)
        if (formats[i].offset + (int)formats[i].size <= head->size &&
            !memcmp(head->bytes + formats[i].offset, formats[i].bytes, formats[i].size))
            return refuse(host, path, formats[i].what, formats[i].remedy);
    return SCULL_OK;
}

static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

scull_status sc_refuse_structured_text(const scull_host *host, const char *path,
                                       const sc_file_prefix *head) {
    char start[sizeof head->bytes + 1] = "";
    memcpy(start, head->bytes, (size_t)head->size);
    const char *text = after_blanks(start + (strncmp(start, "\xEF\xBB\xBF", 3) ? 0 : 3));
    const char *what = NULL;
    if ((*text == '{' && *after_blanks(text + 1) == '"') ||
        (*text == '[' && strspn(after_blanks(text + 1), "{[\"")))
        what = "JSON or JSON Lines";
    else if (!strncasecmp(text, "<html", 5) || !strncasecmp(text, "<!doctype", 9) ||
             !strncasecmp(text, "<table", 6))
        what = "a web page (HTML)";
    else if (!strncmp(text, "<?xml", 5))
        what = "XML";
    if (!what) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: it is %s, but a table must be CSV, TSV or xlsx; " SAVE_AS_CSV, path, what);
}
