#ifndef TEST_BF16_CASES_H
#define TEST_BF16_CASES_H

#include "check/cases.h"

extern const sc_case bf16_cases[];
extern const int bf16_case_count;

#endif
