#include "../system.h"

#include "../replicas.h"

#define WIN32_LEAN_AND_MEAN
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { LONGEST_TEXT = 1 << 15 }; /* of a path, a variable or a typed line */

/* The caller frees it. NULL if memory has run out. */
static char *utf8_of(const wchar_t *wide) {
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = malloc((size_t)size);
    if (text) WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    return text;
}

double seconds_now(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

void sleep_briefly(void) { Sleep(2); }

/* ---- The console --------------------------------------------------------------------------- */

static HANDLE handle_of(FILE *stream) {
    return GetStdHandle(stream == stdin    ? STD_INPUT_HANDLE
                        : stream == stdout ? STD_OUTPUT_HANDLE
                                           : STD_ERROR_HANDLE);
}

/* An old console would print the progress bar's escapes as text. */
bool is_terminal(FILE *stream) {
    DWORD mode;
    return GetConsoleMode(handle_of(stream), &mode) &&
           (stream != stderr || mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

int terminal_columns(void) {
    CONSOLE_SCREEN_BUFFER_INFO about;
    if (!GetConsoleScreenBufferInfo(handle_of(stderr), &about)) return 0;
    return about.srWindow.Right - about.srWindow.Left + 1;
}

/* The console belongs to the shell, and is given back as it was. */
static UINT shells_code_page;
static DWORD shells_mode;

static void take_console(void) {
    if ((shells_code_page = GetConsoleOutputCP())) SetConsoleOutputCP(CP_UTF8);
    if (GetConsoleMode(handle_of(stderr), &shells_mode))
        SetConsoleMode(handle_of(stderr), shells_mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

static void give_console_back(void) {
    if (shells_code_page) SetConsoleOutputCP(shells_code_page);
    if (shells_mode) SetConsoleMode(handle_of(stderr), shells_mode);
}

/* Only the wide call gives all of the characters that can be typed. Ctrl-Z ends the input. */
static bool read_typed_line(char **line) {
    wchar_t typed[LONGEST_TEXT];
    DWORD count;
    if (!ReadConsoleW(handle_of(stdin), typed, LONGEST_TEXT - 1, &count, NULL) || !count ||
        *typed == 0x1a)
        return false;
    typed[count] = 0;
    free(*line);
    return (*line = utf8_of(typed)) != NULL;
}

bool read_input_line(char **line, size_t *capacity) {
    if (is_terminal(stdin)) return read_typed_line(line);
    size_t length = 0;
    for (int byte = 0; byte != '\n' && (byte = getchar()) != EOF; (*line)[length] = 0) {
        if (length + 2 > *capacity) {
            char *longer = realloc(*line, 2 * length + 256);
            if (!longer) return false;
            *line = longer, *capacity = 2 * length + 256;
        }
        (*line)[length++] = (char)byte;
    }
    return length;
}

/* ---- Interrupts and faults ----------------------------------------------------------------- */

static atomic_bool catches, has_event;

/* It runs on a thread of its own. When a window is closed, the process ends as this returns, or
 * else a few seconds later. */
static BOOL WINAPI on_console_event(DWORD event) {
    if (!catches) return give_console_back(), FALSE;
    has_event = true;
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
    return TRUE;
}

void catch_interrupts(void) { catches = true; }
void release_interrupts(void) { catches = false; }
bool is_interrupted(void) { return has_event; }

/* Windows lets nobody cut a mapped file short, but its disk or its server can go. */
static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault) {
    if (fault->ExceptionRecord->ExceptionCode != EXCEPTION_IN_PAGE_ERROR)
        return EXCEPTION_CONTINUE_SEARCH;
    fputs("\nscull: a file that is in use can no longer be read; check its disk\n", stderr);
    give_console_back();
    _Exit(FAILED);
}

/* ---- Folders ------------------------------------------------------------------------------- */

static bool name_folder(char *folder, size_t size, const wchar_t *start, const char *rest) {
    char *text = *start ? utf8_of(start) : NULL;
    bool fits = text && (size_t)snprintf(folder, size, "%s%s", text, rest) < size;
    free(text);
    return fits;
}

/* Beside the command in a build's folder, and else where the same installation put them. */
bool find_plugins(char *folder, size_t size) {
    wchar_t path[LONGEST_TEXT] = L"";
    GetModuleFileNameW(NULL, path, LONGEST_TEXT - 32);
    wchar_t *end = wcsrchr(path, '\\');
    if (!end) return false;
    wcscpy(end, L"\\scull-plugins");
    if (GetFileAttributesW(path) != INVALID_FILE_ATTRIBUTES)
        return name_folder(folder, size, path, "");
    *end = 0;
    return name_folder(folder, size, path, "/" PLUGINS_FROM_COMMAND);
}

bool find_cache(char *folder, size_t size) {
    const wchar_t *own = _wgetenv(L"SCULL_CACHE"), *users = _wgetenv(L"LOCALAPPDATA");
    return own ? name_folder(folder, size, own, "")
               : users && name_folder(folder, size, users, "/scull");
}

/* ---- Threads ------------------------------------------------------------------------------- */

struct thread {
    HANDLE handle;
    void (*run)(void *argument);
    void *argument;
};

static unsigned __stdcall thread_main(void *self) {
    const thread *t = self;
    t->run(t->argument);
    return 0;
}

thread *start_thread(void (*run)(void *), void *argument) {
    thread *t = malloc(sizeof *t);
    if (!t) return NULL;
    *t = (thread){.run = run, .argument = argument};
    if ((t->handle = (HANDLE)_beginthreadex(NULL, 0, thread_main, t, 0, NULL))) return t;
    free(t);
    return NULL;
}

void join_thread(thread *t) {
    WaitForSingleObject(t->handle, INFINITE);
    CloseHandle(t->handle);
    free(t);
}

/* ---- The start ----------------------------------------------------------------------------- */

#ifdef __MINGW32__
int _dowildcard = 0; /* a star is for Scull, as in --freeze "layers.*", and names no files */
#endif

int wmain(int count, wchar_t **wide_words);
int wmain(int count, wchar_t **wide_words) {
    char **words = calloc((size_t)count + 1, sizeof *words);
    int converted = 0, status = FAILED;
    while (words && converted < count && (words[converted] = utf8_of(wide_words[converted])))
        converted++;
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    SetUnhandledExceptionFilter(on_fault);
    SetConsoleCtrlHandler(on_console_event, TRUE);
    take_console();
    if (words && converted == count)
        status = command_main(count, words);
    else
        fputs("scull: out of memory\n", stderr);
    fflush(stdout);
    give_console_back();
    while (converted) free(words[--converted]);
    free(words);
    return status;
}
