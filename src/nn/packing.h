/* packing.h: several samples in one row of tokens, with no attention between them.
 *
 * The first sample lies there whole. Each later one has only the tokens that follow the prefix
 * which it shares with the first, and attends to that prefix where it lies. Padding comes last.
 *
 * In a pack of pairs, each chosen sequence lies there whole, and its rejected one follows it and
 * shares its prefix in that way. */
#ifndef SC_PACKING_H
#define SC_PACKING_H

#include <scull/scull.h>

/* The inputs that packing adds to its graph. All are i64. */
#define SC_PACKED_IDS "packed.ids"             /* [1, tokens] */
#define SC_PACKED_POSITIONS "packed.positions" /* [1, tokens]: each one's, within its sample */
#define SC_PACKED_STARTS "packed.starts"       /* [1, tokens]: where its own ones begin, or -1 */
#define SC_PACKED_LEARNT "packed.learnt"       /* [1, labels]: the token that each follows, or -1 */
/* Only in a pack of pairs. */
#define SC_PACKED_PREFIXES "packed.prefixes"   /* [1, tokens]: where its pair begins */
#define SC_PACKED_SEQUENCES "packed.sequences" /* [1, labels]: 2 x pair + side, or -1 */

enum { SC_MOST_PACKED_PAIRS = 64 };

typedef struct sc_packing {
    int64_t tokens, labels; /* unknown dims */
    scull_value *ids, *positions, *starts, *learnt;
    scull_value *prefixes, *sequences; /* NULL unless it holds pairs */
} sc_packing;

sc_packing sc_packing_new(scull_graph *g);
sc_packing sc_packing_of_pairs(scull_graph *g);

/* x [1, tokens, width], with zeros for the padding. Products pass over such rows. */
scull_value *sc_packing_zero_padding(scull_graph *g, const sc_packing *packing, scull_value *x);
/* For sc_attention_in_ranges. A query sees at most `window` keys; with 0, all before it. */
scull_value *sc_packing_key_ranges(scull_graph *g, const sc_packing *packing, int64_t window);
/* Of x [1, tokens, width], the rows that have labels: [1, labels, width]. */
scull_value *sc_packing_learnt_rows(scull_graph *g, const sc_packing *packing, scull_value *x);
/* bool [SC_MOST_PACKED_PAIRS, labels]: those of each pair's first sequence, or of its second. */
scull_value *sc_packing_labels_of(scull_graph *g, const sc_packing *packing, int side);

#endif
