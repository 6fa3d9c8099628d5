/* The machine that the driver and the runtime both describe. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MEMORY (8UL << 30)
#define MULTIPROCESSORS 40
#define PAGE 4096

/* HOLLOW_GPUS lists compute capabilities, such as "89,75". */
static inline int gpu_count(void) { return (strlen(getenv("HOLLOW_GPUS")) + 1) / 3; }
static inline int capability(int gpu) { return atoi(getenv("HOLLOW_GPUS") + 3 * gpu); }
static inline void name_gpu(char *name, int gpu) { sprintf(name, "Hollow GPU sm_%d", capability(gpu)); }

/* The driver and the runtime number their attributes alike. */
static inline int attribute(int key, int gpu) {
    switch (key) {
    case 10: return 32;  /* threads in a warp */
    case 16: return MULTIPROCESSORS;
    case 18: return 0;  /* integrated */
    case 75: return capability(gpu) / 10;
    case 76: return capability(gpu) % 10;
    default: return 1024;
    }
}

/* Pages of zeros, which cost nothing until they are written. The size is kept in a page before them. */
static inline void *allocate(size_t size) {
    size_t *block = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *block = PAGE + size;
    return (char *)block + PAGE;
}

static inline void release(void *memory) {
    if (memory) munmap((char *)memory - PAGE, *(size_t *)((char *)memory - PAGE));
}
