#include "answers.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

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
    if (!isatty(STDOUT_FILENO)) { /* the text stays whole, though both may go to one file */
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
        if (isatty(STDIN_FILENO)) fputs("> ", stderr);
        if (getline(&a->message, &a->capacity, stdin) < 0) break;
        a->message[strcspn(a->message, "\r\n")] = 0;
        if (a->message[strspn(a->message, " \t")]) return a->message;
    }
    if (isatty(STDIN_FILENO)) fputs("\n", stderr);
    return NULL;
}
