/* cuFFT, whose plans here need no workspace. Its header needs more of the compiler's package. */
#include <stddef.h>

int cufftXtMakePlanMany(int plan, int rank, long *lengths, long *input, long input_stride, long input_distance,
                        int input_type, long *output, long output_stride, long output_distance, int output_type,
                        long batch, size_t *workspace, int type) {
    *workspace = 0;
    return 0;
}
