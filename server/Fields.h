#pragma once

#include "server/ApiError.h"
#include "text/tokenizer/OrderedJson.h"

#include <optional>
#include <set>
#include <stop_token>

namespace mlac::serve {

/// Reads the fields of an object in a request. A null counts as absent, and a wrong value is refused by its name.
class Fields {
public:
  /// `path` is the object's own name, such as "messages[2]", and empty for the body. After a `stop`, each read
  /// fails, which ends a reader that goes through many prompts.
  explicit Fields(const OrderedJson &object, std::string path = "", std::stop_token stop = {});

  using Names = std::set<std::string, std::less<>>;
  /// From now on, the name of each field that is found goes into `names`.
  void noteFieldsIn(Names &names) { noted = &names; }

  const OrderedJson *find(std::string_view name) const;
  const OrderedJson &require(std::string_view name) const;

  std::optional<bool> flag(std::string_view name) const;
  std::optional<int> integer(std::string_view name, int lowest, int highest) const;
  std::optional<float> number(std::string_view name, double lowest, double highest) const;
  std::optional<std::string_view> text(std::string_view name) const;
  std::string_view requireText(std::string_view name) const;
  /// An absent list or object reads as an empty one.
  const OrderedJson &list(std::string_view name) const;
  Fields nested(std::string_view name) const;
  /// Reads `other` in place of this object.
  Fields over(const OrderedJson &other) const { return Fields(other, path, stop); }
  /// Calls `read` with each object in a list.
  template <class Read> void forEach(std::string_view name, const Read &read) const {
    const OrderedJson &items = list(name);
    for (size_t i = 0; i < items.size(); ++i)
      read(Fields(items[i], concat(pathOf(name), '[', i, ']'), stop));
  }

  const OrderedJson &json() const { return object; }
  const std::string &ownPath() const { return path; }
  std::string pathOf(std::string_view name) const;
  template <class... Parts> [[noreturn]] void refuse(std::string_view name, const Parts &...parts) const {
    refuseField(pathOf(name), parts...);
  }

private:
  const OrderedJson &object;
  std::string path;
  std::stop_token stop;
  Names *noted = nullptr;
};

/// The token ids in `list`, which is all or part of `field`.
std::vector<int> readTokenIds(const OrderedJson &list, const std::string &field, int vocabulary);

} // namespace mlac::serve
