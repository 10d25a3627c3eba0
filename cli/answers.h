/* answers.h: a model's text on standard output as it comes, and the user's side of a chat. */
#ifndef CLI_ANSWERS_H
#define CLI_ANSWERS_H

#include <stdbool.h>
#include <stddef.h>

/* What has been printed is always the start of the job's text. */
typedef struct answers {
    bool streams;   /* else nothing is printed before the end */
    size_t printed; /* bytes */
    bool is_in_line;
    bool has_turn;  /* an answer in a chat, which ends with a line of its own */
    bool is_broken; /* interrupt_line has ended the line */
    char *message;  /* the caller frees it */
    size_t capacity;
} answers;

void print_piece(answers *a, const char *text); /* which may be NULL */
/* Before a notice, which would otherwise follow on the same line of a terminal. */
void interrupt_line(answers *a);
/* What the pieces have not had of a job's text. */
void print_rest(answers *a, const char *text);
/* The next line of standard input that is not blank; NULL at its end. */
const char *read_message(answers *a);

#endif
