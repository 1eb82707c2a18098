# mlac_embed(<output> <name>=<path>...) generates <output>, a C++ initialiser with each file's name and text.
function(mlac_embed output)
  list(TRANSFORM ARGN REPLACE "^[^=]+=(.*)$" "\\1" OUTPUT_VARIABLE paths)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${ARGN}" -DOUTPUT=${output} -P ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
    DEPENDS ${paths}
    VERBATIM)
endfunction()
