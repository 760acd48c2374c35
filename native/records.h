/* Reads records, the format of delegate/records.py, and hashes bytes. Every read is checked against its span. */

#ifndef RECORDS_H
#define RECORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

/* Some bytes of a file, aligned to 8. A field that is missing, or runs past its record, is empty. */
typedef struct {
    const uint8_t *start;
    size_t size;
} span;

typedef struct {
    char text[800]; /* TFLite truncates messages at 1024 bytes */
} problem;

/* Formats an error message into `why`, and evaluates to false. */
#define FAIL(why, ...) (snprintf((why)->text, sizeof(why)->text, __VA_ARGS__), false)
#define DAMAGED(why) FAIL(why, "it is damaged")
/* The arguments for "%.*s". */
#define TEXT(field) (int)((field).size < 500 ? (field).size : 500), (const char *)(field).start

/* Removes the first field from a record, and returns it. */
static inline span take(span *record) {
    span field = {record->start, 0};
    uint64_t size = record->size < 8 ? 0 : *(const uint64_t *)record->start;
    size_t whole = 8 + size + -size % 8;
    if (size > record->size || whole > record->size) {
        record->size = 0;
        return field;
    }
    field = (span){record->start + 8, size};
    *record = (span){record->start + whole, record->size - whole};
    return field;
}

static inline size_t field_count(span record) {
    size_t count = 0;
    for (; record.size; count++) take(&record);
    return count;
}

static inline size_t integer_count(span field) { return field.size / 8; }

/* The integer at `index`, or -1 past the end. -1 is never a valid size, offset or index. */
static inline int64_t integer(span field, size_t index) {
    return index < integer_count(field) ? ((const int64_t *)field.start)[index] : -1;
}

/* The field as a C string, or "" if it does not end in a zero byte. */
static inline const char *string(span field) {
    return field.size && !field.start[field.size - 1] ? (const char *)field.start : "";
}

static inline bool is_text(span field, const char *text) {
    return field.size == strlen(text) && !memcmp(field.start, text, field.size);
}

uint64_t xxh64(const void *bytes, size_t size, uint64_t seed);

#endif
