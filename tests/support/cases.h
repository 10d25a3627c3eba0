/* cases.h: the checks that each row of the case table drives in the tests alone. Each runs the row
 * in all of its variants. */
#ifndef TEST_CASES_H
#define TEST_CASES_H

#include "check/cases.h"
#include "support/snapshot.h"

/* Gradients in f64 agree with finite differences. */
void case_check_gradients(const sc_case *row, scull_context *device, report *r);
uint64_t case_digest(const sc_case *row, scull_context *device, report *r);

#endif
