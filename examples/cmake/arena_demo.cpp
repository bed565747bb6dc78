// Runs the library in a static arena with malloc forbidden, and checks the result against the usual function's.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#include "HalideBuffer.h"
#include "contrast.h"

alignas(CONTRAST_ARENA_ALIGNMENT) static uint8_t arena[CONTRAST_ARENA_BYTES + 1];  // A plan may need no arena at all.

int main() {
    // Any size up to the generator's estimates will do.
    const int width = 3001, height = 479, gain = 2;
    Halide::Runtime::Buffer<uint8_t, 2> input(width, height), expected(width, height), output(width, height);
    std::mt19937 random;
    input.for_each_value([&](uint8_t &pixel) { pixel = random(); });
    if (contrast(input, gain, expected) != 0) {
        return 1;
    }

    halide_set_custom_malloc([](void *, size_t) -> void * { std::abort(); });
    if (contrast_in_arena(arena, sizeof arena, input, gain, output) != 0) {
        return 1;
    }

    const bool is_same = std::memcmp(output.data(), expected.data(), output.size_in_bytes()) == 0;
    std::printf("In an arena of %zu bytes, the result is %s\n", contrast_arena_bytes(), is_same ? "the same" : "wrong");
    return !is_same;
}
