set(files index.html page.css page.js)
list(TRANSFORM files REPLACE "^.+$" "\\0=${CMAKE_CURRENT_SOURCE_DIR}/\\0" OUTPUT_VARIABLE named_files)
mlac_embed(EmbeddedPage.inc ${named_files})

add_library(mlac-page STATIC Page.cpp EmbeddedPage.inc)
target_include_directories(mlac-page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
