/* failures.c: replicas that differ, fail or stay silent. */
#include "team.h"

TEST(a_bad_label_stops_every_replica_and_changes_nothing) {
    mixed_replicas(3);
    snapshot before = weights_now(true);
    ON(1, put(SCULL_INPUT, "labels", SHAPE(2), VALUES(0, 7)));
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_DATA, "step 1, replica 1", "label 7");
    assert_alike(weights_now(true), before, 0);
    ON(1, write_samples(0, 0, 2));
    succeed_together(step);
}

TEST(a_difference_is_named) {
    sample_replicas(3, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) SAMPLES(1);
    OK(scull_set_rate(model, 0.5));
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "rate: replica 2 has 0.5, but replica 0 has 1");
    ALL_HAVE("w", 0);

    OK(scull_set_rate(model, 1));
    scull_model_free(model);
    make_model(&replicas[2], OPTIONS(.rate = 1, .seed = 1));
    SAMPLES(1);
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "replica 2 has another seed");
}

/* The loss is w * x * factor, or its square, with that many samples. */
static void remake(replica *r, int64_t samples, double factor, bool squares) {
    use(r);
    scull_model_free(r->model);
    scull_graph *own = scull_graph_new(r->context);
    scull_value *x = scull_input(own, "x", SCULL_F32, 1, &samples);
    scull_value *w = scull_parameter(own, "w", scull_scalar(own, SCULL_F32, 0));
    scull_value *y = scull_mul(own, scull_mul(own, w, x), scull_scalar(own, SCULL_F32, factor));
    if (r == replicas) scull_output(own, "only here", scull_exp(own, y));
    scull_minimize(own, squares ? scull_mul(own, y, y) : y, NULL);
    OK(scull_model_new(own, &OPTIONS(.rate = 1), &r->model));
    scull_graph_free(own);
    use(r);
    put(SCULL_INPUT, "x", 1, &samples, (int)samples, (double[]){1, 1});
}

TEST(graphs_are_compared_by_what_they_compute) {
    sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    remake(&replicas[0], 1, 2, false);
    remake(&replicas[1], 1, 2, true);
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "replica 1 has another graph", "ops");
    remake(&replicas[1], 1, 3, false);
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "replica 1 has another graph", "a constant");
    remake(&replicas[1], 2, 2, false);
    succeed_together(step);
    ALL_HAVE("w", -2);
}

TEST(weights_are_compared_whenever_they_are_set) {
    sample_replicas(3, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) SAMPLES(1);
    succeed_together(step);
    ON(2, put(SCULL_WEIGHT, "w", NOTHING, VALUES(5)));
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "replica 2 has other weights");
    EACH(r) put(SCULL_WEIGHT, "w", NOTHING, VALUES(5));
    succeed_together(step);
    ALL_HAVE("w", 4);
}

static scull_status gather_a_byte(replica *r) {
    return scull_gather_bytes(r->context, "", (char[MOST]){0}, 1);
}

TEST(another_call_is_named) {
    timeout = 0.5;
    sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, SAMPLES(1));
    replicas[1].call = gather_a_byte;
    together(step);
    replica *r = &replicas[strstr(scull_error(replicas->context), "another call") ? 0 : 1];
    use(r);
    REFUSED(r->status, SCULL_ERR_REPLICA, "is in another call than replica");
}

static scull_status stay_silent(replica *r) { return r->status; }

TEST(a_silent_replica_is_named_in_time) {
    timeout = 0.2;
    sample_replicas(3, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) SAMPLES(1);
    replicas[1].call = stay_silent;
    together(step);
    for (int i = 0; i < 4; i++) {
        replica *r = &replicas[i % 2 * 2];
        use(r);
        REFUSED(i < 2 ? r->status : step(r), SCULL_ERR_REPLICA,
                "replica 1 gave no answer for 0.2 s");
    }
}

/* As a program would: a replica that fails leaves. */
static scull_status step_or_leave(replica *r) {
    scull_status status = step(r);
    if (status && status != SCULL_ERR_REPLICA) close_replica(r);
    return status;
}

TEST(a_replica_that_leaves_tells_why) {
    sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, SAMPLES(1));
    together(step_or_leave);
    ON(0, REFUSED(replicas->status, SCULL_ERR_REPLICA, "replica 1 has left", "'x'", "is needed"));
}

TEST(any_allocation_may_fail) {
    for (long nth = 1;; nth++) {
        failing_allocation = 0;
        sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
        EACH(r) SAMPLES(1);
        failing_allocation = allocations + nth;
        together(step_or_leave);
        if (allocations < failing_allocation) break;
        assert_int_equal(replicas[0].status, SCULL_ERR_MEMORY);
        ON(1, REFUSED(replicas[1].status, SCULL_ERR_REPLICA, "replica 0", "memory"));
    }
    ALL_HAVE("w", -1);
}

TEST(bad_places_are_refused) {
    scull_team *team = scull_team_new(NULL, 2);
    const scull_replica_options places[] = {{.link = SCULL_LINK_THREADS},
                                            {.link = SCULL_LINK_THREADS, team, 2},
                                            {.link = SCULL_LINK_NCCL},
                                            {.link = (scull_link)9},
                                            {.timeout = -1}};
    assert_null(scull_team_new(NULL, 0));
    for (int i = 0; i < COUNT(places); i++) {
        scull_replica_options own = places[i];
        own.size = sizeof own;
        scull_options options = {.size = sizeof options, .replicas = &own};
        REFUSED(scull_open(&options, &context), SCULL_ERR_USAGE, "replicas: ");
        scull_close(context);
    }
    scull_team_free(team);
}

int test_failures(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL(a_bad_label_stops_every_replica_and_changes_nothing),
        ON_ALL(a_difference_is_named),
        ON_ONLY(graphs_are_compared_by_what_they_compute, "cpu"),
        ON_ALL(weights_are_compared_whenever_they_are_set),
        ON_ONLY(another_call_is_named, "cpu"),
        ON_ONLY(a_silent_replica_is_named_in_time, "cpu"),
        ON_ONLY(a_replica_that_leaves_tells_why, "cpu"),
        ON_ONLY(any_allocation_may_fail, "cpu"),
        ON_ONLY(bad_places_are_refused, "cpu"),
    };
    return cmocka_run_group_tests_name("failures", tests, NULL, NULL);
}
