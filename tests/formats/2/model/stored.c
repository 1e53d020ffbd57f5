/* The model "stored", compiled by tensorkiln for the target generic. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "stored.h"

#include <math.h>
#include <string.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "This model counts on IEEE arithmetic. Build it without -ffast-math."
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "This model's weights are little-endian."
#endif

#ifdef __GNUC__
#define TK_APART __attribute__((noinline)) /* so that no two share a stack frame */
#else
#define TK_APART
#endif

/* To build on several cores, compile this once for each TK_PART from 0 to TK_PARTS. The last part
   has everything but the kernels. */
#ifdef TK_PARTS
#define TK_HAS_KERNEL(number) ((number) % TK_PARTS == TK_PART)
#define TK_LINKAGE __attribute__((visibility("hidden")))
#else
#define TK_HAS_KERNEL(number) 1
#define TK_LINKAGE static TK_APART
#endif
#define TK_PAIR(low, high) ((int32_t)((uint16_t)(low) | (uint32_t)(high) << 16))
#define TK_KERNEL(name) \
    TK_LINKAGE int name(void *const *buffers, const int64_t *sizes, int64_t task, int64_t previous, char *scratch)

/* Results must not depend on a project's flags. GCC 12 vectorises sums of truth values wrongly. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__) && !defined(TK_HAS_FLAGS)
#define TK_SETS_FLAGS
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off", "no-strict-aliasing", "no-tree-loop-vectorize")
#endif

static inline int64_t tk_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t tk_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t tk_quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : a / b;
}

static inline uint8_t tk_cast_f32_to_bool(float a) {
    return a != 0;
}

static inline int64_t tk_cast_bool_to_i64(uint8_t a) {
    return a != 0;
}

static inline int64_t tk_add_i64(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static inline float tk_fma_f32(float a, float b, float c) {
    return a * b + c;
}

static inline float tk_neg_f32(float a) {
    return -a;
}

static inline float tk_abs_f32(float a) {
    return fabsf(a);
}

static inline uint8_t tk_less_i64(int64_t a, int64_t b) {
    return a < b;
}

static inline uint8_t tk_and_bool(uint8_t a, uint8_t b) {
    return a && b;
}

static inline int64_t tk_div_i64(int64_t a, int64_t b) {
    return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static inline uint8_t tk_equal_i64(int64_t a, int64_t b) {
    return a == b;
}

static inline int64_t tk_rem_i64(int64_t a, int64_t b) {
    return b == -1 ? 0 : a % b;
}

#if TK_HAS_KERNEL(0)
TK_KERNEL(cast_0) {
    const float *x_0 = buffers[0];
    uint8_t *y = buffers[1];
    const int64_t n_0 = sizes[0];
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)sizes, (void)n_0;
    int64_t e_1 = tk_min(4096, n_0 * 3 - task * 4096);
    int64_t length1 = e_1;
    for (int64_t j1 = 0; j1 < length1; j1++) {
        int64_t column1 = j1 + task * 4096;
        float v1 = x_0[column1];
        uint8_t v2 = tk_cast_f32_to_bool(v1);
        y[column1] = v2;
    }
    return 0;
}
#endif

#if TK_HAS_KERNEL(1)
TK_KERNEL(cast_reduce_1) {
    const uint8_t *x_0 = buffers[0];
    int64_t *y = buffers[1];
    const int64_t n_0 = sizes[0];
    int64_t *kept1 = (void *)(scratch + 0);
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)sizes, (void)n_0;
    int64_t total1 = 0;
    int64_t e_1 = ((n_0 * 3 + 4095) / 4096);
    int64_t e_2 = tk_max(e_1, 1);
    for (int64_t chunk1 = 0; chunk1 < e_2; chunk1++) {
        int64_t e_3 = tk_min(-chunk1 * 4096 + n_0 * 3, 4096);
        int64_t length1 = e_3;
        int64_t part1 = 0;
        int64_t part2 = 0;
        int64_t part3 = 0;
        int64_t part4 = 0;
        int64_t e_4 = (length1 / 4);
        for (int64_t j1 = 0; j1 < e_4; j1++) {
            int64_t column1 = chunk1 * 4096 + j1 * 4;
            uint8_t v1 = x_0[column1];
            int64_t v2 = tk_cast_bool_to_i64(v1);
            part1 = tk_add_i64(v2, part1);
            int64_t column2 = chunk1 * 4096 + j1 * 4 + 1;
            uint8_t v3 = x_0[column2];
            int64_t v4 = tk_cast_bool_to_i64(v3);
            part2 = tk_add_i64(v4, part2);
            int64_t column3 = chunk1 * 4096 + j1 * 4 + 2;
            uint8_t v5 = x_0[column3];
            int64_t v6 = tk_cast_bool_to_i64(v5);
            part3 = tk_add_i64(v6, part3);
            int64_t column4 = chunk1 * 4096 + j1 * 4 + 3;
            uint8_t v7 = x_0[column4];
            int64_t v8 = tk_cast_bool_to_i64(v7);
            part4 = tk_add_i64(v8, part4);
        }
        for (int64_t j2 = 0; j2 < -e_4 * 4 + length1; j2++) {
            int64_t column5 = chunk1 * 4096 + e_4 * 4 + j2;
            uint8_t v9 = x_0[column5];
            int64_t v10 = tk_cast_bool_to_i64(v9);
            part1 = tk_add_i64(v10, part1);
        }
        total1 = tk_add_i64(tk_add_i64(tk_add_i64(part1, part2), tk_add_i64(part3, part4)), total1);
    }
    kept1[0] = total1;
    int64_t v11 = kept1[0];
    y[0] = v11;
    return 0;
}
#endif

#if TK_HAS_KERNEL(2)
TK_KERNEL(dense_2) {
    const float *x_0 = buffers[0];
    const float *x_1 = buffers[1];
    float *y = buffers[2];
    const int64_t n_0 = sizes[0];
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)x_1, (void)sizes, (void)n_0;
    if (n_0 == 1) {
        int64_t strip1 = task;
        int64_t panel1 = strip1;
        float tile1[2];
        float sum1 = 0.0f;
        float sum2 = 0.0f;
        for (int64_t k3 = 0; k3 < 3; k3++) {
            float v4 = x_0[k3];
            float v5 = x_1[k3 * 2 + panel1 * 6];
            sum1 = tk_fma_f32(v4, v5, sum1);
            float v6 = x_1[k3 * 2 + panel1 * 6 + 1];
            sum2 = tk_fma_f32(v4, v6, sum2);
        }
        tile1[0] = sum1;
        tile1[1] = sum2;
        int64_t column1 = strip1 * 2;
        float v7 = tile1[column1 - strip1 * 2];
        y[column1] = v7;
        int64_t column2 = strip1 * 2 + 1;
        float v8 = tile1[column2 - strip1 * 2];
        y[column2] = v8;
    }
    if (n_0 == 2) {
        int64_t strip2 = task;
        int64_t panel2 = strip2;
        float tile2[4];
        float sum3 = 0.0f;
        float sum4 = 0.0f;
        float sum5 = 0.0f;
        float sum6 = 0.0f;
        for (int64_t k6 = 0; k6 < 3; k6++) {
            float v13 = x_0[k6];
            float v14 = x_1[k6 * 2 + panel2 * 6];
            sum3 = tk_fma_f32(v13, v14, sum3);
            float v15 = x_1[k6 * 2 + panel2 * 6 + 1];
            sum4 = tk_fma_f32(v13, v15, sum4);
            float v16 = x_0[k6 + 3];
            sum5 = tk_fma_f32(v16, v14, sum5);
            sum6 = tk_fma_f32(v16, v15, sum6);
        }
        tile2[0] = sum3;
        tile2[1] = sum4;
        tile2[2] = sum5;
        tile2[3] = sum6;
        int64_t column3 = strip2 * 2;
        for (int64_t r1 = 0; r1 < 2; r1++) {
            int64_t row1 = r1;
            float v17 = tile2[column3 + r1 * 2 - strip2 * 2];
            y[column3 + row1 * 2] = v17;
        }
        int64_t column4 = strip2 * 2 + 1;
        for (int64_t r2 = 0; r2 < 2; r2++) {
            int64_t row2 = r2;
            float v18 = tile2[column4 + r2 * 2 - strip2 * 2];
            y[column4 + row2 * 2] = v18;
        }
    }
    int64_t e_1 = tk_min(3, n_0);
    int64_t e_2 = ((n_0 + 5) / 6);
    int64_t e_3 = ((e_2 + 42) / 43);
    int64_t e_4 = tk_quotient(e_2 * task, e_3);
    int64_t e_5 = tk_quotient(e_2 * task + e_2, e_3);
    int64_t e_6 = tk_max(e_2, 1);
    int64_t e_7 = (n_0 / e_6);
    int64_t e_8 = (n_0 % e_6);
    if (e_1 == 3) {
        int64_t first1 = e_4;
        int64_t count1 = e_5 - first1;
        float tile3[12];
        for (int64_t t1 = 0; t1 < count1; t1++) {
            int64_t tile4 = first1 + t1;
            int64_t e_9 = tk_max(e_8 - tile4, 0);
            int64_t e_10 = tk_min(1, e_9);
            int64_t height1 = e_10 + e_7;
            int64_t e_11 = tk_min(e_8, tile4);
            int64_t top1 = e_7 * tile4 + e_11;
            if (height1 == 6) {
                float sum7 = 0.0f;
                float sum8 = 0.0f;
                float sum9 = 0.0f;
                float sum10 = 0.0f;
                float sum11 = 0.0f;
                float sum12 = 0.0f;
                float sum13 = 0.0f;
                float sum14 = 0.0f;
                float sum15 = 0.0f;
                float sum16 = 0.0f;
                float sum17 = 0.0f;
                float sum18 = 0.0f;
                for (int64_t k9 = 0; k9 < 3; k9++) {
                    float v27 = x_0[k9 + top1 * 3];
                    float v28 = x_1[k9 * 2];
                    sum7 = tk_fma_f32(v27, v28, sum7);
                    float v29 = x_1[k9 * 2 + 1];
                    sum8 = tk_fma_f32(v27, v29, sum8);
                    float v30 = x_0[k9 + top1 * 3 + 3];
                    sum9 = tk_fma_f32(v30, v28, sum9);
                    sum10 = tk_fma_f32(v30, v29, sum10);
                    float v31 = x_0[k9 + top1 * 3 + 6];
                    sum11 = tk_fma_f32(v31, v28, sum11);
                    sum12 = tk_fma_f32(v31, v29, sum12);
                    float v32 = x_0[k9 + top1 * 3 + 9];
                    sum13 = tk_fma_f32(v32, v28, sum13);
                    sum14 = tk_fma_f32(v32, v29, sum14);
                    float v33 = x_0[k9 + top1 * 3 + 12];
                    sum15 = tk_fma_f32(v33, v28, sum15);
                    sum16 = tk_fma_f32(v33, v29, sum16);
                    float v34 = x_0[k9 + top1 * 3 + 15];
                    sum17 = tk_fma_f32(v34, v28, sum17);
                    sum18 = tk_fma_f32(v34, v29, sum18);
                }
                tile3[0] = sum7;
                tile3[1] = sum8;
                tile3[2] = sum9;
                tile3[3] = sum10;
                tile3[4] = sum11;
                tile3[5] = sum12;
                tile3[6] = sum13;
                tile3[7] = sum14;
                tile3[8] = sum15;
                tile3[9] = sum16;
                tile3[10] = sum17;
                tile3[11] = sum18;
            }
            if (height1 == 5) {
                float sum19 = 0.0f;
                float sum20 = 0.0f;
                float sum21 = 0.0f;
                float sum22 = 0.0f;
                float sum23 = 0.0f;
                float sum24 = 0.0f;
                float sum25 = 0.0f;
                float sum26 = 0.0f;
                float sum27 = 0.0f;
                float sum28 = 0.0f;
                for (int64_t k12 = 0; k12 < 3; k12++) {
                    float v42 = x_0[k12 + top1 * 3];
                    float v43 = x_1[k12 * 2];
                    sum19 = tk_fma_f32(v42, v43, sum19);
                    float v44 = x_1[k12 * 2 + 1];
                    sum20 = tk_fma_f32(v42, v44, sum20);
                    float v45 = x_0[k12 + top1 * 3 + 3];
                    sum21 = tk_fma_f32(v45, v43, sum21);
                    sum22 = tk_fma_f32(v45, v44, sum22);
                    float v46 = x_0[k12 + top1 * 3 + 6];
                    sum23 = tk_fma_f32(v46, v43, sum23);
                    sum24 = tk_fma_f32(v46, v44, sum24);
                    float v47 = x_0[k12 + top1 * 3 + 9];
                    sum25 = tk_fma_f32(v47, v43, sum25);
                    sum26 = tk_fma_f32(v47, v44, sum26);
                    float v48 = x_0[k12 + top1 * 3 + 12];
                    sum27 = tk_fma_f32(v48, v43, sum27);
                    sum28 = tk_fma_f32(v48, v44, sum28);
                }
                tile3[0] = sum19;
                tile3[1] = sum20;
                tile3[2] = sum21;
                tile3[3] = sum22;
                tile3[4] = sum23;
                tile3[5] = sum24;
                tile3[6] = sum25;
                tile3[7] = sum26;
                tile3[8] = sum27;
                tile3[9] = sum28;
            }
            if (height1 == 4) {
                float sum29 = 0.0f;
                float sum30 = 0.0f;
                float sum31 = 0.0f;
                float sum32 = 0.0f;
                float sum33 = 0.0f;
                float sum34 = 0.0f;
                float sum35 = 0.0f;
                float sum36 = 0.0f;
                for (int64_t k15 = 0; k15 < 3; k15++) {
                    float v55 = x_0[k15 + top1 * 3];
                    float v56 = x_1[k15 * 2];
                    sum29 = tk_fma_f32(v55, v56, sum29);
                    float v57 = x_1[k15 * 2 + 1];
                    sum30 = tk_fma_f32(v55, v57, sum30);
                    float v58 = x_0[k15 + top1 * 3 + 3];
                    sum31 = tk_fma_f32(v58, v56, sum31);
                    sum32 = tk_fma_f32(v58, v57, sum32);
                    float v59 = x_0[k15 + top1 * 3 + 6];
                    sum33 = tk_fma_f32(v59, v56, sum33);
                    sum34 = tk_fma_f32(v59, v57, sum34);
                    float v60 = x_0[k15 + top1 * 3 + 9];
                    sum35 = tk_fma_f32(v60, v56, sum35);
                    sum36 = tk_fma_f32(v60, v57, sum36);
                }
                tile3[0] = sum29;
                tile3[1] = sum30;
                tile3[2] = sum31;
                tile3[3] = sum32;
                tile3[4] = sum33;
                tile3[5] = sum34;
                tile3[6] = sum35;
                tile3[7] = sum36;
            }
            if (height1 == 3) {
                float sum37 = 0.0f;
                float sum38 = 0.0f;
                float sum39 = 0.0f;
                float sum40 = 0.0f;
                float sum41 = 0.0f;
                float sum42 = 0.0f;
                for (int64_t k18 = 0; k18 < 3; k18++) {
                    float v66 = x_0[k18 + top1 * 3];
                    float v67 = x_1[k18 * 2];
                    sum37 = tk_fma_f32(v66, v67, sum37);
                    float v68 = x_1[k18 * 2 + 1];
                    sum38 = tk_fma_f32(v66, v68, sum38);
                    float v69 = x_0[k18 + top1 * 3 + 3];
                    sum39 = tk_fma_f32(v69, v67, sum39);
                    sum40 = tk_fma_f32(v69, v68, sum40);
                    float v70 = x_0[k18 + top1 * 3 + 6];
                    sum41 = tk_fma_f32(v70, v67, sum41);
                    sum42 = tk_fma_f32(v70, v68, sum42);
                }
                tile3[0] = sum37;
                tile3[1] = sum38;
                tile3[2] = sum39;
                tile3[3] = sum40;
                tile3[4] = sum41;
                tile3[5] = sum42;
            }
            if (height1 == 2) {
                float sum43 = 0.0f;
                float sum44 = 0.0f;
                float sum45 = 0.0f;
                float sum46 = 0.0f;
                for (int64_t k21 = 0; k21 < 3; k21++) {
                    float v75 = x_0[k21 + top1 * 3];
                    float v76 = x_1[k21 * 2];
                    sum43 = tk_fma_f32(v75, v76, sum43);
                    float v77 = x_1[k21 * 2 + 1];
                    sum44 = tk_fma_f32(v75, v77, sum44);
                    float v78 = x_0[k21 + top1 * 3 + 3];
                    sum45 = tk_fma_f32(v78, v76, sum45);
                    sum46 = tk_fma_f32(v78, v77, sum46);
                }
                tile3[0] = sum43;
                tile3[1] = sum44;
                tile3[2] = sum45;
                tile3[3] = sum46;
            }
            for (int64_t r3 = 0; r3 < height1; r3++) {
                int64_t row3 = r3 + top1;
                float v79 = tile3[r3 * 2];
                y[row3 * 2] = v79;
            }
            for (int64_t r4 = 0; r4 < height1; r4++) {
                int64_t row4 = r4 + top1;
                float v80 = tile3[r4 * 2 + 1];
                y[row4 * 2 + 1] = v80;
            }
        }
    }
    return 0;
}
#endif

#if TK_HAS_KERNEL(3)
TK_KERNEL(neg_3) {
    const float *x_0 = buffers[0];
    float *y = buffers[1];
    const int64_t n_0 = sizes[0];
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)sizes, (void)n_0;
    int64_t e_1 = tk_min(4096, n_0 * 2 - task * 4096);
    int64_t length1 = e_1;
    for (int64_t j1 = 0; j1 < length1; j1++) {
        int64_t column1 = j1 + task * 4096;
        float v1 = x_0[column1];
        float v2 = tk_neg_f32(v1);
        y[column1] = v2;
    }
    return 0;
}
#endif

#if TK_HAS_KERNEL(4)
TK_KERNEL(abs_4) {
    const float *x_0 = buffers[0];
    float *y = buffers[1];
    const int64_t n_0 = sizes[0];
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)sizes, (void)n_0;
    int64_t e_1 = tk_min(4096, n_0 * 2 - task * 4096);
    int64_t length1 = e_1;
    for (int64_t j1 = 0; j1 < length1; j1++) {
        int64_t column1 = j1 + task * 4096;
        float v1 = x_0[column1];
        float v2 = tk_abs_f32(v1);
        y[column1] = v2;
    }
    return 0;
}
#endif

#if TK_HAS_KERNEL(5)
TK_KERNEL(compact_5) {
    const uint8_t *x_0 = buffers[0];
    int64_t *y = buffers[1];
    const int64_t n_0 = sizes[0];
    const int64_t n_1 = sizes[1];
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)sizes, (void)n_0, (void)n_1;
    int64_t found1 = 0;
    for (int64_t i1 = 0; i1 < n_0 * 3; i1++) {
        uint8_t v1 = x_0[i1];
        if (tk_and_bool(v1, tk_less_i64(found1, n_1))) {
            int64_t slot1 = found1;
            y[slot1] = i1;
            found1 = tk_add_i64(found1, 1);
        }
    }
    return 0;
}
#endif

#if TK_HAS_KERNEL(6)
TK_KERNEL(div_rem_concat_6) {
    const int64_t *x_0 = buffers[0];
    int64_t *y = buffers[1];
    const int64_t n_0 = sizes[0];
    const int64_t n_1 = sizes[1];
    (void)task, (void)previous, (void)scratch, (void)x_0, (void)sizes, (void)n_0, (void)n_1;
    int64_t e_1 = tk_max(1, n_0);
    int64_t e_2 = (4096 / e_1);
    int64_t e_3 = tk_min(e_2, 2);
    int64_t e_4 = tk_max(1, e_3);
    int64_t e_5 = tk_min(-e_4 * task + 2, e_4);
    int64_t length1 = e_5;
    for (int64_t r1 = 0; r1 < length1; r1++) {
        int64_t row1 = e_4 * task + r1;
        for (int64_t j1 = 0; j1 < n_0; j1++) {
            int64_t column1 = j1;
            int64_t v1 = 0;
            if (0 == row1) {
                int64_t v2 = x_0[column1];
                int64_t v3 = tk_div_i64(v2, 3);
                int64_t v4 = n_1;
                if (tk_equal_i64(v4, 0)) {
                    return 1;
                }
                int64_t v5 = tk_rem_i64(v3, v4);
                v1 = v5;
            }
            if (row1 - 1 == 0) {
                int64_t v6 = x_0[column1];
                int64_t v7 = tk_rem_i64(v6, 3);
                v1 = v7;
            }
            y[e_4 * n_0 * task + n_0 * r1 + column1] = v1;
        }
    }
    return 0;
}
#endif

#ifdef TK_SETS_FLAGS
#pragma GCC pop_options
#endif

#if !defined(TK_PARTS) || TK_PART == TK_PARTS

typedef stored_context tk_model;
typedef struct stored_block tk_block;
typedef stored_workers tk_pool_memory;

/* All tasks of a kernel. The scratch of further threads lies `stride` apart from `spare` on, or
   right after the caller's own where that is null. */
typedef struct {
    int (*kernel)(void *const *buffers, const int64_t *sizes, int64_t task, int64_t previous, char *scratch);
    void *const *buffers;
    const int64_t *sizes;
    int64_t tasks;
    char *scratch, *spare;
    int64_t stride;
} tk_call;

#define TK_MAX_THREADS STORED_MAX_THREADS
#define TK_LAUNCHER(name) \
    static int name(tk_model *model, void *const *buffers, const int64_t *sizes, char *scratch, char *spare)
#define TK_FAIL(status, message) return context->error = message, STORED_STATUS_##status
#define TK_STOPPED (-1) /* in place of a kernel's fault */
#define TK_STOP_IF(condition) \
    do if (condition) TK_FAIL(STOPPED, "the run was told to stop"); while (0)
#define TK_CALL(launch) TK_STOP_IF((fault = (launch)) == TK_STOPPED)
#define TK_FLUSHES 0
#define TK_EVERY_PROCESS (-1)

/* Each seed starts at a place of its own in one long sequence of draws. */
#define TK_FIRST_DRAW(model) (int64_t)((model)->seed * UINT64_C(0x9e3779b97f4a7c15) >> 2)

/* Kernels round to nearest and trap nothing, whatever mode their thread was in. */
#if defined(__GNUC__) && defined(__SSE2__)
typedef uint32_t tk_mode;
#define TK_READ_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define TK_WRITE_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#define TK_OUR_MODE(mode) (((mode) & 0x3fu) | 0x1f80u | (TK_FLUSHES ? 0x8040u : 0))
#elif defined(__GNUC__) && defined(__aarch64__)
typedef uint64_t tk_mode;
#define TK_READ_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define TK_WRITE_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#define TK_OUR_MODE(mode) (TK_FLUSHES ? 0x1000000u : 0)
#elif defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
typedef uint32_t tk_mode;
#define TK_READ_MODE(mode) __asm__ volatile("vmrs %0, fpscr" : "=r"(mode))
#define TK_WRITE_MODE(mode) __asm__ volatile("vmsr fpscr, %0" : : "r"(mode) : "memory")
#define TK_OUR_MODE(mode) (((mode) & ~0x7c09f00u) | (TK_FLUSHES ? 0x1000000u : 0))
#elif TK_FLUSHES
#error "This CPU cannot be told to flush denormals. Compile the model without that option."
#elif __STDC_HOSTED__ && !defined(__arm__) && !defined(__wasm__)
#include <fenv.h>
typedef int tk_mode;
#define TK_READ_MODE(mode) (mode = fegetround())
#define TK_WRITE_MODE(mode) fesetround(mode)
#define TK_OUR_MODE(mode) FE_TONEAREST
#else /* There is only one mode. */
typedef int tk_mode;
#define TK_READ_MODE(mode) (mode = 0)
#define TK_WRITE_MODE(mode) ((void)0)
#define TK_OUR_MODE(mode) 0
#endif

static inline tk_mode tk_set_mode(void) {
    tk_mode theirs, ours;
    TK_READ_MODE(theirs);
    ours = TK_OUR_MODE(theirs);
    if (theirs != ours) TK_WRITE_MODE(ours);
    return theirs;
}

static inline void tk_restore_mode(tk_mode theirs) {
    if (theirs != TK_OUR_MODE(theirs)) TK_WRITE_MODE(theirs);
}

/* This target has no clock, so a run asks whether to stop at every so many chances. */
#define TK_BETWEEN_QUESTIONS 64
#define TK_TIME(model) ((model)->ticks++)

static inline int tk_is_told_to_stop(tk_model *model) {
    int answer;
    if (!model->should_stop || TK_TIME(model) - model->asked_at < TK_BETWEEN_QUESTIONS) return 0;
    answer = model->should_stop(model->stop_user);
    model->asked_at = TK_TIME(model);
    return answer;
}

static TK_APART int tk_serially(tk_model *model, const tk_call *call) {
    int fault = 0;
    for (int64_t task = 0; task < call->tasks && !fault; task++) {
        fault = call->kernel(call->buffers, call->sizes, task, task - 1, call->scratch);
        if (tk_is_told_to_stop(model)) fault = TK_STOPPED;
    }
    return fault;
}

typedef struct { const void *data; int64_t bytes; } tk_span;

static inline int tk_overlap(const tk_span *tensors, int first_output, int count) {
    for (const tk_span *a = tensors + first_output; a < tensors + count; a++)
        for (const tk_span *b = tensors; b < a; b++) {
            const uintptr_t x = (uintptr_t)a->data, y = (uintptr_t)b->data;
            if (a->bytes > 0 && b->bytes > 0 && (x - y < (uint64_t)b->bytes || y - x < (uint64_t)a->bytes))
                return 1;
        }
    return 0;
}

/* This target has no threads. */
#define tk_launch(model, call, is_large) tk_serially(model, call)
#define tk_forget_threads_after_fork(memory) ((void)0)
#define tk_end_threads(memory) ((void)(memory))

/* Memory for sizes that could not be planned. The allocator's own pointer lies just below each block. */
#include <stdlib.h>

static void tk_free(tk_model *model, tk_block *block) {
    if (block->data) {
        void *given = ((void **)block->data)[-1];
        if (model->config.allocate) model->config.deallocate(model->config.user, given);
        else free(given);
    }
    block->data = NULL, block->capacity = 0;
}

/* Keeps the contents. A block that has to grow doubles, so that appending to it stays linear. */
static int tk_reserve(tk_model *model, tk_block *block, int64_t bytes) {
    const size_t kept = block->capacity;
    size_t capacity = (size_t)bytes;
    char *given, *data;
    if (bytes <= 0 || (uint64_t)bytes <= kept) return 1;
    if ((uint64_t)bytes > SIZE_MAX / 4) return 0;
    if (capacity < 2 * kept) capacity = 2 * kept;
    given = model->config.allocate ? model->config.allocate(model->config.user, capacity + 72)
                                   : malloc(capacity + 72);
    if (!given) return 0;
    data = given + 72 - (uintptr_t)(given + 72) % 64;
    ((void **)(void *)data)[-1] = given;
    if (kept) memcpy(data, block->data, kept);
    tk_free(model, block);
    block->data = data, block->capacity = capacity;
    return 1;
}

/* This model needs no entropy, or has no system to ask for it. */
#define tk_gather_entropy(model) ((void)0)

TK_KERNEL(cast_0);
TK_LAUNCHER(run_cast_0) {
    const int64_t n_0 = sizes[0];
    const tk_call call = {cast_0, buffers, sizes, ((n_0 * 3 + 4095) / 4096), scratch, spare, 0};
    (void)sizes, (void)n_0;
    return tk_launch(model, &call, tk_max(1, n_0 * 3) * 2 > 50000);
}

TK_KERNEL(cast_reduce_1);
TK_LAUNCHER(run_cast_reduce_1) {
    const int64_t n_0 = sizes[0];
    const tk_call call = {cast_reduce_1, buffers, sizes, 1, scratch, spare, 64};
    (void)sizes, (void)n_0;
    return tk_launch(model, &call, 0);
}

TK_KERNEL(dense_2);
TK_LAUNCHER(run_dense_2) {
    const int64_t n_0 = sizes[0];
    const tk_call call = {dense_2, buffers, sizes, ((((n_0 + 5) / 6) + 42) / 43) * tk_min(1, tk_max(0, n_0 - 2)) + tk_min(1, tk_max(-tk_max(-n_0 + 1, n_0 - 1) + 1, 0)) + tk_min(1, tk_max(-tk_max(-n_0 + 2, n_0 - 2) + 1, 0)), scratch, spare, 0};
    (void)sizes, (void)n_0;
    return tk_launch(model, &call, ((n_0 * 3) / 2) > 50000);
}

TK_KERNEL(neg_3);
TK_LAUNCHER(run_neg_3) {
    const int64_t n_0 = sizes[0];
    const tk_call call = {neg_3, buffers, sizes, ((n_0 * 2 + 4095) / 4096), scratch, spare, 0};
    (void)sizes, (void)n_0;
    return tk_launch(model, &call, tk_max(1, n_0 * 2) * 2 > 50000);
}

TK_KERNEL(abs_4);
TK_LAUNCHER(run_abs_4) {
    const int64_t n_0 = sizes[0];
    const tk_call call = {abs_4, buffers, sizes, ((n_0 * 2 + 4095) / 4096), scratch, spare, 0};
    (void)sizes, (void)n_0;
    return tk_launch(model, &call, tk_max(1, n_0 * 2) * 2 > 50000);
}

TK_KERNEL(compact_5);
TK_LAUNCHER(run_compact_5) {
    const int64_t n_0 = sizes[0];
    const int64_t n_1 = sizes[1];
    const tk_call call = {compact_5, buffers, sizes, 1, scratch, spare, 0};
    (void)sizes, (void)n_0, (void)n_1;
    return tk_launch(model, &call, 0);
}

TK_KERNEL(div_rem_concat_6);
TK_LAUNCHER(run_div_rem_concat_6) {
    const int64_t n_0 = sizes[0];
    const int64_t n_1 = sizes[1];
    const tk_call call = {div_rem_concat_6, buffers, sizes, (1 / (tk_max(1, tk_min((4096 / (tk_max(1, n_0))), 2)))) + 1, scratch, spare, 0};
    (void)sizes, (void)n_0, (void)n_1;
    return tk_launch(model, &call, tk_max(1, n_0) * 14 > 50000);
}

#define TK_BUILT_IN NULL
/* The sizes in `s` begin with: [n] */
#define TK_SIZES 3

static int tk_measure(tk_model *context, int64_t *s) {
    (void)context, (void)s;
    if (s[0] < 0 || s[0] > 281474976710656)
        TK_FAIL(BAD_INPUT, "n must be at least 0, and not huge");
    if (fabs((double)4 * (double)s[0]) > 9007199254740992.0)
        TK_FAIL(BAD_INPUT, "the sizes are too large for any machine");
    if (fabs((double)8 * (double)s[0]) > 9007199254740992.0)
        TK_FAIL(BAD_INPUT, "the sizes are too large for any machine");
    if (fabs((double)2 * (double)s[0]) > 9007199254740992.0)
        TK_FAIL(BAD_INPUT, "the sizes are too large for any machine");
    return STORED_STATUS_OK;
}

static int tk_read_shapes(tk_model *context, const stored_inputs *inputs, int64_t *s) {
    (void)inputs;
    s[0] = inputs->x.shape[0];
    if (inputs->x.shape[1] && inputs->x.shape[1] != 3)
        TK_FAIL(BAD_INPUT, "input 'x' must have shape [n, 3]");
    return tk_measure(context, s);
}

static int64_t tk_needed_bytes(const int64_t *s, int threads) {
    (void)s;
    if (threads > TK_MAX_THREADS) threads = TK_MAX_THREADS;
    return 0 + (int64_t)(0) * (threads > 1 ? threads - 1 : 0);
}

static void tk_get_ready(tk_model *context) {
    tk_forget_threads_after_fork(context->workers);
    tk_gather_entropy(context);
    if (context->should_stop) context->asked_at = TK_TIME(context);
}

static TK_APART int tk_steps_0(tk_model *context, const stored_inputs *inputs, stored_outputs *outputs, int64_t *s,
                               char *workspace, tk_block *held) {
    char *const weights = (char *)context->config.weights;
    char *const state = (char *)context->state;
    int fault = 0;
    (void)state, (void)inputs, (void)s, (void)workspace, (void)held, (void)weights, (void)fault;
    if (!inputs->x.data && s[0] * 12 > 0)
        TK_FAIL(BAD_INPUT, "the data of input 'x' is a null pointer");
    if (!inputs->c.data)
        TK_FAIL(BAD_INPUT, "the data of input 'c' is a null pointer");
    if (!outputs->y.data && s[0] * 8 > 0)
        TK_FAIL(BAD_INPUT, "the data of output 'y' is a null pointer");
    if (tk_overlap((const tk_span[]){{inputs->x.data, s[0] * 12}, {inputs->c.data, 1}, {outputs->y.data, s[0] * 8}}, 2, 3))
        TK_FAIL(BAD_INPUT, "an output overlaps an input or another output");
    if (!tk_reserve(context, &held[0], (int64_t)(s[0] * 3)))
        TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
    TK_CALL(s[0] * 3 <= 0 ? 0 : run_cast_0(context, (void *[]){(void *)inputs->x.data, held[0].data}, (int64_t[]){s[0]}, NULL, NULL));
    if (!tk_reserve(context, &held[1], (int64_t)(8)))
        TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
    if (!tk_reserve(context, &held[2], (int64_t)(64) * context->config.threads))
        TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
    TK_CALL(run_cast_reduce_1(context, (void *[]){held[0].data, held[1].data}, (int64_t[]){s[0]}, held[2].data, NULL));
    tk_free(context, &held[2]);
    s[1] = ((const int64_t *)(void *)(held[1].data))[0];
    if (s[1] < 0 || s[1] > 281474976710656)
        TK_FAIL(BAD_DATA, "NonZero node 'places': a size is negative or too large");
    tk_free(context, &held[1]);
    if (!tk_reserve(context, &held[3], (int64_t)(s[0] * 8)))
        TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
    TK_CALL(s[0] * 8 <= 0 ? 0 : run_dense_2(context, (void *[]){(void *)inputs->x.data, weights + 64, held[3].data}, (int64_t[]){s[0]}, NULL, NULL));
    if (*(const uint8_t *)((void *)inputs->c.data)) {
        if (!tk_reserve(context, &held[4], (int64_t)(s[0] * 8)))
            TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
        TK_CALL(s[0] * 8 <= 0 ? 0 : run_neg_3(context, (void *[]){held[3].data, held[4].data}, (int64_t[]){s[0]}, NULL, NULL));
        if (s[0] * 8 > 0)
            memcpy((char *)(outputs->y.data) + 0, held[4].data, (size_t)(s[0] * 8));
        tk_free(context, &held[4]);
    } else {
        if (!tk_reserve(context, &held[5], (int64_t)(s[0] * 8)))
            TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
        TK_CALL(s[0] * 8 <= 0 ? 0 : run_abs_4(context, (void *[]){held[3].data, held[5].data}, (int64_t[]){s[0]}, NULL, NULL));
        tk_free(context, &held[3]);
        if (s[0] * 8 > 0)
            memcpy((char *)(outputs->y.data) + 0, held[5].data, (size_t)(s[0] * 8));
        tk_free(context, &held[5]);
    }
    if (fabs((double)8 * (double)s[1]) > 9007199254740992.0)
        TK_FAIL(BAD_DATA, "the sizes are too large for any machine");
    if (!tk_reserve(context, &held[6], (int64_t)(s[1] * 8)))
        TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
    TK_CALL(s[1] * 8 <= 0 ? 0 : run_compact_5(context, (void *[]){held[0].data, held[6].data}, (int64_t[]){s[0], s[1]}, NULL, NULL));
    tk_free(context, &held[0]);
    if (fabs((double)16 * (double)s[1]) > 9007199254740992.0)
        TK_FAIL(BAD_DATA, "the sizes are too large for any machine");
    if (fabs((double)2 * (double)s[1]) > 9007199254740992.0)
        TK_FAIL(BAD_DATA, "the sizes are too large for any machine");
    if (!tk_reserve(context, &held[7], (int64_t)(s[1] * 16)))
        TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
    TK_CALL(s[1] * 16 <= 0 ? 0 : run_div_rem_concat_6(context, (void *[]){held[6].data, held[7].data}, (int64_t[]){s[1], s[0]}, NULL, NULL));
    if (fault == 1)
        TK_FAIL(BAD_DATA, "NonZero node 'places': a divisor is zero.");
    tk_free(context, &held[6]);
    outputs->y.shape[0] = s[0];
    outputs->y.shape[1] = 2;
    outputs->places.shape[0] = 2;
    outputs->places.shape[1] = s[1];
    outputs->places.data = (void *)held[7].data, held[7].data = NULL;
    return STORED_STATUS_OK;
}

static int tk_prepare_weights(tk_model *context, char *weights) {
    int fault = 0;
    (void)context, (void)weights, (void)fault;

    return STORED_STATUS_OK;
}

static int tk_cpu_fits(void) {
    return 1;
}

size_t stored_context_bytes(void) {
    return sizeof(stored_context);
}

size_t stored_workspace_bytes(const stored_dims *dims, int threads) {
    int64_t s[TK_SIZES] = {0};
    tk_model unused;
    if (0) {
        if (!dims) return SIZE_MAX;
        memcpy(s, dims, sizeof *dims);
        if (tk_measure(&unused, s) || (uint64_t)tk_needed_bytes(s, threads) >= SIZE_MAX) return SIZE_MAX;
    }
    return (size_t)tk_needed_bytes(s, threads);
}

int stored_init(stored_context *context, const stored_config *config) {
    const size_t needed = 0 ? 0 : stored_workspace_bytes(NULL, config->threads);
    const void *const weights = config->weights ? config->weights : (const void *)TK_BUILT_IN;
    int at;
    (void)tk_overlap, (void)tk_serially;
    memset(context, 0, sizeof *context);
    context->workers = &context->own_workers;

    if (!tk_cpu_fits()) TK_FAIL(BAD_CPU, "this CPU lacks instructions that the target generic needs");
    for (at = 0; config->pools && at < STORED_POOL_COUNT; at++)
        if (!config->pools[at] || (uintptr_t)config->pools[at] % 8)
            TK_FAIL(BAD_CONFIG, "each pool needs a pointer that is aligned to 8 bytes");
    if ((!at || config->threads > 1) && (config->workspace_bytes < needed || (needed && !config->workspace)))
        TK_FAIL(BAD_CONFIG, "the workspace is smaller than stored_workspace_bytes says");
    if (!weights || (config->weights && config->weight_bytes != STORED_WEIGHT_BYTES) ||
        memcmp(weights, "tensorkiln weights 1\01286f08ae444243c1d599fbddd6b3f14a856cfd17e4c\012", 64))
        TK_FAIL(BAD_CONFIG, "the weights are incomplete, or were made for another build");
    if ((uintptr_t)config->workspace % 8 || (uintptr_t)config->weights % 8)
        TK_FAIL(BAD_CONFIG, "the workspace and the weights must be aligned to 8 bytes");
    if (!config->allocate != !config->deallocate)
        TK_FAIL(BAD_CONFIG, "allocate and deallocate must be given together");
    context->config = *config;
    context->config.weights = weights;
    stored_reset(context);
    if (config->threads < 1) context->config.threads = 1;
    if (config->threads > TK_MAX_THREADS) context->config.threads = TK_MAX_THREADS;
    return STORED_STATUS_OK;
}

void stored_release(stored_context *context) {
    tk_end_threads(&context->own_workers);
    tk_free(context, &context->own_workspace);
    context->config.weights = NULL;
}

void stored_share_workers(stored_context *context, stored_workers *workers) {
    context->workers = workers ? workers : &context->own_workers;
}

void stored_end_workers(stored_workers *workers) {
    tk_end_threads(workers);
}

void stored_stop_when(stored_context *context, int (*should_stop)(void *user), void *user) {
    context->should_stop = should_stop, context->stop_user = user;
}

void stored_seed(stored_context *context, uint64_t seed) {
    context->seed = seed, context->seeded_in = TK_EVERY_PROCESS, context->draws = 0;
}

void stored_reset(stored_context *context) {
    char *const weights = (char *)context->config.weights, *const state = (char *)context->state;
    (void)state;
    context->draws = 0;
    if (!weights) return;

}

int stored_prepare(stored_context *context, void *weights) {
    tk_mode mode;
    int status;
    if (!context->config.weights) TK_FAIL(BAD_CONFIG, "the context is not initialised");
    tk_get_ready(context);
    mode = tk_set_mode();
    status = tk_prepare_weights(context, weights);
    tk_restore_mode(mode);
    return status;
}

int stored_output_shapes(stored_context *context, const stored_inputs *inputs, stored_outputs *outputs) {
    int64_t s[TK_SIZES];
    const int status = tk_read_shapes(context, inputs, s);
    if (status) return status;
    (void)outputs;
    outputs->y.shape[0] = s[0];
    outputs->y.shape[1] = 2;
    outputs->places.shape[0] = 2;
    outputs->places.shape[1] = -1;
    return STORED_STATUS_OK;
}

void stored_free_outputs(stored_context *context, stored_outputs *outputs) {
    (void)context, (void)outputs;
    tk_free(context, &(tk_block){(char *)outputs->places.data, 0}), outputs->places.data = NULL;
}

int stored_run(stored_context *context, const stored_inputs *inputs, stored_outputs *outputs) {
    int64_t s[TK_SIZES];
    tk_block held[9] = {{NULL, 0}};
    char *workspace = context->config.workspace;
    const int64_t draws = context->draws;
    tk_mode mode;
    int status;
    if (!context->config.weights) TK_FAIL(BAD_CONFIG, "the context is not initialised");
    if ((status = tk_read_shapes(context, inputs, s))) return status;
    if (0) {
        const int64_t needed = tk_needed_bytes(s, context->config.threads);
        if (workspace && (uint64_t)needed > context->config.workspace_bytes)
            TK_FAIL(BAD_CONFIG, "the workspace is too small for inputs of this size");
        if (!workspace && (uint64_t)needed >= context->own_workspace.capacity) {
            tk_free(context, &context->own_workspace);
            if (!tk_reserve(context, &context->own_workspace, needed + 1))
                TK_FAIL(NO_MEMORY, "there is not enough memory for these sizes");
        }
        if (!workspace) workspace = context->own_workspace.data;
    }
    tk_get_ready(context);
    mode = tk_set_mode();
    if (!status) status = tk_steps_0(context, inputs, outputs, s, workspace, held);
    tk_restore_mode(mode);
    for (int at = 0; at < 9; at++) tk_free(context, &held[at]);
    if (status) context->draws = draws;
    else context->error = NULL;
    return status;
}

/* For tensorkiln's stepper. */

int stored_begin(tk_model *context, const stored_inputs *inputs, int64_t *s) {
    tk_get_ready(context);
    return tk_read_shapes(context, inputs, s);
}

void *stored_state(tk_model *context) {
    return context->state;
}

int64_t stored_draw(tk_model *context) {
    return context->draws++;
}

int64_t stored_first_draw(tk_model *context) {
    return TK_FIRST_DRAW(context);
}

int64_t stored_evaluate(int expression, const int64_t *s) {
    (void)s;
    switch (expression) {
    case 0: return s[0] * 3;
    case 1: return s[0];
    case 2: return 8;
    case 3: return 64;
    case 4: return s[0] * 8;
    case 5: return 0;
    case 6: return s[1];
    case 7: return s[1] * 8;
    case 8: return 16;
    case 9: return 2;
    case 10: return s[1] * 16;
    }
    return 0;
}

int stored_launch(tk_model *context, int kernel, void *const *buffers, const int64_t *sizes, char *scratch,
                   char *spare) {
    const tk_mode mode = tk_set_mode();
    int fault = 0;
    (void)context, (void)buffers, (void)sizes, (void)scratch, (void)spare;
    switch (kernel) {
    case 0: fault = run_cast_0(context, buffers, sizes, scratch, spare); break;
    case 1: fault = run_cast_reduce_1(context, buffers, sizes, scratch, spare); break;
    case 2: fault = run_dense_2(context, buffers, sizes, scratch, spare); break;
    case 3: fault = run_neg_3(context, buffers, sizes, scratch, spare); break;
    case 4: fault = run_abs_4(context, buffers, sizes, scratch, spare); break;
    case 5: fault = run_compact_5(context, buffers, sizes, scratch, spare); break;
    case 6: fault = run_div_rem_concat_6(context, buffers, sizes, scratch, spare); break;
    }
    tk_restore_mode(mode);
    return fault;
}
#endif
