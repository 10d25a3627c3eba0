/* strings.h: POSIX's header, which Microsoft's C library lacks. */
#ifndef SC_STRINGS_H
#define SC_STRINGS_H

#include <string.h>

#ifndef strcasecmp
#define strcasecmp _stricmp
#define strncasecmp _strnicmp
#endif

#endif
