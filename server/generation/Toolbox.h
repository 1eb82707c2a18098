#pragma once

#include "server/generation/OutputFormat.h"
#include "server/generation/Request.h"

#include <set>

namespace mlac::serve {

/// The tools of a request, and which of them the model may or must call.
class Toolbox {
public:
  enum class Choice : uint8_t { Auto, None, Required };

  /// Checks and adds a function whose schema is in its field `schemaField`. `description` is what the template gets:
  /// by default, {"type": "function", "function": ...} with this `name`.
  void add(const Fields &function, const std::string &name, std::string_view schemaField, OrderedJson description = {});

  // These follow the tools.
  /// `holder`'s field `field` makes the choice.
  void choose(Choice choice, const Fields &holder, std::string_view field);
  /// Leaves the model only the tools that are named so.
  void allow(const std::string &name, const Fields &holder, std::string_view field);
  void allowOneCall() { allowsSeveral = false; }

  /// For the template. Null where the model may call none.
  OrderedJson descriptions() const;
  bool mayCall() const { return !tools.empty() && choice != Choice::None; }
  bool mayCallSeveral() const { return allowsSeveral; }

  /// What keeps an answer to the choice, to the strict tools' schemas and to `output`. None where nothing has to.
  std::optional<WantedGrammar> grammar(const ChatFormat &format, const std::optional<OutputFormat> &output) const;
  /// For an AnswerParser, where a grammar keeps these tools to their schemas. Null if the format needs no types.
  std::shared_ptr<const ParameterTypes> types(const ChatFormat &format, const std::set<std::string> &enforced) const;

private:
  struct Tool {
    std::string name;
    OrderedJson description, parameters;
    bool isStrict = false;
  };

  std::set<std::string> enforceable(const ChatFormat &format, bool onlyStrict) const;

  std::vector<Tool> tools;
  std::set<std::string> names, allowed;
  size_t bytes = 0;
  Choice choice = Choice::Auto;
  bool allowsSeveral = true;
};

/// Reads OpenAI's `tool_choice` and `parallel_tool_calls`. `nameIn` gives the tool that an object names.
void readOpenAiToolChoice(const Fields &body, Toolbox &tools, std::string (*nameIn)(const Fields &));

} // namespace mlac::serve
