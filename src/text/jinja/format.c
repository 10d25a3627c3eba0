/* format.c: the plain forms of `%`, str.format and strftime. */
#include "text/jinja/value.h"

#include <stdio.h>

value sc_jinja_format_percent(machine *m, value format, value arguments) {
    if (format.is_safe) return sc_jinja_refuse(m, "%% on a 'safe' string");
    list given =
        arguments.kind == TUPLE ? *arguments.list : (list){.items = &arguments, .count = 1};
    const string *s = format.string;
    builder text = {0};
    int64_t used = 0, written = 0;
    for (int64_t i = 0; i < s->size && spend(m, 1); i++) {
        if (s->chars[i] != '%') continue;
        sc_jinja_put_part(m, &text, format, written, i++);
        written = i + 1;
        int letter = i < s->size ? s->chars[i] : ' ';
        if (letter == '%')
            written = i;
        else if (used == given.count)
            return sc_jinja_fail(m, "a format has too few arguments");
        else if (letter == 's' || (letter == 'd' && given.items[used].kind == INTEGER))
            sc_jinja_print(m, &text, given.items[used++]);
        else
            return sc_jinja_refuse(m, "the format %%%c for %s", letter,
                                   sc_jinja_kind_name(given.items[used]));
    }
    if (used < given.count) return sc_jinja_fail(m, "a format has too many arguments");
    sc_jinja_put_part(m, &text, format, written, s->size);
    return sc_jinja_finish(m, &text);
}

/* What a field such as {}, {0} or {name} stands for. */
static value field_value(machine *m, const call *c, value field, int64_t *next) {
    const string *s = field.string;
    const value *named = sc_jinja_member(m, &c->named, field);
    if (named) return *named;
    bool is_numbered = s->size == 1 && *s->chars >= '0' && *s->chars <= '9';
    if (is_numbered ? *next > 0 : s->size || *next < 0)
        return sc_jinja_refuse(m, "the field {%s} of this format", sc_jinja_chars(m, field));
    int64_t index = is_numbered ? *s->chars - '0' : *next;
    *next = is_numbered ? -1 : index + 1; /* the two ways do not mix */
    if (index >= c->positional.count) return sc_jinja_fail(m, "a format has too few arguments");
    return c->positional.items[index];
}

value sc_jinja_format_braces(machine *m, const call *c) {
    const string *s = c->self.string;
    builder text = {0};
    int64_t next = 0, written = 0;
    for (int64_t i = 0; i < s->size && spend(m, 1); i++) {
        char brace = s->chars[i];
        if (brace != '{' && brace != '}') continue;
        sc_jinja_put_part(m, &text, c->self, written, i++);
        written = i;
        if (i < s->size && s->chars[i] == brace) continue;
        const char *end = brace == '{' ? memchr(s->chars + i, '}', (size_t)(s->size - i)) : NULL;
        if (!end) return sc_jinja_fail(m, "a format has a single '%c'", brace);
        value field = sc_jinja_part(m, c->self, i, end - s->chars);
        sc_jinja_print(m, &text, field_value(m, c, field, &next));
        i = end - s->chars;
        written = i + 1;
    }
    sc_jinja_put_part(m, &text, c->self, written, s->size);
    return sc_jinja_finish(m, &text);
}

/* 0 is Sunday. The count runs from March, so that a leap day comes last in its year. */
static int weekday_of(sc_date date) {
    int year = date.year - (date.month < 3), month = (date.month + 9) % 12;
    return (year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + date.day + 2) % 7;
}

/* In English, whatever the locale. False for a letter that we lack. */
static bool date_field(sc_date date, int letter, bool is_padded, char text[static 40]) {
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    static const char *const days[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                       "Thursday", "Friday", "Saturday"};
    static const char numbers[] = "YymdHMS";
    const int values[] = {date.year, date.year % 100, date.month, date.day, 0, 0, 0};
    const char *number = memchr(numbers, letter, sizeof numbers - 1);
    if (number)
        snprintf(text, 40, "%0*d", is_padded ? 2 : 1, values[number - numbers]);
    else if (letter == 'b' || letter == 'B')
        snprintf(text, 40, "%.*s", letter == 'b' ? 3 : 9, months[date.month - 1]);
    else if (letter == 'a' || letter == 'A')
        snprintf(text, 40, "%.*s", letter == 'a' ? 3 : 9, days[weekday_of(date)]);
    else if (letter == 'F')
        snprintf(text, 40, "%d-%02d-%02d", date.year, date.month, date.day);
    else if (letter == '%')
        snprintf(text, 40, "%%");
    else
        return false;
    return true;
}

value sc_jinja_strftime(machine *m, const call *c) {
    value format = c->arguments[0];
    sc_date date = m->today;
    if (format.kind != STRING) return sc_jinja_misuse(m, "'strftime_now'", format);
    if (date.year < 1000 || date.year > 9999 || date.month < 1 || date.month > 12 || date.day < 1 ||
        date.day > 31)
        return sc_jinja_fail(m, "'strftime_now' needs a date, and none was given");
    const string *s = format.string;
    builder text = {0};
    int64_t written = 0;
    for (int64_t i = 0; i < s->size && spend(m, 1); i++) {
        if (s->chars[i] != '%') continue;
        sc_jinja_put_part(m, &text, format, written, i++);
        bool is_padded = i == s->size || s->chars[i] != '-';
        i += !is_padded;
        char field[40];
        int letter = i < s->size ? s->chars[i] : ' ';
        if (!date_field(date, letter, is_padded, field))
            return sc_jinja_refuse(m, "%%%c in 'strftime_now'", letter);
        sc_jinja_put_word(m, &text, field, 0);
        written = i + 1;
    }
    sc_jinja_put_part(m, &text, format, written, s->size);
    return sc_jinja_finish(m, &text);
}
