#include <stdlib.h>

/* Callers tell streams, events and descriptors apart by address, so each gets its own. */
#define CREATES(function, Handle, ...) \
    function(Handle *handle, ##__VA_ARGS__) { *handle = malloc(1); return 0; }
