/* merge.c: what a command takes from a stored run, and what it may not change. */
#include "base/number.h"
#include "run/kept_files.h"
#include "weights/checkpoint.h"

#include <string.h>

static bool differs(const char *given, const char *stored) {
    return given && (!stored || strcmp(given, stored) != 0);
}

/* The run's system message and its end token go only with its own template. */
static scull_status inherit_chat(sc_stored_run *run, sc_draft *draft, const sc_schema *schema) {
    if (!schema->has_tokenizer && !schema->text.layout) return SCULL_OK;
    if (differs(draft->config.language.template, run->options.config.language.template)) {
        sc_unset_option(&run->options, SC_OPTION_SYSTEM);
        sc_unset_option(&run->options, SC_OPTION_END_TOKEN);
    }
    return sc_inherit_options(draft, &run->options.config, SC_SEQUENCE_OPTIONS | SC_CHAT_OPTIONS);
}

static scull_status start_from(sc_stored_run *run, sc_draft *draft, sc_schema *schema) {
    const sc_config *stored = &run->options.config;
    for (sc_option_id id = 0; id < SC_OPTION_COUNT && stored->lora.rank; id++)
        if (sc_options[id].group == SC_LORA_OPTIONS &&
            differs(draft->config.text[id], stored->text[id]))
            return sc_fail(draft->region.host, SCULL_ERR_USAGE,
                           "--%s differs from that of %s, whose adapters this run starts from; "
                           "leave it out, or export that run and start from the merged file",
                           sc_option_name(id), run->folder);
    schema->image.is_first_version = false;
    SC_TRY(sc_default_option(draft, SC_FROM_RUN, SC_OPTION_MODEL, stored->model.name));
    if (!draft->config.model.has_new_head)
        SC_TRY(sc_default_option(draft, SC_FROM_RUN, SC_OPTION_TASK, stored->task));
    SC_TRY(sc_default_option(draft, SC_FROM_RUN, SC_OPTION_IGNORE_LABEL,
                             stored->text[SC_OPTION_IGNORE_LABEL]));
    SC_TRY(sc_default_option(draft, SC_FROM_RUN, SC_OPTION_CLASS_AXIS,
                             stored->text[SC_OPTION_CLASS_AXIS]));
    if (sc_is_as_stored(run, &draft->config, SC_OPTION_MODEL))
        SC_TRY(sc_need_base(run, &draft->config));
    SC_TRY(sc_inherit_options(draft, stored, SC_LORA_OPTIONS));
    if (stored->lora.rank && sc_is_as_stored(run, &draft->config, SC_OPTION_MODEL))
        SC_TRY(sc_inherit_options(draft, stored, SC_DECODER_OPTIONS)); /* its adapters fit those */
    return inherit_chat(run, draft, schema);
}

static scull_status prepare_use(sc_stored_run *run, sc_draft *draft, const sc_schema *schema) {
    if (draft->config.train.batch_size) sc_unset_option(&run->options, SC_OPTION_MICRO_BATCH);
    sc_unset_option(&run->options, SC_OPTION_DATA);
    /* These told how to read the training file. The schema has what holds for any other. */
    sc_unset_options(&run->options, SC_TABLE_OPTIONS | SC_TEXT_FILE_OPTIONS);
    return inherit_chat(run, draft, schema);
}

static scull_status prepare_resume(sc_stored_run *run, sc_draft *draft) {
    const sc_source_type *type;
    if (draft->config.model.name) SC_TRY(sc_choose_source(draft, &type));
    SC_TRY(sc_match_kept_files(run, draft));
    return sc_match_stored_config(draft->region.host, &draft->config, &run->options.config,
                                  run->folder);
}

scull_status sc_merge_stored_run(sc_stored_run *run, sc_run_use use, sc_draft *draft,
                                 sc_schema *schema) {
    if (use == SC_START_FROM_RUN) return start_from(run, draft, schema);
    if (use != SC_RESUME_RUN) sc_unset_option(draft, SC_OPTION_MODEL); /* it named the run */
    if (use != SC_REPLAY_RUN) SC_TRY(sc_check_copies(run));
    if (use == SC_USE_RUN) SC_TRY(prepare_use(run, draft, schema));
    if (use == SC_RESUME_RUN) SC_TRY(prepare_resume(run, draft));
    SC_TRY(sc_inherit_options(draft, &run->options.config, 0));
    return sc_need_base(run, &draft->config);
}

static uint64_t sum_of(json_t *checksums) {
    const char *name;
    json_t *checksum;
    uint64_t sum = 0;
    json_object_foreach(checksums, name, checksum) {
        sum += XXH3_64bits(json_string_value(checksum), json_string_length(checksum));
    }
    return sum;
}

int64_t sc_mark_of_run(const sc_config *config, uint64_t data_checksum, sc_run_files files) {
    uint64_t sum = sum_of(files.copies) + sum_of(files.base);
    return (int64_t)((sc_config_checksum(config, data_checksum) ^ sum) >> 1);
}

/* A run of version 1 on a model with a fixed batch stored that as its --micro-batch, but hashed the
 * user's own. This finds the value that its checkpoints were hashed with. */
static scull_status recall_micro_batch(const sc_stored_run *run, uint64_t data_checksum,
                                       sc_draft *draft) {
    enum { MOST_TRIED = 1 << 16 };
    const char *names[] = {SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE};
    int64_t marks[2];
    for (int i = 0; i < 2; i++)
        SC_TRY(sc_run_of_checkpoint(draft->region.host, sc_path_join(run->folder, names[i]).chars,
                                    &marks[i]));
    sc_config tried = draft->config;
    for (int64_t size = 0; size <= MOST_TRIED && (marks[0] >= 0 || marks[1] >= 0); size++) {
        sc_digits digits = sc_exact_text((double)size);
        const char *text = tried.text[SC_OPTION_MICRO_BATCH] = size ? digits.chars : NULL;
        int64_t mark = sc_mark_of_run(&tried, data_checksum, run->files);
        if (mark != marks[0] && mark != marks[1]) continue;
        sc_unset_option(draft, SC_OPTION_MICRO_BATCH);
        return sc_default_option(draft, SC_FROM_RUN, SC_OPTION_MICRO_BATCH, text);
    }
    return SCULL_OK;
}

scull_status sc_match_stored_data(const sc_stored_run *run, uint64_t data_checksum,
                                  int64_t fixed_batch, sc_draft *draft) {
    if (strcmp(sc_text_of_checksum(data_checksum).chars, run->facts.data_checksum.chars) != 0)
        return sc_fail(draft->region.host, SCULL_ERR_DATA,
                       "%s: --data %s is not the data that the run began with; give that data, or "
                       "start a new run from this one with --init",
                       run->folder, draft->config.data.path);
    if (!fixed_batch || run->options.config.train.micro_batch_size != fixed_batch) return SCULL_OK;
    return recall_micro_batch(run, data_checksum, draft);
}
