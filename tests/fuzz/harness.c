/* harness.c: what all targets share: a context with little memory, a folder, and the checks. */
#include "base/list.h"
#include "formats/quote.h"
#include "fuzz/fuzz.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TARGET_NAMES                                                                               \
    "idx|npy|safetensors|table|xlsx|chats|jinja|records|checkpoint|tokenizer|onnx|image|hub|hf|"   \
    "peft|"                                                                                        \
    "gguf|vision|texts|encoder"
static scull_status (*const targets[])(const fuzz_case *) = {
    fuzz_idx,   fuzz_npy,    fuzz_safetensors, fuzz_table,      fuzz_xlsx,
    fuzz_chats, fuzz_jinja,  fuzz_records,     fuzz_checkpoint, fuzz_tokenizer,
    fuzz_onnx,  fuzz_image,  fuzz_hub,         fuzz_hf,         fuzz_peft,
    fuzz_gguf,  fuzz_vision, fuzz_texts,       fuzz_encoder};

enum { LARGEST_ALLOCATION = 32 << 20, ALL_ALLOCATIONS = 256 << 20 };

void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "fault: %s\n", what);
    abort();
}

static void require_harmless(const char *text) {
    for (const char *rest = text, *start; *(start = rest);) {
        sc_character shown = sc_next_printable(&rest);
        if (*start == '\n' || strlen(shown.chars) == (size_t)(rest - start)) continue;
        fprintf(stderr, "%s\n", text);
        require(false, "that text has a control character, or is not UTF-8");
    }
}

scull_status checked(const fuzz_case *c, scull_status status) {
    if (!status) return status;
    require(*scull_error(c->context), "an error has no message");
    require_harmless(scull_error(c->context));
    return status;
}

typedef struct ration {
    _Atomic int64_t held, bytes_given;
} ration;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    ration *r = user;
    void *memory;
    if (bytes > LARGEST_ALLOCATION || r->bytes_given > ALL_ALLOCATIONS ||
        posix_memalign(&memory, alignment, bytes))
        return NULL;
    r->bytes_given += (int64_t)bytes;
    r->held++;
    return memory;
}

static void release(void *user, void *memory) {
    ((ration *)user)->held--;
    free(memory);
}

static void notice(void *user, const char *text) {
    (void)user;
    require_harmless(text);
}

sc_path file_of_part(const fuzz_case *c, int part, const char *name) {
    sc_path path = sc_path_join(c->folder, name);
    FILE *file = fopen(path.chars, "wb");
    sc_blob bytes = part < c->part_count ? c->parts[part] : (sc_blob){.data = ""};
    require(file && fwrite(bytes.data, 1, (size_t)bytes.size, file) == (size_t)bytes.size &&
                !fclose(file),
            "cannot write the input to a file");
    return path;
}

static void cut_into_parts(fuzz_case *c, const char *at, const char *end) {
    for (const char *mark = at; mark; at = mark ? mark + strlen(PART) : end) {
        bool is_last = c->part_count == MOST_PARTS - 1;
        mark = is_last ? NULL : memmem(at, (size_t)(end - at), PART, strlen(PART));
        size_t size = (size_t)((mark ? mark : end) - at);
        char *copy = malloc(size ? size : 1);
        require(copy, "out of memory");
        c->parts[c->part_count++] = (sc_blob){memcpy(copy, at, size), (int64_t)size, false};
    }
}

static void remove_folder(const char *path) {
    DIR *folder = opendir(path);
    require(folder, "cannot list the folder");
    for (struct dirent *entry; (entry = readdir(folder));)
        if (*entry->d_name != '.' && entry->d_type == DT_DIR)
            remove_folder(sc_path_join(path, entry->d_name).chars);
        else
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    require(!rmdir(path), "cannot remove the folder");
}

scull_status fuzz_one(const void *bytes, size_t size) {
    int target = sc_index_in(TARGET_NAMES, getenv("SCULL_FUZZ_TARGET"));
    require(target >= 0, "SCULL_FUZZ_TARGET must be one of " TARGET_NAMES);
    sc_path folder = sc_path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "fuzz-XXXXXX");
    fuzz_case c = {.folder = mkdtemp(folder.chars)};
    ration r = {0};
    scull_options options = {sizeof options,     .threads = 1,     .allocate = allocate,
                             .release = release, .notice = notice, .user = &r};
    require(c.folder && !scull_open(&options, &c.context), "cannot start");
    cut_into_parts(&c, size ? bytes : "", (const char *)(size ? bytes : "") + size);
    scull_status status = checked(&c, targets[target](&c));
    if (status && getenv("SCULL_FUZZ_VERBOSE")) fprintf(stderr, "%s\n", scull_error(c.context));
    scull_close(c.context);
    require(!r.held, "memory was not released");
    for (int i = 0; i < c.part_count; i++) free((void *)c.parts[i].data);
    remove_folder(c.folder);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_one(bytes, size);
    return 0;
}
