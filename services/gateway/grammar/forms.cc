#include "services/gateway/grammar/forms.h"

#include <algorithm>
#include <utility>

namespace larder::gateway::grammar {
namespace {

using enum Term::Kind;

// How many levels of members a proof looks into.
constexpr std::size_t kDeepestProof = 4;

}  // namespace

Goal with(Goal goal, Literal literal) {
  const auto place = std::ranges::lower_bound(goal, literal);
  if (literal != kTrue && (place == goal.end() || *place != literal)) goal.insert(place, literal);
  return goal;
}

bool is_listed(const Form& form) {
  return form.values != nullptr || form.type == chat::kNull || form.type == chat::kBoolean;
}

std::vector<Json> FormFinder::values(const Form& form, const Goal& goal, Reading reading) {
  static const std::vector<Json> kNulls{Json()}, kBooleans{Json(false), Json(true)};
  std::vector<Json> kept;
  for (const Json& value : form.values != nullptr     ? *form.values
                           : form.type == chat::kNull ? kNulls
                                                      : kBooleans) {
    if (std::ranges::all_of(goal, [&](Literal one) { return terms_.holds(one, value, reading); }))
      kept.push_back(value);
  }
  return kept;
}

Goal FormFinder::member_goal(const Form& form, std::string_view name, Reading reading) {
  const auto member = form.members.find(name);
  Goal goal = member == form.members.end() ? Goal() : member->second.goal;
  work_.spend(4 + goal.size() + form.statements.size());
  for (const Literal literal : form.statements) {
    const Term& term = terms_[literal];
    if (term.kind == kMembers && terms_.holds(term.parts[0], name, reading))
      goal = with(std::move(goal), term.parts[1]);
  }
  return goal;
}

std::map<std::string_view, Goal> FormFinder::required_members(const Goal& goal) {
  Form form{chat::kObject};
  std::map<std::string_view, Goal> required;
  if (!std::ranges::all_of(goal, [&](Literal one) { return assume(form, one); })) return required;
  for (const auto& [name, member] : form.members) {
    if (member.is_required) required[name] = member_goal(form, name, Reading::kWide);
  }
  return required;
}

bool FormFinder::is_possible(const Goal& goal, chat::JsonTypes types) {
  work_.spend(8 + goal.size());
  if (goal.empty() || goal[0] == kFalse) return goal.empty();
  if (const auto known = possible_.find({goal, types}); known != possible_.end())
    return known->second;
  if (proof_depth_ == kDeepestProof) return true;
  bool& verdict = possible_[{goal, types}] = true;
  ++proof_depth_;
  verdict = std::ranges::any_of(kTypes, [&](chat::JsonTypes type) {
    Form form{type};
    return (type & types) != 0 &&
           std::ranges::all_of(goal, [&](Literal one) { return assume(form, one); }) &&
           settle(form) && (!is_listed(form) || !values(form, goal, Reading::kWide).empty());
  });
  --proof_depth_;
  return verdict;
}

FormFinder::Shape FormFinder::shape_of(const Form& form, Literal literal) const {
  const Term& term = terms_[literal];
  const bool is_all = term.kind == kAll || (term.kind == kWhen && term.types == form.type);
  if (!is_all && term.kind != kAny) return Shape::kStatement;
  return is_all != literal.is_negated() ? Shape::kConjunction : Shape::kDisjunction;
}

// Whether `literal` holds for all the values that `form` allows so far, or for none.
FormFinder::Verdict FormFinder::judge(const Form& form, Literal literal) {
  const Work::Level level(work_);
  if (form.assumed.contains(literal)) return Verdict::kYes;
  if (form.assumed.contains(!literal)) return Verdict::kNo;
  const Shape shape = shape_of(form, literal);
  if (shape == Shape::kStatement) {
    const Term::Kind kind = terms_[literal].kind;
    // A preference is left open, or the option that states it would be dropped as redundant.
    if (kind == kPrefer || kind == kDeclare)
      return literal.is_negated() ? Verdict::kNo : Verdict::kOpen;
    const Verdict verdict = judge_statement(form, literal);
    if (verdict == Verdict::kOpen || !literal.is_negated()) return verdict;
    return verdict == Verdict::kYes ? Verdict::kNo : Verdict::kYes;
  }
  const Verdict decisive = shape == Shape::kConjunction ? Verdict::kNo : Verdict::kYes;
  Verdict verdict = shape == Shape::kConjunction ? Verdict::kYes : Verdict::kNo;
  for (const Literal part : terms_[literal].parts) {
    const Verdict own = judge(form, part_of(literal, part));
    if (own == decisive) return own;
    if (own == Verdict::kOpen) verdict = own;
  }
  return verdict;
}

// Of the term itself, whether or not `literal` negates it.
FormFinder::Verdict FormFinder::judge_statement(const Form& form, Literal literal) {
  const Term& term = terms_[literal];
  const bool is_of_types = (term.types & form.type) != 0;
  switch (term.kind) {
    case kWhen: return Verdict::kYes;
    case kType: return is_of_types ? Verdict::kYes : Verdict::kNo;
    case kValues: return is_of_types ? Verdict::kOpen : Verdict::kNo;
    case kHas: {
      const Goal goal = member_goal(form, term.text, Reading::kNarrow);
      const auto member = form.members.find(term.text);
      const bool is_mentioned = member != form.members.end();
      // An option that would be the first to mention a name is not redundant either.
      if (!is_mentioned && literal.is_negated()) return Verdict::kOpen;
      if (!is_possible(with(goal, term.parts[0]))) return Verdict::kNo;
      return is_mentioned && member->second.is_required && !is_possible(with(goal, !term.parts[0]))
                 ? Verdict::kYes
                 : Verdict::kOpen;
    }
    case kMembers:
      if (term.parts[1] == kTrue) return literal.is_negated() ? Verdict::kYes : Verdict::kOpen;
      for (const auto& [name, member] : form.members) {
        work_.spend(1);
        if (member.is_required && terms_.holds(term.parts[0], name, Reading::kNarrow) &&
            !is_possible(with(member.goal, term.parts[1])))
          return Verdict::kNo;
      }
      return Verdict::kOpen;
    default: return Verdict::kOpen;
  }
}

// Adds the options of a disjunction that are still open. False if one of them holds already.
bool FormFinder::gather_options(const Form& form, Literal literal, std::vector<Literal>& options) {
  const Work::Level level(work_);
  return std::ranges::all_of(terms_[literal].parts, [&](Literal part) {
    const Literal option = part_of(literal, part);
    if (shape_of(form, option) == Shape::kDisjunction) return gather_options(form, option, options);
    const Verdict verdict = judge(form, option);
    if (verdict == Verdict::kOpen) options.push_back(option);
    return verdict != Verdict::kYes;
  });
}

// False if that contradicts the form.
bool FormFinder::assume(Form& form, Literal literal) {
  const Work::Level level(work_);
  work_.spend(4);
  if (form.assumed.contains(!literal)) return false;
  if (!form.assumed.insert(literal).second) return true;
  const Term& term = terms_[literal];
  const bool is_negated = literal.is_negated(), is_of_types = (term.types & form.type) != 0;
  const Shape shape = shape_of(form, literal);
  if (shape == Shape::kDisjunction || (term.kind == kMembers && is_negated)) {
    form.open.push_back(literal);
    return true;
  }
  if (shape == Shape::kConjunction ||
      (term.kind == kPrefer && !is_negated && form.takes_preferences)) {
    return std::ranges::all_of(term.parts,
                               [&](Literal part) { return assume(form, part_of(literal, part)); });
  }
  switch (term.kind) {
    case kDeclare: form.is_declared = true; return !is_negated;
    case kPrefer:
    case kWhen: return !is_negated;
    case kType: form.is_typed |= !is_negated; return is_of_types != is_negated;
    case kValues:
      if (!is_of_types) return is_negated;
      if (is_negated) break;
      if (form.values == nullptr || term.values.size() < form.values->size())
        form.values = &term.values;
      return true;
    case kHas: {
      Form::Member& member = form.members[term.text];
      member.is_required |= !is_negated;
      member.goal = with(std::move(member.goal), part_of(literal, term.parts[0]));
      return true;
    }
    default: break;
  }
  form.statements.push_back(literal);
  return true;
}

// Closes each disjunction that holds already or has one option left. False on a contradiction.
bool FormFinder::settle(Form& form) {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const Literal literal : std::exchange(form.open, {})) {
      if (form.values != nullptr) return true;
      std::vector<Literal> options;
      if (terms_[literal].kind == kMembers) {
        if (judge_statement(form, literal) != Verdict::kNo) form.open.push_back(literal);
      } else if (gather_options(form, literal, options)) {
        if (options.empty() || (options.size() == 1 && !assume(form, options[0]))) return false;
        if (options.size() > 1) form.open.push_back(literal);
        has_changed |= options.size() == 1;
      }
    }
  }
  return std::ranges::all_of(form.members, [&](const auto& member) {
    return !member.second.is_required ||
           is_possible(member_goal(form, member.first, Reading::kNarrow));
  });
}

// Of something that is open. A name that is not declared is never written, so the easiest way to
// violate a schema is to leave out such a name that it requires.
std::vector<Literal> FormFinder::options_to_follow(const Form& form, Literal literal) {
  const Term& term = terms_[literal];
  std::vector<Literal> options;
  if (term.kind == kMembers) {
    give_up(literal);  // on a violation by a name that is not mentioned
    for (const auto& [name, member] : form.members) {
      if (terms_.holds(term.parts[0], name, Reading::kNarrow))
        options.push_back(terms_.has(std::string(name), !term.parts[1]));
    }
    return options;
  }
  gather_options(form, literal, options);
  if (!literal.is_negated() || !form.is_declared) return options;
  const auto is_undeclared = [&](Literal option) {
    return terms_[option].kind == kHas && !form.members.contains(terms_[option].text);
  };
  for (const Literal option : options) {
    if (is_undeclared(option) && option.is_negated()) return {option};
  }
  if (!std::ranges::all_of(options, is_undeclared)) std::erase_if(options, is_undeclared);
  return options;
}

// `cause` is what an error names.
void FormFinder::search(Form form, const Goal& more, Literal cause, std::vector<Form>& found) {
  const Work::Level level(work_);
  work_.spend(3 * form.assumed.size() + 6 * form.members.size());
  if (!std::ranges::all_of(more, [&](Literal one) { return assume(form, one); }) || !settle(form))
    return;
  if (form.values != nullptr) {
    found.push_back({form.type, form.values});
  } else if (form.open.empty()) {
    form.assumed.clear();
    if (form.type == chat::kObject || !form.is_declared || form.is_typed)
      found.push_back(std::move(form));
  } else {
    // What must be violated comes last, since the names that are declared by then mostly decide it.
    const auto chosen = std::ranges::min_element(form.open, {}, [&](Literal literal) {
      return terms_[literal].kind == kMembers ? 2 : literal.is_negated() ? 1 : 0;
    });
    const Literal literal = *chosen;
    form.open.erase(chosen);
    if (!terms_[literal].origin.empty()) cause = literal;
    for (const Literal option : options_to_follow(form, literal))
      search(form, {option}, cause, found);
    work_.spend(found.size() / 8);
    if (found.size() > kMaxForms &&
        std::ranges::count_if(found, std::not_fn(is_listed)) > std::ptrdiff_t{kMaxForms})
      terms_.refuse(cause, fmt::format("gives a value more than {} alternatives", kMaxForms));
  }
}

std::vector<Form> FormFinder::forms(const Goal& goal, chat::JsonTypes type) {
  std::vector<Form> found;
  search({.type = type, .takes_preferences = true}, goal, kTrue, found);
  return found;
}

}  // namespace larder::gateway::grammar
