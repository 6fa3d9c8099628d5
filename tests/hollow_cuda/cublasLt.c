/* cuBLASLt, which here offers one algorithm for every product. Its header needs more of the compiler's package. */
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int room, void *algorithms, int *count) {
    *count = 1;
    return 0;
}
