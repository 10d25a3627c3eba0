/* replay.c: runs a fuzz target without libFuzzer: fuzz_replay CHANGES FILE...
 * Each file runs as it is, which prints its status, and then that many times with seeded changes.
 */
#include "fuzz/fuzz.h"
#include "support/rng.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    static unsigned char bytes[1 << 20];
    for (int i = 2; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        require(file, argv[i]);
        size_t size = fread(bytes, 1, sizeof bytes, file);
        fclose(file);
        fprintf(stderr, "%s\n", argv[i]);
        printf("%d\n", (int)fuzz_one(bytes, size));
        sc_rng random = {size};
        for (long left = strtol(argv[1], NULL, 10); size && left > 0; left--) {
            unsigned char *at = bytes + sc_rng_below(&random, (int64_t)size), was = *at;
            *at = (unsigned char)(left % 2 ? was + 1 : sc_rng_below(&random, 256));
            fuzz_one(bytes, left % 8 ? size : (size_t)(at - bytes));
            *at = was;
        }
    }
    return 0;
}
