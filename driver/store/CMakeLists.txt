# It runs mlac-compile and links none of it, so that mlac-run and mlac-serve stay free of LLVM.
add_library(mlac-store STATIC Compiler.cpp Entry.cpp Source.cpp Store.cpp)
target_link_libraries(mlac-store PRIVATE mlac-hub mlac-runtime)
mlac_use_support(mlac-store)
