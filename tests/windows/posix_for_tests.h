/* posix_for_tests.h: what the C tests use of POSIX, and MinGW lacks. Each of their files gets it.
 */
#ifndef POSIX_FOR_TESTS_H
#define POSIX_FOR_TESTS_H

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define mkdir(path, mode) mkdir(path)

static inline int remove_file_or_folder(const char *path) { return remove(path) && rmdir(path); }
#define remove remove_file_or_folder

static inline char *mkdtemp(char *pattern) {
    for (char *at = strrchr(pattern, 0) - 6; *at; at++) {
        unsigned bits = 0;
        rand_s(&bits);
        *at = (char)('a' + bits % 26);
    }
    return mkdir(pattern, 0700) ? NULL : pattern;
}

#endif
