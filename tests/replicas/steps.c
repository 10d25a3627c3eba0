/* steps.c: what a step means among replicas. */
#include "team.h"

static void note_collective(void *user, const scull_kernel_event *event) {
    replica *r = user;
    if (event->index >= 0) return;
    r->sums += !strcmp(event->op, "all_reduce") && !strncmp(event->text, "f32", 3);
    r->sent_bytes = fmax(r->sent_bytes, event->bytes);
}

TEST(ignored_labels_on_one_replica) {
    sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, SAMPLES(10, IGNORED, IGNORED));
    ON(1, SAMPLES(1, 2, 3));
    succeed_together(step);
    ALL_HAVE("w", -4);
    EACH(r) assert_int_equal(r->result.counted, 4);
}

TEST(the_three_ways_to_weigh_replicas) {
    static const double wanted[] = {
        [SCULL_REDUCE_ITEMS] = 4, [SCULL_REDUCE_REPLICAS] = 6, [SCULL_REDUCE_SUM] = 12};
    for (int i = 0; i < 2 * COUNT(wanted); i++) {
        sample_replicas(2, SCULL_F32, 1,
                        OPTIONS(.rate = 1, .reduce = (scull_reduce)(i / 2), .loss_weight = 0.5));
        ON(0, SAMPLES(10, IGNORED));
        ON(1, SAMPLES(1, 2, 3));
        if (i % 2) {
            SAMPLES(1);
            OK(scull_backward(model, NULL));
            SAMPLES(2, 3);
        }
        succeed_together(conclude);
        EACH(r) ABOUT(SCULL_WEIGHT, "w", 1 - wanted[i / 2] / 2);
        EACH(r) assert_near(r->result.loss, 4, 1e-6);
    }
}

TEST(micro_batches_are_exchanged_once) {
    for (int concludes = 0; concludes < 2; concludes++) {
        sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
        EACH(r) {
            scull_trace(context, note_collective, r);
            SAMPLES(1, 1);
            for (int part = concludes; part < 3; part++) OK(scull_accumulate(model, NULL));
        }
        succeed_together(concludes ? conclude : update);
        ALL_HAVE("w", -1);
        EACH(r) assert_true(r->sums == 1 && r->result.counted == 12);
    }
}

TEST(a_share_does_not_underflow) {
    sample_replicas(4, SCULL_F16, 0, OPTIONS(.rate = 1, .loss_scale = 1024));
    EACH(r) SAMPLES(0x1p-24);
    succeed_together(step);
    EACH(r) EXACTLY(SCULL_STATE, "master/w", -0x1p-24);
}

TEST(all_skip_when_one_overflows) {
    sample_replicas(2, SCULL_F16, 1, OPTIONS(.rate = 1, .loss_scale = 8));
    ON(0, SAMPLES(60000));
    ON(1, SAMPLES(1));
    succeed_together(step);
    ALL_HAVE("w", 1);
    EACH(r) EXACTLY(SCULL_STATE, "loss_scale", 4);
    EACH(r) assert_true(r->result.skipped);
}

TEST(replicas_may_reach_an_update_in_different_ways) {
    sample_replicas(4, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, NO_SAMPLES);
    ON(1, SAMPLES(4));
    ON(2, SAMPLES(1, 2));
    OK(scull_backward(model, NULL));
    SAMPLES(8);
    replicas[2].call = conclude;
    ON(3, NO_SAMPLES);
    OK(scull_backward(model, NULL));
    replicas[3].call = update;
    succeed_together(step);
    EACH(r) ABOUT(SCULL_WEIGHT, "w", -3.75);

    EACH(r) NO_SAMPLES;
    succeed_together(step);
    EACH(r) assert_true(r->result.skipped && r->result.loss == 0 && r->result.updates == 1);
}

TEST(written_gradients_are_averaged) {
    sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) put(SCULL_GRADIENT, "w", NOTHING, VALUES(r == replicas ? 1 : 5));
    succeed_together(update);
    ALL_HAVE("w", -3);
}

/* The weights' gradient is the mask, so each replica's own mask shows in its part of them. */
TEST(each_replica_has_its_own_mask) {
    enum { WIDTH = 4096 };
    static double rows[2][2 * WIDTH];
    for (int i = 0; i < 2 * WIDTH; i++) rows[i / WIDTH][i] = 1;
    for (int in_parts = 0; in_parts < 2; in_parts++) {
        open_all(2);
        EACH(r) {
            scull_value *x = scull_input(r->g, "x", SCULL_F32, SHAPE(1, 2, WIDTH));
            scull_value *w =
                scull_parameter(r->g, "w", scull_full(r->g, SCULL_F32, SHAPE(2, WIDTH), 0));
            x = scull_sum(r->g, scull_mul(r->g, x, w), AXES(1), false);
            scull_minimize(r->g, scull_dropout(r->g, "d", x, 0.5, NULL, NULL), NULL);
            make_model(r, OPTIONS(.rate = 1));
            put(SCULL_INPUT, "x", SHAPE(1, 2, WIDTH), 2 * WIDTH, rows[r - replicas]);
            if (in_parts) OK(scull_backward(model, NULL));
        }
        succeed_together(in_parts ? update : step);
        array w = get(SCULL_WEIGHT, "w");
        int agreed = 0;
        for (int i = 0; i < WIDTH; i++) agreed += w.values[i] == w.values[WIDTH + i];
        free(w.values);
        assert_in_range(agreed, 1888, 2208);
    }
}

TEST(running_statistics_are_averaged_by_count) {
    open_all(3);
    EACH(r) {
        scull_value *x = scull_input(r->g, "x", SCULL_F32, SHAPE(scull_unknown(r->g, "n"), 1));
        scull_minimize(r->g, scull_batch_norm(r->g, "norm", x, 1, 1e-5), NULL);
        make_model(r, OPTIONS(.rate = 1));
    }
    ON(0, put(SCULL_INPUT, "x", SHAPE(2, 1), VALUES(0, 2)));
    ON(1, put(SCULL_INPUT, "x", SHAPE(0, 1), NOTHING));
    ON(2, put(SCULL_INPUT, "x", SHAPE(3, 1), VALUES(3, 6, 9)));
    succeed_together(step);
    EACH(r) ABOUT(SCULL_WEIGHT, "norm.running_mean", (2 * 1 + 3 * 6) / 5.0);
    EACH(r) ABOUT(SCULL_WEIGHT, "norm.running_var", (2 * 2 + 3 * 9) / 5.0);
    EACH(r) ABOUT(SCULL_WEIGHT, "norm.bias", -1);
}

/* ---- Whole models -------------------------------------------------------------------------- */

/* Batches of 11, 3 and 7 samples. at_a_time: 0 for whole shares. */
static snapshot trained(int how_many, int at_a_time, uint32_t flags) {
    open_all(how_many);
    EACH(r)
    mixed_model(r, OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 0.1, .clip_norm = 0.5,
                           .precision = SCULL_F64, .flags = flags));
    scull_trace(replicas->context, at_a_time ? NULL : note_collective, replicas);
    for (int batch = 0; batch < 3; batch++) {
        int samples = (int[]){11, 3, 7}[batch];
        EACH(r) {
            int first = samples * (int)(r - replicas) / count;
            int end = samples * (int)(r - replicas + 1) / count;
            if (at_a_time) OK(scull_set_first_item(model, first));
            for (; at_a_time && end - first > at_a_time; first += at_a_time) {
                write_samples(batch, first, at_a_time);
                OK(scull_accumulate(model, NULL));
            }
            write_samples(batch, first, end - first);
        }
        succeed_together(conclude);
    }
    assert_true(replicas->sent_bytes < TABLE_HEIGHT * sizeof(double)); /* half the table */
    for (int i = 1; i < count; i++)
        assert_alike(ON(i, weights_now(true)), ON(0, weights_now(true)), 0);
    return weights_now(true);
}

TEST(any_split_gives_one_replicas_weights) {
    snapshot alone = trained(1, 0, 0);
    static const struct {
        int count, at_a_time;
        uint32_t flags;
    } splits[] = {{2, 0, 0}, {5, 0, 0}, {3, 2, 0}, {1, 4, 0}, {2, 3, SCULL_NO_OPTIMIZATION}};
    for (int i = 0; i < COUNT(splits); i++) {
        report r = {0};
        snapshot shared = trained(splits[i].count, splits[i].at_a_time, splits[i].flags);
        snapshot_compare(&shared, &alone, 1e-7, &r);
        snapshot_free(&shared);
        assert_passed(&r);
    }
    snapshot_free(&alone);
}

TEST(an_exchange_starts_within_the_backward_pass) {
    scull_plan_info plan = {.size = sizeof plan};
    mixed_replicas(2);
    OK(scull_compile(model, SCULL_PLAN_STEP, &plan));
    const char *start = strstr(plan.text, "all_reduce f32[150,300]");
    const char *later = strstr(plan.text, "matmul f32[300,4]");
    assert_true(start && start < later && later < strstr(plan.text, "await"));
}

TEST(a_second_step_allocates_nothing) {
    mixed_replicas(3);
    succeed_together(step);
    long before = allocations;
    succeed_together(step);
    assert_int_equal(allocations, before);
}

int test_steps(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL(ignored_labels_on_one_replica),
        ON_ALL(the_three_ways_to_weigh_replicas),
        ON_ALL(micro_batches_are_exchanged_once),
        ON_ALL(a_share_does_not_underflow),
        ON_ALL(all_skip_when_one_overflows),
        ON_ALL(replicas_may_reach_an_update_in_different_ways),
        ON_ALL(written_gradients_are_averaged),
        ON_ALL(each_replica_has_its_own_mask),
        ON_ALL(running_statistics_are_averaged_by_count),
        ON_ALL(any_split_gives_one_replicas_weights),
        ON_ALL(a_second_step_allocates_nothing),
        ON_ONLY(an_exchange_starts_within_the_backward_pass, "cpu"),
    };
    return cmocka_run_group_tests_name("steps", tests, NULL, NULL);
}
