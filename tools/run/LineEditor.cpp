#include "tools/run/LineEditor.h"

#include "support/Environment.h"
#include "support/Error.h"
#include "support/File.h"

#include <array>
#include <cerrno>
#include <climits>
#include <clocale>
#include <csignal>
#include <cwchar>
#include <tuple>

#include <histedit.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

namespace mlac {
namespace {

constexpr int kTerminalLineBytes = 4095, kRememberedLines = 1000;
/// A byte that is not UTF-8 passes through the editor as this plus its value: a surrogate, which no text has.
constexpr wchar_t kStrayByte = 0xdc00;
constexpr wchar_t kDelete = 0x7f, kCtrlC = 3;

termios usersSettings = {};
int pasteMarkingScreen = -1; ///< the descriptor of a terminal that understands such a request
int interruptions = -1;      ///< an eventfd, since any thread may get the signal

/// Asks the terminal to put ESC [ 200 ~ before a paste, and ESC [ 201 ~ after it.
void markPastes(bool isWanted) {
  const std::string_view request = isWanted ? "\x1b[?2004h" : "\x1b[?2004l";
  if (pasteMarkingScreen >= 0)
    std::ignore = write(pasteMarkingScreen, request.data(), request.size());
}

/// While one exists, Ctrl-C is a key like any other. A shell's background job still ignores it.
class InterruptionAsKey {
public:
  InterruptionAsKey() {
    struct sigaction action = {};
    action.sa_handler = [](int) { eventfd_write(interruptions, 1); };
    action.sa_flags = SA_RESTART;
    if (sigaction(SIGINT, nullptr, &earlier) == 0 && earlier.sa_handler != SIG_IGN)
      sigaction(SIGINT, &action, nullptr);
  }
  InterruptionAsKey(const InterruptionAsKey &) = delete;
  InterruptionAsKey &operator=(const InterruptionAsKey &) = delete;
  ~InterruptionAsKey() { sigaction(SIGINT, &earlier, nullptr); }

private:
  struct sigaction earlier = {};
};

unsigned char insert(EditLine *editor, const std::wstring &text) {
  return text.empty() || el_winsertstr(editor, text.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
}

/// Lets the signal end or stop the program, with the terminal as the user had it.
void leaveTerminal(int number) {
  const int cause = errno;
  termios own = {};
  tcgetattr(STDIN_FILENO, &own);
  tcsetattr(STDIN_FILENO, TCSANOW, &usersSettings);
  markPastes(false);
  struct sigaction usual = {}, handler = {};
  usual.sa_handler = SIG_DFL;
  sigaction(number, &usual, &handler);
  (void)std::raise(number);
  sigaction(number, &handler, nullptr);
  tcsetattr(STDIN_FILENO, TCSANOW, &own);
  markPastes(true);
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
LineEditor::LineEditor(std::string prompt)
    : prompt(std::move(prompt)), history(history_winit(), history_wend), editor(nullptr, el_end) {
  // Text is UTF-8 whatever LANG says, and libedit takes its idea of a character from the locale.
  if (!std::setlocale(LC_CTYPE, "C.UTF-8"))
    fail("reading from a terminal needs the locale C.UTF-8, which this system lacks. Install it, or pipe the text in");
  if (!isatty(STDERR_FILENO)) { // what is typed must show all the same
    ownScreen.reset(std::fopen("/dev/stdin", "we"));
    if (!ownScreen)
      fail("cannot write to the terminal: ", lastSystemError());
    screen = ownScreen.get();
  }
  leaveTerminalOnSignals();
  interruptions = eventfd(0, EFD_CLOEXEC);
  editor.reset(el_init("mlac-run", stdin, screen, stderr));
  if (!editor || !history)
    throw std::bad_alloc();
  el_set(editor.get(), EL_SETTY, "-x", "-icanon", "-echo", nullptr);
  for (const char *mode : {"-d", "-x"}) // or a pasted CR LF would arrive as two newlines
    el_set(editor.get(), EL_SETTY, mode, "-icrnl", "-inlcr", nullptr);
  ioctl(STDIN_FILENO, FIONREAD, &earlyBytes);
  pasteMarkingScreen = environment("TERM") == "dumb" ? -1 : fileno(screen);
  markPastes(true);

  HistEventW event;
  history_w(history.get(), &event, H_SETSIZE, kRememberedLines);
  history_w(history.get(), &event, H_SETUNIQUE, 1);
  el_wset(editor.get(), EL_HIST, history_w, history.get());
  bindKeys();
  el_set(editor.get(), EL_CLIENTDATA, this);
  el_set(editor.get(), EL_PROMPT, +[](EditLine *editor) { return of(editor).prompt.data(); });
  el_wset(
      editor.get(), EL_GETCFN,
      +[](EditLine *editor, wchar_t *character) { return static_cast<int>(of(editor).readCharacter(*character)); });
}

LineEditor::~LineEditor() {
  markPastes(false);
  pasteMarkingScreen = -1;
  close(interruptions);
}

void LineEditor::bindKeys() {
  const auto define = [&](const wchar_t *name, unsigned char (*action)(EditLine *, wint_t)) {
    el_wset(editor.get(), EL_ADDFN, name, name, action);
  };
  el_set(editor.get(), EL_EDITOR, "emacs");
  define(L"insert-tab", [](EditLine *editor, wint_t) { return insert(editor, L'\t' + of(editor).readWaitingText()); });
  define(L"insert-paste", [](EditLine *editor, wint_t) { return insert(editor, of(editor).readPaste()); });
  define(L"insert-newline", [](EditLine *editor, wint_t) { return insert(editor, L"\n"); });
  define(L"clear-line", [](EditLine *editor, wint_t) { return of(editor).clearLine(); });
  constexpr std::pair<const char *, const char *> kBindings[] = {
      {"^I", "insert-tab"},          {"\\e[200~", "insert-paste"},
      {"\\e^J", "insert-newline"},   {"\\e^M", "insert-newline"},
      {"^C", "clear-line"},          {"^R", "em-inc-search-prev"},
      {"^W", "ed-delete-prev-word"}, {"\\e[3~", "ed-delete-next-char"},
      {"\\e[1~", "ed-move-to-beg"},  {"\\e[4~", "ed-move-to-end"},
      {"\\e[1;5D", "ed-prev-word"},  {"\\e[1;5C", "em-next-word"}};
  for (const auto &[keys, action] : kBindings)
    el_set(editor.get(), EL_BIND, keys, action, nullptr);
}

unsigned char LineEditor::clearLine() {
  const LineInfoW *line = el_wline(editor.get());
  const auto length = static_cast<int>(line->lastchar - line->buffer);
  if (length == 0) {
    (void)std::fputs(concat("\n", hint, "\n").c_str(), screen);
    return CC_REDISPLAY;
  }
  el_cursor(editor.get(), length);
  el_deletestr(editor.get(), length);
  return CC_REFRESH;
}

LineEditor &LineEditor::of(editline *editor) {
  void *self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor *>(self);
}

bool LineEditor::readByte() {
  std::array<pollfd, 2> sources = {{{interruptions, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
  TEMP_FAILURE_RETRY(poll(sources.data(), sources.size(), -1));
  if (eventfd_t count = 0; sources.front().revents != 0 && eventfd_read(interruptions, &count) == 0) {
    undecoded = kCtrlC;
    return true;
  }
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

// A terminal sends the newlines of a paste as carriage returns.
std::wstring LineEditor::readPaste() {
  constexpr std::wstring_view kEnd = L"\x1b[201~";
  std::wstring text;
  for (wchar_t character = 0, last = 0; !text.ends_with(kEnd); last = character) {
    if (!readCharacter(character) || character == kCtrlC)
      return {};
    if (character != 0 && (last != L'\r' || character != L'\n'))
      text += character == L'\r' ? L'\n' : character;
  }
  return text.substr(0, text.size() - kEnd.size());
}

std::optional<std::string> LineEditor::readMessage(std::string howToLeave) {
  hint = std::move(howToLeave);
  const InterruptionAsKey key;
  return readLine();
}

std::optional<std::string> LineEditor::readLine() {
  const bool beganEarly = earlyBytes >= kTerminalLineBytes;
  el_resize(editor.get());
  int length = 0;
  const wchar_t *characters = el_wgets(editor.get(), &length);
  if (!characters || length <= 0)
    return std::nullopt;
  std::wstring typed(characters, length);
  if (typed.ends_with(L'\n'))
    typed.pop_back();
  if (HistEventW event; !typed.empty())
    history_w(history.get(), &event, H_ENTER, typed.c_str());
  std::string line = bytesOf(typed);
  if (beganEarly && std::ssize(line) >= kTerminalLineBytes)
    fail("the terminal cut this line short, since it came before mlac-run was ready. Paste it again");
  return line;
}

} // namespace mlac
