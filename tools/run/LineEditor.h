#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

struct editline;
struct historyW; // NOLINT(readability-identifier-naming): libedit's

namespace mlac {

/// Reads lines of any length from the terminal on standard input, with libedit. A terminal that collects lines itself
/// cuts them at 4,095 bytes, so it does not while an editor exists, not even between two lines.
/// A paste that the terminal marks as one stays in the line, with its newlines.
class LineEditor {
public:
  explicit LineEditor(std::string prompt);
  LineEditor(const LineEditor &) = delete;
  LineEditor &operator=(const LineEditor &) = delete;
  ~LineEditor();

  /// Without its ending, or nothing after Ctrl-D. Bytes that are not UTF-8 are kept, for the caller to refuse.
  std::optional<std::string> readLine();
  /// The same, but Ctrl-C only clears the line. Where that is empty, it shows `howToLeave`.
  std::optional<std::string> readMessage(std::string howToLeave);

private:
  static LineEditor &of(editline *editor);
  void bindKeys();
  /// False at the end of the input.
  bool readCharacter(wchar_t &character);
  bool readByte();
  /// What has arrived already, up to the next key that edits or ends the line.
  std::wstring readWaitingText();
  /// Up to the terminal's mark for the end of a paste.
  std::wstring readPaste();
  unsigned char clearLine();

  std::string prompt, hint;
  std::string undecoded;
  int earlyBytes = 0; ///< typed before the editor existed, and still unread
  std::unique_ptr<FILE, int (*)(FILE *)> ownScreen{nullptr, std::fclose};
  FILE *screen = stderr;
  std::unique_ptr<historyW, void (*)(historyW *)> history;
  std::unique_ptr<editline, void (*)(editline *)> editor;
};

} // namespace mlac
