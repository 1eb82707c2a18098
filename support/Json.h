#pragma once

#include "support/File.h"

#include <nlohmann/json.hpp>

namespace mlac {

using Json = nlohmann::json;

constexpr int kMaxJsonDepth = 64;

/// Parses a JSON object. `origin` names the text in errors.
Json parseJsonObject(std::string_view text, const std::string &origin);

Json readJsonObject(const Path &path, int64_t byteLimit);

// Its refusals, for a reader of another kind.
void refuseUtf16(std::string_view text, const std::string &origin);
[[noreturn]] void refuseInvalidJson(const Json::exception &error, const std::string &origin);
[[noreturn]] void refuseDeepJson(const std::string &origin);
[[noreturn]] void refuseNonObject(const Json &value, const std::string &origin);

/// The value as it would be written, shortened for an error message.
std::string excerpt(const Json &value);

} // namespace mlac
