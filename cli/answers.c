#include "answers.h"

#include "system.h"

#include <stdio.h>
#include <string.h>

void print_piece(answers *a, const char *text) {
    if (!text || !*text) return;
    size_t length = strlen(text);
    fputs(text + (a->is_broken && *text == '\n'), stdout);
    fflush(stdout);
    a->printed += length;
    a->is_in_line = text[length - 1] != '\n';
    a->is_broken = false;
}

void interrupt_line(answers *a) {
    if (!a->is_in_line || a->is_broken) return;
    if (!is_terminal(stdout)) { /* the text stays whole, though both may go to one file */
        fputc('\n', stderr);
        return;
    }
    putchar('\n');
    fflush(stdout);
    a->is_broken = true;
}

void print_rest(answers *a, const char *text) {
    print_piece(a, strlen(text) >= a->printed ? text + a->printed : a->is_in_line ? "\n" : "");
    a->printed = 0;
}

const char *read_message(answers *a) {
    if (a->has_turn && a->streams) print_piece(a, "\n");
    a->has_turn = true;
    for (;;) {
        if (is_terminal(stdin)) fputs("> ", stderr);
        if (!read_input_line(&a->message, &a->capacity)) break;
        a->message[strcspn(a->message, "\r\n")] = 0;
        if (a->message[strspn(a->message, " \t")]) return a->message;
    }
    if (is_terminal(stdin)) fputs("\n", stderr);
    return NULL;
}
