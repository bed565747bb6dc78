cmake_minimum_required(VERSION 3.28)
project(local_contrast CXX)

set(CMAKE_CXX_STANDARD 17)

# This finds Halide too.
find_package(Schedopt REQUIRED)

add_halide_generator(generators SOURCES local_contrast_generator.cpp)

# On x86-64 the library holds a variant for AVX2 and one for any other processor, each with a schedule of its own.
set(targets cmake)
if (Halide_CMAKE_TARGET MATCHES "^x86-64")
    set(targets cmake-sse41-avx-avx2-f16c-fma cmake)
endif ()

add_halide_library(
    local_contrast FROM generators
    TARGETS ${targets}
    AUTOSCHEDULER schedopt::Schedopt
    PARAMS autoscheduler.parallelism=4 autoscheduler.memory_limit=512KiB
    SCHEDULE schedule_header  # also writes local_contrast.schedule.h, to read or to keep
)

add_executable(demo demo.cpp)
target_link_libraries(demo PRIVATE local_contrast)

# The same generator again, as a library that also has contrast_arena_bytes() and contrast_in_arena().
# The limit is now on the arena and the stack together.
schedopt_add_arena_library(
    contrast FROM generators GENERATOR local_contrast
    PARAMS autoscheduler.parallelism=4 autoscheduler.memory_limit=512KiB
)

add_executable(arena_demo arena_demo.cpp)
target_link_libraries(arena_demo PRIVATE contrast)
