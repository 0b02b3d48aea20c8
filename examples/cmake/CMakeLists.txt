cmake_minimum_required(VERSION 4.4)
project(example CXX)
set(CMAKE_CXX_STANDARD 23)

find_package(twinrun REQUIRED)
add_executable(runner_test runner_test.cpp)
target_link_libraries(runner_test PRIVATE twinrun::gtest GTest::gtest_main)
