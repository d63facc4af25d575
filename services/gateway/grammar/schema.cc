#include "services/gateway/grammar/schema.h"

#include <algorithm>

#include "services/gateway/grammar/value_rules.h"

namespace larder::gateway::grammar {
namespace {

// The texts that chat::typed_value() may read as a value of each type, between white space.
constexpr std::pair<chat::JsonType, std::string_view> kLookAlikes[] = {
    {chat::kNull, "null|None"},
    {chat::kBoolean, "true|false|True|False"},
    {chat::kInteger, "-?(0|[1-9][0-9]*)"},
    {chat::kFraction, R"(-?(0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?[eE][+-]?[0-9]+)|-?[0-9]{19,})"},
    {chat::kString, R"("[^]*")"},
    {chat::kArray, R"(\[[^]*\])"},
    {chat::kObject, R"(\{[^]*\})"}};

class TaggedRules {
 public:
  TaggedRules(Builder& builder, const Json& schema, const TagSyntax& syntax)
      : b_(builder),
        work_(builder.work()),
        syntax_(syntax),
        rules_(builder, schema),
        speller_(builder, Speller::Style::kBare),
        types_(chat::parameter_types(schema)) {
    if (!syntax.names_type)
      python_words_ = {{Json(true), "True"}, {Json(false), "False"}, {Json(), "None"}};
  }

  RuleId make() {
    const ValueRules::MemberSyntax members{
        b_.text(""),
        [&](std::string_view name, const Goal& goal) {
          const auto types = types_.named.find(std::string(name));
          return argument(b_.text(syntax_.spell_name(name)), goal,
                          types == types_.named.end() ? types_.others : types->second);
        },
        [&](const Dfa& names, const Goal& goal) {
          return argument(other_names(names), goal, types_.others);
        }};
    std::vector<RuleId> options;
    for (const Form& form : rules_.finder().forms(rules_.root(), chat::kObject))
      options.push_back(rules_.members(form, members));
    return rules_.finish(b_.choice(std::move(options)));
  }

 private:
  RuleId other_names(const Dfa& names) {
    Dfa spellable = whole_matches(work_, R"((?! )[^<>"&\0-\x1F\x7F-\x9F]*[^<>"&\0- \x7F-\x9F])");
    // Another form may declare a name, which the parser then reads with that form's types.
    std::vector<std::string> typed;
    for (const auto& [name, types] : types_.named) {
      if (types != types_.others && !syntax_.names_type) typed.push_back(name);
    }
    spellable = spellable.intersect(work_, ~Dfa::one_of(work_, typed));
    return speller_.texts(names.intersect(work_, spellable));
  }

  // `read_as` is what the parser takes the parameter's types to be.
  RuleId argument(RuleId name, const Goal& goal, chat::JsonTypes read_as) {
    std::vector<RuleId> options;
    const auto offer = [&](chat::JsonType type, RuleId value) {
      if (!b_.is_nothing(value)) options.push_back(syntax_.argument(name, type, value));
    };
    const bool must_be_read = !syntax_.names_type && (read_as & chat::kString) != 0;
    for (const chat::JsonTypes type : kTypes) {
      if (type == chat::kString || (must_be_read && (read_as & type) == 0)) continue;
      const bool is_whole = type == kNumber && (read_as & kNumber) == chat::kInteger;
      offer(type != kNumber ? static_cast<chat::JsonType>(type)
            : is_whole      ? chat::kInteger
                            : chat::kFraction,
            rules_.value(is_whole ? with(goal, whole()) : goal, type));
    }
    for (const auto& spelling : python_words_) {
      const chat::JsonType type = chat::type_of(spelling.first);
      const auto holds = [&](Literal literal) {
        return rules_.terms().holds(literal, spelling.first, Reading::kNarrow);
      };
      if ((!must_be_read || (read_as & type) != 0) && std::ranges::all_of(goal, holds))
        offer(type, b_.text(spelling.second));
    }
    if (!rules_.finder().is_possible(goal, chat::kString)) return b_.choice(std::move(options));
    offer(chat::kString,
          bare_string(goal, syntax_.names_type ? chat::JsonTypes{chat::kString} : read_as));
    return b_.choice(std::move(options));
  }

  Literal whole() {
    Terms& terms = rules_.terms();
    return terms.add({.kind = Term::Kind::kWhen, .parts = {terms.whole()}, .types = kNumber});
  }

  // The bare texts that the parser would read as a value which may not meet `goal`.
  Dfa misread_strings(const Goal& goal, chat::JsonTypes read_as) {
    if (read_as == chat::kString) return {};
    const Goal opposite{!rules_.terms().all(goal)};
    std::string pattern;
    for (const auto& [type, look_alikes] : kLookAlikes) {
      if ((read_as & chat::kString) != 0 && (read_as & type) == 0) continue;
      if (rules_.finder().is_possible(type == chat::kInteger ? with(opposite, whole()) : opposite,
                                      type))
        pattern += fmt::format("{}{}", pattern.empty() ? "" : "|", look_alikes);
    }
    if (pattern.empty()) return {};
    return whole_matches(work_, fmt::format(R"([ \t\r\n\uFEFF]*({})[ \t\r\n]*)", pattern));
  }

  RuleId bare_string(const Goal& goal, chat::JsonTypes read_as) {
    const Dfa misread = misread_strings(goal, read_as);
    std::vector<RuleId> options;
    for (const Form& form : rules_.finder().forms(goal, chat::kString)) {
      if (!is_listed(form)) {
        const ValueRules::Strings strings = rules_.strings(form);
        try {
          options.push_back(bare_string(strings, misread));
        } catch (const SchemaError& error) {
          if (form.statements.empty()) throw;
          rules_.terms().refuse(form.statements.front(), error.what());
        }
        continue;
      }
      for (const Json& value : rules_.finder().values(form, goal, Reading::kNarrow)) {
        const auto& text = value.get_ref<const std::string&>();
        // The parser takes the quotes off again.
        const std::string spelt =
            chat::typed_value(text, read_as) == chat::quote(text) ? text : value.dump();
        const auto occurs = [&](const std::string& end) { return spelt.find(end) != spelt.npos; };
        if (std::ranges::none_of(syntax_.ends, occurs)) options.push_back(b_.text(spelt));
      }
    }
    return b_.choice(std::move(options));
  }

  RuleId bare_string(const ValueRules::Strings& strings, const Dfa& misread) {
    const Dfa texts = strings.texts.intersect(work_, ~misread);
    if (texts.is_anything() && strings.least == 0 && strings.most == kUnbounded)
      return b_.avoid(syntax_.ends);
    if (!without_ends_) without_ends_ = ~Dfa::containing(work_, syntax_.ends);
    return speller_.texts(texts.intersect(work_, *without_ends_)
                              .intersect(work_, Dfa::at_least(work_, strings.least)),
                          strings.most);
  }

  Builder& b_;
  Work& work_;
  const TagSyntax& syntax_;
  ValueRules rules_;
  Speller speller_;
  chat::ParameterTypes types_;
  // As templates print these values, and so models do. chat::typed_value() reads them.
  std::vector<std::pair<Json, std::string_view>> python_words_;
  std::optional<Dfa> without_ends_;
};

}  // namespace

RuleId json_value(Builder& builder, const Json& schema) {
  ValueRules rules(builder, schema);
  return rules.finish(rules.value(rules.root()));
}

RuleId json_arguments(Builder& builder, const Json& schema) {
  ValueRules rules(builder, schema);
  return rules.finish(rules.value(rules.root(), chat::kObject));
}

RuleId tagged_arguments(Builder& builder, const Json& schema, const TagSyntax& syntax) {
  return TaggedRules(builder, schema, syntax).make();
}

}  // namespace larder::gateway::grammar
