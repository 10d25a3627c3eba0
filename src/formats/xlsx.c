/* xlsx.c: what a workbook's sheets have in common: their list, the strings and the styles. */
#include "formats/xlsx.h"

#include "base/file.h"
#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { LONGEST_TEXT = 1 << 20, MOST_SHEETS = 1 << 12, MOST_FORMATS = 1 << 16 };

/* ---- Texts ---- */

void sc_xlsx_text_tag(sc_xlsx_text *text, const char *tag, bool opens) {
    if (!strcmp(tag, "rPh")) text->is_phonetic = opens;
    text->is_open = opens && !text->is_phonetic && (*tag == 't' || *tag == 'v') && !tag[1];
}

scull_status sc_xlsx_text_add(const sc_workbook *book, sc_xlsx_text *text, const char *piece,
                              int64_t length) {
    if (!text->is_open) return SCULL_OK;
    if (text->length + length > LONGEST_TEXT)
        return sc_archive_is_damaged(&book->archive, "a cell", "over 1 MiB of text");
    if (!sc_reserve(text->host, &text->chars, &text->capacity, text->length + length + 1, 1))
        return SCULL_ERR_MEMORY;
    memcpy(text->chars + text->length, piece, (size_t)length);
    text->length += length;
    return SCULL_OK;
}

/* 0 unless the text begins with the escape of a character. */
static int32_t escaped_code(const char *at) {
    if (at[0] != '_' || at[1] != 'x' || strspn(at + 2, "0123456789ABCDEFabcdef") != 4 ||
        at[6] != '_')
        return 0;
    int32_t code = (int32_t)strtol(at + 2, NULL, 16);
    return utf8proc_codepoint_valid(code) ? code : 0;
}

const char *sc_xlsx_text_finish(sc_xlsx_text *text) {
    if (!text->length) return "";
    char *to = text->chars;
    text->chars[text->length] = 0;
    text->length = 0;
    for (const char *from = text->chars; *from;) {
        int32_t code = escaped_code(from);
        if (!code) {
            *to++ = *from++;
            continue;
        }
        to += utf8proc_encode_char(code, (utf8proc_uint8_t *)to);
        from += sizeof "_x0000_" - 1;
    }
    *to = 0;
    return text->chars;
}

/* ---- The list of sheets ---- */

typedef struct opening {
    sc_workbook *book;
    const char *strings_member, *styles_member; /* or NULL */
    sc_xlsx_text text;
    uint8_t *formats; /* [MOST_FORMATS], by their ids */
    bool is_in_formats, is_in_styles;
} opening;

static bool is_true(const char *value) { return !strcmp(value, "1") || !strcmp(value, "true"); }

static scull_status take_sheet(void *user, const char *tag, const char **attributes) {
    sc_workbook *book = ((opening *)user)->book;
    if (!strcmp(tag, "workbookPr"))
        book->counts_from_1904 |= is_true(sc_xml_attribute(attributes, "date1904"));
    if (!strcmp(tag, "calcPr"))
        book->needs_calculation = is_true(sc_xml_attribute(attributes, "fullCalcOnLoad"));
    if (strcmp(tag, "sheet") != 0) return SCULL_OK;
    if (book->sheet_count == MOST_SHEETS)
        return sc_archive_is_damaged(&book->archive, SC_WORKBOOK_MEMBER, "over 4,096 sheets");
    sc_sheet sheet = {
        sc_region_format(&book->region, "%s", sc_xml_attribute(attributes, "name")),
        sc_region_format(&book->region, "%s", sc_xml_attribute(attributes, "id")),
        .is_hidden = sc_index_in("hidden|veryHidden", sc_xml_attribute(attributes, "state")) >= 0};
    if (!sheet.name || !sheet.id ||
        !sc_reserve(book->region.host, &book->sheets, &book->sheet_capacity, book->sheet_count + 1,
                    sizeof sheet))
        return SCULL_ERR_MEMORY;
    book->sheets[book->sheet_count++] = sheet;
    return SCULL_OK;
}

static scull_status take_relationship(void *user, const char *tag, const char **attributes) {
    opening *o = user;
    sc_workbook *book = o->book;
    const char *type = sc_xml_attribute(attributes, "Type"),
               *id = sc_xml_attribute(attributes, "Id"),
               *target = sc_xml_attribute(attributes, "Target"), **member = NULL;
    if (strcmp(tag, "Relationship") != 0) return SCULL_OK;
    if (sc_path_ends_with(type, "/sharedStrings")) member = &o->strings_member;
    if (sc_path_ends_with(type, "/styles")) member = &o->styles_member;
    if (sc_path_ends_with(type, "/worksheet"))
        for (int64_t i = 0; i < book->sheet_count && !member; i++)
            if (!strcmp(book->sheets[i].id, id)) member = &book->sheets[i].member;
    if (!member || *member) return SCULL_OK;
    *member = *target == '/' ? sc_region_format(&book->region, "%s", target + 1)
                             : sc_region_format(&book->region, "xl/%s", target);
    return *member ? SCULL_OK : SCULL_ERR_MEMORY;
}

/* ---- Shared strings ---- */

static scull_status open_in_string(void *user, const char *tag, const char **attributes) {
    (void)attributes;
    sc_xlsx_text_tag(&((opening *)user)->text, tag, true);
    return SCULL_OK;
}

static scull_status add_to_string(void *user, const char *text, int64_t length) {
    opening *o = user;
    return sc_xlsx_text_add(o->book, &o->text, text, length);
}

static scull_status close_in_string(void *user, const char *tag) {
    opening *o = user;
    sc_workbook *book = o->book;
    sc_xlsx_text_tag(&o->text, tag, false);
    if (strcmp(tag, "si") != 0) return SCULL_OK;
    const char *text = sc_xlsx_text_finish(&o->text);
    if (*text)
        text = sc_region_copy(&book->region, text, strlen(text) + 1, 1);
    else
        text = "";
    if (!text || !sc_reserve(book->region.host, &book->strings, &book->string_capacity,
                             book->string_count + 1, sizeof text))
        return SCULL_ERR_MEMORY;
    book->strings[book->string_count++] = text;
    return SCULL_OK;
}

/* ---- Styles ---- */

/* A code such as `d-mmm-yy`, `[h]:mm` or `0.0 "days";[Red]-0.0`. */
static sc_cell_format format_of_code(const char *code) {
    bool has_day = false, has_time = false, has_m = false;
    for (const char *at = code; *at; at++) {
        char c = sc_ascii_lower(*at);
        has_day |= c == 'y' || c == 'd';
        has_time |= c == 'h' || c == 's';
        has_m |= c == 'm';
        if (c == '[') { /* an elapsed time, or else a colour, a locale or a condition */
            size_t units = strspn(at + 1, "hHmMsS");
            has_time |= units && at[1 + units] == ']';
            at = strchr(at, ']');
        } else if (c == '"') {
            at = strchr(at + 1, '"');
        } else if (strchr("\\_*", c) && at[1]) {
            at++;
        }
        if (!at) break;
    }
    if (!strcasecmp(code, "standard")) return SC_AS_NUMBER; /* "General" in several languages */
    return has_day ? SC_AS_DATE : has_time ? SC_AS_TIME : has_m ? SC_AS_DATE : SC_AS_NUMBER;
}

/* ECMA-376 part 1, 18.8.30. Those from 27 on, but for 45 to 47, are East Asian and Thai. */
static void set_builtin_formats(uint8_t *formats) {
    static const struct {
        int first, last;
        sc_cell_format format;
    } ranges[] = {{14, 17, SC_AS_DATE}, {18, 21, SC_AS_TIME}, {22, 22, SC_AS_DATE},
                  {27, 31, SC_AS_DATE}, {32, 33, SC_AS_TIME}, {34, 36, SC_AS_DATE},
                  {45, 47, SC_AS_TIME}, {50, 58, SC_AS_DATE}, {71, 74, SC_AS_DATE},
                  {75, 76, SC_AS_TIME}, {77, 77, SC_AS_DATE}, {78, 80, SC_AS_TIME},
                  {81, 81, SC_AS_DATE}};
    for (int i = 0; i < SC_COUNT(ranges); i++)
        for (int id = ranges[i].first; id <= ranges[i].last; id++) formats[id] = ranges[i].format;
}

static scull_status open_in_styles(void *user, const char *tag, const char **attributes) {
    opening *o = user;
    sc_workbook *book = o->book;
    int64_t id;
    bool has_id = sc_parse_integer(sc_xml_attribute(attributes, "numFmtId"), &id) && id >= 0 &&
                  id < MOST_FORMATS;
    o->is_in_formats |= !strcmp(tag, "numFmts");
    o->is_in_styles |= !strcmp(tag, "cellXfs");
    if (o->is_in_formats && has_id)
        o->formats[id] = format_of_code(sc_xml_attribute(attributes, "formatCode"));
    if (!o->is_in_styles || strcmp(tag, "xf") != 0) return SCULL_OK;
    if (!sc_reserve(book->region.host, &book->formats, &book->style_capacity, book->style_count + 1,
                    1))
        return SCULL_ERR_MEMORY;
    book->formats[book->style_count++] = has_id ? o->formats[id] : SC_AS_NUMBER;
    return SCULL_OK;
}

static scull_status close_in_styles(void *user, const char *tag) {
    opening *o = user;
    o->is_in_formats &= strcmp(tag, "numFmts") != 0;
    o->is_in_styles &= strcmp(tag, "cellXfs") != 0;
    return SCULL_OK;
}

/* ---- The workbook ---- */

static scull_status read_parts(opening *o) {
    static const sc_xml_handler sheets = {.open = take_sheet},
                                relationships = {.open = take_relationship},
                                strings = {open_in_string, close_in_string, add_to_string},
                                styles = {open_in_styles, .close = close_in_styles};
    const sc_xml_archive *archive = &o->book->archive;
    SC_TRY(sc_read_xml(archive, SC_WORKBOOK_MEMBER, &sheets, o));
    SC_TRY(sc_read_xml(archive, "xl/_rels/workbook.xml.rels", &relationships, o));
    if (o->strings_member && sc_archive_has(archive, o->strings_member))
        SC_TRY(sc_read_xml(archive, o->strings_member, &strings, o));
    if (!o->styles_member) return SCULL_OK;
    if (!(o->formats = sc_region_alloc(&o->book->region, MOST_FORMATS, 1))) return SCULL_ERR_MEMORY;
    set_builtin_formats(o->formats);
    return sc_read_xml(archive, o->styles_member, &styles, o);
}

scull_status sc_is_workbook(const scull_host *host, const char *path, bool *verdict) {
    sc_xml_archive archive;
    scull_status status = sc_open_xml_archive(&archive, host, path);
    *verdict = !status && sc_archive_has(&archive, SC_WORKBOOK_MEMBER);
    sc_close_xml_archive(&archive);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

scull_status sc_open_workbook(sc_workbook *book, const scull_host *host, const char *path) {
    *book = (sc_workbook){.region.host = host};
    SC_TRY(sc_open_xml_archive(&book->archive, host, path));
    opening o = {book, .text.host = host};
    scull_status status = read_parts(&o);
    sc_free(host, o.text.chars);
    return status;
}

void sc_close_workbook(sc_workbook *book) {
    const scull_host *host = book->region.host;
    if (!host) return;
    sc_close_xml_archive(&book->archive);
    sc_free(host, book->sheets);
    sc_free(host, book->strings);
    sc_free(host, book->formats);
    sc_free(host, book->merges);
    sc_region_free(&book->region);
    *book = (sc_workbook){0};
}

static scull_status find_sheet(sc_workbook *book, const char *name, const char *option) {
    enum { MOST_NAMED = 8 };
    sc_path names = {""};
    for (int64_t i = 0, named = 0; i < book->sheet_count; i++) {
        book->sheet = &book->sheets[i];
        if (!book->sheet->member) continue;
        if (!strcasecmp(book->sheet->name, name)) return sc_list_merged_cells(book);
        if (named++ < MOST_NAMED)
            names = sc_path_format("%s%s'%s'", names.chars, named > 1 ? ", " : "",
                                   sc_printable_of(book->sheet->name).chars);
    }
    return sc_fail(book->region.host, SCULL_ERR_DATA, "%s: --%s is '%s', but its sheets are %s",
                   book->archive.path, option, sc_printable_of(name).chars, names.chars);
}

scull_status sc_choose_sheet(sc_workbook *book, const char *name, const char *option,
                             sc_sheet_judge *judge, void *user) {
    const scull_host *host = book->region.host;
    const sc_sheet *best = NULL, *tied = NULL;
    int64_t best_score = 0, visible = 0;
    if (name) return find_sheet(book, name, option);
    for (int64_t i = 0, score; i < book->sheet_count; i++) {
        book->sheet = &book->sheets[i];
        if (!book->sheet->member || book->sheet->is_hidden) continue;
        visible++;
        SC_TRY(judge(user, &score));
        if (!best || score > best_score)
            best = book->sheet, best_score = score, tied = NULL;
        else if (score && score == best_score && !tied)
            tied = book->sheet;
    }
    if (!(book->sheet = best))
        return sc_fail(host, SCULL_ERR_DATA, "%s: it shows no sheet of cells; name one in --%s",
                       book->archive.path, option);
    if (tied)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: the sheets '%s' and '%s' both have the columns; choose one with --%s",
                       book->archive.path, sc_printable_of(best->name).chars,
                       sc_printable_of(tied->name).chars, option);
    if (visible > 1)
        sc_notice(host, "%s: the sheet '%s' is read; --%s chooses another", book->archive.path,
                  sc_printable_of(best->name).chars, option);
    return sc_list_merged_cells(book);
}
