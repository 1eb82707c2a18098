# What `cmake --install` installs: the tools, the C API with its CMake package, the manual and the examples.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(tools mlac-compile mlac-models mlac-opt mlac-run mlac-serve)
foreach(tool IN LISTS tools)
  string(REPLACE "mlac-" "" name ${tool})
  set_target_properties(${tool} PROPERTIES EXPORT_NAME ${name})
endforeach()

if(MLAC_CONDA_PREFIX)
  # The system may lack the environment's shared libraries, and the environment goes with the build folder.
  file(RELATIVE_PATH from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/mlac)
  set_target_properties(${tools} PROPERTIES INSTALL_RPATH $ORIGIN/${from_bin})
  set_target_properties(mlac PROPERTIES INSTALL_RPATH $ORIGIN/mlac)
  set(collect_libraries RUNTIME_DEPENDENCY_SET libraries)
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION ${CMAKE_INSTALL_LIBDIR}/mlac
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|rt)\\.so")
endif()

install(TARGETS ${tools} mlac EXPORT mlac ${collect_libraries} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES runtime/c/mlac.h TYPE INCLUDE)

# Nothing that the library links shows in its interface, so the exported targets are the whole CMake package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mlac)
install(EXPORT mlac NAMESPACE mlac:: FILE mlacConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(mlacConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/mlacConfigVersion.cmake DESTINATION ${package_folder})

# Its paths start from its own folder, so that the prefix can be moved.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(runtime/c/mlac.pc.in mlac.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/mlac.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/mlac PATTERN __pycache__ EXCLUDE)

# The manual links to these by their places in the checkout.
function(mlac_link_from_docs name target)
  cmake_path(GET name PARENT_PATH folder)
  cmake_path(GET name FILENAME file)
  file(RELATIVE_PATH relative ${CMAKE_INSTALL_FULL_DOCDIR}/${folder} ${target})
  file(CREATE_LINK ${relative} ${PROJECT_BINARY_DIR}/doc-link-${file} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/doc-link-${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${folder} RENAME ${file})
endfunction()
mlac_link_from_docs(examples ${CMAKE_INSTALL_FULL_DATADIR}/mlac/examples)
mlac_link_from_docs(runtime/c/mlac.h ${CMAKE_INSTALL_FULL_INCLUDEDIR}/mlac.h)
