set(files index.html page.css page.js)
list(TRANSFORM files REPLACE "^.+$" "\\0=${CMAKE_CURRENT_SOURCE_DIR}/\\0" OUTPUT_VARIABLE named_files)
add_custom_command(
  OUTPUT EmbeddedPage.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${named_files}" -DOUTPUT=EmbeddedPage.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
  DEPENDS ${files}
  VERBATIM)

add_library(mlac-page STATIC Page.cpp EmbeddedPage.inc)
target_include_directories(mlac-page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
