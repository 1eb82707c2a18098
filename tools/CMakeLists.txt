add_library(mlac-tool-main STATIC ToolMain.cpp)
target_link_libraries(mlac-tool-main PUBLIC CLI11::CLI11)
target_compile_definitions(mlac-tool-main PRIVATE MLAC_VERSION="${PROJECT_VERSION}")

add_library(mlac-output-guard STATIC OutputGuard.cpp)
target_link_libraries(mlac-output-guard PUBLIC mlac-runtime)

# The static libraries are preferred, so that mlac-run starts on a host that has none of them. Only Debian's libedit
# needs libbsd.
find_path(EDIT_INCLUDE_DIR histedit.h REQUIRED)
find_library(EDIT_LIBRARY NAMES libedit.a edit REQUIRED)
find_library(TINFO_LIBRARY NAMES libtinfo.a tinfo REQUIRED)
find_library(BSD_LIBRARY libbsd.a)

add_executable(mlac-run
  run/Arguments.cpp run/Bench.cpp run/Chat.cpp run/Continue.cpp run/LineEditor.cpp run/main.cpp run/Score.cpp
  run/Speaker.cpp run/Terminal.cpp run/TokenFile.cpp)
target_include_directories(mlac-run SYSTEM PRIVATE ${EDIT_INCLUDE_DIR})
target_link_libraries(mlac-run PRIVATE mlac-output-guard mlac-runtime mlac-tool-main
  ${EDIT_LIBRARY} ${TINFO_LIBRARY} $<$<BOOL:${BSD_LIBRARY}>:${BSD_LIBRARY}>)

add_subdirectory(serve)

add_library(mlac-driver STATIC
  compile/Compile.cpp compile/Fitting.cpp compile/Input.cpp compile/Options.cpp compile/ProgressBar.cpp
  compile/Report.cpp compile/TextFiles.cpp
  compile/tuning/Search.cpp compile/tuning/ShortModel.cpp compile/tuning/TrialBuilder.cpp compile/tuning/TrialSteps.cpp
  compile/tuning/Tuning.cpp)
target_link_libraries(mlac-driver PUBLIC mlac-codegen mlac-hub mlac-output-guard mlac-passes)
mlac_use_dialects(mlac-driver)

add_executable(mlac-compile compile/main.cpp)
target_link_libraries(mlac-compile PRIVATE mlac-driver mlac-families mlac-tool-main)

add_executable(mlac-opt opt/main.cpp)
target_link_libraries(mlac-opt PRIVATE mlac-output-guard mlac-passes)
