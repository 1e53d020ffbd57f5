/* Sorts pairs of a key and a position by the key. Equal keys keep their order. */
static inline void tk_sort(int64_t *items, int64_t *spare, int64_t count) {
    int64_t *from = items, *to = spare, least = INT64_MAX, most = INT64_MIN;
    if (count <= 16) { /* Counting what goes before each leaves the CPU no branch to guess. */
        for (int64_t i = 0; i < count; i++) {
            int64_t place = 0;
            for (int64_t j = 0; j < i; j++) place += items[2 * j] <= items[2 * i];
            for (int64_t j = i + 1; j < count; j++) place += items[2 * j] < items[2 * i];
            memcpy(spare + 2 * place, items + 2 * i, 16);
        }
        memcpy(items, spare, 16 * (size_t)count);
        return;
    }
    if (count <= 64) {
        for (int64_t i = 1; i < count; i++) {
            const int64_t key = items[2 * i], position = items[2 * i + 1];
            int64_t *slot = items + 2 * i;
            for (; slot > items && slot[-2] > key; slot -= 2) slot[0] = slot[-2], slot[1] = slot[-1];
            slot[0] = key, slot[1] = position;
        }
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        least = items[2 * i] < least ? items[2 * i] : least;
        most = items[2 * i] > most ? items[2 * i] : most;
    }
    /* By one byte after the other, for as many as the keys' range has. */
    for (int shift = 0; shift < 64 && ((uint64_t)most - (uint64_t)least) >> shift; shift += 8) {
        int64_t *const sorted = to;
        size_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[(((uint64_t)from[2 * i] - (uint64_t)least) >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < count; i++)
            memcpy(to + 2 * starts[((uint64_t)from[2 * i] - (uint64_t)least) >> shift & 255]++, from + 2 * i, 16);
        to = from, from = sorted;
    }
    if (from != items) memcpy(items, from, 16 * (size_t)count);
}
