# Installed in the environment's share/cmake/Schedopt, where find_package(Schedopt) looks once that environment is on
# PATH or in CMAKE_PREFIX_PATH. It asks the environment's schedopt for the rest.

find_program(Schedopt_EXECUTABLE schedopt HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../bin" NO_CMAKE_FIND_ROOT_PATH)
execute_process(
    COMMAND "${Schedopt_EXECUTABLE}" plugin --cmake-dir
    RESULT_VARIABLE _schedopt_status
    OUTPUT_VARIABLE _schedopt_dir OUTPUT_STRIP_TRAILING_WHITESPACE
    ERROR_VARIABLE _schedopt_error
)
if (NOT _schedopt_status EQUAL 0)
    set(Schedopt_FOUND FALSE)
    set(Schedopt_NOT_FOUND_MESSAGE "`${Schedopt_EXECUTABLE} plugin --cmake-dir` failed. ${_schedopt_error}")
    return()
endif ()
include("${_schedopt_dir}/SchedoptConfig.cmake")
