/* worker.h: what the C programs that bench/turns.py drives share. Such a program takes the seconds
 * to spend on a timing as its argument, and answers each line of its input with a line of numbers:
 * a check value, which its peer must match, then times in ms. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { FEWEST_SAMPLES = 5, MOST_SAMPLES = 1 << 14 };

static inline _Noreturn void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

/* From -scale / 2 to scale / 2, as noise() in peers/torch_worker.py makes them. Free them. */
static inline float *noise(int64_t count, double scale) {
    float *values = aligned_alloc(64, ((size_t)count * sizeof *values + 63) / 64 * 64);
    if (!values) fail("out of memory");
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)(i + count) * 2654435761u;
        bits = (bits ^ bits >> 15) * 2246822519u;
        values[i] = (float)((bits * 0x1p-32 - 0.5) * scale);
    }
    return values;
}

/* A check value that follows the order of the values too. */
static inline double weighted_squares(const float *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (double)(i % 7) * values[i] * values[i];
    return sum;
}

static inline double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static inline int by_size(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* `sample` does the work once, and gives the seconds that it took. */
static inline double median_ms(double (*sample)(void *user), void *user, double seconds) {
    static double samples[MOST_SAMPLES];
    size_t count = 0;
    sample(user);
    for (double end = now() + seconds;
         count < FEWEST_SAMPLES || (count < MOST_SAMPLES && now() < end);)
        samples[count++] = sample(user);
    qsort(samples, count, sizeof *samples, by_size);
    return 1e3 * samples[count / 2];
}

/* The next word of the line that `rest` points into, as a number. */
static inline int64_t next_number(char **rest) {
    char *start = *rest;
    int64_t number = strtoll(start, rest, 10);
    if (*rest == start) fail("a request lacks a number");
    return number;
}

#endif
