#pragma once

#include "server/openai/ApiError.h"
#include "support/Json.h"

#include <optional>
#include <stop_token>

namespace mlac::serve {

/// Reads the fields of an object in a request. A null counts as absent, and a wrong value is refused by its name.
class Fields {
public:
  /// `path` is the object's own name, such as "messages[2]", and empty for the body. After a `stop`, each read
  /// fails, which ends a reader that goes through many prompts.
  explicit Fields(const Json &object, std::string path = "", std::stop_token stop = {});

  const Json *find(std::string_view name) const;
  const Json &require(std::string_view name) const;

  std::optional<bool> flag(std::string_view name) const;
  std::optional<int> integer(std::string_view name, int lowest, int highest) const;
  std::optional<float> number(std::string_view name, double lowest, double highest) const;
  std::optional<std::string_view> text(std::string_view name) const;
  /// An absent list or object reads as an empty one.
  const Json &list(std::string_view name) const;
  Fields nested(std::string_view name) const;

  const Json &json() const { return object; }
  std::string pathOf(std::string_view name) const;
  template <class... Parts> [[noreturn]] void refuse(std::string_view name, const Parts &...parts) const {
    refuseField(pathOf(name), parts...);
  }

private:
  const Json &object;
  std::string path;
  std::stop_token stop;
};

/// The token ids in `list`, which is all or part of `field`.
std::vector<int> readTokenIds(const Json &list, const std::string &field, int vocabulary);

} // namespace mlac::serve
