#include "data/order.h"

#include "base/random.h"
#include "base/shape.h"

__extension__ typedef __int128 wide;

sc_holdout sc_holdout_of(int64_t rows, double fraction, uint64_t seed) {
    int64_t held = sc_max((int64_t)(fraction * (double)rows + 0.5), fraction > 0);
    return (sc_holdout){rows, sc_max(sc_min(held, rows - 1), 0), seed, NULL};
}

static uint64_t random_word(uint64_t seed, uint64_t block, uint32_t step, uint32_t stream) {
    sc_random_words words = sc_philox(seed, block, step, stream);
    return (uint64_t)words.word[1] << 32 | words.word[0];
}

int64_t sc_held_row(const sc_holdout *holdout, int64_t index) {
    if (holdout->listed) return holdout->listed[index];
    int64_t first = (int64_t)((wide)index * holdout->rows / holdout->held);
    int64_t end = (int64_t)((wide)(index + 1) * holdout->rows / holdout->held);
    uint64_t draw = random_word(holdout->seed, (uint64_t)index, 0, sc_stream_of("holdout"));
    return first + (int64_t)(draw % (uint64_t)(end - first));
}

/* listed[i] - i rows are kept before the held row i. */
static int64_t listed_before_kept(const sc_holdout *holdout, int64_t index) {
    int64_t low = 0, high = holdout->held;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (holdout->listed[middle] - middle <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int64_t sc_kept_row(const sc_holdout *holdout, int64_t index) {
    if (!holdout->held) return index;
    if (holdout->listed) return index + listed_before_kept(holdout, index);
    /* floor(s * kept / held) rows are kept before stretch s: find the last s with at most index. */
    int64_t kept = holdout->rows - holdout->held;
    int64_t stretch = (int64_t)(((wide)(index + 1) * holdout->held - 1) / kept);
    int64_t row = index + stretch;
    return row + (row >= sc_held_row(holdout, stretch));
}

/* A Feistel network permutes the next power of two, and is applied again until the result is below
 * count. Its halves are never tiny, because tiny ones mix badly. */
int64_t sc_shuffled(int64_t index, int64_t count, uint64_t seed, int64_t epoch) {
    enum { ROUNDS = 6, FEWEST_BITS = 6, ROUND_SHIFT = 56 };
    int bits = FEWEST_BITS;
    while ((int64_t)1 << bits < count) bits++;
    uint32_t stream = sc_stream_of("shuffle");
    uint64_t low_mask = ((uint64_t)1 << bits / 2) - 1, all = ((uint64_t)1 << bits) - 1;
    uint64_t x = (uint64_t)index;
    do {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t fixed = round % 2 ? low_mask : all ^ low_mask;
            uint64_t block = (x & fixed) | round << ROUND_SHIFT;
            x ^= random_word(seed, block, (uint32_t)epoch, stream) & (all ^ fixed);
        }
    } while (x >= (uint64_t)count);
    return (int64_t)x;
}
