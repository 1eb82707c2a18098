#include "text/chat/AnswerParser.h"

#include <algorithm>
#include <utility>

namespace mlac {
namespace {

using Kind = ChatEvent::Kind;
constexpr size_t kNowhere = std::string_view::npos;

std::string inQuotes(std::string_view text) { return spacedJson(text); }

/// The first place at which `test` does not rule a tag out, and its verdict. The text's end, where there is none.
template <class Test> std::pair<size_t, Match> findTag(std::string_view text, const Test &test) {
  for (size_t place = text.find('<'); place != kNowhere; place = text.find('<', place + 1))
    if (const Match match = test(text.substr(place)); match != Match::No)
      return {place, match};
  return {text.size(), Match::No};
}

/// Whether the call goes on from a value's end tag, or ends there, even if the model leaves out some of that end.
Match followsValue(const Lookahead &after, const ChatFormat &format) {
  const Lookahead unclosed = Lookahead(after).marker(format.callEnd.substr(0, format.callEnd.rfind('<')));
  return std::max({after.before(format.keyBegin), after.before(format.callEnd), after.before(format.closer()),
                   after.before(format.callBegin), unclosed.before(format.callBegin),
                   format.callsEnd.empty() ? Match::No : after.before(format.callsEnd)});
}

std::string toolOfId(std::string_view id) {
  if (constexpr std::string_view kPrefix = "functions."; id.starts_with(kPrefix))
    id.remove_prefix(kPrefix.size());
  if (const size_t last = id.find_last_not_of("0123456789"); last != kNowhere && id[last] == ':')
    id = id.substr(0, last);
  return std::string(id);
}

/// An unquoted value as JSON, if it is of one of these types other than a string.
std::optional<std::string> asJson(std::string_view text, JsonTypes types) {
  text = trimmed(text);
  // Qwen's template prints these as Python does, so its models do too.
  for (const auto &[python, json] : {std::pair("True", "true"), {"False", "false"}, {"None", "null"}})
    if (text == python)
      text = json;
  JsonScanner scanner; // for its limit on nesting
  if (text.starts_with('{') || text.starts_with('['))
    if (scanner.scan(text) != text.size() || scanner.match() != Match::Yes)
      return std::nullopt;
  // The library's parser would skip a byte-order mark, and stop at a NUL.
  if (text.starts_with('\xef') || text.find('\0') != kNowhere)
    return std::nullopt;
  const Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  // Where a string is not allowed either, the client had better see the type that the model chose.
  const bool fits = !types.has(JsonTypes::String) || (!parsed.is_string() && types.has(JsonTypes::typeOf(parsed)));
  return !parsed.is_discarded() && fits ? std::optional(std::string(text)) : std::nullopt;
}

/// Whether `asJson` fails for every value that starts so.
bool mustBeString(std::string_view start, JsonTypes types) {
  constexpr size_t kLongestLiteral = 5;
  if (!types.has(JsonTypes::String) || types.without(JsonTypes::String).empty())
    return types.has(JsonTypes::String);
  start = trimmed(start);
  if (start.size() <= kLongestLiteral)
    return false;
  if (start[0] == '{' || start[0] == '[')
    return !types.has(start[0] == '{' ? JsonTypes::Object : JsonTypes::Array);
  return !types.has(JsonTypes::Number) || (start[0] != '-' && (start[0] < '0' || start[0] > '9'));
}

/// The arguments in {"name": ..., "arguments": ...}, which models also leave out, quote or call "parameters".
std::optional<std::string> argumentsIn(const OrderedJson &envelope) {
  const OrderedJson given = envelope.value("arguments", envelope.value("parameters", OrderedJson()));
  const std::string text = given.is_string() ? given.get<std::string>() : given.is_null() ? "{}" : spacedJson(given);
  return trimmed(text).starts_with('{') ? asJson(text, JsonTypes::any()) : std::nullopt;
}

} // namespace

void addEvent(std::vector<ChatEvent> &events, ChatEvent event) {
  const bool isPiece = event.kind == Kind::Reasoning || event.kind == Kind::Text || event.kind == Kind::Arguments;
  if (isPiece && !events.empty() && events.back().kind == event.kind)
    events.back().text += event.text;
  else if (!isPiece || !event.text.empty())
    events.push_back(std::move(event));
}

AnswerParser::AnswerParser(AnswerSyntax chosen) : syntax(std::move(chosen)) {
  isReasoning = awaitsReasoningEnd = dropsLineBreaks = syntax.reasoning == Reasoning::Open;
  if (syntax.reasoning == Reasoning::None)
    state = State::Prose;
}

std::vector<ChatEvent> AnswerParser::push(std::string_view text) {
  pending += text;
  while (step()) {
  }
  pending.erase(0, std::exchange(position, 0));
  return std::exchange(events, {});
}

std::vector<ChatEvent> AnswerParser::finish(bool wasCut) {
  switch (state) {
  case State::Start:
  case State::Prose:
    finishProse(wasCut);
    break;
  case State::Head:
  case State::Envelope:
    if (wasCut)
      break;
    while (state == State::Head || state == State::Envelope) { // what only began like a call may hold a marker
      dismissHead();
      while (step()) {
      }
    }
    return finish(wasCut);
  case State::CallEnd:
  case State::Trailer:
    endCall(Kind::CallEnd, /*isMalformed=*/false);
    break;
  case State::Json:
  case State::Key:
  case State::Value:
  case State::ValueEnd:
  case State::Malformed:
    take(rest().size());
    endCall(wasCut ? Kind::CallCut : Kind::CallEnd, /*isMalformed=*/!wasCut);
    break;
  case State::BetweenCalls:
  case State::Ended:
    break;
  }
  state = State::Ended;
  return std::exchange(events, {});
}

bool AnswerParser::step() {
  switch (state) {
  case State::Start:
    return readStart();
  case State::Prose:
    return readProse();
  case State::Head:
    return readHead();
  case State::Envelope:
    return readEnvelope();
  case State::Json:
    return readJson();
  case State::Key:
    return readKey();
  case State::Value:
    return readValue();
  case State::ValueEnd:
    return readMarker(syntax.calls->valueEnd);
  case State::CallEnd:
    return readCallEnd();
  case State::Trailer:
    return skipTrailer();
  case State::Malformed:
    return skipMalformed();
  case State::BetweenCalls:
    return readBetweenCalls();
  case State::Ended:
    take(rest().size());
  }
  return false;
}

std::string_view AnswerParser::take(size_t bytes) {
  const std::string_view taken = rest().substr(0, bytes);
  position += bytes;
  if (syntax.holdsCalls && !tool.empty())
    source += taken;
  return taken;
}

// Reasoning and text.

bool AnswerParser::readStart() {
  const Lookahead begin = Lookahead(rest()).marker(kReasoningBegin);
  if (begin.match == Match::Unsure)
    return false;
  if (begin.match == Match::Yes) {
    take(begin.length);
    isReasoning = awaitsReasoningEnd = dropsLineBreaks = true;
  }
  state = State::Prose;
  return true;
}

bool AnswerParser::readProse() {
  const bool seeksCalls = syntax.calls && (!isReasoning || syntax.callsEndReasoning);
  const auto [place, match] = findTag(rest(), [&](std::string_view text) {
    return std::max(awaitsReasoningEnd ? matchTag(text, kReasoningEnd) : Match::No,
                    seeksCalls ? matchTag(text, syntax.calls->opener()) : Match::No);
  });
  say(take(place));
  if (match != Match::Yes)
    return false;
  if (rest().starts_with(kReasoningEnd)) {
    take(kReasoningEnd.size());
    space.clear();
    isReasoning = awaitsReasoningEnd = false;
    dropsLineBreaks = true;
  } else {
    state = State::Head;
  }
  return true;
}

void AnswerParser::say(std::string_view prose) {
  if (dropsLineBreaks)
    prose.remove_prefix(std::min(prose.find_first_not_of("\r\n"), prose.size()));
  dropsLineBreaks &= prose.empty();
  const size_t certain = isReasoning || syntax.calls ? prose.find_last_not_of(kWhiteSpace) + 1 : prose.size();
  if (certain > 0) {
    addEvent(events,
             {isReasoning ? Kind::Reasoning : Kind::Text, std::exchange(space, {}).append(prose.substr(0, certain))});
    followsCall = false;
  }
  space += prose.substr(certain);
}

void AnswerParser::finishProse(bool wasCut) {
  // All that can be pending is the start of a marker. Where the answer was cut, more than a "<" most likely is one.
  if (!wasCut || trimmed(rest()).size() <= 1)
    say(rest());
  if (!isReasoning && !followsCall)
    addEvent(events, {Kind::Text, space});
}

// Calls.

bool AnswerParser::readHead() {
  const ChatFormat &format = *syntax.calls;
  std::string name;
  Lookahead head(rest());
  head.marker(inSection ? "" : format.callsBegin).marker(format.callBegin).space();
  head.word(kNotInToolNames, name).marker(format.nameEnd).space();
  if (format.namesCallsById)
    name = toolOfId(name);
  const Match opens = head.before(format.hasTags() ? format.keyBegin : "{");
  const Match match = std::max(opens, head.before(format.callEnd));
  if (match == Match::Unsure)
    return false;

  if (match == Match::Yes && isToolName(name)) {
    startCall(std::move(name));
    take(head.length);
    if (!format.hasTags() && opens != Match::Yes)
      addArguments("{}");
    state = format.hasTags() ? State::Key : opens == Match::Yes ? State::Json : State::CallEnd;
    return true;
  }
  const Lookahead tag = Lookahead(rest()).marker(format.opener()).space();
  if (format.arguments == ChatFormat::Arguments::Envelope && tag.before("{") == Match::Yes) {
    scanner = {};
    scanned = tag.length;
    state = State::Envelope;
  } else {
    dismissHead();
  }
  return true;
}

/// What looked like the start of a call is prose.
void AnswerParser::dismissHead() {
  state = State::Prose;
  if (!std::exchange(inSection, false))
    say(take(1));
}

bool AnswerParser::readEnvelope() {
  scanned += scanner.scan(rest().substr(scanned));
  if (scanner.match() == Match::Unsure)
    return false;
  const OrderedJson envelope = scanner.match() == Match::Yes ? parseOrdered(scanner.json()) : OrderedJson::object();
  const OrderedJson name = envelope.value("name", OrderedJson());
  const std::optional<std::string> arguments = argumentsIn(envelope);
  if (!name.is_string() || !isToolName(name.get<std::string>()) || !arguments) {
    dismissHead();
    return true;
  }
  startCall(name);
  take(scanned);
  addArguments(*arguments);
  callEnd = syntax.calls->closer();
  state = State::CallEnd;
  return true;
}

void AnswerParser::startCall(std::string name) {
  tool = std::move(name);
  source = std::exchange(space, {});
  callEnd = syntax.calls->callEnd;
  scanner = {};
  inSection = !syntax.calls->callsBegin.empty();
  isReasoning = hasArguments = dropsLineBreaks = false;
  addEvent(syntax.holdsCalls ? held : events, {Kind::CallStart, tool});
}

void AnswerParser::addArguments(std::string_view json) {
  addEvent(syntax.holdsCalls ? held : events, {Kind::Arguments, std::string(json)});
}

bool AnswerParser::readJson() {
  addArguments(take(scanner.scan(rest())));
  if (scanner.match() == Match::Unsure)
    return false;
  state = scanner.match() == Match::No ? State::Malformed : syntax.calls->hasTags() ? State::ValueEnd : State::CallEnd;
  return true;
}

bool AnswerParser::readKey() {
  const ChatFormat &format = *syntax.calls;
  // Qwen's models at times leave out the </function> before the closer.
  const bool isAtCloser = Lookahead(rest()).before(format.closer()) != Match::No;
  const Lookahead end = Lookahead(rest()).marker(isAtCloser ? format.closer() : format.callEnd);
  if (end.match == Match::Yes) {
    take(end.length);
    addArguments(hasArguments ? "}" : "{}");
    endCall(Kind::CallEnd, /*isMalformed=*/false);
    return true;
  }

  std::string key;
  Lookahead head = Lookahead(rest()).marker(format.keyBegin).word(format.keyEnd.substr(0, 1), key);
  key = trimmed(key);
  if (format.arguments == ChatFormat::Arguments::PlainTags) {
    valueTypes = syntax.types ? syntax.types->of(tool, key) : JsonTypes::any();
    padding = syntax.types ? syntax.types->paddingOf(tool, key) : nullptr;
    head.marker(format.keyEnd);
  } else {
    const bool isRaw = head.before(format.keyEnd) != Match::No;
    valueTypes = isRaw ? JsonTypes::only(JsonTypes::String) : JsonTypes::any().without(JsonTypes::String);
    head.marker(isRaw ? format.keyEnd : format.jsonKeyEnd);
  }
  if (format.keyEnd.ends_with('\n'))
    head.optional('\n');
  const Match nests = valueTypes.has(JsonTypes::String) ? Match::No : std::max(head.before("{"), head.before("["));
  if (std::max({end.match, head.match, nests}) == Match::Unsure || nests == Match::Unsure)
    return false;
  if (head.match == Match::No) {
    state = State::Malformed;
    return true;
  }

  take(nests == Match::Yes ? head.space().length : head.length);
  addArguments((std::exchange(hasArguments, true) ? ", " : "{") + inQuotes(key) + ": ");
  scanner = {};
  value.clear();
  valueIsOpen = false;
  state = nests == Match::Yes ? State::Json : State::Value;
  return true;
}

/// A raw value may hold its own end marker, so only one that the call goes on from counts.
bool AnswerParser::readValue() {
  const ChatFormat &format = *syntax.calls;
  const std::string_view text = rest(), tag = trimmed(format.valueEnd);
  const auto [place, match] = findTag(text, [&](std::string_view from) {
    if (const Match isTag = matchTag(from, tag); isTag != Match::Yes)
      return isTag;
    return followsValue(Lookahead(from.substr(tag.size())), format);
  });
  const bool isPadded = format.valueEnd.starts_with('\n') && text.substr(0, place).ends_with('\n');
  addToValue(take(place - (isPadded ? 1 : 0)));
  if (match != Match::Yes)
    return false;
  state = endValue() ? State::ValueEnd : State::Malformed;
  return true;
}

void AnswerParser::addToValue(std::string_view text) {
  value += text;
  // White space settles nothing, so a long run of it is not read again with each token.
  if (!valueIsOpen && !padding && !trimmed(text).empty() && mustBeString(value, valueTypes)) {
    valueIsOpen = true;
    addArguments("\"");
  }
  if (valueIsOpen) {
    const std::string string = inQuotes(std::exchange(value, {}));
    addArguments(std::string_view(string).substr(1, string.size() - 2));
  }
}

bool AnswerParser::endValue() {
  if (const std::optional<std::string_view> member = padding ? padding->memberIn(value) : std::nullopt) {
    addArguments(inQuotes(*member));
    return true;
  }
  const std::optional<std::string> json = valueIsOpen ? "\"" : asJson(value, valueTypes);
  if (!json && syntax.calls->arguments == ChatFormat::Arguments::TypedTags && !valueTypes.has(JsonTypes::String))
    return false;
  addArguments(json.value_or(inQuotes(padding ? padding->strip(value) : value)));
  return true;
}

bool AnswerParser::readMarker(std::string_view marker) {
  const Lookahead found = Lookahead(rest()).marker(marker);
  if (found.match == Match::Unsure)
    return false;
  if (found.match == Match::No) {
    state = State::Malformed;
    return true;
  }
  take(found.length);
  if (state == State::ValueEnd)
    state = State::Key;
  else
    endCall(Kind::CallEnd, /*isMalformed=*/false);
  return true;
}

bool AnswerParser::readCallEnd() {
  const bool isInEnvelope = syntax.calls->arguments == ChatFormat::Arguments::Envelope && callEnd.starts_with('}');
  if (!isInEnvelope || Lookahead(rest()).before(",") != Match::Yes)
    return readMarker(callEnd);
  scanner = {};
  scanner.scan(R"({"arguments": {})"); // stands for what has been read
  state = State::Trailer;
  return true;
}

bool AnswerParser::skipTrailer() {
  take(scanner.scan(rest()));
  if (scanner.match() == Match::Unsure)
    return false;
  callEnd = syntax.calls->closer();
  state = scanner.match() == Match::Yes ? State::CallEnd : State::Malformed;
  return true;
}

/// The rest goes out as it is. The client then finds the arguments broken, and can tell the model.
bool AnswerParser::skipMalformed() {
  const std::string_view closer = syntax.calls->closer();
  const auto [place, match] = findTag(rest(), [&](std::string_view text) { return matchTag(text, closer); });
  addArguments(take(place));
  if (match != Match::Yes)
    return false;
  take(closer.size());
  endCall(Kind::CallEnd, /*isMalformed=*/true);
  return true;
}

void AnswerParser::endCall(Kind ending, bool isMalformed) {
  lastCallWasText = syntax.holdsCalls && isMalformed;
  followsCall = !lastCallWasText;
  if (lastCallWasText) {
    addEvent(events, {Kind::Text, source});
  } else if (!syntax.holdsCalls || ending == Kind::CallEnd) {
    events.insert(events.end(), held.begin(), held.end());
    addEvent(events, {ending});
  }
  held.clear();
  tool.clear();
  state = syntax.endsAfterCall && followsCall ? State::Ended : inSection ? State::BetweenCalls : State::Prose;
}

bool AnswerParser::readBetweenCalls() {
  const Lookahead end = Lookahead(rest()).marker(syntax.calls->callsEnd);
  if (end.match == Match::Unsure)
    return false;
  state = end.match == Match::Yes ? State::Prose : State::Head;
  if (end.match == Match::Yes) {
    const std::string_view marker = take(end.length);
    say(lastCallWasText ? marker : "");
    inSection = false;
  }
  return true;
}

} // namespace mlac
