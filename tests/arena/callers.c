/* Uses blur.h as its comments describe: wrong arenas, calls at once, and threads with only the stated stack. */

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "blur.h"

#ifndef CALLERS
#define CALLERS 4
#endif

enum { WIDTH = 256, HEIGHT = 128, STACK = 1 << 20, PAINT = 0xa5 };

static halide_dimension_t shape[2] = {{0, WIDTH, 1, 0}, {0, HEIGHT, WIDTH, 0}};
static uint16_t pixels[HEIGHT][WIDTH], expected[HEIGHT][WIDTH];
static __thread int mallocs;

static halide_buffer_t buffer_of(void *host) {
    return (halide_buffer_t){.host = host, .type = {halide_type_uint, 16, 1}, .dimensions = 2, .dim = shape};
}

static void *counting_malloc(void *context, size_t bytes) {
    mallocs++;
    return halide_default_malloc(context, bytes);
}

static void *caller(void *stack) {
    void *arena = aligned_alloc(BLUR_ARENA_ALIGNMENT, blur_arena_bytes());
    halide_buffer_t input = buffer_of(pixels), output = buffer_of(malloc(sizeof expected));
    for (int call = 0; call < 50; call++) {
        memset(output.host, 0, sizeof expected);
        assert(blur_in_arena(arena, blur_arena_bytes(), &input, &output) == 0);
        assert(!memcmp(output.host, expected, sizeof expected));
    }
    assert(mallocs == 0);
    uint8_t *deepest = stack;
    while (*deepest == PAINT) {
        deepest++;
    }
    printf("%d of %u stack bytes were used\n", (int)((uint8_t *)&arena - deepest), BLUR_STACK_BYTES);
    fflush(stdout);
    assert((uint8_t *)&arena - deepest <= BLUR_STACK_BYTES);
    return 0;
}

int main(void) {
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        pixels[i / WIDTH][i % WIDTH] = rand() % 4096;
    }
    halide_buffer_t input = buffer_of(pixels), output = buffer_of(expected);
    halide_set_custom_malloc(counting_malloc);
    halide_set_num_threads(1);
    assert(blur(&input, &output) == 0 && mallocs > 0);
    halide_set_num_threads(5);

    const size_t bytes = blur_arena_bytes();
    uint8_t *arena = aligned_alloc(BLUR_ARENA_ALIGNMENT, bytes + BLUR_ARENA_ALIGNMENT);
    assert(bytes == BLUR_ARENA_BYTES && bytes > 0);
    assert(blur_in_arena(0, bytes, &input, &output) == halide_error_code_host_is_null);
    assert(blur_in_arena(arena + 4, bytes, &input, &output) == halide_error_code_unaligned_host_ptr);
    assert(blur_in_arena(arena, bytes - 1, &input, &output) == halide_error_code_out_of_memory);

    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        pthread_attr_t attributes;
        void *stack = memset(aligned_alloc(4096, STACK), PAINT, STACK);
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stack, STACK);
        assert(pthread_create(&threads[i], &attributes, caller, stack) == 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], 0);
    }
    return 0;
}
