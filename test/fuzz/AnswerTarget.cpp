#include "support/Error.h"
#include "test/fuzz/Target.h"
#include "text/chat/AnswerParser.h"
#include "text/chat/TextStream.h"
#include "text/tokenizer/Utf8.h"

namespace mlac::fuzz {
namespace {

using Kind = ChatEvent::Kind;

std::vector<ChatEvent> parse(const AnswerSyntax &syntax, std::string_view bytes, size_t tokenBytes, bool wasCut) {
  TextStream stream;
  AnswerParser parser(syntax);
  std::vector<ChatEvent> events;
  const auto add = [&](const std::vector<ChatEvent> &more) {
    for (const ChatEvent &event : more) {
      require(!findInvalidUtf8(event.text), "each event is UTF-8");
      addEvent(events, event);
    }
  };
  for (size_t start = 0; start < bytes.size(); start += tokenBytes)
    add(parser.push(stream.push(bytes.substr(start, tokenBytes))));
  add(parser.push(stream.finish()));
  add(parser.finish(wasCut));
  return events;
}

void checkCalls(const std::vector<ChatEvent> &events, bool areHeld) {
  bool inCall = false;
  for (const auto &[kind, text] : events) {
    require(inCall == (kind == Kind::Arguments || kind == Kind::CallEnd || kind == Kind::CallCut), "calls nest");
    require(kind != Kind::CallStart || isToolName(text), "a call has a name");
    require(!areHeld || kind != Kind::Arguments || Json::parse(text).is_object(), "a held call has an object");
    inCall = kind == Kind::CallStart || kind == Kind::Arguments;
  }
  require(!inCall, "each call ends");
}

/// The first byte chooses the format, and the second the options.
void exerciseAnswer(std::string_view input) {
  static const auto types = std::make_shared<const ParameterTypes>(OrderedJson::parse(R"([{"function": {"name": "f",
      "parameters": {"properties": {"s": {"type": "string"}, "n": {"type": ["string", "null", "number"]},
                                    "l": {"type": "array"}}}}}])"));
  if (input.size() < 2 || findInvalidUtf8(input))
    fail("the input is too short, or is not UTF-8");
  const auto option = [&](int bit) { return (input[1] >> bit & 1) != 0; };
  const AnswerSyntax syntax = {.reasoning = option(0) ? Reasoning::Open : Reasoning::Optional,
                               .calls = &ChatFormat::all()[static_cast<uint8_t>(input[0]) % ChatFormat::all().size()],
                               .types = types,
                               .endsAfterCall = option(1),
                               .holdsCalls = option(2)};
  const std::vector<ChatEvent> whole = parse(syntax, input.substr(2), input.size(), option(3));
  checkCalls(whole, syntax.holdsCalls);
  for (const size_t tokenBytes : {1, 7})
    require(parse(syntax, input.substr(2), tokenBytes, option(3)) == whole, "the cuts between tokens change nothing");
}

} // namespace

Target answerTarget() {
  const OrderedJson calls = OrderedJson::parse(R"([{"name": "g", "arguments": {}},
      {"name": "f", "arguments": {"s": " é\n", "n": null, "l": [{"a": "<"}], "other": 1.5}}])");
  std::vector<std::string> seeds;
  for (char index = 0; const ChatFormat &format : ChatFormat::all()) {
    seeds.push_back(std::string{index, 0} + "<think>\nHm.\n</think>\n\nSo <\n" + format.write(calls));
    seeds.push_back(std::string{index++, 5} + "Hm." + format.write(calls) + "\nDone.");
  }
  return {"answer", seeds, exerciseAnswer};
}

} // namespace mlac::fuzz
