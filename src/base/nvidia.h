/* nvidia.h: finding NVIDIA's libraries, which are seldom on the system's library path. */
#ifndef SC_NVIDIA_H
#define SC_NVIDIA_H

/* As sc_library_open. It goes on to the toolkit's folder, and before that to pip's packages: beside
 * Scull's own, and those of the active virtual or conda environment, the user and the system.
 * companion: a pattern for a file beside it that it opens by its bare name, or NULL. */
void *sc_open_nvidia_library(const char *file, const char *companion, const char **reason);

#endif
