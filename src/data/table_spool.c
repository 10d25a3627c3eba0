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
    GAIN_OF_A_FIND = 8 /* in failures to find */,
    TOGETHER = 32, /* cells that are looked up */
    BLOCK_CELLS = 1 << 16,
    BLOCK_TEXT = 1 << 19 /* bytes */
};

scull_status sc_spool_open(sc_spool *spool, const scull_host *host, int64_t columns,
                           int64_t in_memory, int64_t threads) {
    spool->host = host;
    spool->threads = threads;
    spool->block_rows = BLOCK_CELLS / (columns + SC_HEAD_STRIPS) | 1; /* odd, for the caches */
    sc_crew_open(&spool->crew, host);
    for (int i = 0; i < SC_LARGEST_CREW; i++) spool->regions[i].host = &spool->crew.workers[i].host;
    spool->columns = sc_alloc(host, (size_t)columns + 1, sizeof *spool->columns);
    spool->places = sc_alloc(host, (size_t)columns + 1, sizeof *spool->places);
    if (!spool->columns || !spool->places) return SCULL_ERR_MEMORY;
    spool->count = columns;
    sc_writer_spool(&spool->writer, host, in_memory);
    return spool->writer.status;
}

/* ---- Plain numbers ---- */

/* Of 1 to 8 digits, in the bytes of one word; or UINT64_MAX if there is anything else. */
static uint64_t value_of_digits(const char *text, int count) {
    const uint64_t each = UINT64_MAX / 255;
    uint64_t x;
    memcpy(&x, text, sizeof x);
    x = (x ^ '0' * each) << (64 - 8 * count);
    if ((x | (x + (0x80 - 10) * each)) & 0x80 * each) return UINT64_MAX;
    x = (10 * x + (x >> 8)) & UINT64_C(0x00ff00ff00ff00ff);
    x = (100 * x + (x >> 16)) & UINT64_C(0x0000ffff0000ffff);
    return (10000 * x + (x >> 32)) & UINT32_MAX;
}

/* 0 unless the text can be made again from the cell, which holds 17 digits. */
static sc_cell plain_cell(const char *text, int64_t length) {
    static const uint64_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    const uint64_t billion = 1000000000;
    bool is_negative = *text == '-';
    const char *end = text + length, *at = text += is_negative;
    uint64_t digits = 0;
    for (unsigned digit; (digit = (unsigned char)*at - (unsigned)'0') < 10; at++)
        digits = 10 * digits + digit;
    int64_t whole = at - text, decimals = at < end ? end - at - 1 : 0;
    if (!whole || whole > 17 || (whole > 1 && *text == '0') || decimals > SC_MOST_DECIMALS ||
        (at < end && (*at++ != '.' || !decimals)))
        return 0;
    for (int count; at < end; at += count) {
        uint64_t more = value_of_digits(at, count = (int)sc_min(end - at, 8));
        if (more == UINT64_MAX || digits >= billion * tens[8 - count]) return 0;
        digits = digits * tens[count] + more;
    }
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

static bool add_distinct(sc_region *region, sc_spooled_column *c, sc_slot slot, const char *text) {
    const scull_host *host = region->host;
    char flagged[LONGEST_DISTINCT + 2] = {(char)(slot.form % 2)};
    memcpy(flagged + 1, text, slot.form / 2);
    const char *kept = sc_region_copy(region, flagged, slot.form / 2 + 2, 1);
    if (!kept || (2 * c->count >= c->slot_count && !grow(host, c)) ||
        !sc_reserve(host, &c->distinct, &c->capacity, c->count + 1, sizeof *c->distinct))
        return false;
    c->distinct[c->count] = (sc_distinct){.text = kept + 1};
    slot.place = (uint32_t)++c->count;
    *find(c, slot, NULL) = slot;
    c->has_fractions |= sc_plain_of(plain_cell(text, slot.form / 2)).decimals > 0;
    return true;
}

/* ---- Staged blocks ---- */

/* Until it is found to be plain or distinct, a cell says where in the staged text it lies. */
typedef struct staged_cell {
    const char *text;
    int64_t length;
    bool is_quoted;
} staged_cell;

static sc_cell stage(int64_t offset, int64_t length, bool is_quoted) {
    return (sc_cell)offset << 32 | (sc_cell)length << 3 | (sc_cell)is_quoted << 2;
}

static staged_cell staged(const sc_staged_block *b, sc_cell cell) {
    return (staged_cell){b->text + (cell >> 32), (uint32_t)cell >> 3, cell >> 2 & 1};
}

static bool is_staged(sc_cell cell) { return !(cell & 3); }

static sc_cell *cells_of(const sc_spool *spool, const sc_staged_block *b, int64_t column) {
    return b->cells + (SC_HEAD_STRIPS + column) * spool->block_rows;
}

static void try_as_plain(sc_cell *cell, staged_cell given) {
    sc_cell plain = given.is_quoted ? 0 : plain_cell(given.text, given.length);
    if (plain) *cell = plain;
}

/* Takes the first few of the cells that are left. Most slots are out of the cache, so those of
 * several cells are fetched together. A column of whole numbers looks them up, since they recur,
 * and may be categories. */
static bool look_up(const sc_spool *spool, sc_region *region, sc_spooled_column *c, sc_cell *cells,
                    int64_t left) {
    sc_slot sought[TOGETHER];
    int waiting[TOGETHER], waiting_count = 0;
    for (int i = 0; i < sc_min(left, TOGETHER); i++) {
        staged_cell given = staged(&spool->looked_up, cells[i]);
        staged_cell later = staged(&spool->looked_up, cells[sc_min(i + TOGETHER, left - 1)]);
        __builtin_prefetch(later.text);
        __builtin_prefetch(later.text + later.length + SC_CSV_SLACK - 1);
        bool may_be_distinct = given.length <= LONGEST_DISTINCT && c->debt <= MOST_DEBT;
        if (c->has_fractions || !may_be_distinct) try_as_plain(&cells[i], given);
        if (!is_staged(cells[i]) || !may_be_distinct) continue;
        sought[waiting[waiting_count++] = i] = slot_for(given.text, given.length, given.is_quoted);
        if (c->count) __builtin_prefetch(first_slot(c, sought[i].key));
    }
    for (const int *i = waiting; i < waiting + waiting_count; i++) {
        staged_cell given = staged(&spool->looked_up, cells[*i]);
        int64_t place = c->count ? find(c, sought[*i], given.text)->place : 0;
        if (c->count == MOST_IN_A_COLUMN || spool->is_full) {
            c->debt = sc_max(c->debt + (place ? -GAIN_OF_A_FIND : 1), 0);
        } else if (!place) {
            if (!add_distinct(region, c, sought[*i], given.text)) return false;
            place = c->count;
        }
        if (place)
            cells[*i] = (sc_cell)(place - 1) << 2 | 2;
        else
            try_as_plain(&cells[*i], given);
    }
    return true;
}

static scull_status look_up_column(sc_spool *spool, int64_t column, sc_region *region) {
    sc_cell *cells = cells_of(spool, &spool->looked_up, column);
    sc_spooled_column c = spool->columns[column]; /* its neighbours are other threads' */
    bool is_done = true;
    for (int64_t row = 0, rows = spool->looked_up.rows; row < rows && is_done; row += TOGETHER)
        is_done = look_up(spool, region, &c, cells + row, rows - row);
    spool->columns[column] = c;
    return is_done ? SCULL_OK : SCULL_ERR_MEMORY;
}

/* Copies the texts that a column still has staged, and gives their end. */
static char *put_texts(const sc_staged_block *b, sc_cell *cells, const char *start, char *to) {
    for (sc_cell *cell = cells; cell < cells + b->rows; cell++) {
        if (!is_staged(*cell)) continue;
        staged_cell given = staged(b, *cell);
        *to++ = (char)given.is_quoted;
        *cell = (sc_cell)(to - start) << 2;
        to = (char *)memcpy(to, given.text, (size_t)given.length + 1) + given.length + 1;
    }
    return to;
}

/* It writes up to 7 bytes past the strip's end. */
static sc_strip put_strip(const sc_cell *cells, int64_t rows, const char *start, char *to) {
    sc_cell all = 1;
    for (int64_t row = 0; row < rows; row++) all |= cells[row];
    sc_strip strip = {(uint32_t)(to - start), 8 - (uint32_t)__builtin_clzll(all) / 8};
    for (int64_t row = 0; row < rows; row++)
        memcpy(to + row * strip.bytes, &cells[row], sizeof all);
    return strip;
}

static scull_status write_block(sc_spool *spool, const scull_host *host) {
    const sc_staged_block *b = &spool->written;
    int64_t strips = SC_HEAD_STRIPS + spool->count;
    int64_t head = (int64_t)sizeof(sc_block) + strips * (int64_t)sizeof(sc_strip);
    /* Two columns may be one of the file's. */
    int64_t most =
        head + (strips * b->rows + 2) * (2 + (int64_t)sizeof(sc_cell)) + 2 * b->text_size;
    if (!sc_reserve(host, &spool->packed, &spool->packed_capacity, most, 1))
        return SCULL_ERR_MEMORY;
    sc_block *block = (sc_block *)spool->packed;
    char *to = spool->packed + head;
    for (int64_t column = SC_LINES; column < spool->count; column++) {
        sc_cell *cells = cells_of(spool, b, column);
        if (column >= 0) to = put_texts(b, cells, spool->packed, to);
        sc_strip strip = put_strip(cells, b->rows, spool->packed, to);
        block->strips[SC_HEAD_STRIPS + column] = strip;
        to += b->rows * strip.bytes;
    }
    block->size = sc_round_up(to - spool->packed + (int64_t)sizeof(sc_cell) - 1, sizeof(sc_cell));
    block->rows = b->rows, block->first_line = b->first_line;
    spool->writer.host = host;
    sc_writer_put(&spool->writer, block, block->size);
    spool->writer.host = spool->host;
    return spool->writer.status;
}

static scull_status spool_task(void *job, int64_t task, sc_worker *worker) {
    sc_spool *spool = job;
    if (task) return look_up_column(spool, task - 1, &spool->regions[worker->index]);
    return spool->written.rows ? write_block(spool, &worker->host) : SCULL_OK;
}

/* Moves each of the three blocks on by one stage. */
static scull_status advance(sc_spool *spool) {
    SC_TRY(sc_crew_finish(&spool->crew));
    sc_staged_block spent = spool->written;
    spool->written = spool->looked_up, spool->looked_up = spool->filled, spool->filled = spent;
    spool->filled.rows = spool->filled.text_size = 0;
    int64_t distinct = 0;
    for (int64_t i = 0; i < spool->count; i++) distinct += spool->columns[i].count;
    spool->is_full = distinct >= MOST_IN_ALL;
    sc_crew_start(&spool->crew, spool_task, spool, 1 + (spool->looked_up.rows ? spool->count : 0));
    return SCULL_OK;
}

scull_status sc_spool_add(sc_spool *spool, const sc_csv_row *row, sc_row_head head) {
    sc_staged_block *b = &spool->filled;
    if (b->rows == spool->block_rows || b->text_size >= BLOCK_TEXT) {
        sc_crew_hire(&spool->crew, spool->threads);
        SC_TRY(advance(spool));
    }
    int64_t last = row->count - 1, rows = spool->block_rows;
    int64_t size = row->count ? row->cells[last] + row->lengths[last] - row->cells[0] : 0;
    if (!b->cells)
        b->cells = sc_alloc_raw(spool->host, (size_t)(rows * (SC_HEAD_STRIPS + spool->count)),
                                sizeof *b->cells);
    if (!b->cells || !sc_reserve(spool->host, &b->text, &b->text_capacity,
                                 b->text_size + size + SC_CSV_SLACK, 1))
        return SCULL_ERR_MEMORY;
    if (size) memcpy(b->text + b->text_size, row->cells[0], (size_t)size);
    b->text[b->text_size + size] = 0;
    if (!b->rows) b->first_line = head.line;
    sc_cell *cell = b->cells + b->rows++;
    cell[0] = (sc_cell)(head.line - b->first_line), cell[rows] = (sc_cell)head.width;
    cell += SC_HEAD_STRIPS * rows;
    for (int64_t i = 0, start = b->text_size, count = spool->count; i < count; i++, cell += rows) {
        int64_t place = spool->places[i];
        *cell = place > last
                    ? stage(start + size, 0, false)
                    : stage(start + (row->cells[place] - row->cells[0]), row->lengths[place],
                            row->is_quoted[place] & (row->lengths[place] > 0));
    }
    b->text_size += size + 1;
    return SCULL_OK;
}

/* What only the adding of rows needs. */
static void drop_staging(sc_spool *spool) {
    sc_staged_block *blocks[] = {&spool->filled, &spool->looked_up, &spool->written};
    for (int i = 0; i < SC_COUNT(blocks); i++) {
        sc_free(spool->host, blocks[i]->cells);
        sc_free(spool->host, blocks[i]->text);
        *blocks[i] = (sc_staged_block){0};
    }
    for (int64_t i = 0; i < spool->count; i++) {
        sc_free(spool->host, spool->columns[i].slots);
        spool->columns[i].slots = NULL;
    }
    sc_free(spool->host, spool->packed);
    spool->packed = NULL;
}

scull_status sc_spool_finish(sc_spool *spool) {
    SC_TRY(advance(spool));
    SC_TRY(advance(spool));
    SC_TRY(sc_crew_finish(&spool->crew));
    drop_staging(spool);
    return sc_writer_finish_spool(&spool->writer, &spool->bytes);
}

void sc_spool_free(sc_spool *spool) {
    const scull_host *host = spool->host;
    if (!host) return;
    sc_crew_close(&spool->crew);
    drop_staging(spool);
    for (int64_t i = 0; i < spool->count; i++) sc_free(host, spool->columns[i].distinct);
    for (int i = 0; i < SC_LARGEST_CREW; i++) sc_region_free(&spool->regions[i]);
    sc_writer_close(&spool->writer);
    sc_blob_free(host, &spool->bytes);
    sc_free(host, spool->columns);
    sc_free(host, spool->places);
}

const char *sc_spool_text(const sc_spool *spool, const sc_block *block, int64_t column,
                          sc_cell cell) {
    sc_spooled_column *c = &spool->columns[column];
    if (sc_is_plain(cell)) return plain_text(sc_plain_of(cell), c->text + sizeof c->text);
    const sc_distinct *distinct = sc_distinct_of(c, cell);
    return distinct ? distinct->text : (const char *)block + (cell >> 2);
}
