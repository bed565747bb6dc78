# Installed in the environment's share/cmake/Schedopt, where find_package(Schedopt) looks once that environment is on
# PATH or in CMAKE_PREFIX_PATH. It asks the environment's schedopt for the rest.

find_program(Schedopt_EXECUTABLE schedopt HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../bin" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
execute_process(
    COMMAND "${Schedopt_EXECUTABLE}" plugin --cmake-dir
    OUTPUT_VARIABLE _schedopt_dir OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY
)
include("${_schedopt_dir}/SchedoptConfig.cmake")
