/* Prints the digests of one CPU path, to compare with those of another build or processor.
 * Usage: print_digests [ISA]. It needs no cmocka, so it is easy to cross-compile. */
#include "support/digests.h"

#include <inttypes.h>
#include <stdio.h>

int main(int argc, char **argv) {
    report r = {0};
    trial t = {.report = &r};
    scull_options options = {.size = sizeof options, .isa = argc > 1 ? argv[1] : NULL};
    if (TRY(&t, scull_open(&options, &t.context)))
        fprintf(stderr, "digests on %s\n", scull_device_description(t.context));
    for (int i = 0; passed(&r) && i < digest_count(); i++) {
        digest d = digest_of(i, t.context, &r);
        printf("%016" PRIx64 " %s\n", d.value, d.name);
    }
    scull_close(t.context);
    if (!passed(&r)) fprintf(stderr, "%s\n", r.text);
    return !passed(&r);
}
