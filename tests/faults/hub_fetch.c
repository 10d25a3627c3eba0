/* hub_fetch.c: the Hub client by itself: hub_fetch NAME [OPTION...]
 * It prints the snapshot's folder, repository and commit, a line each.
 *
 *   --no-weights     as for a preview
 *   --refuse         refuses the config
 *   --cancel-at N    cancels once N bytes of a file are there
 *   --fail-at N      that allocation fails */
#include "base/os.h"
#include "sources/hf/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct driver {
    scull_host host;
    bool refuses;
    long long cancel_at, fail_at, held;
} driver;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    driver *d = user;
    if (!--d->fail_at) return NULL;
    d->held++;
    return sc_system_allocate(NULL, bytes, alignment);
}

static void release(void *user, void *memory) {
    ((driver *)user)->held--;
    sc_system_release(NULL, memory);
}

static void notice(void *user, const char *text) {
    (void)user;
    fprintf(stderr, "%s\n", text);
}

static scull_status check_config(void *user, const char *folder, const sc_hub_layout **layout) {
    driver *d = user;
    if (!sc_file_exists(&d->host, sc_path_join(folder, (*layout)->config).chars)) abort();
    return d->refuses ? sc_fail(&d->host, SCULL_ERR_UNSUPPORTED, "the config is refused")
                      : SCULL_OK;
}

static scull_status progress(void *user, const char *file, int64_t done, int64_t total) {
    const driver *d = user;
    fprintf(stderr, "progress %s %lld %lld\n", file, (long long)done, (long long)total);
    return d->cancel_at && done >= d->cancel_at ? SCULL_ERR_CANCELLED : SCULL_OK;
}

int main(int argc, char **argv) {
    driver d = {0};
    char message[SC_MESSAGE_SIZE] = "";
    scull_options options = {
        .allocate = allocate, .release = release, .notice = notice, .user = &d};
    d.host = sc_host_from(&options, message);
    sc_hub_request request = {argv[1], .wants_weights = true, .check_config = check_config,
                              .progress = progress, .user = &d};
    if (argc < 2 || !sc_is_hub_name(request.name)) return 2;
    for (char **word = argv + 2; *word; word++) {
        if (!strcmp(*word, "--no-weights")) request.wants_weights = false;
        if (!strcmp(*word, "--refuse")) d.refuses = true;
        if (!strcmp(*word, "--cancel-at")) d.cancel_at = strtoll(word[1], NULL, 10);
        if (!strcmp(*word, "--fail-at")) d.fail_at = strtoll(word[1], NULL, 10);
    }
    sc_hub_snapshot snapshot;
    scull_status status = sc_hub_fetch(&d.host, &request, &snapshot);
    if (d.held) abort();
    if (d.fail_at > 0) fprintf(stderr, "no allocation failed\n");
    if (status) fprintf(stderr, "%s\n", message);
    if (!status) printf("%s\n%s\n%s\n", snapshot.folder.chars, snapshot.repo, snapshot.commit);
    return status != SCULL_OK;
}
