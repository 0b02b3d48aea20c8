add_library(twinrun STATIC)
add_library(twinrun::twinrun ALIAS twinrun)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/twinrun/*.h)
target_sources(twinrun PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES ${public_headers})
target_compile_features(twinrun INTERFACE cxx_std_23)
# The installed package has its own copies of the shared libraries, which its config file adds.
target_link_libraries(twinrun PUBLIC $<BUILD_LOCAL_INTERFACE:pugixml::shared>
                              PRIVATE "$<BUILD_LOCAL_INTERFACE:${shared_libraries}>" Threads::Threads ${CMAKE_DL_LIBS})

# A layer is a directory and an object library. Its include path holds a link to itself and to each layer before it, so
# an #include against the order does not compile.
set(layers base cuda tensor compare graph formats signature runtime tolerance verdict trials diagnose reproduce report diff
           backends check suite)
set(visible_layers)
# Element kernels round as they do on a CUDA device. Baseline x86-64 has no fused multiply-add to contract to.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-ffp-contract=off)
endif()
foreach(layer ${layers})
  set(link_directory ${PROJECT_BINARY_DIR}/layers/${layer}/src)
  file(MAKE_DIRECTORY ${link_directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${layer} ${link_directory}/${layer} SYMBOLIC)
  list(APPEND visible_layers ${link_directory})

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  add_library(twinrun_${layer} OBJECT ${sources})
  target_include_directories(twinrun_${layer} PRIVATE ${PROJECT_SOURCE_DIR}/include ${visible_layers})
  target_include_directories(twinrun_${layer} SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE} ${XXHASH_INCLUDE})
  target_link_libraries(twinrun_${layer} PRIVATE ${shared_libraries} tomlplusplus::tomlplusplus)
  # Parsing the standard library is otherwise half of the build.
  if(layer STREQUAL base)
    target_precompile_headers(twinrun_base PRIVATE <algorithm> <chrono> <cmath> <expected> <filesystem> <format> <functional>
                              <map> <memory> <numeric> <optional> <ranges> <set> <string> <unordered_map> <variant> <vector>)
  else()
    target_precompile_headers(twinrun_${layer} REUSE_FROM twinrun_base)
  endif()
  target_sources(twinrun PRIVATE $<TARGET_OBJECTS:twinrun_${layer}>)
endforeach()
target_include_directories(twinrun INTERFACE "$<BUILD_LOCAL_INTERFACE:${visible_layers}>")

# NVRTC compiles the CUDA kernels at run time, from the text of these files.
function(twinrun_embed_headers target root)
  set(output_directory ${CMAKE_CURRENT_BINARY_DIR}/${target}_embedded)
  list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE paths)
  add_custom_command(OUTPUT ${output_directory}/embedded_headers.inc
                     COMMAND ${CMAKE_COMMAND} "-DHEADERS=${ARGN}" -DROOT=${root} -DOUTPUT=${output_directory}/embedded_headers.inc
                             -P ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
                     DEPENDS ${paths} ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake VERBATIM)
  target_sources(${target} PRIVATE ${output_directory}/embedded_headers.inc)
  target_include_directories(${target} PRIVATE ${output_directory})
endfunction()
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_kernel.h *.cuh)
twinrun_embed_headers(twinrun_cuda ${CMAKE_CURRENT_SOURCE_DIR} tensor/kernel.h ${kernel_headers})

set_source_files_properties(base/version.cpp PROPERTIES COMPILE_DEFINITIONS TWINRUN_VERSION="${PROJECT_VERSION}")
# Loops over elements are worth vectorizing; the rest is not worth the build time.
set_source_files_properties(tensor/elements.cpp tolerance/perturber.cpp PROPERTIES COMPILE_OPTIONS -O3)
