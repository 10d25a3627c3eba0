/* direct_calls.c: the sum and the exchange of rows, on a program's own tensors. */
#include "team.h"

enum { MOST_TENSORS = 4 };
static scull_tensor *tensors[MOST][MOST_TENSORS];

/* On the device, holding first + step * i. */
static scull_tensor *counting(scull_dtype dtype, int32_t rank, const int64_t *shape, double first,
                              double step_size) {
    scull_tensor *t;
    array a = array_new("", SCULL_F64, rank, shape);
    for (int64_t i = 0; i < a.count; i++) a.values[i] = first + step_size * (double)i;
    scull_tensor from = sc_test_tensor_view(&a);
    OK(scull_tensor_new(context, dtype, rank, shape, &t));
    OK(scull_tensor_copy(context, t, &from));
    free(a.values);
    return t;
}

static array contents(const scull_tensor *t) {
    array a = array_new("", SCULL_F64, t->rank, t->shape);
    scull_tensor to = sc_test_tensor_view(&a);
    OK(scull_tensor_copy(context, &to, t));
    return a;
}

static void free_all_tensors(void) {
    EACH(r)
    for (int i = 0; i < MOST_TENSORS; i++) scull_tensor_free(context, tensors[r - replicas][i]);
}

static scull_status sum_in_place(replica *r) {
    scull_tensor list[MOST_TENSORS];
    for (int i = 0; i < MOST_TENSORS; i++) list[i] = *tensors[r - replicas][i];
    return scull_tensor_all_reduce(r->context, MOST_TENSORS, list, MOST_TENSORS, list);
}

TEST(all_reduce_sums_own_tensors) {
    /* In f16, 2048 + 1 + 1 is 2048. The second is longer than a round of messages. */
    static const scull_dtype dtypes[] = {SCULL_F16, SCULL_F64, SCULL_I32, SCULL_F32};
    static const int64_t sizes[] = {1, (1 << 21) + 3, 2, 0};
    for (int how_many = 1; how_many <= 3; how_many += 2) {
        open_all(how_many);
        EACH(r)
        for (int i = 0; i < MOST_TENSORS; i++)
            tensors[r - replicas][i] =
                counting(dtypes[i], 1, &sizes[i], r == replicas ? 2048 : 1, 1);
        succeed_together(sum_in_place);
        EACH(r) for (int i = 0; i < MOST_TENSORS; i++) {
            array a = contents(tensors[r - replicas][i]);
            int64_t right = 0;
            while (right < a.count && a.values[right] == (double)(2047 + count * (1 + right)))
                right++;
            free(a.values);
            assert_int_equal(right, sizes[i]);
        }
        free_all_tensors();
    }
}

static scull_status exchange_rows(replica *r) {
    scull_tensor **t = tensors[r - replicas];
    scull_rows_call call = {sizeof call, t[0], t[1], t[2], t[3], &r->result.counted};
    return scull_tensor_exchange_rows(r->context, &call);
}

static void exchange_rows_into(int64_t room) {
    EACH(r) {
        scull_tensor **t = tensors[r - replicas];
        int64_t index = r - replicas, rows = (int64_t[]){1, 0, 2}[index];
        t[0] = counting(SCULL_I32, SHAPE(rows), 7 - (double)index / 2, 1);
        t[1] = counting(SCULL_F16, SHAPE(rows, 2), 10 * (double)index + 1, 1);
        t[2] = counting(SCULL_I32, SHAPE(index == 1 ? room : 4), 9, 0);
        t[3] = counting(SCULL_F16, SHAPE(index == 1 ? room : 4, 2), 9, 0);
    }
    together(exchange_rows);
}

TEST(rows_are_exchanged) {
    open_all(3);
    exchange_rows_into(2);
    EACH(r) REFUSED(r->status, SCULL_ERR_SHAPE, "3 rows, but replica 1 has room for 2");
    free_all_tensors();
    exchange_rows_into(4);
    EACH(r) {
        OK(r->status);
        array ids = contents(tensors[r - replicas][2]), values = contents(tensors[r - replicas][3]);
        assert_int_equal(r->result.counted, 3);
        assert_memory_equal(ids.values, ((double[]){7, 6, 7, 0}), 4 * sizeof(double));
        assert_memory_equal(values.values, ((double[]){1, 2, 21, 22, 23, 24, 0, 0}),
                            8 * sizeof(double));
        free(ids.values), free(values.values);
    }
    together(sum_in_place);
    EACH(r) REFUSED(r->status, SCULL_ERR_SHAPE, "replica 1 has other types or shapes");
    free_all_tensors();
}

/* Tensor 0 is summed into tensor 1, or into the shorter tensor 2, or into none. */
static scull_status sum_into(replica *r, int64_t count_given, int into) {
    scull_tensor **t = tensors[r - replicas];
    return scull_tensor_all_reduce(r->context, 1, t[0], count_given, t[into]);
}
static scull_status sum(replica *r) { return sum_into(r, 1, 1); }
static scull_status sum_into_too_little(replica *r) { return sum_into(r, 1, 2); }
static scull_status sum_into_nothing(replica *r) { return sum_into(r, 0, 1); }
static scull_status exchange_nothing(replica *r) {
    return scull_tensor_exchange_rows(r->context, NULL);
}

TEST(a_call_that_one_refuses_all_refuse_and_the_next_one_works) {
    scull_status (*const wrong[])(replica *) = {sum_into_too_little, sum_into_nothing,
                                                exchange_nothing};
    open_all(2);
    EACH(r)
    for (int i = 0; i < MOST_TENSORS; i++)
        tensors[r - replicas][i] = counting(SCULL_F32, SHAPE(i < 2 ? 2 : 1), i + 1, 1);
    for (int i = 0; i < COUNT(wrong); i++) {
        replicas[1].call = wrong[i];
        together(sum);
        assert_int_equal(replicas[1].status, i ? SCULL_ERR_USAGE : SCULL_ERR_SHAPE);
        assert_null(strstr(scull_error(replicas[1].context), "replica"));
        ON(0, REFUSED(replicas->status, replicas[1].status, "replica 1 has refused the call"));
    }
    succeed_together(sum);
    array sums = contents(tensors[1][1]);
    assert_memory_equal(sums.values, ((double[]){2, 4}), 2 * sizeof(double));
    free(sums.values);
    free_all_tensors();
}

TEST(no_rows_at_all_are_exchanged_too) {
    open_all(2);
    EACH(r)
    for (int i = 0; i < MOST_TENSORS; i++)
        tensors[r - replicas][i] = counting(SCULL_I64, SHAPE(i < 2 ? 0 : 2), 9, 0);
    succeed_together(exchange_rows);
    for (int i = 2; i < MOST_TENSORS; i++) {
        array filled = contents(tensors[1][i]);
        assert_memory_equal(filled.values, ((double[]){0, 0}), 2 * sizeof(double));
        free(filled.values);
    }
    free_all_tensors();
}

int test_direct_calls(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL(all_reduce_sums_own_tensors),
        ON_ALL(rows_are_exchanged),
        ON_ALL(no_rows_at_all_are_exchanged_too),
        ON_ALL(a_call_that_one_refuses_all_refuse_and_the_next_one_works),
    };
    return cmocka_run_group_tests_name("direct_calls", tests, NULL, NULL);
}
