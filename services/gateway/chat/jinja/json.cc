#include "services/gateway/chat/jinja/json.h"

#include <nlohmann/json.hpp>

namespace larder::gateway::jinja {
namespace {

using Json = nlohmann::ordered_json;

void check_depth(std::size_t depth) {
  if (depth > kMaxValueDepth) fail("values nest past the limit of {}", kMaxValueDepth);
}

Value convert(const Json& json, Origin origin, std::size_t depth) {
  check_depth(depth);
  if (json.is_string()) return Value::string(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::integer(json.get<std::uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<std::int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push(convert(item, origin, depth + 1));
    return Value(std::move(list));
  }
  if (!json.is_object()) return Value::none();
  Dict dict;
  for (auto it = json.begin(); it != json.end(); ++it) {
    dict.set(Value::string(it.key(), origin), convert(*it, origin, depth + 1));
  }
  return Value(std::move(dict));
}

// Builds values as the text is read, since an ordered_json takes quadratic time in its keys.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Origin origin, Budget& budget) : origin_(origin), budget_(budget) {}

  bool null() override { return add(Value::none()); }
  bool boolean(bool value) override { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) override { return add(Value::integer(value)); }
  bool number_unsigned(std::uint64_t value) override { return add(Value::integer(value)); }
  bool number_float(double value, const std::string&) override { return add(Value::real(value)); }
  bool string(std::string& text) override { return add(Value::string(text, origin_)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(Json::binary_t&) override { return false; }
  bool start_array(std::size_t) override { return open(); }
  bool start_object(std::size_t) override { return open(); }
  bool end_array() override { return add(Value(close())); }
  bool end_object() override {
    const List flat = close();
    Dict dict;
    for (std::size_t i = 0; i < flat.size(); i += 2) dict.set(flat.items()[i], flat.items()[i + 1]);
    return add(Value(std::move(dict)));
  }
  bool parse_error(std::size_t at, const std::string&, const Json::exception&) override {
    fail("from_json found no valid JSON at byte {}", at);
  }

  Value result() const { return open_.front().items().front(); }

 private:
  bool add(Value value) {
    budget_.spend(1);
    if (++count_ * sizeof(Value) > kMaxContainerBytes) {
      fail("a list or dict passed the limit of {} MiB", kMaxContainerBytes >> 20);
    }
    open_.back().push(std::move(value));
    return true;
  }

  bool open() {
    check_depth(open_.size());
    open_.emplace_back();
    return true;
  }

  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  Origin origin_;
  Budget& budget_;
  std::size_t count_ = 0;
  std::vector<List> open_ = std::vector<List>(1);  // an object's keys and values alternate
};

}  // namespace

Value from_json(const Json& json, Origin origin) { return convert(json, origin, 0); }

Value parse_json(const Text& text, Budget& budget) {
  Builder builder(text.origin(), budget);
  Json::sax_parse(text.view(), &builder);
  return builder.result();
}

}  // namespace larder::gateway::jinja
