#pragma once

#include "support/Error.h"
#include "text/jinja/Limits.h"
#include "text/tokenizer/TracedText.h"

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace mlac::jinja {

struct Expression;
struct Statement;

/// A string or a key in the variables, where it lies, and who wrote it.
struct Source {
  std::string_view text;
  Author author;
};

/// The template called `raise_exception`: it works, and refuses this conversation. `what()` holds its message.
class Rejection : public Error {
public:
  using Error::Error;
};

/// A chat template, rendered as Jinja2 renders it for transformers. See docs/reference/chat-templates.md.
/// Every fault is an `Error` that starts with the origin and the line.
class Template {
public:
  /// `origin` names the template in errors.
  Template(std::string_view source, std::string origin);

  /// `variables` is an object: messages, tools, add_generation_prompt, bos_token and so on. Its strings are data, and
  /// are never evaluated. Many threads may render at once.
  std::string render(const nlohmann::ordered_json &variables, const Limits &limits = {}) const;
  /// The same text, with the passages that come from `sources`, however the template has cut, joined or changed them.
  TracedText trace(const nlohmann::ordered_json &variables, std::span<const Source> sources,
                   const Limits &limits = {}) const;

  /// The strings and the plain text in its source.
  const std::vector<std::string_view> &literals() const { return texts; }
  /// Whether its source names the variable.
  bool reads(std::string_view variable) const { return names.contains(variable); }

private:
  void survey(const Statement &statement);
  void survey(const Expression *expression);

  std::string origin;
  std::shared_ptr<const Statement> body;
  // These point into `body`.
  std::vector<std::string_view> texts;
  std::set<std::string_view> names;
};

} // namespace mlac::jinja
