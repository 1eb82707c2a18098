#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

struct editline;

namespace mlac {

/// Reads lines of any length from the terminal on standard input, with libedit. A terminal that collects lines itself
/// cuts them at 4,095 bytes, so it does not while an editor exists, not even between two lines.
class LineEditor {
public:
  explicit LineEditor(std::string prompt);

  /// Without its ending, or nothing after Ctrl-D. Bytes that are not UTF-8 are kept, for the caller to refuse.
  std::optional<std::string> readLine();

private:
  static LineEditor &of(editline *editor);
  /// False at the end of the input.
  bool readCharacter(wchar_t &character);
  bool readByte();
  /// What has arrived already, up to the next key that edits or ends the line.
  std::wstring readWaitingText();

  std::string prompt;
  std::string undecoded;
  int earlyBytes = 0; ///< typed before the editor existed, and still unread
  std::unique_ptr<FILE, int (*)(FILE *)> ownScreen{nullptr, std::fclose};
  std::unique_ptr<editline, void (*)(editline *)> editor;
};

} // namespace mlac
