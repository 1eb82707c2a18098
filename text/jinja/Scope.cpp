#include "text/jinja/Scope.h"

#include <algorithm>

namespace mlac::jinja {

Value *Scope::findHere(std::string_view name) const {
  space.spendOnScan(used * (1 + name.size() / 64));
  for (size_t i = 0; i < used; i += 2)
    if (entries[i].size() == std::ssize(name) && entries[i].asText() == name)
      return &entries[i + 1];
  return nullptr;
}

const Value *Scope::find(std::string_view name) const {
  for (const Scope *scope = this; scope; scope = scope->outer)
    if (const Value *value = scope->findHere(name))
      return value;
  return nullptr;
}

void Scope::set(std::string_view name, Value value) {
  if (Value *known = findHere(name)) {
    *known = value;
    return;
  }
  if (used == entries.size()) {
    const std::span<Value> larger = space.array(std::max<size_t>(4, 2 * used));
    std::ranges::copy(entries, larger.begin());
    entries = larger;
  }
  entries[used++] = Value::string(name);
  entries[used++] = value;
}

} // namespace mlac::jinja
