/* json.h: the few things that several files need on top of Jansson. */
#ifndef SC_JSON_H
#define SC_JSON_H

#include "base/text.h"

#include <errno.h>
#include <jansson.h>

/* A shape. NULL when there is no memory, which Jansson's calls pass on as a failure. */
json_t *sc_json_of_shape(const scull_operand *layout);
/* False unless it is such a list, of a size that a tensor can have. */
bool sc_shape_from_json(const json_t *list, scull_dtype dtype, scull_operand *layout);
/* null for what is not finite. */
json_t *sc_json_of_real(double value);

/* For a failure of Jansson's own allocator. */
#define sc_json_out_of_memory(host) sc_fail(host, SCULL_ERR_MEMORY, "out of memory for JSON")

enum { SC_MOST_JSON_VALUES = 1 << 22 };
#define SC_JSON_ANY_SIZE ((size_t)1 << 30) /* a flag beside Jansson's, which lifts that limit */

/* As json_loadb: *json is NULL, and `error` is set unless it is NULL, for text that is not JSON.
 * The status is an error only where memory ran out, which Jansson would take for such text. */
scull_status sc_json_load(const scull_host *host, const char *text, int64_t size, size_t flags,
                          json_error_t *error, json_t **json);

/* The same for the first value of the text, as Python writes it: NaN and Infinity are null, and an
 * integer past 64 bits is a string. On success, error->position is the value's length. */
scull_status sc_json_load_first(const scull_host *host, const char *text, int64_t size,
                                json_error_t *error, json_t **json);

/* Adds the members of an object that sc_json_load_first has read, as they are spelt there but on
 * one line, each with ", " after it. Those among `left_out`, such as "a|b", are passed over. */
void sc_json_copy_members(sc_text *to, const char *object, int64_t size, const char *left_out);

/* After a document from sc_json_load was not as wanted: whether the cause is that json_unpack had
 * no memory, which it takes for each object. */
static inline bool sc_json_ran_out(void) { return errno == ENOMEM; }

/* Text that the caller frees with sc_free; NULL, with the message set, if `json` is NULL or there
 * is no memory. */
char *sc_json_dump(const scull_host *host, const json_t *json, size_t flags);

#endif
