#include "formats/events.h"

#include "base/os.h"
#include "base/run_files.h"
#include "events.pb-c.h"

#include <assert.h>

enum { LARGEST_EVENT = 512, SESSION_START = 1 };

/* CRC-32C, which zlib lacks, with TensorFlow's mask. */
static uint32_t checksum_of(const uint8_t *bytes, uint64_t count) {
    uint32_t crc = ~0u;
    for (uint64_t bit = 0; bit < 8 * count; bit++) {
        if (bit % 8 == 0) crc ^= bytes[bit / 8];
        crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
    }
    return (~crc >> 15 | ~crc << 17) + 0xa282ead8u;
}

static void put_checked(sc_writer *file, const void *bytes, uint64_t count) {
    uint32_t checksum = checksum_of(bytes, count);
    sc_writer_put(file, bytes, (int64_t)count);
    sc_writer_put(file, &checksum, sizeof checksum);
}

static void put_event(sc_writer *file, Tb__Event *event) {
    uint8_t bytes[LARGEST_EVENT];
    event->wall_time = sc_seconds_since_1970();
    assert(tb__event__get_packed_size(event) <= sizeof bytes);
    uint64_t count = tb__event__pack(event, bytes);
    put_checked(file, &count, sizeof count);
    put_checked(file, bytes, count);
}

sc_path sc_next_events_path(const scull_host *host, const char *folder) {
    sc_path path;
    int number = 0;
    do path = sc_path_join(folder, sc_path_format(SC_EVENTS_PREFIX "%06d", ++number).chars);
    while (sc_file_exists(host, path.chars));
    return path;
}

void sc_start_events(sc_writer *file, const scull_host *host, const char *folder,
                     int64_t first_step) {
    sc_writer_append(file, host, sc_next_events_path(host, folder).chars, 0);

    Tb__Event version = TB__EVENT__INIT, start = TB__EVENT__INIT;
    Tb__SessionLog log = TB__SESSION_LOG__INIT;
    version.file_version = (char[]){"brain.Event:2"};
    log.status = SESSION_START;
    start.step = first_step;
    start.session_log = &log;
    put_event(file, &version);
    put_event(file, &start);
}

void sc_add_event(sc_writer *file, const sc_scalars *scalars) {
    Tb__Value values[SC_MOST_SCALARS], *list[SC_MOST_SCALARS];
    for (int i = 0; i < scalars->count; i++) {
        tb__value__init(list[i] = &values[i]);
        values[i].tag = (char *)scalars->names[i];
        values[i].simple_value = (float)scalars->values[i];
    }
    Tb__Summary summary = TB__SUMMARY__INIT;
    Tb__Event event = TB__EVENT__INIT;
    summary.n_value = (size_t)scalars->count;
    summary.value = list;
    event.step = scalars->step;
    event.summary = &summary;
    put_event(file, &event);
}
