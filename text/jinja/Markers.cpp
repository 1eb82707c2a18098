#include "text/jinja/Markers.h"

#include "text/jinja/Unicode.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

/// A template may build a marker of such a name, as in `'<|' + message.role + '|>'`.
bool isWord(const OrderedJson &value) {
  return value.is_string() && std::ranges::all_of(value.get_ref<const std::string &>(), [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
         });
}

void addSources(std::vector<Source> &sources, const OrderedJson &value, Author author) {
  if (value.is_string())
    sources.push_back({value.get_ref<const std::string &>(), author});
  if (!value.is_structured())
    return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (value.is_object())
      sources.push_back({item.key(), author});
    addSources(sources, *item, author);
  }
}

void addMessage(std::vector<Source> &sources, const OrderedJson &message) {
  if (!message.is_object())
    return addSources(sources, message, Author::Other);
  const auto role = message.find("role");
  const Author author = role != message.end() && *role == "assistant" ? Author::Assistant : Author::Other;
  for (auto item = message.begin(); item != message.end(); ++item) {
    sources.push_back({item.key(), author});
    if (item != role || !isWord(*item))
      addSources(sources, *item, author);
  }
}

/// Between them they have each role that templates know. Many templates refuse some of them.
std::vector<OrderedJson> sampleChats() {
  const auto chatOf = [](std::initializer_list<const char *> roles) {
    OrderedJson messages = OrderedJson::array();
    for (const char *role : roles)
      messages.push_back({{"role", role}, {"content", "a"}});
    return messages;
  };
  std::vector<OrderedJson> chats = {chatOf({"user"}), chatOf({"user", "assistant", "user"})};
  for (const char *role : {"system", "developer"})
    chats.push_back(chatOf({role, "user"}));
  for (const char *role : {"tool", "function", "observation", "ipython"})
    chats.push_back(chatOf({"user", "assistant", role}));
  for (const OrderedJson &arguments : {OrderedJson("{}"), OrderedJson({{"a", "a"}})}) {
    const OrderedJson function = {{"name", "a"}, {"arguments", arguments}};
    OrderedJson &messages = chats.emplace_back(chatOf({"user", "assistant", "tool"}));
    messages[1]["reasoning_content"] = "a";
    messages[1]["tool_calls"].push_back({{"id", "a"}, {"type", "function"}, {"function", function}});
  }
  return chats;
}

/// Some vocabularies add runs of spaces or newlines, which are layout to a template and text to everyone.
std::vector<int32_t> visibleAddedTokens(const Tokenizer &tokenizer, std::string_view text) {
  std::vector<int32_t> ids = tokenizer.addedTokensIn(text);
  std::erase_if(ids, [&](int32_t id) { return trimStart(tokenizer.spellingOf(id)).empty(); });
  return ids;
}

} // namespace

void flagAddedTokens(std::vector<bool> &markers, const Tokenizer &tokenizer, std::string_view text) {
  for (const int32_t id : visibleAddedTokens(tokenizer, text))
    markers[id] = true;
}

std::vector<Source> sourcesIn(const OrderedJson &variables) {
  std::vector<Source> sources;
  for (const auto &[name, value] : variables.get_ref<const OrderedJson::object_t &>()) {
    if (name == "messages")
      for (const OrderedJson &message : value)
        addMessage(sources, message);
    else if (name == "tools" || name == "tools_ts_str" || name == "documents" || name == "response_format" ||
             ((name == "reasoning_effort" || name == "thinking") && !isWord(value)))
      addSources(sources, value, Author::Other);
  }
  return sources;
}

void flagMarkers(std::vector<bool> &markers, const Tokenizer &tokenizer, const Template &chatTemplate,
                 const OrderedJson &specialTokens) {
  for (const std::string_view literal : chatTemplate.literals())
    flagAddedTokens(markers, tokenizer, literal);

  constexpr Limits kLimits = {.steps = 200'000, .textBytes = 2 * kMaxSourceBytes};
  static const OrderedJson tools = OrderedJson::parse(R"([{"type": "function", "function":
      {"name": "a", "description": "a", "parameters": {"type": "object", "properties": {}}}}])");
  OrderedJson variables = specialTokens;
  variables["add_generation_prompt"] = true;
  for (const OrderedJson &messages : sampleChats()) {
    variables["messages"] = messages;
    variables["tools"] = messages.size() > 1 && messages[1].contains("tool_calls") ? tools : OrderedJson();
    for (const bool thinks : {false, true}) {
      variables["thinking"] = thinks;
      variables["enable_thinking"] = thinks;
      try {
        for (const int id : markersIn(chatTemplate.trace(variables, sourcesIn(variables), kLimits), tokenizer))
          markers[id] = true;
      } catch (const Error &) {
        continue; // a chat that it refuses shows no markers
      }
    }
  }
}

std::vector<int> markersIn(const TracedText &chat, const Tokenizer &tokenizer) {
  const std::string_view text = chat.text;
  std::vector<int> markers;
  size_t done = 0;
  for (const Passage &passage : chat.passages) {
    std::ranges::copy(visibleAddedTokens(tokenizer, text.substr(done, passage.begin - done)),
                      std::back_inserter(markers));
    done = passage.end;
  }
  std::ranges::copy(visibleAddedTokens(tokenizer, text.substr(done)), std::back_inserter(markers));
  return markers;
}

} // namespace mlac::jinja
