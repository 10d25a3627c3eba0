#include "team.h"
#include "base/os.h"

replica replicas[MOST];
int count;
const char *device;
double timeout;
atomic_long allocations, failing_allocation;
static atomic_long live;

bool use(const replica *r) {
    context = r->context, model = r->model;
    return true;
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *memory;
    if (user == replicas && ++allocations == failing_allocation) return NULL;
    if (!(memory = sc_system_allocate(NULL, bytes, alignment))) return NULL;
    live++;
    return memset(memory, 0xff, bytes);
}

static void release(void *user, void *memory) {
    (void)user;
    live -= memory != NULL;
    sc_system_release(NULL, memory);
}

void close_replica(replica *r) {
    scull_model_free(r->model);
    scull_graph_free(r->g);
    scull_close(r->context);
    r->model = NULL, r->g = NULL, r->context = NULL;
}

void close_all(void) {
    for (; count; count--) close_replica(&replicas[count - 1]);
    context = NULL, g = NULL, model = NULL;
    assert_int_equal(live, 0);
}

void open_all(int how_many) {
    close_all();
#ifdef ON_GPU
    scull_context *card;
    scull_options alone = {.size = sizeof alone, .device = device};
    scull_status status = scull_open(&alone, &card);
    scull_close(card);
    if (status == SCULL_ERR_DEVICE) skip();
#endif
    scull_team *team = scull_team_new(NULL, count = how_many);
    bool is_handed_over = !strcmp(device, HANDED_OVER);
    scull_replica_options own = {sizeof own, SCULL_LINK_THREADS, team, .timeout = timeout};
    scull_options options = {.size = sizeof options,
                             .device = is_handed_over ? "cuda" : device,
                             .threads = 1,
                             .allocate = allocate,
                             .release = release,
                             .replicas = &own};
#ifndef ON_GPU
    restart_simulation();
    options.own_device = simulated_card();
#endif
    for (replica *r = replicas; r < replicas + count; r++, own.index++) {
#ifndef ON_GPU
        if (is_handed_over) {
            own.link = SCULL_LINK_NCCL;
            own.handle = simulated_communicator((int)own.index, count);
        }
#endif
        *r = (replica){.result.size = sizeof r->result};
        options.user = r;
        if (scull_open(&options, &r->context)) fail_msg("%s", scull_error(r->context));
        assert_int_equal(scull_replica_index(r->context), r - replicas);
        assert_int_equal(scull_replica_count(r->context), count);
        r->g = scull_graph_new(r->context);
    }
    scull_team_free(team);
}

int set_up(void **state) {
    device = *state;
    timeout = 60;
    failing_allocation = 0;
    return 0;
}

int tear_down(void **state) {
    (void)state;
    close_all();
#ifndef ON_GPU
    assert_false(simulated.was_misused);
#endif
    return 0;
}

void make_model(replica *r, scull_model_options options) {
    use(r);
    OK(scull_model_new(r->g, &options, &r->model));
    use(r);
}

void sample_replicas(int how_many, scull_dtype dtype, double w, scull_model_options options) {
    open_all(how_many);
    EACH(r) {
        g = r->g;
        sample_graph(dtype, w);
        r->g = g;
        make_model(r, options);
    }
}

static void *run_call(void *self) {
    replica *r = self;
    r->status = r->call(r);
    return NULL;
}

void together(scull_status (*call)(replica *)) {
    EACH(r) {
        if (!r->call) r->call = call;
        assert_int_equal(pthread_create(&r->thread, NULL, run_call, r), 0);
    }
    for (replica *r = replicas; r < replicas + count; r++)
        pthread_join(r->thread, NULL), r->call = NULL;
}

void succeed_together(scull_status (*call)(replica *)) {
    together(call);
    EACH(r) OK(r->status);
}

enum { FIELDS = 2, CLASSES = 3, WIDE = 300 };

void mixed_model(replica *r, scull_model_options options) {
    scull_graph *h = r->g;
    int64_t samples = scull_unknown(h, "samples");
    scull_value *x = scull_input(h, "ids", SCULL_I64, SHAPE(samples, FIELDS));
    x = scull_flatten(h, scull_embedding(h, "table", x, TABLE_HEIGHT, 2, NULL), 1);
    x = scull_dropout(h, "d", scull_tanh(h, scull_linear(h, "a", x, WIDE, true)), 0.3, NULL, NULL);
    x = scull_linear(h, "c", scull_tanh(h, scull_linear(h, "b", x, WIDE / 2, true)), CLASSES, true);
    scull_value *labels = scull_input(h, "labels", SCULL_I64, SHAPE(samples));
    scull_minimize(h, scull_cross_entropy(h, x, labels, 1), NULL);
    make_model(r, options);
}

void write_samples(int batch, int first, int samples) {
    double ids[64], labels[32];
    for (int i = 0; i < samples; i++) {
        int n = 7 * batch + first + i;
        ids[FIELDS * i] = n % 3, ids[FIELDS * i + 1] = TABLE_HEIGHT - 1 - n % 5;
        labels[i] = n % 6 == 5 ? IGNORED : n % CLASSES;
    }
    put(SCULL_INPUT, "ids", SHAPE(samples, FIELDS), FIELDS * samples, ids);
    put(SCULL_INPUT, "labels", SHAPE(samples), samples, labels);
}

void mixed_replicas(int how_many) {
    open_all(how_many);
    EACH(r) {
        mixed_model(r, OPTIONS(.rate = 0.1));
        write_samples(0, (int)(r - replicas), 1 + (int)(r - replicas));
    }
}

int main(int argument_count, char **arguments) {
    if (argument_count > 1) cmocka_set_test_filter(arguments[1]);
    return test_steps() + test_failures() + test_direct_calls() + test_cards() + test_shards() > 0;
}
