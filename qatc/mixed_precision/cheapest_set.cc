#include "qatc/mixed_precision/cheapest_set.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

namespace qatc::mixed_precision {
namespace {

using Order = std::vector<size_t>;

class Search {
 public:
  Search(std::span<const Candidate> candidates, const std::function<bool(const Choice&)>& suffices)
      : candidates_(candidates), suffices_(suffices) {}

  std::optional<Choice> run() {
    if (works({})) return Choice();
    const Order by_gain = sorted([](const Candidate& each) { return each.gain; });
    for (const Order& order :
         {sorted([](const Candidate& each) { return each.gain / each.cost; }), by_gain}) {
      if (const auto start = shortest_start(order)) prune(*start);
    }
    constexpr size_t kLikely = 8;
    for (const size_t index : by_gain | std::views::take(kLikely)) {
      if (best_ && cost({index}) < cost(*best_)) works({index});
    }
    if (best_) prune(*best_);
    return best_;
  }

 private:
  /// The largest first.
  Order sorted(double (*key)(const Candidate&)) const {
    Order order(candidates_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t index) { return key(candidates_[index]); });
    return order;
  }

  double cost(const Choice& choice) const {
    double total = 0;
    for (const size_t index : choice) total += candidates_[index].cost;
    return total;
  }

  bool works(const Choice& choice) {
    const auto [entry, is_new] = tried_.try_emplace(choice);
    if (is_new) entry->second = suffices_(choice);
    if (entry->second && (!best_ || cost(choice) < cost(*best_))) best_ = choice;
    return entry->second;
  }

  /// Doubles the length until it works, and then bisects.
  std::optional<Choice> shortest_start(const Order& order) {
    const auto start = [&](size_t length) { return Choice(order.data(), order.data() + length); };
    size_t too_few = 0;
    size_t enough = std::min<size_t>(1, order.size());
    for (; !works(start(enough)); enough = std::min(2 * enough, order.size())) {
      if (enough == order.size()) return std::nullopt;
      too_few = enough;
    }
    while (too_few + 1 < enough) {
      const size_t middle = std::midpoint(too_few, enough);
      (works(start(middle)) ? enough : too_few) = middle;
    }
    return start(enough);
  }

  /// Drops each member that the others can do without, the dearest first.
  void prune(Choice choice) {
    const Order by_cost = sorted([](const Candidate& each) { return each.cost; });
    for (size_t before = 0; std::exchange(before, choice.size()) != choice.size();) {
      for (const size_t index : by_cost) {
        if (choice.erase(index) && !works(choice)) choice.insert(index);
      }
    }
  }

  std::span<const Candidate> candidates_;
  const std::function<bool(const Choice&)>& suffices_;
  std::map<Choice, bool> tried_;
  std::optional<Choice> best_;
};

}  // namespace

std::optional<Choice> cheapest_set(std::span<const Candidate> candidates,
                                   const std::function<bool(const Choice&)>& suffices) {
  return Search(candidates, suffices).run();
}

}  // namespace qatc::mixed_precision
