#include "text/chat/ChatFormat.h"

#include "support/Error.h"

#include <algorithm>
#include <array>

namespace mlac {
namespace {

using enum ChatFormat::Arguments;

constexpr std::array<ChatFormat, 9> kFormats = {{
    {.name = "deepseek-v3",
     .callsBegin = "<｜tool▁calls▁begin｜>",
     .callBegin = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .nameEnd = "\n```json\n",
     .callEnd = "\n```<｜tool▁call▁end｜>",
     .separator = "\n",
     .callsEnd = "<｜tool▁calls▁end｜>"},
    {.name = "deepseek-v3.1",
     .callsBegin = "<｜tool▁calls▁begin｜>",
     .callBegin = "<｜tool▁call▁begin｜>",
     .nameEnd = "<｜tool▁sep｜>",
     .callEnd = "<｜tool▁call▁end｜>",
     .callsEnd = "<｜tool▁calls▁end｜>"},
    {.name = "deepseek-v3.2",
     .arguments = TypedTags,
     .callsBegin = "<｜DSML｜function_calls>\n",
     .callBegin = "<｜DSML｜invoke name=\"",
     .nameEnd = "\">\n",
     .callEnd = "</｜DSML｜invoke>\n",
     .callsEnd = "</｜DSML｜function_calls>",
     .keyBegin = "<｜DSML｜parameter name=\"",
     .keyEnd = R"(" string="true">)",
     .jsonKeyEnd = R"(" string="false">)",
     .valueEnd = "</｜DSML｜parameter>\n",
     .grammarStyle = "deepseek_xml"},
    {.name = "deepseek-v4",
     .arguments = TypedTags,
     .callsBegin = "<｜DSML｜tool_calls>\n",
     .callBegin = "<｜DSML｜invoke name=\"",
     .nameEnd = "\">\n",
     .callEnd = "</｜DSML｜invoke>\n",
     .callsEnd = "</｜DSML｜tool_calls>",
     .keyBegin = "<｜DSML｜parameter name=\"",
     .keyEnd = R"(" string="true">)",
     .jsonKeyEnd = R"(" string="false">)",
     .valueEnd = "</｜DSML｜parameter>\n",
     .grammarStyle = "deepseek_xml"},
    {.name = "deepseek-v4.1",
     .arguments = TypedTags,
     .callsBegin = "<｜DSML｜ calls>\n",
     .callBegin = "<｜DSML｜ invoke name=\"",
     .nameEnd = "\">\n",
     .callEnd = "</｜DSML｜ invoke>\n",
     .callsEnd = "</｜DSML｜ calls>",
     .keyBegin = "<｜DSML｜ parameter name=\"",
     .keyEnd = R"(" string="true">)",
     .jsonKeyEnd = R"(" string="false">)",
     .valueEnd = "</｜DSML｜ parameter>\n",
     .grammarStyle = "deepseek_v4_1_xml"},
    {.name = "glm-4.7",
     .arguments = PlainTags,
     .callBegin = "<tool_call>",
     .callEnd = "</tool_call>",
     .keyBegin = "<arg_key>",
     .keyEnd = "</arg_key><arg_value>",
     .valueEnd = "</arg_value>",
     .grammarStyle = "glm_xml"},
    {.name = "kimi-k2",
     .callsBegin = "<|tool_calls_section_begin|>",
     .callBegin = "<|tool_call_begin|>",
     .nameEnd = "<|tool_call_argument_begin|>",
     .callEnd = "<|tool_call_end|>",
     .callsEnd = "<|tool_calls_section_end|>",
     .namesCallsById = true,
     .sortsToolKeys = true},
    {.name = "qwen-hermes",
     .arguments = Envelope,
     .callBegin = "<tool_call>\n{\"name\": \"",
     .nameEnd = R"(", "arguments": )",
     .callEnd = "}\n</tool_call>",
     .separator = "\n"},
    {.name = "qwen-xml",
     .arguments = PlainTags,
     .callBegin = "<tool_call>\n<function=",
     .nameEnd = ">\n",
     .callEnd = "</function>\n</tool_call>",
     .separator = "\n",
     .keyBegin = "<parameter=",
     .keyEnd = ">\n",
     .valueEnd = "\n</parameter>\n",
     .grammarStyle = "qwen_xml"},
}};

std::string writeArguments(const ChatFormat &format, const OrderedJson &arguments) {
  if (!format.hasTags())
    return spacedJson(arguments);
  std::string text;
  for (const auto &[key, value] : arguments.items()) {
    const bool isMarkedAsJson = !value.is_string() && format.arguments == TypedTags;
    text += concat(format.keyBegin, key, isMarkedAsJson ? format.jsonKeyEnd : format.keyEnd,
                   value.is_string() ? value.get<std::string>() : spacedJson(value), format.valueEnd);
  }
  return text;
}

} // namespace

std::string_view ChatFormat::opener() const {
  const std::string_view marker = callsBegin.empty() ? callBegin : callsBegin;
  return marker.substr(0, marker.find('>') + 1);
}

std::string_view ChatFormat::closer() const {
  return callEnd.substr(0, callEnd.rfind('>') + 1).substr(callEnd.rfind('<'));
}

std::string ChatFormat::allMarkers() const {
  return concat(callsBegin, callBegin, nameEnd, keyBegin, keyEnd, valueEnd, callEnd, callsEnd);
}

std::string ChatFormat::write(const OrderedJson &calls) const {
  std::string text(callsBegin);
  for (int64_t number = 0; const OrderedJson &call : calls) {
    const std::string tool = call.at("name");
    text += concat(number == 0 ? "" : separator, callBegin, namesCallsById ? numberedCallId(tool, number) : tool,
                   nameEnd, writeArguments(*this, call.at("arguments")), callEnd);
    ++number;
  }
  return text.append(callsEnd);
}

std::span<const ChatFormat> ChatFormat::all() { return kFormats; }

const ChatFormat &ChatFormat::named(std::string_view name) {
  std::string names;
  for (const ChatFormat &format : kFormats) {
    if (format.name == name)
      return format;
    names.append(names.empty() ? "" : ", ").append(format.name);
  }
  fail("there is no chat format ", excerpt(name), "; mlac has ", names);
}

std::string numberedCallId(std::string_view tool, int64_t number) { return concat("functions.", tool, ':', number); }

bool isToolName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxToolNameBytes && name.find_first_of(kNotInToolNames) == name.npos &&
         std::ranges::none_of(name, [](uint8_t byte) { return byte < ' '; });
}

} // namespace mlac
