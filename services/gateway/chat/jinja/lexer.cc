#include "services/gateway/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "services/gateway/chat/jinja/strings.h"

namespace larder::gateway::jinja {
namespace {

constexpr std::string_view kLiteralDigits = "0123456789_";

bool is_among(char c, std::string_view set) { return set.find(c) != kNowhere; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    try {
      while (at_ < source_.size()) read_data_and_tag();
    } catch (const Error& error) {
      fail("line {}: {}", line(), error.what());
    }
    add(Token::Kind::kEnd, Value::string("the end of the template"));
    return std::move(tokens_);
  }

 private:
  char peek(std::size_t ahead = 0) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0';
  }

  bool eat(std::string_view text) {
    if (!source_.substr(at_).starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  template <typename Predicate>
  std::string_view eat_while(Predicate predicate) {
    const std::size_t begin = at_;
    while (at_ < source_.size() && predicate(char_at(source_, at_).code)) {
      at_ = char_at(source_, at_).end;
    }
    return source_.substr(begin, at_ - begin);
  }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void add(Token::Kind kind, Value value) { tokens_.push_back({kind, line(), std::move(value)}); }

  // The text before the tag that starts at `tag`, less the white space which that tag takes.
  void add_data(std::size_t begin, std::size_t tag) {
    Text data(source_.substr(begin, tag - begin));
    const std::string_view opening = source_.substr(tag, 3);
    if (opening.ends_with('-')) {
      data = strip(data, Side::kRight);
    } else if (!opening.empty() && !opening.starts_with("{{") && !opening.ends_with('+')) {
      const std::size_t last_line = data.view().rfind('\n') + 1;
      const bool starts_line = last_line > 0 || begin == 0 || source_[begin - 1] == '\n';
      if (starts_line && strip(data, Side::kRight).size() <= last_line) {
        data = data.slice(0, last_line);
      }
    }
    if (!data.empty()) add(Token::Kind::kData, Value(std::move(data)));
  }

  bool eat_closing(std::string_view closing, bool trim_line) {
    if (peek() == '-' && eat("-" + std::string(closing))) {
      eat_while(is_space);
      return true;
    }
    if (peek() == '+' && trim_line && eat("+" + std::string(closing))) return true;
    if (!eat(closing)) return false;
    if (trim_line) eat("\n");
    return true;
  }

  // A tag that holds one word, as raw and endraw do.
  bool eat_bare_tag(std::string_view word, bool trim_line) {
    const std::size_t begin = at_;
    if (eat("{%-") || eat("{%+") || eat("{%")) {
      eat_while(is_space);
      if (eat(word)) {
        eat_while(is_space);
        if (eat_closing("%}", trim_line)) return true;
      }
    }
    at_ = begin;
    return false;
  }

  void read_data_and_tag() {
    const std::size_t begin = at_;
    while (at_ < source_.size() && !(peek() == '{' && is_among(peek(1), "{%#"))) ++at_;
    add_data(begin, at_);
    if (at_ == source_.size()) return;
    if (eat_bare_tag("raw", false)) return read_raw();
    const std::string_view opening = source_.substr(at_, 2);
    at_ += is_among(peek(2), "-+") ? 3 : 2;
    if (opening == "{#") return read_comment();
    add(Token::Kind::kSymbol, Value::string(opening));
    read_tag(opening == "{{" ? "}}" : "%}");
  }

  void read_raw() {
    for (const std::size_t begin = at_; at_ < source_.size(); ++at_) {
      if (const std::size_t tag = at_; eat_bare_tag("endraw", true)) return add_data(begin, tag);
    }
    fail("a raw block is not closed");
  }

  void read_comment() {
    if (source_.find("#}", at_) == kNowhere) fail("a comment is not closed");
    while (!eat_closing("#}", true)) ++at_;
  }

  void read_tag(std::string_view closing) {
    int open_brackets = 0;
    while (true) {
      eat_while(is_space);
      if (at_ == source_.size()) fail("expected '{}' before the end of the template", closing);
      const int tag_line = line();
      if (open_brackets == 0 && eat_closing(closing, closing == "%}")) {
        tokens_.push_back({Token::Kind::kSymbol, tag_line, Value::string(closing)});
        return;
      }
      const char c = peek();
      open_brackets += static_cast<int>(is_among(c, "([{")) - static_cast<int>(is_among(c, ")]}"));
      if (c == '\'' || c == '"') {
        add(Token::Kind::kLiteral, read_string());
      } else if (c >= '0' && c <= '9') {
        add(Token::Kind::kLiteral, read_number());
      } else if (const std::string_view name = eat_while(is_name_char); !name.empty()) {
        add(Token::Kind::kName, Value::string(name));
      } else {
        add(Token::Kind::kSymbol, Value::string(read_symbol()));
      }
    }
  }

  static bool is_name_char(char32_t c) { return c == '_' || is_letter(c) || is_digit(c); }

  std::string_view read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (eat(pair)) return pair;
    }
    const std::string_view symbol = source_.substr(at_, char_at(source_, at_).end - at_);
    if (!is_among(peek(), "+-*/%~[](){}<>=.:|,")) fail("unexpected character '{}'", symbol);
    ++at_;
    return symbol;
  }

  void skip_digits(std::size_t after, std::string_view digits) {
    at_ = std::min(source_.size(), source_.find_first_not_of(digits, at_ + after));
  }

  template <typename Number, typename... Base>
  Number number_since(std::size_t begin, Base... base) const {
    std::string digits(source_.substr(begin, at_ - begin));
    std::erase(digits, '_');
    Number number = 0;
    const char* end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, number, base...);
    if (error != std::errc() || stop != end) fail("bad number '{:.80}'", digits);
    return number;
  }

  Value read_number() {
    const std::size_t begin = at_;
    if (peek() == '0' && is_among(peek(1), "xXoObB")) {
      const int base = is_among(peek(1), "xX") ? 16 : is_among(peek(1), "oO") ? 8 : 2;
      skip_digits(2, "0123456789abcdefABCDEF_");
      return Value::integer(number_since<std::uint64_t>(begin + 2, base));
    }
    skip_digits(0, kLiteralDigits);
    const std::size_t whole_end = at_;
    if (source_[begin - 1] != '.') {  // list.0.1 is two subscripts
      if (peek() == '.' && is_among(peek(1), kLiteralDigits)) skip_digits(1, kLiteralDigits);
      const std::size_t exponent = is_among(peek(1), "+-") ? 2 : 1;
      if (is_among(peek(), "eE") && is_among(peek(exponent), kLiteralDigits)) {
        skip_digits(exponent, kLiteralDigits);
      }
    }
    if (at_ == whole_end) return Value::integer(number_since<std::uint64_t>(begin, 10));
    return Value::real(number_since<double>(begin));
  }

  // After a backslash.
  std::string read_escape() {
    const char c = peek();
    const std::size_t begin = at_;
    if (is_among(c, "01234567")) {
      while (at_ < begin + 3 && is_among(peek(), "01234567")) ++at_;
      return encode(number_since<std::uint32_t>(begin, 8));
    }
    if (is_among(c, "xuU")) {
      at_ = std::min(source_.size(), at_ + (c == 'x' ? 3 : c == 'u' ? 5 : 9));
      return encode(number_since<std::uint32_t>(begin + 1, 16));
    }
    if (eat("\n")) return "";
    const std::size_t known = std::string_view("\\'\"abfnrtv").find(c);
    if (known == kNowhere) return "\\";
    ++at_;
    return {"\\'\"\a\b\f\n\r\t\v"[known]};
  }

  Value read_string() {
    line();
    const std::size_t begin = at_++;
    std::string text;
    while (at_ < source_.size()) {
      const char c = source_[at_++];
      if (c == source_[begin]) return Value::string(text);
      if (c == '\\') {
        text += read_escape();
      } else {
        text += c;
      }
    }
    at_ = begin;
    fail("a string is not closed");
  }

  std::string_view source_;
  std::size_t at_ = 0;
  std::size_t counted_ = 0;  // line_ is the line of this offset
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const Text newline("\n");
  const Text text = replace(replace(Text(source), "\r\n", newline, -1), "\r", newline, -1);
  return Lexer(text.view().substr(0, text.size() - (text.view().ends_with('\n') ? 1 : 0))).run();
}

}  // namespace larder::gateway::jinja
