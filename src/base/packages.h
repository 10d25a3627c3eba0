/* packages.h: finding files that Python's packages have installed. */
#ifndef SC_PACKAGES_H
#define SC_PACKAGES_H

#include "base/file.h"

/* The first path that matches the shell pattern, or an empty one. */
sc_path sc_first_match(const char *pattern);
/* The same under a site-packages folder: the one that Scull itself is in, the active virtual or
 * conda environment's, the user's, or the system's. */
sc_path sc_find_in_packages(const char *pattern);

#endif
