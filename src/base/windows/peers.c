/* peers.c: on Windows no spool is shared, so each replica fills its own. */
#include "base/peers.h"

scull_status sc_share_spool(const sc_peers *peers, sc_writer *spool) {
    (void)peers, (void)spool;
    return SCULL_OK;
}

scull_status sc_finish_shared_spool(const sc_writer *spool) {
    (void)spool;
    return SCULL_OK;
}
