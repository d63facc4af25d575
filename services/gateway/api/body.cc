#include "services/gateway/api/body.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "services/gateway/generation/request_error.h"
#include "shared/base/json.h"

namespace larder::gateway::api {

using generation::RequestError;

// The library's own builder searches an ordered object for each new key, and copies all its
// members whenever it grows.
class JsonParser::Builder {
 public:
  explicit Builder(JsonParser& parser) : parser_(parser) {}

  Json take() { return std::move(open_.front().items.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) {
    parser_.string_bytes_ += value.size();
    return add(std::move(value));
  }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool start_array(std::size_t /*size*/) {
    if (open_.size() > base::kMaxJsonDepth) {
      throw RequestError(400, fmt::format("JSON nested more than {} deep", base::kMaxJsonDepth));
    }
    open_.emplace_back();
    return true;
  }

  bool end_array() { return add(std::move(close().items)); }
  bool start_object(std::size_t size) { return start_array(size); }
  bool key(std::string& name) { return string(name); }

  bool end_object() {
    Json::array_t items = close().items;
    Json::object_t object;
    object.reserve(items.size() / 2);
    std::map<std::string_view, Json*> known;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      const auto& name = items[i].get_ref<const std::string&>();
      Json*& member = known[name];
      if (member == nullptr) member = &object.emplace_back(name, nullptr).second;
      *member = std::move(items[i + 1]);
    }
    return add(std::move(object));
  }

  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const Json::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.NAME] cause"
    throw RequestError(400,
                       fmt::format("not valid JSON: {:.200}", what.substr(what.find(' ') + 1)));
  }

 private:
  struct Open {
    Json::array_t items;  // of an object: key, value, key, value
  };

  Open close() {
    Open last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  bool add(Json value) {
    parser_.allocations_ += value.is_string() || value.is_structured() ? 1 : 0;
    if (++parser_.values_ > kMaxValues || parser_.allocations_ > kMaxAllocations) {
      throw RequestError(413, fmt::format("the body holds more than {} JSON values, or more than "
                                          "{} keys, strings, arrays and objects",
                                          kMaxValues, kMaxAllocations));
    }
    open_.back().items.push_back(std::move(value));
    return true;
  }

  JsonParser& parser_;
  std::vector<Open> open_ = std::vector<Open>(1);
};

Json JsonParser::parse(std::string_view text) {
  Builder builder(*this);
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::size_t JsonParser::held_bytes() const {
  constexpr std::size_t kAllocationBytes = 80;
  return string_bytes_ + 2 * sizeof(Json) * values_ + kAllocationBytes * allocations_;
}

Field::Field(const Json* value, std::string name)
    : value_(value != nullptr && !value->is_null() ? value : nullptr), name_(std::move(name)) {}

bool Field::is_text() const { return value_ != nullptr && value_->is_string(); }

bool Field::is_list() const { return value_ != nullptr && value_->is_array(); }

Field Field::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (object()) {
    const auto found = value_->find(std::string(key));
    if (found != value_->end()) member = &*found;
  }
  return Field(member, name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key));
}

Field Field::at(std::size_t index) const {
  return Field(index < list_size() ? &(*value_)[index] : nullptr,
               fmt::format("{}[{}]", name_, index));
}

std::size_t Field::list_size() const {
  if (value_ == nullptr) return 0;
  if (!value_->is_array()) refuse("must be a list");
  return value_->size();
}

const Field& Field::object() const {
  if (value_ != nullptr && !value_->is_object()) refuse("must be an object");
  return *this;
}

const Field& Field::required() const {
  if (value_ == nullptr) refuse("is required");
  return *this;
}

std::optional<bool> Field::flag() const {
  if (value_ == nullptr) return std::nullopt;
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

std::optional<std::string_view> Field::text() const {
  if (value_ == nullptr) return std::nullopt;
  if (!value_->is_string()) refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

std::optional<float> Field::number(double lowest, double highest) const {
  if (value_ == nullptr) return std::nullopt;
  if (!value_->is_number() || value_->get<double>() < lowest || value_->get<double>() > highest) {
    refuse(fmt::format("must be a number from {} to {}", lowest, highest));
  }
  return value_->get<float>();
}

std::optional<std::int64_t> Field::integer(std::int64_t lowest, std::int64_t highest) const {
  if (value_ == nullptr) return std::nullopt;
  // Some clients write every number with a decimal point.
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  if (number != std::trunc(number) || number < static_cast<double>(lowest) ||
      number > static_cast<double>(highest)) {
    refuse(fmt::format("must be a whole number from {} to {}", lowest, highest));
  }
  return value_->get<std::int64_t>();
}

std::vector<wire::TokenId> Field::token_ids() const {
  std::vector<wire::TokenId> ids(list_size());
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = *at(i).required().integer(0, INT32_MAX);
  return ids;
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  fields.reserve(list_size());
  for (std::size_t i = 0; i < list_size(); ++i) fields.push_back(at(i).required());
  return fields;
}

void Field::refuse_any(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    const Json* value = (*this)[key].json();
    if (value != nullptr && !value->empty() && *value != false && *value != 0 && *value != "")
      (*this)[key].refuse("is not supported");
  }
}

void Field::refuse(std::string_view problem) const {
  const std::string subject = name_.empty() ? "the body" : fmt::format("'{}'", name_);
  throw RequestError(400, fmt::format("{} {}", subject, problem), name_);
}

}  // namespace larder::gateway::api
