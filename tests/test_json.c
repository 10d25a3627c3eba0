/* Our loader of JSON gives what Jansson's own does, and survives each of its allocations failing.
 */
#include "formats/json.h"
#include "support/fixture.h"

#include <stdlib.h>

static int allocations_left = -1; /* before one fails */

static void *failing_once(size_t bytes) {
    if (allocations_left-- != 0) return malloc(bytes);
    errno = ENOMEM;
    return NULL;
}

static json_t *load(const char *text, size_t flags, json_error_t *error) {
    json_t *json;
    OK(sc_json_load(sc_host_of(context), text, (int64_t)strlen(text), flags, error, &json));
    return json;
}

TEST(it_reads_and_refuses_what_jansson_does) {
    const char *texts[] = {"{}",
                           " \n[ ]",
                           "{\"a\":1}",
                           "[[],{\"\":\"]\\\"\"}]",
                           "[1,]",
                           "[,1]",
                           "{,}",
                           "[}",
                           "{\"a\"",
                           "[",
                           "{\n\n\"a\" 1}",
                           "[1] 2",
                           "[\"\\u\"]",
                           "{\"a\":1} {}",
                           "[\"\xff\"]",
                           "[\"a\\\\\",\"\xc3\xa9\"] x"};
    for (int i = 0; i < 2 * COUNT(texts); i++) {
        size_t flags = i % 2 ? JSON_DISABLE_EOF_CHECK : 0;
        json_error_t ours, theirs;
        json_t *got = load(texts[i / 2], flags, &ours);
        json_t *wanted = json_loads(texts[i / 2], flags, &theirs);
        assert_true(wanted ? json_equal(got, wanted) : !got);
        assert_int_equal(wanted ? ours.position : ours.line,
                         wanted ? theirs.position : theirs.line);
        json_decref(got);
        json_decref(wanted);
    }
    json_error_t error;
    assert_null(load("\"text\"", 0, &error));
    assert_non_null(strstr(error.text, "does not begin with"));
    assert_null(load("", 0, NULL));
}

/* The buffer for tokens grows at each power of two from 16 bytes. */
TEST(an_allocation_may_fail_at_the_end_of_any_token) {
    const char *forms[] = {"{\"a\":\"%0*d\"}", "[0.%0*d,1]", "{\"%0*d\":[]}"};
    for (int digits = 1; digits < 70; digits++)
        for (int form = 0; form < COUNT(forms); form++) {
            char text[100];
            snprintf(text, sizeof text, forms[form], digits, 7);
            json_t *wanted = json_loads(text, 0, NULL);
            for (int failing = 0, has_failed = true; has_failed; failing++) {
                allocations_left = failing;
                json_t *got = load(text, 0, NULL); /* it tries twice */
                has_failed = allocations_left < 0;
                allocations_left = -1;
                assert_true(json_equal(got, wanted));
                json_decref(got);
            }
            json_decref(wanted);
        }
}

int main(void) {
    json_set_alloc_funcs(failing_once, free);
    const struct CMUnitTest tests[] = {
        ON_DEVICE(it_reads_and_refuses_what_jansson_does, "ref"),
        ON_DEVICE(an_allocation_may_fail_at_the_end_of_any_token, "ref"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
