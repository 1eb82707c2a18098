#pragma once

#include "support/Json.h"

#include <optional>

namespace mlac {

/// The tools as Kimi K2.5's tokenizer class declares them to its template, in `tools_ts_str`. None where a schema has
/// no such form, and the template then prints their JSON.
std::optional<std::string> toolsAsTypeScript(const Json &tools);

} // namespace mlac
