/* cards.c: which card and cores a replica takes, and the use of NCCL. */
#include "comm/comm.h"
#include "team.h"

TEST(ranks_take_cards_and_cores_by_their_place_on_their_machine) {
    const sc_placement placements[] = {{"a", 1}, {"b", 1}, {"a", 1}, {"b", 2}, {"a", 1}, {"a", 7}};
    const int64_t of_three[] = {0, 0, 1, 1, 2, 0}, of_eight[] = {0, 0, 1, 1, 2, 3};
    const int threads[] = {2, 8, 2, 8, 2, 8};
    for (int32_t i = 0; i < COUNT(placements); i++) {
        assert_int_equal(sc_card_for(placements, i, 1), 0);
        assert_int_equal(sc_card_for(placements, i, 3), of_three[i]);
        assert_int_equal(sc_card_for(placements, i, 8), of_eight[i]);
        assert_int_equal(sc_card_for(NULL, i, 4), i % 4);
        assert_int_equal(sc_threads_for(placements, COUNT(placements), i, 8), threads[i]);
        assert_int_equal(sc_threads_for(NULL, COUNT(placements), i, 2), 1);
    }
    assert_true(sc_is_card_shared(placements, COUNT(placements), of_three));
    assert_false(sc_is_card_shared(placements, COUNT(placements), of_eight));
}

#ifndef ON_GPU
TEST(nccl_is_used_where_each_replica_has_a_card) {
    mixed_replicas(2);
    succeed_together(step);
    assert_true((simulated.collectives > 0) == (strcmp(device, "cuda:0") != 0));
    close_all();
    assert_int_equal(simulated.live, strcmp(device, HANDED_OVER) ? 0 : 2);
}

/* As under a launcher that shows each rank one card. */
TEST(nccl_is_used_where_two_cards_have_one_ordinal) {
    has_private_ordinals = true;
    mixed_replicas(2);
    has_private_ordinals = false;
    succeed_together(step);
    assert_true(simulated.collectives > 0);
}

TEST(nccl_is_aborted_when_a_replica_is_silent) {
    timeout = 0.2;
    sample_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    simulated.has_silent_rank = true;
    ON(0, SAMPLES(1));
    REFUSED(step(replicas), SCULL_ERR_REPLICA, "no answer for 0.2 s");
    assert_int_equal(simulated.aborts, 1);
}
#endif

int test_cards(void) {
    const struct CMUnitTest tests[] = {
        ON_ONLY(ranks_take_cards_and_cores_by_their_place_on_their_machine, "cpu"),
#ifndef ON_GPU
        ON_CARDS(nccl_is_used_where_each_replica_has_a_card),
        ON_ONLY(nccl_is_used_where_two_cards_have_one_ordinal, "cuda:0"),
        ON_ONLY(nccl_is_aborted_when_a_replica_is_silent, HANDED_OVER),
#endif
    };
    return cmocka_run_group_tests_name("cards", tests, NULL, NULL);
}
