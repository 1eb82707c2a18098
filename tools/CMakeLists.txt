add_library(mlac-tool-main STATIC ModelName.cpp ToolMain.cpp Usage.cpp)
target_link_libraries(mlac-tool-main PUBLIC CLI11::CLI11 PRIVATE mlac-runtime mlac-store)
target_compile_definitions(mlac-tool-main PRIVATE MLAC_VERSION="${PROJECT_VERSION}")

# The static libraries are preferred, so that mlac-run starts on a host that has none of them. Only Debian's libedit
# needs libbsd.
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY NAMES libedit.a edit REQUIRED)
find_library(TINFO_LIBRARY NAMES libtinfo.a tinfo REQUIRED)
find_library(BSD_LIBRARY libbsd.a)

add_executable(mlac-run
  run/AnswerScreen.cpp run/Arguments.cpp run/Bench.cpp run/Chat.cpp run/Continue.cpp run/LineEditor.cpp run/main.cpp run/Score.cpp
  run/Speaker.cpp run/Terminal.cpp run/TokenFile.cpp)
target_include_directories(mlac-run SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
target_link_libraries(mlac-run PRIVATE mlac-runtime mlac-text mlac-tool-main
  ${EDIT_LIBRARY} ${TINFO_LIBRARY} $<$<BOOL:${BSD_LIBRARY}>:${BSD_LIBRARY}>)

add_executable(mlac-serve serve/main.cpp)
target_link_libraries(mlac-serve PRIVATE mlac-server mlac-tool-main)

add_executable(mlac-models models/Description.cpp models/main.cpp)
target_link_libraries(mlac-models PRIVATE mlac-runtime mlac-store mlac-tool-main)

add_executable(mlac-compile compile/main.cpp compile/ProgressBar.cpp)
target_link_libraries(mlac-compile PRIVATE mlac-driver mlac-tool-main)

add_executable(mlac-opt opt/main.cpp)
target_link_libraries(mlac-opt PRIVATE mlac-dumps mlac-passes mlac-runtime)
