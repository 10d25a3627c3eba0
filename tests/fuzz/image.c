/* image.c: an image file, checked and then decoded as for a batch. */
#include "formats/image.h"
#include "data/resize.h"
#include "fuzz/fuzz.h"

enum { MOST_PIXELS = 1 << 20 /* runs of one colour make a sound file of any size */ };

scull_status fuzz_image(const fuzz_case *c) {
    sc_decoding d = {sc_host_of(c->context), "image", c->parts[0], .shrink = 1};
    SC_TRY(sc_decode_image(&d));
    sc_image_facts facts = d.facts;
    require(facts.width > 0 && facts.height > 0, "an image is empty");
    if ((int64_t)facts.width * facts.height > MOST_PIXELS) return SCULL_OK;
    sc_region scratch = {.host = d.host};
    sc_resizer resizer;
    scull_status status =
        sc_resizer_start(&resizer, &scratch, (sc_filter)(c->parts[0].size % (SC_HAMMING + 1)),
                         facts.is_deep, (sc_axis_view){0, facts.width, 5, 1, 3},
                         (sc_axis_view){facts.height, -facts.height, 4, 0, 4});
    d.take_row = sc_resizer_take_row, d.user = &resizer;
    if (!status) status = sc_decode_image(&d);
    require(status != SCULL_ERR_DATA, "an image that passed its check cannot be decoded");
    sc_region_free(&scratch);
    return status;
}
