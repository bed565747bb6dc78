# schedopt_add_arena_library(NAME ...) takes the arguments of add_halide_library, apart from AUTOSCHEDULER. The target
# NAME that it makes has the header NAME.h, and the functions NAME(), NAME_arena_bytes() and NAME_in_arena().
#
# It is a macro so that the variables that add_halide_library sets, such as SCHEDULE's, reach the caller.
macro(schedopt_add_arena_library name)
    cmake_parse_arguments(_schedopt "" "GENERATOR;FUNCTION_NAME" "" ${ARGN})
    foreach (_schedopt_key IN ITEMS GENERATOR FUNCTION_NAME)
        if (NOT _schedopt_${_schedopt_key})
            set(_schedopt_${_schedopt_key} "${name}")
        endif ()
    endforeach ()
    add_halide_library(
        "${name}_usual" ${_schedopt_UNPARSED_ARGUMENTS}
        GENERATOR "${_schedopt_GENERATOR}" FUNCTION_NAME "${_schedopt_FUNCTION_NAME}"
        AUTOSCHEDULER schedopt::Schedopt PARAMS "autoscheduler.arena=${name}.plans"
    )
    _schedopt_compile_arena("${name}" "${_schedopt_FUNCTION_NAME}")
endmacro()

function(_schedopt_compile_arena name function)
    get_target_property(command schedopt::Schedopt Schedopt_ARENA_COMMAND)
    set(base "${CMAKE_CURRENT_BINARY_DIR}/${name}")
    set(library "${base}_arena${CMAKE_STATIC_LIBRARY_SUFFIX}")
    add_custom_command(
        OUTPUT "${library}" "${base}.h"
        COMMAND ${command} "${base}.plans" "${function}" "${base}_usual.h" "${library}" "${base}.h"
        DEPENDS "${name}_usual" "${base}_usual.h"
        VERBATIM
    )
    add_custom_target("${name}.update" DEPENDS "${library}" "${base}.h")
    add_dependencies("${name}.update" "${name}_usual")
    add_library("${name}" STATIC IMPORTED GLOBAL)
    set_target_properties("${name}" PROPERTIES IMPORTED_LOCATION "${library}" INTERFACE_LINK_LIBRARIES "${name}_usual")
    add_dependencies("${name}" "${name}.update")
endfunction()
