/* image_splits.c: tells a folder of splits, such as train/ and val/, from a folder of classes. */
#include "base/list.h"
#include "data/images.h"
#include "formats/quote.h"

#include <string.h>

typedef enum role { NO_SPLIT, TRAINING, VALIDATION, TESTING } role;

/* These win over other spellings, in their order. A run of the first version knows no others. */
#define USUAL_TRAINING "train|training|Train|Training"
#define USUAL_TESTING "val|valid|validation|Val|Valid|Validation|test|testing|Test|Testing"

typedef struct subfolder {
    const char *name;
    role role;
    char rest[256];   /* of the name: "seg" of "seg_train", and nothing of "TrainingSet" */
    bool has_classes; /* two subfolders or more, or one of its own role */
} subfolder;

typedef struct survey {
    subfolder *all; /* those with a role */
    int64_t count;
    const subfolder *train, *test; /* both or neither */
    const subfolder *other_train;
} survey;

/* ---- Names ---- */

static bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
static bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

/* Takes the next run of letters, in lower case. A capital after a small letter starts another. */
static bool next_word(const char **name, sc_entry *word) {
    const char *at = *name;
    size_t length = 0;
    while (*at && !is_lower(*at) && !is_upper(*at)) at++;
    for (; (is_lower(*at) || is_upper(*at)) && length < sizeof word->chars - 1; at++) {
        if (length && is_upper(*at) && is_lower(at[-1])) break;
        word->chars[length++] = (char)(*at | 0x20);
    }
    word->chars[length] = 0;
    *name = at;
    return length > 0;
}

static bool is_filler(const char *word) {
    return !*word || sc_index_in("set|sets|data|dataset|images|imgs|img|split|dir", word) >= 0;
}

static role role_of_word(const char *word) {
    static const char *const stems[] = {[TRAINING] = "train|training|trn|trainval",
                                        [VALIDATION] = "val|valid|validation|validate|dev|eval|"
                                                       "evaluation|holdout|heldout",
                                        [TESTING] = "test|testing|tst"};
    for (role r = TRAINING; r <= TESTING; r++) {
        const char *list = stems[r];
        for (sc_entry stem; sc_next_entry(&list, '|', &stem);)
            if (!strncmp(word, stem.chars, strlen(stem.chars)) &&
                is_filler(word + strlen(stem.chars)))
                return r;
    }
    return NO_SPLIT;
}

static subfolder parse_name(const char *name) {
    subfolder parsed = {.name = name};
    for (sc_entry word; next_word(&name, &word);) {
        role own = role_of_word(word.chars);
        if (own && (!parsed.role || own < parsed.role)) parsed.role = own;
        if (!own && !is_filler(word.chars))
            strncat(parsed.rest, word.chars, sizeof parsed.rest - strlen(parsed.rest) - 1);
    }
    return parsed;
}

/* ---- Folders ---- */

/* Gives the first `most` of them. With `by_role`, only those whose names have one. */
static scull_status list_subfolders(sc_region *region, const char *folder, bool by_role,
                                    int64_t most, const char ***names, int64_t *count) {
    int64_t entries;
    SC_TRY(sc_list_entries(region, folder, names, &entries));
    *count = 0;
    for (int64_t i = 0; i < entries && *count < most; i++) {
        const char *name = (*names)[i];
        if ((!by_role || parse_name(name).role) && sc_index_in(SC_JUNK_FOLDERS, name) < 0 &&
            sc_is_folder(region->host, sc_path_join(folder, name).chars))
            (*names)[(*count)++] = name;
    }
    return SCULL_OK;
}

static const char *joined(sc_region *region, const char *folder, const char *name) {
    return sc_region_format(region, "%s", sc_path_join(folder, name).chars);
}

/* Gives the folder within a split that has the classes. An archive that is unpacked into a folder
 * of its own name leaves train/train. */
static scull_status enter(sc_region *region, const char *folder, const subfolder *split,
                          const char **inner, int64_t *subfolders) {
    const char **names;
    if (!(*inner = joined(region, folder, split->name))) return SCULL_ERR_MEMORY;
    SC_TRY(list_subfolders(region, *inner, false, 2, &names, subfolders));
    if (*subfolders != 1 || parse_name(names[0]).role != split->role) return SCULL_OK;
    if (!(*inner = joined(region, *inner, names[0]))) return SCULL_ERR_MEMORY;
    return list_subfolders(region, *inner, false, 2, &names, subfolders);
}

/* The lower, the better it serves. */
static int rank_of(const subfolder *split) {
    int usual = sc_index_in(USUAL_TRAINING "|" USUAL_TESTING, split->name);
    return 100 * (int)split->role + (usual >= 0 ? usual : *split->rest ? 99 : 98);
}

/* A class may be called "train" or "test_tube". Splits are named alike, or each holds classes. */
static void find_pair(survey *s, bool knows_only_usual) {
    for (const subfolder *train = s->all; train < s->all + s->count; train++) {
        for (const subfolder *test = s->all; test < s->all + s->count; test++) {
            if (train->role != TRAINING || test->role == TRAINING ||
                (strcmp(train->rest, test->rest) != 0 &&
                 !(train->has_classes && test->has_classes)) ||
                (knows_only_usual && (sc_index_in(USUAL_TRAINING, train->name) < 0 ||
                                      sc_index_in(USUAL_TESTING, test->name) < 0)))
                continue;
            if (!s->test || rank_of(test) < rank_of(s->test)) s->test = test;
            if (!s->train || rank_of(train) < rank_of(s->train))
                s->train = train, s->other_train = NULL;
            else if (train != s->train && rank_of(train) == rank_of(s->train))
                s->other_train = train;
        }
    }
}

static scull_status look_at(sc_region *region, const char *folder, bool knows_only_usual,
                            survey *s) {
    enum { MOST_LOOKED_AT = 256 };
    const char **names, *inner;
    *s = (survey){0};
    SC_TRY(list_subfolders(region, folder, true, MOST_LOOKED_AT, &names, &s->count));
    if (!(s->all = sc_region_alloc(region, (size_t)s->count + 1, sizeof *s->all)))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0, subfolders; i < s->count; i++) {
        s->all[i] = parse_name(names[i]);
        SC_TRY(enter(region, folder, &s->all[i], &inner, &subfolders));
        s->all[i].has_classes = subfolders > 1;
    }
    find_pair(s, knows_only_usual);
    return SCULL_OK;
}

/* ---- Layouts that would mislead ---- */

/* Such as cat/train and cat/test, whose test images would be trained on. */
static scull_status refuse_inner_splits(sc_region *region, const char *folder) {
    const char **classes, **inner;
    int64_t count, shared = 0;
    SC_TRY(list_subfolders(region, folder, false, INT64_MAX, &classes, &count));
    for (int64_t i = 0; i < count; i++) {
        sc_region scratch = {.host = region->host};
        sc_path path = sc_path_join(folder, classes[i]);
        survey s;
        scull_status status = look_at(&scratch, path.chars, false, &s);
        if (!status && s.train)
            status = sc_fail(region->host, SCULL_ERR_DATA,
                             "%s would be one class, but holds the splits '%s' and '%s'; give a "
                             "folder that is laid out as SPLIT/CLASS/IMAGE",
                             path.chars, sc_printable_of(s.train->name).chars,
                             sc_printable_of(s.test->name).chars);
        sc_region_free(&scratch);
        SC_TRY(status);
    }
    if (count > 1)
        SC_TRY(list_subfolders(region, sc_path_join(folder, classes[0]).chars, false, 2, &inner,
                               &shared));
    for (int64_t i = 0; i < shared; i++)
        if (!sc_is_folder(region->host,
                          sc_path_join(sc_path_join(folder, classes[1]).chars, inner[i]).chars))
            return SCULL_OK;
    if (shared > 1)
        sc_notice(region->host,
                  "%s: the classes '%s' and '%s' both hold '%s' and '%s'; if they are splits, give "
                  "one with --data and the other with --test",
                  folder, sc_printable_of(classes[0]).chars, sc_printable_of(classes[1]).chars,
                  sc_printable_of(inner[0]).chars, sc_printable_of(inner[1]).chars);
    return SCULL_OK;
}

static scull_status refuse_lone_split(const scull_host *host, const char *folder, const survey *s) {
    for (const subfolder *split = s->all; split < s->all + s->count; split++)
        if (split->has_classes && !*split->rest)
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: '%s' looks like a split, but the folder has no pair of a training "
                           "and a test split; give that subfolder, or if it is a class, rename it",
                           folder, sc_printable_of(split->name).chars);
    return SCULL_OK;
}

static bool is_a_class(const sc_names *classes, const subfolder *split) {
    for (int64_t i = 0; i < classes->count; i++)
        if (!strcmp(classes->items[i].text, split->name)) return true;
    return false;
}

static scull_status choose(sc_region *region, const sc_data_request *request,
                           const sc_schema *schema, const char **folder, bool *has_test_split) {
    const scull_host *host = region->host;
    bool continues_first_version = schema->image.is_first_version && request->image.continues_run;
    survey s;
    SC_TRY(look_at(region, request->path, schema->image.is_first_version, &s));
    if (schema->image.is_first_version && !s.train && !continues_first_version)
        find_pair(&s, false);
    if (s.train && !continues_first_version && is_a_class(&schema->classes, s.train) &&
        is_a_class(&schema->classes, s.test))
        s = (survey){0};
    *has_test_split = s.train != NULL;
    if (s.other_train)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: both '%s' and '%s' look like its training split; give a folder with a "
                       "subfolder for each class, and another with --test",
                       request->path, sc_printable_of(s.train->name).chars,
                       sc_printable_of(s.other_train->name).chars);
    if (s.train) {
        const subfolder *split = request->test_split ? s.test : s.train;
        int64_t subfolders;
        sc_notice(host, "%s: the %s split is '%s'", request->path,
                  request->test_split ? "test" : "training", sc_printable_of(split->name).chars);
        if (continues_first_version)
            return (*folder = joined(region, request->path, split->name)) ? SCULL_OK
                                                                          : SCULL_ERR_MEMORY;
        SC_TRY(enter(region, request->path, split, folder, &subfolders));
        if (subfolders || split == s.train) return SCULL_OK;
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it has no subfolder for each class, so it cannot be tested on; give "
                       "the folder '%s' as --data, and this one to 'scull predict'",
                       *folder, sc_printable_of(s.train->name).chars);
    }
    if (schema->is_fitted && schema->loss != SC_LOSS_UNKNOWN) return SCULL_OK;
    SC_TRY(refuse_lone_split(host, request->path, &s));
    return refuse_inner_splits(region, request->path);
}

scull_status sc_find_image_split(sc_dataset *data, const sc_data_request *request,
                                 const sc_schema *schema, const char **folder) {
    sc_region scratch = {.host = schema->region.host};
    const char *split = NULL;
    scull_status status = request->with_target
                              ? choose(&scratch, request, schema, &split, &data->has_test_split)
                              : SCULL_OK;
    if (!status) {
        *folder = split ? sc_region_format(&data->store.region, "%s", split)
                        : joined(&data->store.region, request->path, "");
        if (!*folder) status = SCULL_ERR_MEMORY;
    }
    sc_region_free(&scratch);
    return status;
}
