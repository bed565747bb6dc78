# Defines schedopt::Schedopt, for add_halide_library(... AUTOSCHEDULER schedopt::Schedopt), and finds the Halide that
# it is compiled against. The file that includes this one sets Schedopt_COMMAND, Schedopt_ARENA_COMMAND and
# Schedopt_HALIDE_PACKAGES.

include(CMakeFindDependencyMacro)
include("${CMAKE_CURRENT_LIST_DIR}/SchedoptArena.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/SchedoptDepends.cmake")
if (CMAKE_CROSSCOMPILING)
    # The plugin runs on the build machine, so it is not for the toolchain's compiler or libraries.
    set(_schedopt_launcher "${CMAKE_COMMAND}" -E env --unset=CXX)
    find_dependency(HalideHelpers HINTS "${Schedopt_HALIDE_PACKAGES}/HalideHelpers" NO_CMAKE_FIND_ROOT_PATH)
else ()
    set(_schedopt_launcher "")
    if (NOT TARGET Halide::Halide)
        find_dependency(Halide HINTS "${Schedopt_HALIDE_PACKAGES}/Halide")
    endif ()
    get_target_property(_schedopt_found Halide::Halide LOCATION)
    file(REAL_PATH "${_schedopt_found}" _schedopt_found)
    file(REAL_PATH "${Schedopt_HALIDE_PACKAGES}/.." _schedopt_wanted)
    cmake_path(IS_PREFIX _schedopt_wanted "${_schedopt_found}" _schedopt_is_same)
    if (NOT _schedopt_is_same)
        set(Schedopt_FOUND FALSE)
        set(Schedopt_NOT_FOUND_MESSAGE "The plugin needs the Halide that schedopt uses, and this project found \
${_schedopt_found}. Configure a fresh build folder with -DHalide_DIR=${Schedopt_HALIDE_PACKAGES}/Halide")
        return()
    endif ()
endif ()

if (NOT TARGET schedopt::Schedopt)
    execute_process(
        COMMAND ${_schedopt_launcher} ${Schedopt_COMMAND} plugin
        RESULT_VARIABLE _schedopt_status
        OUTPUT_VARIABLE _schedopt_plugin OUTPUT_STRIP_TRAILING_WHITESPACE
        ERROR_VARIABLE _schedopt_error
    )
    if (NOT _schedopt_status EQUAL 0)
        set(Schedopt_FOUND FALSE)
        set(Schedopt_NOT_FOUND_MESSAGE "`schedopt plugin` failed (${_schedopt_status}). ${_schedopt_error}")
        return()
    endif ()
    add_library(schedopt::Schedopt MODULE IMPORTED)
    set_target_properties(schedopt::Schedopt PROPERTIES IMPORTED_LOCATION "${_schedopt_plugin}")
    set_property(TARGET schedopt::Schedopt PROPERTY Schedopt_ARENA_COMMAND ${_schedopt_launcher} ${Schedopt_ARENA_COMMAND})
    # Configure again, and so compile the plugin again, if the cache is emptied or the plugin's source changes.
    set(_schedopt_source "${CMAKE_CURRENT_LIST_DIR}/../../bridge/plugin/autoscheduler.cpp")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${_schedopt_plugin}" "${_schedopt_source}")
endif ()
