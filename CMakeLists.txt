cmake_minimum_required(VERSION 4.4)

option(TWINRUN_FETCH_TOOLS "Get the compiler and libraries from conda-forge, into the build directory" OFF)
if(TWINRUN_FETCH_TOOLS)
  include(cmake/FetchTools.cmake)
endif()
project(twinrun VERSION 0.1.0 LANGUAGES CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "twinrun needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}")
endif()

option(TWINRUN_PYTHON "Build the Python package" ON)
option(TWINRUN_LIBTORCH "Build the Static Runtime plugin, against the torch of the Python in use" OFF)
option(TWINRUN_TESTS "Build the tests and benchmarks" OFF)
set(TWINRUN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(TWINRUN_SANITIZE)
  add_compile_options(-fsanitize=${TWINRUN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TWINRUN_SANITIZE})
endif()

find_package(Threads REQUIRED)
foreach(package CLI11 hwy libdeflate miniz pugixml simdjson simdutf tomlplusplus)
  find_package(${package} REQUIRED)
endforeach()
# These are installed with whatever links them.
set(shared_libraries hwy::hwy libdeflate::libdeflate_shared miniz::miniz pugixml::shared simdjson::simdjson simdutf::simdutf)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
# Only the header: the library under test is the user's own, loaded at run time.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_subdirectory(src)

# With its own C++ library, a binary runs on any system and cannot clash with a framework's.
function(twinrun_stand_alone target)
  if(NOT TWINRUN_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
  endif()
endfunction()

# The build directory holds the package as it is installed, so that it can be imported from there.
set(package ${PROJECT_BINARY_DIR}/python/twinrun)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(twinrun_cli ${cli_sources})
target_link_libraries(twinrun_cli PRIVATE twinrun CLI11::CLI11)
set_target_properties(twinrun_cli PROPERTIES OUTPUT_NAME twinrun RUNTIME_OUTPUT_DIRECTORY ${package}/bin)
twinrun_stand_alone(twinrun_cli)

if(TWINRUN_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(python/binding)
endif()
if(TWINRUN_LIBTORCH)
  add_subdirectory(plugins/libtorch)
endif()
if(TWINRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
include(cmake/Install.cmake)
