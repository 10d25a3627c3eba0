#include "arch/builtin.h"

#include "base/list.h"
#include "base/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const sc_builtin *const builtins[] = {&sc_model_mlp,
                                             &sc_model_resnet8,
                                             &sc_model_resnet18,
                                             &sc_model_gpt_mini,
                                             &sc_model_gpt2,
                                             &sc_model_ctr,
                                             NULL};

enum { MOST_LAYERS = 1024 };

/* The sizes that are one whole number, in the order of a model's one spelling. */
static const struct {
    const char *name;
    size_t offset; /* in sc_model_spec */
    bool may_follow_data;
} counts[] = {{"layers", offsetof(sc_model_spec, layers), false},
              {"width", offsetof(sc_model_spec, width), false},
              {"heads", offsetof(sc_model_spec, heads), false},
              {"context", offsetof(sc_model_spec, positions), true},
              {"vocab", offsetof(sc_model_spec, vocab), true},
              {"rows", offsetof(sc_model_spec, rows), true},
              {"classes", offsetof(sc_model_spec, classes), true}};

static bool parse_size(const char *text, int64_t least, int64_t *size) {
    return sc_parse_integer(text, size) && *size >= least && *size <= INT32_MAX;
}

/* Such as "512x256"; "0" or nothing for no layer. */
static bool parse_hidden(const char *text, sc_model_spec *spec) {
    spec->hidden_count = 0;
    if (!strcmp(text, "0")) return true;
    for (sc_entry width; sc_next_entry(&text, 'x', &width);)
        if (spec->hidden_count == SC_MOST_HIDDEN_LAYERS ||
            !parse_size(width.chars, 1, &spec->hidden[spec->hidden_count++]))
            return false;
    return true;
}

/* NULL, or what the value should have been. */
static const char *set_size(sc_model_spec *spec, const char *name, const char *value) {
    if (!strcmp(name, "hidden"))
        return parse_hidden(value, spec) ? NULL : "widths such as 256x64, or 0 for none";
    if (!strcmp(name, "dropout")) {
        bool valid =
            sc_parse_real(value, &spec->dropout) && spec->dropout >= 0 && spec->dropout <= 1;
        return valid ? NULL : "a number from 0 to 1";
    }
    int i = 0;
    while (strcmp(counts[i].name, name) != 0) i++;
    int64_t *count = (int64_t *)((char *)spec + counts[i].offset);
    if (counts[i].may_follow_data)
        return parse_size(value, 0, count) ? NULL : "a whole number, or 0 to follow the data";
    return parse_size(value, 1, count) ? NULL : "a whole number from 1";
}

static bool takes_size(const sc_builtin *model, const char *name) {
    const char *list = model->sizes, *value;
    for (sc_entry size; sc_next_pair(&list, &size, &value);)
        if (!strcmp(size.chars, name)) return true;
    return false;
}

static scull_status set_sizes(const scull_host *host, const char *list, sc_model_spec *spec) {
    const sc_builtin *model = spec->model;
    const char *value;
    for (sc_entry size; sc_next_pair(&list, &size, &value);) {
        if (!takes_size(model, size.chars))
            return sc_fail(host, SCULL_ERR_USAGE, "%s has no size '%s'; in full it is %s:%s",
                           model->name, size.chars, model->name, model->sizes);
        const char *wanted = set_size(spec, size.chars, value);
        if (wanted)
            return sc_fail(host, SCULL_ERR_USAGE, "%s: %s is '%s', but must be %s", model->name,
                           size.chars, value, wanted);
    }
    if (spec->heads && spec->width % spec->heads)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s: width is %" PRId64
                       ", but must be a multiple of heads, which is %" PRId64,
                       model->name, spec->width, spec->heads);
    if (spec->layers > MOST_LAYERS)
        return sc_fail(host, SCULL_ERR_USAGE, "%s: layers is %" PRId64 ", but must be at most %d",
                       model->name, spec->layers, MOST_LAYERS);
    return SCULL_OK;
}

static bool is_named(const sc_builtin *model, const char *text) {
    size_t length = strcspn(text, ":");
    return strlen(model->name) == length && !strncmp(model->name, text, length);
}

bool sc_is_builtin_name(const char *text) {
    for (int i = 0; builtins[i]; i++)
        if (is_named(builtins[i], text)) return true;
    return false;
}

scull_status sc_parse_model(const scull_host *host, const char *text, sc_model_spec *spec) {
    size_t length = strcspn(text, ":");
    char names[128], *end = names;
    for (int i = 0; builtins[i]; i++) {
        const sc_builtin *model = builtins[i];
        end += sprintf(end, "%s%s", i ? ", " : "", model->name);
        if (!is_named(model, text)) continue;
        *spec = (sc_model_spec){.model = model};
        SC_TRY(set_sizes(host, model->sizes, spec));
        return set_sizes(host, text + length + (text[length] == ':'), spec);
    }
    return sc_fail(
        host, SCULL_ERR_USAGE,
        "there is no model '%.*s'; the built-in ones are %s, and a name on the Hub is ORG/NAME. "
        "Write a PyTorch model to a FILE.onnx with scull.from_torch",
        (int)length, text, names);
}

void sc_describe_model(const sc_model_spec *spec, sc_text *text) {
    char separator = ':';
    sc_text_add(text, "%s", spec->model->name);
    if (takes_size(spec->model, "hidden")) {
        sc_text_add(text, ":hidden=%s", spec->hidden_count ? "" : "0");
        for (int64_t i = 0; i < spec->hidden_count; i++)
            sc_text_add(text, "%s%" PRId64, i ? "x" : "", spec->hidden[i]);
        separator = ',';
    }
    if (takes_size(spec->model, "dropout")) {
        sc_text_add(text, "%cdropout=%s", separator, sc_exact_text(spec->dropout).chars);
        separator = ',';
    }
    for (int i = 0; i < SC_COUNT(counts); i++) {
        int64_t value = *(const int64_t *)((const char *)spec + counts[i].offset);
        if (!value) continue;
        sc_text_add(text, "%c%s=%" PRId64, separator, counts[i].name, value);
        separator = ',';
    }
}
