# A wheel holds the Python package and the command. `cmake --install` gives the command and the C++ package.
# Both carry the engine's shared libraries in a directory of their own, so that neither needs the build's environment.

# Sets the whole search path, since conda's compiler adds its own environment to whatever CMake asks for.
function(install_binary target destination search)
  install(TARGETS ${target} DESTINATION ${destination})
  # Otherwise CMake reserves room for it with empty entries, which make the loader search the working directory.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${search}" INSTALL_RPATH_USE_LINK_PATH ON
                                             BUILD_WITH_INSTALL_RPATH ON)
  if(NOT IS_ABSOLUTE ${destination})
    set(destination "\${CMAKE_INSTALL_PREFIX}/${destination}")
  endif()
  list(JOIN search ":" search)
  install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}${destination}/$<TARGET_FILE_NAME:${target}>\" NEW_RPATH \"${search}\")")
endfunction()

if(SKBUILD)
  set(private twinrun/lib)
  install_binary(_core twinrun "$ORIGIN/lib")
  # The command is also on PATH as itself, so that running it starts no Python.
  set(program_directories twinrun/bin ${SKBUILD_SCRIPTS_DIR})
  set(search "$ORIGIN/../lib")
  foreach(site lib/python@/site-packages lib64/python@/site-packages lib/python@/dist-packages)
    string(REPLACE @ ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR} site ${site})
    list(APPEND search "$ORIGIN/../${site}/twinrun/lib")
  endforeach()
else()
  set(private lib/twinrun)
  set(program_directories bin)
  set(search "$ORIGIN/../lib/twinrun")
  install(TARGETS twinrun EXPORT twinrun ARCHIVE DESTINATION lib FILE_SET HEADERS)
  if(TWINRUN_LIBTORCH)
    install(TARGETS twinrun_libtorch EXPORT twinrun ARCHIVE DESTINATION lib FILE_SET HEADERS)
  endif()
  install(EXPORT twinrun NAMESPACE twinrun:: FILE twinrunTargets.cmake DESTINATION lib/cmake/twinrun)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(twinrunConfigVersion.cmake COMPATIBILITY SameMinorVersion)
  install(FILES cmake/twinrunConfig.cmake ${PROJECT_BINARY_DIR}/twinrunConfigVersion.cmake
          DESTINATION lib/cmake/twinrun)
endif()

foreach(directory ${program_directories})
  install_binary(twinrun_cli ${directory} "${search}")
  if(TWINRUN_LIBTORCH)
    install_binary(twinrun_libtorch_worker ${directory} "${search};${torch_library_directory}")
  endif()
endforeach()
foreach(library ${shared_libraries})
  install(CODE "file(REAL_PATH $<TARGET_FILE:${library}> real)
                file(INSTALL \${real} DESTINATION \${CMAKE_INSTALL_PREFIX}/${private} RENAME $<TARGET_SONAME_FILE_NAME:${library}>)")
endforeach()
