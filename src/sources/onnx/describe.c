/* describe.c: what `inspect` shows of an ONNX file. */
#include "formats/quote.h"
#include "sources/onnx/onnx_source.h"

/* What was made of each float tensor of an ONNX file. Text leaves out the constant scalars. */
static void list_tensors(const scull_onnx *onnx, sc_results *results) {
    static const char *const roles[] = {"constant", "parameter", "statistic"};
    json_t *list = json_array(), *notes = json_array();
    sc_text_add(&results->text,
                "\nthe file's tensors; --as-parameter, --as-constant and --keep overrule:\n");
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *x = onnx->values.items[i];
        if (x->kind < SC_ONNX_CONSTANT || !sc_is_float(x->type.dtype) || !*x->name) continue;
        const char *role = roles[x->kind - SC_ONNX_CONSTANT];
        const char *reason = x->reason ? x->reason : "it is in no weight's place";
        const char *doubt = x->kind == SC_ONNX_PARAMETER ? x->doubt : NULL;
        sc_append_result(results, list,
                         json_pack("{s:s, s:s?, s:s, s:s, s:s*}", "name", x->name, "module_name",
                                   x->module_name, "role", role, "reason", reason, "doubt", doubt));
        if (x->kind == SC_ONNX_CONSTANT && !x->type.rank) continue;
        sc_text_add(&results->text, "  %-36s %-20s %s: %s%s%s%s%s\n",
                    sc_printable_of(x->name).chars, sc_text_of(&x->type).chars, role, reason,
                    doubt ? ", but " : "", doubt ? doubt : "",
                    x->module_name ? "; also called " : "",
                    sc_printable_of(x->module_name ? x->module_name : "").chars);
    }
    for (int64_t i = 0; i < onnx->notes.count; i++) {
        sc_append_result(results, notes, json_string(onnx->notes.items[i]));
        sc_text_add(&results->text, "%s  %s\n", i ? "" : "\nthe model as a whole:\n",
                    onnx->notes.items[i]);
    }
    sc_add_result(results, "tensors", list);
    sc_add_result(results, "notes", notes);
}

/* Text has the first place of each kind, and JSON has all. */
static void list_fusions(const scull_onnx *onnx, sc_results *results) {
    json_t *all = json_object(), *places;
    const char *name;
    for (int64_t i = 0; i < onnx->values.count; i++) {
        if (!(name = onnx->values.items[i]->fusion)) continue;
        if (!json_object_get(all, name))
            results->failed |= json_object_set_new(all, name, json_array());
        sc_append_result(results, json_object_get(all, name),
                         json_string(onnx->values.items[i]->name));
    }
    sc_text_add(&results->text,
                "\nspelt out in the file, and fused again; --keep spelling overrules:%s\n",
                json_object_size(all) ? "" : " nothing");
    json_object_foreach(all, name, places) {
        const char *first = json_string_value(json_array_get(places, 0));
        sc_text_add(&results->text, "  %-36s %zu, the first giving '%s'\n", name,
                    json_array_size(places), sc_printable_of(first ? first : "").chars);
    }
    sc_add_result(results, "fusions", all);
}

void sc_onnx_describe_source(sc_model_source *s, sc_results *results) {
    scull_onnx *onnx = sc_onnx_of(s);
    list_tensors(onnx, results);
    list_fusions(onnx, results);
}
