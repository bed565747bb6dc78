/* Calls the function `piped` of a library that was emitted with --arena. Each line of stdin asks for one call:
 *
 *     check | usual COUNT | arena COUNT
 *
 * followed by each argument: a scalar's value, or the min, extent and stride of each dimension of a buffer.
 * "check" runs both functions, and prints their codes and whether the outputs are the same. The arena lies against a
 * guard page, first at its end and then at its start, and halide_malloc aborts. The other two run one function COUNT
 * times, and print the least and the median seconds, the page faults of a call, and the most resident KiB. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "piped.h"

int piped_in_arena_argv(void **arguments);

enum { MOST_ARGUMENTS = 64, MOST_DIMENSIONS = 8, MOST_RUNS = 1000 };

static int count;
static void *arguments[2 + MOST_ARGUMENTS]; /* the arena, its size, and the arguments of piped */
static halide_buffer_t buffers[MOST_ARGUMENTS];
static halide_dimension_t shapes[MOST_ARGUMENTS][MOST_DIMENSIONS];
static struct halide_scalar_value_t scalars[MOST_ARGUMENTS];
static size_t sizes[MOST_ARGUMENTS];

static void *forbidden_malloc(void *context, size_t bytes) {
    abort();
}

static void print_error(void *context, const char *message) {
    fputs(message, stderr);
}

static double number(void) {
    double value;
    if (scanf("%lf", &value) != 1) {
        exit(2);
    }
    return value;
}

static void set(void *place, struct halide_type_t type, double value) {
    const int64_t whole = value;
    if (type.code == halide_type_float && type.bits == 32) {
        *(float *)place = value;
    } else if (type.code == halide_type_float && type.bits == 64) {
        *(double *)place = value;
    } else {
        memcpy(place, &whole, (type.bits + 7) / 8);
    }
}

static void read_arguments(void) {
    const struct halide_filter_metadata_t *about = piped_metadata();
    count = about->num_arguments;
    for (int i = 0; i < count; i++) {
        const struct halide_filter_argument_t *argument = &about->arguments[i];
        const int bytes = (argument->type.bits + 7) / 8;
        sizes[i] = 0;
        if (argument->kind == halide_argument_kind_input_scalar) {
            set(arguments[2 + i] = &scalars[i], argument->type, number());
            continue;
        }
        size_t elements = 1;
        for (int d = 0; d < argument->dimensions; d++) {
            shapes[i][d].min = number();
            shapes[i][d].extent = number();
            shapes[i][d].stride = number();
            elements += (size_t)(shapes[i][d].extent - 1) * shapes[i][d].stride;
        }
        free(buffers[i].host);
        uint8_t *host = aligned_alloc(128, (elements * bytes + 127) / 128 * 128);
        buffers[i] = (halide_buffer_t){.host = host, .type = argument->type, .dimensions = argument->dimensions, .dim = shapes[i]};
        arguments[2 + i] = &buffers[i];
        if (argument->kind == halide_argument_kind_output_buffer) {
            memset(host, 0, sizes[i] = elements * bytes);
        }
        for (size_t at = 0; at < elements && !sizes[i]; at++) {
            const int noise = rand() % (argument->type.bits == 1 ? 2 : 100);
            set(host + at * bytes, argument->type, argument->type.code == halide_type_float ? noise / 128.0 : noise);
        }
    }
}

static int run_in_arena(void *arena) {
    size_t bytes = piped_arena_bytes();
    arguments[0] = &arena;
    arguments[1] = &bytes;
    halide_set_custom_malloc(forbidden_malloc);
    const int code = piped_in_arena_argv(arguments);
    halide_set_custom_malloc(halide_default_malloc);
    return code;
}

static void check(void) {
    const size_t page = sysconf(_SC_PAGESIZE), bytes = piped_arena_bytes(), room = (bytes + page - 1) / page * page;
    uint8_t *block = (uint8_t *)mmap(0, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
    mprotect(block, room, PROT_READ | PROT_WRITE);
    uint8_t *expected[MOST_ARGUMENTS];
    const int usual = piped_argv(arguments + 2);
    int code = 0, is_same = 1;
    for (int i = 0; i < count; i++) {
        expected[i] = sizes[i] ? memcpy(malloc(sizes[i]), buffers[i].host, sizes[i]) : 0;
    }
    for (int at_end = 0; at_end < 2 && !code; at_end++) {
        memset(block, at_end ? 0xff : 0x5a, room);
        for (int i = 0; i < count; i++) {
            sizes[i] && memset(buffers[i].host, 0, sizes[i]);
        }
        code = run_in_arena(block + at_end * (room - bytes));
        for (int i = 0; i < count; i++) {
            is_same &= !sizes[i] || !memcmp(expected[i], buffers[i].host, sizes[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        free(expected[i]);
    }
    munmap(block - page, room + 2 * page);
    printf("%d %d %d\n", usual, code, is_same);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(int with_arena, int runs) {
    void *arena = with_arena ? aligned_alloc(4096, piped_arena_bytes() / 4096 * 4096 + 4096) : 0;
    double seconds[1 + MOST_RUNS];
    struct rusage before, after;
    for (int run = 0; run <= runs; run++) { /* The first call starts the threads, and is not counted. */
        struct timespec start, end;
        if (run == 1) {
            getrusage(RUSAGE_SELF, &before);
        }
        clock_gettime(CLOCK_MONOTONIC, &start);
        if (with_arena ? run_in_arena(arena) : piped_argv(arguments + 2)) {
            exit(1);
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[run] = end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9;
    }
    getrusage(RUSAGE_SELF, &after);
    qsort(seconds + 1, runs, sizeof(double), by_value);
    long resident = 0;
    char line[256];
    FILE *status = fopen("/proc/self/status", "r"); /* getrusage would count the memory of the parent process too. */
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &resident) != 1) {
    }
    printf("%g %g %ld %ld\n", seconds[1], seconds[1 + runs / 2], (after.ru_minflt - before.ru_minflt) / runs, resident);
}

int main(void) {
    char mode[8];
    halide_set_error_handler(print_error);
    while (scanf("%7s", mode) == 1) {
        const int runs = strcmp(mode, "check") ? number() : 0;
        read_arguments();
        runs ? measure(!strcmp(mode, "arena"), runs < MOST_RUNS ? runs : MOST_RUNS) : check();
    }
    return 0;
}
