/* A program with no C library at all. It blurs a flat image, which must stay flat, and tries a null buffer. */

#include "blur.h"

enum { WIDTH = 256, HEIGHT = 128, GREY = 900 };

static _Alignas(BLUR_ARENA_ALIGNMENT) uint8_t arena[BLUR_ARENA_BYTES];
static uint16_t pixels[WIDTH * HEIGHT], result[WIDTH * HEIGHT];
static halide_dimension_t shape[2] = {{0, WIDTH, 1, 0}, {0, HEIGHT, WIDTH, 0}};
static halide_buffer_t input = {.host = (uint8_t *)pixels, .type = {halide_type_uint, 16, 1}, .dimensions = 2, .dim = shape};
static halide_buffer_t output = {.host = (uint8_t *)result, .type = {halide_type_uint, 16, 1}, .dimensions = 2, .dim = shape};

void _start(void) {
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        pixels[i] = GREY;
    }
    int is_wrong = blur_in_arena(arena, blur_arena_bytes(), &input, &output) != 0;
    is_wrong |= blur_in_arena(arena, blur_arena_bytes(), 0, &output) != halide_error_code_buffer_argument_is_null;
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        is_wrong |= result[i] != GREY;
    }
    register long status __asm__("x0") = is_wrong, exit_call __asm__("x8") = 93; /* qemu's way out */
    __asm__ volatile("svc 0" : : "r"(status), "r"(exit_call));
}
