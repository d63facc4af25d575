#include "services/cli/terminal/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cwchar>
#include <utility>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

constexpr int kHistoryLines = 1000;
constexpr wchar_t kByteOrderMark = 0xfeff;
constexpr wchar_t kReplacementCharacter = 0xfffd;

constexpr std::wstring_view kPasteStart = L"\033[200~", kPasteEnd = L"\033[201~";
constexpr wchar_t kQuoteNext = 0x16;  // Ctrl-V

// While it lives, the terminal puts pasted text between those two.
struct BracketedPaste {
  BracketedPaste() { set("\033[?2004h"); }
  BracketedPaste(const BracketedPaste&) = delete;
  BracketedPaste& operator=(const BracketedPaste&) = delete;
  ~BracketedPaste() { set("\033[?2004l"); }

  static void set(const char* sequence) {
    if (::isatty(STDIN_FILENO) != 0 && ::isatty(STDERR_FILENO) != 0) std::fputs(sequence, stderr);
  }
};

std::optional<wchar_t> next_character() {
  std::mbstate_t state{};
  while (true) {
    wait_readable({STDIN_FILENO}, kForever);
    char byte = 0;
    const ssize_t got = TEMP_FAILURE_RETRY(::read(STDIN_FILENO, &byte, 1));
    if (got < 0) base::fail_errno("cannot read standard input");
    if (got == 0) return std::nullopt;
    wchar_t character = 0;
    const auto used = static_cast<ssize_t>(std::mbrtowc(&character, &byte, 1, &state));
    if (used == -1) return kReplacementCharacter;
    if (used >= 0 && character != kByteOrderMark) return character;
  }
}

}  // namespace

LineEditor::LineEditor() : history_(::history_init(), ::history_end), editor_(nullptr, ::el_end) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // under plain C, libedit drops all but ASCII
  editor_.reset(::el_init("larder", stdin, stderr, stderr));
  if (!history_ || !editor_) base::fail("cannot start the line editor");
  HistEvent event{};
  ::history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  ::history(history_.get(), &event, H_SETUNIQUE, 1);
  ::el_set(editor_.get(), EL_HIST, ::history, history_.get());
  ::el_set(editor_.get(), EL_EDITOR, "emacs");
  ::el_set(editor_.get(), EL_PROMPT, show_prompt);
  ::el_set(editor_.get(), EL_SIGNAL, 1);  // for Ctrl-Z and resizing
  ::el_set(editor_.get(), EL_CLIENTDATA, this);
  ::el_set(editor_.get(), EL_GETCFN, read_character);
}

void LineEditor::read_paste() {
  std::wstring text;
  while (!text.ends_with(kPasteEnd)) {
    const std::optional<wchar_t> next = next_character();
    if (!next) return;
    text += *next;
  }
  text.resize(text.size() - kPasteEnd.size());
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == L'\r' && text[i + 1] == L'\n') continue;
    if (text[i] < L' ' || text[i] == 0x7f) queued_.push_back(kQuoteNext);
    queued_.push_back(text[i] == L'\r' ? L'\n' : text[i]);
  }
}

std::optional<wchar_t> LineEditor::next_key() {
  while (queued_.empty()) {
    std::wstring keys;
    while (kPasteStart.starts_with(keys) && keys != kPasteStart) {
      const std::optional<wchar_t> next = next_character();
      if (!next) return std::nullopt;
      keys += *next;
    }
    if (keys == kPasteStart) {
      read_paste();
    } else if (keys == L"\033\r" || keys == L"\033\n") {  // Alt-Enter
      queued_ = {kQuoteNext, L'\n'};
    } else {
      queued_.assign(keys.begin(), keys.end());
    }
  }
  const wchar_t key = queued_.front();
  queued_.pop_front();
  return key;
}

const char* LineEditor::show_prompt(editline* editor) noexcept {
  LineEditor* self = nullptr;
  ::el_get(editor, EL_CLIENTDATA, &self);
  return self->prompt_;
}

int LineEditor::read_character(editline* editor, wchar_t* character) noexcept {
  LineEditor* self = nullptr;
  ::el_get(editor, EL_CLIENTDATA, &self);
  try {
    const std::optional<wchar_t> next = self->next_key();
    *character = next.value_or(0);
    return next ? 1 : 0;
  } catch (...) {
    self->failure_ = std::current_exception();
    return -1;
  }
}

std::optional<std::string> LineEditor::read_line(const char* prompt) {
  prompt_ = prompt;
  const BracketedPaste paste;
  int length = 0;
  const char* typed = ::el_gets(editor_.get(), &length);
  // In a file, libedit ends one line at the CR of a CRLF and another at its LF.
  if (ended_in_cr_ && typed != nullptr && *typed == '\n') typed = ::el_gets(editor_.get(), &length);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  if (typed == nullptr) return std::nullopt;
  std::string line = typed;
  ended_in_cr_ = line.ends_with('\r');
  if (ended_in_cr_ || line.ends_with('\n')) line.pop_back();
  HistEvent event{};
  if (!base::trim(line).empty()) ::history(history_.get(), &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace larder::cli
