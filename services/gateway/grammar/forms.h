// Multiplies a formula out into forms: conjunctions of plain statements, each of which a grammar
// can enforce. Every value of a form satisfies the formula. One compilation owns it, on one thread.
#pragma once

#include <set>

#include "services/gateway/grammar/terms.h"

namespace larder::gateway::grammar {

// What must all hold for one value. It is sorted.
using Goal = std::vector<Literal>;
Goal with(Goal goal, Literal literal);

struct Form {
  struct Member {
    bool is_required = false;
    Goal goal;
  };

  chat::JsonTypes type = 0;  // one of kTypes
  // If set, the value is among these, and the rest of the form is unfinished.
  const std::vector<Json>* values = nullptr;
  std::vector<Literal> statements;  // all that is not about one named member
  std::map<std::string_view, Member> members;
  bool is_declared = false;  // by a kDeclare

  // The search's own.
  bool is_typed = false;
  bool takes_preferences = false;
  std::set<Literal> assumed;
  std::vector<Literal> open;  // disjunctions and negated kMembers, with no option chosen yet
};

class FormFinder {
 public:
  // The matcher may have to follow them all at once.
  static constexpr std::size_t kMaxForms = 512;

  explicit FormFinder(Terms& terms) : terms_(terms), work_(terms.work()) {}

  std::vector<Form> forms(const Goal& goal, chat::JsonTypes type);
  // Those of a form's `values`, or of the nulls or booleans, that meet `goal`.
  std::vector<Json> values(const Form& form, const Goal& goal, Reading reading);
  // What holds for the member of that name, if there is one.
  Goal member_goal(const Form& form, std::string_view name, Reading reading);
  // The members that `goal` demands of an object, whichever alternatives it takes.
  std::map<std::string_view, Goal> required_members(const Goal& goal);
  // False only if no value of these types meets `goal`.
  bool is_possible(const Goal& goal, chat::JsonTypes types = chat::kAnyType);

  // Notes that the values which only `literal` allows are not generated.
  void give_up(Literal literal) { given_up_ = literal; }
  std::optional<Literal> given_up() const { return given_up_; }

 private:
  enum class Verdict { kNo, kOpen, kYes };
  enum class Shape { kConjunction, kDisjunction, kStatement };

  Shape shape_of(const Form& form, Literal literal) const;
  Literal part_of(Literal literal, Literal part) const {
    return literal.is_negated() ? !part : part;
  }
  Verdict judge(const Form& form, Literal literal);
  Verdict judge_statement(const Form& form, Literal literal);
  bool gather_options(const Form& form, Literal literal, std::vector<Literal>& options);
  bool assume(Form& form, Literal literal);
  bool settle(Form& form);
  std::vector<Literal> options_to_follow(const Form& form, Literal literal);
  void search(Form form, const Goal& more, Literal cause, std::vector<Form>& found);

  Terms& terms_;
  Work& work_;
  std::map<std::pair<Goal, chat::JsonTypes>, bool> possible_;
  std::size_t proof_depth_ = 0;
  std::optional<Literal> given_up_;
};

bool is_listed(const Form& form);

}  // namespace larder::gateway::grammar
