# Only the headers: both libraries are loaded when a download needs them.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
find_path(OPENSSL_INCLUDE_DIR openssl/evp.h REQUIRED)

add_library(mlac-hub STATIC
  hub/Cache.cpp hub/Digest.cpp hub/Downloader.cpp hub/Http.cpp hub/Hub.cpp hub/Names.cpp hub/Remote.cpp hub/Settings.cpp)
target_include_directories(mlac-hub SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${OPENSSL_INCLUDE_DIR})
target_compile_definitions(mlac-hub PRIVATE MLAC_VERSION="${PROJECT_VERSION}")
mlac_use_support(mlac-hub)

mlac_embed(EmbeddedTuning.inc h100.json=${CMAKE_CURRENT_SOURCE_DIR}/tuning/h100.json)

# The scripts run in this order.
set(page_files page.html page.css common.js fit.js layout.js layer.js profile.js main.js)
list(TRANSFORM page_files REPLACE "(.+)" "\\1=${CMAKE_CURRENT_SOURCE_DIR}/explain/page/\\1"
  OUTPUT_VARIABLE page_entries)
mlac_embed(EmbeddedPage.inc ${page_entries})

# Apart from the driver, since mlac-opt prints too.
add_library(mlac-dumps STATIC dumps/Layers.cpp dumps/Listing.cpp)
mlac_use_dialects(mlac-dumps)

add_library(mlac-driver STATIC
  ArtifactParts.cpp Compile.cpp Fitting.cpp Input.cpp Offloading.cpp Options.cpp Outline.cpp Report.cpp TextFiles.cpp
  explain/Capacity.cpp explain/Explanation.cpp explain/LayerViews.cpp
  tuning/Search.cpp tuning/ShortModel.cpp tuning/TrialBuilder.cpp tuning/TrialSteps.cpp tuning/Tuning.cpp
  tuning/TuningFile.cpp
  EmbeddedPage.inc EmbeddedTuning.inc)
target_link_libraries(mlac-driver PUBLIC mlac-codegen mlac-dumps mlac-hub mlac-passes mlac-text)
# Whoever compiles needs the families, and objects do not pass through an archive.
target_link_libraries(mlac-driver INTERFACE $<TARGET_OBJECTS:mlac-families>)
mlac_use_dialects(mlac-driver)

add_subdirectory(store)
