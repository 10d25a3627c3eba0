/* A row is its size, its head, and for each cell from the last to the first the low half of its
 * sc_cell. A plain number's high half follows that. A text that lies here follows it too, after its
 * byte for the quotes. Most distinct texts are out of the cache, so a row's are fetched together.
 */
#include "data/table_spool.h"

#include "base/number.h"
#include "base/shape.h"

#include <string.h>
#include <xxhash.h>

enum {
    LONGEST_DISTINCT = 64, /* bytes */
    /* Of distinct texts. Each takes about 80 bytes. */
    MOST_IN_A_COLUMN = 1 << 17,
    MOST_IN_ALL = 1 << 20,
    MOST_DEBT = 1 << 12,
    GAIN_OF_A_FIND = 8 /* in failures to find */
};
#define MOST_DIGITS UINT64_C(99999999999999999)

scull_status sc_spool_open(sc_spool *spool, const scull_host *host, int64_t columns,
                           int64_t in_memory) {
    spool->region.host = host;
    spool->columns = sc_region_alloc(&spool->region, (size_t)columns, sizeof *spool->columns);
    if (!spool->columns) return SCULL_ERR_MEMORY;
    spool->count = columns;
    sc_writer_spool(&spool->writer, host, in_memory);
    return spool->writer.status;
}

/* ---- Plain numbers ---- */

/* 0 unless the text can be made again from the cell. */
static sc_cell plain_cell(const char *text) {
    bool is_negative = *text == '-';
    const char *at = text += is_negative, *point = NULL;
    uint64_t digits = 0;
    for (;; at++) {
        unsigned digit = (unsigned char)*at - (unsigned)'0';
        if (digit < 10 && digits <= MOST_DIGITS / 10)
            digits = 10 * digits + digit;
        else if (*at == '.' && !point)
            point = at;
        else
            break;
    }
    int64_t whole = (point ? point : at) - text, decimals = point ? at - point - 1 : 0;
    if (*at || !whole || (whole > 1 && *text == '0') || (point && !decimals) ||
        decimals > SC_MOST_DECIMALS)
        return 0;
    return digits << 7 | (uint64_t)decimals << 2 | (uint64_t)is_negative << 1 | 1;
}

static const char *plain_text(sc_plain_number number, char *end) {
    *--end = 0;
    for (int place = 0; number.digits || place <= number.decimals; place++, number.digits /= 10) {
        if (place && place == number.decimals) *--end = '.';
        *--end = (char)('0' + number.digits % 10);
    }
    if (number.is_negative) *--end = '-';
    end[-1] = false;
    return end;
}

/* ---- Distinct texts ---- */

static sc_slot slot_for(const char *text, int64_t length, bool is_quoted) {
    sc_slot slot = {0, (uint32_t)(2 * length + is_quoted), 0};
    memcpy(&slot.key, text, sizeof slot.key);
    if (length > (int64_t)sizeof slot.key)
        slot.key = XXH3_64bits(text, (size_t)length);
    else
        slot.key &= length ? UINT64_MAX >> (64 - 8 * length) : 0;
    return slot;
}

static sc_slot *first_slot(const sc_spooled_column *c, uint64_t key) {
    return &c->slots[(key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 32 &
                     (uint64_t)(c->slot_count - 1)];
}

/* The slot of that text, or the empty one where it would go. With no text, always the second. */
static sc_slot *find(const sc_spooled_column *c, sc_slot sought, const char *text) {
    for (sc_slot *slot = first_slot(c, sought.key);;) {
        if (!slot->place || (text && slot->key == sought.key && slot->form == sought.form &&
                             (slot->form / 2 <= sizeof slot->key ||
                              !memcmp(c->distinct[slot->place - 1].text, text, slot->form / 2))))
            return slot;
        if (++slot == c->slots + c->slot_count) slot = c->slots;
    }
}

static bool grow(const scull_host *host, sc_spooled_column *c) {
    sc_slot *old = c->slots, *end = old ? old + c->slot_count : NULL;
    int64_t count = sc_max(2 * c->slot_count, 8);
    sc_slot *slots = sc_alloc(host, (size_t)count, sizeof *slots);
    if (!slots) return false;
    c->slots = slots, c->slot_count = count;
    for (const sc_slot *slot = old; slot != end; slot++)
        if (slot->place) *find(c, *slot, NULL) = *slot;
    sc_free(host, old);
    return true;
}

static bool add_distinct(sc_spool *spool, sc_spooled_column *c, sc_slot slot, const char *text) {
    const scull_host *host = spool->region.host;
    char flagged[LONGEST_DISTINCT + 2] = {(char)(slot.form % 2)};
    memcpy(flagged + 1, text, slot.form / 2);
    const char *kept = sc_region_copy(&spool->region, flagged, slot.form / 2 + 2, 1);
    if (!kept || (2 * c->count >= c->slot_count && !grow(host, c)) ||
        !sc_reserve(host, &c->distinct, &c->capacity, c->count + 1, sizeof *c->distinct))
        return false;
    c->distinct[c->count] = (sc_distinct){.text = kept + 1};
    slot.place = (uint32_t)++c->count;
    *find(c, slot, NULL) = slot;
    spool->distinct_count++;
    c->has_fractions |= sc_plain_of(plain_cell(text)).decimals > 0;
    return true;
}

/* Sets the column's cell, unless its text is not among the distinct ones and finds no room. */
static bool look_up(sc_spool *spool, sc_spooled_column *c, const char *text) {
    int64_t place = c->count ? find(c, c->sought, text)->place : 0;
    if (c->count == MOST_IN_A_COLUMN || spool->distinct_count == MOST_IN_ALL) {
        c->debt = sc_max(c->debt + (place ? -GAIN_OF_A_FIND : 1), 0);
    } else if (!place) {
        if (!add_distinct(spool, c, c->sought, text)) return false;
        place = c->count;
    }
    if (place) c->cell = (sc_cell)(place - 1) << 2 | 2;
    return true;
}

/* ---- Rows ---- */

static char *put_half(char *to, uint64_t half) {
    memcpy(to, &(uint32_t){(uint32_t)half}, sizeof(uint32_t));
    return to + sizeof(uint32_t);
}

static uint64_t take_half(const char **from) {
    uint32_t half;
    memcpy(&half, *from, sizeof half);
    *from += sizeof half;
    return half;
}

typedef struct given_cell {
    const char *text;
    int64_t length;
    bool is_quoted, may_be_distinct;
} given_cell;

static given_cell cell_in(const sc_csv_row *row, const sc_spooled_column *c) {
    static const char empty[SC_CSV_SLACK] = "";
    if (c->place >= row->count) return (given_cell){empty, .may_be_distinct = true};
    int64_t length = row->lengths[c->place];
    return (given_cell){row->cells[c->place], length, row->is_quoted[c->place] & (length > 0),
                        length <= LONGEST_DISTINCT && c->debt <= MOST_DEBT};
}

/* A column of whole numbers looks them up, since they recur, and may be categories. */
static void begin_cell(sc_spooled_column *c, given_cell given) {
    c->cell = c->has_fractions && !given.is_quoted ? plain_cell(given.text) : 0;
    if (c->cell || !given.may_be_distinct) return;
    c->sought = slot_for(given.text, given.length, given.is_quoted);
    if (c->count) __builtin_prefetch(first_slot(c, c->sought.key));
}

scull_status sc_spool_add(sc_spool *spool, const sc_csv_row *row, sc_row_head head) {
    int64_t most = (int64_t)(sizeof(uint32_t) + sizeof head);
    for (sc_spooled_column *c = spool->columns; c < spool->columns + spool->count; c++) {
        given_cell given = cell_in(row, c);
        begin_cell(c, given);
        most += (int64_t)sizeof(sc_cell) + given.length;
    }
    if (!sc_reserve(spool->region.host, &spool->row, &spool->row_capacity, most, 1))
        return SCULL_ERR_MEMORY;
    char *to = (char *)memcpy(spool->row + sizeof(uint32_t), &head, sizeof head) + sizeof head;
    for (sc_spooled_column *c = spool->columns + spool->count; c-- > spool->columns;) {
        given_cell given = cell_in(row, c);
        if (!c->cell && given.may_be_distinct && !look_up(spool, c, given.text))
            return SCULL_ERR_MEMORY;
        if (!c->cell && !given.is_quoted) c->cell = plain_cell(given.text);
        to = put_half(to, c->cell);
        if (sc_is_plain(c->cell)) to = put_half(to, c->cell >> 32);
        if (c->cell) continue;
        *to++ = (char)given.is_quoted;
        memcpy(to, given.text, (size_t)given.length + 1);
        to += given.length + 1;
    }
    put_half(spool->row, (uint64_t)(to - spool->row));
    sc_writer_put(&spool->writer, spool->row, to - spool->row);
    return spool->writer.status;
}

static void drop_slots(sc_spool *spool) {
    for (int64_t i = 0; i < spool->count; i++) {
        sc_free(spool->region.host, spool->columns[i].slots);
        spool->columns[i].slots = NULL;
    }
}

scull_status sc_spool_finish(sc_spool *spool) {
    drop_slots(spool);
    return sc_writer_finish_spool(&spool->writer, &spool->bytes);
}

void sc_spool_free(sc_spool *spool) {
    const scull_host *host = spool->region.host;
    if (!host) return;
    drop_slots(spool);
    for (int64_t i = 0; i < spool->count; i++) sc_free(host, spool->columns[i].distinct);
    sc_writer_close(&spool->writer);
    sc_blob_free(host, &spool->bytes);
    sc_free(host, spool->row);
    sc_region_free(&spool->region);
}

bool sc_spool_next(const sc_spool *spool, int64_t *offset, sc_row_head *head, sc_cell *cells,
                   int64_t first) {
    if (*offset == spool->bytes.size) return false;
    const char *start = spool->bytes.data, *at = start + *offset;
    *offset += (int64_t)take_half(&at);
    memcpy(head, at, sizeof *head);
    at += sizeof *head;
    for (int64_t i = spool->count - 1; i >= first; i--) {
        sc_cell cell = take_half(&at);
        if (sc_is_plain(cell)) {
            cell |= take_half(&at) << 32;
        } else if (cell) {
            __builtin_prefetch(sc_distinct_of(&spool->columns[i], cell));
        } else {
            cell = (sc_cell)(++at - start) << 2;
            at += strlen(at) + 1;
        }
        cells[i] = cell;
    }
    return true;
}

const char *sc_spool_text(const sc_spool *spool, int64_t column, sc_cell cell) {
    sc_spooled_column *c = &spool->columns[column];
    if (sc_is_plain(cell)) return plain_text(sc_plain_of(cell), c->text + sizeof c->text);
    const sc_distinct *distinct = sc_distinct_of(c, cell);
    return distinct ? distinct->text : spool->bytes.data + (cell >> 2);
}
