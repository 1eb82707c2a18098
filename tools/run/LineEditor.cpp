#include "tools/run/LineEditor.h"

#include "support/Error.h"
#include "support/File.h"

#include <array>
#include <cerrno>
#include <climits>
#include <clocale>
#include <csignal>
#include <cwchar>

#include <histedit.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

namespace mlac {
namespace {

constexpr int kTerminalLineBytes = 4095;
/// A byte that is not UTF-8 passes through the editor as this plus its value: a surrogate, which no text has.
constexpr wchar_t kStrayByte = 0xdc00;
constexpr wchar_t kDelete = 0x7f;

termios usersSettings = {};

/// Lets the signal end or stop the program, with the terminal as the user had it.
void leaveTerminal(int number) {
  const int cause = errno;
  termios own = {};
  tcgetattr(STDIN_FILENO, &own);
  tcsetattr(STDIN_FILENO, TCSANOW, &usersSettings);
  struct sigaction usual = {}, handler = {};
  usual.sa_handler = SIG_DFL;
  sigaction(number, &usual, &handler);
  (void)std::raise(number);
  sigaction(number, &handler, nullptr);
  tcsetattr(STDIN_FILENO, TCSANOW, &own);
  errno = cause;
}

void leaveTerminalOnSignals() {
  tcgetattr(STDIN_FILENO, &usersSettings);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP})
    if (struct sigaction action = {}; sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      action.sa_handler = leaveTerminal;
      action.sa_flags = SA_NODEFER | SA_RESTART;
      sigaction(number, &action, nullptr);
    }
}

std::string bytesOf(std::wstring_view text) {
  std::string bytes;
  std::mbstate_t state = {};
  for (const wchar_t character : text)
    if (std::array<char, MB_LEN_MAX> encoded = {}; (character & ~0xff) == kStrayByte)
      bytes += static_cast<char>(character);
    else // NOLINTNEXTLINE(concurrency-mt-unsafe): it has a state of its own
      bytes.append(encoded.data(), std::wcrtomb(encoded.data(), character, &state));
  return bytes;
}

} // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): an editor is made before any thread, and only one thread uses it
LineEditor::LineEditor(std::string prompt) : prompt(std::move(prompt)), editor(nullptr, el_end) {
  // Text is UTF-8 whatever LANG says, and libedit takes its idea of a character from the locale.
  if (!std::setlocale(LC_CTYPE, "C.UTF-8"))
    fail("reading from a terminal needs the locale C.UTF-8, which this system lacks. Install it, or pipe the text in");
  if (!isatty(STDERR_FILENO)) { // what is typed must show all the same
    ownScreen.reset(std::fopen("/dev/stdin", "we"));
    if (!ownScreen)
      fail("cannot write to the terminal: ", lastSystemError());
  }
  leaveTerminalOnSignals();
  editor.reset(el_init("mlac-run", stdin, ownScreen ? ownScreen.get() : stderr, stderr));
  if (!editor)
    throw std::bad_alloc();
  el_set(editor.get(), EL_SETTY, "-x", "-icanon", "-echo", nullptr);
  ioctl(STDIN_FILENO, FIONREAD, &earlyBytes);

  el_set(editor.get(), EL_EDITOR, "emacs");
  el_wset(
      editor.get(), EL_ADDFN, L"insert-tab", L"Insert a tab and the text that came with it",
      +[](EditLine *editor, wint_t) -> unsigned char {
        return el_winsertstr(editor, (L'\t' + of(editor).readWaitingText()).c_str()) == 0 ? CC_REFRESH : CC_ERROR;
      });
  el_set(editor.get(), EL_BIND, "^I", "insert-tab", nullptr);
  el_set(editor.get(), EL_CLIENTDATA, this);
  el_set(editor.get(), EL_PROMPT, +[](EditLine *editor) { return of(editor).prompt.data(); });
  el_wset(
      editor.get(), EL_GETCFN,
      +[](EditLine *editor, wchar_t *character) { return static_cast<int>(of(editor).readCharacter(*character)); });
}

LineEditor &LineEditor::of(editline *editor) {
  void *self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor *>(self);
}

bool LineEditor::readByte() {
  char byte = 0;
  if (TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)) != 1)
    return false;
  // A terminal that collects lines stores Ctrl-D as a zero.
  undecoded += earlyBytes > 0 && byte == 0 ? static_cast<char>(usersSettings.c_cc[VEOF]) : byte;
  earlyBytes -= earlyBytes > 0 ? 1 : 0;
  return true;
}

// libedit's own reader drops what it cannot decode, without a word.
bool LineEditor::readCharacter(wchar_t &character) {
  constexpr auto kInvalid = static_cast<size_t>(-1), kIncomplete = static_cast<size_t>(-2);
  size_t length = kIncomplete;
  while (true) {
    std::mbstate_t state = {};
    length = undecoded.empty() ? kIncomplete : std::mbrtowc(&character, undecoded.data(), undecoded.size(), &state);
    if (length != kIncomplete)
      break;
    if (!readByte())
      return false;
  }
  if (length == kInvalid)
    character = kStrayByte + static_cast<unsigned char>(undecoded.front());
  undecoded.erase(0, length == kInvalid || length == 0 ? 1 : length);
  return true;
}
// NOLINTEND(concurrency-mt-unsafe)

// libedit draws the whole line again after each tab, so a paste would take quadratic time one character at a time.
std::wstring LineEditor::readWaitingText() {
  const auto isWaiting = [&] {
    int bytes = 0;
    return !undecoded.empty() || (ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0);
  };
  std::wstring text;
  for (wchar_t character = 0; isWaiting() && readCharacter(character); text += character)
    if ((character < L' ' && character != L'\t') || character == kDelete) {
      undecoded.insert(0, 1, static_cast<char>(character));
      break;
    }
  return text;
}

std::optional<std::string> LineEditor::readLine() {
  const bool beganEarly = earlyBytes >= kTerminalLineBytes;
  el_resize(editor.get());
  int length = 0;
  const wchar_t *characters = el_wgets(editor.get(), &length);
  if (!characters || length <= 0)
    return std::nullopt;
  std::string line = bytesOf({characters, static_cast<size_t>(length)});
  if (line.ends_with('\n'))
    line.pop_back();
  if (beganEarly && std::ssize(line) >= kTerminalLineBytes)
    fail("the terminal cut this line short, since it came before mlac-run was ready. Paste it again");
  return line;
}

} // namespace mlac
