# The unit tests and the fuzz targets again, with AddressSanitizer and UBSan in the libraries that need no MLIR.
# Only those libraries are compiled twice. The tests' own objects and the other libraries are linked as they are.
add_executable(mlac-sanitized-tests EXCLUDE_FROM_ALL)

foreach(library IN ITEMS mlac-support mlac-runtime mlac-text mlac-checkpoint)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    get_property(options SOURCE ${source} TARGET_DIRECTORY ${library} PROPERTY COMPILE_OPTIONS)
    set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS ${options})
    target_sources(mlac-sanitized-tests PRIVATE ${source})
  endforeach()
  target_compile_definitions(mlac-sanitized-tests PRIVATE $<TARGET_PROPERTY:${library},COMPILE_DEFINITIONS>)
endforeach()

get_target_property(libraries mlac-unit-tests LINK_LIBRARIES)
target_link_libraries(mlac-sanitized-tests PRIVATE $<TARGET_OBJECTS:mlac-unit-tests> ${libraries})
add_dependencies(mlac-sanitized-tests mlac-unit-tests)
target_include_directories(mlac-sanitized-tests SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_precompile_headers(mlac-sanitized-tests PRIVATE $<TARGET_PROPERTY:mlac-support,PRECOMPILE_HEADERS>)
# Optimising the checks would take longer than it saves.
target_compile_options(mlac-sanitized-tests PRIVATE -O0 -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(mlac-sanitized-tests PRIVATE -fsanitize=address,undefined)
set_target_properties(mlac-sanitized-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test EXPORT_COMPILE_COMMANDS OFF)
