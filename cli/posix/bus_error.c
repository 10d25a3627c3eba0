/* All of this runs in a signal handler, so it uses neither stdio nor the heap. */
#include "bus_error.h"

#include "../replicas.h"

#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_LINE = 4096 + 256 };

/* Other bytes than printable ASCII and UTF-8's letters become '?'. False at the end of the file. */
static bool read_line(int file, char line[LONGEST_LINE]) {
    size_t length = 0;
    unsigned char byte, last = 0;
    for (; read(file, &byte, 1) == 1 && byte != '\n'; last = byte) {
        bool is_control = byte < ' ' || byte == 0x7f || (last == 0xc2 && byte < 0xa0);
        if (length < LONGEST_LINE - 1) line[length++] = (char)(is_control ? '?' : byte);
    }
    line[length] = 0;
    return length;
}

/* Also steps over what follows the number. */
static uintptr_t read_address(const char **text) {
    static const char digits[] = "0123456789abcdef";
    uintptr_t address = 0;
    for (const char *digit; **text && (digit = strchr(digits, **text)); ++*text)
        address = address << 4 | (uintptr_t)(digit - digits);
    *text += **text != 0;
    return address;
}

/* A line of the maps is "START-END PERMISSIONS OFFSET DEVICE INODE PATH". NULL if there is none. */
static const char *file_mapped_at(uintptr_t address, char line[LONGEST_LINE]) {
    int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (maps < 0) return NULL;
    const char *path = NULL;
    while (!path && read_line(maps, line)) {
        const char *rest = line;
        uintptr_t start = read_address(&rest), end = read_address(&rest);
        if (start <= address && address < end) path = strchr(rest, '/');
    }
    close(maps);
    return path;
}

static void put(const char *text) {
    if (write(STDERR_FILENO, text, strlen(text)) < 0) _exit(FAILED);
}

static void on_bus_error(int number, siginfo_t *fault, void *unused) {
    char line[LONGEST_LINE];
    (void)unused;
    const char *path =
        fault->si_code == BUS_ADRERR ? file_mapped_at((uintptr_t)fault->si_addr, line) : NULL;
    if (!path) {
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    put(isatty(STDERR_FILENO) ? "\r\033[Kscull: " : "scull: ");
    put(path);
    put(": it was cut short while it was in use, or its disk has failed; put it back as it was\n");
    _exit(FAILED);
}

void explain_bus_errors(void) {
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, NULL);
}
