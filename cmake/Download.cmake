include_guard(GLOBAL)

# mlac_download(<what> PINS <file> INTO <folder> PIP <option>... PATTERNS <glob>...) has pip fetch the pinned archives,
# and unpacks their matching files. It does nothing while the pins stay the same.
function(mlac_download what)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PINS;INTO" "PIP;PATTERNS")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${arg_PINS})
  file(SHA256 ${arg_PINS} digest)
  if(EXISTS ${arg_INTO}/${digest})
    return()
  endif()
  find_program(PIP NAMES pip3 pip REQUIRED)
  message(NOTICE "Downloading ${what}")
  file(REMOVE_RECURSE ${arg_INTO})
  execute_process(COMMAND ${PIP} download --quiet --disable-pip-version-check --no-deps ${arg_PIP}
                          --requirement ${arg_PINS} --dest ${arg_INTO}/archives COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB archives ${arg_INTO}/archives/*)
  foreach(archive IN LISTS archives)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${arg_INTO} PATTERNS ${arg_PATTERNS} TOUCH)
  endforeach()
  file(REMOVE_RECURSE ${arg_INTO}/archives)
  file(TOUCH ${arg_INTO}/${digest})
endfunction()
