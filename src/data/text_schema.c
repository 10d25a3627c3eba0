#include "data/text_schema.h"

#include "base/list.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const layout_names[] = {"", "labelled texts", "tagged words", "related texts",
                                           "judged pairs"};

sc_text_schema sc_text_schema_empty(const scull_host *host) {
    sc_names none = {.region.host = host, .ignores_case = true};
    return (sc_text_schema){SC_NO_TEXTS, none, none, none, 0, 1, 1};
}

void sc_text_schema_free(sc_text_schema *schema) {
    sc_names_free(&schema->texts);
    sc_names_free(&schema->targets);
    sc_names_free(&schema->labels);
}

json_t *sc_text_schema_to_json(const sc_text_schema *s) {
    return json_pack("{s:s, s:o, s:o, s:o, s:f, s:f, s:f}", "layout", layout_names[s->layout],
                     "texts", sc_names_to_json(&s->texts), "targets", sc_names_to_json(&s->targets),
                     "labels", sc_names_to_json(&s->labels), "mean", s->mean, "deviation",
                     s->deviation, "top_relevance", s->top_relevance);
}

scull_status sc_text_schema_from_json(sc_text_schema *s, json_t *json) {
    json_t *texts, *targets, *labels;
    const char *layout;
    if (json_unpack(json, "{s:s, s:o, s:o, s:o, s:F, s:F, s:F}", "layout", &layout, "texts", &texts,
                    "targets", &targets, "labels", &labels, "mean", &s->mean, "deviation",
                    &s->deviation, "top_relevance", &s->top_relevance))
        return SCULL_ERR_DATA;
    for (int i = 0; i < SC_COUNT(layout_names); i++)
        if (sc_index_in(layout_names[i], layout) >= 0) s->layout = (sc_text_layout)i;
    SC_TRY(sc_names_from_json(&s->texts, texts));
    SC_TRY(sc_names_from_json(&s->targets, targets));
    SC_TRY(sc_names_from_json(&s->labels, labels));
    int64_t most = s->layout == SC_RELATED_TEXTS  ? SC_MOST_TEXTS
                   : s->layout == SC_TAGGED_WORDS ? 1
                                                  : 2;
    return s->layout && s->texts.count && s->texts.count <= most && s->deviation > 0 &&
                   s->top_relevance > 0 && s->labels.count <= SC_MOST_LABELS
               ? SCULL_OK
               : SCULL_ERR_DATA;
}

void sc_text_schema_notice(const sc_text_schema *s) {
    if (s->texts.count)
        sc_notice(s->texts.region.host, "columns  %s%s%s", sc_text_of_names(&s->texts).chars,
                  s->targets.count ? "; the target is " : "",
                  s->targets.count ? sc_text_of_names(&s->targets).chars : "");
    if (s->labels.count)
        sc_notice(s->texts.region.host, "target   any of %" PRId64 " labels: %s", s->labels.count,
                  sc_text_of_names(&s->labels).chars);
}

sc_input_name sc_text_input_name(const char *base, int64_t index) {
    sc_input_name name;
    snprintf(name.chars, sizeof name.chars, index ? "%s_%d" : "%s", base, (int)index + 1);
    return name;
}
