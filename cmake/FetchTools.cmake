# For `pip install`, where the machine may have no compiler new enough and none of the libraries.
set(tools ${CMAKE_BINARY_DIR}/tools)
if(NOT EXISTS ${tools}/bin/g++)
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/../tools/conda_env.py ${tools}
                          ${CMAKE_CURRENT_LIST_DIR}/../env/build.txt COMMAND_ERROR_IS_FATAL ANY)
endif()
set(CMAKE_CXX_COMPILER ${tools}/bin/g++)
list(PREPEND CMAKE_PREFIX_PATH ${tools})
# That compiler has system headers of its own, and Debian keeps part of Python's among the machine's.
add_compile_options(-idirafter/usr/include)
