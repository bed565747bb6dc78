/* Runs the compiled pipeline named `pipeline` once. Each argument of this program is a file for one of its arguments.
 *
 * A scalar's file holds its value. A buffer's holds a halide_dimension_t for each dimension, and then the elements.
 * The files are mapped, so the outputs are written straight into theirs.
 */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "HalideRuntime.h"

int pipeline_argv(void **arguments);
const struct halide_filter_metadata_t *pipeline_metadata(void);

int main(int argc, char **argv) {
    const struct halide_filter_metadata_t *metadata = pipeline_metadata();
    if (argc - 1 != metadata->num_arguments) {
        fprintf(stderr, "expected %d files\n", metadata->num_arguments);
        return 1;
    }
    void **arguments = calloc(argc, sizeof(void *));
    halide_buffer_t *buffers = calloc(argc, sizeof(halide_buffer_t));
    for (int i = 0; i < metadata->num_arguments; i++) {
        const struct halide_filter_argument_t *argument = &metadata->arguments[i];
        const int file = open(argv[i + 1], O_RDWR);
        arguments[i] = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (arguments[i] == MAP_FAILED) {
            perror(argv[i + 1]);
            return 1;
        }
        if (argument->kind != halide_argument_kind_input_scalar) {
            buffers[i].type = argument->type;
            buffers[i].dimensions = argument->dimensions;
            buffers[i].dim = arguments[i];
            buffers[i].host = (uint8_t *)(buffers[i].dim + argument->dimensions);
            arguments[i] = &buffers[i];
        }
    }
    return pipeline_argv(arguments) != 0;
}
