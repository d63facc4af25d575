#include "services/gateway/grammar/answer.h"

#include "services/gateway/grammar/json_rules.h"
#include "services/gateway/grammar/schema.h"
#include "shared/base/spelling.h"

namespace larder::gateway::grammar {
namespace {

using chat::OutputFormat;
using Calls = OutputFormat::Calls;
using Ids = OutputFormat::Ids;
using Section = OutputFormat::Section;
using Typing = OutputFormat::Typing;

class AnswerRules {
 public:
  explicit AnswerRules(const OutputFormat& format)
      : format_(format), json_(b_), gap_(b_.repeat(b_.byte("\n\n  "), 0, 3)) {}

  wire::Grammar make(chat::Opening opening, const Demand& demand) {
    const RuleId answer = b_.forward();
    if (demand.value)
      b_.add_option(answer, b_.sequence({b_.text(format_.answer_open), value(*demand.value),
                                         b_.text(format_.answer_close)}));
    // The prompt or the reasoning's end has opened the text, which must be closed even if empty.
    const bool in_text = !format_.has_headers() && !format_.answer_close.empty();
    if (!demand.functions.empty())
      b_.add_option(answer,
                    b_.sequence({b_.text(in_text ? format_.answer_close : ""), calls(demand)}));
    const RuleId spaced = b_.sequence({gap_, answer, b_.text(format_.turn_close)});
    if (format_.think_close.empty() || (in_text && opening != chat::Opening::kReasoning))
      return b_.finish(spaced);
    const RuleId rest =
        b_.sequence({b_.avoid({std::string(format_.think_close)}), b_.text(format_.think_close),
                     b_.text(format_.message_open), spaced});
    if (opening == chat::Opening::kReasoning) return b_.finish(rest);
    return b_.finish(b_.choice({spaced, b_.sequence({gap_, b_.text(format_.think_open), rest})}));
  }

 private:
  RuleId value(const Shape& shape) { return json_value(b_, *shape.schema); }

  RuleId tags(const Shape& function) {
    const auto argument = [&](RuleId name, chat::JsonType type, RuleId value) {
      return b_.sequence({b_.text(format_.key_open), name, b_.text(format_.key_close),
                          b_.text(format_.type_word(type)), b_.text(format_.value_open), value,
                          b_.text(format_.value_close)});
    };
    return tagged_arguments(b_, *function.schema,
                            {argument,
                             [&](std::string_view name) { return format_.spell_name(name); },
                             {std::string(base::trim(format_.value_close))},
                             format_.typing != Typing::kBySchema});
  }

  // `space` follows each colon and comma.
  RuleId object(const Shape& function, std::string_view space) {
    return b_.sequence({b_.text(fmt::format(R"({{"name":{0}{1},{0}"{2}":{0})", space,
                                            chat::quote(function.name), format_.arguments_key)),
                        value(function), b_.text("}")});
  }

  RuleId name(const Shape& function) {
    const std::string spelt = format_.spell_name(function.name);
    if (format_.ids != Ids::kInName && format_.ids != Ids::kNumbered) return b_.text(spelt);
    return b_.sequence({b_.text(format_.ids == Ids::kInName ? "functions." + spelt + ":"
                                                            : spelt + std::string(format_.id_open)),
                        b_.repeat(json_.digit, 1, 4)});
  }

  RuleId call(const Shape& function) {
    if (format_.calls == Calls::kObject) return object(function, " ");
    return b_.sequence({name(function), b_.text(format_.name_close),
                        format_.calls == Calls::kTagged     ? tags(function)
                        : format_.calls == Calls::kMessages ? object(function, "")
                                                            : value(function)});
  }

  RuleId calls(const Demand& demand) {
    const RuleId any = b_.forward();
    for (const Shape& function : demand.functions) b_.add_option(any, call(function));
    const RuleId one = b_.sequence({b_.text(format_.call_open), any, b_.text(format_.call_close)});
    if (format_.section == Section::kOptional || format_.calls == Calls::kChannels) return one;
    const auto several = [&](RuleId item) {
      return b_.list(item, b_.text(format_.separator), 1, demand.parallel ? kUnbounded : 1);
    };
    const auto section = [&](RuleId inside) {
      return b_.sequence({b_.text(format_.section_open),
                          b_.text(format_.section == Section::kJsonList ? "[" : ""), inside,
                          b_.text(format_.section_close)});
    };
    return format_.section == Section::kAroundEach ? several(section(one)) : section(several(one));
  }

  const OutputFormat& format_;
  Builder b_;
  JsonRules json_;
  RuleId gap_;
};

}  // namespace

wire::Grammar answer_grammar(const OutputFormat& format, chat::Opening opening,
                             const Demand& demand) {
  return AnswerRules(format).make(opening, demand);
}

}  // namespace larder::gateway::grammar
