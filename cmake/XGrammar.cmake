# XGrammar, the engine of structured output, as the static library `xgrammar`.
include_guard(GLOBAL)
include(${CMAKE_CURRENT_LIST_DIR}/Download.cmake)

# Replaces a text in a file, unless an earlier run has.
function(mlac_patch file old new)
  file(READ ${file} text)
  string(FIND "${text}" "${new}" done)
  string(FIND "${text}" "${old}" place)
  if(done EQUAL -1 AND place EQUAL -1)
    message(FATAL_ERROR "${file} does not have the text to patch: ${old}")
  elseif(done EQUAL -1)
    string(REPLACE "${old}" "${new}" text "${text}")
    file(WRITE ${file} "${text}")
  endif()
endfunction()

block()
  mlac_download("XGrammar, which -DMLAC_XGRAMMAR=OFF leaves out" PINS ${CMAKE_CURRENT_LIST_DIR}/xgrammar.txt
                INTO ${PROJECT_BINARY_DIR}/xgrammar PIP --no-binary xgrammar
                PATTERNS xgrammar-*/cpp/* xgrammar-*/include/* */picojson/picojson.h */dlpack/include/*)
  file(GLOB root ${PROJECT_BINARY_DIR}/xgrammar/xgrammar-*)
  file(GLOB sources ${root}/cpp/*.cc ${root}/cpp/support/recursion_guard.cc)
  file(GLOB styles ${root}/cpp/converter_ext/*.cc)
  list(APPEND sources ${styles})

  # Three repairs to JSON strings. One with a length could hold control characters, which JSON forbids.
  set(converter ${root}/cpp/json_schema_converter.cc)
  mlac_patch(${converter} [[{{'"', '"'}, {'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}, true]]
                          [[{{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}, true]])
  # One with only a least length could hold no escape, and so no line break.
  mlac_patch(${converter} [[int32_t body = Repeat(rule_name + "_characters"]] [[if (spec.max_length == -1)
        return Sequence({ByteString("\""), Repeat(rule_name + "_start", character, spec.min_length, spec.min_length),
                         RuleRef(kBasicStringSub)});
      const auto body = Repeat(rule_name + "_characters"]])
  # A pattern that has no automaton became a grammar that could write quotes.
  mlac_patch(${converter} "// Keep regex conversion independent."
                          [[XGRAMMAR_CHECK(!json_string) << "its syntax is not supported, or it needs an escape"; //]])

  add_library(xgrammar STATIC ${sources})
  set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(xgrammar SYSTEM PUBLIC ${root}/include ${root}/3rdparty/dlpack/include
                                             PRIVATE ${root}/3rdparty/picojson)
  # text/grammar defines where its errors and warnings go.
  target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0
                                              XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
  target_compile_options(xgrammar PRIVATE -w)

  # Only what walks the vocabulary or builds automata is worth the optimiser's time, which is most of the build's.
  set(hot "/(compiled_grammar|earley_parser|fsm|grammar_compiler|grammar_matcher|tokenizer_info).cc$")
  foreach(source IN LISTS sources)
    if(source MATCHES ${hot})
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O2)
    else()
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O0)
    endif()
  endforeach()
endblock()
