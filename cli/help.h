/* help.h: the commands, their options and their help. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include <scull/scull.h>
#include <stdio.h>

/* How a command is given its model. */
typedef enum model_argument { NO_MODEL, MODEL_OPTION, ONE_MODEL, MANY_MODELS } model_argument;

typedef struct command {
    const char *name;
    model_argument takes;
    const char *arguments, *summary, *examples;
    const char *details; /* paragraphs, each ending in a newline */
} command;

/* NULL if there is none. */
const command *find_command(const char *name);
/* Each option of a command, from index 0: the job's settings, then those of the command line
 * itself. NULL past the last. */
const scull_setting *option_of(const command *c, int64_t index);

/* The command's option, or with no command the command, that `word` may be a slip for; or NULL. */
const char *likely_meant(const command *c, const char *word);

void print_commands(FILE *to);
void print_help(const command *c);

#endif
