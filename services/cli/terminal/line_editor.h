// Lines of UTF-8 from standard input. On a terminal they can be edited, and earlier ones recalled;
// the history is kept in memory only. Pasted text is one line, with its line breaks, and Alt-Enter
// types one. One thread uses it, and making one sets the whole process's LC_CTYPE.
#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace larder::cli {

class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Without its LF or CRLF; empty at the end of the input. Throws Stopped.
  std::optional<std::string> read_line(const char* prompt);

 private:
  static const char* show_prompt(editline* editor) noexcept;
  static int read_character(editline* editor, wchar_t* character) noexcept;
  std::optional<wchar_t> next_key();
  void read_paste();

  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
  const char* prompt_ = "";
  bool ended_in_cr_ = false;  // the last line
  std::deque<wchar_t> queued_;
  std::exception_ptr failure_;  // carried past libedit's frames
};

}  // namespace larder::cli
