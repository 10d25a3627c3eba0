#include "run/replicas.h"

#include "base/os.h"
#include "comm/comm.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "model/access.h"
#include "model/hashes.h"
#include "run/kept_files.h"
#include "runtime/context.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { MOST_NAMED = 3 };

/* Something that replicas must agree on. The text is for the message. */
typedef struct fact {
    uint64_t hash;
    char text[104];
} fact;

static fact fact_of(const char *text) {
    fact f = {0, "not given"};
    if (!text) return f;
    f.hash = XXH3_64bits(text, strlen(text));
    snprintf(f.text, sizeof f.text, "%s", text);
    return f;
}

/* checksum: 0 unless it is known, which spares a pass over the data. */
static fact fact_of_data(const sc_dataset *data, uint64_t checksum) {
    if (!data || !data->samples) return fact_of(NULL);
    fact f = {.hash = checksum ? checksum : sc_dataset_checksum(data)};
    snprintf(f.text, sizeof f.text, "%" PRId64 " samples with the checksum %016" PRIx64,
             data->samples, f.hash);
    return f;
}

/* Their paths may differ between machines. */
static scull_status fact_of_files(const sc_model_source *source, fact *f) {
    f->hash = 0;
    for (int64_t i = 0; i < source->file_count; i++) {
        uint64_t sum;
        SC_TRY(sc_checksum_of_model_file(source, &source->files[i], NULL, &sum));
        f->hash = XXH3_64bits_withSeed(&sum, sizeof sum, f->hash);
    }
    snprintf(f->text, sizeof f->text, "a file with the checksum %016" PRIx64, f->hash);
    return SCULL_OK;
}

/* A path's content is what matters, and --memory changes no collective. */
static bool may_differ(sc_option_id id) {
    return sc_options[id].kind == SC_PATH || id == SC_OPTION_MEMORY;
}

/* Files beside the model, such as its config, have a say in it. */
static scull_status fact_of_schema(const sc_schema *schema, fact *f) {
    json_t *json = sc_schema_to_json(schema);
    if (!json) return sc_json_out_of_memory(schema->region.host);
    f->hash = sc_checksum_of_json(json, NULL);
    snprintf(f->text, sizeof f->text, "%016" PRIx64, f->hash);
    json_decref(json);
    return SCULL_OK;
}

/* The options come first. */
enum { VERSION = SC_OPTION_COUNT, DEVICE, SCHEMA, DATA, TEST_DATA, STEP, FACT_COUNT };

static scull_status list_facts(const sc_setup *s, int64_t step, fact *facts) {
    char number[24];
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++)
        facts[id] = fact_of(may_differ(id) ? NULL : s->config->text[id]);
    snprintf(number, sizeof number, "%" PRId64, step);
    facts[VERSION] = fact_of(scull_version());
    facts[DEVICE] = fact_of(s->context->device->name);
    facts[DATA] = fact_of_data(s->data, s->data_checksum);
    facts[TEST_DATA] = fact_of_data(s->test.is_held ? NULL : s->test.data, 0);
    facts[STEP] = fact_of(number);
    if (s->source->file_count) SC_TRY(fact_of_files(s->source, &facts[SC_OPTION_MODEL]));
    return fact_of_schema(s->schema, &facts[SCHEMA]);
}

/* One difference may bring others about, as the data does the default of --epochs, so it names
 * several. */
static scull_status need_same_facts(const sc_setup *s, const fact *first, const fact *other,
                                    int32_t replica) {
    static const char *const names[] = {
        "Scull's version", "the kind of device", "the checksum of how the data is prepared",
        "the data",        "the test data",      "the step to go on from"};
    char text[SC_MESSAGE_SIZE] = "";
    for (int i = FACT_COUNT - 1, named = 0; i >= 0 && named < MOST_NAMED; i--)
        if (other[i].hash != first[i].hash)
            sprintf(text + strlen(text), "%s%s%s is %s against %s", named++ ? "; " : "",
                    i < VERSION ? "--" : "",
                    i < VERSION ? sc_option_name((sc_option_id)i) : names[i - VERSION],
                    other[i].text, first[i].text);
    if (!*text) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_DATA, "%s differs from %s: %s; %s",
                   sc_name_of_replica(s->context->comm, replica).chars,
                   sc_name_of_replica(s->context->comm, 0).chars, text,
                   other[STEP].hash != first[STEP].hash
                       ? "put --out where every replica can read it"
                       : "give every replica the same");
}

scull_status sc_compare_replicas(const sc_setup *s, int64_t step) {
    if (s->replicas == 1) return SCULL_OK;
    fact(*facts)[FACT_COUNT] = sc_alloc(s->host, (size_t)s->replicas, sizeof *facts);
    if (!facts) return SCULL_ERR_MEMORY;
    scull_status status = list_facts(s, step, *facts);
    if (!status) status = scull_gather_bytes(s->context, facts, facts, sizeof *facts);
    for (int32_t replica = 1; replica < s->replicas && !status; replica++)
        status = need_same_facts(s, facts[0], facts[replica], replica);
    sc_free(s->host, facts);
    return status;
}

/* hashes: [replicas][count]. */
static scull_status compare_hashes(const sc_setup *s, uint64_t *hashes, int64_t count,
                                   const char *when) {
    for (int64_t i = 0; i < count; i++) SC_TRY(sc_hash_weight(s->model, i, &hashes[i]));
    SC_TRY(scull_gather_bytes(s->context, hashes, hashes, (size_t)count * sizeof *hashes));
    for (int64_t i = count; i < s->replicas * count; i++) {
        if (hashes[i] == hashes[i % count]) continue;
        scull_tensor_info info = {.size = sizeof info};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, i % count, &info));
        return sc_fail(s->host, SCULL_ERR_DATA, "the weight '%s' differs between %s and %s %s",
                       sc_printable_of(info.name).chars,
                       sc_name_of_replica(s->context->comm, (int32_t)(i / count)).chars,
                       sc_name_of_replica(s->context->comm, 0).chars, when);
    }
    return SCULL_OK;
}

scull_status sc_compare_weights(const sc_setup *s, const char *when) {
    if (s->replicas == 1) return SCULL_OK;
    int64_t count = scull_count(s->model, SCULL_WEIGHT);
    uint64_t *hashes = sc_alloc(s->host, (size_t)(s->replicas * count), sizeof *hashes);
    scull_status status = hashes ? compare_hashes(s, hashes, count, when) : SCULL_ERR_MEMORY;
    sc_free(s->host, hashes);
    return status;
}

scull_status sc_are_replicas_alike(const sc_setup *s, int64_t value, bool *are_alike) {
    *are_alike = true;
    if (s->replicas == 1) return SCULL_OK;
    int64_t *all = sc_comm_buffer(s->context->comm, sizeof value);
    if (!all) return SCULL_ERR_MEMORY;
    SC_TRY(scull_gather_bytes(s->context, &value, all, sizeof value));
    for (int64_t i = 0; i < s->replicas; i++) *are_alike &= all[i] == value;
    return SCULL_OK;
}

scull_status sc_copy_from_first_replica(const sc_setup *s, void *bytes, int64_t size) {
    if (s->replicas == 1) return SCULL_OK;
    void *all = sc_comm_buffer(s->context->comm, size);
    if (!all) return SCULL_ERR_MEMORY;
    SC_TRY(scull_gather_bytes(s->context, bytes, all, (size_t)size));
    memcpy(bytes, all, (size_t)size);
    return SCULL_OK;
}

scull_status sc_follow_first_replica(const sc_setup *s, bool *choice) {
    return sc_copy_from_first_replica(s, choice, sizeof *choice);
}

scull_status sc_agree_between_steps(const sc_setup *s, bool *saves) {
    if (!sc_is_sharded(s->model)) return SCULL_OK;
    struct {
        bool saves, stops;
    } own = {*saves, *s->call->deferred_stop}, *all = sc_comm_buffer(s->context->comm, sizeof own);
    if (!all) return SCULL_ERR_MEMORY;
    SC_TRY(scull_gather_bytes(s->context, &own, all, sizeof own));
    *saves = all->saves;
    for (int64_t i = 0; i < s->replicas; i++)
        if (all[i].stops) return sc_fail(s->host, SCULL_ERR_CANCELLED, SC_CANCELLED_TEXT);
    return SCULL_OK;
}

static void describe_shards(const sc_setup *s) {
    int64_t elements[SC_BY_ROWS + 1] = {0}, tables = 0;
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++) {
        sc_sharding sharding = sc_sharding_to_save(s->model, SCULL_WEIGHT, i);
        elements[sharding.kind] += sharding.elements;
        tables += sharding.kind == SC_BY_ROWS;
    }
    sc_notice(s->host,
              "shards   %" PRId64 " parameters by rows, in %" PRId64
              " table%s; the state of %" PRId64 " others",
              elements[SC_BY_ROWS], tables, tables == 1 ? "" : "s", elements[SC_BY_ELEMENTS]);
    if (!tables && s->schema->id_rows)
        sc_notice(s->host,
                  "         every replica holds the embedding table, unless --lazy names it");
}

void sc_describe_replicas(const sc_setup *s) {
    if (s->replicas == 1) return;
    const sc_comm *comm = s->context->comm;
    int machines = 0, here = 0;
    for (int32_t i = 0; comm->placements && i < comm->count; i++) {
        machines += !sc_card_for(comm->placements, i, comm->count); /* the first on its machine */
        here += !strcmp(comm->placements[i].machine, comm->placements->machine);
    }
    char where[64] = "";
    if (comm->placements)
        snprintf(where, sizeof where, " on %d machine%s", machines, machines == 1 ? "" : "s");
    sc_notice(s->host, "replicas %d%s, through %s; a silence of %g s ends the job", comm->count,
              where,
              !comm->transport   ? "NCCL"
              : comm->placements ? "MPI"
                                 : "threads",
              comm->timeout);
    if (sc_is_sharded(s->model)) describe_shards(s);
    if (comm->device->host_memory && here && sc_environment("OMPI_MCA_orte_bound_at_launch") &&
        here * sc_usable_cores() < sc_machine_cores())
        sc_notice(s->host,
                  "mpirun has bound this rank to %d of the machine's %d cores; with "
                  "--bind-to none the ranks share them all",
                  sc_usable_cores(), sc_machine_cores());
}
