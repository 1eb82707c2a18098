# The static libraries are preferred, so that the tools run on a host that has neither.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)

add_library(mlac-text STATIC
  AddedTokens.cpp Bpe.cpp MarkerGuard.cpp Nfc.cpp OrderedJson.cpp Pattern.cpp PatternSyntax.cpp PreTokenizer.cpp
  Setting.cpp TextStream.cpp Tokenizer.cpp Unicode.cpp Utf8.cpp Vocabulary.cpp)
target_include_directories(mlac-text SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(mlac-text PUBLIC mlac-support PRIVATE ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
