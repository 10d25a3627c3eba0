#include "data/cells.h"

#include "base/host.h"
#include "base/list.h"
#include "base/number.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define MINUS_SIGN "\xE2\x88\x92"
#define NARROW_SPACE "\xE2\x80\xAF"
#define CURRENCIES "$|€|£|¥|₹|₩|₽|₺|₴|₪|₫|₱|₦|฿"
#define FULL_WIDTH "\xEF\xBC" /* what the wide forms of ! to _ begin with */
enum { SECONDS_IN_A_DAY = 86400, LONGEST_WORD = 15, LONGEST_VALUE = 80 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }

/* The place of `length` bytes in a list of lower-case words, whatever their case; or -1. */
static int find_word(const char *list, const char *text, size_t length) {
    char word[LONGEST_WORD + 1] = {0};
    if (length > LONGEST_WORD) return -1;
    for (size_t i = 0; i < length; i++)
        word[i] = (char)(is_letter(text[i]) ? text[i] | ' ' : text[i]);
    return sc_index_in(list, word);
}

bool sc_cell_is_missing(const char *text) {
    return !*text || (strchr("Nn#\\<", *text) &&
                      find_word("na|n/a|n.a.|nan|nat|null|<na>|\\n|#n/a|#na|#null!|#div/0!|#value!|"
                                "#num!|#ref!|#name?",
                                text, strlen(text)) >= 0);
}

bool sc_cell_is_missing_or_word(const char *text) {
    return is_letter(*text) && sc_cell_is_missing(text);
}

/* A spreadsheet names its errors in its own language. Among words, these may be hashtags. */
static bool is_spreadsheet_error(const char *text) {
    size_t length = strlen(text);
    return *text == '#' && (strchr("!?", text[length - 1]) ||
                            find_word("#nv|#n/d|#n/b|#i/t|#Н/Д", text, length) >= 0);
}

bool sc_cell_is_empty_or_none(const char *text) {
    if (is_digit(*text)) return false;
    return sc_cell_is_missing(text) || is_spreadsheet_error(text) ||
           (strchr("-?.Nn\xE2", *text) &&
            find_word("-|--|–|—|?|.|none|nil", text, strlen(text)) >= 0);
}

bool sc_cell_is_total(const char *text) {
    if (is_digit(*text)) return false;
    size_t length = strlen(text);
    return (*text & 0x80 || strchr("GgSsTt", *text)) &&
           find_word("total|totals|grand total|sum|summe|gesamt|totale|totaal|Итого|合計|合计|총계",
                     text, length - (length && text[length - 1] == ':')) >= 0;
}

/* Moves past the first of the alternatives, as in "a|b", that the text starts with. */
static bool skip(const char **text, const char *alternatives) {
    for (const char *at = alternatives;; at++) {
        const char *rest = *text;
        for (; *at && *at != '|' && *at == *rest; at++) rest++;
        if (!*at || *at == '|') {
            *text = rest;
            return true;
        }
        while (*at && *at != '|') at++;
        if (!*at) return false;
    }
}

static void skip_spaces(const char **text) { *text += strspn(*text, " "); }

/* Full-width digits and signs, as East Asian keyboards type them, made plain. The result is `text`
 * if it has none, or is too long. */
static const char *narrowed(const char *text, char *buffer, size_t size) {
    if (!strchr(text, *FULL_WIDTH)) return text;
    const char *from = text;
    char *to = buffer;
    for (; *from && to < buffer + size - 1; from++) {
        bool is_wide = !strncmp(from, FULL_WIDTH, 2) && (unsigned char)from[2] > 0x80;
        from += is_wide ? 2 : 0;
        *to++ = (char)(is_wide ? (unsigned char)*from - 0x80 + ' ' : *from);
    }
    *to = 0;
    return *from ? text : buffer;
}

/* ---- Numbers ------------------------------------------------------------------------------- */

typedef struct plain_number {
    char chars[LONGEST_VALUE];
    size_t length;
} plain_number;

static size_t take_digits(const char **text, plain_number *plain) {
    size_t count = 0;
    for (; is_digit(**text) && plain->length < sizeof plain->chars - sizeof ".e-"; count++)
        plain->chars[plain->length++] = *(*text)++;
    return count;
}

/* The digits before the decimal mark, in groups of three, or of two before the last as in India. */
static bool take_whole_part(const char **text, int reading, plain_number *plain) {
    const char *marks = reading == SC_DECIMAL_POINT ? ",| |'|" NARROW_SPACE : ".| |'|" NARROW_SPACE;
    bool starts_with_zero = **text == '0';
    size_t group = take_digits(text, plain);
    if (!group || group > 3 || starts_with_zero) return true;
    bool is_grouped = false;
    for (const char *next = *text; skip(&next, marks) && is_digit(*next); *text = next) {
        group = take_digits(&next, plain);
        if (group != 2 && group != 3) return false;
        is_grouped = true;
    }
    return !is_grouped || group == 3;
}

static bool take_magnitude(const char **text, int reading, double *value) {
    plain_number plain = {{0}, 0};
    if (!take_whole_part(text, reading, &plain)) return false;
    if (skip(text, reading == SC_DECIMAL_POINT ? "." : ",")) {
        plain.chars[plain.length++] = '.';
        take_digits(text, &plain);
    }
    const char *exponent = *text;
    if (skip(&exponent, "e-|E-|e+|E+|e|E") && is_digit(*exponent)) {
        while (*text < exponent) plain.chars[plain.length++] = *(*text)++;
        take_digits(text, &plain);
    }
    return sc_parse_real(plain.chars, value);
}

bool sc_cell_number(const char *text, const char *unit, int reading, double *value) {
    const char *const minus = "-|" MINUS_SIGN;
    char buffer[LONGEST_VALUE] = "";
    text = narrowed(text, buffer, sizeof buffer);
    if (reading == SC_DECIMAL_POINT && sc_parse_real(text, value)) return true;
    if (is_letter(*text)) return false;
    bool in_brackets = skip(&text, "("), has_sign = skip(&text, "+");
    bool is_negative = !has_sign && skip(&text, minus);
    if (skip(&text, CURRENCIES)) skip_spaces(&text);
    is_negative = is_negative || (!has_sign && skip(&text, minus));
    if (!take_magnitude(&text, reading, value)) return false;
    skip_spaces(&text);
    if (*unit && !strncmp(text, unit, strlen(unit)))
        text += strlen(unit);
    else if (skip(&text, "%"))
        *value /= 100;
    else
        skip(&text, CURRENCIES);
    if (in_brackets && (is_negative || !skip(&text, ")"))) return false;
    if (in_brackets || is_negative || skip(&text, minus)) *value = -*value;
    return !*text;
}

bool sc_cell_may_have_marks(const char *text) { return strpbrk(text, ".," FULL_WIDTH); }

const char *sc_cell_unit(const char *text) {
    enum { LONGEST_UNIT = 8 };
    const char *unit = text + strspn(text, DIGITS "+-.,' ");
    double value;
    bool is_unit = strlen(unit) <= LONGEST_UNIT && !strpbrk(unit, DIGITS);
    for (int reading = 0; reading < 2 && is_unit; reading++)
        if (!sc_cell_number(text, "", reading, &value) &&
            sc_cell_number(text, unit, reading, &value))
            return unit;
    return "";
}

sc_symbol sc_cell_symbol(const char *text, const char *unit) {
    char buffer[LONGEST_VALUE] = "";
    sc_symbol symbol = {""};
    if (!text[strspn(text, DIGITS "+-.,")]) return symbol;
    text = narrowed(text, buffer, sizeof buffer);
    for (const char *at = text; *at && !*symbol.chars; at++) {
        const char *end = at;
        if (skip(&end, "%|" CURRENCIES)) memcpy(symbol.chars, at, (size_t)(end - at));
    }
    /* Not the e of an exponent. */
    const char *last = *unit ? strstr(text, unit) : NULL;
    if (last && !strpbrk(last, DIGITS)) snprintf(symbol.chars, sizeof symbol.chars, "%s", unit);
    return symbol;
}

bool sc_symbol_is_factor(const char *symbol) {
    return find_word("%|‰|k|m|b|mn|bn|mio|million|万", symbol, strlen(symbol)) >= 0;
}

bool sc_cell_is_measure(const char *text) {
    double value;
    bool has_currency = skip(&text, CURRENCIES "|US$|R$|A$|C$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD");
    skip_spaces(&text);
    if (!is_digit(*text)) return false;
    const char *unit = sc_cell_unit(text);
    if (*unit) return !strchr(unit, ' ') && (unit[-1] == ' ' || sc_symbol_is_factor(unit));
    return has_currency && (sc_cell_number(text, "", SC_DECIMAL_POINT, &value) ||
                            sc_cell_number(text, "", SC_DECIMAL_COMMA, &value));
}

const char *sc_cell_label(const char *text, sc_label_buffer *buffer) {
    sc_label_buffer narrow = {""};
    const char *plain = narrowed(text, narrow.chars, sizeof narrow.chars);
    size_t sign = *plain == '-', whole = sign + strspn(plain + sign, DIGITS);
    if (whole == sign || whole >= sizeof buffer->chars) return text;
    const char *mark = plain + whole;
    size_t zeros = *mark == '.' || *mark == ',' ? strspn(mark + 1, "0") : 0;
    double value;
    if (!*mark || (zeros && zeros != 3 && !mark[1 + zeros])) { /* 1,000 may be a thousand */
        memcpy(buffer->chars, plain, whole);
        buffer->chars[whole] = 0;
        return buffer->chars;
    }
    if (*mark != '.' || !strpbrk(mark, "eE") || !sc_parse_real(plain, &value) ||
        fabs(value) > INT32_MAX || value != floor(value))
        return text;
    snprintf(buffer->chars, sizeof buffer->chars, "%d", (int)value);
    return buffer->chars;
}

/* ---- Dates --------------------------------------------------------------------------------- */

const int sc_date_part_values[SC_DATE_PARTS] = {12, 7, 24};

typedef struct date_field {
    int value;
    int digits; /* 0 for the name of a month */
} date_field;

static size_t letters_at(const char *text) {
    size_t length = 0;
    while (is_letter(text[length])) length++;
    return length;
}

/* Moves past a word of the list, and gives its place; or gives -1. */
static int take_word(const char **text, const char *list) {
    size_t length = letters_at(*text);
    int index = length ? find_word(list, *text, length) : -1;
    if (index >= 0) *text += length;
    return index;
}

static date_field take_count(const char **text) {
    date_field field = {0, 0};
    for (; is_digit(**text) && field.digits < 5; field.digits++)
        field.value = field.value * 10 + (*(*text)++ - '0');
    return field;
}

static bool take_field(const char **text, date_field *field) {
    *field = take_count(text);
    if (field->digits) {
        take_word(text, "st|nd|rd|th");
        return true;
    }
    int month = take_word(text, "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|january|february|"
                                "march|april|may|june|july|august|september|october|november|"
                                "december|sept");
    field->value = month == 24 ? 9 : month % 12 + 1;
    return month >= 0;
}

/* Days since 1970 of the first of a month; month 13 is the next January. */
static int days_to_month(int year, int month) {
    enum { DAYS_TO_1970 = 719468 };
    /* A year that starts in March has its leap day last. */
    int since_march = (month + 9) % 12, years = year - (month < 3);
    return 365 * years + years / 4 - years / 100 + years / 400 + (153 * since_march + 2) / 5 -
           DAYS_TO_1970;
}

/* Such as Z, CEST, +01:00, "+0000 UTC" or "GMT+0100 (Central European Time)". */
static void skip_zone(const char **text) {
    skip_spaces(text);
    if (letters_at(*text) <= 4) *text += letters_at(*text);
    if (skip(text, "+|-")) *text += strspn(*text, DIGITS ":");
    skip_spaces(text);
    if (letters_at(*text) <= 4) *text += letters_at(*text);
    if (**text == '(' && strchr(*text, ')')) *text = strchr(*text, ')') + 1;
}

static bool take_time(const char **text, int *seconds) {
    bool is_afternoon = skip(text, "오후 |下午 |下午|午後 |午後");
    bool has_half = is_afternoon || skip(text, "오전 |上午 |上午|午前 |午前");
    date_field hour = take_count(text), second = {0, 2};
    if (!hour.digits || !skip(text, ":")) return false;
    date_field minute = take_count(text);
    if (skip(text, ":")) second = take_count(text);
    if (skip(text, ".|,")) *text += strspn(*text, DIGITS);
    skip(text, " |" NARROW_SPACE);
    if (!has_half) {
        is_afternoon = take_word(text, "pm") >= 0 || skip(text, "p.m.|P.M.|p. m.");
        has_half = is_afternoon || take_word(text, "am") >= 0 || skip(text, "a.m.|A.M.|a. m.");
    }
    if (has_half && hour.value <= 12) hour.value = hour.value % 12 + 12 * is_afternoon;
    skip_zone(text);
    *seconds = (hour.value * 60 + minute.value) * 60 + second.value;
    return hour.value < 24 && minute.digits == 2 && minute.value < 60 && second.digits == 2 &&
           second.value <= 60;
}

/* `seconds` is set where the time comes before the year, as `date` prints it. */
static bool take_day(const char **text, int reading, int *days, int *seconds) {
    static const char *const units[] = {"年|년", "月|월", "日|일"};
    date_field fields[3];
    char separator = 0;
    if (take_word(text, "mon|tue|wed|thu|fri|sat|sun|monday|tuesday|wednesday|thursday|friday|"
                        "saturday|sunday") >= 0)
        *text += strspn(*text, ", ");
    for (int i = 0; i < 3; i++) {
        bool has_time = i == 2 && !fields[0].digits && (*text)[strspn(*text, DIGITS)] == ':';
        if ((has_time && !take_time(text, seconds)) || !take_field(text, &fields[i])) return false;
        if (i == 0) separator = **text;
        if (fields[0].digits == 4 && skip(text, units[i])) separator = '-';
        if (i < 2) *text += strspn(*text, "-/., ");
    }
    if (separator == '.') skip(text, "."); /* as in Korea, Hungary and Croatia */
    bool has_name = !fields[0].digits || !fields[1].digits;
    bool is_year_first = fields[0].digits == 4 || (reading == SC_YEAR_FIRST &&
                                                   fields[0].digits == 2 && fields[2].digits <= 2);
    if (reading == SC_YEAR_FIRST && !is_year_first && !has_name) return false;
    bool is_month_first = has_name ? !fields[0].digits
                                   : reading == SC_MONTH_FIRST_WITH_DOTS ||
                                         (reading == SC_MONTH_FIRST && separator != '.');
    date_field year = fields[is_year_first ? 0 : 2];
    date_field month = fields[!is_year_first && is_month_first ? 0 : 1];
    date_field day = fields[is_year_first ? 2 : is_month_first ? 1 : 0];
    if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900; /* as strptime does */
    if ((!has_name && !strchr("-/.", separator)) || (year.digits != 2 && year.digits != 4) ||
        year.value < 1 || month.value < 1 || month.value > 12 || !day.digits || day.value < 1)
        return false;
    *days = days_to_month(year.value, month.value) + day.value - 1;
    return *days < days_to_month(year.value, month.value + 1);
}

/* Of `count` digits, after the text matched its pattern. */
static int number_at(const char *text, int count) {
    int value = 0;
    for (int i = 0; i < count; i++) value = 10 * value + (text[i] - '0');
    return value;
}

static inline bool has_pattern(const char *text, const char *pattern) {
#pragma GCC unroll 16
    for (size_t i = 0; i < strlen(pattern); i++)
        if (pattern[i] == '0' ? !is_digit(text[i]) : text[i] != pattern[i]) return false;
    return true;
}

bool sc_cell_iso_date(const char *text, double *days) {
    if (!has_pattern(text, "0000-00-00")) return false;
    int year = number_at(text, 4), month = number_at(text + 5, 2), day = number_at(text + 8, 2);
    int hour = 0, minute = 0, second = 0;
    text += 10;
    if ((*text == 'T' || *text == ' ') && has_pattern(text + 1, "00:00:00")) {
        hour = number_at(text + 1, 2), minute = number_at(text + 4, 2);
        second = number_at(text + 7, 2);
        text += 9 + (text[9] == 'Z');
    }
    if (*text || !year || !month || month > 12 || !day || hour > 23 || minute > 59 || second > 60)
        return false;
    day += days_to_month(year, month) - 1;
    *days = day + (double)((hour * 60 + minute) * 60 + second) / SECONDS_IN_A_DAY;
    return day < days_to_month(year, month + 1);
}

bool sc_cell_date(const char *text, int reading, double *days) {
    if (sc_cell_iso_date(text, days)) return true;
    int day, seconds = 0;
    char buffer[LONGEST_VALUE] = "";
    text = narrowed(text, buffer, sizeof buffer);
    /* Most words are turned away before any list of months is searched. */
    size_t digits = strspn(text, DIGITS);
    bool may_be_one = text[strcspn(text, "-/. ")] || (digits == 4 && text[4] & 0x80) ||
                      (digits && digits <= 2 && letters_at(text + digits) == 3);
    if (!may_be_one || !take_day(&text, reading, &day, &seconds)) return false;
    if (skip(&text, "T|:|, | at | ") && !take_time(&text, &seconds)) return false;
    *days = day + (double)seconds / SECONDS_IN_A_DAY;
    return !*text;
}

sc_cell_fields sc_cell_fields_of(const char *text) {
    char buffer[LONGEST_VALUE] = "";
    sc_cell_fields fields = {0};
    text = narrowed(text, buffer, sizeof buffer);
    while (fields.count < SC_COUNT(fields.value) && is_digit(*text)) {
        fields.is_padded |= *text == '0' && is_digit(text[1]);
        date_field field = take_count(&text);
        fields.value[fields.count] = field.value;
        fields.digits[fields.count++] = field.digits;
        fields.has_time = strchr(text, ':') != NULL;
        if (!*text || (fields.has_time && strchr("T, ", *text))) return fields;
        if (fields.count == 1) fields.mark = *text;
        if (*text++ != fields.mark || !strchr("-/.", fields.mark)) break;
    }
    return (sc_cell_fields){0};
}

void sc_date_parts(double days, int parts[SC_DATE_PARTS]) {
    int day = (int)floor(days), year = 1970 + (int)floor(days / 365.2425) + 1;
    while (days_to_month(year, 1) > day) year--;
    int month = (day - days_to_month(year, 1)) / 29 + 1;
    while (days_to_month(year, month) > day) month--;
    parts[0] = month - 1;
    parts[1] = ((day + 3) % 7 + 7) % 7; /* from Monday */
    parts[2] = (int)((days - day) * SECONDS_IN_A_DAY + 0.5) / 3600;
}
