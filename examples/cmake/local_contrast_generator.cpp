// Pushes each pixel away from the mean of the 5x5 square around it. The generator has estimates, and no schedule.

#include "Halide.h"

class LocalContrast : public Halide::Generator<LocalContrast> {
public:
    Input<Buffer<uint8_t, 2>> input{"input"};
    Input<int> gain{"gain"};
    Output<Buffer<uint8_t, 2>> output{"output"};

    void generate() {
        Var x("x"), y("y");
        Func padded = Halide::BoundaryConditions::repeat_edge(input);
        Func wide("wide"), rows("rows"), mean("mean");
        wide(x, y) = cast<int>(padded(x, y));
        rows(x, y) = wide(x - 2, y) + wide(x - 1, y) + wide(x, y) + wide(x + 1, y) + wide(x + 2, y);
        mean(x, y) = (rows(x, y - 2) + rows(x, y - 1) + rows(x, y) + rows(x, y + 1) + rows(x, y + 2)) / 25;
        output(x, y) = cast<uint8_t>(clamp(mean(x, y) + gain * (wide(x, y) - mean(x, y)), 0, 255));

        input.set_estimates({{0, 4000}, {0, 3000}});
        gain.set_estimate(2);
        output.set_estimates({{0, 4000}, {0, 3000}});
    }
};

HALIDE_REGISTER_GENERATOR(LocalContrast, local_contrast)
