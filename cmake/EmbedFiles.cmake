# Writes OUTPUT with a C++ initialiser {"name", "text"}, for each NAME=PATH in FILES.
set(text "")
foreach(entry IN LISTS FILES)
  string(REGEX MATCH "^([^=]+)=(.*)$" matched "${entry}")
  file(READ "${CMAKE_MATCH_2}" contents)
  string(APPEND text "{\"${CMAKE_MATCH_1}\", R\"mlac(${contents})mlac\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${text}")
