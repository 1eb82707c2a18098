# Only the headers: both libraries are loaded when a download needs them.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
find_path(OPENSSL_INCLUDE_DIR openssl/evp.h REQUIRED)

add_library(mlac-hub STATIC Cache.cpp Digest.cpp Downloader.cpp Http.cpp Hub.cpp Names.cpp Remote.cpp Settings.cpp)
target_include_directories(mlac-hub SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${OPENSSL_INCLUDE_DIR})
target_compile_definitions(mlac-hub PRIVATE MLAC_VERSION="${PROJECT_VERSION}")
target_link_libraries(mlac-hub PUBLIC mlac-support)
