/* The hash XXH64, for little-endian machines. */

#include "records.h"

#define PRIME_1 0x9E3779B185EBCA87u
#define PRIME_2 0xC2B2AE3D27D4EB4Fu
#define PRIME_3 0x165667B19E3779F9u
#define PRIME_4 0x85EBCA77C2B2AE63u
#define PRIME_5 0x27D4EB2F165667C5u

static inline uint64_t rotated(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static inline uint64_t mixed(uint64_t sum, uint64_t word) { return rotated(sum + word * PRIME_2, 31) * PRIME_1; }

static inline uint64_t word_at(const uint8_t *place, size_t size) {
    uint64_t word = 0;
    memcpy(&word, place, size);
    return word;
}

uint64_t xxh64(const void *bytes, size_t size, uint64_t seed) {
    const uint8_t *next = bytes;
    size_t left = size;
    uint64_t hash = seed + PRIME_5;
    if (left >= 32) {
        uint64_t a = seed + PRIME_1 + PRIME_2, b = seed + PRIME_2, c = seed, d = seed - PRIME_1;
        for (; left >= 32; next += 32, left -= 32) {
            a = mixed(a, word_at(next, 8));
            b = mixed(b, word_at(next + 8, 8));
            c = mixed(c, word_at(next + 16, 8));
            d = mixed(d, word_at(next + 24, 8));
        }
        const uint64_t lanes[] = {a, b, c, d};
        hash = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18);
        for (int lane = 0; lane < 4; lane++) hash = (hash ^ mixed(0, lanes[lane])) * PRIME_1 + PRIME_4;
    }
    hash += size;
    for (; left >= 8; next += 8, left -= 8) hash = rotated(hash ^ mixed(0, word_at(next, 8)), 27) * PRIME_1 + PRIME_4;
    for (; left >= 4; next += 4, left -= 4) hash = rotated(hash ^ word_at(next, 4) * PRIME_1, 23) * PRIME_2 + PRIME_3;
    for (; left; next++, left--) hash = rotated(hash ^ *next * PRIME_5, 11) * PRIME_1;
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}
