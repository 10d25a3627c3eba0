#include "base/nvidia.h"

#include "base/file.h"
#include "base/os.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first path that matches the shell pattern, or an empty one. */
static sc_path first_match(const char *pattern) {
    sc_path path = {0};
    glob_t found;
    if (!glob(pattern, 0, NULL, &found))
        snprintf(path.chars, sizeof path.chars, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

/* The folder's own name is no pattern. */
static sc_path match_under(const char *folder, const char *between, const char *pattern) {
    sc_path escaped = {0};
    if (!folder || *folder != '/') return escaped;
    for (char *to = escaped.chars; *folder && to < escaped.chars + SC_PATH_SIZE - 1;
         *to++ = *folder++)
        if (strchr("*?[\\", *folder)) *to++ = '\\';
    return first_match(sc_path_join(sc_path_join(escaped.chars, between).chars, pattern).chars);
}

static sc_path find_in_packages(const char *pattern) {
    static const char packages[] = "lib/python3*/site-packages";
    sc_path program = {0};
    const char *own = sc_library_path(packages);
    if (!own) own = realpath("/proc/self/exe", program.chars);
    sc_path beside = own ? sc_path_beside(own, "..") : (sc_path){0};
    const char *places[][2] = {{beside.chars, "."},
                               {sc_environment("VIRTUAL_ENV"), packages},
                               {sc_environment("CONDA_PREFIX"), packages},
                               {sc_environment("HOME"), ".local/lib/python3*/site-packages"},
                               {"/usr/local", "lib/python3*/*-packages"}};
    sc_path found = {0};
    for (int i = 0; i < SC_COUNT(places) && !*found.chars; i++)
        found = match_under(places[i][0], places[i][1], pattern);
    return found;
}

void *sc_open_nvidia_library(const char *file, const char *companion, const char **reason) {
    void *library = sc_library_open(file, reason);
    if (library) return library;
    sc_path path = find_in_packages(sc_path_join("nvidia/*/lib", file).chars);
    if (!*path.chars) path = first_match(sc_path_join("/usr/local/cuda/lib64", file).chars);
    /* The first call's reason would not outlast a search. */
    library = sc_library_open(*path.chars ? path.chars : file, reason);
    if (!library || !companion) return library;
    /* A bare name is found once its file has been loaded. */
    path = first_match(sc_path_beside(path.chars, companion).chars);
    if (*path.chars) sc_library_close(sc_library_open(path.chars, &(const char *){NULL}));
    return library;
}
