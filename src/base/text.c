#include "base/text.h"

#include <stdio.h>

void sc_text_add(sc_text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int added = vsnprintf(NULL, 0, format, args);
    va_end(args);
    text->failed =
        text->failed || added < 0 ||
        !sc_reserve(text->host, &text->chars, &text->capacity, text->length + added + 1, 1);
    if (text->failed) return;
    va_start(args, format);
    text->length += vsnprintf(text->chars + text->length, (size_t)added + 1, format, args);
    va_end(args);
}

const char *sc_text_chars(const sc_text *text) {
    return text->failed ? NULL : text->chars ? text->chars : "";
}

void sc_text_clear(sc_text *text) {
    sc_free(text->host, text->chars);
    *text = (sc_text){.host = text->host};
}
