#pragma once

#include "support/Error.h"

#include <dlfcn.h>

namespace mlac {

/// A library that is loaded only when asked for. It stays loaded: NVIDIA's run exit handlers of their own.
class SharedLibrary {
public:
  explicit SharedLibrary(std::string nameOrPath)
      : name(std::move(nameOrPath)), handle(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!handle)
      fail(dlerror()); // NOLINT(concurrency-mt-unsafe): glibc keeps the message for each thread
  }

  /// Converts to whichever function pointer it initialises.
  struct Symbol {
    void *address;
    template <class Function> operator Function *() const { return reinterpret_cast<Function *>(address); }
  };

  Symbol operator[](const char *symbol) const {
    void *address = dlsym(handle, symbol);
    if (!address)
      fail(name, " has no function ", symbol);
    return {address};
  }

private:
  std::string name;
  void *handle;
};

} // namespace mlac

/// Declares a member with the name and type that `function` has in its header, and finds it in the member `library`. If
/// the header renames the function with a macro, the member, its uses and the symbol all follow.
#define MLAC_IMPORT(function) MLAC_IMPORT_RENAMED(function)
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define MLAC_IMPORT_RENAMED(function) decltype(&::function) function = library[#function]
