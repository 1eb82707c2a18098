// Turns the text of a chat's answer into reasoning, text and tool calls, as it comes.
#pragma once

#include "text/chat/ChatFormat.h"
#include "text/chat/ParameterTypes.h"
#include "text/chat/Reasoning.h"
#include "text/chat/Scanning.h"

#include <memory>

namespace mlac {

/// A call is a CallStart, any Arguments and a CallEnd, with nothing between them.
struct ChatEvent {
  enum class Kind : uint8_t { Reasoning, Text, CallStart, Arguments, CallEnd, CallCut };

  Kind kind = Kind::Text;
  /// Whole characters. CallStart has the tool's name, and a call's Arguments add up to a JSON object, unless it ends
  /// in a CallCut or the model has malformed it.
  std::string text = {};

  bool operator==(const ChatEvent &) const = default;
};

/// Appends the event, or joins it to the last where it continues that.
void addEvent(std::vector<ChatEvent> &events, ChatEvent event);

/// What to look for in an answer. By default all of it is text.
struct AnswerSyntax {
  Reasoning reasoning = Reasoning::None;
  const ChatFormat *calls = nullptr;
  std::shared_ptr<const ParameterTypes> types = {}; ///< for `calls`
  bool callsEndReasoning = true;                    ///< or else only its own marker does
  bool endsAfterCall = false;                       ///< all that follows the first is dropped
  /// A call's events wait for its end. Then a malformed call can still become text, and one that is cut is left out.
  bool holdsCalls = false;
};

/// How the text is divided among the pushes changes only where events are cut. Markers, and the white space that
/// sets them off, are in no event. Time is linear in the text.
class AnswerParser {
public:
  explicit AnswerParser(AnswerSyntax syntax);

  /// Takes whole characters, as a Detokeniser gives them, and returns what has become certain.
  std::vector<ChatEvent> push(std::string_view text);
  /// The answer `wasCut` unless the model itself ended it.
  std::vector<ChatEvent> finish(bool wasCut);

  /// With `endsAfterCall`, whether that has come.
  bool hasEnded() const { return state == State::Ended; }

private:
  enum class State : uint8_t {
    Start,
    Prose,    ///< reasoning or text
    Head,     ///< at what may be the first marker of a call
    Envelope, ///< in a call that is read as one JSON object
    Json,     ///< in the arguments, or in one that is an object or a list
    Key,
    Value,
    ValueEnd,
    CallEnd,
    Trailer,   ///< in the keys of an envelope that follow its arguments
    Malformed, ///< in a call that has started
    BetweenCalls,
    Ended
  };

  // Each returns false where it needs more text.
  bool step();
  bool readStart();
  bool readProse();
  bool readHead();
  bool readEnvelope();
  bool readJson();
  bool readKey();
  bool readValue();
  bool readMarker(std::string_view marker);
  bool readCallEnd();
  bool skipTrailer();
  bool skipMalformed();
  bool readBetweenCalls();

  std::string_view rest() const { return std::string_view(pending).substr(position); }
  std::string_view take(size_t bytes);
  void say(std::string_view prose);
  void dismissHead();
  void startCall(std::string name);
  void addArguments(std::string_view json);
  void addToValue(std::string_view text);
  bool endValue();
  void endCall(ChatEvent::Kind ending, bool isMalformed);
  void finishProse(bool wasCut);

  AnswerSyntax syntax;
  State state = State::Start;
  std::string pending;
  size_t position = 0;
  std::vector<ChatEvent> events;

  bool isReasoning = false, awaitsReasoningEnd = false, dropsLineBreaks = false;
  bool followsCall = false, inSection = false, lastCallWasText = false;
  std::string space; ///< that ends the prose so far, and is dropped if a marker follows

  // The call at hand.
  std::string tool, source;
  std::vector<ChatEvent> held;
  std::string_view callEnd;
  JsonScanner scanner;
  size_t scanned = 0; ///< of an envelope, which stays pending
  bool hasArguments = false;
  JsonTypes valueTypes;
  const Padding *padding = nullptr;
  std::string value;        ///< while its type is in doubt
  bool valueIsOpen = false; ///< it is a string, and its quote has gone out
};

} // namespace mlac
