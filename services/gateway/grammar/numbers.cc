#include "services/gateway/grammar/numbers.h"

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "services/gateway/grammar/cursor.h"
#include "services/gateway/grammar/regex.h"

namespace larder::gateway::grammar {
namespace {

using Json = nlohmann::ordered_json;
using Key = Dfa::Key;

struct Decimal {
  explicit Decimal(std::string_view text) : is_negative(text.starts_with('-')) {
    text.remove_prefix(is_negative ? 1 : 0);
    whole = text.substr(0, text.find('.'));
    if (whole.size() < text.size()) fraction = text.substr(whole.size() + 1);
  }

  bool is_negative;
  std::string whole, fraction;
};

Alphabet decimal_alphabet(Work& work) {
  Alphabet alphabet;
  alphabet.single_out(work, U"-.0123456789");
  return alphabet;
}

// Compares a text with a bound, a character at a time.
class Comparison {
 public:
  explicit Comparison(std::string_view bound) : bound_(bound) {}

  static Key start() { return Progress().key(); }

  Key step(const Key& key, char32_t code) const {
    Progress now(key);
    if (code == '-' && key == start()) {
      now.is_negative = true;
    } else if (code == '.' && !now.in_fraction) {
      now.order = whole_order(now);
      now.in_fraction = true;
      now.digits = 0;
    } else if (is_digit(code)) {
      const std::string& digits = now.in_fraction ? bound_.fraction : bound_.whole;
      const char32_t other = now.digits < digits.size() ? digits[now.digits] : '0';
      if (now.order == Side::kAt && code != other)
        now.order = code < other ? Side::kBelow : Side::kAbove;
      if (now.digits <= digits.size()) ++now.digits;
    } else {
      return {};
    }
    return now.key();
  }

  Side result(const Key& key) const {
    const Progress now(key);
    if (now.is_negative != bound_.is_negative) return now.is_negative ? Side::kBelow : Side::kAbove;
    Side order = now.in_fraction ? now.order : whole_order(now);
    if (order == Side::kAt && (now.in_fraction ? now.digits : 0) < bound_.fraction.size())
      order = Side::kBelow;
    if (!now.is_negative || order == Side::kAt) return order;
    return order == Side::kBelow ? Side::kAbove : Side::kBelow;
  }

 private:
  struct Progress {
    Progress() = default;
    explicit Progress(const Key& key)
        : is_negative(key[0] != 0),
          in_fraction(key[1] != 0),
          digits(key[2]),
          order(static_cast<Side>(key[3])) {}
    Key key() const {
      return {is_negative, in_fraction, digits, static_cast<std::uint32_t>(order)};
    }

    bool is_negative = false;
    bool in_fraction = false;
    std::uint32_t digits = 0;  // of this part
    Side order = Side::kAt;    // of the magnitudes, by the first digit that differs
  };

  Side whole_order(const Progress& now) const {
    if (now.digits == bound_.whole.size()) return now.order;
    return now.digits < bound_.whole.size() ? Side::kBelow : Side::kAbove;
  }

  Decimal bound_;
};

}  // namespace

std::string decimal_text(const Json& number) {
  if (!number.is_number_float()) return number.dump();
  const auto value = number.get<double>();
  if (value == 0) return "0";
  std::array<char, 400> text{};  // the smallest double has 324 places
  return {
      text.data(),
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed).ptr};
}

Dfa plain_numbers(Work& work, bool with_fractions) {
  if (!with_fractions) return whole_matches(work, "0|-?[1-9][0-9]*");
  return whole_matches(work,
                       fmt::format("(?!-[0.]*$)-?(0|[1-9][0-9]*|(0|[1-9][0-9]{{0,{}}})\\.[0-9]+)",
                                   kExactDigits - 1));
}

Dfa numbers_beside(Work& work, const Json& bound, Side side, bool or_at) {
  // A long fraction beside the bound would be rounded to it. The next double is a safe bound.
  const auto value = bound.get<double>();
  if (!or_at && value != 0 && std::fabs(value) < 1e15) {
    const double next = std::nextafter(value, side == Side::kAbove ? HUGE_VAL : -HUGE_VAL);
    return numbers_beside(work, next, side, true);
  }
  const Comparison comparison(decimal_text(bound));
  return Dfa::explore(
      work, decimal_alphabet(work), Comparison::start(),
      [&](const Key& key, char32_t code) { return comparison.step(key, code); },
      [&](const Key& key) {
        const Side result = comparison.result(key);
        return result == side || (or_at && result == Side::kAt);
      });
}

// The factor is modulus * 10^zeros / 10^places. A key holds the remainder of the digits so far but
// for their last zeros, the count of those up to `zeros`, and one more than the places so far.
Dfa multiples_of(Work& work, const Json& factor) {
  const Decimal decimal(decimal_text(factor));
  const std::string digits = decimal.whole + decimal.fraction;
  const std::size_t length = digits.find_last_not_of('0') + 1;
  const std::uint32_t places = decimal.fraction.size(), zeros = digits.size() - length;
  std::uint32_t modulus = 0;
  if (std::from_chars(digits.data(), digits.data() + length, modulus).ec != std::errc())
    base::fail<SchemaError>("needs too large an automaton");
  const auto shifted = [&](std::uint64_t remainder, std::uint32_t times) {
    work.spend(times);
    while (times-- > 0) remainder = remainder * 10 % modulus;
    return remainder;
  };
  const auto step = [&](const Key& key, char32_t code) -> Key {
    const std::uint32_t remainder = key[0], held = key[1], place = key[2];
    if (code == '-') return key;
    if (code == '.' && place == 0) return {remainder, held, 1};
    if (!is_digit(code)) return {};
    if (place > places) return code == '0' ? key : Key{};
    const std::uint32_t next_place = place == 0 ? 0 : place + 1;
    if (code == '0' && held < zeros) return {remainder, held + 1, next_place};
    const auto next = static_cast<std::uint32_t>(
        (shifted(remainder, code == '0' ? 1 : held + 1) + code - '0') % modulus);
    return {next, code == '0' ? held : 0, next_place};
  };
  return Dfa::explore(work, decimal_alphabet(work), {0, zeros, 0}, step, [&](const Key& key) {
    return key[1] == zeros && shifted(key[0], places + 1 - std::max(key[2], 1U)) == 0;
  });
}

}  // namespace larder::gateway::grammar
