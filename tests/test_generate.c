/* The generator and its runner, on a device that compiles CUDA C and counts launches, but runs
 * nothing. tests/opencl checks what the same text computes. */
#include "base/list.h"
#include "base/os.h"
#include "base/random.h"
#include "base/shape.h"
#include "devices/generate/runner.h"
#include "devices/host_memory.h"
#include "support/cases.h"
#include "support/fixture.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    const char *(*compile)(const char *source); /* gives the fault, or NULL */
    bool refuses_binaries;
    const char *identity;
    atomic_long builds, loads, modules, source_hash, long_indexes;
    long functions, launches, members;
} seen;

static scull_status build(void *device, const scull_host *host, const char *source, void **module,
                          sc_blob *binary) {
    const char *fault = seen.compile ? seen.compile(source) : NULL;
    if (fault) return sc_fail(host, SCULL_ERR_DEVICE, "%s", fault);
    seen.builds++;
    seen.modules++;
    seen.source_hash += sc_stream_of(source);
    seen.long_indexes += strstr(source, "typedef i64 index;") != NULL;
    *module = device;
    char *bytes = binary ? sc_alloc(host, sizeof "binary", 1) : NULL;
    if (bytes) *binary = (sc_blob){strcpy(bytes, "binary"), sizeof "binary", false};
    return SCULL_OK;
}

static scull_status load(void *device, const scull_host *host, const sc_blob *binary,
                         void **module) {
    if (seen.refuses_binaries) return sc_fail(host, SCULL_ERR_DEVICE, "an old binary");
    if (binary->size != sizeof "binary" || strcmp(binary->data, "binary") != 0) abort();
    seen.loads++;
    seen.modules++;
    *module = device;
    return SCULL_OK;
}

static scull_status find(void *device, void *module, const char *name, int32_t group_size,
                         void **function) {
    (void)device, (void)name, (void)group_size;
    seen.functions++;
    *function = module;
    return SCULL_OK;
}

static scull_status launch(void *device, const sc_grid *grid) {
    assert_ptr_equal(grid->function, device);
    assert_in_range(grid->groups, 1, INT32_MAX);
    assert_in_range(grid->table_bytes, 8, 4096);
    seen.launches++, seen.members += grid->members;
    return SCULL_OK;
}

static void release_function(void *device, void *function) { (void)device, (void)function; }
static void release_module(void *device, void *module) {
    (void)device, (void)module;
    seen.modules--;
}

static scull_status open_counter(const scull_host *host, const scull_options *options,
                                 int32_t ordinal, void **device) {
    (void)ordinal;
    static const sc_driver driver = {build, load, find, launch, release_function, release_module};
    sc_runner *runner = *device = sc_alloc(host, 1, sizeof *runner);
    if (!runner) return SCULL_ERR_MEMORY;
    *runner = (sc_runner){host,
                          &driver,
                          {SC_CUDA_C, true, 256, 48 << 10, 4096, SC_SMALL_SPACE, false},
                          .threads = seen.compile ? 1 : 2,
                          .module_size = seen.compile ? 64 : 4,
                          .identity = seen.identity ? seen.identity : "counter"};
    if (options->cache_folder) runner->cache_folder = sc_path_absolute(options->cache_folder);
    return SCULL_OK;
}

static void close_counter(void *device) {
    sc_runner_close(device);
    sc_free(((sc_runner *)device)->host, device);
}

static const char *describe(void *device) { return ((sc_runner *)device)->identity; }

/* The results mean nothing, but zeros report no fault. */
static scull_status download(void *device, void *to, scull_memory from, int64_t bytes) {
    (void)device, (void)from;
    memset(to, 0, (size_t)bytes);
    return SCULL_OK;
}

static scull_status skip_product(void *device, const scull_kernel *kernel, void *prepared,
                                 const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel, (void)prepared, (void)operands, (void)workspace;
    return SCULL_OK;
}

static const scull_device counter = {
    .size = sizeof counter,
    .version = SCULL_DEVICE_VERSION,
    .name = "counter",
    .kernels =
        (const scull_kernel_entry *const[]){
            SC_GENERATED_ENTRIES, &(scull_kernel_entry){"matmul", .launch = skip_product}, NULL},
    .open = open_counter,
    .close = close_counter,
    .describe = describe,
    .allocate = sc_host_memory_allocate,
    .release = sc_host_memory_release,
    .upload = sc_host_memory_upload,
    .download = download,
    .compile = sc_runner_compile};

static scull_options counter_options(const char *cache_folder) {
    return (scull_options){sizeof(scull_options), "counter", .cache_folder = cache_folder,
                           .own_device = &counter, .no_fallback = true};
}

static void reopen(const char *cache_folder) {
    fixture_teardown(NULL);
    assert_int_equal(seen.modules, 0);
    seen.builds = seen.loads = seen.source_hash = seen.functions = 0;
    scull_options options = counter_options(cache_folder);
    OK(scull_open(&options, &context));
    new_graph();
}

static int teardown(void **state) {
    fixture_teardown(state);
    assert_int_equal(seen.modules, 0);
    memset(&seen, 0, sizeof seen);
    return 0;
}

/* One step of equal layers, each with a dropout whose name starts so. */
static void train_layers(int count, const char *prefix) {
    scull_value *x = scull_input(g, prefix, SCULL_F32, SHAPE(200, 160));
    for (int i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof name, "%s%d", prefix, i);
        x = scull_dropout(g, name, scull_relu(g, scull_linear(g, name, x, 160, true)), 0.1, NULL,
                          NULL);
    }
    scull_minimize(g, scull_sum(g, x, 0, NULL, false), NULL);
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 0.1);
    feed(1, 1);
    OK(scull_step(model, NULL));
}

TEST(equal_kernels_compile_once_whatever_their_names) {
    reopen(NULL);
    train_layers(3, "a");
    long functions = seen.functions, hash = seen.source_hash;
    new_graph();
    train_layers(3, "b*/ #error");
    assert_int_equal(seen.functions, functions);
    reopen(NULL);
    train_layers(3, "c");
    assert_int_equal(seen.source_hash, hash);
    assert_int_equal(seen.long_indexes, 0);
}

TEST(many_tensors_share_a_launch) {
    reopen(NULL);
    scull_value *loss = scull_scalar(g, SCULL_F32, 0);
    enum { TENSORS = 60 };
    for (int i = 0; i < TENSORS; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        scull_value *w = scull_parameter(g, name, scull_full(g, SCULL_F32, SHAPE(20000 + i), 1));
        loss = scull_add(g, loss, scull_sum(g, scull_exp(g, w), 0, NULL, false));
    }
    scull_minimize(g, loss, NULL);
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 0.1);
    OK(scull_accumulate(model, NULL));
    seen.launches = seen.members = 0;
    OK(scull_update(model, NULL));
    assert_in_range(seen.members, 3 * TENSORS,
                    10 * TENSORS); /* two stages to check, one to update */
    assert_in_range(seen.launches, 1, seen.members / 4);
}

/* More than 2^31 terms, from one element in memory. */
static void sum_a_vast_tensor(void) {
    scull_value *x = scull_input(g, "x", SCULL_I64, SHAPE(1));
    x = scull_add(g, x, scull_iota(g, (int64_t)3 << 30));
    scull_output(g, "y", scull_sum(g, x, 0, NULL, false));
    NEW_MODEL();
    feed(1, 5);
    OK(scull_forward(model));
}

TEST(indexes_widen_when_they_must) {
    reopen(NULL);
    sum_a_vast_tensor();
    assert_int_equal(seen.long_indexes, 1);
}

/* ---- The cache ---- */

static void run_with_cache(const char *folder, long builds, long loads) {
    reopen(folder);
    train_layers(1, "a");
    assert_int_equal(seen.builds, builds);
    assert_int_equal(seen.loads, loads);
}

typedef enum harm { FLIP_LAST, FLIP_KEY, CUT, EMPTY, REMOVE } harm;

static void harm_entries(const char *folder, harm how) {
    sc_region region = {.host = sc_host_of(context)};
    const char **names;
    int64_t count;
    OK(sc_list_files(&region, folder, &names, &count));
    for (int64_t i = 0; i < count; i++) {
        sc_path path = sc_path_join(folder, names[i]);
        assert_true(sc_path_ends_with(path.chars, ".kernels"));
        FILE *file = fopen(path.chars, "r+b");
        assert_int_equal(
            fseek(file, how == FLIP_KEY ? 100 : -2, how == FLIP_KEY ? SEEK_SET : SEEK_END), 0);
        if (how <= FLIP_KEY) fputc(0x7f, file);
        if (how >= CUT) assert_int_equal(ftruncate(fileno(file), how == CUT ? ftell(file) : 0), 0);
        fclose(file);
        if (how == REMOVE) assert_int_equal(remove(path.chars), 0);
    }
    sc_region_free(&region);
}

TEST(the_cache_saves_compiling_and_is_never_an_error) {
    char root[] = "cache-XXXXXX";
    assert_non_null(mkdtemp(root));
    sc_path folder = sc_path_join(root, "new");
    reopen(folder.chars);
    train_layers(1, "a");
    long modules = seen.builds;
    assert_in_range(modules, 2, 100);
    for (harm how = FLIP_LAST; how <= REMOVE; how++) {
        run_with_cache(folder.chars, 0, modules);
        harm_entries(folder.chars, how);
        run_with_cache(folder.chars, modules, 0);
    }
    seen.refuses_binaries = true;
    run_with_cache(folder.chars, modules, 0);
    seen.refuses_binaries = false, seen.identity = "a newer driver";
    run_with_cache(folder.chars, modules, 0);
    run_with_cache("/dev/null/no folder", modules, 0);
    harm_entries(folder.chars, REMOVE);
    assert_int_equal(rmdir(folder.chars) | rmdir(root), 0);
}

/* ---- Failures ---- */

static const char *refuse(const char *source) { return source ? "no such type" : NULL; }

TEST(a_failed_build_is_an_error_and_can_be_tried_again) {
    reopen(NULL);
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    SAMPLES(1, 2);
    seen.compile = refuse;
    REFUSED(scull_step(model, NULL), SCULL_ERR_DEVICE, "no such type");
    seen.compile = NULL;
    OK(scull_step(model, NULL));
}

static atomic_long allocations, live, failing;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *memory = user;
    if (++allocations == failing || posix_memalign(&memory, alignment, bytes)) return NULL;
    live++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    live--;
    free(memory);
}

/* A sort, a split reduction and a copy. */
static scull_status descend_rows(scull_context *opened) {
    enum { TABLE, ROWS, IDS, RATE, TENSORS };
    scull_tensor *t[TENSORS] = {NULL};
    scull_status status = scull_tensor_new(opened, SCULL_F32, SHAPE(9, 2), &t[TABLE]);
    if (!status) status = scull_tensor_new(opened, SCULL_F32, SHAPE(20000, 2), &t[ROWS]);
    if (!status) status = scull_tensor_new(opened, SCULL_I64, SHAPE(20000), &t[IDS]);
    if (!status) status = scull_tensor_new(opened, SCULL_F32, NOTHING, &t[RATE]);
    scull_sgd_call call = {sizeof call,     t[TABLE],      .gradient = t[ROWS],
                           .rate = t[RATE], .ids = t[IDS], .height = 9};
    if (!status) status = scull_tensor_sparse_sgd(opened, &call);
    for (int i = 0; i < TENSORS; i++) scull_tensor_free(opened, t[i]);
    return status;
}

TEST(each_allocation_may_fail) {
    scull_options options = counter_options(NULL);
    options.allocate = allocate, options.release = release;
    do {
        failing++;
        allocations = 0;
        scull_context *opened;
        scull_status status = scull_open(&options, &opened);
        if (!status) status = descend_rows(opened);
        if (status) assert_int_equal(status, SCULL_ERR_MEMORY);
        if (status) assert_mentions(scull_error(opened), "memory");
        scull_close(opened);
        assert_int_equal(live, 0);
    } while (failing <= allocations);
}

/* ---- NVRTC, where it is installed. It needs no GPU. ---- */

static void *nvrtc;

#define NVRTC(name, ...) ((int (*)(__VA_ARGS__))sc_library_function(nvrtc, #name))

static const char *compile_with_nvrtc(const char *source) {
    static const char *const options[] = {"--gpu-architecture=sm_90", "--fmad=false", "-w"};
    static char log[1 << 20];
    void *program;
    if (NVRTC(nvrtcCreateProgram, void **, const char *, const char *, int, void *,
              void *)(&program, source, "scull.cu", 0, NULL, NULL))
        return "nvrtcCreateProgram failed";
    int code = NVRTC(nvrtcCompileProgram, void *, int, const char *const *)(program, COUNT(options),
                                                                            options);
    size_t size = sizeof log;
    NVRTC(nvrtcGetProgramLogSize, void *, size_t *)(program, &size);
    if (size < sizeof log) NVRTC(nvrtcGetProgramLog, void *, char *)(program, log);
    NVRTC(nvrtcDestroyProgram, void **)(&program);
    return code ? log : NULL;
}

/* SCULL_TEST_NVRTC chooses other cases, such as "* in f32". */
TEST(nvrtc_compiles_the_cuda_dialect) {
    const char *reason, *chosen = sc_environment("SCULL_TEST_NVRTC");
    nvrtc = sc_library_open("libnvrtc.so", &reason);
    if (!nvrtc) nvrtc = sc_library_open("/usr/local/cuda/lib64/libnvrtc.so", &reason);
    if (!nvrtc) skip();
    if (!chosen)
        chosen = "dropout, large in bf16|cast from f16 *|cumsum in i32|concat in u8|"
                 "direct sparse_sgd, master in f16|max_pool in f64|embedding, large in f32";
    seen.compile = compile_with_nvrtc;
    reopen(NULL);
    sum_a_vast_tensor();
    for (int i = 0; i < sc_case_count * SC_VARIANTS; i++) {
        sc_variant v;
        char name[128];
        report r = {0};
        if (!sc_variant_of(&sc_cases[i / SC_VARIANTS], i % SC_VARIANTS, &v)) continue;
        snprintf(name, sizeof name, "%s in %s", v.row->name, v.flavor->name);
        sc_entry pattern;
        for (const char *list = chosen; i % 2 == 0 && sc_next_entry(&list, '|', &pattern);) {
            if (!sc_glob_matches(pattern.chars, name)) continue;
            snapshot s = sc_run_variant(&v, context, 0, &r);
            snapshot_free(&s);
            sc_report_variant(&v, 0, &r);
            assert_passed(&r);
        }
    }
    print_message("%ld functions\n", seen.functions);
    assert_in_range(seen.functions, 10, INT32_MAX);
    sc_library_close(nvrtc);
}

#define CASE(name) cmocka_unit_test_teardown(name, teardown)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASE(equal_kernels_compile_once_whatever_their_names),
                                       CASE(many_tensors_share_a_launch),
                                       CASE(indexes_widen_when_they_must),
                                       CASE(the_cache_saves_compiling_and_is_never_an_error),
                                       CASE(a_failed_build_is_an_error_and_can_be_tried_again),
                                       CASE(each_allocation_may_fail),
                                       CASE(nvrtc_compiles_the_cuda_dialect)};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
