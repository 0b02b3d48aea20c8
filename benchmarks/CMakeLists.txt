find_package(benchmark REQUIRED)
add_executable(kernels kernels.cpp)
target_link_libraries(kernels PRIVATE twinrun benchmark::benchmark_main)

add_executable(cuda_kernels cuda_kernels.cpp)
target_link_libraries(cuda_kernels PRIVATE twinrun)
