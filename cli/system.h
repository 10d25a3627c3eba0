/* system.h: what the command asks of the system, which posix/ and windows/ each provide. They also
 * have the program's entry point. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include <stdbool.h>
#include <stdio.h>

/* In main.c. The words and the standard streams are UTF-8, and lines end in "\n". */
int command_main(int count, char **words);

double seconds_now(void);
void sleep_briefly(void);

bool is_terminal(FILE *stream);
int terminal_columns(void); /* of standard error's; 0 if that is not known */
/* As getline on standard input. False at its end. */
bool read_input_line(char **line, size_t *capacity);

/* After this, Ctrl-C, a request to end and a closed terminal only set is_interrupted. */
void catch_interrupts(void);
void release_interrupts(void);
bool is_interrupted(void);

/* The folder of the plug-ins that came with this command, and the user's cache. */
bool find_plugins(char *folder, size_t size);
bool find_cache(char *folder, size_t size);

typedef struct thread thread;
thread *start_thread(void (*run)(void *argument), void *argument); /* or NULL */
void join_thread(thread *t);                                       /* and frees it */

#endif
