#include "text/chat/AnswerParser.h"

#include "support/Error.h"
#include "text/chat/TextStream.h"

#include <gmock/gmock.h>

#include <random>

namespace mlac {

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-anonymous-namespace): GoogleTest finds it by name.
static void PrintTo(const ChatEvent &event, std::ostream *out) {
  *out << static_cast<int>(event.kind) << ' ' << spacedJson(event.text);
}

namespace {

using enum ChatEvent::Kind;
using Events = std::vector<ChatEvent>;

AnswerSyntax syntaxOf(const ChatFormat &format, bool holdsCalls = false) {
  static const auto types = std::make_shared<const ParameterTypes>(OrderedJson::parse(R"([{"function": {"name": "f",
    "parameters": {"$defs": {"text": {"enum": ["1"]}, "loop": {"$ref": "#/$defs/loop"}}, "properties": {
      "s": {"type": "string"}, "i": {"type": "integer"}, "b": {"type": "boolean"}, "l": {"type": "array"},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "ref": {"$ref": "#/$defs/text"},
      "loop": {"$ref": "#/$defs/loop"}}}}}])"));
  return {.reasoning = Reasoning::Optional, .calls = &format, .types = types, .holdsCalls = holdsCalls};
}

/// Cuts the bytes at random, also within characters.
Events parse(const AnswerSyntax &syntax, std::string_view bytes, bool wasCut = false, unsigned seed = 0) {
  std::minstd_rand random(seed + 1);
  TextStream stream;
  AnswerParser parser(syntax);
  Events events;
  const auto add = [&](const Events &more) {
    for (const ChatEvent &event : more)
      addEvent(events, event);
  };
  while (!bytes.empty()) {
    const std::string_view token = bytes.substr(0, 1 + random() % (1 + uint64_t{seed} * seed));
    bytes.remove_prefix(token.size());
    add(parser.push(stream.push(token)));
  }
  add(parser.finish(wasCut));
  return events;
}

std::string callOf(const ChatFormat &format, const OrderedJson &arguments) {
  return format.write(OrderedJson::array({{{"name", "f"}, {"arguments", arguments}}}));
}

Events oneCall(const std::string &arguments) { return {{CallStart, "f"}, {Arguments, arguments}, {CallEnd}}; }

TEST(AnswerParser, EveryWayOfCuttingGivesTheEventsThatWereWritten) {
  std::mt19937 random(14); // NOLINT(bugprone-random-generator-seed)
  for (const ChatFormat &format : ChatFormat::all()) {
    const std::vector<std::string_view> bits = {
        "a", "  ", "\n", "\"", "\\", "<", "</", "😀", "10001", "{}", kReasoningEnd, format.opener(), "true"};
    const auto text = [&] {
      std::string made;
      for (size_t count = random() % 5; count > 0; --count)
        made += bits[random() % bits.size()];
      return random() % 4 == 0 ? concat(made, format.closer(), "x", format.valueEnd, "x") : made;
    };
    for (int round = 0; round < 12; ++round) {
      Events wanted = {{ChatEvent::Kind::Reasoning, "Hm <\n so."}, {Text, "  Let me </"}};
      OrderedJson calls = OrderedJson::array();
      for (size_t count = 1 + random() % 3; count > 0; --count) {
        OrderedJson arguments = OrderedJson::object();
        const OrderedJson values = {{"s", text()}, {"i", -7}, {"l", {text(), {{"é", nullptr}}}}, {"b", false}};
        for (const auto &[key, value] : values.items())
          if (random() % 3 != 0)
            arguments[key] = value;
        calls.push_back({{"name", "f"}, {"arguments", arguments}});
        std::ranges::copy(oneCall(spacedJson(arguments)), std::back_inserter(wanted));
      }
      const std::string output = "<think>\nHm <\n so.\n</think>\n\n  Let me </\n\n" + format.write(calls) + "\n";
      for (unsigned seed = 0; seed < 8; ++seed)
        ASSERT_EQ(parse(syntaxOf(format, seed % 2 == 1), output, false, seed), wanted) << output;
    }
  }
}

TEST(AnswerParser, ArgumentsGoOutAsTheyCome) {
  for (const ChatFormat &format : ChatFormat::all())
    for (const OrderedJson &arguments :
         {OrderedJson({{"s", "all up to here"}}), OrderedJson({{"maybe", "all up to here"}}),
          OrderedJson({{"l", {"all up to here"}}})}) {
      const std::string call = callOf(format, arguments);
      const Events events = AnswerParser(syntaxOf(format)).push(call.substr(0, call.find(" here")));
      ASSERT_EQ(events.size(), 2U) << call;
      EXPECT_THAT(events[1].text, testing::EndsWith("\"all up to"));
    }
}

TEST(AnswerParser, ACutCallIsNeverTextAndTakesNoOtherWithIt) {
  for (const ChatFormat &format : ChatFormat::all()) {
    const OrderedJson call = {{"name", "f"}, {"arguments", {{"s", "a"}, {"i", 1}}}};
    const std::string output = format.write(OrderedJson::array({call, call}));
    const size_t firstEnd = output.find(format.closer()) + format.closer().size();
    for (size_t length = 4; length < output.size(); ++length) {
      const Events events = parse(syntaxOf(format, true), output.substr(0, length), true, 5);
      EXPECT_GE(events.size(), length < firstEnd ? 0U : 3U);
      for (size_t i = 0; i < events.size(); ++i)
        ASSERT_TRUE(events[i].text.ends_with("<") || // which may as well be text
                    events[i] == oneCall(R"({"s": "a", "i": 1})")[i % 3])
            << output.substr(0, length);
    }
    EXPECT_EQ(parse(syntaxOf(format), output.substr(0, output.rfind('1')), true).back().kind, CallCut);
  }
}

TEST(AnswerParser, AMalformedCallIsTextUnlessItHasGoneOut) {
  for (const ChatFormat &format : ChatFormat::all()) {
    std::string output = "So.\n" + callOf(format, {{"l", {1, 2}}});
    output.replace(output.find("2]"), 2, "oops");
    output.erase(output.find_last_not_of('\n') + 1);
    EXPECT_EQ(parse(syntaxOf(format, true), output), (Events{{Text, output}}));
    const Events streamed = parse(syntaxOf(format), output);
    ASSERT_EQ(streamed.size(), 4U) << output;
    EXPECT_FALSE(Json::accept(streamed[2].text));

    const std::string prose = concat("Write ", format.opener(), " and then a name. ");
    EXPECT_EQ(parse(syntaxOf(format), prose), (Events{{Text, prose}}));
    EXPECT_EQ(parse(syntaxOf(format), "<think>" + prose + "</think>a"),
              (Events{{ChatEvent::Kind::Reasoning, prose.substr(0, prose.size() - 1)}, {Text, "a"}}));
  }
}

TEST(AnswerParser, TheSchemaTypesAnUnquotedValue) {
  const auto read = [](const char *key, const char *value) {
    const std::string output = concat("<tool_call>f\n<arg_key>", key, "</arg_key>\n<arg_value>", value, "</arg_value>");
    return OrderedJson::parse(parse(syntaxOf(ChatFormat::named("glm-4.7")), output + "\n</tool_call>")[1].text)[key];
  };
  EXPECT_EQ(read("s", "null"), "null");
  EXPECT_EQ(read("maybe", "None"), nullptr);
  EXPECT_EQ(read("maybe", "10001"), "10001");
  EXPECT_EQ(read("ref", "1"), "1");
  EXPECT_EQ(read("i", " 3 "), 3);
  EXPECT_EQ(read("i", "three"), "three");
  EXPECT_EQ(read("b", "True"), true);
  EXPECT_EQ(read("loop", "[1]"), OrderedJson::array({1}));
  EXPECT_EQ(read("unknown", "\"a\""), "\"a\"");
}

TEST(AnswerParser, AnEnvelopeMayHaveAnyOrder) {
  const AnswerSyntax syntax = syntaxOf(ChatFormat::named("qwen-hermes"));
  for (const char *envelope : {R"({"arguments":{"i":1},"name":"f"})", R"({ "name" : "f", "parameters": {"i": 1}})",
                               R"({"name": "f", "arguments": "{\"i\": 1}"})"})
    EXPECT_EQ(parse(syntax, concat("<tool_call>", envelope, "</tool_call>")), oneCall(R"({"i": 1})"));
  EXPECT_EQ(parse(syntax, R"(<tool_call>{"name": "f"}</tool_call>)"), oneCall("{}"));
}

TEST(AnswerParser, KeysMayFollowAnEnvelopesArguments) {
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {"i": 1} , "id": 7, "a": ["}"]} </tool_call>)";
  for (unsigned seed = 0; seed < 8; ++seed)
    EXPECT_EQ(parse(syntaxOf(ChatFormat::named("qwen-hermes"), seed % 2 == 1), call, false, seed),
              oneCall(R"({"i": 1})"));
}

TEST(AnswerParser, ACallThatLacksPartOfItsEndTakesNoOtherAsItsValue) {
  const auto without = [](const ChatFormat &format, std::string_view part) {
    const OrderedJson call = {{"name", "f"}, {"arguments", {{"s", "a"}}}};
    std::string output = format.write(OrderedJson::array({call, call}));
    return output.erase(output.find(part), part.size());
  };
  const ChatFormat &qwen = ChatFormat::named("qwen-xml");
  Events both = oneCall(R"({"s": "a"})");
  std::ranges::copy(oneCall(R"({"s": "a"})"), std::back_inserter(both));
  for (unsigned seed = 0; seed < 8; ++seed)
    EXPECT_EQ(parse(syntaxOf(qwen, seed % 2 == 1), without(qwen, "</function>\n"), false, seed), both);
  for (const ChatFormat &format : ChatFormat::all()) {
    if (!format.hasTags())
      continue;
    for (const std::string_view part : {format.closer(), format.callEnd})
      EXPECT_EQ(parse(syntaxOf(format, true), without(format, part)), (Events{{Text, without(format, part)}}));
  }
}

TEST(AnswerParser, OnlyAnEnforcedValueLosesItsPadding) {
  const OrderedJson schema = OrderedJson::parse(R"({"additionalProperties": {"const": "z "}, "properties": {
      "e": {"enum": [", ", ",", " ;", "5", 6]}, "p": {"type": "string", "pattern": "^[a-z]+$"},
      "free": {"type": "string", "format": "password"}, "either": {"anyOf": [{"const": "a"}, {"type": "string"}]}}})");
  const OrderedJson tools = {{{"function", {{"name", "f"}, {"parameters", schema}}}},
                             {{"function", {{"name", "g"}, {"parameters", schema}}}}};
  const auto types = std::make_shared<const ParameterTypes>(tools, std::set<std::string>{"f"});
  for (const char *name : {"glm-4.7", "qwen-xml"}) {
    const ChatFormat &format = ChatFormat::named(name);
    const auto read = [&](const char *tool, const char *key, const char *value) {
      const std::string call = format.write(OrderedJson::array({{{"name", tool}, {"arguments", {{key, value}}}}}));
      return OrderedJson::parse(parse({.calls = &format, .types = types}, call)[1].text)[key];
    };
    EXPECT_EQ(read("f", "e", ", "), ", ");
    EXPECT_EQ(read("f", "e", ","), ",");
    EXPECT_EQ(read("f", "e", "\t, \n"), ", ");
    EXPECT_EQ(read("f", "e", "  ; "), " ;");
    EXPECT_EQ(read("f", "e", "5"), "5");
    EXPECT_EQ(read("f", "e", " 6"), 6);
    EXPECT_EQ(read("f", "p", " a\n"), "a");
    EXPECT_EQ(read("f", "unlisted", " z  "), "z ");
    EXPECT_EQ(read("f", "free", " a "), " a ");
    EXPECT_EQ(read("f", "either", " b "), " b ");
    EXPECT_EQ(read("g", "p", "  x\n"), "  x\n");
  }
}

TEST(AnswerParser, ItLooksOnlyForWhatItIsAsked) {
  const ChatFormat &format = ChatFormat::named("kimi-k2");
  const std::string call = callOf(format, OrderedJson::object()), output = " <think>a</think>" + call + " ";
  EXPECT_EQ(parse({}, output), (Events{{Text, output}}));
  EXPECT_EQ(parse({.reasoning = Reasoning::Open}, output),
            (Events{{ChatEvent::Kind::Reasoning, "a"}, {Text, call + " "}}));
  EXPECT_EQ(parse({.reasoning = Reasoning::Open, .calls = &format, .callsEndReasoning = false}, call),
            (Events{{ChatEvent::Kind::Reasoning, call}}));
  EXPECT_EQ(parse({.reasoning = Reasoning::Open, .calls = &format}, call + "</think>"), oneCall("{}"));
  EXPECT_EQ(parse({.calls = &format, .endsAfterCall = true}, call + call + "a"), oneCall("{}"));
}

} // namespace
} // namespace mlac
