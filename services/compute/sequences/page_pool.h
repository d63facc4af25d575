// The paged KV cache and its prefix cache: the sequence segment's pages, as a tree of prefixes.
// Sequences share full pages, and what nobody uses stays until its room is needed, the least
// recently used and the deepest going first. Where the model carries a state, a prefix is of use
// only as far as one of those. Sequences with different salts share nothing. The engine owns it, on
// the main thread of the process that holds compute's lock.
//
// Only full pages are shared: a page that may still be written has one user. The entries in the
// segment are the truth. The lists here are rebuilt from them, so the process may die at any
// instant and lose no more than what it had not committed.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "services/compute/sequences/state_pool.h"

namespace larder::compute {

// One request's pages, from position 0.
struct Sequence {
  bool is_open() const { return !pages.empty(); }

  struct PlannedState {
    StateId id;
    std::size_t position;
    bool is_first;  // of its step
  };

  std::vector<std::byte*> pages;
  std::size_t committed = 0;  // positions that the pages hold
  std::size_t branch = 0;     // where its tokens left the held pages, if no state lay there
  std::optional<StateId> state;
  // Before the last step, for a successor whose gateway never got that step's tokens. It has
  // landed.
  std::optional<StateId> previous;
  std::vector<PlannedState> planned;
  base::Digest salt{};  // set before it is first opened
};

struct Conversation {
  struct Snapshot {
    std::size_t pages;  // that lie before it
    LooseView view;
  };

  std::vector<wire::TokenId> tokens;  // 16 for each page
  std::vector<LooseView> pages;
  std::vector<Snapshot> snapshots;  // the states that fall between two pages
  base::Digest salt{};
  // If it is known: the boundaries, the salt and the dials of the request that computed it.
  std::optional<wire::Generate> origin;
};

class PagePool {
 public:
  // Takes over what the instance's segment has of the same state; see open_sequences().
  PagePool(const base::Instance& instance, const families::Model& model,
           const store::ComputeGrant& grant, std::uint64_t checkpoint_identity = 0,
           std::uint32_t damage = 0);

  std::uint64_t identity() const { return identity_; }
  // The same, without the numerics and the layout.
  std::uint64_t settings_identity() const { return settings_identity_; }
  std::size_t page_bytes() const { return layout_.page_bytes; }
  std::size_t used_page_bytes(const base::Digest& salt) const {
    return layout_.used_page_bytes(salt);
  }
  std::size_t state_bytes() const { return layout_.state_bytes; }
  std::size_t total() const { return entries_.size(); }
  std::size_t cached() const { return idle_count_; }
  std::size_t in_use() const { return total() - free_.size() - cached(); }

  std::size_t available() const { return free_.size() + idle_count_; }
  store::PageId id_of(const std::byte* page) const { return (page - first_page_) / page_bytes(); }
  std::span<std::byte> stretch_memory() const { return stretch_memory_; }

  // How many positions of `tokens` open() would reuse.
  std::size_t reusable(const base::Digest& salt, Tokens tokens);

  // Takes pages for all of `tokens`, reusing the longest prefix that is held, up to `most_reused`
  // positions. False, taking none, if too many are in use.
  bool open(Sequence& sequence, Tokens tokens, std::size_t most_reused);

  // Opens a predecessor's sequence with the pages and states that it had, written or not.
  void reclaim(Sequence& sequence, std::span<const store::PageId> pages);

  // Makes room for this many positions. False, taking none, if too many pages are in use.
  bool grow(Sequence& sequence, std::size_t positions);

  // Null at position 0.
  const std::byte* state_of(const Sequence& sequence) const;
  // Makes the sequence's state a snapshot, which stays when the sequence moves on.
  void keep_state(const Sequence& sequence);
  // Where to write the state at `position`; null for a snapshot that there is no room for.
  std::byte* plan_state(Sequence& sequence, std::size_t position, bool as_snapshot);
  std::byte* bytes_of(const Sequence::PlannedState& state) const {
    return states_.bytes_of(state.id);
  }
  void drop_planned_states(Sequence& sequence);

  // The pages now hold `tokens`, from position 0, and the states planned up to their end are
  // written. Later ones stay planned. It may put equal pages in their place.
  void commit(Sequence& sequence, Tokens tokens);

  void close(Sequence& sequence);

  // Null for none. They must outlive every other call.
  void keep_copies_with(DeviceCopies* copies) { states_.keep_copies_with(copies_ = copies); }
  // Before the host itself writes a page.
  void forget_copies(const std::byte* page) const {
    if (copies_ != nullptr) copies_->forget(page);
  }
  bool has_lost_state(const Sequence& sequence) const {
    return sequence.state && states_.is_lost(*sequence.state);
  }

  Conversation full_pages(const Sequence& sequence) const;

  // The most recently used of the cached conversations, the latest last.
  std::vector<Conversation> recent_conversations(std::size_t most) const;

  // Called before a full page that is not settled is evicted, with the path that ends in it.
  void before_eviction(std::function<void(Conversation)> save) { save_ = std::move(save); }

  // Calls work(task) for each task, on any threads. Taking the memory of a prompt's pages uses it.
  using Spread =
      std::function<void(std::size_t tasks, const std::function<void(std::size_t)>& work)>;
  void spread_with(Spread spread) { spread_ = std::move(spread); }

 private:
  template <typename Tag>
  using Hook =
      boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                       boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
  using SiblingHook = Hook<struct Sibling>;
  using IdleHook = Hook<struct Idle>;
  struct Node;
  template <typename By>
  using List = boost::intrusive::list<Node, boost::intrusive::base_hook<By>,
                                      boost::intrusive::constant_time_size<false>>;

  // A sequence uses every page on its path, so a parent never becomes idle before its children.
  struct Node : SiblingHook, IdleHook {
    List<SiblingHook> children;
    std::uint32_t users = 0;
    std::atomic<std::uint32_t> generation = 0;
    mutable std::atomic<std::uint32_t> settled_generation = LooseView::kUnsettled;
  };

  struct Match {
    store::PageId page = store::kNoPage;
    std::size_t length = 0;
  };

  struct Prefix {
    std::size_t matched = 0;       // positions that the pages hold
    std::optional<StateId> state;  // the latest within them
  };

  void rebuild();
  Prefix find_prefix(const base::Digest& salt, Tokens tokens);
  Match best_child(const base::Digest& salt, store::PageId parent, Tokens tokens,
                   store::PageId except = store::kNoPage);
  std::size_t find_state(Sequence& sequence, Tokens tokens);
  void commit_states(Sequence& sequence, Tokens tokens);
  void continue_from(Sequence& sequence, Match match);
  Conversation path_to(store::PageId page) const;
  void populate(store::PageId page) const;
  store::PageId take();
  void hold(store::PageId page);
  void make_idle(store::PageId page);
  void discard(store::PageId page);

  List<SiblingHook>& children(store::PageId page) {
    return page == store::kNoPage ? roots_ : nodes_[page].children;
  }
  std::byte* bytes_of(store::PageId page) const { return first_page_ + page * page_bytes(); }
  store::PageId id_of(const Node& node) const { return &node - nodes_.data(); }

  store::SequenceLayout layout_;
  std::uint64_t plan_hash_, identity_, settings_identity_;
  store::Segment segment_;
  StatePool states_;
  std::span<store::PageEntry> entries_;
  std::byte* first_page_;
  std::span<std::byte> stretch_memory_;
  std::vector<Node> nodes_;
  List<SiblingHook> roots_;
  List<IdleHook> idle_;  // the next to go first
  std::size_t idle_count_ = 0;
  std::vector<store::PageId> free_;  // the last used last, so that memory is taken as it is needed
  std::uint64_t clock_ = 0;
  std::function<void(Conversation)> save_;
  Spread spread_;
  DeviceCopies* copies_ = nullptr;
};

}  // namespace larder::compute
