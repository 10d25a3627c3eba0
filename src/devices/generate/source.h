/* source.h: what the parts of the generator share: the writing of one stage, and of its values. */
#ifndef SC_SOURCE_H
#define SC_SOURCE_H

#include "base/dtype.h"
#include "base/instruction.h"
#include "base/shape.h"
#include "devices/generate/generate.h"

/* Enough groups for the largest cards. It is no device's own figure, since it orders sums. */
enum { SC_FULL_GRID = 1024 };
enum { SC_WIDEST_LOAD = 16 /* bytes */, SC_WARP = 32 /* threads that load together */ };
/* Up to here indexes have 32 bits. It leaves room for a sum of two. */
#define SC_SHORT_INDEX ((int64_t)1 << 30)
bool sc_is_long(const scull_operand *t); /* too long for those */

/* A name or an expression. */
typedef struct sc_phrase {
    char chars[320];
} sc_phrase;
sc_phrase sc_say(const char *format, ...) SC_PRINTF(1, 2);

/* A stage in the making. Its text may use the types `index` and `uindex`. */
typedef struct sc_source {
    sc_stages *stages;
    sc_stage stage;
    sc_text head, body; /* the pointers' declarations, and what follows them */
    int depth;
    bool is_general;     /* numbers go into the table */
    bool takes_members;  /* many kernels are likely to share it in one list */
    bool has_long_index; /* 64 bits */
} sc_source;

void sc_source_begin(sc_source *s, sc_stages *stages);
void sc_source_end(sc_source *s, int64_t groups);
/* Indents by the braces at its ends. */
void sc_line(sc_source *s, const char *format, ...) SC_PRINTF(2, 3);
/* Declares `name`, which points to the elements at that spot. Gives the spot's index. */
int32_t sc_pointer(sc_source *s, const char *name, scull_dtype dtype, sc_spot spot);
/* A test of whether `address` is a multiple of `bytes`. If `is_regular`, it is so wherever that
 * spot's own address is, and the test mostly costs nothing. */
sc_phrase sc_is_aligned(sc_source *s, int32_t spot, const char *address, int bytes,
                        bool is_regular);
/* An `index`: from the table if the stage is general, else a literal. */
sc_phrase sc_number_in(sc_source *s, int64_t value);
/* An i64 from the table, while that has room. */
sc_phrase sc_word(sc_source *s, int64_t value);

/* ---- pixels.c: stages over images, with neighbouring threads on neighbouring channels, or where
 * those lie apart, on neighbouring pixels. */

/* Gives each thread `lanes` channels of `space`, from element (i0, i1, i2, i3). The rest return. */
void sc_write_pixel_task(sc_source *s, const scull_operand *space, int lanes);
/* Of the element of t at those coordinates, which are names. */
sc_phrase sc_offset_at(sc_source *s, const scull_operand *t, const char *sample,
                       const char *channel, const char *row, const char *column);

/* ---- values.c. A value is held as an int, an i64, a float or a double. */

scull_dtype sc_held(scull_dtype dtype);
/* The type of an element in memory. */
const char *sc_c_type(scull_dtype dtype);
sc_phrase sc_loaded(scull_dtype dtype, const char *element);
sc_phrase sc_stored(scull_dtype to, scull_dtype from, const char *value);
sc_phrase sc_converted(scull_dtype to, scull_dtype from, const char *value);
sc_phrase sc_literal(scull_dtype dtype, double real, int64_t integer);
/* What a reduction gives over no elements. */
sc_phrase sc_identity(scull_opcode reduction, scull_dtype dtype);
/* An opcode from NEG on; a reduction joins a and b. The arguments are names. */
sc_phrase sc_operation(scull_opcode opcode, scull_dtype dtype, const char *a, const char *b,
                       const char *c);

#endif
