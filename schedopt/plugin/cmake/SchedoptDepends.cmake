# Has a library built again when its schedule file changes, or schedopt itself does.
#
# add_halide_library knows nothing of either. It cannot be wrapped, since each find_package(Halide) defines it afresh.
# So this watches the variable in which it keeps its PARAMS, and adds to its DEPENDS when they name our autoscheduler.
include_guard(GLOBAL)

cmake_path(SET _schedopt_package NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")
set(_schedopt_patterns *.py *.toml *.cpp *.h)
list(TRANSFORM _schedopt_patterns PREPEND "${_schedopt_package}")
file(GLOB_RECURSE _schedopt_files CONFIGURE_DEPENDS ${_schedopt_patterns})
set_property(GLOBAL PROPERTY Schedopt_FILES ${_schedopt_files})

function(_schedopt_add_depends variable access params)
    if (NOT access MATCHES "MODIFIED" OR NOT "autoscheduler=Schedopt" IN_LIST params)
        return()
    endif ()
    get_property(files GLOBAL PROPERTY Schedopt_FILES)
    list(FILTER params INCLUDE REGEX "^autoscheduler\\.schedule=")
    list(TRANSFORM params REPLACE "^autoscheduler\\.schedule=" "")
    foreach (path IN LISTS params)
        if (NOT path MATCHES "^\\$<")
            cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")  # The generator runs there.
        endif ()
        if (EXISTS "${path}" OR path MATCHES "\\.sched$")  # Otherwise it is the text of a schedule.
            list(APPEND files "${path}")
        endif ()
    endforeach ()
    set(ARG_DEPENDS ${ARG_DEPENDS} ${files} PARENT_SCOPE)
endfunction()

variable_watch(ARG_PARAMS _schedopt_add_depends)
