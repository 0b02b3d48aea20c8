# Built against the libtorch inside the torch package of the Python in use, or the one that TWINRUN_TORCH_DIR names.
set(TWINRUN_TORCH_DIR "" CACHE PATH "A libtorch: the directory that holds include and lib")
if(NOT TWINRUN_TORCH_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "from importlib.util import find_spec; print(find_spec('torch').submodule_search_locations[0])"
                  OUTPUT_VARIABLE TWINRUN_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
set(torch_library_directory ${TWINRUN_TORCH_DIR}/lib)
set(torch_libraries ${torch_library_directory}/libtorch_cpu.so ${torch_library_directory}/libc10.so)
# conda keeps the headers in its environment's own directory.
find_path(TORCH_INCLUDE torch/csrc/jit/runtime/static/impl.h HINTS ${TWINRUN_TORCH_DIR}/include REQUIRED)
set(torch_includes ${TORCH_INCLUDE} ${TORCH_INCLUDE}/torch/csrc/api/include)

# Few files, since each takes libtorch's headers about half a minute to compile.
add_library(twinrun_libtorch STATIC values.cpp service.cpp check.cpp)
target_sources(twinrun_libtorch PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/twinrun/libtorch.h)
set_target_properties(twinrun_libtorch PROPERTIES EXPORT_NAME libtorch)
# CMake refuses to export a literal path inside the source tree, where ./dev keeps its environment.
target_include_directories(twinrun_libtorch SYSTEM PUBLIC "$<1:${torch_includes}>")
target_link_libraries(twinrun_libtorch PUBLIC twinrun ${torch_libraries})
target_compile_options(twinrun_libtorch PRIVATE -O1)

add_executable(twinrun_libtorch_worker worker.cpp)
target_link_libraries(twinrun_libtorch_worker PRIVATE twinrun_libtorch)
set_target_properties(twinrun_libtorch_worker PROPERTIES OUTPUT_NAME twinrun-libtorch RUNTIME_OUTPUT_DIRECTORY ${package}/bin)

return(PROPAGATE torch_library_directory)
