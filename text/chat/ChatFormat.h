// How each family of models writes its tool calls. docs/reference/text.md lists the families.
#pragma once

#include "text/tokenizer/OrderedJson.h"

#include <span>

namespace mlac {

constexpr std::string_view kReasoningBegin = "<think>", kReasoningEnd = "</think>";

/// A table of markers, and a syntax for the arguments:
///
///     calls     = callsBegin call (separator call)* callsEnd
///     call      = callBegin NAME nameEnd arguments callEnd
///     arguments = a JSON object, or else (keyBegin KEY keyEnd VALUE valueEnd)*
///
/// The markers have the white space that templates write. A model may write more or less.
struct ChatFormat {
  enum class Arguments : uint8_t {
    Json,
    Envelope,  ///< JSON, and the markers around the name are themselves a JSON object, so they may come in any order
    TypedTags, ///< a VALUE is a raw string after `keyEnd`, and JSON after `jsonKeyEnd`
    PlainTags  ///< the tool's schema says which
  };

  std::string_view name;
  Arguments arguments = Arguments::Json;
  std::string_view callsBegin = {}, callBegin, nameEnd = {}, callEnd, separator = {}, callsEnd = {};
  std::string_view keyBegin = {}, keyEnd = {}, jsonKeyEnd = {}, valueEnd = {};
  std::string_view grammarStyle = "json"; ///< XGrammar's name for the arguments' syntax
  bool namesCallsById = false;            ///< NAME is the call's id: `functions.NAME:N`
  bool sortsToolKeys = false;             ///< its tokenizer class does so before the template sees them

  bool hasTags() const { return !keyBegin.empty(); }
  /// The first tag of `calls`, and the last of `call`.
  std::string_view opener() const;
  std::string_view closer() const;
  /// All the markers, one after another.
  std::string allMarkers() const;

  /// `calls` is a list of {"name": ..., "arguments": an object}.
  std::string write(const OrderedJson &calls) const;

  static std::span<const ChatFormat> all();
  /// Refuses an unknown name.
  static const ChatFormat &named(std::string_view name);
};

/// The id of a conversation's call number `number`, in a format that `namesCallsById`.
std::string numberedCallId(std::string_view tool, int64_t number);

/// Whether every format can write a tool of this name, and read it back.
bool isToolName(std::string_view name);
/// The bytes that no such name has, beside control characters.
constexpr std::string_view kNotInToolNames = " <>\"`\\{";
constexpr size_t kMaxToolNameBytes = 128;

} // namespace mlac
