#pragma once

#include "runtime/jinja/Limits.h"
#include "runtime/support/Error.h"

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <string>
#include <string_view>

namespace mlac::jinja {

struct Statement;

/// The template called `raise_exception`: it works, and refuses this conversation. `what()` holds its message.
class Rejection : public Error {
public:
  using Error::Error;
};

/// A chat template, rendered as Jinja2 renders it for transformers. docs/chat-templates.md lists what is supported.
/// Every fault is an `Error` that starts with the origin and the line.
class Template {
public:
  /// `origin` names the template in errors.
  Template(std::string_view source, std::string origin);

  /// `variables` is an object: messages, tools, add_generation_prompt, bos_token and so on. Its strings are data, and
  /// are never evaluated. Many threads may render at once.
  std::string render(const nlohmann::ordered_json &variables, const Limits &limits = {}) const;

private:
  std::string origin;
  std::shared_ptr<const Statement> body;
};

} // namespace mlac::jinja
