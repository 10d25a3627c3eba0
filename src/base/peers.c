#include "base/peers.h"

#include "base/machine.h"
#include "base/place.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_PATTERN "scull-XXXXXX"

/* What a replica tells the others. One form serves all steps, and it has no padding. */
typedef struct note {
    uint64_t folder; /* a hash of the machine's name and the folder's */
    uint64_t inode;  /* of the file that it has open; or 0 */
    char name[16];   /* of that file, if it has made it */
    int64_t size;
    uint64_t hash;
} note;

static scull_status tell(const sc_peers *peers, note own, note *all) {
    return peers->gather(peers->context, &own, all, sizeof own);
}

/* In a folder that others may write to, a file of that name need not be the job's. */
static uint64_t inode_of(int descriptor) {
    struct stat about;
    bool is_ours = descriptor >= 0 && !fstat(descriptor, &about) && about.st_uid == geteuid();
    return is_ours ? about.st_ino : 0;
}

/* The first replica with that folder makes the file, and *made has its name until all have it open.
 * One that cannot open it, as in another container, is left with a file of its own. */
static scull_status open_together(const sc_peers *peers, sc_writer *spool, note *all,
                                  sc_path *made) {
    const char *folder = spool->path.chars;
    sc_placement placement = sc_own_placement();
    uint64_t machine = peers->hash(placement.machine, sizeof placement.machine, 0);
    note own = {.folder = peers->hash(folder, strlen(folder), machine)};
    SC_TRY(tell(peers, own, all));
    int64_t first = 0;
    while (first < peers->index && all[first].folder != own.folder) first++;
    if (first == peers->index) {
        sc_path path = sc_path_join(folder, NAME_PATTERN);
        if ((spool->descriptor = mkostemp(path.chars, O_CLOEXEC)) >= 0) {
            *made = path;
            memcpy(own.name, strrchr(path.chars, '/') + 1, sizeof NAME_PATTERN);
        }
        own.inode = inode_of(spool->descriptor);
    }
    SC_TRY(tell(peers, own, all));
    uint64_t inode = all[first].inode;
    all[first].name[sizeof own.name - 1] = 0;
    if (first != peers->index && inode) {
        spool->descriptor =
            open(sc_path_join(folder, all[first].name).chars, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
        if (inode_of(spool->descriptor) == inode) own.inode = inode;
    }
    SC_TRY(tell(peers, own, all));
    spool->share = (sc_spool_share){peers, .folder = own.folder, .inode = own.inode};
    for (int64_t i = 0; own.inode && i < peers->count; i++) {
        bool is_sharer = all[i].folder == own.folder && all[i].inode == own.inode;
        spool->share.count += is_sharer;
        spool->share.index += is_sharer && i < peers->index;
    }
    return SCULL_OK;
}

scull_status sc_share_spool(const sc_peers *peers, sc_writer *spool) {
    note *all = sc_alloc(peers->host, (size_t)peers->count, sizeof *all);
    sc_path made = {""};
    scull_status status = all ? open_together(peers, spool, all, &made) : SCULL_ERR_MEMORY;
    if (*made.chars) (void)unlink(made.chars);
    sc_free(peers->host, all);
    if (spool->share.count > 1) return status;
    sc_file_close(spool->descriptor);
    spool->descriptor = -1;
    spool->share.count = 0;
    return status;
}

scull_status sc_finish_shared_spool(const sc_writer *spool) {
    const sc_spool_share *share = &spool->share;
    const sc_peers *peers = share->peers;
    note *all = sc_alloc(peers->host, (size_t)peers->count, sizeof *all);
    note own = {share->folder, share->inode, "", share->blocks ? spool->size : 0, share->hash};
    scull_status status = all ? tell(peers, own, all) : SCULL_ERR_MEMORY;
    for (int64_t i = 0; !status && share->count && i < peers->count; i++)
        if (all[i].folder == own.folder && all[i].inode == own.inode &&
            (all[i].size != own.size || all[i].hash != own.hash))
            status = sc_fail(peers->host, SCULL_ERR_DATA,
                             "replica %" PRId64 " differs from replica %" PRId64
                             ": the data, or an option for reading it; give every replica the same",
                             i, peers->index);
    sc_free(peers->host, all);
    return status;
}
