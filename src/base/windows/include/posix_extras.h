/* posix_extras.h: the few functions that every C library has but Windows's. The build
 * includes this before each of the library's files there. */
#ifndef SC_POSIX_EXTRAS_H
#define SC_POSIX_EXTRAS_H

#include <string.h>
#include <time.h>

void *sc_memmem(const void *bytes, size_t size, const void *wanted, size_t wanted_size);
char *sc_strcasestr(const char *text, const char *wanted);
char *sc_stpcpy(char *to, const char *from);
struct tm *sc_gmtime_r(const time_t *seconds, struct tm *parts); /* from 1970 to 3000 */
#define gmtime_r sc_gmtime_r
#define memmem sc_memmem
#define strcasestr sc_strcasestr
#define stpcpy sc_stpcpy

#endif
