# The static libraries are preferred, so that the tools run on a host that has neither.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)

add_library(mlac-text STATIC
  chat/AnswerParser.cpp chat/BuiltInTemplates.cpp chat/CallGrammar.cpp chat/ChatFormat.cpp chat/Dialogue.cpp
  chat/ModelText.cpp chat/ParameterTypes.cpp chat/Scanning.cpp chat/TemplateTraits.cpp chat/TextSettings.cpp
  chat/TextStream.cpp chat/ToolHistory.cpp chat/TypeScriptTools.cpp
  jinja/Access.cpp jinja/Arithmetic.cpp jinja/Authorship.cpp jinja/Call.cpp jinja/Comparison.cpp
  jinja/ExpressionParser.cpp jinja/Expressions.cpp jinja/Filters.cpp jinja/Formatting.cpp jinja/Globals.cpp
  jinja/Json.cpp jinja/Lexer.cpp jinja/Loop.cpp jinja/Markers.cpp jinja/Methods.cpp jinja/Numbers.cpp jinja/Parser.cpp
  jinja/Printing.cpp jinja/Scope.cpp jinja/SequenceFilters.cpp jinja/Statements.cpp jinja/StringMethods.cpp
  jinja/Strings.cpp jinja/Template.cpp jinja/Tests.cpp jinja/TokenCursor.cpp jinja/Unicode.cpp jinja/Value.cpp
  jinja/Workspace.cpp
  tokenizer/AddedTokens.cpp tokenizer/Bpe.cpp tokenizer/EncodingCache.cpp tokenizer/MarkerGuard.cpp tokenizer/Nfc.cpp
  tokenizer/OrderedJson.cpp tokenizer/Pattern.cpp tokenizer/PatternSyntax.cpp tokenizer/PreTokenizer.cpp
  tokenizer/Setting.cpp tokenizer/Tiktoken.cpp tokenizer/Tokenizer.cpp
  tokenizer/Unicode.cpp tokenizer/Utf8.cpp tokenizer/Vocabulary.cpp)
target_include_directories(mlac-text SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(mlac-text PRIVATE ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
mlac_use_support(mlac-text)

add_subdirectory(grammar)
