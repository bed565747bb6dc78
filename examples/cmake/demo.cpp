// Runs the scheduled library, and checks every pixel against plain loops.

#include <algorithm>
#include <cstdio>
#include <random>

#include "HalideBuffer.h"
#include "local_contrast.h"

int main() {
    const int width = 641, height = 479, gain = 2;
    Halide::Runtime::Buffer<uint8_t, 2> input(width, height), output(width, height);
    std::mt19937 random;
    input.for_each_value([&](uint8_t &pixel) { pixel = random(); });

    if (local_contrast(input, gain, output) != 0) {
        return 1;
    }

    int wrong = 0;
    output.for_each_element([&](int x, int y) {
        int sum = 0;
        for (int dy = -2; dy <= 2; dy++) {
            for (int dx = -2; dx <= 2; dx++) {
                sum += input(std::clamp(x + dx, 0, width - 1), std::clamp(y + dy, 0, height - 1));
            }
        }
        const int mean = sum / 25;
        wrong += output(x, y) != std::clamp(mean + gain * (input(x, y) - mean), 0, 255);
    });
    std::printf("%d of %d pixels are wrong\n", wrong, width * height);
    return wrong != 0;
}
