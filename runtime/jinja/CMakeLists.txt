add_library(mlac-jinja STATIC
  Access.cpp Arithmetic.cpp Authorship.cpp Call.cpp Comparison.cpp ExpressionParser.cpp Expressions.cpp Filters.cpp
  Formatting.cpp Globals.cpp Json.cpp Lexer.cpp Loop.cpp Markers.cpp Methods.cpp Numbers.cpp Parser.cpp Printing.cpp
  Scope.cpp SequenceFilters.cpp Statements.cpp StringMethods.cpp Strings.cpp Template.cpp Tests.cpp TokenCursor.cpp
  Unicode.cpp Value.cpp Workspace.cpp)
target_include_directories(mlac-jinja SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(mlac-jinja PUBLIC mlac-support PRIVATE mlac-text ${UTF8PROC_LIBRARY})
# The files are small and many, and the standard headers would take most of their time.
target_precompile_headers(mlac-jinja PRIVATE <algorithm> <cmath> <memory> <span> <sstream> <unordered_map> <vector>)
